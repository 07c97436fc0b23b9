//! Turns a batch's steps into the driver's calls on its streams, with an event for each wait.

use std::slice;

use cudarc::driver::{result, sys};

use super::graphs::Graphs;
use super::handles::{Draft, Event, Graph, Launch, Node, Outcome, Pinned, Stream};
use super::timer::Timer;
use crate::device::{Action, Batch, STREAMS, Step};

/// Small transfers pass through this much page-locked memory, which lets them be queued like kernels.
const STAGING_BYTES: usize = 8 * Action::LARGEST_WRITE;

pub struct Streams {
    /// Each with the shared memory that its launches ask for.
    pub kernels: Vec<(sys::CUfunction, u32)>,
    streams: Vec<Stream>,
    /// For each stream that may have work, the one that holds the last of it: itself, or one that ran a graph for it.
    tails: [Option<usize>; STREAMS],
    /// One for each position in a batch.
    events: Vec<Event>,
    /// For an order between whole streams.
    link: Event,
    staging: Pinned,
    /// How much of `staging` queued transfers may be using.
    staged: usize,
}

// SAFETY: like the other handles, a kernel serves any thread.
unsafe impl Send for Streams {}

impl Streams {
    pub fn new() -> Outcome<Self> {
        let streams = (0..STREAMS).map(|_| Stream::new()).collect::<Outcome<_>>()?;
        let (link, staging) = (Event::new()?, Pinned::new(STAGING_BYTES)?);
        Ok(Self { kernels: Vec::new(), streams, tails: [None; STREAMS], events: Vec::new(), link, staging, staged: 0 })
    }

    pub fn submit(
        &mut self,
        Batch { first_waits, steps }: &Batch,
        graphs: &mut Graphs,
        timer: Option<&mut Timer>,
    ) -> Outcome {
        let used: Vec<_> = (0..STREAMS).filter(|&stream| steps.iter().any(|step| step.stream == stream)).collect();
        let Some(&lead) = used.first() else { return Ok(()) };
        let timer = timer.and_then(|timer| timer.takes(steps).then_some(timer));
        if timer.is_none()
            && let Some((graph, held)) = graphs.find(steps, || self.graph_of(steps).ok())
        {
            for (position, (old, new)) in held.iter_mut().zip(steps).enumerate().filter(|(_, (old, new))| old != new) {
                self.as_launch(new).map_or(Ok(()), |launch| graph.amend(position, &launch))?;
                old.clone_from(new);
            }
            self.gather(lead, used.iter().copied().chain(first_waits.iter().map(|wait| wait.1)))?;
            used.iter().for_each(|&stream| self.tails[stream] = Some(lead));
            return self.streams[lead].replay(graph);
        }
        for &stream in &used {
            let others = first_waits.iter().filter(|wait| wait.0 == stream).map(|wait| wait.1);
            self.gather(stream, others.chain([stream]))?;
        }
        used.iter().for_each(|&stream| self.tails[stream] = Some(stream));
        self.issue(steps, timer)
    }

    pub fn start_timer(&self) -> Outcome<Timer> {
        Timer::start(&self.streams[0])
    }

    /// Waits for every stream, and then for the pieces, none of which is larger than [`Action::LARGEST_WRITE`].
    pub fn read(&mut self, pieces: &mut [&mut (u64, &mut [u8])]) -> Outcome {
        self.make_room(pieces.iter().map(|piece| room_for(piece.1)).sum())?;
        let lead = self.tails.into_iter().flatten().min().unwrap_or(0);
        self.gather(lead, 0..STREAMS)?;
        let rooms: Vec<_> = pieces.iter().map(|piece| self.stage(piece.1)).collect();
        for ((address, into), &room) in pieces.iter().map(|piece| &**piece).zip(&rooms) {
            // SAFETY: the room is this piece's own until after the wait.
            unsafe { self.streams[lead].fetch(room, *address, into.len()) }?;
        }
        self.streams[lead].wait()?;
        (self.tails, self.staged) = ([None; STREAMS], 0);
        for (piece, room) in pieces.iter_mut().zip(rooms) {
            // SAFETY: the piece has arrived.
            piece.1.copy_from_slice(unsafe { slice::from_raw_parts(room, piece.1.len()) });
        }
        Ok(())
    }

