//! Undoes what terminals, logs, mail and Markdown do to a line.

mod escapes;
mod prefix;
mod wrap;

pub(crate) use escapes::clean;
pub(crate) use prefix::{Prefix, match_learnt};
pub(crate) use wrap::Unwrapper;
