//! Runs a few cases with each of the C++ settings in `tests/toolchains/`, whose SIMD code differs from this machine's.

use std::fs;
use std::io;
use std::path::Path;
use std::process::Command;

use libtest_mimic::Trial;

use crate::case::Case;
use crate::{at, check_run_with};

const CASES: [&str; 8] = [
    "empty_axes",
    "fusion/one_value_to_many_cells",
    "mapping/byte_arithmetic",
    "mapping/every_type_in_lanes",
    "mapping/lanes_that_diverge",
    "mapping/outer_products",
    "library/random",
    "suite/kmeans",
];

/// What this machine cannot run is reported as ignored.
pub fn trials(cases: &Path) -> io::Result<Vec<Trial>> {
    #[cfg(target_arch = "x86_64")]
    let has_avx2 = is_x86_feature_detected!("avx2");
    #[cfg(not(target_arch = "x86_64"))]
    let has_avx2 = false;
    let has_clang = Command::new("clang++").arg("--version").output().is_ok();

    let mut trials = Vec::new();
    for (toolchain, can_run) in [("avx2", has_avx2), ("baseline", cfg!(target_arch = "x86_64")), ("clang", has_clang)] {
        for name in CASES {
            let (path, config) = (cases.join(name).with_extension("rad"), cases.join("../toolchains").join(toolchain));
            let source = fs::read_to_string(&path)?;
            let trial = Trial::test(format!("cpp-{toolchain}::{name}"), move || {
                Case::parse(&source)?.runs.iter().try_for_each(|run| {
                    let environment = vec![("RADDLE_CONFIG", config.clone().into())];
                    check_run_with(&path, "cpp", run, environment).map(drop).map_err(|why| at(&run.arguments, why))
                })
            });
            trials.push(trial.with_ignored_flag(!can_run));
        }
    }
    Ok(trials)
}
