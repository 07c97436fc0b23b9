//! Moves large arrays on streams of their own, beside any kernels.
//!
//! The GPU reaches only page-locked memory, and one thread fills that far more slowly than the bus empties it. So
//! several threads each take a part of the array, and copy one piece of it while the piece before crosses the bus.

use std::num::NonZeroUsize;
use std::{panic, slice, thread};

use super::handles::{Context, Outcome, Pinned, Stream};

const PIECE_BYTES: usize = 1 << 20;

/// Locking a lane's memory takes as long as the driver needs to move about this much by itself.
const BYTES_PER_LANE: usize = 16 << 20;
const MOST_LANES: usize = 12;

pub struct Transfers {
    /// For what is too small to repay a lane.
    stream: Stream,
    lanes: Vec<Lane>,
}

/// One thread's two rooms for a piece, each with the stream that serves it.
struct Lane([(Pinned, Stream); 2]);

impl Transfers {
    pub fn new() -> Outcome<Self> {
        Ok(Self { stream: Stream::new()?, lanes: Vec::new() })
    }

    pub fn upload(&mut self, context: &Context, to: u64, from: &[u8]) -> Outcome {
        let Some(share) = self.share(from.len()) else {
            // SAFETY: the bytes outlive the wait.
            return unsafe { self.stream.send(to, from.as_ptr(), from.len()) }.and(self.stream.wait());
        };
        self.in_lanes(context, from.chunks(share).zip((to..).step_by(share)), Lane::upload)
    }

    pub fn download(&mut self, context: &Context, to: &mut [u8], from: u64) -> Outcome {
        let Some(share) = self.share(to.len()) else {
            // SAFETY: the room outlives the wait.
            return unsafe { self.stream.fetch(to.as_mut_ptr(), from, to.len()) }.and(self.stream.wait());
        };
        self.in_lanes(context, to.chunks_mut(share).zip((from..).step_by(share)), Lane::download)
    }

    /// The bytes for each lane, if there is to be any. Where the system will lock no more memory, there are fewer.
    fn share(&mut self, bytes: usize) -> Option<usize> {
        let repaid = Some(bytes / BYTES_PER_LANE).filter(|&lanes| lanes > 0)?;
        let wanted = repaid.min(MOST_LANES).min(thread::available_parallelism().map_or(1, NonZeroUsize::get));
        self.lanes.extend((self.lanes.len()..wanted).map_while(|_| Lane::new().ok()));
        (!self.lanes.is_empty()).then(|| bytes.div_ceil(self.lanes.len()).next_multiple_of(PIECE_BYTES))
    }

    fn in_lanes<Part: Send>(
        &mut self,
        context: &Context,
        parts: impl Iterator<Item = (Part, u64)>,
        work: fn(&mut Lane, Part, u64) -> Outcome,
    ) -> Outcome {
        thread::scope(|scope| {
            let workers = self.lanes.iter_mut().zip(parts).map(|(lane, (part, address))| {
                scope.spawn(move || context.enter().and_then(|()| work(lane, part, address)).and(lane.wait()))
            });
            let workers: Vec<_> = workers.collect();
            workers.into_iter().try_for_each(|worker| worker.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
        })
    }
}

impl Lane {
    fn new() -> Outcome<Self> {
        let room = || Ok((Pinned::new(PIECE_BYTES)?, Stream::new()?));
        Ok(Self([room()?, room()?]))
    }

    fn wait(&self) -> Outcome {
        self.0[0].1.wait().and(self.0[1].1.wait())
    }

    fn upload(&mut self, from: &[u8], to: u64) -> Outcome {
        for (number, piece) in from.chunks(PIECE_BYTES).enumerate() {
            let (room, stream) = &self.0[number % 2];
            stream.wait()?;
            // SAFETY: the room holds a piece, and is filled again only after the next wait.
            unsafe {
                room.0.copy_from_nonoverlapping(piece.as_ptr(), piece.len());
                stream.send(to + (number * PIECE_BYTES) as u64, room.0, piece.len())?;
            }
        }
        Ok(())
    }

    fn download(&mut self, to: &mut [u8], from: u64) -> Outcome {
        let length = to.len();
        let fetch = |number: usize| {
            let ((room, stream), start) = (&self.0[number % 2], number * PIECE_BYTES);
            match length.saturating_sub(start).min(PIECE_BYTES) {
                0 => Ok(()),
                // SAFETY: the room holds a piece, and what it held before has been copied out.
                bytes => unsafe { stream.fetch(room.0, from + start as u64, bytes) },
            }
        };
        fetch(0)?;
        for (number, piece) in to.chunks_mut(PIECE_BYTES).enumerate() {
            let (room, stream) = &self.0[number % 2];
            fetch(number + 1)?;
            stream.wait()?;
            // SAFETY: the piece has arrived.
            piece.copy_from_slice(unsafe { slice::from_raw_parts(room.0, piece.len()) });
        }
        Ok(())
    }
}
