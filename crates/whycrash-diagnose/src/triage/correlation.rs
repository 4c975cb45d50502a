//! What sets one bucket's crashes apart from all the others.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::Serialize;

use super::statistics::{Table, ln_choose};
use super::traits::{Property, TraitId, Traits};

/// The chance that a whole triage of unrelated crashes reports any correlation.
const SIGNIFICANCE: f64 = 0.01;
/// A trait must be this many times commoner inside a bucket. Among a million crashes, any difference is significant.
const LEAST_CONTRAST: f64 = 1.5;
const SMALLEST_BUCKET: usize = 3;
const MOST_NAMES_SHOWN: usize = 4;

/// A trait that a bucket's crashes have more often than chance explains.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Correlation {
    /// The kind of trait.
    pub property: Property,
    /// The hosts, models, libraries or the like.
    pub values: Vec<String>,
    /// The finding, as a sentence.
    pub description: String,
    /// Fisher's one-sided exact test, multiplied by the number of comparisons.
    pub p_value: f64,
}

/// How often each value occurs, and for how many crashes each property is known.
#[derive(Default)]
struct Tally {
    values: BTreeMap<Property, FxHashMap<TraitId, usize>>,
    known: BTreeMap<Property, usize>,
}

impl Tally {
    fn of<'a>(crashes: impl Iterator<Item = &'a &'a [TraitId]>, traits: &Traits) -> Self {
        let mut counts = FxHashMap::<TraitId, usize>::default();
        crashes.flat_map(|ids| ids.iter()).for_each(|id| *counts.entry(*id).or_default() += 1);
        let mut tally = Self::default();
        for (id, count) in counts {
            let (property, value) = traits.get(id);
            if !property.is_list() || value.is_empty() {
                *tally.known.entry(property).or_default() += count;
            }
            if !property.is_list() || !value.is_empty() {
                tally.values.entry(property).or_default().insert(id, count);
            }
        }
        tally
    }
}

/// The correlations of each bucket. A bucket is given as the traits of each of its crashes.
pub(super) fn find(buckets: &[Vec<&[TraitId]>], traits: &Traits) -> Vec<Vec<Correlation>> {
    let everything = Tally::of(buckets.iter().flatten(), traits);
    let tested = buckets.iter().filter(|crashes| crashes.len() >= SMALLEST_BUCKET).count();
    let ln_tests = ((tested * everything.values.len()).max(1) as f64).ln();
    let in_bucket = |crashes: &Vec<&[TraitId]>| {
        let tally = Tally::of(crashes.iter().filter(|_| crashes.len() >= SMALLEST_BUCKET), traits);
        let mut found: Vec<Correlation> = tally
            .values
            .iter()
            .filter_map(|(property, counts)| {
                let table = |(id, count): (&TraitId, &usize)| {
                    let (all_with, all) = (everything.values[property][id], everything.known[property]);
                    (traits.get(*id).1, Table { inside_with: *count, inside: tally.known[property], all_with, all })
                };
                let (tables, choices) = (counts.iter().map(table).collect(), everything.values[property].len());
                let (values, table, ln_chance) =
                    if property.is_list() { best_value(tables, choices) } else { best_set(tables, choices) }?;
                let p_value = (ln_chance + ln_tests).exp();
                let contrast = table.inside_with as f64 * table.outside() as f64
                    >= LEAST_CONTRAST * table.outside_with() as f64 * table.inside as f64;
                (p_value < SIGNIFICANCE && contrast).then(|| Correlation {
                    property: *property,
                    description: describe(*property, &values, table, choices),
                    values: values.into_iter().map(str::to_owned).collect(),
                    p_value,
                })
            })
            .collect();
        found.sort_by(|one, other| one.p_value.total_cmp(&other.p_value));
        found
    };
    buckets.iter().map(in_bucket).collect()
}

type Candidate<'a> = (Vec<&'a str>, Table, f64);

/// The most telling value of a list, with any others that are just as telling. It was picked from `choices`.
fn best_value(tables: Vec<(&str, Table)>, choices: usize) -> Option<Candidate<'_>> {
    let scored: Vec<_> = tables.into_iter().map(|(value, table)| (value, table, table.ln_chance())).collect();
    let &(_, best, ln_chance) =
        scored.iter().min_by(|one, other| one.2.total_cmp(&other.2).then(one.0.cmp(other.0)))?;
    let same =
        scored.iter().filter(|(_, table, _)| (table.inside_with, table.all_with) == (best.inside_with, best.all_with));
    let mut values: Vec<&str> = same.map(|(value, ..)| *value).collect();
    values.sort_unstable();
    Some((values, best, ln_chance + (choices as f64).ln()))
}

/// The most telling set of values. A set of `k` is charged for every such set, and for the choice of `k`.
fn best_set(mut tables: Vec<(&str, Table)>, choices: usize) -> Option<Candidate<'_>> {
    let share = |table: &Table| table.inside_with as f64 / (table.all_with + 1) as f64;
    tables.sort_by(|one, other| share(&other.1).total_cmp(&share(&one.1)).then(one.0.cmp(other.0)));
    let sets = tables.iter().zip(1..).scan((0, 0), |(inside_with, all_with), ((_, table), size)| {
        (*inside_with, *all_with) = (*inside_with + table.inside_with, *all_with + table.all_with);
        let table = Table { inside_with: *inside_with, all_with: *all_with, ..*table };
        Some((size, table, table.ln_chance() + ln_choose(choices, size) + ((size * (size + 1)) as f64).ln()))
    });
    let sets: Vec<_> = sets.collect();
    let best = sets.iter().min_by(|one, other| one.2.total_cmp(&other.2))?;
    // "All are on these" is the more useful thing to say, if it is nearly as sure.
    let &(size, table, ln_chance) = sets.last().filter(|whole| whole.2 <= 0.8 * best.2).unwrap_or(best);
    let mut values: Vec<&str> = tables[..size].iter().map(|(value, _)| *value).collect();
    values.sort_unstable();
    Some((values, table, ln_chance))
}

fn describe(property: Property, values: &[&str], table: Table, choices: usize) -> String {
    let more = if values.len() > MOST_NAMES_SHOWN { ", …" } else { "" };
    let names = values[..values.len().min(MOST_NAMES_SHOWN)].join(", ") + more;
    let share = match table.inside_with == table.inside {
        true => format!("all {}", table.inside),
        false => format!("{} of {}", table.inside_with, table.inside),
    };
    let have = match property {
        Property::Host => format!("are on {} of {choices} hosts ({names})", values.len()),
        Property::Cpu | Property::Os | Property::Runtime => format!("are on {names}"),
        Property::MissingFeature => format!("are on CPUs without {names}"),
        Property::Agent => format!("have the agent {names}"),
        Property::Library => format!("have {names} loaded"),
    };
    format!("{share} {have}, against {} of {} other crashes", table.outside_with(), table.outside())
}
