//! Which of a user's compiler flags may be passed on.

use crate::Notes;
use crate::config::Config;

/// Matched against the start of a flag, without its dashes.
const BREAK_GUARANTEES: &[&str] = &[
    "Ofast",
    "fapprox-func",
    "fassociative-math",
    "fdenormal-fp-math",
    "ffast-math",
    "ffinite-math-only",
    "ffp-model=aggressive",
    "ffp-model=fast",
    "fno-exceptions",
    "fno-honor-infinities",
    "fno-honor-nans",
    "fno-signed-zeros",
    "freciprocal-math",
    "fsingle-precision-constant",
    "ftrapv",
    "ftz=true",
    "funsafe-math-optimizations",
    "mdaz-ftz",
    "mfpmath=387",
    "mlow-precision",
    "mrecip",
    "prec-div=false",
    "prec-sqrt=false",
    "use_fast_math",
];

/// The options of nvcc that NVRTC also takes, and that change no guarantee.
const NVRTC_TAKES: &[&str] = &[
    "device-debug",
    "extra-device-vectorization",
    "fmad=",
    "generate-line-info",
    "lineinfo",
    "maxrregcount=",
    "ptxas-options=",
    "Xptxas=",
];

/// The options of nvcc whose value may be the next word.
const NVCC_VALUED: &[&str] = &[
    "arch",
    "ccbin",
    "fmad",
    "ftz",
    "gencode",
    "maxrregcount",
    "prec-div",
    "prec-sqrt",
    "ptxas-options",
    "Xcompiler",
    "Xptxas",
];

/// `flags` without those that break a guarantee, each of which gets a note.
pub fn permitted(flags: &[String], origin: &str, notes: Notes) -> Vec<String> {
    let (broken, kept): (Vec<_>, _) = flags.iter().cloned().partition(|flag| starts_with_any(flag, BREAK_GUARANTEES));
    for flag in broken {
        notes(&format!("{origin}: {flag} is left out, because it would break Raddle's guarantees"));
    }
    kept
}

/// The compile flags of `CUDA.xml`, which were written for nvcc, that mean something to NVRTC.
pub fn for_nvrtc(config: &Config, notes: Notes) -> Vec<String> {
    let (mut words, mut flags) = (config.compile_flags.iter(), Vec::new());
    while let Some(word) = words.next() {
        flags.push(match NVCC_VALUED.contains(&word.trim_start_matches('-')).then(|| words.next()).flatten() {
            Some(value) => format!("{word}={value}"),
            None => word.clone(),
        });
    }
    let is_taken = |flag: &String| {
        starts_with_any(flag, NVRTC_TAKES) || flag == "-G" || (flag.starts_with("-D") && flag.len() > 2)
    };
    let (kept, ignored): (_, Vec<_>) = permitted(&flags, &config.file, notes).into_iter().partition(is_taken);
    if !ignored.is_empty() {
        notes(&format!("{}: NVRTC compiles the kernels, and has no use for {}", config.file, ignored.join(" ")));
    }
    kept
}

fn starts_with_any(flag: &str, names: &[&str]) -> bool {
    flag.starts_with('-') && names.iter().any(|name| flag.trim_start_matches('-').starts_with(name))
}
