//! What is left of a program after fusion, counted.

use std::path::Path;

use raddle_compiler::Argument;
use raddle_compiler::ir::{BinaryOp, Block, Expr, Node, Op, Program, UnaryOp, Value};
use raddle_compiler::pipeline::{self, Known, Options};
use raddle_value::{Scalar, Size};

use crate::{Loaded, TARGETS, in_repository, read};

/// Sizes named `d` and `k` are short, and all others are long.
fn optimised(loaded: &Loaded, entry: &str, d: usize, k: usize) -> Program {
    let parameters = loaded.module.signature(entry).expect("it is an entry point").parameters;
    let mut program =
        loaded.stage(entry, &vec![Argument::Input; parameters.len()]).unwrap_or_else(|why| panic!("{why}"));
    let size = |size: &Size| match size {
        Size::Named(name) if name == "d" => Some(d),
        Size::Named(name) if name == "k" => Some(k),
        Size::Fixed(size) => Some(*size),
        _ => Some(1_000_003),
    };
    let known = parameters.iter().flat_map(|parameter| parameter.ty.leaves()).map(|leaf| match &leaf.sizes[..] {
        [] => Known::Scalar(Scalar::from_integer(leaf.element, 10)),
        sizes => Known::Shape(sizes.iter().map(size).collect()),
    });
    pipeline::optimise(
        &mut program,
        &Options { target: TARGETS[0], known: known.collect(), fix_all: false },
        &mut |_, _| {},
    );
    program
}

fn open(path: &str) -> Loaded {
    Loaded::new(Path::new(path), &read(&in_repository(path)).expect("it is readable")).expect("it parses")
}

fn main_of(parameters: &str, body: &str) -> Program {
    let text = format!("pub fn main({parameters}) {{\n{body}\n}}");
    optimised(&Loaded::new(Path::new("main.rad"), &text).unwrap_or_else(|why| panic!("{why}")), "main", 3, 16)
}

fn count(program: &Program, test: impl Fn(&Node) -> bool) -> usize {
    let mut count = 0;
    program.body.walk(&mut |node| count += usize::from(test(node)));
    count
}

/// The parallel loops over a long axis that no other such loop encloses.
fn passes(program: &Program, block: &Block) -> usize {
    let in_node = |node: &Node| match node.as_loop() {
        Some(parallel) if program.values.constant(parallel.extent).is_none() => 1,
        _ => node.blocks().into_iter().map(|inner| passes(program, inner)).sum(),
    };
    block.nodes.iter().map(in_node).sum()
}

/// The passes, the long arrays that they make, and the checks.
fn census(program: &Program) -> [usize; 3] {
    let mut arrays = 0;
    program.body.walk(&mut |node| {
        let sinks = node.as_loop().into_iter().flat_map(|parallel| &parallel.sinks);
        arrays += sinks.filter(|sink| program.values.cells(&sink.shape).is_none()).count();
    });
    [passes(program, &program.body), arrays, count(program, |node| matches!(node.op, Op::Check { .. }))]
}

#[test]
fn a_step_of_k_means_is_one_pass_however_it_is_spelled() {
    let files = [
        "compiler/tests/optimiser/programs/kmeans.rad",
        "tests/suite/programs/kmeans.rad",
        "tests/suite/programs/kmeans_dot.rad",
    ];
    for loaded in files.map(open) {
        for entry in loaded.module.entry_names() {
            for (d, k) in [(3, 16), (1, 2), (16, 32), (128, 256)] {
                let program = optimised(&loaded, entry, d, k);
                assert_eq!(census(&program), [1, 0, 0], "with d = {d} and k = {k}:\n{program}");
                assert_eq!(
                    count(&program, |node| matches!(node.op, Op::Copy(_))),
                    1,
                    "only `start` is copied:\n{program}"
                );
                let picks_cell = |node: &Node| matches!(node.op, Op::Scalar(Expr::Binary(BinaryOp::Eq, ..)));
                assert_eq!(count(&program, picks_cell), 0, "a label is not compared with every cluster:\n{program}");
            }
        }
    }
}

