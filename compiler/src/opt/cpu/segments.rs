//! Loops over the segments `offsets[v]:offsets[v + 1]`, on the CPU.
//!
//! Short segments leave lanes empty, and their unpredictable ends keep few gathers in flight. So a batch of rows first
//! does, in one flat loop over all its elements, the work that does not depend on the row. Each row then reads its
//! part of that window. A batch whose segments are long, or not in order, runs as it was written.

use itertools::Itertools;
use raddle_value::ScalarType;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{BinaryOp, Def, Expr, Loop, Node, Op, Pass, Plain, Program, Rewriter, Role, Value, Values};
use crate::opt::apply;
use crate::opt::cost::cost;

/// The most elements in a window, and how many it is meant to have.
const WINDOW: i64 = 4096;
const USUAL_WINDOW: usize = 1024;

/// Longer segments fill the lanes by themselves.
const LONGEST_USUAL: usize = 48;
const UNKNOWN_USUAL: usize = 16;

/// Less work than this for an element, with no gather, is not worth storing.
const LEAST_COST: usize = 24;

pub fn flatten_segments(program: &mut Program) {
    apply(program, &mut Flattener);
}

struct Flattener;

/// An inner loop over one segment, parallel or in order.
struct Segment<'a> {
    index: Value,
    body: &'a [Node],
    offsets: Value,
    /// The segment's borders, and the place of the first in `offsets`.
    low: Value,
    high: Value,
    place: Value,
    /// The mean length.
    usual: usize,
}

/// The part of a segment's body that depends only on the element's position.
struct Flat<'a> {
    segment: &'a Segment<'a>,
    /// The plain nodes of the row that come before the segment.
    preamble: Vec<&'a Node>,
    position: Value,
    nodes: Vec<&'a Node>,
    /// What the rest of the body uses.
    wanted: Vec<Value>,
}

impl Pass for Flattener {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Op::Loop(rows) = &node.op else { return rewriter.copy(self, node) };
        let (inside, values) = (node.definitions(&rewriter.build.values), &mut rewriter.build.values);
        let segments = rows.body.nodes.iter().filter_map(|inner| Segment::of(rows, inner, &inside, values));
        let segments = segments.collect_vec();
        for segment in &segments {
            values[segment.index].role = Role::Segment { usual: segment.usual };
        }
        let may_batch = !node.prints() && !node.any(&mut Node::is_running);
        match segments.iter().find_map(|segment| Flat::of(rows, segment, &inside, values)).filter(|_| may_batch) {
            Some(flat) => flat.batch_rows(rewriter, rows),
            None => rewriter.copy(&mut Plain, node),
        }
    }
}

impl<'a> Segment<'a> {
    fn of(rows: &Loop, inner: &'a Node, inside: &FxHashSet<Value>, values: &Values) -> Option<Self> {
        let (extent, index, body) = match &inner.op {
            Op::Loop(inner) => (inner.extent, inner.index, &inner.body.nodes),
            Op::Repeat(inner) if values.integer(inner.body.results[0]) == Some(0) => {
                (inner.count, inner.index, &inner.body.nodes)
            }
            _ => return None,
        };
        // A giant row is left to a loop of its own.
        let length = match values[extent].def {
            Def::Scalar(Expr::Select(_, none, length)) if values.integer(none) == Some(0) => length,
            _ => extent,
        };
        let Def::Scalar(Expr::Binary(BinaryOp::Sub, high, low)) = values[values.unclamped(length)].def else {
            return None;
        };
        let high = match values[high].def {
            Def::Scalar(Expr::Binary(BinaryOp::Max, high, least)) if least == low => high,
            _ => high,
        };
        let read = |border: Value| {
            let maker = rows.body.nodes.iter().find(|node| node.results == [values.unwidened(border)])?;
            let Op::Read { array, indices } = &maker.op else { return None };
            (indices.len() == 1 && !inside.contains(array)).then(|| (*array, indices[0]))
        };
        let ((offsets, place), (same, next)) = (read(low)?, read(high)?);
        values.distance(place, rows.index).filter(|_| offsets == same && values.distance(next, place) == Some(1))?;
        let elements = body.iter().find_map(|node| match &node.op {
            Op::Read { array, indices } if values.depends_on(indices[0], index) => {
                values.estimate(values[*array].shape[0])
            }
            _ => None,
        });
        let mean = elements.zip(values.estimate(rows.extent)).map(|(elements, rows)| elements / rows.max(1));
        // A power of two, so that another input of the same kind needs no new compilation.
        let usual = mean.map_or(UNKNOWN_USUAL, |mean| (mean.clamp(2, 1 << 12) as usize * 3 / 4).next_power_of_two());
        Some(Self { index, body, offsets, low, high, place, usual })
    }
}

