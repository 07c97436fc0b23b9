//! Running a program: results, output files and faults.

use std::process::{Command, Stdio};

use crate::{Folder, Outcome, assert_contains};

const PICK: &str = "pub fn main(xs: i64[n], at: i64[m]) {\n    xs[at]\n}\n";

#[test]
fn bindings_and_options_come_in_any_order() {
    let folder = Folder::new();
    let shown = folder.raddle("run --target interp scale.rad w=[1,0.5] --threads 2 x=x.csv").succeeds();
    assert_eq!(shown, "[[1. 1.]\n [3. 2.]]\n");
    let json = folder.raddle("run scale.rad by=2 --json x=- --target interp w=[1]").write_stdin("1\n2").succeeds();
    assert_eq!(json, "[[2.0], [4.0]]\n");
}

#[test]
fn an_output_file_is_the_next_input() {
    let folder = Folder::new();
    for file in ["y.npy", "y.npz", "y.csv"] {
        folder.raddle(&format!("run scale.rad --target interp x=x.csv w=[1,2] --out {file}")).succeeds();
        let again = folder.raddle(&format!("run scale.rad --target interp x={file} w=[1,2] --json")).succeeds();
        assert_eq!(again, "[[1.0, 8.0], [3.0, 16.0]]\n");
    }
}

#[test]
fn a_failed_run_names_its_line_and_keeps_the_output_file() {
    let folder = Folder::new().with("pick.rad", PICK).with("y.json", "old");
    let words = "run pick.rad xs=[1,2] at=[0,17] --out y.json";
    for mut command in folder.compiled(words).into_iter().chain([folder.raddle(&format!("{words} --target interp"))]) {
        command.fails(1, &["pick.rad:2", "17"]);
        assert_eq!(folder.read("y.json"), "old");
    }
}

#[test]
fn bench_times_each_run() {
    let folder = Folder::new().with("pick.rad", PICK);
    let report =
        folder.raddle("bench pick.rad --target interp xs=[5,6] at=[1] --runs 3 --json --out y.json").succeeds();
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["runs_s"].as_array().unwrap().len(), 3);
    assert!(report["compile_s"].is_f64() && report["load_s"].is_f64());
    assert_eq!(folder.read("y.json"), "[6]\n");
}

#[test]
fn check_stages_every_entry_point() {
    let folder = Folder::new().with("two.rad", "pub fn main() = 1\npub fn other(x: f32) = x + y\n");
    assert_eq!(folder.raddle("check scale.rad").succeeds(), "");
    folder.raddle("check two.rad").fails(1, &["two.rad:2", "`y`"]);
}

#[test]
fn a_closed_pipe_is_no_failure_and_loses_no_file() {
    let folder = Folder::new().with("talk.rad", "pub fn main(n: i64) {\n    for i in 0..n { print(i) }\n    n\n}\n");
    for options in [&[][..], &["--out", "y.json"]] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_raddle"));
        command.current_dir(folder.path("")).args(["run", "talk.rad", "--target", "interp", "n=50000"]).args(options);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        drop(child.stdout.take());
        let done = child.wait_with_output().unwrap();
        assert_eq!((done.status.code(), &*String::from_utf8_lossy(&done.stderr)), (Some(0), ""));
    }
    assert_eq!(folder.read("y.json"), "50000\n");
}

#[test]
fn running_out_of_memory_is_a_clear_error() {
    let folder = Folder::new().with("big.rad", "pub fn main(n: i64) = [[f64(i + j) for j in 0..n] for i in 0..n]\n");
    // The second number of bytes does not fit in 64 bits.
    for n in [10_000_000_i64, 1 << 32] {
        for (mut command, place) in folder.compiled(&format!("run big.rad n={n}")).into_iter().zip(["host", "GPU"]) {
            command.fails(1, &[&format!("out of {place} memory")]);
        }
    }
    let on_small_gpu = folder.on_shim("run big.rad n=400").env("SHIM_MEMORY", "1000000").output().unwrap();
    assert!(on_small_gpu.status.success());
    assert_contains(
        &String::from_utf8_lossy(&on_small_gpu.stderr),
        &["out of GPU memory: the program needs 2.1 MB more", "with the CPU"],
    );
}

#[test]
fn a_program_that_is_compiled_during_loading_gets_the_real_values() {
    let folder = Folder::new()
        .with("make.rad", r#"pub fn main() = [(tag = "b", note = "x", v = 2), (tag = "c", note = "y", v = 5)]"#)
        .with("sum.rad", "pub fn main(t: (tag: str, note: str, v: i64)[n], by: i64, tag: str) = (by * sum(t.v[t.tag == tag]), t.tag)")
        .with("bytes.rad", "pub fn main(t: (v: bool)[n]) = t")
        .with("parts/_SUCCESS", "");
    folder.raddle("run make.rad --target interp --out parts/0.parquet").succeeds();
    for mut command in folder.compiled("run sum.rad t=parts by=10 tag=c --json") {
        assert_eq!(command.succeeds().trim(), r#"[50, ["b", "c"]]"#);
    }
    folder.raddle("run bytes.rad t=parts --cpp").fails(1, &["in 0.parquet, row 1, column `v`"]);
}
