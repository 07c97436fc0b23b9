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
use crate::toolchain::{VECTOR_BITS, listed_widths};
use crate::{Error, Request};

impl Request<'_> {
    pub(crate) fn build_jar(self, staged: &Staged) -> Result<Vec<(String, Vec<u8>)>, Error> {
        let (scala, stem, package) = (self.scala_for(&staged.program.interface)?, &self.source.stem, self.package()?);
        let widths = listed_widths(&self.config(Language::Scala)?)?.unwrap_or(VECTOR_BITS.into());
        let defaults = self.defaults()?;
        let api = scala::api(&Library {
            package: &package,
            stem,
            signature: self.entry,
            program: &staged.program,
            known: &staged.known,
            widths: &widths,
            defaults: &defaults,
            sources: &self.source.sources,
        });

        let versions = iter::once(None).chain(widths.iter().copied().map(Some)).map(|bits| {
            (scala::version_package(bits), staged.compile(Target::Scala(bits.map(Cpu::jvm)), &mut |_, _| {}))
        });
        let computed = defaults.iter().enumerate().filter_map(|(position, default)| {
            let default = default.as_ref().filter(|default| scala::constant_default(default).is_none())?;
            let options = pipeline::Options { target: Target::Scala(None), known: Vec::new(), fix_all: false };
            let compiled = pipeline::compile(default.clone(), &self.source.sources, &options, &mut |_, _| {});
            Some((scala::default_package(position), compiled))
        });
        let parts = versions.chain(computed).map(|(part, compiled)| {
            (format!("{stem}.{part}.scala"), scala::in_package(&compiled.host, &format!("{package}.{part}")))
        });
        let texts = iter::once((format!("{stem}.scala"), api.map_err(Error::Usage)?)).chain(parts).collect_vec();
        let named = texts.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect_vec();
        let jar = scala.compile_files(&named, SUPPORT)?;
        let support = SUPPORT.iter().map(|&(name, text)| (format!("raddle-{name}"), text.to_owned()));
        let files = texts.into_iter().chain(support).map(|(name, text)| (name, text.into_bytes()));
        Ok(files.chain([(format!("{stem}.jar"), jar)]).collect())
    }

    /// Each program has its own, so that any number can share a JVM.
    pub(crate) fn package(self) -> Result<String, Error> {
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
    pub(crate) fn defaults(self) -> Result<Vec<Option<Program>>, Error> {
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
