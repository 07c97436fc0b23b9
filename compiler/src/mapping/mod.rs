//! Decides how each scheduled loop meets the hardware. Lowering obeys, and works out only what depends on run-time sizes.

mod batches;
mod blocks;
mod exits;
mod feeds;
mod gathers;
mod lanes;
mod lookahead;
mod patches;
mod product_tile;
mod products;
mod quotients;
mod rows;
mod sorts;
mod spread;
mod stages;
mod stencil;
mod storage;
mod team_arrays;
mod teams;
mod warps;
mod waves;
mod work;

pub use batches::Batch;
pub use blocks::{Blocks, CHAINED_ROWS, Home, THREADS, WARP};
pub use exits::Exit;
pub use feeds::{BLOCK_ADDS, Feed, Feeds};
pub use gathers::Gathers;
pub use lanes::{Lanes, PRIVATE_CELLS, has_large_rows, rows_suit_lanes};
pub use lookahead::Lookahead;
pub use patches::{Inland, MARGIN, Neighbourhood, Patches, Sweep, WARPS};
pub use product_tile::{ProductTile, product_batch};
pub use products::{COLUMN, DEPTH, MOST_DEPTH, Product, ROW, STEP, Side, Stream, Term, Tiling, needed};
pub use quotients::Quotients;
pub use rows::StagedRows;
use rustc_hash::FxHashMap;
pub use sorts::{Radix, Sort};
pub use spread::{Spread, Spreads};
pub use stages::Stages;
pub use stencil::Stencil;
pub use storage::{Bound, PADDED_LANES, capacity, padded_length};
pub use team_arrays::{is_long_state, most_cells};
pub use teams::shares_arrays;
pub use warps::{
    LEAST_QUARTERED, OWN_TRIPS, QUARTER, QUARTERED_TRIPS, can_help, crowded_sinks, is_uneven, needs_order,
};
pub use waves::{Stage, Waves};
pub use work::{UNKNOWN_TRIPS, Work, is_brief};

use crate::ir::{Block, Loop, Node, Op, Repeat, Role, Value, Values};
use crate::target::{Cpu, Gpu};

/// What runs a kernel.
#[derive(Clone, Copy, PartialEq)]
pub enum Processor {
    Simd(Cpu),
    /// Threads with neither lanes nor arrays on the stack, as on the JVM.
    Plain,
    Gpu(Gpu),
}

pub struct Mapping {
    pub processor: Processor,
    /// On a GPU, the one that the scheduler has given it.
    pub stream: Option<usize>,
    pub split: Split,
    /// The loops that run in SIMD lanes, by their index.
    pub lanes: FxHashMap<Value, Lanes>,
    pub lookahead: Option<Lookahead>,
    pub gathers: Gathers,
    pub quotients: Quotients,
    /// How many times faster the lanes are expected to make it.
    pub speedup: f64,
    /// Why no loop runs in lanes, on a processor that has them.
    pub refusal: Option<String>,
}

/// How the outermost loop is shared out.
pub enum Split {
    /// One thread runs it all.
    Whole,
    Chunks,
    /// Together with the sequential loop around it, in bands of rows.
    Waves,
    Blocks(Box<Blocks>),
    Product(Tiling),
    /// Together with the sequential loop around it.
    Patches(Patches),
}

/// Operations below which a loop of constant size stays on one CPU thread.
const WHOLE_WORK: f64 = 40_000.0;

/// Operations that take a second or so, and those of a loop with rows enough for many such chunks.
const BRIEF_STEPS: f64 = 2e9;
const BRIEF_SHARED_STEPS: f64 = 3e10;
const MANY_ROWS: i128 = 4096;

/// More cells could not stay in a GPU thread's registers, and NVRTC takes seconds over each loop that names them.
const MOST_UNROLLED: usize = 256;

pub fn map(node: &Node, parallel: &Loop, values: &Values, processor: Processor) -> Mapping {
    let feeds = Feeds::of(&parallel.body.nodes);
    let is_chained = matches!(processor, Processor::Gpu(_)) && values[parallel.index].role == Role::Chained;
    let split = match processor {
        _ if feeds.all.iter().any(|feed| feed.is_running) && !is_chained => Split::Whole,
        Processor::Gpu(gpu) => match Product::find(node, values).and_then(|found| Tiling::plan(&found, values, gpu)) {
            Some(tiling) => Split::Product(tiling),
            None => Split::Blocks(Box::new(Blocks::plan(node, parallel, values, gpu))),
        },
        _ if is_for_one_thread(node, values) => Split::Whole,
        _ => Split::Chunks,
    };
    let mut mapping = Mapping {
        processor,
        stream: None,
        split,
        lanes: FxHashMap::default(),
        lookahead: None,
        gathers: Gathers::default(),
        quotients: if matches!(processor, Processor::Gpu(_)) {
            Quotients::of(node, values)
        } else {
            Quotients::default()
        },
        speedup: 1.0,
        refusal: None,
    };
    if let Processor::Simd(cpu) = processor {
        lanes::plan(node, parallel, values, cpu, &mut mapping);
        if mapping.is_native_cpu() {
            mapping.gathers = Gathers::of(node, values);
            mapping.quotients = Quotients::in_lanes(node, values);
            mapping.lookahead = Lookahead::plan(node, parallel, values, &mapping.lanes);
        }
    }
    mapping
}

