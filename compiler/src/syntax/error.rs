//! Syntax errors, and the habits from other languages that explain many of them.

use itertools::Itertools;

use super::Source;
use super::ast::BinaryOp;
use super::lexer::{Lexeme, Token};
use super::line_ends::MAX_NESTING;
use crate::{Diagnostic, Span};

#[derive(Debug)]
pub struct SyntaxError {
    pub span: Span,
    pub kind: SyntaxErrorKind,
}

#[derive(Debug)]
pub enum SyntaxErrorKind {
    Character(char),
    Escape(char),
    NumberTooLarge,
    TooDeep,
    Unclosed(String),
    Unmatched { closer: String, opener: Option<Span> },
    Unexpected { found: String, expected: String, habit: Option<&'static str> },
    EndsEarly,
    MixedFields,
    RepeatedName(String),
    PositionAfterName,
}

impl From<SyntaxError> for Diagnostic {
    fn from(SyntaxError { span, kind }: SyntaxError) -> Self {
        use SyntaxErrorKind::*;
        let error = |message: &str| Self::new(message, [span]);
        match kind {
            Character('"') => error("this string does not end").with_hint("close it with `\"` on the same line"),
            Character(character) => {
                let error = error(&format!("unexpected character {character:?}"));
                Self { hint: character_habit(character).map(str::to_owned), ..error }
            }
            Escape(character) => error(&format!("unknown escape `\\{character}`"))
                .with_hint(r#"the escapes are `\n`, `\r`, `\t`, `\"` and `\\`"#),
            NumberTooLarge => error("this number is too large for any type"),
            TooDeep => error(&format!("brackets nest more than {MAX_NESTING} deep"))
                .with_hint("name the inner parts with `let` or `fn`"),
            Unclosed(opener) => error(&format!("this `{opener}` is never closed")),
            Unmatched { closer, opener: None } => error(&format!("this `{closer}` closes nothing")),
            Unmatched { closer, opener: Some(opener) } => error(&format!("this `{closer}` closes the wrong bracket"))
                .with_related(opener, "this one is still open"),
            Unexpected { found, expected, habit } => {
                Self { hint: habit.map(str::to_owned), ..error(&format!("expected {expected}, found {found}")) }
            }
            EndsEarly => error("the file ends in the middle of an item"),
            MixedFields => error("some of these fields have names and some do not")
                .with_hint("a tuple is `(1, 2)` and a record is `(lo = 1, hi = 2)`"),
            RepeatedName(name) => error(&format!("`{name}` is named twice")),
            PositionAfterName => error("an argument without a name follows a named one")
                .with_hint("arguments go by position, then by name: `f(x, b = 2)`"),
        }
    }
}

pub fn unexpected(source: Source, lexemes: &[Lexeme], (start, token, end): Lexeme, expected: &[String]) -> SyntaxError {
    let found = match &source.text[start..end] {
        "" => "the end of the file".to_owned(),
        "\n" => "the end of the line".to_owned(),
        text => format!("`{text}`"),
    };
    let (before, after) = lexemes.split_at(lexemes.partition_point(|lexeme| lexeme.0 < start));
    let previous = before.last().map_or(Token::End, |lexeme| lexeme.1);
    let next = after.get(1).map_or(Token::End, |lexeme| lexeme.1);
    let expected = describe(expected);
    let habit = match before {
        [.., (_, Token::Var, _), (_, Token::OpenParen, _), _, (_, Token::CloseParen, _)] => Some(VARIANCE),
        _ => habit(previous, token, next, &expected),
    };
    let end = if token == Token::End { start } else { end };
    source.error(start, end, SyntaxErrorKind::Unexpected { found, expected, habit })
}

const VARIANCE: &str = "`var` declares a variable; the statistic is `variance(x)`";
const ITEM: &str = "`fn`, `const`, `type`, `import` or `extern`";

/// Sums up the terminals that the parser could take, which it names as the grammar does.
fn describe(terminals: &[String]) -> String {
    let terminals: Vec<_> = terminals.iter().map(|terminal| terminal.trim_matches('"')).collect();
    let has = |terminal| terminals.contains(&terminal);
    if has("import") {
        return ITEM.to_owned();
    }
    if has("Float") {
        return if has("let") { "a statement" } else { "an expression" }.to_owned();
    }
    let mut names = Vec::from_iter(has("or").then(|| "an operator".to_owned()));
    let closes = |terminal: &str| matches!(terminal, ")" | "]" | "{" | "," | "for" | "End");
    names.extend(terminals.iter().filter(|terminal| !has("or") || closes(terminal)).map(|&terminal| match terminal {
        "End" => "the end of the line".to_owned(),
        "Name" => "a name".to_owned(),
        "Integer" => "a position".to_owned(),
        "Text" => "a string".to_owned(),
        symbol => format!("`{symbol}`"),
    }));
    match names.split_last() {
        Some((last, rest @ [_, ..])) => format!("{} or {last}", rest.iter().join(", ")),
        _ => names.concat(),
    }
}

fn habit(previous: Token, found: Token, next: Token, expected: &str) -> Option<&'static str> {
    use Token::*;
    let at_top = expected == ITEM;
    Some(match (previous, found, next) {
        (_, Name("def" | "func" | "function"), _) | (Name("def"), _, _) => {
            "a function is `fn f(x) = x + 1` or `fn f(x) { ... }`"
        }
        (Import, _, _) | (_, Name("from"), _) => "the library is always in scope; `import \"file.rad\"` takes a path",
        (_, Name("class" | "struct"), _) => "a record type is `type Point = (x: f32, y: f32)`",
        (_, Scale(BinaryOp::FloorDivide | BinaryOp::Divide), _) if matches!(previous, End | OpenBrace) => {
            "a comment starts with `#`"
        }
        (_, OpenBrace, _) | (CloseParen, End, OpenBrace) if at_top || found == End => {
            "put the `{` on the line that it continues"
        }
        (_, Let | Var, _) | (_, Name(_), Assign) if at_top => "a value outside a function is `const NAME = ...`",
        _ if at_top => "statements go inside a function, such as `pub fn main() { ... }`",
        (_, Name("elif"), _) | (Name("elif"), _, _) => "write `else if`",
        (Name("lambda"), _, _) => "a closure is `|x| x + 1`",
        (_, Name("is"), _) => "to compare, write `==` or `!=`",
        (Name("print" | "assert"), Name(_) | Text(_), _) => {
            "a call needs brackets: `print(x)`, `assert(x > 0, \"why\")`"
        }
        (Text(_), Colon, _) => "there are no dictionaries; a record is `(a = 1, b = 2)`",
        (Name("mut"), _, _) => "a variable is `var x = ...`",
        (_, Var, OpenParen) => VARIANCE,
        (CloseBracket | Colon, OpenBracket, _) | (OpenBracket, CloseBracket, _) => {
            "an array's type names all its sizes in one pair of brackets: `f32[n]`, `f32[n, d]`"
        }
        (_, Fn, _) => "inside a function, use a closure: `let f = |x| x + 1`",
        (_, Name("as"), _) => "a type's name converts: `f32(x)`",
        (_, Colon, End) => "a body goes in braces: `if x > 0 { ... }`",
        (Colon, Colon, _) | (_, Colon, Minus | Integer(_)) if !expected.contains("`{`") => {
            "a slice has no step; write `x[range(a, b, step)]` or `reverse(x)`"
        }
        (_, Colon, _) if expected.contains("`{`") => "a body goes in braces: `if x > 0 { ... }`",
        (_, Ellipsis, _) => "write a `:` for each axis: `x[:, :, 0]`",
        (_, If, _) => "a choice is `if c { a } else { b }`",
        (_, For, _) => "a comprehension goes in square brackets: `sum([x * x for x in xs])`",
        (_, In, _) | (_, Not, In) if expected.contains("operator") => "to test membership, use `isin(xs, set)`",
        (_, Comma, _) if expected.contains("`in`") || expected.contains("`=`") || expected.contains("line") => {
            "a tuple needs its brackets: `(a, b)`"
        }
        (Ampersand, Ampersand, _) => "write `and`, or `&` on arrays",
        (Bar, Bar, _) => "write `or`, or `|` on arrays",
        (_, Compare(_), _) if expected.contains("operator") => {
            "comparisons do not chain; write `a < b and b < c`, or on arrays `(a < b) & (b < c)`"
        }
        (DotDot, Assign, _) => "a range leaves out its end; write `a..b + 1`",
        (_, Assign, _) if expected.contains("`{`") => "to compare, write `==`",
        (Plus, Plus, _) => "write `x += 1`",
        (_, Dot, Integer(_)) | (Dot, _, _) => "a float has digits on both sides of its point: `0.5`, `1.0`",
        (Integer(_) | Float(_), Name(_), _) => "a number has no suffix; convert it with `f32(1)`, or multiply with `*`",
        (Name("f"), Text(_), _) => "`print` takes several values: `print(\"x is\", x)`",
        (End, Plus | Scale(_) | Power | And | Or | Ampersand | Compare(_) | Dot, _) => {
            "to continue a statement, end the line above with the operator"
        }
        (_, Let | Var | Const | Type | Static | In | Import | Extern | Pub, _) if expected.contains("a name") => {
            "this word is a keyword; choose another name"
        }
        _ => return None,
    })
}

fn character_habit(character: char) -> Option<&'static str> {
    Some(match character {
        '\'' | '`' | '‘' | '’' | '“' | '”' => "a string goes in straight double quotes: \"text\"",
        '!' => "write `not`, or `~` on arrays",
        '?' => "a choice is `if c { a } else { b }`",
        '\\' => "a statement goes on after a line that ends in an operator, or inside brackets",
        '−' | '–' | '—' => "a minus is `-`",
        '\0' | '\u{fffd}' => "save the file as UTF-8",
        _ if character.is_alphabetic() => "names are made of ASCII letters, digits and `_`",
        _ => return None,
    })
}
