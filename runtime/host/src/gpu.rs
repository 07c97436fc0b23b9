//! A [`Device`] with pooled memory, and the state through which its kernels report faults and print.

use crate::log::Lines;
use crate::pool::{Lease, Pool, Supplier};
use crate::{Device, DeviceState, Error, Sink};

/// Allocating on a GPU stalls it, so more may lie idle there than on the host.
const SLACK: usize = 1 << 30;

const FIRST_LOG_WORDS: u64 = 1 << 16;

pub struct Gpu {
    pool: Pool<Box<dyn Device>>,
    /// Holds a [`DeviceState`].
    state: Option<Lease<u64>>,
    log: Option<Lease<u64>>,
    log_capacity: u64,
    /// Whether any work was queued since the state was last read.
    is_busy: bool,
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
        Self { pool: Pool::new(device, SLACK), state: None, log: None, log_capacity: 0, is_busy: false }
    }

    pub fn lease(&mut self, bytes: usize) -> Result<Lease<u64>, Error> {
        self.pool.lease(bytes)
    }

    /// Queued work may still use the block, but whatever uses it next is queued later.
    pub fn release(&mut self, lease: Lease<u64>) {
        self.pool.release(lease);
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        self.queue().write(address, bytes)
    }

    pub fn copy(&mut self, to: u64, from: u64, bytes: usize) -> Result<(), Error> {
        self.queue().copy(to, from, bytes)
    }

    /// Fails if a queued kernel faults, since the memory then holds nonsense.
    pub fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Error> {
        let state = self.read_with_state(address, into)?;
        self.check(&state)
    }

    /// Waits for all queued work, and reports its fault.
    pub fn finish(&mut self) -> Result<(), Error> {
        if self.is_busy { self.read(0, &mut []) } else { Ok(()) }
    }

    pub fn launch(&mut self, Launch { kernel, blocks, threads, arguments }: Launch) -> Result<(), Error> {
        if blocks <= 0 {
            return Ok(());
        }
        let blocks = i32::try_from(blocks).map_err(|_| Error::Contract("launched more blocks than a grid holds"))?;
        let state = self.state()?;
        self.queue().launch(kernel, blocks as u32, threads, state, arguments)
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

    fn queue(&mut self) -> &mut dyn Device {
        self.is_busy = true;
        &mut *self.pool.supplier
    }

    fn state(&mut self) -> Result<u64, Error> {
        match &self.state {
            Some(state) => Ok(state.block),
            None => self.reset_state(),
        }
    }

    fn reset_state(&mut self) -> Result<u64, Error> {
        let address = match &mut self.state {
            Some(state) => state.block,
            empty => empty.insert(self.pool.lease(size_of::<DeviceState>())?).block,
        };
        let (log, log_capacity) = self.log.as_ref().map_or((0, 0), |log| (log.block, self.log_capacity));
        let state = DeviceState { fault_order: i64::MAX, log, log_capacity, ..DeviceState::default() };
        self.write(address, bytemuck::bytes_of(&state))?;
        Ok(address)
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
        let (state_address, mut state) = (self.state()?, DeviceState::default());
        self.pool.supplier.read(&mut [(state_address, bytemuck::bytes_of_mut(&mut state)), (address, into)])?;
        self.is_busy = false;
        Ok(state)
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
        [self.state.take(), self.log.take()].into_iter().flatten().for_each(|lease| self.release(lease));
    }
}

impl Supplier for Box<dyn Device> {
    type Block = u64;

    fn obtain(&mut self, capacity: usize, _: usize) -> Result<u64, Error> {
        self.allocate(capacity)
    }

    fn give_up(&mut self, address: u64) {
        self.free(address);
    }
}
