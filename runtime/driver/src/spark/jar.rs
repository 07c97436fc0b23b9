//! `build` for the Spark target: a plan for each width of vector, an entry object, and a jar for `spark-submit`.

use std::io::{self, Cursor, Write};
use std::iter;

use itertools::Itertools;
use raddle_compiler::emit::scala::{self, Library};
use raddle_compiler::spark;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::{Toolchain, support};
use crate::config::Language;
use crate::staging::Staged;
use crate::toolchain::{VECTOR_BITS, listed_widths};
use crate::{Error, Request};

impl Request<'_> {
    pub(crate) fn build_for_spark(self, staged: &Staged) -> Result<Vec<(String, Vec<u8>)>, Error> {
        self.refuse_externs(&staged.program.interface, "spark")?;
        let (toolchain, stem, package) = (Toolchain::find(self)?, &self.source.stem, self.package()?);
        let widths = listed_widths(&self.config(Language::Scala)?)?.unwrap_or(VECTOR_BITS.into());
        let all_widths = iter::once(None).chain(widths.iter().copied().map(Some)).collect_vec();
        let versions = all_widths.iter().map(|&bits| self.distribute(staged, bits, &[], &mut |_, _| {})).collect_vec();
        let library = Library {
            package: &package,
            stem,
            signature: self.entry,
            program: &staged.program,
            known: &staged.known,
            widths: &widths,
            defaults: &self.defaults()?,
            sources: &self.source.sources,
        };
        let (class, entry) = spark::entry(&library, &versions[0]);
        let parts = iter::zip(all_widths, &versions).map(|(bits, plan)| {
            let part = scala::version_package(bits);
            (format!("{stem}.{part}.scala"), plan.source(&format!("{package}.{part}")))
        });
        let texts = iter::once((format!("{stem}.scala"), entry)).chain(parts).collect_vec();
        let named = texts.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect_vec();
        let jar = with_main_class(toolchain.scala.compile_files(&named, &support())?, &class)
            .map_err(|error| Error::Toolchain(format!("cannot finish the jar: {error}")))?;
        let support = support().into_iter().map(|(name, text)| (format!("raddle-{name}"), text.to_owned()));
        let files = texts.into_iter().chain(support).map(|(name, text)| (name, text.into_bytes()));
        Ok(files.chain([(format!("{stem}.jar"), jar)]).collect())
    }
}

/// `spark-submit` finds a manifest only at the start.
fn with_main_class(classes: Vec<u8>, class: &str) -> io::Result<Vec<u8>> {
    /// A manifest's line holds 72 bytes, and goes on after a space.
    const LINE_BYTES: usize = 70;
    let mut jar = ZipWriter::new(Cursor::new(Vec::new()));
    jar.start_file("META-INF/MANIFEST.MF", SimpleFileOptions::default())?;
    let line = format!("Main-Class: {class}").into_bytes().chunks(LINE_BYTES).collect_vec().join(&b"\n "[..]);
    jar.write_all(&[b"Manifest-Version: 1.0\n", &line[..], b"\n"].concat())?;
    jar.merge_archive(ZipArchive::new(Cursor::new(classes))?)?;
    Ok(jar.finish()?.into_inner())
}
