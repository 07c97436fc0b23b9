//! Hands a native product the matrix behind a transposed operand, which spares the copy and shows when it is symmetric.

use raddle_value::Routine;
use rustc_hash::FxHashMap;

use crate::ir::{Node, Op, Pass, Program, Rewriter, Value, Values};
use crate::opt::{apply, inline_views};

pub fn skip_transposes(program: &mut Program) {
    if program.body.any(&mut |node| matches!(node.op, Op::Native { routine: Routine::Product, .. })) {
        while inline_views(program) {}
        let mut originals = FxHashMap::default();
        program.body.walk(&mut |node| originals.extend(as_transpose(node, &program.values)));
        apply(program, &mut Skipper { originals });
    }
}

/// The matrix that a node makes, and the one of which that is the transpose.
fn as_transpose(node: &Node, values: &Values) -> Option<(Value, Value)> {
    let rows = node.as_loop()?;
    let ([sink], [inner]) = (&rows.sinks[..], &rows.body.nodes[..]) else { return None };
    let columns = inner.as_loop()?;
    let [read, emit] = &columns.body.nodes[..] else { return None };
    let (Op::Read { array, indices: from }, Op::Emit { indices: to, values: emitted, .. }) = (&read.op, &emit.op)
    else {
        return None;
    };
    let is_transpose = sink.operator().is_none()
        && *emitted == read.results
        && *to == [rows.index, columns.index]
        && *from == [columns.index, rows.index]
        && sink.shape == [rows.extent, columns.extent]
        && values[*array].shape == [columns.extent, rows.extent];
    is_transpose.then(|| (sink.results[0], *array))
}

struct Skipper {
    originals: FxHashMap<Value, Value>,
}

impl Pass for Skipper {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Op::Native { routine: Routine::Product, arguments, shapes } = &node.op else {
            return rewriter.copy(self, node);
        };
        let operands = [arguments[0], arguments[1]];
        let [a, b] = operands.map(|operand| rewriter.get(*self.originals.get(&operand).unwrap_or(&operand)));
        let are_turned = operands.map(|operand| rewriter.build.boolean(self.originals.contains_key(&operand)));
        let arguments = vec![a, b, rewriter.build.vector(are_turned.to_vec())];
        let result = (rewriter.build.element(a), rewriter.get_all(&shapes[0]));
        let results = rewriter.build.call_native(Routine::Product, arguments, [result]);
        rewriter.bind_all(&node.results, &results);
    }
}
