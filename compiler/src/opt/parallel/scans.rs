//! Makes scans and filters parallel, and gives every filter's output its size before it is written.
//!
//! On the host, a loop with running totals becomes three: each chunk's total, a scan of those, and the loop again with
//! each chunk starting from its own offset. A GPU does all three in one loop, unless a filter's output must get its size
//! in between. Inside a kernel a scan runs in order, so a filter only counts first.

use itertools::Itertools;

use super::scan_terms::store_costly_terms;
use crate::ir::{
    BinaryOp, Builder, Lambda, Loop, Node, Op, OpenLoop, Operator, Pass, Plain, Program, Rewriter, Role, Sink, SinkId,
    Value, Values,
};
use crate::mapping::CHAINED_ROWS;
use crate::opt::apply;
use crate::opt::dead::slice;
use crate::opt::running::Running;

/// A loop of at most this many iterations is not worth splitting.
const SHORT: i128 = 256;

/// A thread's chunk has at most this many iterations, and is shorter until there are enough chunks.
const THREAD_CHUNK: i64 = 2048;
const THREAD_CHUNKS: i64 = 256;

/// A warp's chunk is a number of runs, which its threads take in turn, each of some iterations.
type Runs = (i64, i64);
const WARP_CHUNK: Runs = (256, 4);
/// A warp scans one integer so quickly that neighbouring threads should read and write neighbouring cells.
const FLAT_WARP_CHUNK: Runs = (1024, 1);
const SHORT_WARP_CHUNK: Runs = (64, 1);
const SHORT_WARP_LOOP: i128 = 1 << 20;

/// A GPU has so many chunks that their totals are scanned in the same way.
const WARP_LEVELS: usize = 3;

const NESTED_FILTERS: usize = 64;

pub fn split_scans(program: &mut Program, by_warps: bool) {
    store_costly_terms(program, by_warps);
    for level in 0..if by_warps { WARP_LEVELS } else { 1 } {
        apply(program, &mut Splitter { by_warps, level, done: false, in_kernel: false });
    }
    // Counting a filter's rows may copy a filter inside it, which then takes another round.
    for _ in 0..NESTED_FILTERS {
        apply(program, &mut Splitter { by_warps, level: 0, done: true, in_kernel: false });
        if !program.body.any(&mut |node| is_filter(node)) {
            break;
        }
    }
}

fn is_filter(node: &Node) -> bool {
    node.as_loop().is_some_and(|parallel| parallel.sinks.iter().any(|sink| parallel.is_filtered(sink)))
}

/// Whether a warp can scan a chunk, with only scalars to keep, and the results have their sizes from the start.
fn can_chain(parallel: &Loop, running: &Running, values: &Values) -> bool {
    let is_simple = |sink: &Sink| match sink.operator() {
        Some(_) if running.has(sink) => sink.lambda().is_none_or(Lambda::is_plain),
        Some(operator) => matches!(operator, Operator::Binary(_)) && sink.shape.is_empty(),
        None => !parallel.is_filtered(sink),
    };
    let resists = |node: &Node| {
        matches!(node.op, Op::Print { .. } | Op::Extern { .. }) || node.outputs().any(|output| values.is_array(output))
    };
    parallel.sinks.iter().all(is_simple) && !parallel.body.any(&mut { resists })
}

/// A loop's reductions to arrays, and then the rest of it, if the former need no running total. A warp that scans could
/// not also keep such arrays, and so would leave its whole chunk to one thread.
fn part_array_totals(node: &Node, parallel: &Loop, build: &Builder) -> Option<[Node; 2]> {
    let (totals, others): (Vec<_>, Vec<_>) =
        parallel.sinks.iter().partition(|sink| sink.operator().is_some() && !sink.shape.is_empty());
    (!totals.is_empty() && !node.is_observable(&build.interface)).then_some(())?;
    let [totals, others] = [totals, others].map(|sinks| {
        let results = sinks.iter().flat_map(|sink| sink.results.clone()).collect_vec();
        slice(node, &results, &build.values, &build.interface)
    });
    Some([totals.filter(|totals| !totals.any(&mut Node::is_running))?, others?])
}

