//! Sums of outer products, as in `transpose(x) @ y`, in register tiles.
//!
//! Adding each row's product to the matrix loads and stores every cell for every row. Instead a batch of rows sets its
//! two operands aside, and each tile of the matrix then stays in registers for the whole batch. The operands and the
//! matrix are padded to whole tiles. Of a symmetric matrix, only the tiles that reach the upper triangle are computed.

use itertools::Itertools;
use raddle_value::{Scalar, ScalarType};
use rustc_hash::FxHashSet;

use crate::ir::{
    BinaryOp, Builder, Expr, Loop, Node, Op, OpenLoop, Pass, Plain, Program, Rewriter, Role, Sink, SinkId, Value,
    Values,
};
use crate::mapping::{ProductTile, product_batch};
use crate::opt::apply;
use crate::opt::cone::Cone;
use crate::target::Cpu;

/// The most operations on a pair of elements, and the most operands that they take.
const MOST_CORE_NODES: usize = 4;
const MOST_OPERANDS: usize = 4;

/// A filter leaves fewer rows, so it takes this many batches at a time.
const FILTERED_BATCHES: i64 = 4;

pub fn tile_outer_products(program: &mut Program, cpu: Cpu) {
    apply(program, &mut Tiler { cpu });
}

struct Tiler {
    cpu: Cpu,
}

/// `loop .. { loop a { loop b { emit sink[.., a, b] <- term } } }`, in each row.
struct Product<'a> {
    sink: &'a Sink,
    /// The loops that choose one matrix of a stack.
    stack: Vec<&'a Loop>,
    /// The index of the outer of the two loops over the matrix.
    first_index: Value,
    /// The axis whose elements are broadcast, and the one that lies along the lanes.
    axes: [&'a Loop; 2],
    /// Whether the lanes lie along the sink's rows rather than its columns.
    is_turned: bool,
    term: Cone<'a>,
    /// What of the term varies along both axes.
    core: Cone<'a>,
    /// The leaves of the core that vary from row to row or along one axis, with that axis.
    operands: Vec<(Value, usize)>,
    is_symmetric: bool,
    /// Whether only the rows that take a branch add to it.
    is_filtered: bool,
    tile: ProductTile,
}

impl Pass for Tiler {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Op::Loop(rows) = &node.op else { return rewriter.copy(self, node) };
        let (values, inside) = (&rewriter.build.values, node.definitions(&rewriter.build.values));
        let products = rows.sinks.iter().filter_map(|sink| Product::of(rows, sink, &inside, values, self.cpu));
        let products = products.collect_vec();
        if products.is_empty() || node.prints() || node.any(&mut Node::is_running) {
            return rewriter.copy(&mut Plain, node);
        }
        let row_bytes = products.iter().map(|product| product.row_bytes(values)).sum();
        let stretch = if products.iter().all(|product| product.is_filtered) { FILTERED_BATCHES } else { 1 };
        batch_rows(rewriter, rows, &products, stretch * product_batch(row_bytes));
    }
}

fn batch_rows(rewriter: &mut Rewriter, rows: &Loop, products: &[Product], length: i64) {
    let all = rewriter.get(rows.extent);
    let batches = rewriter.build.pieces(all, length);
    let batch = rewriter.build.begin_loop_as(batches, Role::Stepped);
    for sink in rows.sinks.iter().filter(|sink| products.iter().all(|product| product.sink.id != sink.id)) {
        rewriter.copy_sink(&mut Plain, &batch, sink, &rewriter.get_all(&sink.shape));
    }
    let padded = products.iter().map(|product| product.padded_sink(rewriter, &batch)).collect_vec();
    let (first, count) = rewriter.build.piece(batch.index, all, length);
    let begin_rows = |rewriter: &mut Rewriter| rewriter.begin_span(rows, first, count);

    // An operand that needs nothing of its row's work has a loop of its own, which is free to run along the row.
    let mut setter = Setter { products, rows: begin_rows(rewriter), own: Some(rows), arrays: Vec::new() };
    rewriter.splice(&mut setter, &rows.body);
    rewriter.build.end_loop(setter.rows);
    (setter.rows, setter.own) = (begin_rows(rewriter), None);
    products.iter().filter(|product| product.stack.is_empty()).for_each(|product| setter.set_aside(rewriter, product));
    rewriter.build.end_loop(setter.rows);

    for (product, sink) in products.iter().zip(&padded) {
        let arrays = (0..product.operands.len()).map(|operand| setter.array(product, operand)).collect_vec();
        let arrays = arrays.into_iter().flatten().collect_vec();
        let count = rewriter.build.shape(arrays[0])[0];
        product.add_batch(rewriter, sink, &arrays, count);
    }
    rewriter.build.end_loop(batch);
    products.iter().zip(padded).for_each(|(product, sink)| product.crop(rewriter, sink.results[0]));
}

