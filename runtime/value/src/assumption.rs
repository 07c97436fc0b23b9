//! Which other inputs a program serves, once it has been optimised for some.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::Array;

/// About one size of an input or, with no axis, about its value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assumption {
    /// A position among the inputs that are arguments.
    pub input: usize,
    pub axis: Option<usize>,
    pub range: RangeInclusive<i128>,
    pub multiple: i128,
}

impl Assumption {
    /// The numbers with as many bits as `known`. They keep its bound, and the choices made for it suit them too.
    pub fn near(known: i128) -> RangeInclusive<i128> {
        match known.checked_ilog2() {
            Some(bits) => 1 << bits..=(2 << bits) - 1,
            None if known == 0 => 0..=0,
            None => i128::MIN..=-1,
        }
    }

    pub fn holds(&self, input: &Array) -> bool {
        let actual = self.axis.map_or_else(|| input.get(0).integer(), |axis| Some(input.shape()[axis] as i128));
        actual.is_some_and(|actual| self.range.contains(&actual) && actual % self.multiple == 0)
    }
}
