//! The text of every file in a compilation, and how a diagnostic is shown against it.

use std::borrow::Cow;

use codespan_reporting::diagnostic::{Diagnostic as Report, Label};
use codespan_reporting::files::{Files, SimpleFiles};
use codespan_reporting::term::{self, termcolor::Buffer};
use itertools::Itertools;

use crate::{Diagnostic, Span};

macro_rules! prelude {
    ($($name:literal),*) => { &[$((concat!("prelude/", $name), include_str!(concat!("../prelude/", $name)))),*] };
}

/// The library's files. They come first in every [`Sources`].
const PRELUDE: &[(&str, &str)] = prelude![
    "arguments.rad",
    "build.rad",
    "combine.rad",
    "control.rad",
    "groups.rad",
    "linear.rad",
    "order.rad",
    "philox.rad",
    "radix.rad",
    "random.rad",
    "reduce.rad",
    "scalar.rad",
    "shape.rad",
    "solve.rad",
    "spectral.rad",
    "text.rad"
];

pub(crate) const PRELUDE_FILES: u32 = PRELUDE.len() as u32;

/// A long chain of calls is cut to this many, at the fault's end.
const MAX_CALLS_SHOWN: usize = 6;

#[derive(Clone, Debug)]
pub struct Sources {
    files: SimpleFiles<String, Cow<'static, str>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: String,
    /// Counted from 1.
    pub line: usize,
    pub in_prelude: bool,
}

impl Default for Sources {
    fn default() -> Self {
        let mut files = SimpleFiles::new();
        for &(name, text) in PRELUDE {
            files.add(name.to_owned(), text.into());
        }
        Self { files }
    }
}

impl Sources {
    /// Points first at the innermost place in the user's own files.
    pub fn render(&self, diagnostic: &Diagnostic, color: bool) -> String {
        let range = |span: Span| span.start as usize..span.end as usize;
        let chain = diagnostic.chain.iter().copied().unique();
        let (library, own): (Vec<_>, Vec<_>) = chain.partition(|span| span.in_prelude());
        let mut labels = Vec::from_iter(own.first().map(|&span| Label::primary(span.file as usize, range(span))));
        let calls = own.iter().skip(1).take(MAX_CALLS_SHOWN).map(|&span| (span, "in this call"));
        let related = diagnostic.related.iter().map(|(span, text)| (*span, text.as_str()));
        for (span, text) in related.chain(calls).filter(|(span, _)| !span.in_prelude()) {
            labels.push(Label::secondary(span.file as usize, range(span)).with_message(text));
        }

        let mut notes = Vec::from_iter(diagnostic.hint.iter().map(|hint| format!("hint: {hint}")));
        if let (Some(&span), []) = (library.first(), own.as_slice()) {
            let Location { file, line, .. } = self.location(span);
            notes.push(format!("in the library, at {file}:{line}"));
        }

        let report = Report::error().with_message(&diagnostic.message).with_labels(labels).with_notes(notes);
        let mut buffer = if color { Buffer::ansi() } else { Buffer::no_color() };
        match term::emit_to_write_style(&mut buffer, &term::Config::default(), &self.files, &report) {
            Ok(()) => format!("{}\n", String::from_utf8_lossy(buffer.as_slice()).trim_end()),
            Err(_) => format!("error: {}\n", diagnostic.message),
        }
    }

    pub fn location(&self, span: Span) -> Location {
        let file = self.files.name(span.file as usize).unwrap_or_default();
        Location { file, line: self.line_index(span) + 1, in_prelude: span.in_prelude() }
    }

    /// The line on which `span` starts, without its line end.
    pub fn line_text(&self, span: Span) -> &str {
        let range = self.files.line_range(span.file as usize, self.line_index(span)).unwrap_or_default();
        self.text(span.file)[range].trim_end()
    }

    /// The name and the text of the program and of each file that it imports.
    pub fn user_files(&self) -> Vec<(String, String)> {
        (PRELUDE_FILES..)
            .map_while(|file| Some((self.files.name(file as usize).ok()?, self.text(file).into())))
            .collect()
    }

    pub(crate) fn add(&mut self, name: String, text: &str) -> u32 {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        self.files.add(name, text.into()) as u32
    }

    pub(crate) fn text(&self, file: u32) -> &str {
        self.files.source(file as usize).unwrap_or_default()
    }

    fn line_index(&self, span: Span) -> usize {
        self.files.line_index(span.file as usize, span.start as usize).unwrap_or_default()
    }
}

impl Span {
    pub fn in_prelude(self) -> bool {
        self.file < PRELUDE_FILES
    }
}
