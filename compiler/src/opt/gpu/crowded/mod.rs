//! Rewrites the buckets that a GPU can neither keep on its chip nor change with integer atomics.
//!
//! Each way gives the same bits on every run, and takes about as long for one hot key as for many keys.

mod by_order;
mod integers;
mod replay;

use rustc_hash::FxHashSet;

use self::by_order::Grouping;
use crate::ir::{Builder, Loop, Node, Op, Pass, Plain, Program, Rewriter, Sink, Value, Values};
use crate::mapping::crowded_sinks;
use crate::opt::apply;
use crate::opt::cost::{REPEATABLE_COST, cost};
use crate::opt::dead::slice;
use crate::opt::fusion::hoist::{Worth, hoist_invariants};
use crate::opt::running::Running;
use crate::schedule::obstacle;

/// A round relieves each loop of the sinks that go the same way.
const ROUNDS: usize = 8;

/// So few rows do not repay the further kernels.
const FEW_ROWS: i128 = 2048;

/// From this width on, sorting the rows costs less than an atomic for each column.
const WIDE_ROW: i128 = 4;

pub fn relieve_crowded_buckets(program: &mut Program) {
    for _ in 0..ROUNDS {
        if !program
            .body
            .any(&mut |node| node.as_loop().is_some_and(|rows| !crowded_sinks(rows, &program.values).is_empty()))
        {
            return;
        }
        let mut pass = Reliever { changing: None, changed: false };
        apply(program, &mut pass);
        if !pass.changed {
            return;
        }
        hoist_invariants(program, Worth::Any);
    }
}

struct Reliever {
    /// Directly inside a sequential loop, what that defines.
    changing: Option<FxHashSet<Value>>,
    changed: bool,
}

impl Pass for Reliever {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Op::Loop(rows) = &node.op else {
            if node.blocks().is_empty() {
                return rewriter.copy(self, node);
            }
            let changing = matches!(node.op, Op::Repeat(_)).then(|| node.definitions(&rewriter.build.values));
            let outer = std::mem::replace(&mut self.changing, changing);
            rewriter.copy(self, node);
            return self.changing = outer;
        };
        let values = &rewriter.build.values;
        let sinks = movable(node, rows, values);
        if let Some(parts) = apart(node, &sinks, &rewriter.build) {
            self.changed = true;
            return rewriter.splice_nodes(&mut Plain, &parts);
        }
        let those = |test: fn(&Sink, &Values) -> bool| {
            sinks.iter().copied().filter(|sink| test(sink, values)).collect::<Vec<_>>()
        };
        let (ordered, sums) = (those(integers::has_integer_form), those(integers::is_float_sum));
        let grouping = sinks.iter().find_map(|sink| {
            let grouping = Grouping::of(rows, sink, &sinks, self.changing.as_ref(), values)?;
            let width: Option<i128> = sink.shape[1..].iter().map(|&size| values.estimate(size)).product();
            let has_no_atomics = !integers::has_integer_form(sink, values) && !integers::is_float_sum(sink, values);
            (has_no_atomics || grouping.lasts() || width.is_none_or(|width| width >= WIDE_ROW)).then_some(grouping)
        });
        match grouping {
            Some(grouping) => grouping.build(rewriter),
            None if !ordered.is_empty() => integers::reduce_as_integers(rewriter, rows, &ordered),
            None if !sums.is_empty() => integers::sum_exactly(rewriter, rows, &sums),
            None => return rewriter.copy(&mut Plain, node),
        }
        self.changed = true;
    }
}

/// Two loops for one, if its two crowded sinks would each fit on the chip alone and its rows are cheap to repeat.
fn apart(node: &Node, crowded: &[&Sink], build: &Builder) -> Option<[Node; 2]> {
    let ([_, second], values) = (crowded, &build.values) else { return None };
    let row_cost = node.as_loop()?.body.nodes.iter().map(|node| cost(node, values)).fold(0, usize::saturating_add);
    (row_cost < REPEATABLE_COST && !node.is_observable(&build.interface) && !node.any(&mut Node::is_running))
        .then_some(())?;
    let others: Vec<_> = node.outputs().filter(|output| !second.results.contains(output)).collect();
    let [first, second] = [&others, &second.results].map(|results| {
        let part = slice(node, results, values, &build.interface);
        part.filter(|part| part.as_loop().is_some_and(|rows| crowded_sinks(rows, values).is_empty()))
    });
    Some([first?, second?])
}

/// The crowded sinks that another loop could feed.
fn movable<'a>(node: &Node, rows: &'a Loop, values: &Values) -> Vec<&'a Sink> {
    let mut sinks = crowded_sinks(rows, values);
    if sinks.is_empty()
        || values.estimate(rows.extent).is_some_and(|rows| rows < FEW_ROWS)
        || obstacle(node, values).is_some()
    {
        return Vec::new();
    }
    let running = Running::of(rows);
    sinks.retain(|sink| {
        !rows.body.nodes.iter().any(|node| node.outer_sinks().contains(&sink.id) && running.reaches(node))
    });
    sinks
}
