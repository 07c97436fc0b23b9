//! Finds a sequential loop whose step is a series of passes over rows, each of which needs only the rows near it.
//! The passes of several steps can then follow one another down the rows, while those are in cache.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::Work;
use crate::ir::{BinaryOp, Def, Expr, Node, Op, Repeat, Sink, Value, Values};

/// The farthest that a row may look for its neighbours.
const MOST_REACH: i128 = 16;

/// The most operations for each cell of a light step.
const LIGHT_CELL: f64 = 512.0;

/// Passes over so few cells stay in cache anyway, and gain only by waiting less for each other.
const CACHED_CELLS: f64 = 500_000.0;
const LIGHT_CACHED_CELL: f64 = 24.0;

const MOST_STAGES: usize = 16;

pub struct Waves<'a> {
    /// Checks and scalars that are the same in every step.
    pub preamble: Vec<&'a Node>,
    /// Those that follow from the number of the step.
    pub timely: Vec<&'a Node>,
    pub stages: Vec<Stage<'a>>,
    /// Two stages that touch one row are never farther apart than this.
    pub reach: usize,
}

pub enum Stage<'a> {
    /// A loop with an iteration for each row, or a copy, and the arrays that die with it.
    Rows(&'a Node, Vec<Value>),
    /// Work near one row, such as a border or a source.
    Pinned(Value, Vec<&'a Node>),
}

/// The row of a changing array that a node reads or writes.
struct Touch {
    row: Value,
    writes: bool,
}

impl<'a> Waves<'a> {
    pub fn find(repeat: &'a Repeat, values: &Values) -> Option<Self> {
        let next = &repeat.body.results[1..];
        let keeps_shape =
            |(&state, &next): (&Value, &Value)| values.is_array(state) && values[state].shape == values[next].shape;
        let is_plain = values.integer(repeat.body.results[0]) == Some(0)
            && repeat.state.iter().zip(next).all(keeps_shape)
            && !repeat.body.nodes.iter().any(Node::prints);
        is_plain.then_some(())?;
        let mut finder = Finder {
            values,
            waves: Self { preamble: Vec::new(), timely: Vec::new(), stages: Vec::new(), reach: 0 },
            fields: repeat.state.iter().copied().collect(),
            inside: repeat.body.nodes.iter().flat_map(Node::outputs).chain([repeat.index]).collect(),
            timely: FxHashSet::from_iter([repeat.index]),
            pinned: FxHashSet::default(),
            hidden: FxHashSet::default(),
            offsets: Vec::new(),
        };
        repeat.body.nodes.iter().try_for_each(|node| finder.take(node))?;
        let written = finder.offsets.iter().filter(|offset| offset.2).cartesian_product(&finder.offsets);
        let reach = written.map(|(own, other)| (own.1 - other.0).max(other.1 - own.0)).max()?;
        let is_whole = next.iter().all(|array| finder.fields.contains(array));
        (is_whole && reach <= MOST_REACH && finder.waves.stages.len() <= MOST_STAGES)
            .then_some(Self { reach: reach as usize, ..finder.waves })
    }

    pub fn loops(&self) -> impl Iterator<Item = &'a Node> {
        let nodes = self.stages.iter().flat_map(|stage| match stage {
            Stage::Rows(node, _) => std::slice::from_ref(node),
            Stage::Pinned(_, nodes) => nodes,
        });
        nodes.copied().filter(|node| node.as_loop().is_some())
    }

    /// The stages that make whole arrays, or write over them.
    pub fn passes(&self) -> impl Iterator<Item = (&'a Node, &[Value])> {
        self.stages.iter().filter_map(|stage| match stage {
            Stage::Rows(node, dying) => Some((*node, &dying[..])),
            Stage::Pinned(..) => None,
        })
    }

    /// Whether memory could be what limits it. Heavier rows are better shared out by their work than by their bytes.
    pub fn is_light(&self, values: &Values) -> bool {
        let cells = |array: Value| values[array].shape.iter().map(|&size| Work::trips(size, values)).product::<f64>();
        let work = |node: &Node| Work::of(std::slice::from_ref(node), values, &|_| true).estimate(values);
        let written = self.passes().flat_map(|(node, _)| node.outputs());
        let cells: f64 = written.map(cells).sum();
        let is_cached = self.stages.len() > 1 && cells < CACHED_CELLS;
        self.loops().map(work).sum::<f64>() <= if is_cached { LIGHT_CACHED_CELL } else { LIGHT_CELL } * cells
    }
}

struct Finder<'a, 'v> {
    values: &'v Values,
    waves: Waves<'a>,
    inside: FxHashSet<Value>,
    /// The arrays that change from step to step, and outlive a stage.
    fields: FxHashSet<Value>,
    timely: FxHashSet<Value>,
    /// What only the last pinned stage can see, and what only earlier ones could.
    pinned: FxHashSet<Value>,
    hidden: FxHashSet<Value>,
    /// For each touch, bounds on how far its row lies from its stage's, and whether it writes.
    offsets: Vec<(i128, i128, bool)>,
}

