//! Standard output, for results, and standard error, for all else. Neither panics when it is closed.

use std::env;
use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};

use raddle_driver::Error;

use crate::progress;

/// Writes a line to standard output.
pub fn show(line: impl Display) -> Result<(), Error> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    writeln!(out, "{line}").and_then(|()| out.flush()).map_err(Error::Output)
}

pub fn note(text: &str) {
    tell(&format!("note: {text}\n"));
}

pub fn warn(text: &str) {
    tell(&format!("warning: {text}\n"));
}

pub fn report(error: &Error) {
    let color = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    tell(&error.render(color));
}

pub fn tell(text: &str) {
    let _line = progress::hide();
    // With standard error closed, there is nowhere left to say so.
    io::stderr().write_all(text.as_bytes()).unwrap_or_default();
}

pub fn is_closed_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

/// Standard output, for the lines that a program prints.
pub struct Printer {
    /// A run that owes a file goes on when nobody reads its lines any more.
    pub outlives_reader: bool,
}

impl Printer {
    fn forgive<T>(&self, result: io::Result<T>, instead: T) -> io::Result<T> {
        result.or_else(|why| if self.outlives_reader && is_closed_pipe(&why) { Ok(instead) } else { Err(why) })
    }
}

impl Write for Printer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _line = progress::hide();
        self.forgive(io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.forgive(io::stdout().flush(), ())
    }
}
