//! The types and sizes that staging assumed. Generated code would read out of bounds if they were false.

use raddle_compiler::ir::{InputSource, Program};
use raddle_value::{Array, ScalarType};

/// What is asked of each leaf of the arguments that are inputs.
#[derive(Clone)]
pub struct Fit {
    leaves: Vec<(ScalarType, Vec<Axis>)>,
    /// How many different sizes are not constants.
    unknowns: usize,
}

#[derive(Clone, Copy)]
enum Axis {
    Constant(i128),
    Unknown(usize),
}

impl Fit {
    pub fn new(program: &Program) -> Self {
        let mut unknowns = Vec::new();
        let mut axis = |&size| match (program.values.integer(size), unknowns.iter().position(|&known| known == size)) {
            (Some(constant), _) => Axis::Constant(constant),
            (None, Some(number)) => Axis::Unknown(number),
            (None, None) => {
                unknowns.push(size);
                Axis::Unknown(unknowns.len() - 1)
            }
        };
        let inputs = program.interface.inputs.iter().filter(|input| input.source == InputSource::Argument);
        let staged = inputs.map(|input| &program.values[input.value]);
        let leaves = staged.map(|leaf| (leaf.element, leaf.shape.iter().map(&mut axis).collect())).collect();
        Self { leaves, unknowns: unknowns.len() }
    }

    pub fn admits(&self, leaves: &[&Array]) -> bool {
        leaves.len() == self.leaves.len() && self.first_misfit(leaves.iter().copied().map(Some)).is_none()
    }

    /// A leaf that is left open fits.
    pub fn first_misfit<'a>(&self, given: impl Iterator<Item = Option<&'a Array>>) -> Option<usize> {
        let mut sizes = vec![None; self.unknowns];
        let mut agrees = |(&axis, &actual): (&Axis, &usize)| match axis {
            Axis::Constant(constant) => constant == actual as i128,
            Axis::Unknown(number) => *sizes[number].get_or_insert(actual) == actual,
        };
        self.leaves.iter().zip(given).position(|((element, axes), given)| {
            given.is_some_and(|array| {
                let has_type = array.element() == *element && array.shape().len() == axes.len();
                !has_type || !axes.iter().zip(array.shape()).all(&mut agrees)
            })
        })
    }
}
