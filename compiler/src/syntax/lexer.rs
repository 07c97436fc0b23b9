//! Text to tokens.

use logos::Logos;

use super::Source;
use super::ast::BinaryOp;
use super::error::{SyntaxError, SyntaxErrorKind};

/// A token between its start and its end.
pub type Lexeme<'a> = (usize, Token<'a>, usize);

pub fn lex(source: Source<'_>) -> Result<Vec<Lexeme<'_>>, SyntaxError> {
    let lexemes = Token::lexer(source.text).spanned().map(|(token, range)| {
        token.map(|token| (range.start, token, range.end)).map_err(|()| {
            let character = source.text[range.start..].chars().next().unwrap_or_default();
            source.error(range.start, range.start + character.len_utf8(), SyntaxErrorKind::Character(character))
        })
    });
    lexemes.collect()
}

#[rustfmt::skip]
#[derive(Logos, Clone, Copy, Debug, PartialEq)]
#[logos(skip r"[ \t\x0c\u{a0}\u{feff}]+")]
#[logos(skip(r"#[^\n]*", allow_greedy = true))]
pub enum Token<'a> {
    #[regex("[A-Za-z_][A-Za-z0-9_]*")] Name(&'a str),
    #[regex("[0-9][0-9_]*|0[xX][0-9a-fA-F][0-9a-fA-F_]*")] Integer(&'a str),
    #[regex(r"[0-9][0-9_]*(\.[0-9][0-9_]*([eE][+-]?[0-9]+)?|[eE][+-]?[0-9]+)")] Float(&'a str),
    #[regex(r#""([^"\\\n]|\\[^\n])*""#)] Text(&'a str),

    #[token("and")] And,
    #[token("break")] Break,
    #[token("const")] Const,
    #[token("continue")] Continue,
    #[token("else")] Else,
    #[token("extern")] Extern,
    #[token("false")] False,
    #[token("fn")] Fn,
    #[token("for")] For,
    #[token("if")] If,
    #[token("import")] Import,
    #[token("in")] In,
    #[token("let")] Let,
    #[token("not")] Not,
    #[token("or")] Or,
    #[token("pub")] Pub,
    #[token("return")] Return,
    #[token("static")] Static,
    #[token("true")] True,
    #[token("type")] Type,
    #[token("var")] Var,
    #[token("while")] While,

    #[token("(")] OpenParen,
    #[token(")")] CloseParen,
    #[token("[")] OpenBracket,
    #[token("]")] CloseBracket,
    #[token("{")] OpenBrace,
    #[token("}")] CloseBrace,
    #[token(",")] Comma,
    #[token(":")] Colon,
    #[token(".")] Dot,
    #[token("..")] DotDot,
    #[token("...")] Ellipsis,
    #[token("->")] Arrow,
    #[token("=")] Assign,
    #[token("|")] Bar,
    #[token("^")] Caret,
    #[token("&")] Ampersand,
    #[token("+")] Plus,
    #[token("-")] Minus,
    #[token("~")] Tilde,
    #[token("**")] Power,
    #[token(";")] End,
    #[token("\n")] LineEnd,

    #[token("==", |_| BinaryOp::Equal)]
    #[token("!=", |_| BinaryOp::NotEqual)]
    #[token("<", |_| BinaryOp::Less)]
    #[token("<=", |_| BinaryOp::LessEqual)]
    #[token(">", |_| BinaryOp::Greater)]
    #[token(">=", |_| BinaryOp::GreaterEqual)]
    Compare(BinaryOp),

    #[token("<<", |_| BinaryOp::ShiftLeft)]
    #[token(">>", |_| BinaryOp::ShiftRight)]
    Shift(BinaryOp),

    #[token("*", |_| BinaryOp::Multiply)]
    #[token("/", |_| BinaryOp::Divide)]
    #[token("//", |_| BinaryOp::FloorDivide)]
    #[token("%", |_| BinaryOp::Modulo)]
    #[token("@", |_| BinaryOp::Product)]
    Scale(BinaryOp),

    #[token("+=", |_| BinaryOp::Add)]
    #[token("-=", |_| BinaryOp::Subtract)]
    #[token("*=", |_| BinaryOp::Multiply)]
    #[token("/=", |_| BinaryOp::Divide)]
    #[token("//=", |_| BinaryOp::FloorDivide)]
    #[token("%=", |_| BinaryOp::Modulo)]
    #[token("**=", |_| BinaryOp::Power)]
    #[token("&=", |_| BinaryOp::BitAnd)]
    #[token("|=", |_| BinaryOp::BitOr)]
    #[token("^=", |_| BinaryOp::BitXor)]
    #[token("<<=", |_| BinaryOp::ShiftLeft)]
    #[token(">>=", |_| BinaryOp::ShiftRight)]
    Update(BinaryOp),
}

pub fn integer(text: &str) -> Result<i128, SyntaxErrorKind> {
    let digits = text.replace('_', "").to_lowercase();
    let value = match digits.strip_prefix("0x") {
        Some(digits) => i128::from_str_radix(digits, 16),
        None => digits.parse(),
    };
    value.map_err(|_| SyntaxErrorKind::NumberTooLarge)
}

pub fn float(text: &str) -> Result<f64, SyntaxErrorKind> {
    text.replace('_', "").parse().ok().filter(|value: &f64| value.is_finite()).ok_or(SyntaxErrorKind::NumberTooLarge)
}

/// The string that a literal, with its quotes, stands for.
pub fn text(literal: &str) -> Result<String, SyntaxErrorKind> {
    let mut characters = literal[1..literal.len() - 1].chars();
    let mut text = String::new();
    while let Some(character) = characters.next() {
        text.push(match character {
            '\\' => match characters.next().unwrap_or_default() {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                quoted @ ('\\' | '"' | '\'') => quoted,
                other => return Err(SyntaxErrorKind::Escape(other)),
            },
            plain => plain,
        });
    }
    Ok(text)
}
