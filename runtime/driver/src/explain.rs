//! Where each node of a program runs, and why.

use std::fmt;

use itertools::Itertools;
use raddle_compiler::pipeline::{Device, Known, Placement};
use raddle_compiler::spark::Distributed;
use raddle_compiler::{Sources, Span, target};

use crate::cache::Cache;
use crate::config::Language;
use crate::drafts::Drafts;
use crate::staging::Missing;
use crate::toolchain::Cxx;
use crate::{Error, Forecast, Request, Target, build, targets};

pub struct Explanation {
    pub target: Target,
    /// What `auto` chose the target by.
    pub forecast: Option<Forecast>,
    pub nodes: Vec<ExplainedNode>,
    /// The name and the text of each of the user's files, and of each generated one.
    pub sources: Vec<(String, String)>,
    pub generated: Vec<(String, String)>,
}

pub struct ExplainedNode {
    /// What it computes.
    pub title: String,
    pub on_gpu: bool,
    /// `CPU` or `GPU`, or for Spark `driver` or `executors`.
    pub place: &'static str,
    pub stream: Option<usize>,
    /// The source lines fused into it.
    pub lines: Vec<SourceLine>,
    /// The earlier nodes whose results it uses.
    pub needs: Vec<usize>,
    /// Whether it is in a sequential loop.
    pub is_repeated: bool,
    /// How it is mapped to the hardware, a phrase each.
    pub mapping: Vec<String>,
    /// The earlier nodes that it needs, each with why the two were not fused.
    pub unfused: Vec<(usize, &'static str)>,
    /// Why it is not on the GPU, or not vectorised.
    pub reason: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SourceLine {
    pub file: String,
    pub number: usize,
    pub text: String,
}

impl SourceLine {
    pub(crate) fn new(span: Span, sources: &Sources) -> Self {
        let location = sources.location(span);
        Self { file: location.file, number: location.line, text: sources.line_text(span).into() }
    }
}

impl Request<'_> {
    /// Says where each node runs. It needs no inputs, toolchain or GPU.
    pub fn explain(self) -> Result<Explanation, Error> {
        let staged = self.stage(Missing::Defaulted)?;
        let cpu = targets::cpu(Cxx::find(&self.config(Language::Cpp)?, &Cache::open(), self.notes).ok().as_ref());
        let mut drafts = Drafts::new(cpu);
        let forecast = (self.options.target == Target::Auto).then(|| Forecast::new(&staged, &drafts, self.options));
        let gpu = forecast.and_then(|forecast| targets::worthwhile_gpu(forecast, self.options.gpu.memory));
        let target = match self.options.target {
            Target::Interp => return Err(Error::Usage("interp has no schedule: explain another target".into())),
            Target::Spark => {
                let (plan, sources) = (self.distribute(&staged, None, &[], &mut |_, _| {}), &self.source.sources);
                let generated = vec![(format!("{}.scala", self.source.stem), plan.source(&plan.own_package()))];
                return Ok(Explanation {
                    sources: sources.user_files(),
                    generated,
                    ..Explanation::of_plan(&plan, sources)
                });
            }
            Target::Scala => target::Target::Scala(self.vector_bits(&staged)?.map(target::Cpu::jvm)),
            Target::Cuda => targets::cuda(cpu, None),
            Target::Auto if matches!(gpu, Some(Ok(_))) => targets::cuda(cpu, None),
            Target::Auto | Target::Cpp => target::Target::Cpp(cpu),
        };
        let compiled = drafts.take(target).unwrap_or_else(|| staged.compile(target, &mut |_, _| {}));
        let sources = &self.source.sources;
        let generated = build::sources(&self.source.stem, target, &compiled).into_iter();
        let generated = generated.map(|(name, text)| (name, String::from_utf8_lossy(&text).into())).collect();
        let explanation = Explanation::new(target, &compiled.schedule, sources);
        let is_open = |known: &Known| matches!(known, Known::Shape(sizes) if sizes.contains(&None));
        let forecast = forecast.filter(|_| !staged.known.iter().any(is_open));
        Ok(Explanation { forecast, sources: sources.user_files(), generated, ..explanation })
    }
}

impl Explanation {
    pub(crate) fn of_plan(plan: &Distributed, sources: &Sources) -> Self {
        let mut explanation = Self::new(target::Target::Scala(None), &plan.schedule, sources);
        // The driver takes its steps in order.
        explanation.nodes.iter_mut().skip(1).enumerate().for_each(|(before, node)| node.needs = vec![before]);
        Self { target: Target::Spark, ..explanation }
    }

    pub(crate) fn new(target: target::Target, schedule: &[Placement], sources: &Sources) -> Self {
        let target = match target {
            target::Target::Cpp(_) => Target::Cpp,
            target::Target::Cuda(..) => Target::Cuda,
            target::Target::Scala(_) => Target::Scala,
        };
        Self {
            target,
            forecast: None,
            sources: Vec::new(),
            generated: Vec::new(),
            nodes: schedule.iter().map(|placement| ExplainedNode::new(placement, sources)).collect(),
        }
    }
}

impl ExplainedNode {
    fn new(placement: &Placement, sources: &Sources) -> Self {
        let Placement { name, device, stream, spans, reason, mapping, unfused, needs, is_repeated, .. } =
            placement.clone();
        let lines = spans.into_iter().filter(|span| !span.in_prelude()).map(|span| SourceLine::new(span, sources));
        let lines = lines.sorted().dedup().collect();
        let place = ["CPU", "GPU", "driver", "executors"][device as usize];
        Self {
            title: name,
            on_gpu: device == Device::Gpu,
            place,
            stream,
            lines,
            needs,
            is_repeated,
            mapping,
            unfused,
            reason,
        }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "target: {}", self.target)?;
        self.forecast.iter().try_for_each(|forecast| write!(f, "\nforecast: {forecast}"))?;
        for (number, node) in self.nodes.iter().enumerate() {
            let stream = node.stream.map(|stream| format!(", stream {stream}")).unwrap_or_default();
            write!(f, "\n\nnode {number} on the {}{stream}: {}", node.place, node.title)?;
            node.lines
                .iter()
                .try_for_each(|line| write!(f, "\n  {}:{}  {}", line.file, line.number, line.text.trim()))?;
            node.mapping.iter().try_for_each(|phrase| write!(f, "\n  mapping: {phrase}"))?;
            node.unfused.iter().try_for_each(|(other, why)| write!(f, "\n  not fused with node {other}: {why}"))?;
            node.reason.iter().try_for_each(|reason| write!(f, "\n  reason: {reason}"))?;
        }
        Ok(())
    }
}
