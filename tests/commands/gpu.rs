//! What runs on the GPU, what falls back to the CPU, and what moves between them.

use std::path::Path;
use std::{env, fs};

use raddle_driver::{Options, Request, Source, Target};

use crate::{Folder, KMEANS, Outcome, assert_contains, shim, traced};

const GAMMAS: &str = "\
extern \"libm.so.6\" fn tgamma(x: f64) -> f64
pub fn main(xs: f64[n]) {
    let shifted = xs + 1
    let gammas = [tgamma(x) for x in shifted]
    sum(gammas * 2)
}
";

#[test]
fn debug_shows_every_stage_with_or_without_a_gpu() {
    let words = "run kmeans.rad points=x.csv start=[[0,0]] steps=2 --debug --json";
    for has_gpu in [false, true] {
        let folder = Folder::new().with("kmeans.rad", KMEANS);
        let result = match has_gpu {
            true => folder.on_shim(words).succeeds(),
            false => folder.without_gpu(words).arg("--cuda").succeeds_noting(&["running on the CPU"]),
        };
        assert_eq!(result, "{\"centers\": [[2.0, 3.0]]}\n");
        let read = |name: &str| folder.read(&format!("raddle-debug/{name}"));
        assert_contains(&read("graph.dot"), &["digraph", "GPU", "->"]);
        assert_contains(&read("schedule.txt"), &["target: cuda", "on the GPU", "kmeans.rad:7"]);
        assert_contains(&read("kmeans.cu"), &["__global__"]);

        let names = fs::read_dir(folder.path("raddle-debug")).unwrap().map(|entry| entry.unwrap().file_name());
        let mut passes: Vec<_> = names.filter_map(|name| name.into_string().ok()).collect();
        passes.retain(|name| name.ends_with(".ir"));
        passes.sort();
        assert!(passes.len() > 3 && passes[0] == "00-stage.ir", "{passes:?}");
        assert!(passes.iter().enumerate().all(|(number, name)| name.starts_with(&format!("{number:02}-"))));
        assert_ne!(read(&passes[0]), read(&passes[passes.len() - 1]));
    }
}

#[test]
fn an_extern_call_runs_on_the_cpu_and_the_rest_on_the_gpu() {
    let folder = Folder::new().with("gammas.rad", GAMMAS);
    let explanation = folder.without_gpu("explain gammas.rad --cuda").succeeds();
    let on_cpu: Vec<_> = explanation.split("\n\n").filter(|node| node.contains(" on the CPU: ")).collect();
    assert_eq!(on_cpu.len(), 1, "{explanation}");
    assert_contains(on_cpu[0], &["gammas.rad:4", "reason: it calls the extern function `tgamma`"]);

    let mut run = folder.on_shim("run gammas.rad xs=[1,2,3,4] --json --debug");
    let note = "nodes runs on the CPU, since the GPU cannot take it";
    assert_eq!(run.env("SHIM_TRACE", "trace").succeeds_noting(&[note]), "66.0\n");
    assert!(!traced(&folder.read("trace"), "launch").is_empty());
    assert!(!folder.read("raddle-debug/gammas.cu").contains("tgamma("));
    assert_contains(&folder.read("raddle-debug/schedule.txt"), &["`tgamma`"]);
}

#[test]
fn a_fallback_in_a_loop_moves_only_what_it_reads_and_writes() {
    let program = "\
extern \"libm.so.6\" fn fabs(x: f64) -> f64
pub fn main(rows: f64[n, d], steps: i64) {
    var state = rows
    for _ in 0..steps {
        let totals = sum(state, axis = 0)
        let sizes = [fabs(total) for total in totals]
        state = [row + sizes / n for row in state]
    }
    sum(state)
}
";
    let (rows, columns, steps) = (60, 500, 5);
    let table = format!("{}\n", vec!["1"; columns].join(",")).repeat(rows);
    let folder = Folder::new().with("loop.rad", program).with("rows.csv", &table);
    let mut run = folder.on_shim(&format!("run loop.rad rows=rows.csv steps={steps} --json"));
    assert_eq!(run.env("SHIM_TRACE", "trace").succeeds(), format!("{}.0\n", (rows * columns) << steps));

    // Anything smaller than a row is the record of faults, and the scalars beside it.
    let (trace, row_bytes) = (folder.read("trace"), 8 * columns);
    let arrays = |kind| traced(&trace, kind).into_iter().filter(|&bytes| bytes >= row_bytes).collect::<Vec<_>>();
    assert_eq!(arrays("upload"), [vec![rows * row_bytes], vec![row_bytes; steps]].concat());
    assert_eq!(arrays("download"), vec![row_bytes; steps]);
}

#[test]
fn kmeans_stays_on_the_gpu_between_steps() {
    let folder = Folder::new().with("kmeans.rad", KMEANS);
    let transfers = |steps| {
        let mut run = folder.on_shim(&format!("run kmeans.rad points=x.csv start=[[0,0],[4,4]] steps={steps}"));
        run.env("SHIM_TRACE", "trace").succeeds();
        ["upload", "launch"].map(|kind| traced(&folder.read("trace"), kind).len())
    };
    let ([few_uploads, few_launches], [uploads, launches]) = (transfers(2), transfers(20));
    assert!(uploads == few_uploads && launches > few_launches, "{}", folder.read("trace"));
}

/// Only a library's caller outlives a fault, so this test starts itself again with the shim as its GPU.
#[test]
fn the_gpu_is_usable_after_a_failed_check() {
    if env::var_os("SHIM_SEED").is_none() {
        let mut again = assert_cmd::Command::new(env::current_exe().unwrap());
        again.args(["--exact", "gpu::the_gpu_is_usable_after_a_failed_check"]).envs(shim::environment(1).unwrap());
        return assert_contains(&again.succeeds(), &["1 passed"]);
    }
    let text = "\
pub fn main(n: i64 = 1000) {
    let squares = [i * i for i in 0..n]
    print(sum(squares))
    [squares[2 * i] for i in 0..n // 2 + 1]
}
";
    let source = &Source::from_text(Path::new("faulty.rad"), text.into()).unwrap();
    let options = &Options { target: Target::Cuda, no_fallback: true, ..Options::default() };
    let (entry, arguments) = (&source.entry(None).unwrap(), &[None]);
    let mut prepared = Request { source, entry, arguments, sizes: &[], options, notes: &|_| {} }.prepare().unwrap();
    for _ in 0..3 {
        let mut printed = Vec::new();
        let fault = prepared.call(&mut printed, &|_| {}).unwrap_err();
        assert_contains(&fault.to_string(), &["faulty.rad:4", "1000"]);
        assert_eq!(printed, b"332833500\n");
    }
}
