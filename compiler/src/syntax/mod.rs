//! Text to syntax tree: lex, decide which line ends close statements, parse.

mod actions;
pub mod ast;
mod error;
mod lexer;
mod line_ends;
mod walk;

use lalrpop_util::{ParseError, lalrpop_mod};

use crate::{Diagnostic, Span};
use error::{SyntaxError, SyntaxErrorKind};

lalrpop_mod!(
    #[allow(clippy::all, clippy::unwrap_used)]
    grammar,
    "/syntax/grammar.rs"
);

pub fn parse(file: u32, text: &str) -> Result<Vec<ast::Item>, Diagnostic> {
    let source = Source { file, text };
    let tokens = line_ends::filter(source, &lexer::lex(source)?)?;
    grammar::ItemsParser::new().parse(source, tokens.iter().map(|&token| Ok(token))).map_err(|error| match error {
        ParseError::User { error } => error.into(),
        ParseError::UnrecognizedToken { token, expected } => {
            error::unexpected(source, &tokens, token, &expected).into()
        }
        // The filter closes every bracket and ends the last item, so only an unfinished last line gets here.
        _ => {
            let (start, _, end) = tokens.last().copied().unwrap_or((0, lexer::Token::End, 0));
            source.error(start, end, SyntaxErrorKind::EndsEarly).into()
        }
    })
}

/// The file being parsed.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    file: u32,
    text: &'a str,
}

impl Source<'_> {
    fn span(self, start: usize, end: usize) -> Span {
        Span { file: self.file, start: start as u32, end: end as u32 }
    }

    fn error(self, start: usize, end: usize, kind: SyntaxErrorKind) -> SyntaxError {
        SyntaxError { span: self.span(start, end), kind }
    }

    /// The comment lines directly above the line of `position`.
    fn comment_above(self, position: usize) -> String {
        let above = self.text[..position].rsplit('\n').skip(1);
        let mut lines: Vec<_> = above.map_while(|line| line.trim().strip_prefix('#')).map(str::trim).collect();
        lines.reverse();
        lines.join("\n")
    }
}