    /// Makes `waiter` follow all that the others have been given.
    fn gather(&self, waiter: usize, others: impl Iterator<Item = usize>) -> Outcome {
        let mut is_tail = [false; STREAMS];
        others.filter_map(|other| self.tails[other]).for_each(|tail| is_tail[tail] = true);
        (0..STREAMS).filter(|&tail| is_tail[tail] && tail != waiter).try_for_each(|tail| {
            self.streams[tail].record(&self.link)?;
            self.streams[waiter].follow(&self.link)
        })
    }

    fn graph_of(&self, steps: &[Step]) -> Outcome<Graph> {
        let (draft, mut nodes) = (Draft::new()?, Vec::<Option<Node>>::new());
        let mut to_follow: [Vec<Node>; STREAMS] = Default::default();
        for step in steps {
            let after = &mut to_follow[step.stream];
            let node = match step.action {
                Action::Copy { to, from, bytes } => Some(draft.copy(to, from, bytes, after)?),
                Action::Wait(position) => {
                    after.extend(nodes[position].filter(|node| !after.contains(node)));
                    None
                }
                _ => self.as_launch(step).map(|launch| draft.launch(&launch, after)).transpose()?,
            };
            node.into_iter().for_each(|node| *after = vec![node]);
            nodes.push(node);
        }
        draft.finish(nodes)
    }

    fn issue(&mut self, steps: &[Step], mut timer: Option<&mut Timer>) -> Outcome {
        let is_awaited = self.provide_events(steps)?;
        for (at, step) in steps.iter().enumerate() {
            let mut write = None;
            if let Action::Write { to, bytes } = &step.action {
                self.make_room(room_for(bytes))?;
                write = Some((*to, self.stage(bytes), bytes));
            }
            let issue = || {
                if let Some((to, room, bytes)) = write {
                    // SAFETY: the room is this write's own until every stream has been waited for.
                    unsafe {
                        room.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                        self.streams[step.stream].send(to, room, bytes.len())?;
                    }
                }
                self.perform(step, is_awaited[at].then_some(at))
            };
            match &mut timer {
                Some(timer) => timer.around(step, &self.streams[step.stream], issue),
                None => issue(),
            }?;
        }
        Ok(())
    }

    /// Says which steps need theirs.
    fn provide_events(&mut self, steps: &[Step]) -> Outcome<Vec<bool>> {
        let mut is_awaited = vec![false; steps.len()];
        for step in steps {
            if let Action::Wait(position) = step.action {
                is_awaited[position] = true;
                while self.events.len() <= position {
                    self.events.push(Event::new()?);
                }
            }
        }
        Ok(is_awaited)
    }

    /// All of a step that needs no staging, and then its event.
    fn perform(&self, step: &Step, event: Option<usize>) -> Outcome {
        let stream = &self.streams[step.stream];
        match &step.action {
            Action::Launch { .. } => self.as_launch(step).map_or(Ok(()), |launch| stream.launch(&launch))?,
            // SAFETY: no host memory is involved, and the driver checks the addresses.
            &Action::Copy { to, from, bytes } => unsafe { result::memcpy_dtod_async(to, from, bytes, stream.0) }?,
            Action::Wait(position) => stream.follow(&self.events[*position])?,
            Action::Write { .. } => {}
        }
        event.map_or(Ok(()), |event| stream.record(&self.events[event]))
    }

    fn as_launch<'a>(&self, step: &'a Step) -> Option<Launch<'a>> {
        let &Action::Launch { kernel, blocks, threads, ref words } = &step.action else { return None };
        let (kernel, shared_bytes) = self.kernels[kernel];
        Some(Launch { kernel, blocks, threads, shared_bytes, words })
    }

    fn make_room(&mut self, bytes: usize) -> Outcome {
        if self.staged + bytes > STAGING_BYTES {
            self.streams.iter().try_for_each(Stream::wait)?;
            self.staged = 0;
        }
        Ok(())
    }

    fn stage(&mut self, bytes: &[u8]) -> *mut u8 {
        let start = self.staged;
        self.staged += room_for(bytes);
        assert!(self.staged <= STAGING_BYTES, "room was made");
        self.staging.0.wrapping_add(start)
    }
}

fn room_for(bytes: &[u8]) -> usize {
    bytes.len().next_multiple_of(64)
}
