//! The places in generated code that a profile tells apart, and the inputs that no code reads.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::ir::{InputSource, Program};
use crate::lir::{Module, Stmt, Var};
use crate::opt;
use crate::schedule::Schedule;
use crate::span::Span;

/// A kernel, a call of a native routine, or a loop of the host's that runs neither. Kernels come first, in their order.
#[derive(Clone, Debug)]
pub struct WorkSite {
    /// The scheduled node that it is a part of.
    pub node: Option<usize>,
    pub title: String,
    pub on_gpu: bool,
    /// The user's source in it, starting with its own.
    pub spans: Vec<Span>,
    /// A variable that only it has: its chunk, its first operand or its index.
    pub(crate) anchor: Var,
}

pub(crate) fn sites(module: &Module, schedule: &Schedule) -> Vec<WorkSite> {
    let of_node = |anchor: Var, on_gpu: bool| {
        let maker = module.makers.iter().find(|(vars, _)| vars.contains(&anchor.id));
        let (node, title, spans) = match maker.and_then(|&(_, key)| schedule.describe(key)) {
            Some((node, title, spans)) => (Some(node), title, spans),
            None => (None, "scalars between kernels".into(), Vec::new()),
        };
        WorkSite { node, title, on_gpu, spans: users(spans), anchor }
    };
    let mut sites = module.kernels.iter().map(|kernel| of_node(kernel.chunk, kernel.threads.is_some())).collect_vec();
    visit(&module.main, &mut |statement| {
        match statement {
            Stmt::Native { operands, .. } => sites.extend(operands.first().map(|first| of_node(first.0, false))),
            Stmt::For(range) if !holds(&range.body, is_call) => {
                let mut spans = Vec::new();
                visit(&range.body, &mut |inner| {
                    spans.extend(if let Stmt::Source(span) = inner { Some(*span) } else { None });
                    true
                });
                let (title, spans) = ("sequential loop".into(), users(spans));
                sites.extend((!spans.is_empty()).then_some(WorkSite {
                    node: None,
                    title,
                    on_gpu: false,
                    spans,
                    anchor: range.index,
                }));
                return false;
            }
            _ => {}
        }
        true
    });
    sites
}

fn users(spans: Vec<Span>) -> Vec<Span> {
    spans.into_iter().filter(|span| !span.in_prelude()).unique().collect()
}

fn is_call(statement: &Stmt) -> bool {
    matches!(statement, Stmt::Run { .. } | Stmt::Native { .. })
}

/// Whether a round of a loop with this body takes long enough to be counted at no cost.
pub(crate) fn has_long_rounds(body: &[Stmt]) -> bool {
    holds(body, |statement| {
        is_call(statement) || matches!(statement, Stmt::For(inner) if inner.end.as_integer().is_none_or(|end| end > 64))
    })
}

fn holds(block: &[Stmt], test: fn(&Stmt) -> bool) -> bool {
    let mut found = false;
    visit(block, &mut |statement| {
        found |= test(statement);
        !found
    });
    found
}

/// `enter` says whether to go on into a statement's blocks.
fn visit(block: &[Stmt], enter: &mut impl FnMut(&Stmt) -> bool) {
    for statement in block {
        match (enter(statement), statement) {
            (true, Stmt::If { then, otherwise, .. }) => [then, otherwise].into_iter().for_each(|arm| visit(arm, enter)),
            (true, Stmt::For(range)) => visit(&range.body, enter),
            _ => {}
        }
    }
}

/// For each input that is an argument, whether the compiled program ignores its elements.
pub fn unread_arguments(mut program: Program) -> Vec<bool> {
    opt::remove_dead(&mut program.body, &program.values, &program.interface);
    let mut used: FxHashSet<_> = program.body.results.iter().copied().collect();
    program.body.nodes.iter().for_each(|node| node.uses(&mut |value| _ = used.insert(value)));
    let arguments = program.interface.inputs.iter().filter(|input| input.source == InputSource::Argument);
    arguments.map(|input| !used.contains(&input.value)).collect()
}
