//! Gathers the GPU's work into batches, and makes streams wait for each other where they use the same memory.
//!
//! The order comes from blocks and not from arrays, so it holds across branches and rounds, and when a block is reused.

use std::sync::Arc;

use slab::Slab;

use crate::device::{Action, Batch, STREAMS, Step};
use crate::{Device, Error, SharedContext};

/// A batch of this many steps ends where its first kernel meets the same memory again. Batches then hold whole rounds
/// of a loop, and so repeat, which makes them cheaper to submit.
const ENOUGH_STEPS: usize = 32;
const MOST_STEPS: usize = 128;

/// Some device memory.
#[derive(Clone, Copy, PartialEq)]
pub struct Block {
    pub address: u64,
    /// Rises with age, for as long as no block is freed.
    pub key: usize,
}

/// For each stream, the number of a step. Steps count from 1, across batches.
type Marks = [usize; STREAMS];

#[derive(Default)]
struct History {
    written: Marks,
    used: Marks,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Use {
    pub block: Block,
    pub writes: bool,
}

pub struct Queue {
    pub device: Box<dyn Device>,
    /// How many streams to use.
    pub streams: usize,
    /// That of the current node. Without one, each step goes where it waits least.
    pub stream: Option<usize>,
    /// The last step of each stream.
    tails: Marks,
    batch: Batch,
    /// The kernel and the blocks of the batch's first step.
    opening: (Option<usize>, Vec<Use>),
    /// How many steps came before the batch, and how many of those are known to have ended.
    submitted: usize,
    ended: usize,
    /// What each stream has waited for.
    awaited: [Marks; STREAMS],
    histories: Slab<History>,
    /// A failure that could not be reported when it was met.
    failure: Option<Error>,
}

impl Queue {
    pub fn new(device: Box<dyn Device>) -> Self {
        let (tails, batch, opening, awaited, histories) = Default::default();
        Self {
            device,
            streams: STREAMS,
            stream: None,
            tails,
            batch,
            opening,
            submitted: 0,
            ended: 0,
            awaited,
            histories,
            failure: None,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.ended < self.submitted + self.batch.steps.len()
    }

    pub fn shared_context(&self) -> Option<Arc<dyn SharedContext>> {
        self.device.shared_context()
    }

    pub fn allocate(&mut self, bytes: usize) -> Result<u64, Error> {
        self.device.allocate(bytes)
    }

    pub fn free(&mut self, address: u64) {
        self.failure = self.flush().err();
        self.device.free(address);
    }

    pub fn track(&mut self, address: u64) -> Block {
        Block { address, key: self.histories.insert(History::default()) }
    }

    pub fn forget(&mut self, block: Block) {
        self.histories.remove(block.key);
    }

    /// Whether a write to it now might have to wait for another stream.
    pub fn is_contended(&self, block: Block) -> bool {
        let used = self.histories[block.key].used;
        match self.stream {
            Some(stream) => self.not_awaited(stream, used).next().is_some(),
            None => self.streams > 1 && used.iter().any(|&step| step > self.ended),
        }
    }

    pub fn push(&mut self, action: Action, uses: &[Use]) -> Result<(), Error> {
        if self.ends_before(&action, uses) {
            self.flush()?;
        }
        if self.batch.steps.is_empty() {
            self.opening = (action.kernel(), uses.into());
        }
        let mut needed = Marks::default();
        for Use { block, writes } in uses {
            let history = &self.histories[block.key];
            let conflicts = if *writes { &history.used } else { &history.written };
            needed.iter_mut().zip(conflicts).for_each(|(needed, &step)| *needed = step.max(*needed));
        }
        let stream = self.stream.unwrap_or_else(|| self.least_delayed(needed));
        for (other, step) in self.not_awaited(stream, needed) {
            match step.checked_sub(self.submitted + 1) {
                Some(position) => self.batch.steps.push(Step { stream, action: Action::Wait(position) }),
                None => self.batch.first_waits.push((stream, other)),
            }
            self.awaited[stream][other] = step.max(self.submitted);
        }
        self.batch.steps.push(Step { stream, action });

        let number = self.submitted + self.batch.steps.len();
        self.tails[stream] = number;
        for Use { block, writes } in uses {
            let history = &mut self.histories[block.key];
            if *writes {
                *history = History::default();
                history.written[stream] = number;
            }
            history.used[stream] = number;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        let mut outcome = self.failure.take().map_or(Ok(()), Err);
        if !self.batch.steps.is_empty() {
            outcome = outcome.and_then(|()| self.device.submit(&self.batch));
            self.submitted += self.batch.steps.len();
            self.batch.steps.clear();
            self.batch.first_waits.clear();
        }
        outcome
    }

    /// Queued work goes on meanwhile, unless it uses the block.
    pub fn upload(&mut self, block: Block, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.flush()?;
        if self.histories[block.key].used.iter().any(|&step| step > self.ended) {
            self.device.read(&mut [])?;
        }
        self.device.upload(block.address + offset as u64, bytes)
    }

    pub fn read(&mut self, pieces: &mut [(u64, &mut [u8])]) -> Result<(), Error> {
        self.flush()?;
        self.device.read(pieces)?;
        self.ended = self.submitted;
        Ok(())
    }

    /// The stream of the last step that is needed, or else the one with the oldest work.
    fn least_delayed(&self, needed: Marks) -> usize {
        let last_needed = (0..self.streams).filter(|&stream| needed[stream] > self.ended).max_by_key(|&at| needed[at]);
        last_needed.or((0..self.streams).min_by_key(|&stream| self.tails[stream].max(self.ended))).unwrap_or(0)
    }

    /// Those of the steps that a stream does not yet follow, each with its own stream.
    fn not_awaited(&self, stream: usize, steps: Marks) -> impl Iterator<Item = (usize, usize)> + use<> {
        let (awaited, ended) = (self.awaited[stream], self.ended);
        steps.into_iter().enumerate().filter(move |&(other, step)| other != stream && step > awaited[other].max(ended))
    }

    fn ends_before(&self, next: &Action, uses: &[Use]) -> bool {
        let is_write = |action: &Action| matches!(action, Action::Write { .. });
        match self.batch.steps.len() {
            // No graph can hold a write, so writes keep to batches of their own.
            _ if self.batch.steps.last().is_some_and(|last| is_write(&last.action) != is_write(next)) => true,
            0..ENOUGH_STEPS => false,
            ENOUGH_STEPS..MOST_STEPS => next.kernel() == self.opening.0 && uses == self.opening.1,
            _ => true,
        }
    }
}
