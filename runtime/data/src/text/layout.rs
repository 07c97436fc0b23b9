//! How a text file is laid out, judged from its first lines: separator, titles, header and decimal mark.

use std::ops::RangeInclusive;

use raddle_value::{ArrayType, Scalar, ScalarType, Tree, Type};

use super::blocks::count_lines;
use super::records::{BLANKS, Dialect, Records};
use crate::{Fault, cell, counted, find_name, has_names};

/// Commas come late because other files hold them in numbers and in text.
const SEPARATORS: [u8; 5] = [b'\t', b';', b'|', b',', BLANKS];
const SAMPLE_ROWS: usize = 100;

pub struct Layout {
    pub dialect: Dialect,
    pub separator: u8,
    /// Where the rows start in the first block.
    pub start: usize,
    /// The line that set the width: the header, or the first row.
    pub first_line: usize,
    /// For each cell of a row, the column that takes it. A matrix has one column, which takes all.
    pub destinations: Vec<Option<usize>>,
    pub elements: Vec<ScalarType>,
    /// For each column of integers, the values that it may have.
    pub bounds: Vec<RangeInclusive<i64>>,
    pub notes: Vec<String>,
    pub decimal_comma: bool,
    /// The order in dates such as `03/04/2020`, if the file proves one.
    is_day_first: Option<bool>,
}

impl Layout {
    /// The layout of rows that a header on `first_line` describes.
    pub fn declared(
        dialect: Dialect,
        separator: u8,
        first_line: usize,
        destinations: Vec<Option<usize>>,
        elements: Vec<ScalarType>,
    ) -> Self {
        let bounds = vec![i64::MIN..=i64::MAX; elements.len()];
        let (start, notes, decimal_comma, is_day_first) = (0, Vec::new(), false, None);
        Self {
            dialect,
            separator,
            start,
            first_line,
            destinations,
            elements,
            bounds,
            notes,
            decimal_comma,
            is_day_first,
        }
    }

    pub fn detect(block: &[u8], parameter: &str, ty: &Type) -> Result<Self, Fault> {
        let elements: Vec<_> = ty.leaves().iter().map(|leaf| leaf.element).collect();
        let separator = choose_separator(block, ty);
        let lines = sample(block, separator, ty);
        let rows: Vec<_> = lines.iter().filter(|line| !line.commented).collect();
        let head = match ty {
            Tree::Leaf(leaf) => array_head(&rows, parameter, leaf, separator),
            _ => table_head(&lines, &rows, ty),
        };
        let (above, body) = rows.split_at(head.rows);
        let first = head.header.or(body.first().copied());
        // A separator at the end of every line starts no column.
        let used = body.iter().chain(&first).map(|line| line.used_width()).max().unwrap_or(0);
        let width = first.map_or(0, |line| line.cells.len().min(used.max(elements.len())));

        let first_line = first.map_or(1, |line| line.number);
        let mut layout = Self {
            start: above.last().copied().or(head.header).map_or(0, |line| line.end),
            decimal_comma: separator != b',' && has_decimal_commas(body),
            ..Self::declared(Dialect::Delimited, separator, first_line, vec![None; width], elements)
        };
        layout.assign_columns(head.header, ty)?;
        layout.is_day_first = layout.date_order(body);
        if let Some(title) = above.first().filter(|_| above.len() > usize::from(head.header.is_some())) {
            layout.notes.push(format!("the text on line {} is skipped as a title", title.number));
        }
        if head.header.is_none() && body.first().is_some_and(|line| is_numbering(&line.cells)) && has_fractions(body) {
            layout.notes.push(format!("line {} may only number the columns, but is read as a row", layout.first_line));
        }
        Ok(layout)
    }

    /// The one order of day and month that suits all the dates, if each column of them has a day above 12.
    fn date_order(&self, rows: &[&Line]) -> Option<bool> {
        let takes_dates =
            |column: &Option<usize>| column.is_some_and(|column| self.elements[column] == ScalarType::I32);
        let columns = self.destinations.iter().enumerate().filter(|(_, column)| takes_dates(column));
        let suits = columns.map(|(position, _)| {
            let cells =
                rows.iter().filter_map(|line| line.cells.get(position)).filter(|text| text.contains(['/', '-']));
            [false, true].map(|is_day_first| {
                cells.clone().filter_map(|text| cell::ordered_date(text.as_bytes(), is_day_first)).count()
            })
        });
        let mut orders =
            suits.filter(|counts| *counts != [0, 0]).map(|[months, days]| (months != days).then_some(days > months));
        let first = orders.next()??;
        orders.all(|order| order == Some(first)).then_some(first)
    }