/// Copies a row's body, with its operands set aside in place of its products.
struct Setter<'a> {
    products: &'a [Product<'a>],
    rows: OpenLoop,
    /// The old loop, while its body is being copied.
    own: Option<&'a Loop>,
    /// By sink and operand.
    arrays: Vec<((SinkId, usize), Value)>,
}

impl Pass for Setter<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        for product in self.products {
            match &node.op {
                Op::Emit { sink, .. } if *sink == product.sink.id => return,
                Op::Loop(inner) if inner.index == product.first_index => self.set_aside(rewriter, product),
                _ => {}
            }
        }
        rewriter.copy(self, node);
    }
}

impl Setter<'_> {
    fn array(&self, product: &Product, operand: usize) -> Option<Value> {
        let key = (product.sink.id, if product.is_symmetric { 0 } else { operand });
        self.arrays.iter().find(|entry| entry.0 == key).map(|entry| entry.1)
    }

    fn set_aside(&mut self, rewriter: &mut Rewriter, product: &Product) {
        let (mut row, build) = ((self.rows.extent, self.rows.index), &mut rewriter.build);
        if product.is_filtered && self.own.is_some() {
            let (kept, one) = (build.reduce_sink(&self.rows, BinaryOp::Add, ScalarType::I64, &[]), build.integer(1));
            row = (kept.results[0], build.emit_running(kept.id, &[one])[0]);
        }
        for (at, &(operand, axis)) in product.operands.iter().enumerate() {
            let cone = product.term.part(operand);
            let owners = cone.leaves.iter().map(|&leaf| rewriter.build.values.owner(leaf)).collect_vec();
            let is_own = |rows: &Loop| rows.body.nodes.iter().flat_map(Node::outputs).any(|own| owners.contains(&own));
            if self.array(product, at).is_some()
                || self.own.is_some_and(|rows| product.stack.is_empty() && !product.is_filtered && !is_own(rows))
            {
                continue;
            }
            let (width, element) = (rewriter.get(product.axes[axis].extent), rewriter.build.element(operand));
            let pitch = product.pitch(rewriter, axis);
            let stack = product.stack.iter().map(|level| (rewriter.get(level.extent), rewriter.get(level.index)));
            let (sizes, place): (Vec<_>, Vec<_>) = [row].into_iter().chain(stack).unzip();
            let sink = rewriter.build.write_sink(&self.rows, element, &[&sizes[..], &[pitch]].concat());
            let cells = rewriter.begin_bare_loop(product.axes[axis]);
            let (value, build) = (cone.build(rewriter), &mut rewriter.build);
            build.emit(sink.id, &[&place[..], &[cells.index]].concat(), &[value]);
            build.end_loop(cells);
            let spare = build.binary(BinaryOp::Sub, pitch, width);
            let spare = build.size(spare);
            let padding = build.begin_loop(spare);
            let (cell, zero) =
                (build.binary(BinaryOp::Add, width, padding.index), build.constant(Scalar::from_word(element, 0)));
            build.emit(sink.id, &[&place[..], &[cell]].concat(), &[zero]);
            build.end_loop(padding);
            self.arrays.push(((product.sink.id, at), sink.results[0]));
        }
    }
}

