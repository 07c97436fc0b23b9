//! Runs a loop without some of its sinks, and then its rows again for those alone.

use rustc_hash::FxHashMap;

use crate::ir::{Loop, Node, Op, OpenLoop, Pass, Plain, Rewriter, Sink, Value, Values};
use crate::opt::cost::cost;
use crate::opt::running::Running;

/// Gets each emit to a moved sink: the sink's position among those, and the new indices and values.
pub type OnEmit<'a> = &'a mut dyn FnMut(&mut Rewriter, usize, &[Value], &[Value]);

pub struct Replay<'a> {
    pub rows: &'a Loop,
    pub moved: &'a [&'a Sink],
    /// The nodes of the body that the first run stores, by their positions, with an array for each output.
    stored: FxHashMap<usize, Vec<Value>>,
}

/// Whether a node of a loop's body gives only scalars, by loops of its own.
pub fn can_store(node: &Node, values: &Values) -> bool {
    node.any(&mut |node| matches!(node.op, Op::Loop(_) | Op::Repeat(_)))
        && node.outer_sinks().is_empty()
        && node.outputs().all(|output| !values.is_array(output))
}

impl<'a> Replay<'a> {
    /// Opens the first run, with the sinks that stay.
    pub fn begin(rewriter: &mut Rewriter, rows: &'a Loop, moved: &'a [&'a Sink]) -> (Self, OpenLoop) {
        let open = rewriter.begin_bare_loop(rows);
        for sink in rows.sinks.iter().filter(|sink| moved.iter().all(|other| other.id != sink.id)) {
            rewriter.copy_sink(&mut Plain, &open, sink, &rewriter.get_all(&sink.shape));
        }
        (Self { rows, moved, stored: FxHashMap::default() }, open)
    }

    /// The body of the first run. It stores what costs at least `least_cost`; what is never read goes with the dead code.
    pub fn first(&mut self, rewriter: &mut Rewriter, open: &OpenLoop, least_cost: usize, on_emit: OnEmit) {
        for (at, node) in self.rows.body.nodes.iter().enumerate() {
            rewriter.splice_nodes(&mut Diverter { replay: self, on_emit, again: None }, [node]);
            if can_store(node, &rewriter.build.values) && cost(node, &rewriter.build.values) >= least_cost {
                let arrays = node.outputs().map(|output| rewriter.keep(open, output));
                self.stored.insert(at, arrays.collect());
            }
        }
    }

    /// Runs one row again. `columns` gives the only iteration to run of some inner loops, by their indices, and `known`
    /// the results of some reads.
    pub fn again(
        &self,
        rewriter: &mut Rewriter,
        row: Value,
        (columns, known): (&FxHashMap<Value, Value>, &FxHashMap<Value, Value>),
        on_emit: OnEmit,
    ) {
        let running = Running::of(self.rows);
        rewriter.bind(self.rows.index, row);
        for (at, node) in self.rows.body.nodes.iter().enumerate().filter(|(_, node)| !running.affects(node)) {
            match (self.stored.get(&at), node.results.first().and_then(|result| known.get(result))) {
                (Some(arrays), _) => node.outputs().zip(arrays).for_each(|(output, &array)| {
                    let element = rewriter.build.read(array, &[row]);
                    rewriter.bind(output, element);
                }),
                (None, Some(&value)) => rewriter.bind(node.results[0], value),
                (None, None) => {
                    let again = Some(Again { columns, in_loop: false });
                    rewriter.splice_nodes(&mut Diverter { replay: self, on_emit, again }, [node]);
                }
            }
        }
    }
}

struct Diverter<'a, 'b> {
    replay: &'a Replay<'a>,
    on_emit: OnEmit<'b>,
    again: Option<Again<'a>>,
}

#[derive(Clone, Copy)]
struct Again<'a> {
    columns: &'a FxHashMap<Value, Value>,
    /// The first run has made all checks, but for those in inner loops that it did not need.
    in_loop: bool,
}

impl Pass for Diverter<'_, '_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        if let Op::Emit { sink, indices, values } = &node.op
            && let Some(at) = self.replay.moved.iter().position(|moved| moved.id == *sink)
        {
            let (indices, values) = (rewriter.get_all(indices), rewriter.get_all(values));
            return (self.on_emit)(rewriter, at, &indices, &values);
        }
        let Some(again) = self.again else { return rewriter.copy(self, node) };
        match &node.op {
            Op::Emit { sink, .. } if self.replay.rows.sinks.iter().any(|outer| outer.id == *sink) => {}
            Op::Check { site, .. } if !again.in_loop || rewriter.build.interface.faults[*site].is_assert => {}
            Op::Print { .. } => {}
            Op::Loop(_) | Op::Repeat(_) => {
                self.again = Some(Again { in_loop: true, ..again });
                match node.as_loop().and_then(|inner| Some((inner, *again.columns.get(&inner.index)?))) {
                    Some((inner, column)) => {
                        rewriter.bind(inner.index, column);
                        rewriter.splice(self, &inner.body);
                    }
                    None => rewriter.copy(self, node),
                }
                self.again = Some(again);
            }
            _ => rewriter.copy(self, node),
        }
    }
}