    fn assign_columns(&mut self, header: Option<&Line>, ty: &Type) -> Result<(), Fault> {
        let width = self.destinations.len();
        // pandas saves its index as a first column with no name.
        let has_index = width > 1 && header.is_some_and(|header| matches!(&*header.cells[0], "" | "Unnamed: 0"));
        if let Tree::Leaf(_) = ty {
            self.destinations[usize::from(has_index)..].fill(Some(0));
            return Ok(());
        }
        for (column, (name, _)) in ty.named_leaves().iter().enumerate() {
            let position = match header {
                Some(header) if has_names(ty) => find_name(&header.cells, name)
                    .map_err(|why| format!("in the header on line {}, {why}", header.number))?,
                _ => column + usize::from(has_index),
            };
            match self.destinations.get_mut(position) {
                Some(destination @ None) => *destination = Some(column),
                _ if width == 0 => {}
                _ => {
                    let why = format!("no column is left for `{name}`: there are only {}", counted(width, "column"));
                    return Err(Fault::at(self.first_line, position + 1, why));
                }
            }
        }
        Ok(())
    }

    #[inline]
    pub fn number(&self, text: &[u8], element: ScalarType) -> Option<Scalar> {
        let number = if !self.decimal_comma {
            cell::parse(text, element)
        } else if text.contains(&b'.') && cell::is_number(text) {
            None
        } else {
            cell::parse(&with_point(text), element).or_else(|| cell::parse(text, element))
        };
        number.or_else(|| cell::ordered_date(text, self.is_day_first.filter(|_| element == ScalarType::I32)?))
    }

    pub fn refusal(&self, text: &[u8], element: ScalarType) -> String {
        if !self.decimal_comma {
            cell::refusal(text, element)
        } else if text.contains(&b'.') {
            format!("{} has a point, but other numbers here have decimal commas", cell::quoted(text))
        } else {
            cell::refusal(&with_point(text), element)
        }
    }

    /// Whether a line that starts with `#` is a row all the same, as with `#N/A` or the text `#ff0000`.
    pub fn is_data_despite_mark(&self, record: &Records) -> bool {
        let starts_with_text = self
            .destinations
            .first()
            .is_some_and(|first| first.is_none_or(|column| self.elements[column] == ScalarType::Str));
        let looks_like_row =
            || starts_with_text && record.mark_touches_text() && record.has_width(self.destinations.len());
        matches!(self.dialect, Dialect::Delimited) && (record.starts_with_error_cell() || looks_like_row())
    }
}

struct Line {
    cells: Vec<String>,
    number: usize,
    end: usize,
    /// Whether it starts with `#`, and whether that makes it a comment.
    marked: bool,
    commented: bool,
}

impl Line {
    fn used_width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// Whether this can only be a header or a title: it has a word, and no number.
    fn is_words(&self) -> bool {
        let is_word = |text: &String| {
            !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first))
                && !cell::is_missing(text.as_bytes())
                && cell::parse(text.as_bytes(), ScalarType::I32).is_none()
        };
        self.cells.iter().any(is_word) && !self.cells.iter().any(|text| is_numeric(text))
    }
}

/// The first rows that are not empty, after the last comment above them, where `numpy.savetxt` puts its header.
fn sample(block: &[u8], separator: u8, ty: &Type) -> Vec<Line> {
    let starts_with_text = ty.leaves().first().is_some_and(|leaf| leaf.element == ScalarType::Str);
    let (mut records, mut lines) = (Records::new(block, separator, &Dialect::Delimited), Vec::<Line>::new());
    let (mut counted_to, mut number) = (0, 1);
    while lines.len() < SAMPLE_ROWS && records.advance() {
        number += count_lines(&block[counted_to..records.start]);
        counted_to = records.start;
        if records.starts_with_error_cell() && !records.read_as_data() {
            break;
        }
        let cells = records.cells().map(|cell| String::from_utf8_lossy(cell).into()).collect();
        let commented = records.commented && !(starts_with_text && records.mark_touches_text());
        let line = Line { cells, number, end: records.end, commented, marked: records.commented };
        if line.filled() > 0 && (!commented || lines.iter().all(|line| line.commented)) {
            lines.retain(|earlier| !(earlier.commented && commented));
            lines.push(line);
        }
    }
    let width = lines.iter().rev().find(|line| !line.marked).or(lines.last()).map_or(0, |line| line.cells.len());
    lines.retain(|line| line.commented || !line.marked || line.cells.len() == width);
    lines
}

/// The first separator that splits most rows.
fn choose_separator(block: &[u8], ty: &Type) -> u8 {
    let is_one_text_column = matches!(*ty.leaves(), [leaf] if leaf.element == ScalarType::Str && leaf.sizes.len() == 1);
    let rows = |separator| sample(block, separator, ty).into_iter().filter(|line| !line.commented).collect::<Vec<_>>();
    let splits_most = |separator: &u8, least: fn(&Line) -> usize| {
        let rows = rows(*separator);
        let split = rows.iter().filter(|line| least(line) > 1).count();
        2 * split > rows.len() || (2 * split == rows.len() && rows.last().is_some_and(|line| least(line) > 1))
    };
    let candidates = &SEPARATORS[..SEPARATORS.len() - usize::from(is_one_text_column)];
    let chosen = (candidates.iter().find(|separator| splits_most(separator, Line::filled)))
        .or_else(|| candidates.iter().find(|separator| splits_most(separator, |line| line.cells.len())));
    let has_spaced_numbers = |line: &Line| {
        line.cells.iter().any(|text| text.contains(' '))
            && line.cells.iter().flat_map(|text| text.split_whitespace()).all(is_numeric)
    };
    match chosen {
        Some(b'\t') if rows(b'\t').iter().any(has_spaced_numbers) => BLANKS,
        Some(separator) => *separator,
        None => b',',
    }
}

