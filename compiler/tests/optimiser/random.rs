//! Generated programs, pass by pass. `SEED` and `COUNT` choose them.

use std::path::Path;

use raddle_compiler::Argument;

use crate::generate::Batch;
use crate::passes::{Comparison, Knowledge};
use crate::{Loaded, TARGETS};

#[test]
fn each_pass_keeps_the_answers_of_generated_programs() {
    let mut failed = Vec::new();
    for batch in Batch::chosen(200, 1) {
        let text: String = batch.programs.iter().map(|program| program.text.as_str()).collect();
        let loaded = Loaded::new(Path::new("batch.rad"), &text).unwrap_or_else(|why| panic!("{why}"));
        for program in &batch.programs {
            for trip in [None].into_iter().chain(program.can_trip.then_some(Some(program.seed))) {
                if let Err(why) = check(&loaded, &batch, program.seed, trip) {
                    let inputs = batch.inputs.arguments(trip);
                    eprintln!("seed {}: {why}\n{inputs:?}\n{}", program.seed, program.text);
                    failed.push(program.seed);
                }
            }
        }
    }
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

/// The seed also chooses the options.
fn check(loaded: &Loaded, batch: &Batch, seed: u64, trip: Option<u64>) -> Result<(), String> {
    let arguments: Vec<_> = batch.inputs.arguments(trip).into_iter().map(|argument| argument.1).collect();
    let staged = loaded.stage(&format!("p{seed}"), &vec![Argument::Input; arguments.len()])?;
    let mut comparison = Comparison::new(&staged, &loaded.sources, &arguments, 0.0)?;
    if comparison.stop().is_some() != trip.is_some() {
        return Err(format!("as staged, with the trip {trip:?}, it stops with {:?}", comparison.stop()));
    }
    let knowledge = [Knowledge::Sizes, Knowledge::Sizes, Knowledge::Nothing, Knowledge::Everything];
    comparison.at_the_end(TARGETS[seed as usize % 3], knowledge[seed as usize % 4])?;
    comparison.at_the_end(TARGETS[1], Knowledge::Bounds)
}
