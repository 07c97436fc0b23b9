//! The one form in which every fault in a program reaches its author.

use crate::Span;

/// A fault, found while compiling or while running. [`Sources::render`](crate::Sources::render) shows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic {
    pub message: String,
    /// The place of the fault, then the calls that led there, innermost first.
    pub chain: Vec<Span>,
    /// Other places that explain the fault.
    pub related: Vec<(Span, String)>,
    pub hint: Option<String>,
}

impl Diagnostic {
    pub fn new(message: impl Into<String>, chain: impl IntoIterator<Item = Span>) -> Self {
        Self { message: message.into(), chain: chain.into_iter().collect(), related: Vec::new(), hint: None }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn with_related(mut self, span: Span, text: impl Into<String>) -> Self {
        self.related.push((span, text.into()));
        self
    }
}

/// The candidate that `name` is most likely a misspelling of.
pub(crate) fn nearest_spelling<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |candidate: &str| strsim::osa_distance(&name.to_lowercase(), &candidate.to_lowercase());
    let limit = name.len() / 3;
    let near = candidates.into_iter().filter(|candidate| candidate.len().abs_diff(name.len()) <= limit);
    near.map(|candidate| (distance(candidate), candidate)).filter(|found| found.0 <= limit).min().map(|found| found.1)
}
