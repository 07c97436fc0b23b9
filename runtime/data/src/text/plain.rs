//! Plain rows, converted where they lie, with no splitting beforehand. Nearly every row of a large file is plain.
//!
//! This only ever agrees with [`Records`](super::records::Records), or leaves the row to it: so it is with comments,
//! blank rows, escaped quotes and every fault. Splitting first, even with `simd-csv`, is slower.

use raddle_value::ScalarType;

use super::digits;
use super::layout::Layout;
use super::records::{BLANKS, Dialect};
use super::rows::Rows;
use crate::date;

/// What to do with one cell of a row.
#[derive(Clone, Copy)]
pub enum Step {
    Skip,
    Single(usize),
    Double(usize),
    Integer { column: usize, least: i64, most: i64, takes_dates: bool },
    Text(usize),
    Other(usize),
}

impl Step {
    pub fn plan(layout: &Layout) -> Vec<Self> {
        let step = |column: usize| match (layout.elements[column], layout.elements[column].range()) {
            (ScalarType::Str, _) => Self::Text(column),
            (element, Some((least, most))) => Self::Integer {
                column,
                least: (least as i64).max(*layout.bounds[column].start()),
                most: most.min((*layout.bounds[column].end()).into()) as i64,
                takes_dates: element == ScalarType::I32,
            },
            _ if layout.notation.decimal_comma => Self::Other(column),
            (ScalarType::F32, _) => Self::Single(column),
            _ => Self::Double(column),
        };
        layout.destinations.iter().map(|destination| destination.map_or(Self::Skip, step)).collect()
    }

    /// The column, the word and the length of the ordinary number that `text` starts with.
    #[inline(always)]
    fn number(self, text: &[u8]) -> Option<(usize, u64, usize)> {
        let (column, (word, len)) = match self {
            Self::Single(column) => (column, digits::single(text)?),
            Self::Double(column) => (column, digits::double(text)?),
            Self::Integer { column, least, most, takes_dates } => {
                let (integer, len) = match text.first_chunk::<10>() {
                    Some(day) if takes_dates && day[4] == b'-' => (date::iso(day)?.into(), day.len()),
                    _ => digits::integer(text)?,
                };
                (column, (least..=most).contains(&integer).then_some((integer as u64, len))?)
            }
            Self::Skip | Self::Text(_) | Self::Other(_) => return None,
        };
        Some((column, word, len))
    }
}

impl Rows<'_> {
    /// Adds the plain rows that start at `at`, and gives their end.
    pub(super) fn read_plain(&mut self, block: &[u8], at: usize) -> usize {
        let (steps, mut rest) = (std::mem::take(&mut self.steps), &block[at..]);
        loop {
            let missing = self.tally.missing;
            let after = match self.layout.separator {
                BLANKS => self.plain_row::<true>(rest, &steps),
                _ => self.plain_row::<false>(rest, &steps),
            };
            let Some(after) = after else {
                (self.tally.missing, self.steps) = (missing, steps);
                self.drop_partial_row();
                return block.len() - rest.len();
            };
            rest = after;
            self.tally.rows += 1;
        }
    }

    /// Gives what follows the row's line end.
    #[inline(always)]
    fn plain_row<'t, const SPACED: bool>(&mut self, mut rest: &'t [u8], steps: &[Step]) -> Option<&'t [u8]> {
        let separator = self.layout.separator;
        while let [b'\n' | b'\r', after @ ..] = rest {
            rest = after;
        }
        if *skip_blanks::<true>(rest).first()? == self.layout.dialect.comment_mark() {
            return None;
        }
        let mut has_value = false;
        for (position, &step) in steps.iter().enumerate() {
            if position > 0 && !SPACED {
                rest = rest.split_first().filter(|(first, _)| **first == separator)?.1;
            }
            let text = skip_blanks::<SPACED>(rest);
            if let Some((column, word, len)) = step.number(text)
                && text.get(len).is_some_and(|&next| {
                    next == separator || next == b'\n' || next == b'\r' || (SPACED && next == b'\t')
                })
            {
                self.columns[column].push(word);
                (rest, has_value) = (&text[len..], true);
                continue;
            }
            let (text, after) = self.plain_cell::<SPACED>(if SPACED { text } else { rest })?;
            (rest, has_value) = (after, has_value || !text.is_empty());
            match step {
                Step::Skip => {}
                Step::Text(column) => self.columns[column].push(self.strings[column].code(text).ok()?.into()),
                Step::Single(column) | Step::Double(column) | Step::Integer { column, .. } | Step::Other(column) => {
                    self.push_cell(column, text).ok()?
                }
            }
        }
        let end = if SPACED { skip_blanks::<true>(rest) } else { rest.strip_prefix(&[separator]).unwrap_or(rest) };
        end.split_first().filter(|(first, _)| has_value && matches!(first, b'\n' | b'\r')).map(|(_, after)| after)
    }

    /// The text of the cell that `rest` starts with, and what follows it.
    #[inline(always)]
    fn plain_cell<'t, const SPACED: bool>(&self, rest: &'t [u8]) -> Option<(&'t [u8], &'t [u8])> {
        let (text, after) = rest.split_at(find_stop(rest, self.layout.separator)?);
        let is_arff = matches!(self.layout.dialect, Dialect::Arff(_));
        if is_arff && text.iter().any(|byte| b"'{%".contains(byte)) {
            return None;
        }
        match after {
            [b'"', inside @ ..] if text.is_empty() && !SPACED && !is_arff => {
                let end = memchr::memchr(b'"', inside)?;
                Some((inside[..end].trim_ascii(), &inside[end + 1..]))
            }
            [b' ' | b'\t' | b'\n' | b'\r', ..] if SPACED && !text.is_empty() => Some((text, after)),
            // Any stop but a separator or a line end fails what comes next.
            _ => (!SPACED).then(|| (text.trim_ascii(), after)),
        }
    }
}

