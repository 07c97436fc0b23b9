//! Which device a program runs on, and what happens when the GPU is full, hidden or unfit.

use std::fs;

use crate::{Folder, KMEANS, Outcome, assert_contains, shim, traced};

/// Prints before each larger array that it needs.
const GROWING: &str = "\
pub fn main(xs: i64[m], n: i64) {
    var total = sum(xs)
    for round in 1..4 {
        print(round, total)
        let counts = bucket_count(n * round * round, [(i * i + total) % n for i in 0..n])
        total += max(counts)
    }
    total
}
";

const SCALE: &str = "run scale.rad x=x.csv w=[1,2]";

#[test]
fn a_full_gpu_hands_over_to_the_cpu_at_any_point() {
    let (folder, words) = (Folder::new().with("p.rad", GROWING), "run p.rad xs=[1,2,3] n=2000 --json");
    let expected = folder.raddle(words).args(["--target", "interp"]).succeeds();
    let falls_back = |run: &mut assert_cmd::Command| {
        let done = run.assert().success().stdout(expected.clone());
        let notes = String::from_utf8_lossy(&done.get_output().stderr).into_owned();
        let is_notice = notes.starts_with("note: out of GPU memory") && notes.ends_with(". Going on with the CPU\n");
        assert!(notes.is_empty() || (is_notice && notes.lines().count() == 1), "{notes}");
        is_notice
    };
    let failures = (1..).take_while(|at| falls_back(folder.on_shim(words).env("SHIM_FULL_AT", at.to_string())));
    assert!(failures.count() > 6);
    assert!(falls_back(folder.on_shim(words).args(["--gpu-memory", "100K"]).env("SHIM_TRACE", "trace")));
    assert!(!traced(&folder.read("trace"), "launch").is_empty());
    assert!(!falls_back(folder.on_shim(words).args(["--gpu-memory", "1.5MB"])));

    let mut bench = folder.on_shim("bench p.rad xs=[1,2,3] n=2000 --json --gpu-memory 0");
    assert_contains(&bench.succeeds_noting(&["out of GPU memory"]), &["\"target\":\"cpp\""]);
    folder.on_shim(words).args(["--gpu-memory", "lots"]).fails(2, &["500M"]);
}

#[test]
fn an_unfit_gpu_is_named_with_its_cure() {
    let folder = Folder::new();
    for (variable, value, message) in [
        ("CUDA_VISIBLE_DEVICES", "", ["CUDA_VISIBLE_DEVICES is \"\", which hides every GPU", "Unset it"]),
        ("SHIM_DRIVER", "11040", ["driver is too old: it supports CUDA 11.4", "Install driver 525 or later"]),
        ("SHIM_ARCH", "140", ["CUDA 13.0, which is too old for this Shim", "toolkit that knows arch 14.0"]),
    ] {
        folder.on_shim(SCALE).env(variable, value).fails(3, &message);
        let mut run = folder.raddle(SCALE);
        run.arg("--cuda").envs(shim::environment(1).unwrap()).env(variable, value);
        assert_eq!(run.succeeds_noting(&[message[0], message[1], "running on the CPU"]), "[[1. 4.]\n [3. 8.]]\n");
    }
}

#[test]
fn auto_takes_the_gpu_only_for_work_that_repays_it() {
    let folder = Folder::new().with("kmeans.rad", KMEANS);
    let target = |sizes: &str| {
        let mut explain = folder.raddle(&format!("explain kmeans.rad {sizes}"));
        explain.envs(shim::environment(1).unwrap()).succeeds().lines().next().unwrap_or_default().to_owned()
    };
    assert_eq!(target("n=4000000 d=16 k=32 steps=100000"), "target: cuda");
    assert_eq!(target("n=4000000 d=16 k=32 steps=1"), "target: cpp");
    // The launches would take longer than the work.
    assert_eq!(target("n=50 d=2 k=2 steps=100000000"), "target: cpp");

    // It is not the size of the inputs that counts.
    let program = "pub fn main(n: i64, rounds: i64, limit: i64) = sum([if i < limit { sum([i ^ j for j in 0..rounds]) } else { 0 } for i in 0..n])";
    let folder = folder.with("p.rad", program);
    let run = |rounds: u64| {
        let mut run = folder.raddle(&format!("bench p.rad n=2000 rounds={rounds} limit=0 --runs 1"));
        run.envs(shim::environment(1).unwrap()).succeeds()
    };
    assert_contains(&run(2_000), &["target   cpp"]);
    assert_contains(&run(2_000_000_000), &["target   cuda"]);
}

/// Each family has its own limits and instructions, so the code is generated anew for each.
#[test]
fn kernels_compile_for_every_family() {
    let program = "\
pub fn main(x: f32[n, 64], w: f32[128, 64], keys: i32[n]) {
    let labels = [argmax(w @ row) for row in x]
    (bucket_sum(128, labels, x), sort(keys), cumsum(keys))
}
";
    Folder::new().raddle("setup cuda").succeeds();
    for arch in [75, 80, 90, 120] {
        let config = format!("<cuda><arch>{arch}</arch></cuda>");
        let folder = Folder::new().with("p.rad", program).with("config/CUDA.xml", &config);
        folder.without_gpu("build p.rad --cuda --config config --out built").succeeds();
        assert!(fs::read(folder.path(&format!("built/p.sm_{arch}.cubin"))).unwrap().starts_with(b"\x7fELF"));
    }
}