struct Splitter {
    by_warps: bool,
    level: usize,
    /// What is left stays in order.
    done: bool,
    in_kernel: bool,
}

impl Pass for Splitter {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Op::Loop(parallel) = &node.op else { return rewriter.copy(self, node) };
        let running = Running::of(parallel);
        if self.by_warps
            && !self.in_kernel
            && !running.sinks.is_empty()
            && let Some(parts) = part_array_totals(node, parallel, &rewriter.build)
        {
            return rewriter.splice_nodes(self, &parts);
        }
        let values = &rewriter.build.values;
        let is_long =
            values.estimate(parallel.extent).filter(|_| self.level > 0).unwrap_or(values[parallel.extent].range.1)
                > SHORT;
        let outermost = !std::mem::replace(&mut self.in_kernel, true);
        let is_chained = values[parallel.index].role == Role::Chained;
        if !self.done && outermost && is_long && !running.sinks.is_empty() && !is_chained {
            self.split(rewriter, parallel, &running);
        } else if self.done && is_filter(node) {
            let totals = self.totals(rewriter, parallel, &running, rewriter.get(parallel.extent), None);
            let open = self.begin_outputs(rewriter, parallel, &running, &totals, rewriter.get(parallel.extent));
            rewriter.bind(parallel.index, open.index);
            running.sinks.iter().for_each(|sink| drop(rewriter.copy_sink(self, &open, sink, &[])));
            rewriter.splice(self, &parallel.body);
            rewriter.build.end_loop(open);
            running.sinks.iter().zip(&totals).for_each(|(sink, total)| rewriter.bind_all(&sink.results, total));
        } else {
            rewriter.copy(self, node);
        }
        self.in_kernel = !outermost;
    }
}

impl Splitter {
    fn split(&mut self, rewriter: &mut Rewriter, old: &Loop, running: &Running) {
        let (count, build) = (rewriter.get(old.extent), &mut rewriter.build);
        let is_short = build.values.estimate(count).is_some_and(|count| count < SHORT_WARP_LOOP);
        let is_flat = !old.body.any(&mut |node| matches!(node.op, Op::Loop(_) | Op::Repeat(_)));
        let counts =
            matches!(running.sinks[..], [sink] if sink.is_sum() && build.element(sink.results[0]).is_integer());
        let long_chunk = if is_flat && counts { FLAT_WARP_CHUNK } else { WARP_CHUNK };
        let runs = self.by_warps.then_some(if is_short { SHORT_WARP_CHUNK } else { long_chunk });
        if let Some(runs) = runs.filter(|_| is_flat && can_chain(old, running, &build.values)) {
            return self.chain(rewriter, old, running, runs);
        }
        let (longest, wanted, one) = (build.integer(THREAD_CHUNK), build.integer(THREAD_CHUNKS), build.integer(1));
        let size = build.binary(BinaryOp::FloorDiv, count, wanted);
        let size = build.binary(BinaryOp::Min, size, longest);
        let size = build.binary(BinaryOp::Max, size, one);
        let size = runs.map_or(size, |(runs, length)| build.integer(runs * length));
        let chunks = build.pieces_of_length(count, size);
        let collect = |build: &mut Builder, open: &OpenLoop, scalars: &[Value]| {
            let arrays = scalars.iter().map(|&scalar| {
                let sink = build.write_sink(open, build.element(scalar), &[chunks]);
                build.emit(sink.id, &[open.index], &[scalar]);
                sink.results[0]
            });
            arrays.collect_vec()
        };
        let read = |build: &mut Builder, arrays: &[Value], chunk: Value| {
            arrays.iter().map(|&array| build.read(array, &[chunk])).collect_vec()
        };

        let open = rewriter.build.begin_loop(chunks);
        let (start, length) = rewriter.build.piece_of_length(open.index, count, size);
        let parts = self.totals_of_chunk(rewriter, old, running, (start, length), runs);
        let parts = parts.iter().map(|part| collect(&mut rewriter.build, &open, part)).collect_vec();
        rewriter.build.end_loop(open);

        let open = rewriter.build.begin_loop(chunks);
        let (mut totals, mut offsets) = (Vec::new(), Vec::new());
        for (sink, part) in running.sinks.iter().zip(&parts) {
            let scan = rewriter.copy_sink(&mut Plain, &open, sink, &[]);
            let part = read(&mut rewriter.build, part, open.index);
            let before = rewriter.build.emit_running(scan.id, &part);
            offsets.push(collect(&mut rewriter.build, &open, &before));
            totals.push(scan.results);
        }
        rewriter.build.end_loop(open);

        let outer = self.begin_outputs(rewriter, old, running, &totals, chunks);
        let (start, length) = rewriter.build.piece_of_length(outer.index, count, size);
        let offsets = offsets.iter().map(|arrays| read(&mut rewriter.build, arrays, outer.index)).collect_vec();
        self.run_chunk(rewriter, old, running, (start, length), runs, offsets);
        rewriter.build.end_loop(outer);
        running.sinks.iter().zip(&totals).for_each(|(sink, total)| rewriter.bind_all(&sink.results, total));
    }

