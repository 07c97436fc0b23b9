//! Turns the sites and words that running code reports into printed lines and diagnostics.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use raddle_compiler::ir::Interface;
use raddle_compiler::{Diagnostic, Location, Sources};
use raddle_value::Dictionary;

use crate::{Error, source};

pub struct Reporter {
    pub sources: Arc<Sources>,
    pub interface: Interface,
    pub dictionary: Dictionary,
    /// By site.
    warnings: Mutex<BTreeMap<usize, String>>,
}

impl Reporter {
    pub fn new(sources: Arc<Sources>, interface: Interface, dictionary: Dictionary) -> Self {
        Self { sources, interface, dictionary, warnings: Mutex::default() }
    }

    /// Writes the line whole, in one call, or keeps it if it is a warning.
    pub fn print(&self, site: usize, words: &[u64], output: &mut dyn Write) -> io::Result<()> {
        let line = self.interface.prints.get(site).and_then(|site| self.dictionary.line(&site.arguments, words));
        let line = line.ok_or_else(|| io::Error::other("internal error: a printed line does not match its site"))?;
        let Some(span) = self.interface.prints[site].warns_at else {
            return output.write_all((line + "\n").as_bytes());
        };
        self.warnings().entry(site).or_insert_with(|| {
            let Location { file, line: number, .. } = self.sources.location(span);
            format!("{file}:{number}: {line}")
        });
        Ok(())
    }

    pub fn take_warnings(&self) -> Vec<String> {
        mem::take(&mut *self.warnings()).into_values().collect()
    }

    pub fn fault(&self, site: usize, words: &[u64]) -> Error {
        let Some(site) = self.interface.faults.get(site) else {
            return Error::Toolchain(format!("internal error: the generated code reported an unknown check, {site}"));
        };
        let message = self.dictionary.fault_message(&site.message, &site.types, words);
        source::fault(&self.sources, Diagnostic::new(message, site.chain.iter().copied()))
    }

    fn warnings(&self) -> MutexGuard<'_, BTreeMap<usize, String>> {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use raddle_compiler::ir::{FaultSite, Input, InputSource, PrintSite, Values};
    use raddle_value::{ScalarType, Tree};

    use super::*;

    fn reporter(mut interface: Interface) -> Reporter {
        let value = Values::default().add(ScalarType::Str, Vec::new());
        interface.inputs =
            ["pear", "fig"].map(|text| Input { value, source: InputSource::Literal(text.into()) }).into();
        Reporter::new(Arc::default(), interface.clone(), Dictionary::new(interface.sources(), &[]))
    }

    #[test]
    fn a_line_is_rebuilt_from_its_words() {
        let record = Tree::Record(vec![("a".into(), Tree::Leaf((ScalarType::I32, 2)))]);
        let arguments = vec![Tree::Leaf((ScalarType::Str, 0)), record, Tree::Leaf((ScalarType::F32, 0))];
        let reporter =
            reporter(Interface { prints: vec![PrintSite { arguments, warns_at: None }], ..Interface::default() });
        let (words, mut output) = ([1, 2, 1, 7, u64::MAX, (-8.742278e-8_f32).to_bits().into()], Vec::new());
        reporter.print(0, &words, &mut output).unwrap();
        assert!(reporter.print(0, &words[..4], &mut output).is_err());
        assert_eq!(String::from_utf8(output).unwrap(), "pear (a = [[7], [-1]]) -8.742278e-08\n");
    }

    #[test]
    fn a_fault_shows_its_values() {
        let (message, types) = ("{{{}}} is not {}, {{}}".into(), vec![ScalarType::I64, ScalarType::Str]);
        let faults = vec![FaultSite { message, types, chain: Vec::new(), is_assert: false }];
        let error = reporter(Interface { faults, ..Interface::default() }).fault(0, &[u64::MAX, 0, 9, 9]);
        assert_eq!((error.exit_status(), error.to_string().as_str()), (1, "{-1} is not fig, {}"));
    }
}
