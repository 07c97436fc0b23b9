//! Has a filter of wide rows note only which rows it keeps. A map then makes those, with a GPU's neighbouring threads on
//! neighbouring cells, where the filter would give each thread a whole row.

use itertools::Itertools;
use raddle_value::ScalarType;

use crate::ir::{Loop, Node, Op, Pass, Plain, Program, Rewriter, Sink, Value, Values};
use crate::opt::apply;
use crate::opt::cone::Cone;

const LEAST_ROW_BYTES: usize = 32;

/// Below this, one more launch costs more than it saves.
const LEAST_BYTES: usize = 1 << 20;

pub fn make_kept_rows_apart(program: &mut Program) {
    if program.body.any(&mut |node| !Rows::all_of(node, &program.values).is_empty()) {
        apply(program, &mut Filters);
    }
}

/// A filtered matrix whose cells need nothing of the filter's work.
struct Rows<'a> {
    sink: &'a Sink,
    columns: &'a Loop,
    position: Value,
    /// The row's checks stay in the filter, which runs first.
    cell: Cone<'a>,
}

impl<'a> Rows<'a> {
    fn all_of(node: &'a Node, values: &Values) -> Vec<Self> {
        let Some(filter) = node.as_loop() else { return Vec::new() };
        let sinks = filter.sinks.iter().filter(|sink| filter.is_filtered(sink) && sink.shape.len() == 2);
        sinks.filter_map(|sink| Self::of(node, filter, sink, values)).collect()
    }

    fn of(node: &Node, filter: &'a Loop, sink: &'a Sink, values: &Values) -> Option<Self> {
        let bytes = |shape: &[Value]| {
            Some(values.estimated_cells(shape)?.saturating_mul(values[sink.results[0]].element.bytes()))
        };
        if bytes(&sink.shape[1..])? < LEAST_ROW_BYTES || bytes(&[filter.extent, sink.shape[1]])? < LEAST_BYTES {
            return None;
        }
        let mut nodes = Vec::new();
        filter.body.walk(&mut |node| nodes.push(node));
        let emit = nodes.iter().filter(|node| node.emits_to(sink.id)).exactly_one().ok()?;
        let Op::Emit { indices, values: cells, .. } = &emit.op else { return None };
        let is_around =
            |inner: &&Loop| inner.index == indices[1] && inner.body.nodes.iter().any(|node| node.emits_to(sink.id));
        let columns = nodes.iter().filter_map(|node| node.as_loop()).find(is_around)?;
        let (inside, cell) = (node.definitions(values), Cone::of(cells[0], nodes.iter().copied()));
        let is_at_hand = |value: &Value| [filter.index, columns.index].contains(value) || !inside.contains(value);
        let fills_row = columns.extent == sink.shape[1]
            && !inside.contains(&columns.extent)
            && !columns.body.nodes.iter().any(|node| node.outputs().contains(&indices[0]));
        // With nothing left to emit, the loop over the columns would go, and its checks with it.
        let checks_cells = columns.body.nodes.iter().any(Node::may_fail);
        (fills_row && !checks_cells && cell.leaves.iter().all(is_at_hand)).then_some(Self {
            sink,
            columns,
            position: indices[0],
            cell,
        })
    }
}

struct Filters;

impl Pass for Filters {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Some(filter) = node.as_loop() else { return rewriter.copy(self, node) };
        let all = Rows::all_of(node, &rewriter.build.values);
        if all.is_empty() {
            return rewriter.copy(&mut Plain, node);
        }
        let (open, mut noter) = (rewriter.begin_bare_loop(filter), Noter { row: filter.index, noted: Vec::new() });
        for sink in &filter.sinks {
            let shape = rewriter.get_all(&sink.shape);
            match all.iter().find(|rows| rows.sink.id == sink.id) {
                Some(rows) => noter.noted.push((rows, rewriter.build.write_sink(&open, ScalarType::I64, &shape[..1]))),
                None => drop(rewriter.copy_sink(&mut Plain, &open, sink, &shape)),
            }
        }
        rewriter.splice(&mut noter, &filter.body);
        rewriter.build.end_loop(open);
        for (rows, kept) in noter.noted {
            let shape = rewriter.get_all(&rows.sink.shape);
            let outer = rewriter.build.begin_loop(shape[0]);
            let row = rewriter.build.read(kept.results[0], &[outer.index]);
            let inner = rewriter.build.begin_loop(shape[1]);
            rewriter.bind_all(&[filter.index, rows.columns.index], &[row, inner.index]);
            let cell = rows.cell.build(rewriter);
            let made = rewriter.build.end_table(vec![outer, inner], cell);
            rewriter.bind(rows.sink.results[0], made);
        }
    }
}

/// Emits the number of a row in place of its cells.
struct Noter<'a> {
    row: Value,
    noted: Vec<(&'a Rows<'a>, Sink)>,
}

impl Pass for Noter<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        for (rows, kept) in &self.noted {
            if node.emits_to(rows.sink.id) {
                return;
            }
            if node.as_loop().is_some_and(|inner| inner.index == rows.columns.index) {
                rewriter.build.emit(kept.id, &[rewriter.get(rows.position)], &[rewriter.get(self.row)]);
            }
        }
        rewriter.copy(self, node);
    }
}
