//! Buffers, threads, faults and printing, as generated C++ sees them.

mod common;

use std::num::NonZeroUsize;
use std::sync::LazyLock;

use common::{Programs, results, scalar, vector};
use raddle_host::{Error, Machine};
use raddle_value::Array;

static PROGRAMS: LazyLock<Programs> = LazyLock::new(|| Programs::compile("cpu"));

fn machine(threads: usize, inputs: &[Array]) -> Machine {
    let mut machine = Machine::new(NonZeroUsize::new(threads), None);
    machine.bind(inputs);
    machine
}

#[test]
fn every_chunk_runs_once_and_no_array_is_copied_at_the_boundary() {
    for (threads, length, rounds) in [(1, 1234, 3), (2, 0, 3), (3, 1234, 5000), (7, 700_001, 2)] {
        let input = vector((0..length).map(|i| i * i));
        let mut machine = machine(threads, &[input.clone(), scalar(rounds)]);
        for _ in 0..2 {
            PROGRAMS.call(&mut machine, "add_indices", &[1, 0, 0]).status.unwrap();
        }
        let results = results(&mut machine);
        drop(machine);
        assert!(results[0].bytes() == vector((0..length).map(|i| i * i + rounds * i)).bytes());
        assert_eq!(results[1].get(0).word(), input.bytes().as_ptr() as u64);
        assert_eq!(results[2].get(0).word(), results[0].bytes().as_ptr() as u64);
        assert_eq!(results[2].get(0).word() % 64, 0);
    }
}

#[test]
fn a_million_lines_come_in_sequential_order() {
    let outcome = PROGRAMS.call(&mut machine(4, &[scalar(500), scalar(u64::MAX)]), "print_lines", &[]);
    outcome.status.unwrap();
    let in_loop = (0..500_000).flat_map(|i| [(0, vec![i]), (1, vec![])]);
    assert!(outcome.lines.into_iter().eq([(2, vec![])].into_iter().chain(in_loop).chain([(3, vec![])])));
}

#[test]
fn the_first_fault_is_reported_and_ends_the_lines() {
    let mut machine = machine(4, &[scalar(500), scalar(20_900)]);
    for _ in 0..5 {
        let outcome = PROGRAMS.call(&mut machine, "print_lines", &[]);
        assert!(matches!(outcome.status, Err(Error::Fault { site: 7, values }) if values == [20_900]));
        assert_eq!((outcome.lines.len(), outcome.lines.last()), (2 + 2 * 20_900, Some(&(0, vec![20_900]))));
        assert!(machine.take_results().unwrap().is_none());
    }
}

#[test]
fn scratch_is_aligned_and_private() {
    for unit in [0, 10, 30_000] {
        PROGRAMS.call(&mut machine(3, &[scalar(unit)]), "scratch", &[]).status.unwrap();
    }
}

#[test]
fn running_out_of_memory_is_an_error_that_the_machine_survives() {
    let mut machine = machine(2, &[]);
    for (name, bytes, count) in
        [("hoard", u64::MAX, 1), ("hoard", 1 << 50, 1), ("hoard", 1 << 30, 50_000), ("scratch", 1 << 56, 1)]
    {
        machine.bind(&[scalar(bytes), scalar(count)]);
        let message = PROGRAMS.call(&mut machine, name, &[]).status.unwrap_err().to_string();
        assert!(
            message.starts_with("out of host memory: the program needs ") && message.ends_with(" is left"),
            "{message}"
        );
    }
    machine.bind(&[scalar(100 << 20), scalar(2)]);
    PROGRAMS.call(&mut machine, "hoard", &[]).status.unwrap();
}

/// Whether three threads ran at once, each with a deep stack and the right float mode.
fn threads_are_fit(machine: &mut Machine) -> bool {
    let status = PROGRAMS.call(machine, "probe_threads", &[0, 0, 0]).status;
    let flushing = if cfg!(target_arch = "x86_64") { 3 } else { 0 };
    status.is_ok() && results(machine).iter().map(|count| count.get(0).word()).eq([3, flushing, 3])
}

#[test]
fn threads_flush_results_only_while_generated_code_runs() {
    let mut machine = machine(3, &[scalar(3)]);
    for pause in [0, 0, 1, 2, 3, 20] {
        std::thread::sleep(std::time::Duration::from_millis(pause));
        assert!(threads_are_fit(&mut machine));
    }
    assert!(std::hint::black_box(f32::MIN_POSITIVE) / 4.0 > 0.0);
}

#[test]
fn a_forked_process_starts_threads_of_its_own() {
    let mut machine = machine(3, &[scalar(3)]);
    assert!(threads_are_fit(&mut machine));
    let mut status = -1;
    // SAFETY: the child uses only the machine, and leaves without running the test harness's code.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit((!threads_are_fit(&mut machine)).into());
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0);
}
