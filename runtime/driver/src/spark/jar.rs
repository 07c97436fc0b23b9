//! `build` for the Spark target: a plan for each width of vector, an entry object, and a jar for `spark-submit`.

use std::io::{self, Cursor, Write};

use itertools::Itertools;
use raddle_compiler::emit::scala::version_package;
use raddle_compiler::spark;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::{Toolchain, support};
use crate::jar::{Files, JarSources};
use crate::staging::Staged;
use crate::{Error, Request};

impl Request<'_> {
    pub(crate) fn build_for_spark(self, staged: &Staged) -> Result<Files, Error> {
        self.refuse_externs(&staged.program.interface, "spark")?;
        let (toolchain, mut jar) = (Toolchain::find(self)?, JarSources::new(self, staged)?);
        let plans = jar.versions().into_iter().map(|bits| (bits, self.distribute(staged, bits, &[], &mut |_, _| {})));
        let plans = plans.collect_vec();
        let (class, entry) = spark::entry(&jar.library(), &plans[0].1);
        plans.iter().for_each(|(bits, plan)| jar.add(&version_package(*bits), |package| plan.source(package)));
        jar.finish(entry, &support(), |files| {
            with_main_class(toolchain.scala.compile_files(files, &support())?, &class)
                .map_err(|error| Error::Toolchain(format!("cannot finish the jar: {error}")))
        })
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
