//! Compiles generated Scala, and calls it in a JVM that lives as long as the prepared program.
//!
//! The other end is `Server.scala`. All is sent as 64-bit words and the bytes of arrays, in little-endian order.
//!
//! - First go the inputs: their count, then the [`kind`] of each, with a scalar's word or an array's length and bytes.
//! - Then go [`Order`]s. `SendResults` is followed by the rank of each leaf, and is answered with each leaf's sizes and
//!   bytes, or its word.
//! - The inputs and each order get a reply: a tag, a site, a count and that many words. Printed lines come before it.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::num::NonZeroUsize;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use raddle_compiler::Diagnostic;
use raddle_compiler::emit::scala::PROGRAM_CLASS;
use raddle_compiler::ir::Interface;
use raddle_compiler::target::Target;
use raddle_value::{Array, Scalar, ScalarType};

use crate::cache::Cache;
use crate::config::Language;
use crate::prepare::Runner;
use crate::report::Reporter;
use crate::staging::Staged;
use crate::toolchain::{Java, Scala, VECTOR_BITS, first_lines, listed_widths, scratch_failure};
use crate::{Error, Request};

/// Until the JIT has compiled it, code with vectors is far slower than code without. Fewer operations do not repay that.
const WORK_FOR_VECTORS: f64 = 3e7;

enum Order {
    Call,
    SendResults,
}

const DONE: u64 = 0;
const PRINTED: u64 = 1;
const FAULTED: u64 = 2;
const ARRAY_TOO_LARGE: u64 = 3;
const OUT_OF_MEMORY: u64 = 4;

impl Request<'_> {
    /// The toolchain, if the JVM can run such a program.
    pub(crate) fn scala_for(self, interface: &Interface) -> Result<Scala, Error> {
        self.refuse_externs(interface, "scala")?;
        Scala::find(&self.config(Language::Scala)?, &Cache::open())
    }

    /// The bits in the vectors with which to run here, if any. It depends on the program, its sizes and the machine.
    pub(crate) fn vector_bits(self, staged: &Staged) -> Result<Option<usize>, Error> {
        let (listed, cache) = (listed_widths(&self.config(Language::Scala)?)?, Cache::open());
        if listed.is_none() && staged.has_all_inputs() {
            let nodes = staged.compile(Target::Scala(None), &mut |_, _| {}).effort.nodes;
            if nodes.iter().map(|node| node.runs * node.operations).sum::<f64>() < WORK_FOR_VECTORS {
                return Ok(None);
            }
        }
        let most = Java::find(&cache).map_or(0, |java| java.vector_bits(&cache));
        Ok(listed.unwrap_or(VECTOR_BITS.into()).into_iter().filter(|&bits| bits <= most).max())
    }

    pub(crate) fn refuse_externs(self, interface: &Interface, target: &str) -> Result<(), Error> {
        let Some(function) = interface.externs.first() else { return Ok(()) };
        let message = format!("the {target} target cannot call the extern function `{}`", function.symbol);
        let hint = "use --cpp or --cuda, or write the function in Raddle";
        Err(self.source.fault(Diagnostic::new(message, [function.span]).with_hint(hint)))
    }
}

pub struct Jvm {
    process: Child,
    orders: BufWriter<ChildStdin>,
    replies: BufReader<ChildStdout>,
    /// Its standard error, which is shown if it dies.
    log: File,
    /// Gives the part of that to show.
    excerpt: fn(&str) -> String,
    results: Vec<(ScalarType, usize)>,
    has_results: bool,
}

