//! Lets a call start again without printing any line twice.

use std::io::{self, Write};

/// Passes on each line that it has not passed on before. A line comes in one write.
pub struct FreshLines<'a> {
    output: &'a mut dyn Write,
    passed: usize,
    seen: usize,
}

impl<'a> FreshLines<'a> {
    pub fn new(output: &'a mut dyn Write) -> Self {
        Self { output, passed: 0, seen: 0 }
    }

    pub fn rewind(&mut self) {
        self.seen = 0;
    }
}

impl Write for FreshLines<'_> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.seen += 1;
        if self.seen > self.passed {
            self.passed = self.seen;
            self.output.write_all(line)?;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
