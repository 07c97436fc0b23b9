//! Builds the library that C and C++ programs call, with all that it needs to be moved to another machine.

mod glue;
mod header;
mod prototype;
mod variants;

use std::fs;
use std::path::Path;

use itertools::Itertools;
use raddle_compiler::ir::Extern;
use raddle_library::manifest::Manifest;

use self::prototype::Prototype;
use self::variants::{Variant, Variants};
use crate::build::File;
use crate::config::{Config, Language};
use crate::externs::{self, Externs};
use crate::staging::Staged;
use crate::{Error, Request};

static RUNTIME: &[u8] = raddle_library_image::image!();

impl Request<'_> {
    pub(crate) fn build_library(self, staged: &Staged) -> Result<Vec<File>, Error> {
        let (config, prototype) = (self.config(Language::Cpp)?, Prototype::new(self, staged));
        let extern_libraries = self.extern_libraries(&staged.program.interface.externs, &config)?;
        let Variants { all, objects, linker } = self.variants(staged, &config)?;
        let (name, sources) = (&prototype.library, &self.source.sources);

        let carried = |function: &Extern| extern_libraries.iter().find(|(path, _)| *path == function.library);
        let library_of = |function: &Extern| carried(function).map_or(&function.library, |found| &found.1.0).clone();
        let described = all.iter().map(|variant| variant.describe(sources, &library_of)).collect();
        let (arguments, results) = prototype.leaves();
        // Libraries that one version of Raddle built share a runtime, and with it their threads.
        let runtime = format!("libraddle-{}.so", &blake3::hash(RUNTIME).to_hex()[..12]);
        let glue = glue::source(&prototype, &Manifest { arguments, results, variants: described }, &all, &runtime);

        let mut files = vec![(format!("{name}.h"), header::text(&prototype, self.entry, &runtime).into_bytes())];
        files.extend(all.iter().filter_map(|variant| variant.kernels(name)).map(|(name, image)| (name, image.into())));
        let objects = objects.into_iter().enumerate().map(|(number, object)| (format!("{number}.o"), object));
        let objects = objects.collect_vec();
        let parts = files.iter().chain(&objects).map(|(name, contents)| (name.as_str(), contents.as_slice()));
        let library = linker.link(&format!("lib{name}.so"), &glue, &parts.collect_vec())?;

        files.extend([
            (format!("lib{name}.so"), library),
            (runtime, RUNTIME.into()),
            (format!("{name}.pc"), pkg_config(name).into()),
            (format!("{name}Config.cmake"), cmake(name).into()),
            (format!("{name}.glue.cpp"), glue.into()),
        ]);
        files.extend(sources_of(name, &all));
        files.extend(extern_libraries.into_iter().map(|(_, file)| file));
        match files.iter().map(|file| &file.0).duplicates().next() {
            Some(twice) => Err(Error::Usage(format!("two of the files would be named {twice}: rename one's source"))),
            None => Ok(files),
        }
    }

    /// Those that belong to the program and not to the system, each after its declared path.
    fn extern_libraries(self, declared: &[Extern], config: &Config) -> Result<Vec<(String, File)>, Error> {
        let (sources, folders) = (&self.source.sources, &config.library_paths);
        Externs::resolve(declared, sources, folders).map_err(|why| self.source.fault(why))?;
        let own = declared.iter().filter(|function| Path::new(&function.library).is_relative());
        let found = own.filter_map(|function| Some((&function.library, externs::locate(function, sources, folders)?)));
        let files = found.unique().map(|(declared, path)| {
            let contents = fs::read(&path).map_err(|why| Error::Data(format!("cannot read {}: {why}", path.display())));
            Ok((declared.clone(), (path.file_name().unwrap_or_default().to_string_lossy().into_owned(), contents?)))
        });
        files.collect()
    }
}

/// The first text of each language for all sizes has the plain name, and any that differs is named after its variant.
fn sources_of(name: &str, variants: &[Variant]) -> Vec<File> {
    let variants = variants.iter().sorted_by_key(|variant| !variant.takes_all_sizes()).collect_vec();
    let hosts = variants.iter().map(|variant| (variant, &variant.compiled.host)).collect_vec();
    let devices = variants.iter().filter_map(|variant| Some((variant, &variant.compiled.device.as_ref()?.source)));
    let files = [("cpp", hosts), ("cu", devices.collect())].into_iter().flat_map(|(extension, texts)| {
        texts.into_iter().unique_by(|text| text.1).enumerate().map(move |(position, (variant, text))| {
            let name = if position == 0 { format!("{name}.{extension}") } else { variant.file_name(name, extension) };
            (name, text.clone().into_bytes())
        })
    });
    files.collect()
}

fn pkg_config(name: &str) -> String {
    format!(
        "prefix=${{pcfiledir}}

Name: {name}
Description: A library built by Raddle
Version: {}
Cflags: -I${{prefix}}
Libs: -L${{prefix}} -Wl,-rpath,${{prefix}} -l{name}
",
        env!("CARGO_PKG_VERSION")
    )
}

fn cmake(name: &str) -> String {
    format!(
        r#"# For find_package({name}), with this folder in CMAKE_PREFIX_PATH.
if(NOT TARGET {name}::{name})
  add_library({name}::{name} SHARED IMPORTED)
  set_target_properties({name}::{name} PROPERTIES
    IMPORTED_LOCATION "${{CMAKE_CURRENT_LIST_DIR}}/lib{name}.so"
    IMPORTED_SONAME "lib{name}.so"
    INTERFACE_INCLUDE_DIRECTORIES "${{CMAKE_CURRENT_LIST_DIR}}")
endif()
"#
    )
}
