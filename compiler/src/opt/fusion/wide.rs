//! Puts the long axis outermost in work on a matrix of a few long rows, such as data held by column.
//!
//! Each nest over `[a, i]` becomes a loop over `i`, and stores its result as `[i, a]` where its readers will follow. They
//! then fuse as those of a tall matrix do.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{Block, Def, Loop, Node, Op, Pass, Plain, Program, Rewriter, Sink, SinkId, SinkKind, Value, Values};
use crate::opt::apply;

/// The cells of a long axis, and of a short one.
const LEAST_LONG: i128 = 4096;
const MOST_SHORT: i128 = 1024;

/// A part of the long axis that fills enough lanes to stand for it.
const LEAST_BATCH: i128 = 32;

/// The most cells that a local array may keep for one position on the long axis.
const MOST_LOCAL_CELLS: usize = 1 << 14;

/// Reading so much again costs little.
const CACHED_BYTES: usize = 1 << 20;

/// The most totals of which each thread keeps a copy.
pub(super) const MOST_TOTALS: usize = 1 << 20;

fn is_short_axis(size: Value, values: &Values) -> bool {
    values.firm_estimate(size).is_some_and(|size| size <= MOST_SHORT)
}

fn is_long_axis(size: Value, values: &Values) -> bool {
    values.firm_estimate(size).is_some_and(|size| size >= LEAST_LONG)
}

pub fn turn_wide_nests(program: &mut Program) -> bool {
    let (values, mut kernels) = (&program.values, Vec::new());
    find_kernels(&program.body, &mut kernels);
    let mixed: FxHashSet<_> = kernels.iter().flat_map(|kernel| mixed_axes(kernel, values)).collect();
    if mixed.is_empty() {
        return false;
    }
    let plain = kernels.iter().filter(|kernel| !kernel.is_observable(&program.interface));
    let nests: FxHashMap<_, _> =
        plain.filter_map(|kernel| Some((kernel.as_loop()?.index, Nest::of(kernel, &mixed, values)?))).collect();
    let mut other_uses = program.body.use_counts();
    let axes: FxHashMap<_, _> = nests.values().flat_map(|nest| nest.axes.clone()).collect();
    for kernel in &kernels {
        let is_turned = kernel.as_loop().is_some_and(|outer| nests.contains_key(&outer.index));
        let mut indices = FxHashSet::default();
        kernel.walk(&mut |node| match &node.op {
            Op::Loop(level) if is_turned || std::ptr::eq(node, *kernel) || sums_away(kernel, level.extent, values) => {
                indices.insert(level.index);
            }
            Op::Read { array, indices: cell } if axes.get(array).is_some_and(|&axis| indices.contains(&cell[axis])) => {
                other_uses.entry(*array).and_modify(|uses| *uses -= 1);
            }
            _ => {}
        });
    }
    let tall = axes.into_keys().filter(|array| other_uses.get(array) == Some(&0)).collect();
    let mut pass = Turner { nests, tall, changed: false };
    apply(program, &mut pass);
    pass.changed
}

/// Whether each position of a small map would read again the long rows that the others read, as in `x @ transpose(x)`
/// and `w @ x`.
pub(super) fn rereads_long_rows(path: &[&Loop], reduction: &Loop, values: &Values) -> bool {
    let extents = path.iter().map(|level| level.extent).collect_vec();
    // The bytes that one level's iterations all read, if they do.
    let shared_bytes = |array: Value, cell: &[Value], at: usize| {
        let is_fixed = |index: Value| {
            !matches!(values[index].def, Def::Index { .. }) || path[..at].iter().any(|outer| outer.index == index)
        };
        let (info, last) = (&values[array], cell.len() - 1);
        let walked = (0..=last).filter(|&axis| axis == last || !is_fixed(cell[axis])).map(|axis| info.shape[axis]);
        let cells = values.estimated_cells(&walked.collect_vec())?;
        cell.iter().all(|&index| !values.depends_on(index, path[at].index)).then_some(cells * info.element.bytes())
    };
    let fits = |sink: &Sink| {
        values.estimated_cells(&[&extents[..], &sink.shape].concat()).is_some_and(|cells| cells <= MOST_TOTALS)
    };
    let rereads = |node: &Node| {
        let Op::Read { array, indices } = &node.op else { return false };
        let (&[_, .., long], &[row, .., column]) = (&values[*array].shape[..], &indices[..]) else { return false };
        is_long_axis(long, values)
            && indices.contains(&reduction.index)
            && matches!(values[row].def, Def::Index { .. })
            && path.iter().all(|level| !values.depends_on(column, level.index))
            && (0..path.len()).any(|at| shared_bytes(*array, indices, at).is_some_and(|bytes| bytes > CACHED_BYTES))
    };
    extents.iter().all(|&extent| is_short_axis(extent, values))
        && reduction.sinks.iter().all(fits)
        && reduction.body.any(&mut { rereads })
}

