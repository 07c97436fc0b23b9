//! Large programs stage, and those past a limit are refused without overflowing the stack.

use crate::stage_text;

fn main_with(body: &str) -> String {
    format!("pub fn main(x: f32[n], k: i64) {{\n{body}\n}}")
}

fn assert_refused(source: &str, cause: &str) {
    let message = stage_text(source).map(drop).expect_err(cause);
    assert!(message.lines().next().is_some_and(|line| line.contains(cause)), "{message:.200}");
}

#[test]
fn the_ir_grows_linearly() {
    let long_sum = |terms| format!("k{}", " + k".repeat(terms));
    let stages = |stages| format!("{}x", "let x = x * sum(x)\n".repeat(stages));
    let values = |body: String| stage_text(&main_with(&body)).expect("it is within the limits").values.count();
    assert!(values(long_sum(5000)) < 11 * values(long_sum(500)));
    assert!(values(stages(200)) < 11 * values(stages(20)));
}

#[test]
fn deep_nesting_is_refused() {
    assert_refused(&main_with(&format!("{}k{}", "(".repeat(300), ")".repeat(300))), "brackets nest");
    assert_refused(&main_with(&format!("{}k", "-".repeat(200_000))), "nests too deeply");
    assert_refused(&main_with(&format!("{}x", "let x = [x]\n".repeat(600))), "nests too deeply");
}

#[test]
fn a_long_chain_of_closures_is_freed() {
    let body = format!("let f = |a| a\n{}k", "let f = |a| f(a)\n".repeat(50_000));
    assert_eq!(stage_text(&main_with(&body)).map(|program| program.body.nodes.len()), Ok(0));
}

#[test]
fn exponential_growth_is_refused() {
    assert_refused(&main_with(&format!("{}k", "let k = (k, k)\n".repeat(60))), "more than 4096 fields");
    let fibonacci = "fn fib(k) = if k < 2 { k } else { fib(k - 1) + fib(k - 2) }\npub fn main() = fib(90)";
    assert_refused(fibonacci, "staging takes more than");
}

#[test]
fn a_huge_file_is_refused() {
    assert_refused(&"#".repeat(5 << 20), "past the limit");
}