impl Jvm {
    pub fn start(
        mut command: Command,
        threads: Option<NonZeroUsize>,
        results: Vec<(ScalarType, usize)>,
    ) -> Result<Self, Error> {
        let threads = threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from);
        command.args(["raddle.Server", PROGRAM_CLASS, &threads.min(i32::MAX as usize).to_string()]);
        let mut jvm = Self::spawn(command, false, first_lines)?;
        jvm.results = results;
        Ok(jvm)
    }

    pub fn spawn(mut command: Command, shows_log: bool, excerpt: fn(&str) -> String) -> Result<Self, Error> {
        let log = tempfile::tempfile().map_err(scratch_failure)?;
        let errors = if shows_log { Stdio::inherit() } else { log.try_clone().map_err(scratch_failure)?.into() };
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors);
        let mut process = command.spawn().map_err(|error| Error::Toolchain(format!("cannot start Java: {error}")))?;
        let pipes = process.stdin.take().zip(process.stdout.take());
        let (orders, replies) = pipes.ok_or_else(|| Error::Toolchain("cannot reach the JVM".into()))?;
        let (orders, replies) = (BufWriter::new(orders), BufReader::new(replies));
        Ok(Self { process, orders, replies, log, excerpt, results: Vec::new(), has_results: false })
    }

    pub fn bind(&mut self, inputs: &[Array], reporter: &Reporter) -> Result<(), Error> {
        // The JVM stops reading at an input that it cannot hold, and its reply says so.
        let _ = self.send_inputs(inputs);
        self.await_reply(reporter, &mut io::sink())
    }

    pub fn send_inputs(&mut self, inputs: &[Array]) -> io::Result<()> {
        self.send([inputs.iter().map(|input| 1 + input.shape().len() as u64).sum()])?;
        for input in inputs {
            if input.shape().is_empty() {
                self.send([kind(None), input.get(0).word()])?;
                continue;
            }
            self.send_cells(input)?;
            self.send(input.shape().iter().flat_map(|&size| [kind(None), size as u64]))?;
        }
        Ok(())
    }

    pub fn send_cells(&mut self, array: &Array) -> io::Result<()> {
        self.send([kind(Some(array.element())), array.len() as u64])?;
        self.orders.write_all(array.bytes())
    }

    pub fn send(&mut self, words: impl IntoIterator<Item = u64>) -> io::Result<()> {
        words.into_iter().try_for_each(|word| self.orders.write_all(&word.to_le_bytes()))?;
        self.orders.flush()
    }

    pub fn await_reply(&mut self, reporter: &Reporter, output: &mut dyn Write) -> Result<(), Error> {
        loop {
            let (tag, site, words) = self.receive_reply().map_err(|error| self.death(&error))?;
            match (tag, words.as_slice()) {
                (DONE, _) => return Ok(()),
                (PRINTED, _) => reporter.print(site, &words, output).map_err(|error| {
                    // Nothing else stops a call, which may print for ever.
                    self.stop();
                    Error::Output(error)
                })?,
                (FAULTED, _) => return Err(reporter.fault(site, &words)),
                (ARRAY_TOO_LARGE, &[length]) => {
                    let length = if length < i64::MAX as u64 { length.to_string() } else { "over 2^63".into() };
                    return Err(Error::Data(format!(
                        "the program needs an array of {length} elements, but one on the JVM holds under 2^31: \
                         use --cpp or --cuda"
                    )));
                }
                (OUT_OF_MEMORY, &[heap]) => {
                    return Err(Error::Data(format!(
                        "out of memory: the program needs more than the JVM's heap of {} MB. \
                         To change that, set JAVA_TOOL_OPTIONS to -Xmx64g or the like",
                        heap / 1_000_000
                    )));
                }
                _ => return Err(self.death(&io::ErrorKind::InvalidData.into())),
            }
        }
    }

    pub fn receive_results(&mut self, types: &[(ScalarType, usize)], reporter: &Reporter) -> Result<Vec<Array>, Error> {
        let leaves = self
            .send([Order::SendResults as u64])
            .and_then(|()| types.iter().map(|&(element, rank)| self.receive_leaf(element, rank)).collect());
        let leaves = leaves.map_err(|error| self.death(&error))?;
        self.await_reply(reporter, &mut io::sink()).map(|()| leaves)
    }

    fn receive_reply(&mut self) -> io::Result<(u64, usize, Vec<u64>)> {
        let (tag, site, count) = (self.receive_word()?, self.receive_word()?, self.receive_word()?);
        if tag > OUT_OF_MEMORY {
            return Err(io::Error::other("something else wrote to its standard output"));
        }
        Ok((tag, site as usize, self.receive(count as usize)?))
    }

    fn receive_leaf(&mut self, element: ScalarType, rank: usize) -> io::Result<Array> {
        self.send([rank as u64])?;
        if rank == 0 {
            return Ok(Scalar::from_word(element, self.receive_word()?).into());
        }
        let shape: Vec<_> = self.receive::<u64>(rank)?.into_iter().map(|size| size as usize).collect();
        let length = shape.iter().fold(1, |length: usize, &size| length.saturating_mul(size));
        Ok(match element.bytes() {
            1 => Array::new(element, shape, self.receive::<u8>(length)?),
            4 => Array::new(element, shape, self.receive::<u32>(length)?),
            _ => Array::new(element, shape, self.receive::<u64>(length)?),
        })
    }

    fn receive_word(&mut self) -> io::Result<u64> {
        Ok(self.receive(1)?[0])
    }

    pub fn receive<T: bytemuck::Pod>(&mut self, count: usize) -> io::Result<Vec<T>> {
        let mut elements = Vec::new();
        elements.try_reserve_exact(count)?;
        elements.resize(count, T::zeroed());
        self.replies.read_exact(bytemuck::cast_slice_mut(&mut elements))?;
        Ok(elements)
    }

    pub fn death(&mut self, error: &io::Error) -> Error {
        let (status, mut log) = (self.stop(), String::new());
        let _ = self.log.rewind().and_then(|()| self.log.read_to_string(&mut log));
        match error.kind() {
            io::ErrorKind::OutOfMemory => Error::Data("out of memory: there is no room for the result".into()),
            io::ErrorKind::UnexpectedEof | io::ErrorKind::BrokenPipe => {
                Error::Toolchain(format!("the JVM stopped ({status}){}", (self.excerpt)(&log)))
            }
            _ => Error::Toolchain(format!("cannot understand the JVM: {error}{}", (self.excerpt)(&log))),
        }
    }

    /// Says how the process ended.
    fn stop(&mut self) -> String {
        let _ = self.process.kill();
        self.process.wait().map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}

impl Runner for Jvm {
    fn call(&mut self, reporter: &Reporter, output: &mut dyn Write) -> Result<(), Error> {
        self.has_results = false;
        self.send([Order::Call as u64]).map_err(|error| self.death(&error))?;
        self.await_reply(reporter, output)?;
        self.has_results = true;
        Ok(())
    }

    fn take_results(&mut self, reporter: &Reporter) -> Result<Option<Vec<Array>>, Error> {
        if !std::mem::take(&mut self.has_results) {
            return Ok(None);
        }
        self.receive_results(&self.results.clone(), reporter).map(Some)
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The JVM's own letter for an array's element type, or `W` for a word.
fn kind(element: Option<ScalarType>) -> u64 {
    use ScalarType::*;
    u64::from(match element {
        None => 'W',
        Some(Bool) => 'Z',
        Some(U8) => 'B',
        Some(I32 | U32 | Str) => 'I',
        Some(I64 | U64) => 'J',
        Some(F32) => 'F',
        Some(F64) => 'D',
    })
}
