//! Launches the kernels of `support/sort.cuh`, with the memory that they work in.

use itertools::Itertools;
use raddle_value::ScalarType::{self, I64, U32, U64};

use crate::ir::BinaryOp;
use crate::lir::{Expr, Intrinsic, Kernel, SortStep, Stmt, Type, Var};
use crate::lower::Lowering;
use crate::lower::code::{INDEX, Range};
use crate::mapping::{Radix, Sort, THREADS, WARP};

const RADIX: usize = 256;

/// Two sets of bits, and a tile's number for each digit.
const PLAN_WORDS: usize = 10;

/// So many blocks count the digits, unless each would have fewer keys than [`LEAST_SPAN`].
const COUNTING_BLOCKS: usize = 2048;
const LEAST_SPAN: usize = 8192;

/// The threads that a multiprocessor should have registers for.
const RESIDENT_THREADS: usize = 1024;

/// A sort's operands, as pointers on the GPU.
struct Operands {
    keys: Var,
    carried: Option<Var>,
    results: Vec<Var>,
    lines: Expr,
    length: Expr,
}

enum Argument {
    Pointer(Var),
    Number(Expr),
    Shared(ScalarType, usize),
}

use Argument::{Number, Pointer, Shared};

impl Lowering<'_> {
    /// `pointers` are the keys, any column that is carried, and then the results.
    pub fn sort_on_gpu(&mut self, sort: &Sort, pointers: &[Var]) {
        let mut sizes = self.get_all(&self.values[sort.keys].shape);
        let length = sizes.pop().unwrap_or(1.into());
        let lines = self.atom("lines", Expr::product(sizes));
        let (arguments, results) = pointers.split_at(1 + usize::from(sort.carries));
        let operands = Operands {
            keys: arguments[0],
            carried: arguments.get(1).copied(),
            results: results.to_vec(),
            lines,
            length: length.clone(),
        };
        let limits = sort.radixes.iter().map(|radix| if radix.is_wide { usize::MAX } else { i32::MAX as usize });
        let limits = sort.has_network.then_some(Sort::NETWORK_KEYS).into_iter().chain(limits);
        let radixes = sort.has_network.then_some(None).into_iter().chain(sort.radixes.iter().copied().map(Some));
        for ((above, most), radix) in std::iter::once(0).chain(limits).tuple_windows().zip(radixes) {
            let fits = Expr::from(above).less(length.clone());
            self.when(
                fits.binary(BinaryOp::And, length.clone().binary(BinaryOp::Le, most.into())),
                |this| match radix {
                    Some(radix) => this.sort_by_digits(sort, radix, &operands),
                    None => this.sort_by_network(sort, &operands),
                },
            );
        }
    }

    fn sort_by_network(&mut self, sort: &Sort, Operands { keys, results, lines, length, .. }: &Operands) {
        let doublings = (0..Sort::NETWORK_KEYS.ilog2()).map(|bit| Expr::from(1 << bit).less(length.clone()).cast(I64));
        let bits = self.atom("length_bits", doublings.fold(0.into(), |sum: Expr, bit| sum + bit));
        let blocks = lines.clone().div_ceil(Expr::from(Sort::NETWORK_KEYS).binary(BinaryOp::Shr, bits.clone()));
        let cells = Sort::NETWORK_KEYS + Sort::NETWORK_KEYS / WARP;
        let mut arguments = vec![Pointer(*keys), Pointer(results[0]), Number(lines.clone()), Number(length.clone())];
        arguments.extend([Number(bits), Shared(word_of(*keys), cells)]);
        arguments.extend(sort.is_ordered.then_some(Shared(U32, cells)));
        let (is_ordered, threads) = (sort.is_ordered, Sort::NETWORK_THREADS);
        self.run_step(SortStep::Network { is_ordered, threads }, threads, blocks, arguments);
    }

    fn sort_by_digits(&mut self, sort: &Sort, radix: Radix, operands: &Operands) {
        let Operands { keys, carried, results, lines, length } = operands;
        let (key, word, count) = (keys.ty.element(), word_of(*keys), if radix.is_wide { U64 } else { U32 });
        let tiles = self.atom("tiles", length.clone().div_ceil(radix.tile().into()) * lines.clone());
        let (all, counts) = (lines.clone() * length.clone(), lines.clone() * (key.bytes() * RADIX));
        let mut buffers = Vec::new();
        let mut scratch = |name: &str, element: ScalarType, cells: Expr| {
            let pointer = self.var(name, Type::Pointer(element));
            buffers.push(self.provide(pointer, vec![cells], true));
            pointer
        };
        let (plan, totals) = (scratch("plan", U64, PLAN_WORDS.into()), scratch("totals", count, counts.clone()));
        let states = scratch("states", count, tiles.clone() * (2 * RADIX));
        let (halves, spare_positions) = match sort.is_ordered {
            true => {
                let sorted = if sort.carries { results[0] } else { scratch("sorted", key, all.clone()) };
                let halves = [sorted, scratch("spare", key, all.clone())];
                (halves, Some(scratch("spare_positions", count, all.clone())))
            }
            false => ([results[0], results[1]], None),
        };

        let clearing = self.sort_kernel("clear", THREADS, |this, block| {
            let cell = this.atom("cell", block * THREADS + Expr::thread());
            for (to, cells) in [(plan, PLAN_WORDS.into()), (totals, counts.clone())] {
                let value = Expr::from(0).cast(to.ty.element());
                this.when(cell.clone().less(cells), |this| this.push(Stmt::Store { to, at: cell.clone(), value }));
            }
        });
        self.push(Stmt::Run { kernel: clearing, chunks: counts / THREADS });

        let span = (all / COUNTING_BLOCKS).div_ceil(LEAST_SPAN.into()).max(1.into()) * LEAST_SPAN;
        let (span, threads) = (self.atom("span", span), Sort::COUNTING_THREADS);
        let blocks = length.clone().div_ceil(span.clone()) * lines.clone();
        let mut arguments = Vec::from([*keys, plan, totals, states].map(Pointer));
        arguments.extend([tiles.clone() * RADIX, length.clone(), span].map(Number));
        arguments.extend([Shared(U32, RADIX * WARP), Shared(word, 2)]);
        self.run_step(SortStep::Count { threads }, threads, blocks, arguments);

        self.each("digit", Range::new(0, key.bytes()), |this, digit| {
            let (Radix { threads, items, .. }, stage) = (radix, radix.tile() + 1);
            let mut arguments = Vec::from([*keys, halves[0], halves[1], plan, totals, states].map(Pointer));
            arguments.extend([Number(length.clone()), Number(digit), Shared(word, stage)]);
            arguments.extend([Shared(U32, threads / WARP * RADIX + WARP), Shared(count, RADIX + WARP)]);
            if let Some(spare) = spare_positions {
                arguments.extend([Pointer(results[results.len() - 1]), Pointer(spare), Shared(count, stage)]);
                arguments.extend(carried.map(Pointer));
            }
            this.run_step(SortStep::Sweep { is_ordered: sort.is_ordered, threads, items }, threads, tiles, arguments);
        });
        buffers.iter().for_each(|buffer| self.release(buffer));
    }

    /// Every number is a parameter, so that equal steps of different sorts can be one function.
    fn run_step(&mut self, step: SortStep, threads: usize, blocks: Expr, arguments: Vec<Argument>) {
        let mut arrays = Vec::new();
        let arguments = arguments.into_iter().map(|argument| match argument {
            Pointer(pointer) => pointer.into(),
            Number(number) => self.snapshot("size", number).into(),
            Shared(element, cells) => self.writing(&mut arrays, |this| this.shared("room", element, cells)).var.into(),
        });
        let arguments = arguments.collect();
        let kernel = self.sort_kernel(step.name(), threads, |this, _| {
            this.code.extend(arrays);
            // A block that had lost threads to a fault elsewhere would keep the next ones waiting.
            this.perform(Intrinsic::SyncBlock, Vec::new());
            this.perform(Intrinsic::Sort(step), arguments);
        });
        self.push(Stmt::Run { kernel, chunks: blocks });
    }

    fn sort_kernel(&mut self, role: &str, threads: usize, write: impl FnOnce(&mut Self, Expr)) -> usize {
        let chunk = self.var("chunk", INDEX);
        let body = self.nested(|this| write(this, chunk.into()));
        self.module.kernels.push(Kernel {
            name: format!("{role} kernel"),
            threads: Some(threads),
            resident: Some(RESIDENT_THREADS / threads),
            parameters: Vec::new(),
            chunk,
            body,
            prints: false,
        });
        self.module.kernels.len() - 1
    }
}

fn word_of(keys: Var) -> ScalarType {
    if keys.ty.element().bytes() == 8 { U64 } else { U32 }
}
