//! A [`Device`] with pooled memory, and the state through which its kernels report faults and print.

mod loans;
mod memory;
mod queue;

use std::num::NonZeroUsize;

use self::loans::Detached;
use self::memory::Memory;
pub use self::queue::Block;
use self::queue::{Queue, Use};
use crate::device::{Action, STREAMS};
use crate::loan::Lender;
use crate::log::Lines;
use crate::pool::{Lease, Pool};
use crate::{Device, DeviceState, Error, Sink};

/// Allocating on a GPU stalls it, so more may lie idle there than on the host.
const SLACK: usize = 1 << 30;

const FIRST_LOG_WORDS: u64 = 1 << 16;

/// How much of a GPU a program may use. By default, all of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct GpuLimits {
    /// In bytes, for arrays and scratch.
    pub memory: Option<usize>,
    pub streams: Option<NonZeroUsize>,
}

impl GpuLimits {
    pub fn streams_for(self, wanted: NonZeroUsize) -> NonZeroUsize {
        self.streams.map_or(wanted, |most| most.min(wanted))
    }
}

pub struct Gpu {
    pool: Pool<Memory>,
    /// What the kernels of the current node may use.
    opened: Vec<Use>,
    /// Holds a [`DeviceState`], and starts the page of scalars.
    state: Option<Block>,
    /// The page as it was last read.
    mirror: Vec<u8>,
    log: Option<Lease<Block>>,
    log_capacity: u64,
    lender: Lender<Detached>,
}

#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub kernel: usize,
    pub blocks: i64,
    pub threads: u32,
    pub arguments: &'a [u64],
}

impl Gpu {
    pub fn new(device: Box<dyn Device>) -> Self {
        let (pool, opened, mirror) = (Pool::new(Memory::new(Queue::new(device)), SLACK), Vec::new(), Vec::new());
        Self { pool, opened, state: None, mirror, log: None, log_capacity: 0, lender: Lender::new() }
    }

    pub fn limit(&mut self, limits: GpuLimits) {
        self.pool.supplier.limit = limits.memory.unwrap_or(usize::MAX);
        self.queue().streams = limits.streams.map_or(STREAMS, usize::from).min(STREAMS);
    }

    pub fn start_node(&mut self, stream: Option<usize>) {
        self.opened.clear();
        self.queue().stream = stream.map(|stream| stream % self.queue().streams);
    }

    /// Lets the current node's kernels use a block.
    pub fn open(&mut self, block: Block, writes: bool) {
        match self.opened.iter_mut().find(|opened| opened.block.key == block.key) {
            Some(opened) => opened.writes |= writes,
            None => self.opened.push(Use { block, writes }),
        }
    }

    pub fn lease(&mut self, bytes: usize) -> Result<Lease<Block>, Error> {
        self.pool.lease(bytes)
    }

    /// Queued work may still use the block, but whatever uses it next waits for that.
    pub fn release(&mut self, lease: Lease<Block>) {
        self.opened.retain(|opened| opened.block.key != lease.block.key);
        self.pool.release(lease);
    }

    /// Lets queued work use memory that is not the pool's.
    pub fn track(&mut self, address: u64) -> Block {
        self.queue().track(address)
    }

    /// Ends the tracking of a block, which no later work may use.
    pub fn forget(&mut self, block: Block) {
        self.opened.retain(|opened| opened.block.key != block.key);
        self.queue().forget(block);
    }

    pub fn write(&mut self, block: Block, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        let to = block.address + offset as u64;
        match bytes.len() {
            0 => Ok(()),
            1..=Action::LARGEST_WRITE => {
                self.queue().push(Action::Write { to, bytes: bytes.into() }, &[Use { block, writes: true }])
            }
            _ => self.queue().upload(block, offset, bytes),
        }
    }

    pub fn copy(&mut self, to: Block, from: Block, bytes: usize) -> Result<(), Error> {
        if bytes == 0 {
            return Ok(());
        }
        let uses = [Use { block: to, writes: true }, Use { block: from, writes: false }];
        self.queue().push(Action::Copy { to: to.address, from: from.address, bytes }, &uses)
    }

