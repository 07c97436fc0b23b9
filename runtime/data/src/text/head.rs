//! What stands above the data: titles, and a header.

use std::collections::HashSet;

use raddle_value::{ArrayType, ScalarType, Tree, Type};

use super::records::BLANKS;
use super::sample::{Line, Sample};
use crate::{cell, find_name, has_names};

pub struct Head {
    /// How many of the sample's rows are titles, and how many are no data.
    pub titles: usize,
    pub rows: usize,
    pub header: Option<Line>,
    /// What the lines leave open.
    pub doubt: Option<String>,
}

impl Head {
    pub fn find(sample: &Sample, parameter: &str, ty: &Type) -> Self {
        let mut head = match ty {
            Tree::Leaf(leaf) => Self::of_array(sample, parameter, leaf),
            _ => Self::of_table(sample, ty),
        };
        if let Some(header) = head.header.as_mut().filter(|header| has_row_names(header, &sample.rows[head.rows..])) {
            header.cells.insert(0, String::new());
        }
        head
    }

    fn new(titles: usize, header: Option<&Line>) -> Self {
        Self { titles, rows: titles + usize::from(header.is_some()), header: header.cloned(), doubt: None }
    }

    fn of_array(Sample { rows, separator, .. }: &Sample, parameter: &str, ty: &ArrayType) -> Self {
        let is_header = |line: &Line| match ty.element {
            ScalarType::Str => line.cells.last().is_some_and(|name| name.eq_ignore_ascii_case(parameter)),
            ScalarType::Bool => {
                line.is_words() && line.cells.iter().all(|text| cell::parse(text.as_bytes(), ty.element).is_none())
            }
            _ => line.is_words(),
        };
        if let Some(head) = Self::of_unnamed_frame(rows) {
            return head;
        }
        // Even in one column, words with a blank line between them and the header are a title.
        let set_apart = |pair: &[Line]| pair[1].number > pair[0].number + 1;
        let above_header = rows.windows(2).take_while(|pair| pair.iter().all(is_header)).position(set_apart);
        let width = rows.last().map_or(0, |line| line.cells.len());
        let full =
            find_header(rows, |line| width > 1 && line.cells.len() == width && line.filled() > 1 && is_header(line));
        let titles = count_titles(rows).max(above_header.map_or(0, |last| last + 1)).max(full.unwrap_or(0));
        let (header, body) =
            (rows.get(titles).filter(|line| is_header(line)), rows.get(titles + 1..).unwrap_or_default());
        match header {
            // Names apart by blanks may hold blanks too, so they say nothing about the width.
            Some(line)
                if *separator == BLANKS
                    && body.first().is_some_and(|row| row.filled() != line.filled())
                    && !has_row_names(line, body) =>
            {
                Self::new(titles + 1, None)
            }
            Some(_) => Self::new(titles, header),
            None => Self { doubt: doubt_numbering(&rows[titles..]), ..Self::new(titles, None) },
        }
    }

    /// pandas numbers the columns that have no names, after an empty name for its index.
    fn of_unnamed_frame(rows: &[Line]) -> Option<Self> {
        let (header, body) =
            rows.split_first().filter(|(line, _)| line.cells[0].is_empty() && is_numbering(&line.cells[1..]))?;
        let starts_at_zero = body.first()?.cells[0] == "0";
        let mut seen = HashSet::new();
        let is_label = |line: &Line| !line.cells[0].is_empty() && !is_fraction(&line.cells[0]);
        let is_index = starts_at_zero || body.iter().all(|line| is_label(line) && seen.insert(&line.cells[0]));
        let doubt =
            format!("line {} is read as the header that pandas writes, and column 1 as its index", header.number);
        is_index.then(|| Self { doubt: (!starts_at_zero).then_some(doubt), ..Self::new(0, Some(header)) })
    }

