//! A seeded generator of well-typed programs, with their inputs.
//!
//! Every float that a program computes is a small whole number, an infinity or NaN: the generator tracks a bound on each
//! and takes a remainder before one could lose a digit. So regrouped sums and fused multiply-adds change nothing but
//! the sign of a zero, and answers are compared exactly, even after a float has decided a branch or an index.

mod array;
mod inputs;
mod scalar;
mod statement;

use std::ops::Range;

use fastrand::Rng;
use raddle_value::ScalarType::{self, Bool, F32, F64, I32, I64, U8, U32, U64};

pub use inputs::Inputs;

/// The bound on floats in the inputs, in a `var`, and after a remainder.
const TAME: f64 = 61.0;

/// An `f32` holds every whole number up to twice this.
const EXACT: f64 = 8e6;

/// `COUNT` seeds from `SEED`, as the environment gives them.
pub fn chosen_seeds(default_count: u64) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse().expect("SEED and COUNT are numbers"));
    let first = number("SEED").unwrap_or(0);
    first..first + number("COUNT").unwrap_or(default_count)
}

/// Programs that share their inputs. Seeds of one batch are consecutive, so a seed names a program in any run.
pub struct Batch {
    pub inputs: Inputs,
    pub programs: Vec<Generated>,
}

/// `pub fn p{seed}`, which takes all the inputs and then `trip`. That is a float, so that no value of it causes a new compilation.
pub struct Generated {
    pub seed: u64,
    pub text: String,
    /// Whether it faults, in work that its result needs, when `trip` is its seed.
    pub can_trip: bool,
}

impl Batch {
    const PROGRAMS: u64 = 20;

    /// `long` is how many batches in a hundred have inputs of thousands of rows; twice as many have hundreds.
    pub fn chosen(default_count: u64, long: u8) -> impl Iterator<Item = Self> {
        let Range { start: first, end } = chosen_seeds(default_count);
        (first / Self::PROGRAMS..end.div_ceil(Self::PROGRAMS)).map(move |batch| {
            Self::new(batch, long, first.max(batch * Self::PROGRAMS)..end.min((batch + 1) * Self::PROGRAMS))
        })
    }

    fn new(number: u64, long: u8, seeds: Range<u64>) -> Self {
        let inputs = Inputs::new(&mut Rng::with_seed(!number), long);
        Self { programs: seeds.map(|seed| Generator::new(&inputs, seed).program()).collect(), inputs }
    }
}

/// An axis. Two are equal if their text is.
#[derive(Clone, PartialEq)]
struct Size {
    text: String,
    most: usize,
}

impl Size {
    /// The shape of so many rows.
    fn over(&self, row: &[Self]) -> Vec<Self> {
        [self].into_iter().chain(row).cloned().collect()
    }
}

/// An expression or a name, with its type.
#[derive(Clone)]
struct Term {
    text: String,
    element: ScalarType,
    shape: Vec<Size>,
    /// On the magnitude of a finite float.
    bound: f64,
}

impl Term {
    fn scalar(text: String, element: ScalarType, bound: f64) -> Self {
        Self { text, element, shape: Vec::new(), bound }
    }

    fn with(&self, text: String) -> Self {
        Self { text, ..self.clone() }
    }

    fn shaped(self, shape: &[Size]) -> Self {
        Self { shape: shape.to_vec(), ..self }
    }

    fn bounded(self, bound: f64) -> Self {
        Self { bound, ..self }
    }

    /// Takes a remainder, unless `factor` times it is still exact.
    fn room_for(self, factor: f64) -> Self {
        if !self.element.is_float() || self.bound <= TAME || self.bound * factor <= EXACT {
            return self;
        }
        self.with(format!("({self} % {TAME})")).bounded(TAME)
    }

    fn tame(self) -> Self {
        self.room_for(f64::INFINITY)
    }

