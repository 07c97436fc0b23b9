//! What staging promises about the IR that it builds.

use raddle_compiler::ir::{InputSource, Op, Program};

use crate::stage_text;

fn staged(text: &str) -> Program {
    stage_text(text).unwrap_or_else(|message| panic!("{message}"))
}

#[test]
fn a_loop_carries_only_what_it_assigns_and_keeps_its_sizes() {
    let program = staged(
        "pub fn main(points: f32[n, d], start: f32[k, d]) {
            var (centers, scale) = (start, f32(2))
            for _ in 0..10 {
                let labels = [argmin([sum((x - c) ** 2) for c in centers]) for x in points]
                centers = bucket_sum(k, labels, points) / scale
            }
            centers
        }",
    );
    let Some(Op::Repeat(repeat)) = program.body.nodes.last().map(|node| &node.op) else {
        panic!("it ends in the loop")
    };
    let [state] = repeat.state[..] else { panic!("only `centers` changes") };
    assert_eq!(program.values[state].name.as_deref(), Some("centers"));
    assert_eq!(program.values[state].shape, program.values[program.interface.inputs[1].value].shape);
}

#[test]
fn a_chain_of_subscripts_and_fields_writes_one_element() {
    let program = staged("pub fn main(rows: (at: f32[3], id: i64)[n], i: i64) { var t = rows; t[i].at[1] = 0; t }");
    assert!(program.body.any(&mut |node| matches!(node.op, Op::Update { .. })));
    assert!(!program.body.any(&mut |node| node.as_loop().is_some()));
}

#[test]
fn only_strings_that_reach_run_time_are_inputs() {
    let program =
        staged(r#"pub fn main(s: str[n], static mode: str = "exact") = if mode == "exact" { s == "ASIA" } else { 0 }"#);
    let sources: Vec<_> = program.interface.inputs.into_iter().map(|input| input.source).collect();
    assert_eq!(sources, [InputSource::Argument, InputSource::Literal("ASIA".into())]);
}

#[test]
fn types_mix_as_the_language_says() {
    let cases = [
        ("byte - byte", "i32"),
        ("byte & byte", "u8"),
        ("byte << 1", "u8"),
        ("maximum(byte, 1)", "u8"),
        ("byte + word", "u32"),
        ("word + k", "i64"),
        ("k * x", "f32"),
        ("k / k", "f64"),
        ("x * (1 / k)", "f32"),
        ("x * f64(1 / k)", "f64"),
        ("x * where(k > 0, 1.0, 0.5)", "f32"),
        ("x * mean([k, k])", "f32"),
        ("[1, 2] * word", "u32"),
        ("if k > 0 { 1 } else { x }", "f32"),
        ("sum([byte])", "i64"),
        ("dot([byte], [byte])", "i32"),
        ("reduce([byte], 0, |a, b| a + b)", "i32"),
        ("cumsum([x])", "f32"),
        ("2 ** -1", "f64"),
    ];
    for (expr, ty) in cases {
        let program = staged(&format!("pub fn main(byte: u8, word: u32, k: i64, x: f32) = {expr}"));
        assert_eq!(program.values[program.body.results[0]].element.name(), ty, "{expr}");
    }
}
