//! Independent nodes run on streams of their own, with the results and the endings of a sequential run.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use crate::{Folder, Outcome, assert_contains, shim, traced};

const APP: &str = include_str!("../../apps/streams.rad");

/// Two chains that fork from one array and meet again in each round. Their lengths differ, so that they cannot fuse.
const DIAMOND: &str = "\
pub fn main(n: i64, rounds: i64, reach: i64 = 0, every: i64 = 1000) {
    var xs = [i * i % 7 for i in 0..n]
    for round in 0..rounds {
        let left = bucket_sum(n + 1, [i * 3 % n for i in 0..n], xs)
        let right = bucket_sum(n + 2, [i % n for i in 0..n + 5], [xs[i % n + reach] for i in 0..n + 5])
        xs = [(left[i] + 2 * right[i] + round) % 1000 for i in 0..n]
        if round % every == every - 1 { print(round, xs[0]) }
    }
    xs
}
";

fn streams_of(folder: &Folder, words: &str) -> Vec<u64> {
    let report = folder.without_gpu(&format!("explain {words} --cuda --json")).succeeds();
    let report: serde_json::Value = serde_json::from_str(&report).expect("JSON");
    report["nodes"].as_array().into_iter().flatten().filter_map(|node| node["stream"].as_u64()).collect()
}

#[test]
fn eight_kernels_take_a_stream_each() {
    let folder = Folder::new().with("app.rad", APP);
    assert_eq!(streams_of(&folder, "app.rad"), [0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(streams_of(&folder, "app.rad --entry apart"), [0, 1, 2, 3, 4, 5, 6, 7]);
    assert_contains(&folder.without_gpu("explain app.rad --entry apart --cuda").succeeds(), &["the GPU, stream 7"]);
}

#[test]
fn a_chain_and_the_arms_of_a_branch_share_a_stream() {
    let program = "\
pub fn main(x: f32[n], up: bool) {
    let centered = x - mean(x)
    if up { centered / max(centered) } else { centered / min(centered) }
}
";
    let streams = streams_of(&Folder::new().with("p.rad", program), "p.rad");
    assert!(streams.len() > 2 && streams.iter().all(|&stream| stream == 0), "{streams:?}");
}

#[test]
fn results_and_lines_are_those_of_a_sequential_run() {
    let (folder, words) = (Folder::new().with("p.rad", DIAMOND), "run p.rad n=1100 rounds=58 every=57 --json");
    let expected = folder.raddle(words).args(["--target", "interp"]).succeeds();
    for seed in ["1", "2"] {
        assert_eq!(folder.on_shim(words).env("SHIM_SEED", seed).env("SHIM_TRACE", "trace").succeeds(), expected);
    }
    let trace = folder.read("trace");
    assert!(["follow", "graph", "amend"].iter().all(|kind| !traced(&trace, kind).is_empty()));
    assert_eq!(folder.on_shim(words).args(["--streams", "1"]).env("SHIM_TRACE", "trace").succeeds(), expected);
    assert_eq!(traced(&folder.read("trace"), "follow"), [0; 0]);
}

#[test]
fn the_driver_opens_a_queue_for_each_stream_unless_the_user_says_otherwise() {
    const QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
    let folder = Folder::new().with("p.rad", APP).with("one.rad", "pub fn main(n: i64) = cumsum(0..n)");
    let queues = |words: &str, chosen: Option<&str>| {
        let mut run = folder.on_shim(&format!("run {words} n=20"));
        run.env_remove(QUEUES).envs(chosen.map(|count| (QUEUES, count))).env("SHIM_TRACE", "trace").succeeds();
        traced(&folder.read("trace"), "queues")
    };
    assert_eq!(queues("one.rad", None), [1]);
    assert_eq!(queues("one.rad", Some("16")), [16]);
    assert_eq!(queues("p.rad --entry apart rounds=2", None), [8]);
    assert_eq!(queues("p.rad --entry apart rounds=2 --streams 3", None), [3]);
}

#[test]
fn only_a_run_starts_the_gpu_while_it_reads_a_pipe() {
    let folder = Folder::new().with("p.rad", "pub fn main(x: f64[n]) = cumsum(x)");
    let starts_gpu = |command: &str| {
        let mut raddle = folder.raddle(&format!("{command} p.rad x=- --cuda"));
        raddle.envs(shim::environment(1).unwrap()).env("SHIM_TRACE", command).write_stdin("1\n2\n").succeeds();
        folder.path(command).exists()
    };
    assert_eq!(["run", "explain"].map(starts_gpu), [true, false]);
}

#[test]
fn the_shim_catches_a_lost_event() {
    let (folder, words) = (Folder::new().with("p.rad", DIAMOND), "run p.rad n=1100 rounds=1 --json");
    let expected = folder.on_shim(words).env("SHIM_TRACE", "trace").succeeds();
    let is_noticed = |wait: &usize| {
        (1..5).any(|seed: u64| {
            let mut run = folder.on_shim(words);
            let done = run.env("SHIM_SEED", seed.to_string()).env("SHIM_LOSE_WAIT", wait.to_string()).output();
            done.is_ok_and(|done| !done.status.success() || done.stdout != expected.as_bytes())
        })
    };
    // At least the fork and the join. Another wait may be implied by those.
    assert!(traced(&folder.read("trace"), "follow").into_iter().filter(is_noticed).count() >= 2);
}

#[test]
fn a_thousand_calls_allocate_nothing_more_and_end_cleanly() {
    let folder = Folder::new().with("p.rad", APP);
    let allocations = |runs: usize| {
        let mut run = folder.on_shim(&format!("bench p.rad n=20 rounds=2 --entry apart --runs {runs}"));
        run.env("SHIM_TRACE", "trace").assert().success().stderr("");
        traced(&folder.read("trace"), "allocate").len()
    };
    assert_eq!(allocations(2), allocations(1000));
    assert!(traced(&folder.read("trace"), "graph").len() > 990);
}

#[test]
fn a_fault_in_one_stream_ends_the_run_with_its_message() {
    let folder = Folder::new().with("p.rad", DIAMOND);
    for seed in ["1", "2"] {
        let mut run = folder.on_shim("run p.rad n=1100 rounds=9 reach=1 every=1");
        let message = run.env("SHIM_SEED", seed).fails(1, &["p.rad:5", "index 1100"]);
        assert!(!message.contains("shim"), "{message}");
    }
}

#[test]
fn ctrl_c_ends_the_run_at_once_and_writes_nothing() {
    let folder = Folder::new().with("p.rad", DIAMOND).with("old.csv", "kept");
    let words = "run p.rad n=1100 rounds=1000000000 every=3 --cuda --no-fallback --out old.csv";
    // Tests that run in the background inherit an order to ignore the signal.
    let mut run = Command::new("env");
    run.args(["--default-signal=INT", env!("CARGO_BIN_EXE_raddle")]);
    run.current_dir(folder.path("")).args(words.split(' ')).envs(shim::environment(1).unwrap());
    let mut child = run.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.next().unwrap().unwrap().starts_with("2 "));

    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success());
    let done = child.wait_with_output().unwrap();
    assert_eq!((done.status.signal(), done.stderr, folder.read("old.csv")), (Some(2), Vec::new(), "kept".into()));
}
