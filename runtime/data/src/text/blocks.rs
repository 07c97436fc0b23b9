//! A stream of text cut into blocks of whole lines.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr_iter, memchr2, memmem, memrchr};

use crate::Fault;
use crate::file::Stream;

const BLOCK_BYTES: usize = 1 << 19;
pub const LONGEST_LINE: usize = 1 << 26;

pub struct Blocks<'a> {
    source: Stream<'a>,
    /// What was read but not handed out, from `rest_start` on.
    rest: Vec<u8>,
    rest_start: usize,
    ended: bool,
    /// How many lines were taken by other means than [`Self::fill`].
    pub lines: usize,
}

impl<'a> Blocks<'a> {
    /// Gives UTF-8, whatever encoding a byte-order mark names.
    pub fn new(source: Stream<'a>) -> Result<Self, Fault> {
        let source = Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source));
        let mut blocks = Self { source, rest: Vec::new(), rest_start: 0, ended: false, lines: 0 };
        if blocks.peek()?.contains(&0) {
            return Err("it is not text, or is UTF-16 with no byte-order mark".into());
        }
        Ok(blocks)
    }

    pub fn has_read_all(&self) -> bool {
        self.ended
    }

    /// Some whole lines, which stay to be read. There are none only at the end.
    pub fn peek(&mut self) -> Result<&[u8], Fault> {
        if self.whole_lines().is_empty() {
            let mut block = Vec::new();
            self.fill(&mut block).map_err(|fault| fault.after(self.lines))?;
            block.append(&mut self.rest);
            self.rest = block;
        }
        Ok(self.whole_lines())
    }

    /// Drops the first whole lines of what [`Self::peek`] gave.
    pub fn skip(&mut self, bytes: usize) {
        self.lines += count_lines(&self.rest[self.rest_start..][..bytes]);
        self.rest_start += bytes;
    }

    /// The next line of a header, with its end.
    pub fn next_line(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        let text = self.peek()?;
        let Some(end) = memchr2(b'\n', b'\r', text) else { return Ok(None) };
        let line = text[..end + 1 + usize::from(text[end..].starts_with(b"\r\n"))].to_vec();
        self.skip(line.len());
        Ok(Some(line))
    }

    fn whole_lines(&self) -> &[u8] {
        let rest = &self.rest[self.rest_start..];
        &rest[..if self.ended { rest.len() } else { last_line_end(rest).unwrap_or(0) }]
    }

    /// Replaces `block` by the next, which ends in a line end even where the stream does not. After the last it is
    /// empty. A fault counts lines from the block's start.
    pub fn fill(&mut self, block: &mut Vec<u8>) -> Result<(), Fault> {
        let mut len = self.rest.len() - self.rest_start;
        // The old contents spare the work of zeroing what is about to be read into.
        block.resize(block.len().max(len), 0);
        block[..len].copy_from_slice(&self.rest[self.rest_start..]);
        self.rest.clear();
        self.rest_start = 0;
        while !self.ended {
            if len > LONGEST_LINE {
                return Err(Fault::at(
                    1,
                    1,
                    format!("the line is longer than the limit of {} MiB", LONGEST_LINE >> 20),
                ));
            }
            block.resize((len + BLOCK_BYTES.max(len)).min(LONGEST_LINE + 1), 0);
            len += self.read_into(&mut block[len..])?;
            if let Some(end) = last_line_end(&block[..len]).filter(|_| !self.ended) {
                self.rest.extend_from_slice(&block[end..len]);
                block.truncate(end);
                return Ok(());
            }
        }
        block.truncate(len);
        if block.last().is_some_and(|last| *last != b'\n') {
            block.push(b'\n');
        }
        Ok(())
    }

    fn read_into(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut len = 0;
        while len < buffer.len() && !self.ended {
            match self.source.read(&mut buffer[len..]) {
                Ok(count) => (len, self.ended) = (len + count, count == 0),
                Err(why) if why.kind() == io::ErrorKind::Interrupted => {}
                Err(why) => return Err(why),
            }
        }
        Ok(len)
    }
}

/// A `\r` at the very end may be half of a `\r\n`.
fn last_line_end(text: &[u8]) -> Option<usize> {
    let after_feed = memrchr(b'\n', text).map_or(0, |at| at + 1);
    let after_return = text[after_feed..].split_last().and_then(|(_, before)| memrchr(b'\r', before));
    Some(after_feed + after_return.map_or(0, |at| at + 1)).filter(|end| *end > 0)
}

/// How many lines end in `text`, with `\n`, `\r\n` or `\r`.
pub fn count_lines(text: &[u8]) -> usize {
    memchr_iter(b'\n', text).count() + memchr_iter(b'\r', text).filter(|at| text.get(at + 1) != Some(&b'\n')).count()
}

/// How many of the lines in `text` have nothing before their `\n` or `\r\n`.
pub fn count_empty_lines(text: &[u8]) -> usize {
    let count = |end: &[u8]| {
        let after_line = [b"\n", end].concat();
        let (finder, mut start) = (memmem::Finder::new(&after_line), 0);
        let later = std::iter::from_fn(|| finder.find(&text[start..]).map(|at| start += at + 1));
        usize::from(text.starts_with(end)) + later.count()
    };
    count(b"\n") + count(b"\r\n")
}
