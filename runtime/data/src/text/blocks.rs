//! A stream of text cut into blocks of whole lines.

use std::io::Read;

use memchr::{memchr_iter, memrchr};

use crate::Fault;

const BLOCK_BYTES: usize = 1 << 19;
pub const LONGEST_LINE: usize = 1 << 26;

pub struct Blocks<R> {
    source: R,
    /// What was read past the last block's end.
    rest: Vec<u8>,
    ended: bool,
}

impl<R: Read> Blocks<R> {
    pub fn new(source: R) -> Self {
        Self { source, rest: Vec::new(), ended: false }
    }

    /// The next block, which ends in a line end even where the stream does not.
    pub fn next_block(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        let mut block = std::mem::take(&mut self.rest);
        while !self.ended {
            if block.len() > LONGEST_LINE {
                return Err(format!("a line is longer than the limit of {} MiB", LONGEST_LINE >> 20).into());
            }
            let wanted = BLOCK_BYTES.max(block.len());
            block.reserve(wanted);
            self.ended = (&mut self.source).take(wanted as u64).read_to_end(&mut block)? < wanted;
            // A `\r` at the very end may be half of a `\r\n`.
            if !self.ended
                && let Some(end) = memrchr(b'\n', &block).or_else(|| memrchr(b'\r', &block[..block.len() - 1]))
            {
                self.rest = block.split_off(end + 1);
                return Ok(Some(block));
            }
        }
        if block.is_empty() {
            return Ok(None);
        }
        block.push(b'\n');
        Ok(Some(block))
    }
}

/// How many lines end in `text`, with `\n`, `\r\n` or `\r`.
pub fn count_lines(text: &[u8]) -> usize {
    memchr_iter(b'\n', text).count() + memchr_iter(b'\r', text).filter(|at| text.get(at + 1) != Some(&b'\n')).count()
}
