//! Each snapshot shows bad programs, each above its message.

use std::fmt::Write;

use crate::stage_text;

fn messages(programs: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    programs.into_iter().fold(String::new(), |mut text, program| {
        let program = program.as_ref();
        let message = stage_text(program).map(drop).expect_err(program);
        writeln!(text, "----- source\n{program}\n----- message\n{message}").expect("a string takes any text");
        text
    })
}

/// Each of `bodies` is the body of an entry point.
fn in_main(bodies: &[&str]) -> String {
    let indented = bodies.iter().map(|body| body.replace('\n', "\n    "));
    messages(indented.map(|body| format!("pub fn main(x: f32[n], m: f32[n, d], k: i64) {{\n    {body}\n}}")))
}

#[test]
fn syntax() {
    insta::assert_snapshot!(in_main(&[
        "(1 + 2",
        "k\n+ 1",
        "1 < k < 3",
        "let a = 1.",
        "let type = 3",
        "if k = 1 { print(k) }",
        "\"open",
        "\"\\q\"",
        "(a = 1, 2)",
        "(a = 1, a = 2)",
        "sum(axis = 0, m)",
        "1e999",
    ]));
}

#[test]
fn items() {
    insta::assert_snapshot!(messages([
        "def main(x):\n    return x",
        "import numpy as np",
        "import \"missing.rad\"",
        "let a = 1",
        "fn f(x)\n{ x }",
        "pub fn main() =",
        "fn main() = 1",
        "fn f() = 1\nfn f() = 2",
        "pub fn main(x) = x",
        "pub fn main(x: float32[n]) = x",
        "type Tree = (Tree, Tree)\npub fn main(t: Tree) = t",
        "const A = B\nconst B = A\npub fn main() = A",
    ]));
}

#[test]
fn python_habits() {
    insta::assert_snapshot!(in_main(&[
        "x[-1]",
        "x[::2]",
        "max(x, 0)",
        "sum(m, 0)",
        "sum(m, axis = 1, keepdims = true)",
        "np.sum(x)",
        "m.shape",
        "x.sum()",
        "True",
        "x > 0 and x < 1",
        "k > 0 && k < 3",
        "[1, 2, 3] + [1]",
        "x[n / 2]",
        "x ^ 2",
        "zeros(n)",
        "zeros(f32, (n, d))",
        "for i in range(n):\n    print(i)",
        "[v if v > 0 else 0 for v in x]",
        "sum(v for v in x)",
        "a, b = 1, 2",
        "y = 2",
        "'text'",
        "x > 0 & x < 1",
        "k is None",
        "assert k > 0",
        "{\"a\": 1}",
        "\"a\" + \"b\"",
        "randn(n)",
        "where(x > 0)",
        "sort(x, key = abs)",
        "concat([x, x])",
        "reshape(m, (d, n))",
        "var(x)",
        "nanmean(x)",
        "let y: f32[n][d] = m",
    ]));
}

#[test]
fn names() {
    insta::assert_snapshot!(in_main(&[
        "summ(x)",
        "sum(m, axs = 0)",
        "(price = 1).prize",
        "let len = 3\nlen(x)",
        "clip(x, 0)",
        "sqrt(x, 2)",
        "__shape(x)",
        "checked_axis(x, 0)",
    ]));
}

#[test]
fn types() {
    insta::assert_snapshot!(in_main(&[
        "var total: f32 = 0\nlet scale = f64(k)\ntotal += scale * x[0]",
        "i32(k) + u32(k)",
        "i32(k) + 3_000_000_000",
        "if k { 1 } else { 2 }",
        "if k > 0 { x } else { 0 }",
        "if k > 0 { sin } else { cos }",
        "let (a, b) = x",
        "let v: f32[n] = m",
        "m[0, 0, 0]",
        "sum(m, axis = k)",
        "sqrt(\"four\")",
        "for i in k { print(i) }",
    ]));
}

#[test]
fn library() {
    insta::assert_snapshot!(in_main(&[
        "sort([(at = row, id = 1) for row in m])",
        "sort_by(x, |v| { print(v); v })",
        "group_sum(m, x)",
        "join(x, [\"a\"])",
        "solve(x, x)",
        "random_uniform(0.5, k)",
        "day(\"1998-9-2\")",
        "year(\"1998-09-02\")",
    ]));
}

#[test]
fn statements() {
    insta::assert_snapshot!(in_main(&[
        "let a = k\n    - 1\na",
        "let a = 1\na = 2",
        "var a = 0\n[{ a += i; i } for i in 0..n]",
        "var a = 0\nlet f = || { a += 1 }\nf()",
        "var y = x\ny[[0, 0]] += 1",
        "[{ return 1 } for v in x]",
        "break",
        "reduce(x, 0, |a, b| { print(a); a + b })",
    ]));
}

#[test]
fn call_chains() {
    insta::assert_snapshot!(messages([
        "fn inner(x) = sum(x, axis = 1)\nfn outer(x) = inner(x)\npub fn main(x: f32[n]) = outer(x)",
        "fn down(k) = if k == 0 { 0 } else { down(k - 1) }\npub fn main(k: i64) = down(k)",
        "fn fixed(static k: i64) = k\npub fn main(x: f32[n]) = fixed(n)",
    ]));
}