    /// One loop over chunks, each of which finds its totals, learns those before it, and runs while it is in cache.
    fn chain(&mut self, rewriter: &mut Rewriter, old: &Loop, running: &Running, runs: Runs) {
        let (count, build) = (rewriter.get(old.extent), &mut rewriter.build);
        let (blocks, each) =
            (build.pieces(count, runs.0 * runs.1 * CHAINED_ROWS as i64), build.integer(CHAINED_ROWS as i64));
        let chunks = build.cells_of(blocks, each);
        let open = build.begin_loop_as(chunks, Role::Chained);
        let span = build.piece(open.index, count, runs.0 * runs.1);
        for sink in old.sinks.iter().filter(|sink| !running.has(sink)) {
            rewriter.copy_sink(&mut Plain, &open, sink, &rewriter.get_all(&sink.shape));
        }
        let full = rewriter.build.integer(runs.0 * runs.1);
        let is_whole = rewriter.build.binary(BinaryOp::Eq, span.1, full);
        // With constant lengths, a whole chunk needs no tests.
        let span = |is_whole| (span.0, if is_whole { full } else { span.1 });
        let parts = rewriter.branch(is_whole, |rewriter, is_whole| {
            self.totals_of_chunk(rewriter, old, running, span(is_whole), Some(runs)).concat()
        });
        let scans = running.sinks.iter().map(|sink| rewriter.copy_sink(&mut Plain, &open, sink, &[])).collect_vec();
        let mut parts = parts.into_iter();
        let offsets = scans
            .iter()
            .map(|scan| rewriter.build.emit_running(scan.id, &parts.by_ref().take(scan.results.len()).collect_vec()));
        let offsets = offsets.collect_vec();
        rewriter.branch(is_whole, |rewriter, is_whole| {
            self.run_chunk(rewriter, old, running, span(is_whole), Some(runs), offsets.clone());
            Vec::new()
        });
        rewriter.build.end_loop(open);
        running.sinks.iter().zip(&scans).for_each(|(sink, scan)| rewriter.bind_all(&sink.results, &scan.results));
    }

    fn totals_of_chunk(
        &mut self,
        rewriter: &mut Rewriter,
        old: &Loop,
        running: &Running,
        (start, length): (Value, Value),
        runs: Option<Runs>,
    ) -> Vec<Vec<Value>> {
        match runs.filter(|_| running.sinks.iter().any(|sink| !sink.is_commutative())) {
            Some(runs) => self.scan_runs(rewriter, old, running, (start, length), runs, |_, _, _| {}),
            None => self.totals(rewriter, old, running, length, Some(start)),
        }
    }

