//! The optimiser: each pass keeps a program's meaning, and together they fuse what they promise to.

mod cases;
mod fusion;
#[path = "../../../tests/differential/generate/mod.rs"]
mod generate;
mod passes;
mod random;

use std::fs;
use std::path::{Path, PathBuf};

use raddle_compiler::ir::Program;
use raddle_compiler::target::{Cpu, Gpu, Target};
use raddle_compiler::{Argument, Module, Sources, load, stage};

const CPU: Cpu = Cpu { vector_bytes: 64, vector_registers: 32 };
const TARGETS: [Target; 3] = [Target::Cpp(CPU), Target::Cuda(CPU, Gpu { arch: 90 }), Target::Scala];

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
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
