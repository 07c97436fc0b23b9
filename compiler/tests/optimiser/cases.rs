//! The annotated programs and the benchmarks, before and after the passes.

use std::path::Path;

use itertools::Itertools;
use raddle_compiler::ir::Program;
use raddle_compiler::{Argument, Sources};
use raddle_value::Array;
use rayon::iter::{ParallelBridge, ParallelIterator};

use crate::passes::{Comparison, Knowledge};
use crate::{Loaded, TARGETS, in_repository, programs, read};

/// A case's whole-number arguments are cut down to this, since the interpreter is slow.
const LARGEST_N: usize = 263;

#[test]
fn the_passes_keep_the_answers_of_the_annotated_programs() {
    let runs = programs(&in_repository("tests/cases")).into_iter().flat_map(|path| {
        let text = read(&path).expect("the case is readable");
        text.lines().filter_map(|line| Some((path.clone(), line.strip_prefix("# run:")?.to_owned()))).collect_vec()
    });
    // Some cases are there to be refused, and the harness of the cases knows which.
    let outcomes = runs.enumerate().par_bridge().filter_map(|(turn, (path, words))| {
        Some(check(&stage(&path, &words).ok()?, turn).map_err(|why| format!("{path:?} with{words}: {why}")))
    });
    let outcomes: Vec<_> = outcomes.collect();
    let (compared, failures) = (outcomes.len(), outcomes.into_iter().filter_map(Result::err).collect_vec());
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(compared > 50, "only {compared} runs were staged");
}

#[test]
fn the_passes_keep_the_answers_of_the_benchmarks() {
    let list = |count: usize, item: &dyn Fn(usize) -> String| format!("[{}]", (0..count).map(item).join(","));
    let integers = |count, limit: usize| list(count, &|i| (i * i % 1009 % limit).to_string());
    let floats = |count, from: usize| list(count, &|i| format!("1.{:03}", (from + i).pow(2) % 997));
    let matrix = |rows, columns: usize| list(rows, &|row| floats(columns, row * columns));
    let offsets = list(301, &|i| (i * i / 100).to_string());
    let (points, start, column, labels) = (matrix(300, 5), matrix(4, 5), floats(300, 0), integers(300, 2));
    let runs = [
        ("black_scholes", format!("spot={column} strike={} years={column}", floats(300, 7))),
        ("gda", format!("x={points} y={labels}")),
        ("gmm", format!("x={points} start={start} steps=2")),
        ("jacobi", format!("start={} steps=3", matrix(9, 7))),
        ("kmeans", format!("points={points} start={start} steps=2")),
        ("kmeans_dot", format!("points={points} start={start} steps=2")),
        ("logreg", format!("x={points} y={labels} steps=2")),
        ("mandelbrot", "res=[-2,-1,-0.5,0.3] ims=[0,0.5,1] limit=20".into()),
        ("nbody", format!("position={} mass={}", matrix(20, 3), floats(20, 0))),
        ("pagerank", format!("offsets={offsets} sources={} out_degree={column} steps=2", integers(900, 300))),
        ("sort", format!("keys={column}")),
        (
            "tpch_q1",
            format!("items={} cutoff=5", list(300, &|i| format!("({},{},{},1,2.5,0.1,0.2)", i % 3, i % 2, i % 7))),
        ),
        ("segmented", format!("values={} offsets={offsets}", integers(900, 1000))),
    ];
    for (name, arguments) in runs {
        let path = in_repository(&format!("tests/suite/programs/{name}.rad"));
        let staged = stage(&path, &arguments).unwrap_or_else(|why| panic!("{why}"));
        assert_eq!((0..3).try_for_each(|turn| check(&staged, turn)), Ok(()), "{name}");
    }
}

struct Staged {
    program: Program,
    /// Of its inputs.
    leaves: Vec<Array>,
    sources: Sources,
}

/// The program that a command line stages.
fn stage(path: &Path, words: &str) -> Result<Staged, String> {
    let loaded = Loaded::new(path, &read(path)?)?;
    let entry = match loaded.module.entry_names()[..] {
        [only] => only,
        _ => words.split_whitespace().skip_while(|&word| word != "--entry").nth(1).unwrap_or("main"),
    };
    let (mut arguments, mut leaves) = (Vec::new(), Vec::new());
    for parameter in loaded.module.signature(entry).map_err(|error| format!("{error:?}"))?.parameters {
        let mut bindings = words.split_whitespace().filter_map(|word| word.split_once('='));
        let Some((name, text)) = bindings.find(|binding| binding.0 == parameter.name) else {
            arguments.push(Argument::Default);
            continue;
        };
        let text = match (path.with_file_name("").join(text), text.parse::<usize>()) {
            (file, _) if file.is_file() => file.display().to_string(),
            (_, Ok(size)) => size.min(LARGEST_N).to_string(),
            _ => text.into(),
        };
        let value = raddle_data::read_value(name, &text, &parameter.ty, 1).map_err(|why| why.to_string())?.value;
        leaves.extend(value.leaves().into_iter().filter(|_| !parameter.is_static).cloned());
        arguments.push(if parameter.is_static { Argument::Static(value) } else { Argument::Input });
    }
    Ok(Staged { program: loaded.stage(entry, &arguments)?, leaves, sources: loaded.sources })
}

/// The sets of options take turns.
fn check(staged: &Staged, turn: usize) -> Result<(), String> {
    let knowledge = [Knowledge::Sizes, Knowledge::Nothing, Knowledge::Everything];
    let mut comparison = Comparison::new(&staged.program, &staged.sources, &staged.leaves, 1e-5)?;
    comparison.at_the_end(TARGETS[turn % 3], knowledge[turn % 3])?;
    if turn.is_multiple_of(3) { comparison.at_the_end(TARGETS[1], Knowledge::Bounds) } else { Ok(()) }
}