    /// The old loop's iterations in a chunk, given the totals before it.
    fn run_chunk(
        &mut self,
        rewriter: &mut Rewriter,
        old: &Loop,
        running: &Running,
        (start, length): (Value, Value),
        runs: Option<Runs>,
        offsets: Vec<Vec<Value>>,
    ) {
        let write = |rewriter: &mut Rewriter, (start, length), offsets| {
            let inner = begin_span(rewriter, old, length, Some(start));
            running.sinks.iter().for_each(|sink| drop(rewriter.copy_sink(&mut Plain, &inner, sink, &[])));
            rewriter.splice(&mut Offset { running, offsets }, &old.body);
            rewriter.build.end_loop(inner);
        };
        match runs {
            Some(runs) => {
                drop(self.scan_runs(rewriter, old, running, (start, length), runs, |rewriter, span, before| {
                    let sinks = running.sinks.iter().zip(&offsets).zip(before);
                    let offsets =
                        sinks.map(|((sink, offset), before)| rewriter.combine(sink, offset, &before)).collect();
                    write(rewriter, span, offsets);
                }))
            }
            None => write(rewriter, (start, length), offsets),
        }
    }

    /// A loop over the runs of a warp's chunk, which gives the chunk's totals. Whatever branches and loops the old body
    /// has, each run emits exactly once, so all threads reach that together. `then` gets a run and the totals before it.
    fn scan_runs(
        &mut self,
        rewriter: &mut Rewriter,
        old: &Loop,
        running: &Running,
        (first, all): (Value, Value),
        (runs, length): Runs,
        then: impl FnOnce(&mut Rewriter, (Value, Value), Vec<Vec<Value>>),
    ) -> Vec<Vec<Value>> {
        let (count, build) = (rewriter.get(old.extent), &mut rewriter.build);
        let is_whole = build.values.integer(all) == Some((runs * length).into());
        let (runs, most) = (build.integer(runs), build.integer(length));
        let open = build.begin_loop(runs);
        let skipped = build.binary(BinaryOp::Mul, open.index, most);
        let start = build.binary(BinaryOp::Add, first, skipped);
        let rest = build.binary(BinaryOp::Sub, count, start);
        let length = build.binary(BinaryOp::Min, rest, most);
        let length = if is_whole { most } else { build.size(length) };
        let is_single = build.values.integer(most) == Some(1);
        let start = if is_single { read_first(rewriter, old, start, is_whole) } else { start };
        let parts = self.totals(rewriter, old, running, length, Some(start));
        let scans = running.sinks.iter().map(|sink| rewriter.copy_sink(&mut Plain, &open, sink, &[])).collect_vec();
        let before = scans.iter().zip(parts).map(|(scan, part)| rewriter.build.emit_running(scan.id, &part)).collect();
        then(rewriter, (start, length), before);
        rewriter.build.end_loop(open);
        scans.into_iter().map(|scan| scan.results).collect()
    }

    /// The totals of the running sinks over `length` iterations, with nothing else done.
    fn totals(
        &mut self,
        rewriter: &mut Rewriter,
        old: &Loop,
        running: &Running,
        length: Value,
        start: Option<Value>,
    ) -> Vec<Vec<Value>> {
        let open = begin_span(rewriter, old, length, start);
        let totals = running.sinks.iter().map(|sink| rewriter.copy_sink(self, &open, sink, &[]).results).collect();
        rewriter.splice(&mut OnlyTotals { running, inner: self, own: Vec::new() }, &old.body);
        rewriter.build.end_loop(open);
        totals
    }

