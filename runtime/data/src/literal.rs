//! Values typed on the command line: `3`, `ASIA`, `[[1, 2], [3, 4]]`, `(lo = 0, hi = 1)`, `[(1, "a b")]`.

use raddle_value::{Array, ArrayType, Scalar, ScalarType, Size, Tree, Type, Value};

use crate::column::Column;
use crate::{cell, counted};

const DEEPEST: usize = 64;

pub fn read(text: &str, ty: &Type) -> Result<Value, String> {
    let literal = match ty {
        Tree::Leaf(leaf) if leaf.sizes.is_empty() => Literal::Atom(text.into()),
        _ => {
            let mut parser = Parser { rest: text };
            let literal = parser.literal(0)?;
            if !parser.rest.trim().is_empty() {
                return Err(format!("a list needs brackets, as in [1,2,3]; {}", parser.expected("the end")));
            }
            literal
        }
    };
    bind(ty, vec![&literal], Vec::new())
}

enum Literal {
    Atom(String),
    List(Vec<Literal>),
    /// A tuple or a record.
    Group(Vec<(Option<String>, Literal)>),
}

/// Binds `items`, the row-major elements of an array of `shape`, each to `ty`. That turns rows into columns.
fn bind(ty: &Type, mut items: Vec<&Literal>, mut shape: Vec<usize>) -> Result<Value, String> {
    let field = |position: usize| bind(ty.fields()[position].1, project(&items, ty, position)?, shape.clone());
    Ok(match ty {
        Tree::Tuple(parts) => Tree::Tuple((0..parts.len()).map(field).collect::<Result<_, String>>()?),
        Tree::Record(parts) => {
            let named = parts.iter().enumerate().map(|(position, (name, _))| Ok((name.clone(), field(position)?)));
            Tree::Record(named.collect::<Result<_, String>>()?)
        }
        Tree::Table { rank, row } => {
            let sizes = row.leaves().first().map_or(&[][..], |leaf| &leaf.sizes);
            for _ in 0..*rank {
                items = open_lists(&items, sizes, &mut shape)?;
            }
            Tree::Table { rank: *rank, row: Box::new(bind(row, items, shape)?) }
        }
        Tree::Leaf(leaf) => Tree::Leaf(bind_array(leaf, items, shape)?),
    })
}

fn bind_array(ty: &ArrayType, mut items: Vec<&Literal>, mut shape: Vec<usize>) -> Result<Array, String> {
    while shape.len() < ty.sizes.len() {
        items = open_lists(&items, &ty.sizes, &mut shape)?;
    }
    let mut column = Column::new(ty.element);
    for item in items {
        let scalar = match item {
            Literal::Atom(text) if ty.element == ScalarType::Str => column.intern(text)?,
            Literal::Atom(text) => number(text.trim(), ty.element)?,
            _ => return Err(format!("there are brackets where one {} belongs", ty.element)),
        };
        column.push(scalar);
    }
    column.finish(shape)
}

/// Takes the spellings of the language too: `1_000` and `0xff`.
fn number(text: &str, ty: ScalarType) -> Result<Scalar, String> {
    let plain = text.replace('_', "");
    let hexadecimal = plain.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
    let plain = hexadecimal.map_or(plain, |integer| integer.to_string());
    cell::parse(plain.as_bytes(), ty).ok_or_else(|| match text {
        "" => "it is empty".into(),
        _ if cell::is_number(plain.as_bytes()) => cell::refusal(plain.as_bytes(), ty),
        _ => cell::refusal(text.as_bytes(), ty),
    })
}

