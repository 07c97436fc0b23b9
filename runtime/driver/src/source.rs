//! A program's text, read and parsed.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use raddle_compiler::{Diagnostic, Module, Signature, Sources};

use crate::Error;

#[derive(Debug)]
pub struct Source {
    pub(crate) sources: Arc<Sources>,
    pub(crate) module: Module,
    /// The file's name without its extension, which names the generated files.
    pub(crate) stem: String,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let text = read(path).map_err(|why| Error::Data(format!("cannot read {}: {why}", path.display())))?;
        Self::from_text(path, text)
    }

    /// `path` names the text in messages, and its imports are relative to it.
    pub fn from_text(path: &Path, text: String) -> Result<Self, Error> {
        let mut sources = Sources::default();
        let module = raddle_compiler::load(&mut sources, path, text, &mut read);
        let sources = Arc::new(sources);
        let module = module.map_err(|diagnostic| fault(&sources, diagnostic))?;
        Ok(Self { sources, module, stem: path.file_stem().unwrap_or_default().to_string_lossy().into_owned() })
    }

    pub fn entry_names(&self) -> Vec<&str> {
        self.module.entry_names()
    }

    /// The entry point called `name`; by default `main`, or the only `pub fn`.
    pub fn entry(&self, name: Option<&str>) -> Result<Signature, Error> {
        let names = self.entry_names();
        let name = match (name, names.as_slice()) {
            (Some(name), _) | (None, &[name]) => name,
            (None, _) => "main",
        };
        if !names.is_empty() && !names.contains(&name) {
            let names = names.join(", ");
            return Err(Error::Usage(format!(
                "there is no entry point named `{name}`; choose with --entry from: {names}"
            )));
        }
        self.module.signature(name).map_err(|diagnostic| self.fault(diagnostic))
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    pub(crate) fn fault(&self, diagnostic: Diagnostic) -> Error {
        fault(&self.sources, diagnostic)
    }
}

pub(crate) fn fault(sources: &Arc<Sources>, diagnostic: Diagnostic) -> Error {
    Error::Program { diagnostic: Box::new(diagnostic), sources: Arc::clone(sources) }
}

fn read(path: &Path) -> Result<String, String> {
    fs::read_to_string(path).map_err(|error| error.to_string())
}