    /// Fails if a queued kernel faults, since the memory then holds nonsense.
    pub fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Error> {
        let (page, used) = self.pool.supplier.page()?;
        let Some(start) = address.checked_sub(page.address).filter(|&start| start < used as u64) else {
            let state = self.read_with_state(address, into)?;
            return self.check(&state);
        };
        if self.queue().is_busy() || self.mirror.len() < used {
            self.read(0, &mut [])?;
        }
        into.copy_from_slice(&self.mirror[start as usize..][..into.len()]);
        Ok(())
    }

    /// Sets queued work going, before the host turns to work of its own.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.queue().flush()
    }

    /// Waits for all queued work, and reports its fault.
    pub fn finish(&mut self) -> Result<(), Error> {
        if self.queue().is_busy() { self.read(0, &mut []) } else { Ok(()) }
    }

    pub fn launch(&mut self, Launch { kernel, blocks, threads, arguments }: Launch) -> Result<(), Error> {
        if blocks <= 0 {
            return Ok(());
        }
        let blocks = i32::try_from(blocks).map_err(|_| Error::Contract("launched more blocks than a grid holds"))?;
        let state = self.state()?;
        self.open(state, false);
        let words = [&[state.address], arguments].concat();
        self.pool.supplier.queue.push(Action::Launch { kernel, blocks: blocks as u32, threads, words }, &self.opened)
    }

    /// Runs a kernel that prints, again with a larger log for as long as its lines overflow.
    pub fn launch_printing(&mut self, launch: Launch, sink: &mut Sink) -> Result<(), Error> {
        self.finish()?;
        if self.log.is_none() {
            self.replace_log(FIRST_LOG_WORDS)?;
        }
        let state = loop {
            self.launch(launch)?;
            let state = self.read_with_state(0, &mut [])?;
            if state.log_used <= state.log_capacity {
                break state;
            }
            self.replace_log(state.log_used.saturating_add(state.log_used / 4))?;
        };
        self.reset_state()?;

        let mut lines = Lines::default();
        lines.reserve(state.log_used as usize)?;
        lines.words.resize(state.log_used as usize, 0);
        self.read(state.log, bytemuck::cast_slice_mut(&mut lines.words))?;
        lines.flush(if state.faulted == 0 { i64::MAX } else { state.fault_order }, sink)?;
        self.check(&state)
    }

    pub fn device(&mut self) -> &mut dyn Device {
        &mut *self.queue().device
    }

    fn queue(&mut self) -> &mut Queue {
        &mut self.pool.supplier.queue
    }

    fn state(&mut self) -> Result<Block, Error> {
        self.state.map_or_else(|| self.reset_state(), Ok)
    }

    fn reset_state(&mut self) -> Result<Block, Error> {
        let (block, _) = self.pool.supplier.page()?;
        let (log, log_capacity) = self.log.as_ref().map_or((0, 0), |log| (log.block.address, self.log_capacity));
        let state = DeviceState { fault_order: i64::MAX, log, log_capacity, ..DeviceState::default() };
        self.write(block, 0, bytemuck::bytes_of(&state))?;
        Ok(*self.state.insert(block))
    }

    fn replace_log(&mut self, words: u64) -> Result<(), Error> {
        if let Some(log) = self.log.take() {
            self.release(log);
        }
        let log = self.lease((words as usize).saturating_mul(8));
        let outcome = log.map(|log| (self.log, self.log_capacity) = (Some(log), words));
        self.reset_state().and(outcome)
    }

    fn read_with_state(&mut self, address: u64, into: &mut [u8]) -> Result<DeviceState, Error> {
        let (state, (_, used)) = (self.state()?, self.pool.supplier.page()?);
        self.mirror.resize(used, 0);
        self.pool.supplier.queue.read(&mut [(state.address, &mut self.mirror), (address, into)])?;
        Ok(bytemuck::pod_read_unaligned(&self.mirror[..size_of::<DeviceState>()]))
    }

    /// Turns a fault into an error, and leaves the device ready for more work.
    fn check(&mut self, state: &DeviceState) -> Result<(), Error> {
        if state.faulted == 0 {
            return Ok(());
        }
        self.reset_state()?;
        Err(Error::Fault { site: state.fault_site as usize, values: state.fault_values.into() })
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.log.take().into_iter().for_each(|lease| self.release(lease));
    }
}
