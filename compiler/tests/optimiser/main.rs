//! The optimiser: each pass keeps a program's meaning, together they fuse what they promise to, and no
//! source text makes the compiler panic.

mod cases;
mod fusion;
#[path = "../../../tests/differential/generate/mod.rs"]
mod generate;
mod mutants;
mod passes;
mod random;

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use raddle_compiler::ir::Program;
use raddle_compiler::target::{Cpu, Gpu, Target};
use raddle_compiler::{Argument, Module, Sources, load, stage};

const CPU: Cpu = Cpu { vector_bytes: 64, vector_registers: 32, on_jvm: false };
const TARGETS: [Target; 3] = [Target::Cpp(CPU), Target::Cuda(CPU, Gpu { arch: 90 }), Target::Scala(None)];

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn programs(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).expect("the folder is readable").flatten().map(|entry| entry.path());
    let paths = entries.flat_map(|path| if path.is_dir() { programs(&path) } else { vec![path] });
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "rad")).sorted().collect()
}

fn read(path: &Path) -> Result<String, String> {
    fs::read_to_string(path).map_err(|why| format!("{}: {why}", path.display()))
}

/// A loaded file. `path` need not exist unless `text` imports.
struct Loaded {
    sources: Sources,
    module: Module,
}

impl Loaded {
    fn new(path: &Path, text: &str) -> Result<Self, String> {
        let mut sources = Sources::default();
        let module = load(&mut sources, path, text.into(), &mut read).map_err(|error| sources.render(&error, false))?;
        Ok(Self { sources, module })
    }

    fn stage(&self, entry: &str, arguments: &[Argument]) -> Result<Program, String> {
        stage(&self.module, entry, arguments).map_err(|error| self.sources.render(&error, false))
    }
}
