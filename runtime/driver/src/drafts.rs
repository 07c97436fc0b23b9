//! The code that is generated before a GPU has been looked for, kept in case it is the code that runs.

use std::cell::OnceCell;

use raddle_compiler::pipeline::Compiled;
use raddle_compiler::target::{Cpu, Target};

use crate::staging::Staged;
use crate::targets;

pub(crate) struct Drafts {
    on_cpu: Draft,
    on_typical_gpu: Draft,
}

struct Draft {
    target: Target,
    compiled: OnceCell<Compiled>,
}

impl Drafts {
    pub fn new(cpu: Cpu) -> Self {
        let draft = |target| Draft { target, compiled: OnceCell::new() };
        Self { on_cpu: draft(Target::Cpp(cpu)), on_typical_gpu: draft(targets::cuda(cpu, None)) }
    }

    pub fn for_cpu(&self, staged: &Staged) -> &Compiled {
        self.on_cpu.get(staged)
    }

    pub fn for_gpu(&self, staged: &Staged) -> &Compiled {
        self.on_typical_gpu.get(staged)
    }

    pub fn take(&mut self, target: Target) -> Option<Compiled> {
        [&mut self.on_cpu, &mut self.on_typical_gpu].into_iter().find(|draft| draft.target == target)?.compiled.take()
    }
}

impl Draft {
    fn get(&self, staged: &Staged) -> &Compiled {
        self.compiled.get_or_init(|| staged.compile(self.target, &mut |_, _| {}))
    }
}