#[test]
fn the_benchmarks_take_their_fewest_passes() {
    let expected = [
        ("black_scholes", [1, 1, 0]),
        ("gda", [2, 0, 2]),
        ("gmm", [1, 0, 0]),
        ("jacobi", [1, 1, 5]),
        ("logreg", [1, 0, 0]),
        ("mandelbrot", [1, 1, 0]),
        ("nbody", [1, 1, 0]),
        // Its window, and the checks of a second version for long rows.
        ("pagerank", [3, 4, 8]),
        ("segmented", [1, 2, 1]),
    ];
    for (name, expected) in expected {
        let program = optimised(&open(&format!("tests/suite/programs/{name}.rad")), "main", 8, 16);
        assert_eq!(census(&program), expected, "{name}:\n{program}");
    }
}

#[test]
fn groups_of_filtered_rows_store_no_row_while_their_keys_are_dense() {
    let program = optimised(&open("tests/suite/programs/tpch_q1.rad"), "main", 0, 0);
    let rows = program.values[program.interface.inputs[0].value].shape[0];
    let over_rows = |node: &Node| node.as_loop().is_some_and(|parallel| parallel.extent == rows);
    let stores = |node: &Node| {
        node.as_loop().is_some_and(|parallel| parallel.sinks.iter().any(|sink| sink.operator().is_none()))
    };
    // One pass finds the keys' bounds, and one of two adds: that for a few keys, or that for any number.
    assert_eq!(count(&program, over_rows), 3, "{program}");
    assert_eq!(
        count(&program, |node| over_rows(node) && (stores(node) || node.any(&mut Node::is_running))),
        0,
        "{program}"
    );
}

#[test]
fn common_idioms_fuse() {
    let expected = [
        ("let y = exp(x); (sum(y), max(y, initial = 0), y)", [1, 1, 0]),
        ("let kept = x[x > 0]; (len(kept), sum(kept), mean(kept * kept))", [1, 0, 0]),
        ("sum([a * b for (a, b) in zip(x, reverse(x)) if a < b])", [1, 0, 0]),
        ("sum([x[i + 1] - x[i] for i in 0..n - 1])", [1, 0, 0]),
        ("variance(x[x > 0])", [2, 0, 0]),
        ("(x - mean(x)) / std(x)", [3, 1, 0]),
        ("sum(if n > 9 { x * 2 } else { x + 1 })", [1, 0, 0]),
        ("var above = 0; for a in x { if a > 1 { above += 1 } }; above", [1, 0, 0]),
        ("var total: f32 = 0; for a in x { total += a }; total", [0, 0, 0]),
        ("var tally = zeros(i64, 4); for a in x { tally[i64(a > 0)] += 1 }; tally", [1, 0, 0]),
        ("var y = x; for i in 1..n { y[i] = x[i - 1] }; y", [1, 1, 0]),
        ("[sum(m[:, t] * x) for t in 0..d]", [1, 0, 0]),
        ("(transpose(m) @ m, x @ m)", [1, 0, 0]),
    ];
    for (body, expected) in expected {
        let program = main_of("x: f32[n], m: f32[n, d]", body);
        assert_eq!(census(&program), expected, "{body}\n{program}");
    }
}

#[test]
fn data_held_by_column_and_models_of_each_class_store_no_row() {
    let expected = [
        (
            "let c = [argmin(sum((t[:, i][:, None] - m) ** 2, axis = 0)) for i in 0..n]; [bucket_sum(k, c, f) for f in t]",
            1,
        ),
        ("let s = exp(transpose(m) @ t); (s / sum(s, axis = 0)) @ transpose(t)", 1),
        ("let c = t - mean(t, axis = 1)[:, None]; c @ transpose(c)", 2),
        ("let weighted = transpose(x) * f32(y); (weighted @ x, weighted @ f32(y))", 1),
        ("[{ let z = x[y == c] - mean(x[y == c], axis = 0); transpose(z) @ z } for c in 0..k]", 2),
        ("[{ let mu = r @ x / sum(r); r @ sum((x - mu) ** 2, axis = 1) } for r in transpose(x)]", 2),
        ("var v = zeros(f32, k, d); for c in 0..k { v[c] = std(x[y == c], axis = 0) }; v", 2),
        ("[max(x[y == c], axis = 0) for c in 0..k]", 2),
        ("[[sum(x[:, j][(y == c) & (x[:, 0] > 0)]) for j in 0..d] for c in 0..k]", 1),
        ("var s = x[:, 0]; for j in 0..d { s = s * s + t[j] }; sum(s)", 1),
    ];
    for (body, passes) in expected {
        let program = main_of("x: f32[n, d], t: f32[d, n], m: f32[d, k], y: i32[n]", body);
        assert_eq!(census(&program)[..2], [passes, 0], "{body}\n{program}");
        let picks_class = |node: &Node| matches!(node.op, Op::Scalar(Expr::Binary(BinaryOp::Eq, ..)));
        assert_eq!(count(&program, picks_class), 0, "a label is not compared with every class: {body}\n{program}");
    }
}