/// Replaces each list by its elements, and adds their common length to `shape`.
fn open_lists<'a>(lists: &[&'a Literal], sizes: &[Size], shape: &mut Vec<usize>) -> Result<Vec<&'a Literal>, String> {
    let (mut elements, mut len) = (Vec::new(), None);
    for list in lists {
        let Literal::List(items) = list else {
            let depth = shape.len() + 1;
            return Err(format!(
                "it needs {} of square brackets, as in [1,2] or [[1,2],[3,4]]",
                counted(depth, "level")
            ));
        };
        let first = *len.get_or_insert(items.len());
        if first != items.len() {
            return Err(format!("it is ragged: one list has {}, another {}", counted(first, "item"), items.len()));
        }
        elements.extend(items);
    }
    shape.push(match (len, sizes.get(shape.len())) {
        (Some(len), _) | (None, Some(&Size::Fixed(len))) => len,
        _ => 0,
    });
    Ok(elements)
}

/// One field of each of `groups`, found by name or else by position.
fn project<'a>(groups: &[&'a Literal], ty: &Type, position: usize) -> Result<Vec<&'a Literal>, String> {
    let names: Vec<_> = ty.fields().into_iter().map(|(name, _)| name).collect();
    let field = |group: &'a Literal| match group {
        Literal::Group(parts) if parts.len() == names.len() => {
            let named = parts.iter().find(|(name, _)| name.as_ref() == Some(&names[position]));
            named.or(parts.get(position).filter(|(name, _)| name.is_none())).map(|(_, part)| part)
        }
        _ => None,
    };
    groups.iter().map(|group| field(group)).collect::<Option<_>>().ok_or_else(|| match ty {
        Tree::Record(_) => format!("a record here is written ({} = ...)", names.join(" = ..., ")),
        _ => format!("a tuple here has {} in round brackets", counted(names.len(), "part")),
    })
}

struct Parser<'a> {
    rest: &'a str,
}

impl Parser<'_> {
    fn literal(&mut self, depth: usize) -> Result<Literal, String> {
        if depth > DEEPEST {
            Err(format!("brackets nest more than {DEEPEST} deep"))
        } else if self.eat('[') {
            self.items(']', |parser| parser.literal(depth + 1)).map(Literal::List)
        } else if self.eat('(') {
            self.items(')', |parser| Ok((parser.field_name(), parser.literal(depth + 1)?))).map(Literal::Group)
        } else if let Some(quote) = ['"', '\''].into_iter().find(|quote| self.eat(*quote)) {
            self.string(quote).map(Literal::Atom)
        } else {
            let (word, rest) = self.rest.split_at(self.rest.find([',', ']', ')']).unwrap_or(self.rest.len()));
            if word.is_empty() {
                return Err(self.expected("a value"));
            }
            self.rest = rest;
            Ok(Literal::Atom(word.trim().into()))
        }
    }

    fn items<T>(&mut self, close: char, item: impl Fn(&mut Self) -> Result<T, String>) -> Result<Vec<T>, String> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(',') && !self.rest.starts_with(close) {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    fn field_name(&mut self) -> Option<String> {
        let after = self.rest.trim_start().trim_start_matches(|letter: char| letter.is_alphanumeric() || letter == '_');
        let name = self.rest[..self.rest.len() - after.len()].trim();
        self.rest = after.trim_start().strip_prefix('=')?;
        Some(name.into())
    }

    fn string(&mut self, quote: char) -> Result<String, String> {
        let (mut text, mut letters) = (String::new(), self.rest.chars());
        while let Some(letter) = letters.next() {
            match letter {
                '\\' => text.extend(letters.next().map(|escaped| match escaped {
                    'n' => '\n',
                    't' => '\t',
                    other => other,
                })),
                _ if letter == quote => {
                    self.rest = letters.as_str();
                    return Ok(text);
                }
                _ => text.push(letter),
            }
        }
        Err(format!("a string has no closing {quote}"))
    }

    fn eat(&mut self, mark: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn expected(&self, what: &str) -> String {
        match self.rest {
            "" => format!("expected {what} at the end; in a shell, a value with spaces needs quotes"),
            rest => format!("expected {what} at {}", cell::quoted(rest.as_bytes())),
        }
    }
}