impl<'a> Flat<'a> {
    fn of(rows: &'a Loop, segment: &'a Segment, inside: &FxHashSet<Value>, values: &Values) -> Option<Self> {
        let Segment { index, body, low, .. } = *segment;
        let is_position = |node: &&Node| matches!(node.op, Op::Scalar(Expr::Binary(BinaryOp::Add, a, b)) if [a, b] == [low, index] || [b, a] == [low, index]);
        let position = body.iter().find(is_position)?.results[0];
        let before = rows.body.nodes.iter().take_while(|node| node.parameters().first() != Some(&index));
        let (preamble, skipped) = needing_only(rows.index, before, inside);
        let (nodes, _) = needing_only(position, body.iter(), inside);
        let made: FxHashSet<_> = nodes.iter().flat_map(|node| node.outputs()).collect();
        let mut wanted = Vec::new();
        for node in body.iter().filter(|&node| nodes.iter().all(|&flat| !std::ptr::eq(flat, node))) {
            node.uses(&mut |value| wanted.extend(made.contains(&value).then_some(value)));
        }
        let gathers = |node: &&Node| matches!(&node.op, Op::Read { indices, .. } if made.contains(&indices[0]) && values.distance(indices[0], position).is_none());
        let pays =
            nodes.iter().any(gathers) || nodes.iter().map(|node| cost(node, values)).sum::<usize>() >= LEAST_COST;
        let has_borders =
            [segment.low, segment.high].iter().all(|&border| preamble.iter().any(|node| node.results == [border]));
        let results = rows.body.nodes.iter().flat_map(Node::blocks).flat_map(|block| &block.results);
        wanted.extend(results.filter(|result| made.contains(result)));
        let wanted = wanted.into_iter().unique().collect();
        (pays && has_borders && !skipped && segment.usual <= LONGEST_USUAL).then_some(Self {
            segment,
            preamble,
            position,
            nodes,
            wanted,
        })
    }

    fn batch_rows(&self, rewriter: &mut Rewriter, rows: &Loop) {
        let (Segment { offsets, low, high, place, usual, .. }, all) = (self.segment, rewriter.get(rows.extent));
        let length = (USUAL_WINDOW / usual).min(128) as i64;
        let batches = rewriter.build.pieces(all, length);
        let batch = rewriter.build.begin_loop_as(batches, Role::Stepped);
        for sink in &rows.sinks {
            rewriter.copy_sink(&mut Plain, &batch, sink, &rewriter.get_all(&sink.shape));
        }
        let (first, count) = rewriter.build.piece(batch.index, all, length);

        // The rows' own checks come first, since they guard what the window reads.
        let open = rewriter.begin_span(rows, first, count);
        rewriter.splice_nodes(&mut Plain, self.preamble.iter().copied());
        let (borders, offsets, build) = (rewriter.get_all(&[*low, *high]), rewriter.get(*offsets), &mut rewriter.build);
        let in_order = build.reduce_sink(&open, BinaryOp::And, ScalarType::Bool, &[]);
        let ascends = build.binary(BinaryOp::Le, borders[0], borders[1]);
        build.emit(in_order.id, &[], &[ascends]);
        build.end_loop(open);

        let shift = build.integer(build.values.distance(*place, rows.index).unwrap_or(0));
        let place = build.binary(BinaryOp::Add, first, shift);
        let [start, end] = [place, build.binary(BinaryOp::Add, place, count)].map(|place| {
            let border = build.read(offsets, &[place]);
            build.cast(ScalarType::I64, border)
        });
        let (elements, room) = (build.binary(BinaryOp::Sub, end, start), build.integer(WINDOW + 1));
        let fits = build.in_bounds(elements, room);
        let is_flat = build.binary(BinaryOp::And, in_order.results[0], fits);
        rewriter.branch(is_flat, |rewriter, is_flat| {
            let mut reader = Reader { flat: self, start, arrays: FxHashMap::default() };
            if is_flat {
                reader.arrays = self.window(rewriter, start, elements);
            }
            let open = rewriter.begin_span(rows, first, count);
            let pass: &mut dyn Pass = if is_flat { &mut reader } else { &mut Plain };
            rewriter.splice(pass, &rows.body);
            rewriter.build.end_loop(open);
            Vec::new()
        });
        rewriter.build.end_loop(batch);
    }

