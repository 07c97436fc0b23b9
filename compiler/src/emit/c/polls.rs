//! Which loops must watch the flag that stops a call.

use super::Printer;
use crate::lir::{For, Stmt};

/// A loop of no more statements than this ends within a moment.
const SHORT: i128 = 1 << 20;

impl Printer<'_> {
    pub(super) fn must_poll(&self, range: &For) -> bool {
        let is_brief = || self.module.brief.iter().any(|vars| vars.contains(&range.index.id));
        self.interface.is_stoppable && !self.is_cuda && is_long(range) && !is_brief()
    }
}

pub fn is_long(range: &For) -> bool {
    loop_steps(range).is_none_or(|steps| steps > SHORT)
}

/// The most statements that it runs, if constants bound them.
fn loop_steps(For { start, end, step, body, .. }: &For) -> Option<i128> {
    let rounds =
        (end.as_integer()? - start.as_integer().unwrap_or(0)).max(0) / step.as_integer().unwrap_or(1).max(1) + 1;
    rounds.checked_mul(steps(body)?)
}

fn steps(block: &[Stmt]) -> Option<i128> {
    block.iter().try_fold(1_i128, |total, statement| {
        total.checked_add(match statement {
            Stmt::If { then, otherwise, .. } => steps(then)?.max(steps(otherwise)?),
            Stmt::For(range) => loop_steps(range)?,
            Stmt::Run { .. } | Stmt::Native { .. } | Stmt::Duplicate { .. } => return None,
            _ => 1,
        })
    })
}