    /// Also turns the `i32` that arithmetic on bytes gives back into a byte.
    fn narrowed(self) -> Self {
        if self.element == U8 { self.with(format!("u8({self})")) } else { self }
    }

    fn cast(self, element: ScalarType) -> Self {
        match (self.element.is_float(), element.is_float()) {
            _ if self.element == element => self,
            (false, true) => Self { element, bound: TAME, ..self.with(format!("{element}({self} % 17)")) },
            _ => Self { element, ..self.with(format!("{element}({self})")) },
        }
    }
}

impl std::fmt::Display for Term {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

#[derive(Clone)]
struct Name {
    term: Term,
    /// The axis that it is an index of.
    indexes: Option<Size>,
    is_variable: bool,
}

struct Generator<'a> {
    inputs: &'a Inputs,
    seed: u64,
    rng: Rng,
    names: Vec<Name>,
    /// The variables among the first so many names cannot be assigned here.
    frozen: usize,
    made: usize,
    /// How many times the code being made may run.
    runs: usize,
    in_loop: bool,
}

impl<'a> Generator<'a> {
    fn new(inputs: &'a Inputs, seed: u64) -> Self {
        let names = inputs.terms().map(|term| Name { term, indexes: None, is_variable: false }).collect();
        Self { inputs, seed, rng: Rng::with_seed(seed), names, frozen: 0, made: 0, runs: 1, in_loop: false }
    }

    fn program(mut self) -> Generated {
        let (given, count, depth) = (self.names.len(), self.rng.usize(2..8), self.rng.u32(1..4));
        let mut lines: Vec<_> = (0..count).map(|_| self.statement(depth)).collect();
        let made: Vec<_> = self.names[given..].iter().map(|name| name.term.text.clone()).collect();
        let mut results: Vec<_> = made.into_iter().filter(|_| self.rng.u8(..4) == 0).collect();
        for _ in 0..2 {
            let (element, shape) = (self.element(), self.shape(0));
            results.push(self.term(element, &shape, depth).text);
        }
        let can_trip = self.rng.u8(..8) == 0;
        if can_trip {
            lines.push(self.hazard());
            results.push("hazard".into());
        }
        let (seed, parameters) = (self.seed, self.inputs.parameters());
        let (body, results) = (lines.join("\n    "), results.join(",\n     "));
        Generated {
            seed,
            text: format!("pub fn p{seed}({parameters}) {{\n    {body}\n    ({results})\n}}\n"),
            can_trip,
        }
    }

    /// A statement that faults in one iteration of a loop, and only when tripped.
    fn hazard(&mut self) -> String {
        let (size, seed) = (self.size(), self.seed);
        let (all, victim) = (format!("0..{} + 1", size.text), self.rng.usize(..9999));
        let tripped = format!("i64(trip == {seed} and i == {victim} % ({} + 1))", size.text);
        let work = self.repeating(&size, |generator| generator.term(I64, &[], 1));
        let value = match self.rng.u8(..6) {
            0 => format!("[(0..7)[i % 7 - 7 * {tripped}] + {work} for i in {all}]"),
            1 => format!("sum([offsets[s * {tripped}] + {work} for i in {all}])"),
            2 => format!("bucket_sum(3, [i % 3 + 3 * {tripped} for i in {all}], [{work} for i in {all}])"),
            3 => format!("[{work} // (1 - {tripped}) for i in {all}]"),
            4 => format!("[sum(offsets[:s + {tripped}][:1]) for i in {all} if i >= 0]"),
            _ => format!("len([{{ assert({tripped} == 0, \"tripped\"); {work} }} for i in {all}])"),
        };
        format!("let hazard = {value}")
    }

