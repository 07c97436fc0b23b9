//! Measures the error of `support/math.h` for each instruction set that this machine has, and that of `support/doubles.cuh`.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use raddle_compiler::emit::c::tables;

/// Random inputs for each function and type. `check.cpp` takes any number.
const SAMPLES: &str = "100000";

#[test]
fn every_function_is_within_4_ulp_on_this_processor() {
    check("native", &[if cfg!(target_arch = "x86_64") { "-march=native" } else { "-mcpu=native" }]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn every_function_is_within_4_ulp_on_older_processors() {
    check("baseline", &["-march=x86-64"]);
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        check("avx2", &["-march=x86-64", "-mavx2", "-mfma"]);
    }
}

#[test]
fn the_tabled_functions_of_the_gpu_are_within_4_ulp() {
    let rows = concat!(env!("CARGO_TARGET_TMPDIR"), "/rows.h");
    fs::write(rows, tables::definitions(|_| true)).expect("a file of rows");
    measure("tests/math/doubles.cpp", "doubles", &["-include", rows], 4);
}

fn check(name: &str, flags: &[&str]) {
    measure("tests/math/check.cpp", name, flags, 2 * 22);
}

fn measure(source: &str, name: &str, flags: &[&str], functions: usize) {
    let checker = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("check-math-{name}"));
    let mut compiler = Command::new(env::var_os("CXX").unwrap_or("c++".into()));
    compiler.args(["-std=c++17", "-O2", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", "-Wno-psabi"]);
    succeed(compiler.args(flags).arg(source).arg("-o").arg(&checker));
    let report = succeed(Command::new(checker).arg(SAMPLES));
    assert_eq!(report.lines().count(), functions, "a line for each function and type:\n{report}");
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().expect("a program that runs");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?} failed:\n{text}");
    text
}
