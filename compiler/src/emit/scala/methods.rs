//! Divides a body into methods that are light enough for the JVM to compile well.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::weight::{self, Visitor, visit_all, visit_statement};
use crate::lir::{Expr, ExprKind, For, Intrinsic, Kernel, Stmt, Var};

const LONG_LOOP: usize = weight::MAX / 12;

/// One class's code. LIR has no jumps, so any run of statements can be a method, if it shares its variables as fields.
///
/// A method that calls others has no vectors. So one that shares a vector reads it as it starts, and writes it as it ends.
pub struct Methods<'a> {
    pub main: Vec<Step<'a>>,
    pub parts: Vec<Vec<Step<'a>>>,
    kernels: &'a [Kernel],
}

pub enum Step<'a> {
    Plain(&'a Stmt),
    If(&'a Expr, Vec<Step<'a>>, Vec<Step<'a>>),
    For(&'a For, Vec<Step<'a>>),
    /// Runs this many chunks of the kernel of this number, with these arguments.
    Run(&'a Expr, usize, &'a [Var]),
    /// Calls one of [`Methods::parts`].
    Call(usize),
}

impl<'a> Methods<'a> {
    pub fn new(body: &'a [Stmt], kernels: &'a [Kernel]) -> Self {
        let mut methods = Self { main: Vec::new(), parts: Vec::new(), kernels };
        let mut steps = methods.steps(body);
        // A loop that first runs late, as over the last few rows, would have the JIT compile its neighbours anew.
        let is_long = |step: &Step| matches!(step, Step::For(..)) && weigh([step]) > LONG_LOOP;
        if steps.iter().any(Step::has_vectors) && steps.iter().filter(|step| is_long(step)).count() > 1 {
            let apart = |step| if is_long(&step) { methods.pack(vec![step]).collect() } else { vec![step] };
            steps = steps.into_iter().flat_map(apart).collect();
        }
        methods.main = methods.lighten(steps);
        methods
    }

    /// The variables that more than one method mentions. The main method is given `argument`.
    pub fn shared(&self, argument: Option<Var>) -> Vec<Var> {
        let in_parts = self.parts.iter().flat_map(|part| mentioned(part));
        argument.into_iter().chain(mentioned(&self.main)).unique().chain(in_parts).duplicates().collect()
    }

    fn steps(&mut self, block: &'a [Stmt]) -> Vec<Step<'a>> {
        let steps = block.iter().filter(|stmt| !matches!(stmt, Stmt::Array { .. })).map(|stmt| match stmt {
            Stmt::If { condition, then, otherwise } => {
                let mut arms = [then, otherwise].map(|arm| self.nested(arm));
                if weigh(arms.iter().flatten()) > weight::MAX {
                    arms = arms.map(|arm| self.pack(arm).collect());
                } else if arms.iter().flatten().any(Step::calls) {
                    arms = arms.map(|arm| self.move_vectors_out(arm));
                }
                let [then, otherwise] = arms;
                Step::If(condition, then, otherwise)
            }
            Stmt::For(header) => Step::For(header, self.nested(&header.body)),
            Stmt::Run { kernel, chunks } => Step::Run(chunks, *kernel, &self.kernels[*kernel].parameters),
            _ => Step::Plain(stmt),
        });
        steps.collect()
    }

    fn nested(&mut self, block: &'a [Stmt]) -> Vec<Step<'a>> {
        let steps = self.steps(block);
        self.lighten(steps)
    }

    /// Replaces steps that weigh too much by calls.
    fn lighten(&mut self, mut steps: Vec<Step<'a>>) -> Vec<Step<'a>> {
        if steps.iter().any(Step::calls) || weigh(&steps) > weight::MAX {
            steps = self.move_vectors_out(steps);
        }
        while weigh(&steps) > weight::MAX {
            steps = self.pack(steps).collect();
        }
        steps
    }

    /// Makes methods of each run of steps that calls nothing, if it has vectors.
    fn move_vectors_out(&mut self, steps: Vec<Step<'a>>) -> Vec<Step<'a>> {
        let mut left = Vec::new();
        for (_, run) in &steps.into_iter().chunk_by(Step::calls) {
            let run = run.collect_vec();
            if run.iter().any(Step::has_vectors) { left.extend(self.pack(run)) } else { left.extend(run) }
        }
        left
    }

    /// Fills one method after another, and gives the calls.
    fn pack(&mut self, steps: Vec<Step<'a>>) -> impl Iterator<Item = Step<'a>> + use<'a> {
        let vectors = |steps: &[Step]| mentioned(steps).into_iter().filter(|var| var.ty.lanes().is_some());
        let units = units(steps);
        let last_uses: FxHashMap<_, _> =
            units.iter().enumerate().flat_map(|(at, unit)| vectors(unit).map(move |var| (var, at))).collect();
        let (first, mut filled, mut seen) = (self.parts.len(), 0, FxHashSet::default());
        for (at, unit) in units.into_iter().enumerate() {
            // Each vector that comes from another method is a load, and each that goes on to one may be a store.
            let own = written(&unit);
            let cost = |seen: &FxHashSet<Var>| {
                let loaded = vectors(&unit).filter(|var| !seen.contains(var) && !own.contains(&(*var, true)));
                weigh(&unit) + loaded.count() * weight::VECTOR_ACCESS
            };
            let stores = seen.iter().filter(|var| last_uses[var] > at).count() * weight::VECTOR_ACCESS;
            if self.parts.len() == first || filled + cost(&seen) + stores > weight::MAX {
                self.parts.push(Vec::new());
                (filled, seen) = (0, FxHashSet::default());
            }
            filled += cost(&seen);
            seen.extend(vectors(&unit));
            let last = self.parts.len() - 1;
            self.parts[last].extend(unit);
        }
        (first..self.parts.len()).map(Step::Call)
    }
}

/// Groups each loop with the statements that start its sums. Pins at the start would only load vectors for nothing.
fn units(steps: Vec<Step>) -> Vec<Vec<Step>> {
    let starts_sum = |step: &Step| match step {
        Step::Plain(Stmt::Declare(var, _)) => var.ty.lanes().is_some(),
        Step::Plain(Stmt::Let(_, value)) => matches!(value.kind, ExprKind::Intrinsic(Intrinsic::Splat, _)),
        step => matches!(step, Step::Plain(Stmt::Source(_))),
    };
    let mut units: Vec<Vec<Step>> = Vec::new();
    for step in steps.into_iter().skip_while(|step| matches!(step, Step::Plain(Stmt::Do(..)))) {
        let mut unit = vec![step];
        while matches!(unit.last(), Some(Step::For(..)))
            && let Some(before) =
                units.pop_if(|before| before.iter().all(starts_sum) && weigh(before.iter().chain(&unit)) <= weight::MAX)
        {
            unit.splice(..0, before);
        }
        units.push(unit);
    }
    units
}

pub fn mentioned(steps: &[Step]) -> Vec<Var> {
    let mut vars = Vec::new();
    steps.iter().for_each(|step| step.visit(&mut |_, var| vars.extend(var)));
    vars.into_iter().unique().collect()
}

/// The variables that the steps give a value, each with whether they declare it.
pub fn written(steps: &[Step]) -> Vec<(Var, bool)> {
    let of_step = |step: &Step| match step {
        Step::Plain(Stmt::Assign(var, _)) => vec![(*var, false)],
        Step::Plain(stmt) => stmt.declared().map(|var| (var, true)).into_iter().collect(),
        Step::If(_, then, otherwise) => [written(then), written(otherwise)].concat(),
        Step::For(header, body) => [vec![(header.index, true)], written(body)].concat(),
        Step::Run(..) | Step::Call(_) => Vec::new(),
    };
    steps.iter().flat_map(of_step).collect()
}

fn weigh<'s, 'a: 's>(steps: impl IntoIterator<Item = &'s Step<'a>>) -> usize {
    let mut total = 0;
    steps.into_iter().for_each(|step| step.visit(&mut |weight, _| total += weight));
    total
}

/// Each with its cells.
pub fn fixed_arrays(block: &[Stmt], found: &mut Vec<(Var, usize)>) {
    for stmt in block {
        match stmt {
            Stmt::Array { var, cells, .. } => found.push((*var, *cells)),
            Stmt::If { then, otherwise, .. } => [then, otherwise].iter().for_each(|block| fixed_arrays(block, found)),
            Stmt::For(header) => fixed_arrays(&header.body, found),
            _ => {}
        }
    }
}

impl Step<'_> {
    pub fn calls(&self) -> bool {
        match self {
            Self::Call(_) => true,
            Self::If(_, then, otherwise) => then.iter().chain(otherwise).any(Self::calls),
            Self::For(_, body) => body.iter().any(Self::calls),
            Self::Plain(_) | Self::Run(..) => false,
        }
    }

    fn has_vectors(&self) -> bool {
        match self {
            Self::Plain(stmt) => (*stmt).clone().exprs().into_iter().any(|expr| {
                let mut found = false;
                expr.walk(&mut |part| found |= part.ty.lanes().is_some());
                found
            }),
            Self::If(_, then, otherwise) => then.iter().chain(otherwise).any(Self::has_vectors),
            Self::For(_, body) => body.iter().any(Self::has_vectors),
            Self::Run(..) | Self::Call(_) => false,
        }
    }

    fn visit(&self, see: Visitor) {
        match self {
            Self::Plain(stmt) => visit_statement(stmt, see),
            Self::If(condition, then, otherwise) => {
                visit_all([], [*condition], see);
                then.iter().chain(otherwise).for_each(|step| step.visit(see));
            }
            Self::For(For { index, start, end, step, until, .. }, body) => {
                visit_all([*index; 4].into_iter().chain(*until), [start, end, step], see);
                body.iter().for_each(|step| step.visit(see));
            }
            Self::Run(chunks, _, arguments) => visit_all(arguments.iter().copied(), [*chunks], see),
            Self::Call(_) => see(1, None),
        }
    }
}