    fn term(&mut self, element: ScalarType, shape: &[Size], depth: u32) -> Term {
        if shape.is_empty() { self.scalar(element, depth) } else { self.array(element, shape, depth) }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn element(&mut self) -> ScalarType {
        self.pick(&[Bool, U8, I32, I32, I64, I64, I64, U32, U64, F32, F32, F32, F64])
    }

    /// A name that passes `test`. Later ones are likelier, so that results feed each other.
    fn name_where(&mut self, test: impl Fn(&Name) -> bool) -> Option<Term> {
        let found: Vec<_> = self.names.iter().rev().filter(|name| test(name)).collect();
        let position = self.rng.f64().powi(3) * found.len() as f64;
        found.get(position as usize).map(|name| name.term.clone())
    }

    fn affords(&self, shape: &[Size]) -> bool {
        self.runs * cells(shape) <= self.inputs.work
    }

    /// An axis that a loop here can afford.
    fn size(&mut self) -> Size {
        let (runs, work, most) = (self.runs, self.inputs.work, self.pick(&[0, 1, 2, 2, 3, 3, 4, 5]));
        let fits = |size: &Size| runs * size.most <= work;
        let array = self.name_where(|name| name.term.shape.iter().any(fits)).filter(|_| self.rng.u8(..8) > 0);
        let sizes: Vec<_> = array.into_iter().flat_map(|array| array.shape).filter(fits).collect();
        if sizes.is_empty() { Size { text: most.to_string(), most } } else { self.pick(&sizes) }
    }

    fn shape(&mut self, least_rank: usize) -> Vec<Size> {
        let (runs, rank) = (self.runs, self.pick(&[0, 0, 0, 1, 1, 1, 1, 1, 2, 2, 2, 3]).max(least_rank));
        let like = self.name_where(|name| name.term.shape.len() == rank);
        if let Some(like) = like.filter(|like| self.affords(&like.shape) && self.rng.bool()) {
            return like.shape;
        }
        let mut shape = Vec::new();
        for _ in 0..rank {
            shape.push(self.size());
            self.runs = runs * cells(&shape);
        }
        self.runs = runs;
        shape
    }

    /// Gives `term` a new name, until the scope ends.
    fn bind(&mut self, term: &Term, indexes: Option<&Size>, is_variable: bool) -> Term {
        self.made += 1;
        let term = term.with(format!("{}{}", if indexes.is_some() { "j" } else { "v" }, self.made));
        self.names.push(Name { term: term.clone(), indexes: indexes.cloned(), is_variable });
        term
    }

    fn bind_index(&mut self, size: &Size) -> Term {
        self.bind(&Term::scalar(String::new(), I64, 0.0), Some(size), false)
    }

    fn scoped<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> T {
        let outer = (self.names.len(), self.frozen, self.runs, self.in_loop);
        let made = make(self);
        self.names.truncate(outer.0);
        (_, self.frozen, self.runs, self.in_loop) = outer;
        made
    }

    fn repeating<T>(&mut self, size: &Size, make: impl FnOnce(&mut Self) -> T) -> T {
        self.scoped(|generator| {
            generator.runs *= size.most.max(1);
            make(generator)
        })
    }

    /// `PATTERN in ROWS`, for a loop over `size`. It binds the pattern's names.
    fn clause(&mut self, size: &Size) -> String {
        let array = |generator: &mut Self| generator.name_where(|name| name.term.shape.first() == Some(size));
        let row = |generator: &mut Self, of: &Term| generator.bind(&of.clone().shaped(&of.shape[1..]), None, false);
        match (array(self), array(self), self.rng.u8(..5)) {
            (Some(a), _, 0 | 1) => format!("{} in {a}", row(self, &a)),
            (Some(a), Some(b), 2) => format!("({}, {}) in zip({a}, {b})", row(self, &a), row(self, &b)),
            (Some(a), _, 3) => format!("({}, {}) in enumerate({a})", self.bind_index(size), row(self, &a)),
            _ => format!("{} in 0..{}", self.bind_index(size), size.text),
        }
    }
}

/// Counts an empty axis as one, since what stands around it still runs.
fn cells(shape: &[Size]) -> usize {
    shape.iter().map(|size| size.most.max(1)).product()
}
