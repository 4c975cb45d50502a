//! 64-bit Arm, on top of `disarm64`.

mod needs;

pub use self::needs::required_features;
