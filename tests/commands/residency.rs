//! Scalars stay on the GPU between nodes, and the host waits only for those that steer it.

use crate::{Folder, Outcome, traced};

/// The programs are exact, so that every target prints the same. Their arrays are too long to run on the CPU.
fn run(body: &str, rounds: usize) -> (Folder, String) {
    let start = "pub fn main(n: i64, rounds: i64) {\n    var xs = [i * i % 101 for i in 0..n]\n";
    (Folder::new().with("p.rad", &format!("{start}{body}\n}}\n")), format!("run p.rad n=1100 rounds={rounds} --json"))
}

/// How many more times the host waits, and allocates on the GPU, in 9 rounds than in 3.
#[track_caller]
fn cost_of_six_rounds(body: &str) -> [usize; 2] {
    let [few, many] = [3, 9].map(|rounds| {
        let (folder, words) = run(body, rounds);
        let expected = folder.raddle(&words).args(["--target", "interp"]).succeeds();
        assert_eq!(folder.on_shim(&words).env("SHIM_TRACE", "trace").succeeds(), expected);
        ["wait", "allocate"].map(|kind| traced(&folder.read("trace"), kind).len())
    });
    [many[0] - few[0], many[1] - few[1]]
}

#[test]
fn totals_and_their_formulas_cross_rounds_without_a_wait() {
    let body = "
    var (older, old, count) = (sum(xs), 1, 0)
    for round in 0..rounds {
        let total = sum(xs)
        let scale = f64(total + older) / f64(2 * count + 64)
        xs = [(x + i64(scale) + old) % 101 for x in xs]
        (older, old, count) = (old, total, count + round)
    }
    (xs[:4], older, old, count)";
    assert_eq!(cost_of_six_rounds(body), [0, 0]);
}

#[test]
fn elements_are_read_written_and_checked_without_a_wait() {
    let body = "
    var history = zeros(i64, 16)
    for round in 0..rounds {
        let top = argmax(xs)
        let next = xs[(top + xs[round]) % n]
        assert(next < 101)
        history[round] = next
        xs[top] = round
        xs = [(x + next) % 101 for x in xs]
    }
    history";
    assert_eq!(cost_of_six_rounds(body), [0, 0]);
}

#[test]
fn an_exit_reads_once_a_round_and_a_rare_line_only_when_it_is_printed() {
    let exits = "
    for _ in 0..rounds {
        let (low, high) = (min(xs), max(xs))
        xs = [(x + high - low) % 101 for x in xs]
        if xs[argmin(xs)] + xs[argmax(xs)] + low < 0 { break }
    }
    xs[:4]";
    assert_eq!(cost_of_six_rounds(exits), [6, 0]);
    let prints = "
    var all = 0
    for round in 0..rounds {
        let total = sum(xs)
        xs = [(x + total) % 101 for x in xs]
        all += total
        if round == 7 { print(total) }
    }
    all";
    assert_eq!(cost_of_six_rounds(prints), [1, 0]);
}

#[test]
fn a_check_on_the_gpu_stops_the_run_where_it_stands() {
    let body = "    for round in 0..rounds {
        print(round)
        let far = xs[max(xs) + 999 + round]
        xs = [x + far - far % 1 - xs[n - 1] for x in xs]
    }
    xs";
    let (folder, words) = run(body, 5);
    let mut run = folder.on_shim(&words);
    let done = run.assert().code(1).stdout("0\n1\n");
    crate::assert_contains(&String::from_utf8_lossy(&done.get_output().stderr), &["p.rad:5", "index 1100"]);
}
