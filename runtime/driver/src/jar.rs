//! `build` for the Scala target: a version of the program for each width of vector, a typed API, and a jar of them all.

use std::iter;

use itertools::Itertools;
use raddle_compiler::emit::scala::{self, Library, SUPPORT};
use raddle_compiler::ir::Program;
use raddle_compiler::pipeline;
use raddle_compiler::target::{Cpu, Target};
use raddle_compiler::{Argument, stage_default};
use raddle_value::ScalarType;

use crate::config::Language;
use crate::staging::Staged;
use crate::toolchain::{SourceFile, VECTOR_BITS, listed_widths};
use crate::{Error, Request};

/// The name and contents of each file that a build writes.
pub(crate) type Files = Vec<(String, Vec<u8>)>;

/// What a build for the JVM is made from.
pub(crate) struct JarSources<'a> {
    request: Request<'a>,
    staged: &'a Staged<'a>,
    package: String,
    widths: Vec<usize>,
    defaults: Vec<Option<Program>>,
    /// Each name and text.
    texts: Vec<(String, String)>,
}

impl<'a> JarSources<'a> {
    pub fn new(request: Request<'a>, staged: &'a Staged<'a>) -> Result<Self, Error> {
        let widths = listed_widths(&request.config(Language::Scala)?)?.unwrap_or(VECTOR_BITS.into());
        let (package, defaults) = (request.package()?, request.defaults()?);
        Ok(Self { request, staged, package, widths, defaults, texts: Vec::new() })
    }

    pub fn library(&self) -> Library<'_> {
        Library {
            package: &self.package,
            stem: &self.request.source.stem,
            signature: self.request.entry,
            program: &self.staged.program,
            known: &self.staged.known,
            widths: &self.widths,
            defaults: &self.defaults,
            sources: &self.request.source.sources,
        }
    }

    /// The bits in the vectors of each version of the program. The first has none.
    pub fn versions(&self) -> Vec<Option<usize>> {
        iter::once(None).chain(self.widths.iter().copied().map(Some)).collect()
    }

    /// `text` gives the source of a package within the library's, from its full name.
    pub fn add(&mut self, part: &str, text: impl FnOnce(&str) -> String) {
        let name = format!("{}.{part}.scala", self.request.source.stem);
        self.texts.push((name, text(&format!("{}.{part}", self.package))));
    }

    /// The sources, of which `api` is the first, and the jar that `compile` makes of them.
    pub fn finish(
        self,
        api: String,
        support: &[SourceFile],
        compile: impl FnOnce(&[SourceFile]) -> Result<Vec<u8>, Error>,
    ) -> Result<Files, Error> {
        let stem = &self.request.source.stem;
        let texts = iter::once((format!("{stem}.scala"), api)).chain(self.texts).collect_vec();
        let jar = compile(&texts.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect_vec())?;
        let support = support.iter().map(|&(name, text)| (format!("raddle-{name}"), text.to_owned()));
        let files = texts.into_iter().chain(support).map(|(name, text)| (name, text.into_bytes()));
        Ok(files.chain([(format!("{stem}.jar"), jar)]).collect())
    }
}

impl Request<'_> {
    pub(crate) fn build_jar(self, staged: &Staged) -> Result<Files, Error> {
        let (scala, mut jar) = (self.scala_for(&staged.program.interface)?, JarSources::new(self, staged)?);
        let api = scala::api(&jar.library()).map_err(Error::Usage)?;
        for bits in jar.versions() {
            let compiled = staged.compile(Target::Scala(bits.map(Cpu::jvm)), &mut |_, _| {});
            jar.add(&scala::version_package(bits), |package| scala::in_package(&compiled.host, package));
        }
        for (position, default) in jar.defaults.clone().into_iter().enumerate() {
            let Some(default) = default.filter(|default| scala::constant_default(default).is_none()) else { continue };
            let options = pipeline::Options { target: Target::Scala(None), known: Vec::new(), fix_all: false };
            let compiled = pipeline::compile(default, &self.source.sources, &options, &mut |_, _| {});
            jar.add(&scala::default_package(position), |package| scala::in_package(&compiled.host, package));
        }
        jar.finish(api, SUPPORT, |files| scala.compile_files(files, SUPPORT))
    }

    /// Each program has its own, so that any number can share a JVM.
    fn package(self) -> Result<String, Error> {
        // As the last part, one of these would hide the real package from the support code.
        let part = |name: &str| match scala::free_name(&name.replace(|c: char| !c.is_ascii(), "_").to_lowercase()) {
            name if ["java", "jdk", "scala", "raddle", "org", "generated", "spark"].contains(&&*name) => {
                name + "_program"
            }
            name if name.ends_with('_') => name + "program",
            name => name,
        };
        let Some(asked) = &self.options.package else {
            let is_usual = self.source.entry(None).is_ok_and(|usual| usual.name == self.entry.name);
            let name =
                if is_usual { self.source.stem.clone() } else { format!("{}_{}", self.source.stem, self.entry.name) };
            return Ok(format!("raddle.{}", part(&name)));
        };
        let is_plain = |name: &str| name.is_ascii() && scala::free_name(name) == name && !name.ends_with('_');
        if !asked.split('.').all(is_plain) || asked == "raddle" || asked.split('.').next() == Some("java") {
            return Err(Error::Usage(format!(
                "`{asked}` cannot be a package in Scala and Java: try one like com.example.models"
            )));
        }
        Ok(asked.clone())
    }

    /// For each parameter that the caller gives, its default, if that is a constant or all later ones have one too.
    fn defaults(self) -> Result<Vec<Option<Program>>, Error> {
        let parameters = &self.entry.parameters;
        let fixed = |position: usize| {
            let is_scalar = |leaf: &&raddle_value::Array| leaf.shape().is_empty() && leaf.element() != ScalarType::Str;
            let given = self.arguments.get(position)?.as_ref();
            given.filter(|value| parameters[position].is_static || value.leaves().iter().all(is_scalar))
        };
        let of = |position: usize| {
            let arguments = parameters.iter().enumerate().map(|(at, parameter)| match fixed(at) {
                Some(value) => Argument::Static(value.clone()),
                None if parameter.default.is_some() && (parameter.is_static || at >= position) => Argument::Default,
                None => Argument::Input,
            });
            let arguments = arguments.collect_vec();
            if parameters[position].is_static || !matches!(arguments[position], Argument::Default) {
                return Ok(None);
            }
            let is_trailing = !arguments[position..].iter().any(|argument| matches!(argument, Argument::Input));
            let default = stage_default(&self.source.module, &self.entry.name, &arguments, position);
            let default = default.map_err(|diagnostic| self.source.fault(diagnostic))?;
            Ok((is_trailing || scala::constant_default(&default).is_some()).then_some(default))
        };
        (0..parameters.len()).map(of).collect()
    }
}