#[inline(always)]
fn skip_blanks<const TABS_TOO: bool>(mut text: &[u8]) -> &[u8] {
    while let [first, after @ ..] = text
        && (*first == b' ' || (TABS_TOO && *first == b'\t'))
    {
        text = after;
    }
    text
}

/// The first separator, quote or control character up to `\r`. Eight bytes are tested at once.
#[inline(always)]
fn find_stop(text: &[u8], separator: u8) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    // Bytes after the first that is below the limit may be marked wrongly.
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7);
    let (words, tail) = text.as_chunks::<8>();
    for (index, word) in words.iter().map(|word| u64::from_le_bytes(*word)).enumerate() {
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let stops = equal(separator) | equal(b'"') | below(word, b'\r' + 1);
        if stops != 0 {
            return Some(8 * index + stops.trailing_zeros() as usize / 8);
        }
    }
    tail.iter().position(|&byte| byte == separator || byte == b'"' || byte <= b'\r').map(|at| 8 * words.len() + at)
}

#[cfg(test)]
mod tests {
    use ScalarType::*;

    use super::*;

    #[test]
    fn random_text_reads_as_it_does_with_no_plain_rows() {
        let cells = ["1", "-20", "0", "2.5", "1e3", "1970-01-03", "nan", "", "NA", "a", "\"7\"", "\"a,\nb\"", "1e99"];
        let noise =
            [" ", "\t", "\"", "\"\"", "\r", "\n", "#", "%", "'", "{", "}", ",", ";", "\x0c", "é", "-", ".", "\\"];
        let mut rows_read = 0;
        for seed in 0..std::env::var("COUNT").map_or(5000, |count| count.parse().unwrap()) {
            let mut random = fastrand::Rng::with_seed(seed);
            let width = random.usize(1..4);
            let (dialect, separator) = match random.u8(..6) {
                0 => (Dialect::Arff(vec![b"0".to_vec(); width]), b','),
                1 => (Dialect::MatrixMarket, BLANKS),
                _ => (Dialect::Delimited, random.choice(*b",;\t ").unwrap()),
            };
            let elements =
                (0..width).map(|_| random.choice([F32, F64, F64, I32, U8, Bool, Str, Str]).unwrap()).collect();
            let mut layout = Layout::declared(dialect, separator, 1, (0..width).map(Some).collect(), elements);
            layout.notation.decimal_comma = random.u8(..4) == 0;
            if width > 1 && random.bool() {
                layout.elements.pop();
                layout.destinations.pop();
                layout.destinations.insert(random.usize(..width), None);
            }
            let mut text = String::new();
            for position in 0..width * random.usize(1..4) {
                let end = if position % width == width - 1 { '\n' } else { char::from(separator) };
                let mut pick = |among: &[&'static str], chance| {
                    if random.u8(..10) < chance { among[random.usize(..among.len())] } else { "" }
                };
                text += &format!("{}{}{}{end}", pick(&noise, 1), pick(&cells, 10), pick(&noise, 1));
            }
            // Numbers take the short way only with bytes to spare after them.
            text += &"\n".repeat(8);
            let read = |mut rows: Rows| {
                let end = rows.parse(text.as_bytes()).map_err(|fault| (fault.place, fault.why))?;
                let dictionary =
                    crate::dictionary::Dictionary::merge(rows.strings, &crate::parallel::Workers::ALONE).unwrap();
                let columns =
                    rows.columns.iter_mut().zip(&layout.elements).enumerate().map(|(at, (words, &element))| {
                        (element == Str).then(|| dictionary.recode(at, words.bytes_mut()));
                        let mut memory = crate::memory::Memory::default();
                        memory.extend(words.bytes_mut()).unwrap();
                        let array = raddle_value::Array::new(element, vec![rows.tally.rows], memory);
                        raddle_value::print_form(&raddle_value::Tree::Leaf(dictionary.attach(array)))
                    });
                Ok::<_, (_, String)>((end, rows.tally, columns.collect::<Vec<_>>()))
            };
            let quick = read(Rows::new(&layout));
            assert_eq!(quick, read(Rows { steps: Vec::new(), ..Rows::new(&layout) }), "seed {seed}: {text:?}");
            rows_read += quick.map_or(0, |(_, tally, _)| tally.rows);
        }
        assert!(rows_read > 1000, "{rows_read}");
    }
}