impl<'a> Finder<'a, '_> {
    fn take(&mut self, node: &'a Node) -> Option<()> {
        let used = node.free_values(self.values);
        let uses = |set: &FxHashSet<Value>| used.iter().any(|value| set.contains(value));
        let (is_timely, follows_pinned) = (uses(&self.timely), uses(&self.pinned));
        (!uses(&self.hidden)).then_some(())?;
        match &node.op {
            Op::Free(array) if !follows_pinned => {
                if let Some(Stage::Rows(_, dying)) = self.waves.stages.last_mut() {
                    dying.push(*array);
                }
            }
            _ if node.is_straight() && !follows_pinned && !uses(&self.fields) => {
                self.timely.extend(node.outputs().filter(|_| is_timely));
                if is_timely { &mut self.waves.timely } else { &mut self.waves.preamble }.push(node);
            }
            Op::Copy(array) if self.fields.contains(array) => self.add_pass(node, vec![(0, 0, true)]),
            Op::Loop(rows) if !follows_pinned => match self.by_row(node, rows.index, rows.extent) {
                Some(offsets) => self.add_pass(node, offsets),
                None => self.pin(node)?,
            },
            Op::Loop(_) | Op::Update { .. } | Op::Free(_) => self.pin(node)?,
            _ if node.is_straight() => self.pin(node)?,
            _ => return None,
        }
        Some(())
    }

    fn add_pass(&mut self, node: &'a Node, offsets: Vec<(i128, i128, bool)>) {
        self.hidden.extend(self.pinned.drain());
        self.fields.extend(node.outputs());
        self.offsets.extend(offsets);
        self.waves.stages.push(Stage::Rows(node, Vec::new()));
    }

    fn by_row(&self, node: &Node, index: Value, extent: Value) -> Option<Vec<(i128, i128, bool)>> {
        let sinks = &node.as_loop()?.sinks;
        let is_steady =
            sinks.iter().flat_map(|sink| &sink.shape).chain([&extent]).all(|size| !self.inside.contains(size));
        let is_field =
            |sink: &Sink| sink.operator().is_none() && sink.base().is_none_or(|base| self.fields.contains(&base));
        (is_steady && sinks.iter().all(is_field)).then_some(())?;
        let touches = self.touches(node, &sinks.iter().collect_vec())?;
        let offset =
            |touch: Touch| offsets(touch.row, index, self.values, 4).map(|(low, high)| (low, high, touch.writes));
        touches.into_iter().map(offset).collect()
    }

    /// Adds a node to the last stage if that is pinned near enough, or else starts another.
    fn pin(&mut self, node: &'a Node) -> Option<()> {
        let sinks = node.as_loop().into_iter().flat_map(|parallel| &parallel.sinks);
        let over_fields =
            sinks.filter(|sink| sink.base().is_some_and(|base| self.fields.contains(&base))).collect_vec();
        let touches = self.touches(node, &over_fields)?;
        let distances = |anchor: Value| -> Option<Vec<_>> {
            let near = |touch: &Touch| {
                let distance = i128::from(self.values.distance(touch.row, anchor)?);
                (distance.abs() <= MOST_REACH).then_some((distance, distance, touch.writes))
            };
            touches.iter().map(near).collect()
        };
        if let Some(Stage::Pinned(anchor, nodes)) = self.waves.stages.last_mut()
            && let Some(distances) = distances(*anchor)
        {
            nodes.push(node);
            self.offsets.extend(distances);
        } else {
            let anchor = touches.first()?.row;
            let moves = self.timely.contains(&anchor) || node.definitions(self.values).contains(&anchor);
            (!moves).then_some(())?;
            (!node.free_values(self.values).iter().any(|value| self.pinned.contains(value))).then_some(())?;
            self.offsets.extend(distances(anchor)?);
            self.hidden.extend(self.pinned.drain());
            self.waves.stages.push(Stage::Pinned(anchor, vec![node]));
        }
        let is_version = matches!(node.op, Op::Update { array, .. } if self.fields.contains(&array));
        for output in node.outputs() {
            let is_field = is_version || over_fields.iter().any(|sink| sink.results == [output]);
            if is_field { &mut self.fields } else { &mut self.pinned }.insert(output);
        }
        Some(())
    }

    /// All that a node does with the fields, unless it takes one whole.
    fn touches(&self, node: &Node, sinks: &[&Sink]) -> Option<Vec<Touch>> {
        let (mut touches, mut unexplained) = (Vec::new(), 0);
        node.uses(&mut |value| unexplained += usize::from(self.fields.contains(&value)));
        unexplained -= node.overwrites().iter().filter(|array| self.fields.contains(array)).count();
        if let Op::Update { array, indices, .. } = &node.op {
            touches.extend(self.fields.contains(array).then_some(Touch { row: indices[0], writes: true }));
        }
        // A loop over all the cells may name them as row 0, with an index that runs on through the other rows.
        let mut leaves_row = false;
        let mut touch = |cell: &[Value], shape: &[Value], writes| {
            leaves_row |= self.values.integer(cell[0]) == Some(0)
                && (1..cell.len()).any(|axis| self.values.may_run_on(cell, shape, axis));
            Touch { row: cell[0], writes }
        };
        node.walk(&mut |node| match &node.op {
            Op::Read { array, indices } if self.fields.contains(array) => {
                unexplained -= 1;
                touches.push(touch(indices, &self.values[*array].shape, false));
            }
            Op::Emit { sink, indices, .. } => {
                touches.extend(sinks.iter().find(|own| own.id == *sink).map(|own| touch(indices, &own.shape, true)))
            }
            _ => {}
        });
        (unexplained == 0 && !leaves_row).then_some(touches)
    }
}

/// Bounds on `row - index`.
fn offsets(row: Value, index: Value, values: &Values, depth: usize) -> Option<(i128, i128)> {
    let Def::Scalar(Expr::Binary(op, a, b)) = values[row].def else { return (row == index).then_some((0, 0)) };
    [(a, b), (b, a)].into_iter().find_map(|(moving, fixed)| {
        let (low, high) = offsets(moving, index, values, depth.checked_sub(1)?)?;
        match op {
            BinaryOp::Add => values.integer(fixed).map(|shift| (low + shift, high + shift)),
            BinaryOp::Min if values.proves_at_most(index, 0, fixed) => Some((low.min(0), high)),
            BinaryOp::Max if values.proves_at_most(fixed, 0, index) => Some((low, high.max(0))),
            _ => None,
        }
    })
}
