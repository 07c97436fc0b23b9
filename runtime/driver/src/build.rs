//! Writes a program's generated sources, and a library that other programs can call, into a folder.

use std::fs;
use std::path::{Path, PathBuf};

use raddle_compiler::pipeline::Compiled;
use raddle_compiler::target;

use crate::folders::replace_file;
use crate::staging::Missing;
use crate::{Error, Request, Target};

/// A name and contents.
pub type File = (String, Vec<u8>);

impl Request<'_> {
    /// Lists the files written. It writes none until all have been made.
    pub fn build(self, folder: &Path) -> Result<Vec<PathBuf>, Error> {
        let staged = self.stage(Missing::Open)?;
        let files = match self.options.target {
            Target::Auto | Target::Interp => {
                return Err(Error::Usage("build needs --target cpp, cuda, scala or spark".into()));
            }
            Target::Cpp | Target::Cuda => self.build_library(&staged)?,
            Target::Scala => self.build_jar(&staged)?,
            Target::Spark => self.build_for_spark(&staged)?,
        };
        let written = files.into_iter().map(|(name, contents)| {
            let path = folder.join(name);
            let outcome =
                fs::create_dir_all(path.with_file_name("")).and_then(|()| replace_file(&path, &contents, 0o666));
            outcome.map_err(|error| Error::Data(format!("cannot write {}: {error}", path.display())))?;
            Ok(path)
        });
        written.collect()
    }
}

pub fn sources(stem: &str, target: target::Target, compiled: &Compiled) -> Vec<File> {
    let host = (if matches!(target, target::Target::Scala(_)) { "scala" } else { "cpp" }, &compiled.host);
    let texts = [host].into_iter().chain(compiled.device.as_ref().map(|device| ("cu", &device.source)));
    texts.map(|(extension, text)| (format!("{stem}.{extension}"), text.clone().into())).collect()
}