impl<'a> Product<'a> {
    fn of(rows: &'a Loop, sink: &'a Sink, inside: &FxHashSet<Value>, values: &Values, cpu: Cpu) -> Option<Self> {
        let feeds = |node: &&Node| node.any(&mut |node| node.emits_to(sink.id));
        let feeder = |level: &'a Loop| level.body.nodes.iter().filter(feeds).exactly_one().ok();
        let (mut start, mut is_filtered) = (feeder(rows).filter(|_| sink.is_sum())?, false);
        while let Op::If { then, otherwise, .. } = &start.op {
            (start, is_filtered) = (then.nodes.iter().chain(&otherwise.nodes).filter(feeds).exactly_one().ok()?, true);
        }
        let (mut path, mut levels) = (vec![start], Vec::new());
        while let Some(level) = path[path.len() - 1].as_loop() {
            levels.push(level);
            path.push(feeder(level)?);
        }
        let (Op::Emit { indices, values: emitted, .. }, &[.., first, second]) = (&path[levels.len()].op, &levels[..])
        else {
            return None;
        };
        let level_of = |index: &Value| levels.iter().copied().find(|level| level.index == *index);
        let ordered: Vec<_> = indices.iter().map(level_of).collect::<Option<_>>()?;
        let &[ref stack @ .., down, across] = &ordered[..] else { return None };
        let covers = indices.iter().all_unique()
            && ordered.len() == levels.len()
            && (stack.is_empty() || !is_filtered)
            && ordered.iter().map(|level| &level.extent).eq(&sink.shape)
            && stack.iter().all(|level| level.index != first.index && level.index != second.index);

        let (nest, pair) = (path[levels.len() - 2], [first.index, second.index]);
        let (term, made) =
            (Cone::of(emitted[0], first.body.nodes.iter().chain(&second.body.nodes)), nest.definitions(values));
        let core = term.varying_with(&pair);
        let is_plain = !nest.any(&mut |node| matches!(node.op, Op::Check { .. }))
            && term.leaves.iter().all(|leaf| pair.contains(leaf) || !made.contains(&values.owner(*leaf)))
            && (1..=MOST_CORE_NODES).contains(&core.nodes.len())
            && core.nodes.iter().all(|node| matches!(node.op, Op::Scalar(_)));
        if !(covers && is_plain) {
            return None;
        }
        let leaves = core.leaves.iter().copied().filter(|leaf| inside.contains(leaf)).sorted().collect_vec();
        let is_symmetric = down.extent == across.extent
            && matches!(core.nodes[..], [&Node { op: Op::Scalar(Expr::Binary(BinaryOp::Mul, a, b)), .. }]
                if are_mirrored(&term.part(a), &term.part(b), pair));
        let sizes = [values.estimate(down.extent)?, values.estimate(across.extent)?];
        let (element, matrices) =
            (values[sink.results[0]].element, values.estimated_cells(&sink.shape[..stack.len()])?);
        let (tile, is_turned) = ProductTile::choose(matrices, sizes, is_symmetric, element.bytes(), cpu)?;
        let axes = if is_turned { [across, down] } else { [down, across] };
        let axis_of = |leaf: Value| usize::from(term.part(leaf).leaves.contains(&axes[1].index));
        let operands = leaves.into_iter().map(|leaf| (leaf, axis_of(leaf))).collect_vec();
        let (stack, first_index) = (stack.to_vec(), first.index);
        (1..=MOST_OPERANDS).contains(&operands.len()).then_some(Self {
            sink,
            stack,
            first_index,
            axes,
            is_turned,
            term,
            core,
            operands,
            is_symmetric,
            is_filtered,
            tile,
        })
    }

    fn row_bytes(&self, values: &Values) -> usize {
        let stack = values.estimated_cells(&self.sink.shape[..self.stack.len()]).unwrap_or(1);
        let bytes = |&(operand, axis): &(Value, usize)| {
            values.estimated_cells(&[self.axes[axis].extent]).unwrap_or(0) * values[operand].element.bytes()
        };
        stack * self.operands.iter().map(bytes).sum::<usize>()
    }

    /// The cells of a tile along one axis.
    fn span(&self, axis: usize) -> i64 {
        [self.tile.rows, self.tile.registers * self.tile.lanes][axis] as i64
    }

    fn padded(&self, rewriter: &mut Rewriter, axis: usize) -> Value {
        let size = rewriter.get(self.axes[axis].extent);
        rounded_up(&mut rewriter.build, size, self.span(axis))
    }

    /// The distance between rows of an operand.
    fn pitch(&self, rewriter: &mut Rewriter, axis: usize) -> Value {
        let mut pitch = self.padded(rewriter, axis);
        if self.is_symmetric {
            let other = self.padded(rewriter, 1 - axis);
            let widest = rewriter.build.binary(BinaryOp::Max, pitch, other);
            pitch = rounded_up(&mut rewriter.build, widest, self.tile.lanes as i64);
        }
        let build = &mut rewriter.build;
        let extra = build.integer(self.tile.skew(build.values.estimate(pitch).unwrap_or(0)) as i64);
        build.binary(BinaryOp::Add, pitch, extra)
    }

    fn padded_sink(&self, rewriter: &mut Rewriter, batch: &OpenLoop) -> Sink {
        let sizes = [0, 1].map(|axis| self.padded(rewriter, axis));
        let shape = [&rewriter.get_all(&self.sink.shape[..self.stack.len()])[..], &sizes].concat();
        rewriter.copy_sink(&mut Plain, batch, self.sink, &shape)
    }

