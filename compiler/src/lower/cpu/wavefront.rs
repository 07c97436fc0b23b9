//! Several steps of a repeated stencil in one pass over memory, with the same arrays and the same arithmetic.
//!
//! Each thread takes a band of rows, which loses the stencil's reach at both ends in each step. A second phase fills
//! the wedges between bands. Within a band, each step trails the one before it by the reach, so its rows are in cache.

use itertools::Itertools;

use crate::ir::{Repeat, Value};
use crate::lir::{Access, Expr, Intrinsic, Stmt, Var};
use crate::lower::Lowering;
use crate::lower::code::{INDEX, Range};
use crate::lower::kernel::Launch;
use crate::lower::place::Place;
use crate::lower::sinks::Store;
use crate::mapping::{Split, Stencil};

/// The rows in use at once stay within the second-level cache of most processors, or else a core's share of the third.
const CACHE_BYTES: [usize; 2] = [448 << 10, 3 << 20];

/// Short rows advance several at a time, to repay the bookkeeping.
const STRIDE_BYTES: usize = 8 << 10;

const MOST_STEPS: usize = 32;
const FAR_STEPS: usize = 6;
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
    pub fn wavefront(&mut self, repeat: &'a Repeat, results: &[Value]) -> bool {
        let Some(stencil) = self.kernel.is_none().then(|| Stencil::find(repeat, self.values)).flatten() else {
            return false;
        };
        let (node, parallel) = (stencil.node, stencil.parallel);
        let launch = Launch { node, parallel, mapping: &self.mappings[&parallel.index] };
        if !matches!(launch.mapping.split, Split::Waves) {
            return false;
        }
        let rings = stencil.fields.iter().zip(&parallel.sinks).map(|(field, sink)| {
            let mut ring = field.ring().map(|at| self.arrays[&repeat.initial[at]].var).collect_vec();
            if field.spare.is_none() {
                ring.push(self.allocate("spare", ring[0].ty.element(), self.get_all(&sink.shape)).var);
            }
            ring
        });
        let (rings, count) = (rings.collect_vec(), self.get(repeat.count));
        self.when(Expr::from(0).less(count.clone()), |this| {
            this.nodes(stencil.preamble.iter().copied());
            this.passes(launch, repeat, &stencil, &rings);
        });
        for (field, ring) in stencil.fields.iter().zip(rings) {
            let mut last = self.turned(&ring, count.clone()).into_iter().map(Place::owned);
            self.arrays.extend(field.ring().map(|at| results[at]).zip(&mut last));
            last.for_each(|spare| self.release(&spare));
        }
        true
    }

    fn passes(&mut self, launch: Launch<'a>, repeat: &Repeat, stencil: &Stencil, rings: &[Vec<Var>]) {
        let (count, rows) = (self.get(repeat.count), self.get(launch.parallel.extent));
        let buffers = self.open_operands(launch, |array| !repeat.state.contains(&array));
        let open = |ring: &Vec<Var>| ring.iter().map(|&buffer| self.open(buffer, false, Access::Update)).collect();
        let rings: Vec<Vec<_>> = rings.iter().map(open).collect();
        let bytes = |array: Value| self.cells(&self.values[array].shape[1..]) * self.values[array].element.bytes();
        let row_bytes = launch.node.outputs().fold(Expr::from(0), |sum, array| sum + bytes(array));
        let row_bytes = self.atom("row_bytes", row_bytes.max(1.into()));
        let arrays = rings.iter().map(Vec::len).max().unwrap_or(1);
        let [near, far] =
            CACHE_BYTES.map(|bytes| Expr::from(bytes / arrays / stencil.reach.max(1)) / row_bytes.clone() - 2);
        // The planes of a volume outgrow the nearer cache. They are also few, and each thread needs bands of its own.
        let threads = Expr::intrinsic(INDEX, Intrinsic::Threads, Vec::new());
        let far = match launch.mapping.is_native_cpu() {
            true => far.min(rows.clone() / (threads * (16 * stencil.reach.max(1)))).min(FAR_STEPS.into()),
            false => 1.into(),
        };
        let deepest = near.max(far).min(MOST_STEPS.into()).max(1.into());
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
                    this.write_kernel(launch, "", None, |this, chunk| this.band(repeat, stencil, &rings, pass, chunk));
                this.run(written, bands - is_wedge);
            });
        });
        self.arrays.extend(buffers);
    }

    fn band(&mut self, repeat: &Repeat, stencil: &Stencil, rings: &[Vec<Var>], pass: Pass, chunk: Expr) {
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
                    for ((field, ring), sink) in stencil.fields.iter().zip(rings).zip(&parallel.sinks) {
                        let mut places = this.turned(ring, step.into()).into_iter().map(Place::whole).collect_vec();
                        this.stores.insert(sink.id, Store::new(sink, places.split_off(ring.len() - 1)));
                        this.arrays.extend(field.ring().map(|at| repeat.state[at]).zip(places));
                    }
                    this.iterate(parallel, start, end, usize::MAX);
                });
            });
        });
    }

    /// The arrays after so many steps, each of which makes the oldest the newest.
    fn turned(&mut self, ring: &[Var], steps: Expr) -> Vec<Var> {
        let (turned, turns) =
            (ring.iter().map(|&array| self.declare("field", array.into())).collect_vec(), steps % ring.len());
        for turn in 1..ring.len() {
            self.when(turns.clone().equals(turn.into()), |this| {
                turned
                    .iter()
                    .cycle()
                    .skip(turn)
                    .zip(ring)
                    .for_each(|(&place, &array)| this.assign(place, array.into()));
            });
        }
        turned
    }
}
