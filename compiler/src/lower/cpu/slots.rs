//! The memory that the arrays of a repeated stencil live in, and how it changes hands from one step to the next.

use itertools::Itertools;

use crate::ir::{Node, Op, Repeat, Value, trace_overwrites};
use crate::lir::{Expr, Var};
use crate::lower::Lowering;
use crate::mapping::{Stage, Waves};

/// The state has the first slots. The rest hold nothing as a step begins.
pub struct Slots {
    /// The first array in each.
    pub first: Vec<Value>,
    /// The slot of each array.
    pub of: Vec<(Value, usize)>,
    /// For each slot, the one that has its memory in the next step.
    heirs: Vec<usize>,
}

impl Slots {
    fn find(&self, array: Value) -> Option<usize> {
        self.of.iter().find(|pair| pair.0 == array).map(|pair| pair.1)
    }

    fn add(&mut self, array: Value, over: Option<Value>) {
        let slot = over.and_then(|old| self.find(old)).unwrap_or(self.first.len());
        self.first.extend((slot == self.first.len()).then_some(array));
        self.of.push((array, slot));
    }
}

impl<'a> Lowering<'a> {
    /// Also notes which results write over an operand.
    pub(super) fn slots(&mut self, repeat: &Repeat, waves: &Waves<'a>) -> Slots {
        let mut slots = Slots { first: Vec::new(), of: Vec::new(), heirs: Vec::new() };
        repeat.state.iter().for_each(|&state| slots.add(state, None));
        for (at, stage) in waves.stages.iter().enumerate() {
            match stage {
                Stage::Rows(node, dying) => {
                    let Some(launch) = self.launch_of(node) else {
                        slots.add(node.results[0], self.needless_copy(node, waves.stages.get(at + 1)));
                        continue;
                    };
                    self.recycled.extend(self.recyclable(launch, dying));
                    for sink in &launch.parallel.sinks {
                        let recycled = self.recycled.iter().find(|pair| pair.0 == sink.id).map(|pair| pair.1);
                        slots.add(sink.results[0], sink.base().or(recycled));
                    }
                }
                Stage::Pinned(_, nodes) => {
                    for node in nodes {
                        let mut origins = Default::default();
                        trace_overwrites(std::slice::from_ref(*node), &mut origins);
                        let versions = node.outputs().filter_map(|new| Some((new, slots.find(*origins.get(&new)?)?)));
                        slots.of.extend(versions.collect_vec());
                    }
                }
            }
        }
        let next = repeat.body.results[1..].iter().filter_map(|&array| slots.find(array)).collect_vec();
        let mut idle = (next.len()..slots.first.len()).collect_vec();
        let kind = |slot: usize| (self.values[slots.first[slot]].element, &self.values[slots.first[slot]].shape);
        let heirs = (0..slots.first.len()).filter_map(|slot| {
            let state = next.iter().position(|&own| own == slot);
            state.or_else(|| idle.iter().position(|&other| kind(other) == kind(slot)).map(|at| idle.remove(at)))
        });
        Slots { heirs: heirs.collect(), ..slots }
    }

    /// The original of a copy, if the next stage may as well write over that.
    fn needless_copy(&mut self, copy: &Node, next: Option<&Stage<'a>>) -> Option<Value> {
        let (&Op::Copy(original), Stage::Rows(next, dying)) = (&copy.op, next?) else { return None };
        self.write_over_original(copy.results[0], original, next, dying).then_some(original)
    }

    /// The memory of each slot after so many steps.
    pub(super) fn turned(&mut self, slots: &Slots, memory: &[Var], steps: Expr) -> Vec<Var> {
        let mut turned = memory.to_vec();
        for first in 0..memory.len() {
            let later = std::iter::successors(Some(slots.heirs[first]), |&slot| Some(slots.heirs[slot]));
            let ring = [first].into_iter().chain(later.take_while(|&slot| slot != first)).collect_vec();
            if ring.len() == 1 || ring.iter().any(|&slot| slot < first) {
                continue;
            }
            ring.iter().for_each(|&slot| turned[slot] = self.declare("field", memory[slot].into()));
            for turn in 1..ring.len() {
                self.when((steps.clone() % ring.len()).equals(turn.into()), |this| {
                    let moves = ring.iter().cycle().skip(turn).zip(&ring);
                    moves.for_each(|(&to, &from)| this.assign(turned[to], memory[from].into()));
                });
            }
        }
        turned
    }
}
