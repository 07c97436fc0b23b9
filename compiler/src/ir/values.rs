//! The table of SSA values.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use raddle_value::{Scalar, ScalarType};
use rustc_hash::FxHashMap;

use super::Expr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SinkId(u32);

#[derive(Clone, Debug)]
pub struct ValueInfo {
    pub element: ScalarType,
    /// Empty for a scalar.
    pub shape: Vec<Value>,
    pub def: Def,
    /// The user's name for it.
    pub name: Option<Arc<str>>,
    /// Bounds, both included, on a scalar that is not a float or on each element of an array.
    pub range: (i128, i128),
    /// For a size among the inputs, the value that it has in the run being compiled for.
    pub expected: Option<i128>,
    /// For a size that a sequential loop changes, another that it never exceeds.
    pub limit: Option<Value>,
    /// For the index of a parallel loop.
    pub role: Role,
    /// Whether it is a size that is sure to be a multiple of four.
    pub is_aligned: bool,
    /// Whether it is a positive size among the inputs, for whose greatest value a GPU makes room.
    pub is_padded: bool,
    /// How many blocks enclosed it when it was built.
    pub(super) depth: usize,
}

/// What a pass knows about a loop. It guides the mapping, and only `InOrder` bears on a result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Free,
    /// The terms of a product, which the program adds one after another.
    InOrder,
    /// It steps from tile to tile, or through one, and leaves the lanes to another loop.
    Stepped,
    /// Each iteration is a strip of a stencil's cells, which needs its neighbours' reads to be in cache.
    Strips,
    /// It runs over the chunks of a scan, and a GPU's blocks pass its running totals on.
    Chained,
    /// It runs over the lanes of one register.
    Lanes,
    /// It runs over one segment of ragged data, of about this mean length.
    Segment {
        usual: usize,
    },
}

/// Where a value comes from, as far as simplification needs to know.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Def {
    /// Has no node, and is visible everywhere.
    Constant(Scalar),
    /// A size known only once `array` exists. It has no node, and is visible wherever `array` is.
    Size {
        array: Value,
        axis: usize,
    },
    /// The index of a loop over `0..extent`.
    Index {
        extent: Value,
    },
    Scalar(Expr),
    Other,
}

/// Passes add to one table and never remove from it, so an id keeps its meaning.
#[derive(Clone, Debug, Default)]
pub struct Values {
    infos: Vec<ValueInfo>,
    constants: FxHashMap<Scalar, Value>,
    sinks: u32,
}

impl Values {
    pub fn add(&mut self, element: ScalarType, shape: Vec<Value>) -> Value {
        let range = element.range().unwrap_or((i128::MIN, i128::MAX));
        let (def, role, name, expected) = (Def::Other, Role::Free, None, None);
        let (is_aligned, is_padded) = (false, false);
        self.infos.push(ValueInfo {
            element,
            shape,
            def,
            name,
            range,
            expected,
            limit: None,
            role,
            is_aligned,
            is_padded,
            depth: 0,
        });
        Value(self.infos.len() as u32 - 1)
    }

    pub fn add_sink(&mut self) -> SinkId {
        self.sinks += 1;
        SinkId(self.sinks - 1)
    }

    pub fn intern(&mut self, scalar: Scalar) -> Value {
        if let Some(&value) = self.constants.get(&scalar) {
            return value;
        }
        let value = self.add(scalar.ty(), Vec::new());
        self[value].def = Def::Constant(scalar);
        if let Some(integer) = scalar.integer() {
            self[value].range = (integer, integer);
        }
        self.constants.insert(scalar, value);
        value
    }

    /// How many values have been made, live or not.
    pub fn count(&self) -> usize {
        self.infos.len()
    }

    pub fn constant(&self, value: Value) -> Option<Scalar> {
        match self[value].def {
            Def::Constant(scalar) => Some(scalar),
            _ => None,
        }
    }

    pub fn constants(&self) -> impl Iterator<Item = (Scalar, Value)> {
        self.constants.iter().map(|(&scalar, &value)| (scalar, value))
    }

    pub fn integer(&self, value: Value) -> Option<i128> {
        self.constant(value)?.integer()
    }

    /// The number of elements in a shape whose sizes are all constants.
    pub fn cells(&self, shape: &[Value]) -> Option<usize> {
        shape.iter().try_fold(1_usize, |cells, &size| cells.checked_mul(self.integer(size)?.try_into().ok()?))
    }

    /// The most elements in a shape whose sizes are each a constant or an input's.
    pub fn most_cells(&self, shape: &[Value]) -> Option<usize> {
        let most = |size: Value| self.integer(size).or(self[size].expected.map(|_| self[size].range.1));
        shape.iter().try_fold(1_usize, |cells, &size| cells.checked_mul(most(size)?.try_into().ok()?))
    }

    /// The most elements in a shape whose sizes are each a constant or padded.
    pub fn padded_cells(&self, shape: &[Value]) -> Option<usize> {
        let is_bounded = |&size: &Value| self[size].is_padded || self.constant(size).is_some();
        self.most_cells(shape).filter(|_| shape.iter().all(is_bounded))
    }

    pub fn is_array(&self, value: Value) -> bool {
        !self[value].shape.is_empty()
    }

    /// The value whose definition also defines this one: an array for its own sizes, else the value itself.
    pub fn owner(&self, value: Value) -> Value {
        match self[value].def {
            Def::Size { array, .. } => array,
            _ => value,
        }
    }

    /// The sizes that are known only once `array` exists, with their axes.
    pub fn own_sizes(&self, array: Value) -> impl Iterator<Item = (usize, Value)> {
        let sizes = self[array].shape.iter().copied().enumerate();
        sizes.filter(move |&(axis, size)| self[size].def == Def::Size { array, axis })
    }

    /// Notes that an array is always one of `choices`, and so no larger.
    pub fn bound_own_sizes(&mut self, array: Value, choices: [Value; 2]) {
        for (axis, size) in self.own_sizes(array).collect::<Vec<_>>() {
            let [a, b] = choices.map(|choice| self[self[choice].shape[axis]].range.1);
            self[size].range.1 = self[size].range.1.min(a.max(b).max(0));
        }
    }
}

impl Index<Value> for Values {
    type Output = ValueInfo;

    fn index(&self, value: Value) -> &ValueInfo {
        &self.infos[value.index()]
    }
}

impl IndexMut<Value> for Values {
    fn index_mut(&mut self, value: Value) -> &mut ValueInfo {
        &mut self.infos[value.index()]
    }
}

impl Value {
    /// A position for side tables, below [`Values::count`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl SinkId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}
