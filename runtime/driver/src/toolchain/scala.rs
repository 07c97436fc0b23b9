//! Compiles Scala to jars, and makes the command that runs them.

use std::ffi::OsString;
use std::io::{self, Cursor};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, iter};

use itertools::Itertools;
use tempfile::TempDir;
use zip::{ZipArchive, ZipWriter};

use super::{Java, Scalac, output_of, scratch_failure, stamp};
use crate::Error;
use crate::cache::Cache;
use crate::config::Config;

/// A file's name and text.
pub type SourceFile<'a> = (&'a str, &'a str);

/// Standard output is for the program alone.
pub(super) const QUIET: &[&str] = &["-Xlog:disable", "-XX:+DisplayVMOutputToStderr", "-XX:-UsePerfData"];

/// The compiler runs for a second or two, too briefly to repay the optimising JIT or a parallel collector.
const FOR_COMPILING: &[&str] =
    &["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmn128m", "-XX:MaxRAMPercentage=50", "-Xss256m"];

const FOR_RUNNING: &[&str] = &["-XX:MaxRAMPercentage=75"];

/// Until it is optimised, code with vectors does little but take the processors from the JIT, so it waits for that.
const FOR_VECTORS: &[&str] = &[
    "--add-modules=jdk.incubator.vector",
    "-XX:CompileCommand=quiet",
    "-XX:CompileCommand=BackgroundCompilation,raddle.generated.*::*,false",
    "-XX:-UseCountedLoopSafepoints",
];

const SCALAC_FLAGS: &[&str] = &["-nowarn", "-encoding", "UTF-8"];

#[derive(Debug)]
pub struct Scala {
    java: Java,
    scalac: Scalac,
    /// More jars to compile against.
    libraries: Vec<PathBuf>,
    flags: Vec<String>,
    cache: Cache,
    scratch: TempDir,
}

impl Scala {
    pub fn find(config: &Config, cache: &Cache) -> Result<Self, Error> {
        Self::new(Java::find(cache)?, Scalac::find(config)?, Vec::new(), config, cache)
    }

    pub fn new(
        java: Java,
        scalac: Scalac,
        libraries: Vec<PathBuf>,
        config: &Config,
        cache: &Cache,
    ) -> Result<Self, Error> {
        let flags = SCALAC_FLAGS.iter().map(|&flag| flag.into()).chain(config.compile_flags.iter().cloned()).collect();
        Ok(Self {
            java,
            scalac,
            libraries,
            flags,
            cache: cache.clone(),
            scratch: tempfile::tempdir().map_err(scratch_failure)?,
        })
    }

    /// A jar of `program` and `support`. The support code is compiled once for all programs.
    pub fn compile(&self, program: &str, support: &[SourceFile]) -> Result<Vec<u8>, Error> {
        self.compile_files(&[("Main.scala", program)], support)
    }

    pub fn compile_files(&self, files: &[SourceFile], support: &[SourceFile]) -> Result<Vec<u8>, Error> {
        let texts = |files: &[SourceFile]| files.iter().map(|(_, text)| text).join("\0");
        let identity = iter::once(&self.java.program).chain(&self.scalac.jars).map(|path| stamp(path)).join("\n");
        let key = [identity, self.flags.join("\0"), texts(support), texts(files)];
        let key = key.each_ref().map(String::as_str);
        let entry = self.cache.get("jar", &key, || {
            // The JVM can save the compiler's classes as it exits, which halves the time of each later run.
            let (archive, mut compiled) = (self.path("scalac.jsa"), None);
            let classes = self.cache.get("jsa", &key[..1], || {
                compiled = self.run_scalac(support, None, Some(option("-XX:ArchiveClassesAtExit=", &archive))).ok();
                Ok(fs::read(&archive).unwrap_or_default())
            })?;
            let shared = classes.path.map(|path| option("-XX:SharedArchiveFile=", &path));
            let make = || compiled.map_or_else(|| self.run_scalac(support, None, shared.clone()), Ok);
            let library = self.cache.get("jar", &key[..3], make)?.contents;
            let own = self.run_scalac(files, Some(self.write("support.jar", &library)?), shared)?;
            merge([own, library]).map_err(|error| Error::Toolchain(format!("cannot read scalac's jar: {error}")))
        });
        Ok(entry?.contents)
    }

    /// Needs a main class as its next argument. `self` must live until the JVM has started, and opened the jar.
    pub fn command(&self, jar: &[u8], vector_bits: Option<usize>) -> Result<Command, Error> {
        let mut command = self.java(&[self.write("program.jar", jar)?, self.scalac.jars[0].clone()])?;
        command.args(FOR_RUNNING);
        if let Some(bits) = vector_bits {
            command.args(FOR_VECTORS).arg(format!("-Draddle.lanes={bits}"));
        }
        Ok(command)
    }

    fn run_scalac(
        &self,
        files: &[SourceFile],
        library: Option<PathBuf>,
        sharing: Option<OsString>,
    ) -> Result<Vec<u8>, Error> {
        let files: Vec<_> = files.iter().map(|(name, text)| self.write(name, text.as_bytes())).try_collect()?;
        let (mut command, jar) = (self.java(&self.scalac.jars)?, self.path("compiled.jar"));
        command.args(FOR_COMPILING).args(sharing).arg("scala.tools.nsc.Main").args(&self.flags);
        command.arg("-classpath").arg(class_path(self.scalac.jars[..1].iter().chain(&library).chain(&self.libraries))?);
        let failure =
            |error| Error::Toolchain(format!("{} could not compile the program: {error}", self.scalac.describe()));
        output_of(command.arg("-d").arg(&jar).args(files)).map_err(failure)?;
        fs::read(jar).map_err(|_| Error::Toolchain(format!("{} wrote no jar", self.scalac.describe())))
    }

    fn java(&self, jars: &[PathBuf]) -> Result<Command, Error> {
        let mut command = Command::new(&self.java.program);
        command.args(QUIET).arg("-classpath").arg(class_path(jars)?);
        Ok(command)
    }

    fn write(&self, name: &str, contents: &[u8]) -> Result<PathBuf, Error> {
        fs::write(self.path(name), contents).map_err(scratch_failure)?;
        Ok(self.path(name))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }
}

fn option(name: &str, path: &Path) -> OsString {
    [name.as_ref(), path.as_os_str()].into_iter().collect()
}

fn class_path<'a>(jars: impl IntoIterator<Item = &'a PathBuf>) -> Result<OsString, Error> {
    std::env::join_paths(jars).map_err(|_| Error::Toolchain("Java cannot use a folder with `:` in its name".into()))
}

/// One jar with the classes of all.
fn merge(jars: [Vec<u8>; 2]) -> io::Result<Vec<u8>> {
    let mut merged = ZipWriter::new(Cursor::new(Vec::new()));
    for jar in jars {
        let mut jar = ZipArchive::new(Cursor::new(jar))?;
        for index in 0..jar.len() {
            let member = jar.by_index_raw(index)?;
            if member.name_raw().ends_with(b".class") {
                merged.raw_copy_file(member)?;
            }
        }
    }
    Ok(merged.finish()?.into_inner())
}
