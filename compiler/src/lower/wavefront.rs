//! Several steps of a repeated stencil in one pass over memory, with the same two arrays and the same arithmetic.
//!
//! Each thread takes a band of rows, which loses the stencil's reach at both ends in each step. A second phase fills
//! the wedges between bands. Within a band, each step trails the one before it by the reach, so its rows are in cache.

use itertools::Itertools;

use super::Lowering;
use super::code::{INDEX, Range};
use super::kernel::Launch;
use super::place::Place;
use super::sinks::Store;
use crate::ir::{BinaryOp, Repeat, Value};
use crate::lir::{Access, Expr, Stmt, Var};
use crate::mapping::{Split, Stencil};

/// The rows in use at once stay within the second-level cache of most processors.
const CACHE_BYTES: usize = 448 << 10;

/// Short rows advance several at a time, to repay the bookkeeping.
const STRIDE_BYTES: usize = 8 << 10;

const MOST_STEPS: usize = 32;
const MOST_BANDS: usize = 256;

/// A band is at least this large, to repay handing it to a thread.
const BAND_BYTES: usize = 128 << 10;

/// The sizes of one pass, in rows, and which of its two phases is running.
struct Pass {
    first_step: Expr,
    steps: Expr,
    stride: Expr,
    band: Expr,
    bands: Expr,
    is_wedge: Expr,
}

impl<'a> Lowering<'a> {
    /// Lowers a sequential loop on the host if it is a stencil for the CPU, and says whether it was.
    pub(super) fn wavefront(&mut self, repeat: &'a Repeat, results: &[Value]) -> bool {
        let Some(stencil) = self.kernel.is_none().then(|| Stencil::find(repeat, self.values)).flatten() else {
            return false;
        };
        let (node, parallel) = (stencil.node, stencil.parallel);
        let launch = Launch { node, parallel, mapping: &self.mappings[&parallel.index] };
        if !matches!(launch.mapping.split, Split::Chunks) {
            return false;
        }
        let pairs = stencil.fields.iter().zip(&parallel.sinks).map(|(field, sink)| {
            let current = self.arrays[&repeat.initial[field.current]].clone();
            let spare = match field.spare {
                Some(spare) => self.arrays[&repeat.initial[spare]].clone(),
                None => self.allocate("spare", current.element(), self.get_all(&sink.shape)),
            };
            [current.var, spare.var]
        });
        let (pairs, count) = (pairs.collect_vec(), self.get(repeat.count));
        self.when(Expr::from(0).less(count.clone()), |this| {
            this.nodes(stencil.preamble.iter().copied());
            this.passes(launch, repeat, &stencil, &pairs);
        });
        for (field, pair) in stencil.fields.iter().zip(pairs) {
            let [current, spare] = self.by_parity(pair, count.clone()).map(Place::owned);
            self.arrays.insert(results[field.current], current);
            match field.spare {
                Some(at) => _ = self.arrays.insert(results[at], spare),
                None => self.release(&spare),
            }
        }
        true
    }