    fn add_batch(&self, rewriter: &mut Rewriter, sink: &Sink, arrays: &[Value], count: Value) {
        let sizes = self.axes.map(|axis| rewriter.get(axis.extent));
        let build = &mut rewriter.build;
        let mut open = Vec::new();
        open.extend(sink.shape[..self.stack.len()].iter().map(|&size| build.begin_loop_as(size, Role::Stepped)));
        let matrix = open.iter().map(|level| level.index).collect_vec();
        let mut step = |build: &mut Builder, size: Value, axis: usize| {
            let (tiles, span) = (build.pieces(size, self.span(axis)), build.integer(self.span(axis)));
            open.push(build.begin_loop_as(tiles, Role::Stepped));
            build.binary(BinaryOp::Mul, open[open.len() - 1].index, span)
        };
        let left = step(build, sizes[1], 1);
        let diagonal = shifted(build, left, self.span(1) as usize);
        let height = if self.is_symmetric { build.binary(BinaryOp::Min, diagonal, sizes[0]) } else { sizes[0] };
        let top = step(build, height, 0);
        let lanes = build.integer(self.tile.lanes as i64);
        let lanes = build.begin_loop_as(lanes, Role::Lanes);
        let (left, rows) = (build.binary(BinaryOp::Add, left, lanes.index), build.begin_loop_as(count, Role::Stepped));
        let cells = (0..self.tile.rows).cartesian_product(0..self.tile.registers).map(|(row, register)| {
            let cell = [(top, row), (left, register * self.tile.lanes)]
                .map(|(start, by)| shifted(&mut rewriter.build, start, by));
            for (&(operand, axis), &array) in self.operands.iter().zip(arrays) {
                let element = rewriter.build.read(array, &[&[rows.index], &matrix[..], &[cell[axis]]].concat());
                rewriter.bind(operand, element);
            }
            let (term, build) = (self.core.build(rewriter), &mut rewriter.build);
            let total = build.reduce_sink(&rows, BinaryOp::Add, build.element(term), &[]);
            build.emit(total.id, &[], &[term]);
            (cell, total.results)
        });
        let (cells, build) = (cells.collect_vec(), &mut rewriter.build);
        build.end_loop(rows);
        cells.into_iter().for_each(|(cell, total)| build.emit(sink.id, &[&matrix[..], &cell].concat(), &total));
        open.into_iter().chain([lanes]).rev().for_each(|open| build.end_loop(open));
    }

    /// Binds the old result to the part of `padded` that is wanted.
    fn crop(&self, rewriter: &mut Rewriter, padded: Value) {
        let shape = rewriter.get_all(&self.sink.shape);
        let result = rewriter.build.tabulate(&shape, |build, cell| {
            let (matrix, (down, across)) = (&cell[..self.stack.len()], (cell[cell.len() - 2], cell[cell.len() - 1]));
            let place = match self.is_symmetric {
                true => [BinaryOp::Min, BinaryOp::Max].map(|op| build.binary(op, down, across)),
                false if self.is_turned => [across, down],
                false => [down, across],
            };
            build.read(padded, &[matrix, &place].concat())
        });
        rewriter.bind(self.sink.results[0], result);
    }
}

fn shifted(build: &mut Builder, start: Value, by: usize) -> Value {
    let by = build.integer(by as i64);
    build.binary(BinaryOp::Add, start, by)
}

fn rounded_up(build: &mut Builder, size: Value, multiple: i64) -> Value {
    let (pieces, multiple) = (build.pieces(size, multiple), build.integer(multiple));
    build.binary(BinaryOp::Mul, pieces, multiple)
}

/// Whether one is the other with the two indices exchanged.
fn are_mirrored(left: &Cone, right: &Cone, pair: [Value; 2]) -> bool {
    let mut twins = vec![(pair[0], pair[1]), (pair[1], pair[0])];
    let are_twins = |(a, b): (&&Node, &&Node)| {
        let twin = |value: Value| twins.iter().find(|pair| pair.0 == value).map_or(value, |pair| pair.1);
        let are_alike = match (&a.op, &b.op) {
            (Op::Scalar(a), Op::Scalar(b)) => a.map(twin) == *b,
            (Op::Read { array, indices }, Op::Read { array: other, indices: places }) => {
                array == other && indices.iter().map(|&index| twin(index)).eq(places.iter().copied())
            }
            _ => false,
        };
        twins.push((a.results[0], b.results[0]));
        are_alike
    };
    !left.nodes.is_empty()
        && left.nodes.len() == right.nodes.len()
        && left.nodes.iter().zip(&right.nodes).all(are_twins)
}
