//! The folder that `--debug` fills. Trouble there is a note, and never changes the run.

use std::path::Path;
use std::{fs, io};

use raddle_compiler::ir::Program;
use raddle_compiler::pipeline::Compiled;
use raddle_compiler::spark::Distributed;
use raddle_compiler::target::Target;

use crate::folders::replace_file;
use crate::{Explanation, Request, build};

/// Lists what the last run wrote, so that the next removes that and nothing else.
const MANIFEST: &str = ".written";

pub struct DebugFolder<'a> {
    request: Request<'a>,
    /// `None` without `--debug`, or after a failure.
    path: Option<&'a Path>,
    written: Vec<String>,
    passes: usize,
    /// Whether the folder already describes the target that was asked for.
    is_complete: bool,
}

impl<'a> DebugFolder<'a> {
    pub fn open(request: Request<'a>) -> Self {
        let path = request.options.debug.as_deref();
        let mut folder = Self { request, path, written: Vec::new(), passes: 0, is_complete: false };
        folder.attempt(|path| {
            fs::create_dir_all(path)?;
            let manifest = fs::read_to_string(path.join(MANIFEST)).unwrap_or_default();
            for name in manifest.lines().filter(|name| !name.contains('/')) {
                // The user may have removed it already.
                let _ = fs::remove_file(path.join(name));
            }
            Ok(())
        });
        folder
    }

    pub fn write_pass(&mut self, pass: &str, program: &Program) {
        if self.path.is_some() && !self.is_complete {
            self.write(format!("{:02}-{}.ir", self.passes, pass.replace(' ', "-")), program.to_string().as_bytes());
            self.passes += 1;
        }
    }

    /// A second outcome is the code that runs on the CPU for want of a GPU, and adds only its source.
    pub fn write_outcome(&mut self, target: Target, compiled: &Compiled) {
        if self.path.is_none() {
            return;
        }
        let source = self.request.source;
        if self.is_complete {
            return self.write(format!("{}.fallback.cpp", source.stem), compiled.host.as_bytes());
        }
        self.is_complete = true;
        self.write("graph.dot".into(), compiled.graph.as_bytes());
        let schedule = Explanation::new(target, &compiled.schedule, &source.sources);
        self.write("schedule.txt".into(), format!("{schedule}\n").as_bytes());
        for (name, text) in build::sources(&source.stem, target, compiled) {
            self.write(name, &text);
        }
    }

    pub fn write_plan(&mut self, plan: &Distributed) {
        if self.path.is_some() {
            let source = self.request.source;
            self.write("schedule.txt".into(), format!("{}\n", Explanation::of_plan(plan, &source.sources)).as_bytes());
            self.write(format!("{}.scala", source.stem), plan.source(&plan.own_package()).as_bytes());
        }
    }

    fn write(&mut self, name: String, contents: &[u8]) {
        self.attempt(|path| replace_file(&path.join(&name), contents, 0o666));
        self.written.push(name);
        let manifest = self.written.join("\n");
        self.attempt(|path| replace_file(&path.join(MANIFEST), manifest.as_bytes(), 0o666));
    }

    fn attempt(&mut self, step: impl FnOnce(&Path) -> io::Result<()>) {
        if let Some((path, Err(error))) = self.path.map(|path| (path, step(path))) {
            (self.request.notes)(&format!("cannot write to {}: {error}", path.display()));
            self.path = None;
        }
    }
}