/// What stands above the data: how many rows, and the header, if there is one.
struct Head<'a> {
    rows: usize,
    header: Option<&'a Line>,
}

fn array_head<'a>(rows: &[&'a Line], parameter: &str, ty: &ArrayType, separator: u8) -> Head<'a> {
    let is_header = |line: &Line| match ty.element {
        ScalarType::Str => line.cells.last().is_some_and(|name| name.eq_ignore_ascii_case(parameter)),
        ScalarType::Bool => {
            line.is_words() && line.cells.iter().all(|text| cell::parse(text.as_bytes(), ty.element).is_none())
        }
        _ => line.is_words(),
    };
    if let [header, first, ..] = rows
        && header.cells[0].is_empty()
        && is_numbering(&header.cells[1..])
        && first.cells[0] == "0"
    {
        return Head { rows: 1, header: Some(header) };
    }
    // Even in one column, words with a blank line between them and the header are a title.
    let set_apart = |pair: &[&Line]| pair[1].number > pair[0].number + 1;
    let above_header = rows.windows(2).take_while(|pair| pair.iter().all(|line| is_header(line))).position(set_apart);
    let titles = count_titles(rows).max(above_header.map_or(0, |last| last + 1));
    match rows.get(titles).filter(|line| is_header(line)) {
        // Names apart by blanks may hold blanks too, so they say nothing about the width.
        Some(line) if separator == BLANKS && rows.get(titles + 1).is_some_and(|row| row.filled() != line.filled()) => {
            Head { rows: titles + 1, header: None }
        }
        header => Head { rows: titles + usize::from(header.is_some()), header: header.copied() },
    }
}

fn table_head<'a>(lines: &'a [Line], rows: &[&'a Line], ty: &Type) -> Head<'a> {
    let columns = ty.named_leaves();
    let names_found = |line: &Line| columns.iter().filter(|(name, _)| find_name(&line.cells, name).is_ok()).count();
    let names_all = |line: &Line| has_names(ty) && names_found(line) == columns.len();
    let titles = count_titles(rows);
    let mut above_numbers = rows.iter().enumerate().take_while(|(at, line)| *at <= titles || line.is_words());
    if let Some((at, _)) = above_numbers.find(|(_, line)| names_all(line)) {
        return Head { rows: at + 1, header: Some(rows[at]) };
    }
    if let Some(comment) = lines.first().filter(|line| line.commented && names_all(line)) {
        return Head { rows: 0, header: Some(comment) };
    }
    let is_header = |line: &&Line| {
        let misfits = line.cells.iter().zip(&columns).any(|(text, (_, column))| {
            column.element != ScalarType::Str
                && !cell::is_missing(text.as_bytes())
                && cell::parse(text.as_bytes(), column.element).is_none()
        });
        line.is_words() && (misfits || names_found(line) > 0)
    };
    let header = rows.get(titles).copied().filter(is_header);
    Head { rows: titles + usize::from(header.is_some()), header }
}

/// The first lines that hold words, and that are too narrow to be rows. In one column there is no telling.
fn count_titles(rows: &[&Line]) -> usize {
    let width = rows.last().map_or(0, |line| line.used_width());
    let is_title = |line: &Line| line.is_words() && line.used_width() == 1 && width > 1;
    let titles = rows.iter().take_while(|line| is_title(line)).count();
    // With no header below it, a padded title could be a row whose other values are missing.
    let is_padded = rows[..titles].iter().any(|line| line.cells.len() > 1 && line.cells[0] != "sep=");
    if is_padded && !rows.get(titles).is_some_and(|line| line.is_words()) { 0 } else { titles }
}

/// Whether the cells are 0, 1, 2 and so on: the header that pandas gives columns with no names.
fn is_numbering(cells: &[String]) -> bool {
    !cells.is_empty() && cells.iter().enumerate().all(|(position, text)| *text == position.to_string())
}

fn has_fractions(rows: &[&Line]) -> bool {
    rows.iter().flat_map(|line| &line.cells).any(|text| text.contains('.') && cell::is_number(text.as_bytes()))
}

/// Whether some number has a comma that cannot mark thousands, and none has a point.
fn has_decimal_commas(rows: &[&Line]) -> bool {
    let proves = |text: &String| {
        text.trim_start_matches(['+', '-']).split_once(',').is_some_and(|(whole, fraction)| {
            is_numeric(text) && (fraction.len() != 3 || whole.len() > 3 || whole.starts_with('0'))
        })
    };
    rows.iter().flat_map(|line| &line.cells).any(proves) && !has_fractions(rows)
}

fn is_numeric(text: &str) -> bool {
    cell::is_number(&with_point(text.as_bytes()))
}

fn with_point(text: &[u8]) -> Vec<u8> {
    text.iter().map(|&byte| if byte == b',' { b'.' } else { byte }).collect()
}
