//! Indented text in a language with braces and `//` comments.

use std::fmt::Display;

use itertools::Itertools;

use crate::{Location, Sources, Span};

const MAX_COMMENT_CHARACTERS: usize = 100;

#[derive(Default)]
pub struct Writer {
    text: String,
    depth: usize,
    last_source: Option<Location>,
}

impl Writer {
    pub fn line(&mut self, line: impl Display) {
        let line = line.to_string();
        if !line.is_empty() {
            self.text.extend(std::iter::repeat_n("  ", self.depth));
        }
        self.text.push_str(&line);
        self.text.push('\n');
    }

    /// Writes `HEAD {` and indents.
    pub fn open(&mut self, head: impl Display) {
        self.line(format!("{head} {{").trim_start());
        self.depth += 1;
    }

    /// Writes `} HEAD {`.
    pub fn reopen(&mut self, head: impl Display) {
        self.depth -= 1;
        self.open(format_args!("}} {head}"));
    }

    pub fn close(&mut self) {
        self.depth -= 1;
        self.line("}");
    }

    pub fn comment(&mut self, text: &str) {
        self.line(format_args!("// {}", inert(text)));
    }

    /// Quotes the line on which `span` starts, unless it was the last one quoted. The file's folder is left out, so
    /// that moving a program does not change its generated code.
    pub fn source(&mut self, sources: &Sources, span: Span) {
        let location = sources.location(span);
        if self.last_source.as_ref() != Some(&location) {
            let file = location.file.rsplit('/').next().unwrap_or_default();
            self.line(format_args!("// {}:{}  {}", inert(file), location.line, inert(sources.line_text(span))));
            self.last_source = Some(location);
        }
    }

    pub fn finish(self) -> String {
        self.text
    }
}

/// Short text that cannot end or extend a comment: it has no control character, backslash or trigraph.
fn inert(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || c.is_ascii_graphic() && c != '\\';
    let words = text.split(|c| !is_plain(c)).filter(|word| !word.is_empty()).join(" ");
    let mut characters = words.chars().dedup_by(|&a, &b| a == '?' && b == '?');
    let kept: String = characters.by_ref().take(MAX_COMMENT_CHARACTERS).collect();
    if characters.next().is_some() { kept + "..." } else { kept }
}

#[cfg(test)]
mod tests {
    use super::inert;

    #[test]
    fn quoted_text_stays_in_its_comment() {
        assert_eq!(inert("  größe = 1\t# C:\\u000a\u{202e}\u{2028}\0 ???/ \\"), "größe = 1 # C: u000a ?/");
        assert_eq!(inert(&"é".repeat(500)), "é".repeat(100) + "...");
    }
}