fn find_kernels<'a>(block: &'a Block, kernels: &mut Vec<&'a Node>) {
    for node in &block.nodes {
        match node.op {
            Op::Loop(_) => kernels.push(node),
            _ => node.blocks().into_iter().for_each(|inner| find_kernels(inner, kernels)),
        }
    }
}

/// The lengths of a kernel's loops along long rows, or batches of them, where it does more than take the rows one by one.
/// A kernel that takes the columns of a tall matrix one by one counts too.
fn mixed_axes(kernel: &Node, values: &Values) -> Vec<Value> {
    let (mut levels, mut axes) = (Vec::<&Loop>::new(), Vec::new());
    kernel.walk(&mut |node| {
        levels.extend(node.as_loop());
        let Op::Read { array, indices } = &node.op else { return };
        let (&[rows, .., columns], &[row, .., column]) = (&values[*array].shape[..], &indices[..]) else { return };
        let level_of = |index: Value| levels.iter().rfind(|level| values.follows(index, level.index));
        let is_outermost = |index: Value| level_of(index).is_some_and(|level| level.index == levels[0].index);
        let reduces = levels[0].sinks.iter().any(|sink| sink.operator().is_some());
        let along = match level_of(row) {
            Some(_)
                if is_short_axis(rows, values) && is_long_axis(columns, values) && (reduces || !is_outermost(row)) =>
            {
                level_of(column)
            }
            tall if is_long_axis(rows, values) && is_short_axis(columns, values) && is_outermost(column) => {
                tall.filter(|level| is_long_axis(level.extent, values))
            }
            _ => None,
        };
        axes.extend(along.map(|level| level.extent));
    });
    axes.retain(|&length| values.firm_estimate(length).is_some_and(|length| length >= LEAST_BATCH));
    axes
}

/// Whether a kernel only takes totals over an axis, so that an interchange can put that outermost.
fn sums_away(kernel: &Node, long: Value, values: &Values) -> bool {
    kernel.outputs().all(|result| !values[result].shape.contains(&long))
        && !kernel.any(&mut |node| node.is_running() || matches!(node.op, Op::Repeat(_)))
}

/// Short loops around long ones, in which no position on the long axis needs another.
struct Nest {
    long: Value,
    /// Where each array that is made outside the long loops has the long axis.
    axes: FxHashMap<Value, usize>,
    sinks: FxHashMap<SinkId, usize>,
    reduces: bool,
}

impl Nest {
    fn of(kernel: &Node, long: &FxHashSet<Value>, values: &Values) -> Option<Self> {
        let outer = kernel.as_loop()?;
        let long = *outer.sinks.first()?.shape.iter().find(|size| long.contains(size) && **size != outer.extent)?;
        let mut nest = Self { long, axes: FxHashMap::default(), sinks: FxHashMap::default(), reduces: false };
        nest.take(kernel, values).map(|()| nest)
    }

    fn take(&mut self, node: &Node, values: &Values) -> Option<()> {
        let level = match &node.op {
            Op::Loop(level) => level,
            Op::Read { array, .. } => return (!self.axes.contains_key(array)).then_some(()),
            Op::Scalar(_) | Op::Check { .. } => return Some(()),
            _ => return None,
        };
        for sink in &level.sinks {
            let axis = sink.shape.iter().positions(|&size| size == self.long).exactly_one().ok()?;
            let cells = values.estimated_cells(&without(&sink.shape, axis))?;
            let is_own_cell = sink.shape.len() == 1 && level.body.nodes.iter().any(|node| node.emits_to(sink.id));
            let is_fit = match (&sink.kind, level.extent == self.long) {
                (SinkKind::Write { base: None }, true) => is_own_cell,
                (SinkKind::Write { base: None }, false) => sink.shape.len() > 1,
                (SinkKind::Reduce { .. }, false) => sink.lambda().is_none(),
                _ => false,
            };
            (is_fit && cells <= MOST_LOCAL_CELLS).then_some(())?;
            self.reduces |= sink.operator().is_some();
            self.sinks.insert(sink.id, axis);
            self.axes.extend(sink.results.iter().map(|&result| (result, axis)));
        }
        if level.extent != self.long {
            is_short_axis(level.extent, values).then_some(())?;
            return level.body.nodes.iter().try_for_each(|inner| self.take(inner, values));
        }
        let mut strays = 0;
        level.body.uses(&mut |value| strays += usize::from(self.axes.contains_key(&value)));
        level.body.walk(&mut |node| match &node.op {
            Op::Read { array, indices } => {
                strays -= usize::from(self.axes.get(array).is_some_and(|&axis| indices[axis] == level.index));
            }
            Op::Emit { sink, indices, .. } => {
                strays += usize::from(self.sinks.get(sink).is_some_and(|&axis| indices[axis] != level.index));
            }
            _ => {}
        });
        (strays == 0).then_some(())
    }
}

fn without(cell: &[Value], axis: usize) -> Vec<Value> {
    [&cell[..axis], &cell[axis + 1..]].concat()
}