    /// An array for each wanted value.
    fn window(&self, rewriter: &mut Rewriter, start: Value, elements: Value) -> FxHashMap<Value, Value> {
        let elements = within_window(rewriter, elements);
        let open = rewriter.build.begin_loop(elements);
        let position = rewriter.build.binary(BinaryOp::Add, start, open.index);
        rewriter.bind(self.position, position);
        rewriter.splice_nodes(&mut Plain, self.nodes.iter().copied());
        let arrays = self.wanted.iter().map(|&value| (value, rewriter.keep(&open, value))).collect();
        rewriter.build.end_loop(open);
        arrays
    }
}

/// The scalars, reads and checks that need nothing from the kernel but `source`, up to a check that needs more, and
/// whether there is such a check.
fn needing_only<'a>(
    source: Value,
    nodes: impl Iterator<Item = &'a Node>,
    inside: &FxHashSet<Value>,
) -> (Vec<&'a Node>, bool) {
    let (mut made, mut found) = (FxHashSet::from_iter([source]), Vec::new());
    for node in nodes {
        let mut is_free = matches!(node.op, Op::Scalar(_) | Op::Read { .. } | Op::Check { .. });
        node.operands(&mut |&operand| is_free &= made.contains(&operand) || !inside.contains(&operand));
        if is_free {
            made.extend(node.outputs());
            found.push(node);
        } else if matches!(node.op, Op::Check { .. }) {
            return (found, true);
        }
    }
    (found, false)
}

/// Changes nothing, but gives the size a bound.
fn within_window(rewriter: &mut Rewriter, size: Value) -> Value {
    let most = rewriter.build.integer(WINDOW);
    let size = rewriter.build.binary(BinaryOp::Min, size, most);
    rewriter.build.size(size)
}

/// Copies a row's body, reading the window in place of the work that made it.
struct Reader<'a> {
    flat: &'a Flat<'a>,
    start: Value,
    arrays: FxHashMap<Value, Value>,
}

impl Pass for Reader<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Flat { segment, preamble, position, nodes, wanted } = self.flat;
        let is_among = |nodes: &[&Node]| nodes.iter().any(|&other| std::ptr::eq(other, node));
        match &node.op {
            Op::Check { .. } if is_among(preamble) => {}
            _ if is_among(nodes) => {}
            Op::Loop(inner) if inner.index == segment.index => {
                let bounded = within_window(rewriter, rewriter.get(inner.extent));
                let open = rewriter.build.begin_loop_as(bounded, Role::Segment { usual: segment.usual });
                rewriter.bind(inner.index, open.index);
                for sink in &inner.sinks {
                    rewriter.copy_sink(&mut Plain, &open, sink, &rewriter.get_all(&sink.shape));
                }
                rewriter.splice(self, &inner.body);
                rewriter.build.end_loop(open);
            }
            Op::Repeat(inner) if inner.index == segment.index => rewriter.copy(self, node),
            Op::Scalar(_) if node.results == [*position] => {
                rewriter.copy(&mut Plain, node);
                let first = rewriter.build.binary(BinaryOp::Sub, rewriter.get(segment.low), self.start);
                let cell = rewriter.build.binary(BinaryOp::Add, first, rewriter.get(segment.index));
                for value in wanted {
                    let element = rewriter.build.read(self.arrays[value], &[cell]);
                    rewriter.bind(*value, element);
                }
            }
            _ => rewriter.copy(&mut Plain, node),
        }
    }
}