#[test]
fn a_loop_copies_no_array_that_it_slices_or_returns() {
    let bodies = [
        "var q = x; var s: f32 = 0; while len(q) > 0 { s += q[0]; q = q[1:] }; s",
        "var q = x; while len(q) > 1 { q[1] += q[0]; q = q[1:] }; q[0]",
        "var q = m; for _ in 0..5 { while q[0, 0] > 0 { q = q[1:] }; q = q[1:, 1:] }; q[0, 0]",
        "sum([{ var q = x; while len(q) > 1 { q = if q[1] < a { q[len(q) // 2:] } else { q[:1] } }; q[0] } for a in x])",
        "var y = x; y[0] = 1; max([{ let rest = x[i:]; var j = 0; while rest[j] < y[j] { j += 1 }; j } for i in 0..n])",
        "var y = x; for i in 0..n { let rest = y[i:]; if rest[0] > 0 { y[i] = 0 } else { y[0] = rest[1] } }; y",
        "var y = x; for i in 0..n { for j in 0..i { if y[j] == 0 { y[j] = 1; return y } }; y[i] = 2 }; y",
        "let f = |a, i| { var b = a; b[i] = 1; b }; var y = x; for i in 0..n { if y[i] == 0 { return f(y, i) }; y[i] = 2 }; y",
        "let f = |a, i| { var b = a; if b[0] > 0 { b[i] = 1 }; b }
         let g = |a| { var y = a; var j = 0; while true { if y[j] == 0 { return f(y, j) }; y[j] = 0; j += 1 } }
         var z = x; for _ in 0..n { z = g(z) }; z",
    ];
    for body in bodies {
        let program = main_of("x: f32[n], m: f32[n, d]", body);
        let copies = |node: &Node| node.is_bulk() || matches!(node.op, Op::Copy(_));
        let copies_each_round = |node: &Node| matches!(node.op, Op::Repeat(_)) && node.any(&mut { copies });
        let copies_for_each_row = |node: &Node| node.is_bulk() && node.blocks()[0].any(&mut { copies });
        assert_eq!(
            count(&program, |node| copies_each_round(node) || copies_for_each_row(node)),
            0,
            "{body}\n{program}"
        );
    }
}

#[test]
fn long_work_that_no_row_changes_leaves_its_branch() {
    let bodies = [
        "[a for a in x if a > 0 and a > mean(x)]",
        "[if a > 0 { 0 } else if a < -9 { a / max(x) } else { cumsum(x)[i] } for (i, a) in enumerate(x)]",
        "[{ var z = x * 2; for j in 0..n { z[j] += z[j // 2] }; z[i] } for i in 0..n if x[i] > 0]",
        "var hits = 0; for a in x { if a > hits and isin(a, x) { hits += 1 } }; hits",
    ];
    for body in bodies {
        let program = main_of("x: f32[n]", body);
        let rows = program.values[program.interface.inputs[0].value].shape[0];
        let over_rows = |node: &Node| match &node.op {
            Op::Loop(parallel) => parallel.extent == rows,
            Op::Repeat(repeat) => repeat.count == rows,
            _ => false,
        };
        let is_quadratic = |node: &Node| over_rows(node) && node.blocks()[0].any(&mut { over_rows });
        assert_eq!(count(&program, is_quadratic), 0, "{body}\n{program}");
    }
}

#[test]
fn costly_work_is_not_repeated() {
    let bodies = [
        "(sum(exp(x)), exp(x))",
        "let y = exp(x); [sum(y * a) for a in x]",
        "let y = exp(x); y[1:] - y[:n - 1]",
        "cumsum(sin(cos(exp(x))))",
        "[y for y in sin(cos(exp(x))) if y > 2]",
        "[sum(exp(x) * a) for a in x]",
    ];
    for body in bodies {
        let program = main_of("x: f32[n]", body);
        let is_exp = |node: &Node| matches!(node.op, Op::Scalar(Expr::Unary(UnaryOp::Exp, _)));
        let in_one_loop = |node: &Node| node.as_loop().is_some_and(|parallel| parallel.body.nodes.iter().any(is_exp));
        assert_eq!(
            (count(&program, is_exp), program.body.nodes.iter().any(in_one_loop)),
            (1, true),
            "{body}\n{program}"
        );
    }
}