fn with(cell: &[Value], axis: usize, index: Value) -> Vec<Value> {
    [&cell[..axis], &[index], &cell[axis..]].concat()
}

struct Turner {
    /// By the index of the outermost loop.
    nests: FxHashMap<Value, Nest>,
    /// The results to store with the long axis first.
    tall: FxHashSet<Value>,
    changed: bool,
}

impl Pass for Turner {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Op::Loop(outer) = &node.op else { return rewriter.copy(self, node) };
        let meets_tall = || {
            let used = node.free_values(&rewriter.build.values);
            used.into_iter().chain(node.outputs()).any(|array| self.tall.contains(&array))
        };
        match self.nests.get(&outer.index).filter(|nest| nest.reduces || meets_tall()) {
            Some(nest) => {
                self.turn(rewriter, outer, nest);
                self.changed = true;
            }
            None => rewriter.copy(&mut Plain, node),
        }
    }
}

impl Turner {
    fn turn(&self, rewriter: &mut Rewriter, outer: &Loop, nest: &Nest) {
        let long = rewriter.build.begin_loop(rewriter.get(nest.long));
        let mut inner = Position { nest, index: long.index, stored: FxHashMap::default(), cells: FxHashMap::default() };
        let mut stores = Vec::new();
        for sink in &outer.sinks {
            let row = rewriter.get_all(&without(&sink.shape, nest.sinks[&sink.id]));
            for &result in &sink.results {
                let (axis, build) =
                    (if self.tall.contains(&result) { 0 } else { nest.axes[&result] }, &mut rewriter.build);
                let store = build.write_sink(&long, build.element(result), &with(&row, axis, long.extent));
                inner.stored.extend(sink.operator().is_none().then_some((sink.id, (store.id, axis))));
                stores.push((sink, result, store, axis));
            }
        }
        inner.short_loop(rewriter, outer);
        for (_, result, store, axis) in stores.iter().filter(|store| store.0.operator().is_some()) {
            let totals = rewriter.get(*result);
            rewriter.build.each_cell(&without(&store.shape, *axis), |build, cell| {
                let total = if cell.is_empty() { totals } else { build.read(totals, cell) };
                build.emit(store.id, &with(cell, *axis, long.index), &[total]);
            });
        }
        rewriter.build.end_loop(long);
        for (sink, result, store, axis) in stores {
            let (old, shape) = (nest.axes[&result], rewriter.get_all(&sink.shape));
            let array = match axis == old {
                true => store.results[0],
                false => rewriter.build.tabulate(&shape, |build, cell| {
                    build.read(store.results[0], &with(&without(cell, old), axis, cell[old]))
                }),
            };
            rewriter.bind(result, array);
        }
    }
}

/// Copies a nest for one position on its long axis.
struct Position<'a> {
    nest: &'a Nest,
    index: Value,
    /// The sinks that are written straight to a whole result, with that result's sink and long axis.
    stored: FxHashMap<SinkId, (SinkId, usize)>,
    /// The long loops' own vectors, of which one cell is left.
    cells: FxHashMap<SinkId, Value>,
}

impl Position<'_> {
    fn short_loop(&mut self, rewriter: &mut Rewriter, level: &Loop) {
        let open = rewriter.begin_bare_loop(level);
        for sink @ Sink { id, shape, .. } in level.sinks.iter().filter(|sink| !self.stored.contains_key(&sink.id)) {
            rewriter.copy_sink(&mut Plain, &open, sink, &rewriter.get_all(&without(shape, self.nest.sinks[id])));
        }
        for node in &level.body.nodes {
            match node.as_loop() {
                Some(long) if long.extent == self.nest.long => {
                    self.cells.extend(long.sinks.iter().map(|sink| (sink.id, sink.results[0])));
                    rewriter.bind(long.index, self.index);
                    rewriter.splice(self, &long.body);
                }
                Some(short) => self.short_loop(rewriter, short),
                None => rewriter.splice_nodes(&mut Plain, [node]),
            }
        }
        rewriter.build.end_loop(open);
    }
}

impl Pass for Position<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match &node.op {
            Op::Read { array, indices } if self.nest.axes.contains_key(array) => {
                let (row, cell) = (rewriter.get(*array), rewriter.get_all(&without(indices, self.nest.axes[array])));
                let element = if cell.is_empty() { row } else { rewriter.build.read(row, &cell) };
                rewriter.bind(node.results[0], element);
            }
            Op::Emit { sink, indices, values } if self.nest.sinks.contains_key(sink) => {
                let (cell, values) =
                    (rewriter.get_all(&without(indices, self.nest.sinks[sink])), rewriter.get_all(values));
                match (self.cells.get(sink), self.stored.get(sink)) {
                    (Some(&vector), _) => rewriter.bind(vector, values[0]),
                    (_, Some(&(store, axis))) => rewriter.build.emit(store, &with(&cell, axis, self.index), &values),
                    _ => rewriter.build.emit(rewriter.sink(*sink), &cell, &values),
                }
            }
            _ => rewriter.copy(self, node),
        }
    }
}
