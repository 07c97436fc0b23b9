//! The decisions that need more context than the grammar has: which line ends close a statement, and which
//! keywords and numbers name a field.

use super::Source;
use super::error::{SyntaxError, SyntaxErrorKind};
use super::lexer::{Lexeme, Token};

pub const MAX_NESTING: usize = 256;

/// Leaves one `End` after each item and between statements, and no `LineEnd`.
pub fn filter<'a>(source: Source<'a>, lexemes: &[Lexeme<'a>]) -> Result<Vec<Lexeme<'a>>, SyntaxError> {
    use Token::*;
    let mut kept: Vec<Lexeme> = Vec::with_capacity(lexemes.len());
    let mut open: Vec<Lexeme> = Vec::new();
    for (position, &lexeme) in lexemes.iter().enumerate() {
        let (start, token, end) = lexeme;
        let text = &source.text[start..end];
        let previous = kept.last().map_or(End, |lexeme| lexeme.1);
        let bracket = open.last().map_or(OpenBrace, |lexeme| lexeme.1);
        let next = || lexemes[position + 1..].iter().map(|lexeme| lexeme.1).find(|&token| token != LineEnd);
        match token {
            LineEnd if bracket != OpenBrace || continues_line(previous) => {}
            LineEnd | End if matches!(previous, End | OpenBrace) => {}
            LineEnd | End => kept.push((start, End, end)),
            OpenParen | OpenBracket | OpenBrace if open.len() == MAX_NESTING => {
                return Err(source.error(start, end, SyntaxErrorKind::TooDeep));
            }
            OpenParen | OpenBracket | OpenBrace => {
                open.push(lexeme);
                kept.push(lexeme);
            }
            CloseParen | CloseBracket | CloseBrace => {
                close(source, open.pop(), lexeme)?;
                kept.pop_if(|last| last.1 == End && token == CloseBrace);
                kept.push(lexeme);
            }
            Float(_) if previous == Dot && text.contains('.') && !text.contains(['e', 'E']) => {
                let dot = start + text.find('.').unwrap_or_default();
                let (first, second) = (&source.text[start..dot], &source.text[dot + 1..end]);
                kept.extend([(start, Integer(first), dot), (dot, Dot, dot + 1), (dot + 1, Integer(second), end)]);
            }
            _ if text.starts_with(char::is_alphabetic) => {
                let starts_field = bracket == OpenParen && matches!(previous, OpenParen | Comma);
                let names_field = previous == Dot || starts_field && matches!(next(), Some(Assign | Colon));
                kept.pop_if(|last| last.1 == End && token == Else);
                kept.push((start, if names_field { Name(text) } else { token }, end));
            }
            _ => kept.push(lexeme),
        }
    }
    if let Some((start, _, end)) = open.pop() {
        return Err(source.error(start, end, SyntaxErrorKind::Unclosed(source.text[start..end].to_owned())));
    }
    if let Some(&(_, _, end)) = kept.last().filter(|last| last.1 != End) {
        kept.push((end, End, end));
    }
    Ok(kept)
}

fn continues_line(last: Token) -> bool {
    use Token::*;
    matches!(last, And | Or | Compare(_) | DotDot | Bar | Caret | Ampersand | Shift(_) | Plus | Minus | Scale(_))
        || matches!(last, Power | Assign | Update(_) | Comma | Arrow)
}

fn close(source: Source, opener: Option<Lexeme>, (start, closer, end): Lexeme) -> Result<(), SyntaxError> {
    use Token::*;
    let text = source.text[start..end].to_owned();
    match (opener, closer) {
        (Some((_, OpenParen, _)), CloseParen)
        | (Some((_, OpenBracket, _)), CloseBracket)
        | (Some((_, OpenBrace, _)), CloseBrace) => Ok(()),
        (opener, _) => {
            let opener = opener.map(|(start, _, end)| source.span(start, end));
            Err(source.error(start, end, SyntaxErrorKind::Unmatched { closer: text, opener }))
        }
    }
}
