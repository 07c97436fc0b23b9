//! Lines split into cells.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use memchr::memchr2;

use crate::arff;

/// As a separator, this stands for any run of spaces and tabs.
pub const BLANKS: u8 = b' ';

/// The formats whose data are lines of cells.
pub enum Dialect {
    Delimited,
    MatrixMarket,
    /// With what a sparse row has in each column that it leaves out.
    Arff(Vec<Vec<u8>>),
}

impl Dialect {
    pub fn comment_mark(&self) -> u8 {
        if let Self::Delimited = self { b'#' } else { b'%' }
    }
}

/// Walks the records of a block of whole lines.
pub struct Records<'a> {
    block: &'a [u8],
    /// Made at its first use, which most blocks never come to.
    reader: Option<Reader>,
    separator: u8,
    dialect: &'a Dialect,
    /// Where the current record starts in the block, and where the search for the next one does.
    pub start: usize,
    pub end: usize,
    /// The current record with its quotes taken off, and where each cell lies in it.
    text: Vec<u8>,
    ends: Vec<usize>,
    cells: Vec<(usize, usize)>,
    /// Whether the current line starts with `#`; if so, its cells are those of the text after the mark.
    pub commented: bool,
    /// The cell at which the current record could not be split, and why.
    pub fault: Option<(usize, String)>,
}

impl<'a> Records<'a> {
    pub fn new(block: &'a [u8], separator: u8, dialect: &'a Dialect) -> Self {
        let (text, ends) = (vec![0; 1024], vec![0; 64]);
        let (reader, cells) = (None, Vec::new());
        Self { block, reader, separator, dialect, start: 0, end: 0, text, ends, cells, commented: false, fault: None }
    }

    /// Moves to the next line that is not blank. At the end, `start` is the block's length, unless a quote is open.
    pub fn advance(&mut self) -> bool {
        loop {
            let rest = &self.block[self.end..];
            self.start = self.end + rest.iter().take_while(|byte| matches!(byte, b'\n' | b'\r')).count();
            let rest = &self.block[self.start..];
            match rest.iter().position(|byte| !matches!(byte, b' ' | b'\t')).map(|at| (at, rest[at])) {
                None => return false,
                Some((at, b'\n' | b'\r')) => self.end = self.start + at,
                Some((at, mark)) if mark == self.dialect.comment_mark() => {
                    // A quote in a comment must not run on into the next line.
                    self.end = self.start + memchr2(b'\n', b'\r', rest).map_or(rest.len(), |end| end + 1);
                    self.split(&self.block[self.start + at + 1..self.end]);
                    self.reader.iter_mut().for_each(Reader::reset);
                    self.commented = true;
                    return true;
                }
                Some(_) => return self.read_as_data(),
            }
        }
    }

    /// Reads the current line as data, whatever it starts with.
    pub fn read_as_data(&mut self) -> bool {
        self.commented = false;
        if let Dialect::Arff(defaults) = self.dialect {
            let rest = &self.block[self.start..];
            let line = &rest[..memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())];
            self.end = self.start + line.len();
            self.fault = arff::split_row(line, defaults, &mut self.text, &mut self.cells).err();
            return true;
        }
        self.split(&self.block[self.start..]).map(|used| self.end = self.start + used).is_some()
    }

    /// Whether there are `width` cells, apart from empty ones after them.
    pub fn has_width(&self, width: usize) -> bool {
        self.cells.len() == width || (self.cells.len() > width && self.cells().skip(width).all(<[u8]>::is_empty))
    }

    /// Whether the line starts with a cell that a spreadsheet could not compute: `#N/A`, `#DIV/0!`, `#NAME?`.
    pub fn starts_with_error_cell(&self) -> bool {
        let Some(rest) = self.block[self.start..].trim_ascii_start().strip_prefix(b"#") else { return false };
        let name = rest.iter().take_while(|byte| matches!(byte, b'A'..=b'Z' | b'/' | b'0')).count();
        matches!(rest.split_at(name), (b"N/A" | b"NV", _) | ([_, ..], [b'!' | b'?', ..]))
    }

    /// Whether the `#` that starts the line could be the first letter of a value.
    pub fn mark_touches_text(&self) -> bool {
        self.block[self.start..]
            .trim_ascii_start()
            .get(1)
            .is_some_and(|next| *next != b'#' && !next.is_ascii_whitespace())
    }

    #[inline]
    pub fn cells(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.cells.iter().map(|&(start, end)| match &self.text[start..end] {
            // To the CSV reader, quotes after padding are plain text.
            padded @ [b' ', ..] => match padded.trim_ascii() {
                [b'"', inner @ .., b'"'] => inner,
                trimmed => trimmed,
            },
            cell => cell.trim_ascii(),
        })
    }

    /// Takes one record from `input` and gives its length, if it ends there.
    fn split(&mut self, input: &[u8]) -> Option<usize> {
        self.cells.clear();
        let (mut read, mut written, mut count) = (0, 0, 0);
        let reader = self.reader.get_or_insert_with(|| ReaderBuilder::new().delimiter(self.separator).build());
        loop {
            if read == input.len() {
                return None;
            }
            let step = reader.read_record(&input[read..], &mut self.text[written..], &mut self.ends[count..]);
            (read, written, count) = (read + step.1, written + step.2, count + step.3);
            match step.0 {
                ReadRecordResult::OutputFull => self.text.resize(2 * self.text.len() + 1, 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(2 * self.ends.len(), 0),
                ReadRecordResult::InputEmpty | ReadRecordResult::End => return None,
                ReadRecordResult::Record => break,
            }
        }
        let mut start = 0;
        for &end in &self.ends[..count] {
            if self.separator == BLANKS {
                for word in self.text[start..end].split(|byte| *byte == b'\t') {
                    self.cells.extend((!word.is_empty()).then_some((start, start + word.len())));
                    start += word.len() + 1;
                }
            } else {
                self.cells.push((start, end));
            }
            start = end;
        }
        Some(read)
    }
}