    fn of_table(sample @ Sample { rows, .. }: &Sample, ty: &Type) -> Self {
        if let Some(at) = find_header(rows, |line| line.names_all(ty)) {
            return Self::new(at, Some(&rows[at]));
        }
        let is_header = |line: &&Line| {
            let misfits = line.cells.iter().zip(ty.leaves()).any(|(text, column)| {
                column.element != ScalarType::Str
                    && !cell::is_missing(text.as_bytes())
                    && cell::parse(text.as_bytes(), column.element).is_none()
            });
            line.is_words() && (misfits || line.names_found(ty) > 0)
        };
        let titles = count_titles(rows);
        let head = Self::new(titles, rows.get(titles).filter(is_header));
        if head.header.is_some() || !has_names(ty) {
            return head;
        }
        let header = commented_header(sample, ty);
        let words = rows.get(titles).filter(|line| header.is_none() && line.is_words());
        let doubt = words.map(|line| format!("line {} names no field, so it is read as a row", line.number));
        Self { header, doubt, ..head }
    }
}

/// The first row that passes the test, if those above it can only be titles.
fn find_header(rows: &[Line], is_header: impl Fn(&Line) -> bool) -> Option<usize> {
    let at = rows.iter().position(is_header)?;
    let is_title = |(position, line): (usize, &Line)| {
        let is_set_apart = rows[at].number - line.number > at - position;
        line.is_words() || (line.has_word() && (line.filled() != rows[at].filled() || is_set_apart))
    };
    rows[..at].iter().enumerate().all(is_title).then_some(at)
}

/// A comment with a name for each column: one that has all the fields, or else one that rules out binding by position.
fn commented_header(sample: &Sample, ty: &Type) -> Option<Line> {
    let spellings = sample.comments.iter().rev().flat_map(|line| {
        let words =
            line.cells.iter().flat_map(|text| text.split([' ', '\t', ',', ';'])).filter(|word| !word.is_empty());
        let words: Vec<_> = words.map(String::from).collect();
        let after_label = words.iter().position(|word| word.ends_with(':')).map_or(0, |at| at + 1);
        [line.clone(), Line { cells: words[after_label..].into(), ..line.clone() }]
    });
    let fits = |line: &Line| {
        sample.rows.first().is_none_or(|row| (row.used_width()..=row.cells.len()).contains(&line.used_width()))
    };
    let (mut spellings, fields) = (spellings.filter(fits), ty.named_leaves());
    let moves_a_field = |line: &Line| {
        fields.iter().enumerate().any(|(at, (name, _))| find_name(&line.cells, name).is_ok_and(|found| found != at))
    };
    spellings.clone().find(|line| line.names_all(ty)).or_else(|| spellings.find(moves_a_field))
}

/// The first lines that hold words, and that are too narrow to be rows. In one column there is no telling.
fn count_titles(rows: &[Line]) -> usize {
    let width = rows.last().map_or(0, |line| line.used_width());
    let is_title = |line: &Line| line.is_words() && line.used_width() == 1 && width > 1;
    let titles = rows.iter().take_while(|line| is_title(line)).count();
    // With no header below it, a padded title could be a row whose other values are missing.
    let is_padded = rows[..titles].iter().any(|line| line.cells.len() > 1 && line.cells[0] != "sep=");
    if is_padded && !rows.get(titles).is_some_and(|line| line.is_words()) { 0 } else { titles }
}

/// R's `write.table` starts each row with its quoted name, and leaves that column out of the header.
fn has_row_names(header: &Line, body: &[Line]) -> bool {
    let is_named = |line: &Line| line.starts_with_quote && line.cells.len() == header.cells.len() + 1;
    header.starts_with_quote && body.first().is_some_and(|line| line.cells[0] == "1") && body.iter().all(is_named)
}

/// Whether the cells are 0, 1, 2 and so on.
fn is_numbering(cells: &[String]) -> bool {
    !cells.is_empty() && cells.iter().enumerate().all(|(position, text)| *text == position.to_string())
}

fn is_fraction(text: &str) -> bool {
    text.contains('.') && cell::is_number(text.as_bytes())
}

/// Without its index, the header that pandas gives to columns with no names looks like a row.
fn doubt_numbering(rows: &[Line]) -> Option<String> {
    let (first, body) = rows.split_first().filter(|(first, body)| is_numbering(&first.cells) && !body.is_empty())?;
    let is_unlike = first.cells.len() > 2 || body.iter().flat_map(|line| &line.cells).any(|text| is_fraction(text));
    is_unlike.then(|| format!("line {} may only number the columns, but is read as a row", first.number))
}