    fn passes(&mut self, launch: Launch<'a>, repeat: &Repeat, stencil: &Stencil, pairs: &[[Var; 2]]) {
        let (count, rows) = (self.get(repeat.count), self.get(launch.parallel.extent));
        let buffers = self.open_operands(launch, |array| !repeat.state.contains(&array));
        let pairs = pairs.iter().map(|pair| pair.map(|buffer| self.open(buffer, false, Access::Update))).collect_vec();
        let bytes = |array: Value| self.cells(&self.values[array].shape[1..]) * self.values[array].element.bytes();
        let row_bytes = launch.node.outputs().fold(Expr::from(0), |sum, array| sum + bytes(array));
        let row_bytes = self.atom("row_bytes", row_bytes.max(1.into()));
        let fitting = Expr::from(CACHE_BYTES / 2 / stencil.reach.max(1)) / row_bytes.clone() - 2;
        let deepest = fitting.min(MOST_STEPS.into()).max(1.into());
        let passes = self.atom("passes", count.clone().div_ceil(deepest));
        let depth = self.atom("steps_per_pass", count.clone().div_ceil(passes));
        let stride = self.atom("stride", (Expr::from(STRIDE_BYTES) / row_bytes.clone()).max(1.into()));
        let band = (rows.clone() / MOST_BANDS)
            .max(Expr::from(BAND_BYTES) / row_bytes)
            .max(depth.clone() * (8 * stencil.reach));
        let band = self.atom("band", band.max(1.into()));
        let bands = self.atom("bands", (rows / band.clone()).max(1.into()));
        self.each("step", Range::new(0, count.clone()).by(depth.clone()), |this, first_step| {
            let steps = this.atom("steps", (count - first_step.clone()).min(depth));
            this.each("phase", Range::new(0, 2), |this, is_wedge| {
                let pass = Pass { first_step, steps, stride, band, bands: bands.clone(), is_wedge: is_wedge.clone() };
                let written =
                    this.write_kernel(launch, "", None, |this, chunk| this.band(repeat, stencil, &pairs, pass, chunk));
                this.run(written, bands - is_wedge);
            });
        });
        self.arrays.extend(buffers);
    }

    fn band(&mut self, repeat: &Repeat, stencil: &Stencil, pairs: &[[Var; 2]], pass: Pass, chunk: Expr) {
        let (parallel, reach) = (self.kernel().outermost, stencil.reach);
        self.kernel.iter_mut().for_each(|kernel| kernel.is_cached = true);
        let is_wedge = self.atom("is_wedge", pass.is_wedge.clone().equals(1.into()));
        let is_last = self.atom("is_last", (chunk.clone() + 1).equals(pass.bands));
        let top = self.atom("top", (chunk.clone() + pass.is_wedge) * pass.band.clone());
        let bottom =
            self.atom("bottom", is_last.clone().select(self.get(parallel.extent), (chunk.clone() + 1) * pass.band));
        // How fast each end moves inwards. The ends of the whole array stay where they are.
        let mut inwards = |stays: Expr| {
            self.atom(
                "inwards",
                is_wedge.clone().select(Expr::integer(-(reach as i64)), stays.select(0.into(), reach.into())),
            )
        };
        let (top_rate, bottom_rate) = (inwards(chunk.equals(0.into())), inwards(is_last));
        let fronts = Range::new(top.clone(), bottom.clone() + pass.steps.clone() * (2 * reach)).by(pass.stride.clone());
        self.each("front", fronts, |this, front| {
            this.each("later", Range::new(0, pass.steps), |this, later| {
                let trailing = this.atom("trailing", front - later.clone() * reach);
                let start = this.atom("start", trailing.clone().max(top + later.clone() * top_rate));
                let end = this.atom("end", (trailing + pass.stride).min(bottom - later.clone() * bottom_rate));
                let step = this.var("step", INDEX);
                this.push(Stmt::Let(step, pass.first_step + later));
                this.scalars.insert(repeat.index, step.into());
                this.when(start.clone().less(end.clone()), |this| {
                    for ((field, &pair), sink) in stencil.fields.iter().zip(pairs).zip(&parallel.sinks) {
                        let [from, to] = this.by_parity(pair, step.into()).map(Place::whole);
                        this.arrays.insert(repeat.state[field.current], from);
                        this.stores.insert(sink.id, Store::new(sink, vec![to]));
                    }
                    this.iterate(parallel, start, end, usize::MAX);
                });
            });
        });
    }

    /// The two, swapped if `step` is odd.
    fn by_parity(&mut self, [first, second]: [Var; 2], step: Expr) -> [Var; 2] {
        let (current, next) = (self.declare("current", first.into()), self.declare("next", second.into()));
        self.when(step.binary(BinaryOp::And, 1.into()).equals(1.into()), |this| {
            this.assign(current, second.into());
            this.assign(next, first.into());
        });
        [current, next]
    }
}
