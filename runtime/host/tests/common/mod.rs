//! Compiles the test programs against the real `abi.h`, and calls them.

use std::path::Path;
use std::process::Command;

use libloading::Library;
use raddle_host::{Entry, Error, Machine};
use raddle_value::{Array, Scalar, ScalarType};

pub struct Programs(Library);

pub type Line = (usize, Vec<u64>);

pub struct Outcome {
    pub status: Result<(), Error>,
    pub lines: Vec<Line>,
}

impl Programs {
    /// The loader then knows the library as `NAME.so`.
    pub fn compile(name: &str) -> Self {
        let (root, folder) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().expect("a scratch folder"));
        let library = folder.path().join("programs.so");
        let mut compiler = Command::new(std::env::var("CXX").unwrap_or("c++".into()));
        compiler.args(["-std=c++17", "-O1", "-fPIC", "-shared", "-I"]).arg(root.join("../../compiler/support"));
        compiler.arg(root.join("tests/programs").join(format!("{name}.cpp")));
        compiler.arg(format!("-Wl,-soname,{name}.so")).arg("-o").arg(&library);
        assert!(compiler.status().expect("a C++ compiler").success());
        // SAFETY: the library runs nothing when loaded.
        Self(unsafe { Library::new(&library) }.expect("a loadable library"))
    }

    /// Every result is `u64`, with the given rank.
    pub fn call(&self, machine: &mut Machine, name: &str, ranks: &[usize]) -> Outcome {
        let results: Vec<_> = ranks.iter().map(|&rank| (ScalarType::U64, rank)).collect();
        let mut lines = Vec::new();
        let mut sink = |site, words: &[u64]| {
            assert!(std::hint::black_box(f32::MIN_POSITIVE) / 4.0 > 0.0, "the sink must see exact arithmetic");
            lines.push((site, words.to_vec()));
            Ok(())
        };
        // SAFETY: each test binds what its program's comment asks for.
        let status = unsafe { machine.call(*self.0.get::<Entry>(name).expect("an entry"), &[], &results, &mut sink) };
        Outcome { status, lines }
    }
}

pub fn scalar(word: u64) -> Array {
    Scalar::from_word(ScalarType::U64, word).into()
}

pub fn vector(words: impl IntoIterator<Item = u64>) -> Array {
    let words: Vec<_> = words.into_iter().collect();
    Array::new(ScalarType::U64, vec![words.len()], words)
}

pub fn results(machine: &mut Machine) -> Vec<Array> {
    machine.take_results().expect("a download").expect("a finished call")
}