    /// Opens a loop with the sinks of `old` that do not run, sized by the totals of those that do.
    fn begin_outputs(
        &mut self,
        rewriter: &mut Rewriter,
        old: &Loop,
        running: &Running,
        totals: &[Vec<Value>],
        extent: Value,
    ) -> OpenLoop {
        running.sinks.iter().zip(totals).for_each(|(sink, total)| rewriter.bind_all(&sink.results, total));
        let open = rewriter.build.begin_loop(extent);
        for sink in old.sinks.iter().filter(|sink| !running.has(sink)) {
            rewriter.copy_sink(self, &open, sink, &rewriter.get_all(&sink.shape));
        }
        open
    }
}

/// Makes an iteration's first reads outside its loops, where both share them. Past the end, it gives the last iteration.
fn read_first(rewriter: &mut Rewriter, old: &Loop, index: Value, exists: bool) -> Value {
    let (count, one) = (rewriter.get(old.extent), rewriter.build.integer(1));
    let last = rewriter.build.binary(BinaryOp::Sub, count, one);
    let index = if exists { index } else { rewriter.build.binary(BinaryOp::Min, index, last) };
    rewriter.bind(old.index, index);
    let first = old.body.nodes.iter().take_while(|node| matches!(node.op, Op::Scalar(_) | Op::Read { .. }));
    rewriter.splice_nodes(&mut Plain, first);
    index
}

fn begin_span(rewriter: &mut Rewriter, old: &Loop, length: Value, start: Option<Value>) -> OpenLoop {
    let open = rewriter.build.begin_loop(length);
    let step = if rewriter.build.values[length].range.1 > 1 { open.index } else { rewriter.build.integer(0) };
    let index = start.map_or(open.index, |start| rewriter.build.binary(BinaryOp::Add, start, step));
    rewriter.bind(old.index, index);
    open
}

/// Keeps what feeds the running sinks.
struct OnlyTotals<'a> {
    running: &'a Running<'a>,
    inner: &'a mut dyn Pass,
    /// The sinks of the loops entered so far.
    own: Vec<SinkId>,
}

impl Pass for OnlyTotals<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let feeds = self.running.is_fed_by(node);
        match &node.op {
            Op::Emit { sink, values, .. } if feeds => {
                rewriter.build.emit(rewriter.sink(*sink), &[], &rewriter.get_all(values))
            }
            // Their own results may depend on the totals, and nothing that feeds a total uses those.
            Op::Loop(parallel) if feeds && self.running.affects(node) => {
                let open = rewriter.begin_bare_loop(parallel);
                rewriter.splice(self, &parallel.body);
                rewriter.build.end_loop(open);
            }
            Op::If { condition, then, otherwise } if feeds && self.running.affects(node) => {
                rewriter.branch(rewriter.get(*condition), |rewriter, taken| {
                    rewriter.splice_nodes(self, &(if taken { then } else { otherwise }).nodes);
                    Vec::new()
                });
            }
            Op::Print { .. } => {}
            Op::Emit { sink, .. } if !self.own.contains(sink) => {}
            _ if self.running.affects(node) => {}
            _ if !node.prints() && node.outer_sinks().is_empty() => self.inner.visit(rewriter, node),
            _ => {
                self.own.extend(node.as_loop().iter().flat_map(|parallel| &parallel.sinks).map(|sink| sink.id));
                rewriter.copy(self, node);
            }
        }
    }
}

/// Adds a chunk's offsets to its running totals.
struct Offset<'a> {
    running: &'a Running<'a>,
    offsets: Vec<Vec<Value>>,
}

impl Pass for Offset<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        rewriter.copy(self, node);
        if let Some(at) = self.running.sinks.iter().position(|sink| node.is_running() && node.emits_to(sink.id)) {
            let totals = rewriter.combine(self.running.sinks[at], &self.offsets[at], &rewriter.get_all(&node.results));
            rewriter.bind_all(&node.results, &totals);
        }
    }
}
