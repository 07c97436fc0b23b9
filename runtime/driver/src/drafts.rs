//! The code that is generated before a GPU has been looked for, kept in case it is the code that runs.

use std::cell::OnceCell;

use raddle_compiler::pipeline::Compiled;
use raddle_compiler::target::{Cpu, Target};

use crate::staging::Staged;
use crate::targets;

/// For the CPU, and for a typical GPU.
pub(crate) struct Drafts([(Target, OnceCell<Compiled>); 2]);

impl Drafts {
    pub fn new(cpu: Cpu) -> Self {
        Self([Target::Cpp(cpu), targets::cuda(cpu, None)].map(|target| (target, OnceCell::new())))
    }

    pub fn for_cpu(&self, staged: &Staged) -> &Compiled {
        self.get(0, staged)
    }

    pub fn for_gpu(&self, staged: &Staged) -> &Compiled {
        self.get(1, staged)
    }

    pub fn take(&mut self, target: Target) -> Option<Compiled> {
        self.0.iter_mut().find(|draft| draft.0 == target)?.1.take()
    }

    fn get(&self, position: usize, staged: &Staged) -> &Compiled {
        let (target, compiled) = &self.0[position];
        compiled.get_or_init(|| staged.compile(*target, &mut |_, _| {}))
    }
}