/// Every rewrite adds what it builds to the table of values, so the table's size measures the work done.
#[test]
fn the_work_of_optimising_grows_linearly() {
    let shapes = [
        ("let x = x * x + x\n", "x"),
        ("let x = x * sum(x)\n", "x"),
        ("let x = x + reverse(x)\n", "x"),
        ("let x = x[x > 0]\n", "x"),
        ("x * 2 + ", "x"),
    ];
    for (stage, end) in shapes {
        let work = |stages| main_of("x: f32[n]", &(stage.repeat(stages) + end)).values.count();
        assert!(work(200) < 8 * work(50), "{stage}: {} for 50, {} for 200", work(50), work(200));
    }
    let nest = |depth| "if n > len(x[x > 0]) { x * 2 } else { let x = x + 1\n".repeat(depth) + "x" + &"}".repeat(depth);
    let work = |depth| main_of("x: f32[n]", &nest(depth)).values.count();
    assert!(work(40) < 8 * work(10), "nested: {} for 10, {} for 40", work(10), work(40));
}

#[test]
fn work_that_every_row_repeats_leaves_the_kernel() {
    let program =
        main_of("m: f32[n, d], v: f32[k, d]", "[argmax([sum(log(c) + row / c) for c in v], axis = 0) for row in m]");
    let is_log = |node: &Node| matches!(node.op, Op::Scalar(Expr::Unary(UnaryOp::Log, _)));
    let rows = program
        .body
        .nodes
        .iter()
        .find(|node| node.as_loop().is_some_and(|rows| program.values.constant(rows.extent).is_none()));
    assert_eq!((count(&program, is_log), rows.map(|rows| rows.any(&mut { is_log }))), (1, Some(false)), "{program}");
}

#[test]
fn a_large_sum_of_outer_products_has_register_tiles() {
    let program = optimised(&open("tests/suite/programs/gda.rad"), "main", 64, 0);
    let is_tile = |node: &Node| node.as_loop().is_some_and(|rows| rows.sinks.len() >= 8);
    assert_eq!((count(&program, is_tile), passes(&program, &program.body)), (1, 2), "{program}");
}

#[test]
fn a_short_inner_loop_makes_no_pass_over_a_long_array() {
    let bodies = [
        "var w = m; for i in 0..n { while sum(w[i]) > 1 { w[i] = w[i] / 2 }; print(i) }; w",
        "var h = i64(x); for i in 0..n { for j in 0..minimum(i64(x[i]), n) { h[j] += 1 }; print(h[i]) }; h",
    ];
    for body in bodies {
        let program = main_of("x: f32[n], m: f32[n, d]", body);
        let is_long = |array: Value| program.values.cells(&program.values[array].shape).is_none();
        let is_pass = |node: &Node| match &node.op {
            Op::Loop(parallel) => parallel.sinks.iter().any(|sink| sink.base().is_none() && is_long(sink.results[0])),
            op => matches!(op, Op::Copy(_)),
        };
        assert_eq!(
            count(&program, |node| matches!(node.op, Op::Repeat(_)) && node.any(&mut { is_pass })),
            0,
            "{body}\n{program}"
        );
    }
}

#[test]
fn assignments_to_slices_of_one_array_are_one_pass() {
    let body = "var u = x
        let (down, across) = (u[1:] - u[:h - 1], u[:, 1:] - u[:, :w - 1])
        u[:h - 1] += down
        u[1:] -= down
        u[:, :w - 1] += across
        u[:, 1:] -= across
        u";
    let program = main_of("x: f32[h, w]", body);
    assert_eq!(census(&program)[..2], [1, 1], "{program}");
}

#[test]
fn the_least_of_each_row_and_column_of_all_pairs_store_no_row() {
    let body = "let squared = sum((a[:, None, :] - b[None, :, :]) ** 2, axis = 2)
        (min(squared, axis = 1), min(squared, axis = 0))";
    let program = main_of("a: f32[n, d], b: f32[m, d]", body);
    // The two results, and `b` by column.
    assert_eq!(census(&program)[..2], [2, 3], "{program}");
}