/// Changes the mappings of the loops that are the steps of a stencil.
pub fn map_steps(program: &Block, values: &Values, mappings: &mut FxHashMap<Value, Mapping>) {
    program.walk(&mut |node| {
        let Op::Repeat(repeat) = &node.op else { return };
        if let Some(sweep) = Sweep::find(repeat, values).filter(Sweep::is_whole)
            && let Some(mapping) = mappings.get_mut(&sweep.stencil.parallel.index).filter(|mapping| mapping.on_gpu())
        {
            mapping.split = Split::Patches(sweep.patches);
        } else if let Some(waves) = Waves::find(repeat, values).filter(|waves| waves.is_light(values)) {
            let index = |node: &Node| node.as_loop().map(|parallel| parallel.index);
            let mapping = |node: &Node| mappings.get(&index(node)?);
            let is_shared = |(node, _)| mapping(node).is_some_and(|mapping| matches!(mapping.split, Split::Chunks));
            if waves.passes().any(is_shared) && waves.loops().all(|node| mapping(node).is_some_and(|own| !own.on_gpu()))
            {
                for index in waves.loops().filter_map(index) {
                    mappings.entry(index).and_modify(|mapping| mapping.split = Split::Waves);
                }
            }
        }
    });
}

/// Whether a loop is too small to share out among a CPU's threads.
pub fn is_for_one_thread(node: &Node, values: &Values) -> bool {
    Work::fixed(node, values).is_some_and(|work| work < WHOLE_WORK)
}

impl Mapping {
    /// Whether it becomes C++ for the CPU, which can count the threads, prefetch and store past the cache.
    pub fn is_native_cpu(&self) -> bool {
        matches!(self.processor, Processor::Simd(cpu) if !cpu.on_jvm)
    }

    pub fn on_gpu(&self) -> bool {
        matches!(self.processor, Processor::Gpu(_))
    }

    /// Whether the inputs' sizes bound the time that one chunk of its loop takes.
    pub fn has_brief_chunks(&self, node: &Node, parallel: &Loop, values: &Values) -> bool {
        let has_many = matches!(self.split, Split::Chunks) && values.estimate(parallel.extent) >= Some(MANY_ROWS);
        work::most_steps(node, values) <= if has_many { BRIEF_SHARED_STEPS } else { BRIEF_STEPS }
    }

    /// The most bytes of one local array that are kept on the stack.
    pub fn stack_bytes(&self) -> usize {
        match self.processor {
            Processor::Simd(_) => 64 << 10,
            Processor::Plain => 0,
            Processor::Gpu(_) => 1 << 10,
        }
    }

    /// How many rounds of a loop to write out: all of them if that is little code. On a GPU, several rounds of a long
    /// loop keep more loads in flight.
    pub fn unroll(&self, trips: Option<usize>, body: &Block, values: &Values) -> Option<usize> {
        let (size, on_gpu) = (unrolled_size(body, values)?, self.on_gpu());
        let is_innermost = body.nodes.iter().all(|node| node.blocks().is_empty());
        let limit = if on_gpu && is_innermost {
            2048
        } else if on_gpu {
            768
        } else {
            128
        };
        let whole = trips.filter(|&trips| trips <= MOST_UNROLLED && size.saturating_mul(trips) <= limit);
        whole.or([8, 4].into_iter().find(|rounds| on_gpu && size * rounds <= 768))
    }

    /// A phrase for each decision.
    pub fn describe(&self, parallel: &Loop, values: &Values) -> Vec<String> {
        let mut phrases = match &self.split {
            Split::Whole => vec!["one thread".to_owned()],
            Split::Chunks => vec!["chunks on all threads".to_owned()],
            Split::Waves => vec!["bands on all threads, several steps at a time while in cache".to_owned()],
            Split::Blocks(blocks) => blocks.describe(parallel, values),
            Split::Product(tiling) => vec![tiling.describe()],
            Split::Patches(patches) => vec![patches.describe()],
        };
        self.describe_lanes(parallel, "the outer loop", &mut phrases);
        phrases.dedup();
        phrases
    }

    fn describe_lanes(&self, parallel: &Loop, which: &str, phrases: &mut Vec<String>) {
        let lanes = self.lanes.get(&parallel.index);
        phrases.extend(lanes.into_iter().flat_map(|lanes| lanes.describe(which)));
        let mut pending: Vec<&Node> = match lanes {
            Some(lanes) if lanes.key.is_some() => Vec::new(),
            Some(lanes) => lanes.stages.late(&parallel.body).collect(),
            None => parallel.body.nodes.iter().collect(),
        };
        while let Some(node) = pending.pop() {
            match node.as_loop() {
                Some(inner) => self.describe_lanes(inner, "an inner loop", phrases),
                None => pending.extend(node.blocks().into_iter().flat_map(|block| &block.nodes)),
            }
        }
    }
}

/// Whether a block is short on a CPU, even with all its loops written out.
fn is_written_out(block: &Block, values: &Values) -> bool {
    unrolled_size(block, values).is_some_and(|size| size <= 256)
}

/// How many nodes a block has with all its loops written out, if their lengths are constants.
fn unrolled_size(block: &Block, values: &Values) -> Option<usize> {
    block.nodes.iter().try_fold(0_usize, |size, node| {
        let own = match &node.op {
            Op::Loop(Loop { extent: trips, body, .. }) | Op::Repeat(Repeat { count: trips, body, .. }) => {
                let at_most_once = (values[*trips].range.1 <= 1).then_some(1);
                values.cells(&[*trips]).or(at_most_once)?.checked_mul(unrolled_size(body, values)?)?
            }
            Op::If { then, otherwise, .. } => unrolled_size(then, values)? + unrolled_size(otherwise, values)?,
            Op::Scalar(expr) => expr.cost(),
            _ => 1,
        };
        size.checked_add(own)
    })
}
