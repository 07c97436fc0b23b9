//! What the host's code tells whoever watches it: which site is at work, and the round of its outermost loop.

use itertools::Itertools;

use super::{Printer, polls};
use crate::lir::{Stmt, Var};

impl Printer<'_> {
    /// Announces a statement that is a site, and says whether its end must be announced too. A GPU's is not yet there.
    pub(super) fn begin_work(&mut self, statement: &Stmt) -> bool {
        if let Stmt::Open { var, buffer, .. } = statement {
            self.buffers.insert(*var, *buffer);
        }
        let (anchor, pointers) = match statement {
            Stmt::Run { kernel, .. } => {
                (self.module.kernels[*kernel].chunk, self.module.kernels[*kernel].parameters.clone())
            }
            Stmt::Native { operands, .. } => (operands[0].0, operands.iter().map(|operand| operand.0).collect()),
            Stmt::For(range) if polls::is_long(range) => (range.index, Vec::new()),
            _ => return false,
        };
        let Some(site) = self.site(anchor) else { return false };
        let buffers = pointers.iter().filter_map(|pointer| self.buffers.get(pointer)).unique();
        let buffers = buffers.map(|&buffer| format!(", {}", self.names.get(buffer))).join("");
        self.out.line(format_args!("rd_begin(rd_run, {site}{buffers});"));
        !self.interface.work[site].on_gpu
    }

    /// `explain --html` finds a node's kernels by this comment.
    pub(super) fn name_node(&mut self, chunk: Var) {
        let site = self.site(chunk).map(|site| &self.interface.work[site]);
        if let Some((node, title)) = site.and_then(|site| Some((site.node?, &site.title))) {
            self.out.comment(&format!("Node {node}: {title}"));
        }
    }

    fn site(&self, anchor: Var) -> Option<usize> {
        self.interface.work.iter().position(|site| site.anchor == anchor)
    }
}
