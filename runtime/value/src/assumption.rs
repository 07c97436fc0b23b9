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
    /// The numbers that get the same code as `known`. A number of three significant bits is on its own, so that a range
    /// never crosses a round threshold.
    pub fn near(known: i128) -> RangeInclusive<i128> {
        let step = 1 << known.checked_ilog2().unwrap_or(0).saturating_sub(2);
        match known % step {
            _ if known < 0 => i128::MIN..=-1,
            0 => known..=known,
            rest => known - rest + 1..=known - rest + step - 1,
        }
    }

    /// The one of those that the code is tuned for. So a result does not depend on which of them came first.
    pub fn typical(known: i128) -> i128 {
        *Self::near(known).end()
    }

    pub fn holds(&self, input: &Array) -> bool {
        let actual = self.axis.map_or_else(|| input.get(0).integer(), |axis| Some(input.shape()[axis] as i128));
        actual.is_some_and(|actual| self.range.contains(&actual) && actual % self.multiple == 0)
    }
}
