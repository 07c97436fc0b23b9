//! The front end, from source text to IR or to a diagnostic.

mod diagnostics;
mod limits;
mod modules;
mod staging;

use std::path::Path;

use raddle_compiler::ir::Program;
use raddle_compiler::{Argument, Module, Sources, load, stage};

/// Loads the first of `files`, which are paths with their text.
fn load_files(sources: &mut Sources, files: &[(&str, &str)]) -> Result<Module, String> {
    let mut read = |path: &Path| {
        let file = files.iter().find(|file| Path::new(file.0) == path);
        file.map(|file| file.1.to_owned()).ok_or_else(|| "no such file".to_owned())
    };
    load(sources, Path::new(files[0].0), files[0].1.to_owned(), &mut read)
        .map_err(|error| sources.render(&error, false))
}

/// Stages `main`, with an input for each parameter that has no default.
fn stage_files(files: &[(&str, &str)]) -> Result<Program, String> {
    let mut sources = Sources::default();
    let module = load_files(&mut sources, files)?;
    let staged = module.signature("main").and_then(|signature| {
        let parameters = signature.parameters.iter();
        let arguments =
            parameters.map(|parameter| parameter.default.as_ref().map_or(Argument::Input, |_| Argument::Default));
        stage(&module, "main", &arguments.collect::<Vec<_>>())
    });
    staged.map_err(|error| sources.render(&error, false))
}

fn stage_text(text: &str) -> Result<Program, String> {
    stage_files(&[("main.rad", text)])
}
