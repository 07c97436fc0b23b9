//! Checks the invariants that the memory pass adds. A free, an overwrite and a block's results consume an array, and:
//!
//! - Nothing uses an array once it may have been consumed, not even the body of the loop that consumes it.
//! - Inputs are borrowed, and a loop's body or an operator borrows whatever comes from outside it.

use rustc_hash::FxHashSet;

use super::{Block, Node, Op, Program, Value};

impl Program {
    /// [`Self::verify`] calls this where it sees a copy or a free; a program may have been given neither.
    pub fn verify_memory(&self) -> Result<(), String> {
        let mut owners = Owners { program: self, consumed: FxHashSet::default(), history: Vec::new(), node: None };
        owners.block(&self.body, &mut FxHashSet::default()).map_err(|problem| self.quote(problem, owners.node))
    }
}

struct Owners<'a> {
    program: &'a Program,
    consumed: FxHashSet<Value>,
    /// `consumed` in order, so that one branch's work can be undone for the other.
    history: Vec<Value>,
    node: Option<&'a Node>,
}

impl<'a> Owners<'a> {
    /// `owned` holds the values defined inside the innermost loop or operator.
    fn block(&mut self, block: &'a Block, owned: &mut FxHashSet<Value>) -> Result<(), String> {
        let parent = self.node;
        for node in &block.nodes {
            self.node = Some(node);
            self.operation(node, owned)?;
            owned.extend(node.outputs());
        }
        self.node = parent;
        block.results.iter().try_for_each(|&result| self.consume(result, owned))
    }

    fn operation(&mut self, node: &'a Node, owned: &mut FxHashSet<Value>) -> Result<(), String> {
        let mut operands = Vec::new();
        node.operands(&mut |&operand| operands.push(operand));
        operands.into_iter().try_for_each(|operand| self.read(operand))?;
        node.overwrites().into_iter().try_for_each(|array| self.consume(array, owned))?;
        match &node.op {
            Op::Free(array) => self.consume(*array, owned),
            Op::If { then, otherwise, .. } => {
                let mark = self.history.len();
                self.block(then, owned)?;
                let undone = self.history.split_off(mark);
                undone.iter().for_each(|array| _ = self.consumed.remove(array));
                self.block(otherwise, owned)?;
                self.history.extend(undone.into_iter().filter(|&array| self.consumed.insert(array)));
                Ok(())
            }
            _ => {
                let mut blocks = node.blocks().into_iter();
                blocks.try_for_each(|block| self.block(block, &mut node.parameters().into_iter().collect()))
            }
        }
    }

    fn read(&self, value: Value) -> Result<(), String> {
        if self.consumed.contains(&value) {
            return self.program.blame(value, "is used after it was freed or overwritten");
        }
        Ok(())
    }

    fn consume(&mut self, value: Value, owned: &FxHashSet<Value>) -> Result<(), String> {
        if !self.program.values.is_array(value) {
            return Ok(());
        }
        self.read(value)?;
        if !owned.contains(&value) {
            return self.program.blame(value, "is consumed although it is borrowed");
        }
        self.consumed.insert(value);
        self.history.push(value);
        Ok(())
    }
}
