//! Partitions a program's nodes between the devices, by asking which of them the GPU can generate.
//!
//! A node is a parallel loop, a native routine or an extern call that the host's control flow reaches, or a long
//! sequential loop with none of those in it.

use itertools::Itertools;
use petgraph::Incoming;
use petgraph::algo::has_path_connecting;
use petgraph::dot::{Config, Dot};
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashMap;

use crate::ir::{Block, Node, Op, Program, Value, Values};
use crate::mapping::{self, Mapping, Processor, Sort, Work, capacity};
use crate::pipeline::{Device, Placement};
use crate::span::Span;
use crate::streams;
use crate::target::Target;
use crate::unfused::{Distance, why_unfused};

/// Operations below which the CPU ends a loop before a GPU could start it.
const SMALL_WORK: f64 = 20_000.0;

/// A node that needs very many others is explained by the first few.
const MOST_REASONS: usize = 8;

pub struct Schedule<'a> {
    /// An edge is an array or a scalar that one node makes and another needs.
    graph: DiGraph<Task<'a>, ()>,
    /// How each loop is mapped, by its index.
    pub mappings: FxHashMap<Value, Mapping>,
    /// How each sort on the GPU is mapped, by its first result.
    pub sorts: FxHashMap<Value, Sort>,
    program: &'a Program,
    target: Target,
}

struct Task<'a> {
    node: &'a Node,
    /// The index of the innermost sequential loop around it.
    repeat: Option<Value>,
    /// The condition of each branch around it, and whether it is in the first arm.
    arms: Vec<(Value, bool)>,
    verdict: Verdict,
    stream: Option<usize>,
}

#[derive(Clone, PartialEq)]
enum Verdict {
    Gpu,
    /// The GPU cannot generate it.
    Declined(String),
    /// The GPU could run it, but would be slower.
    TooSmall(&'static str),
    /// A sequential loop, which one CPU thread runs.
    InOrder,
    NoGpu,
}

/// What a GPU cannot do.
pub enum Obstacle {
    Extern(usize),
    LocalSize,
}

pub fn obstacle(node: &Node, values: &Values) -> Option<Obstacle> {
    let (inside, mut found) = (node.definitions(values), None);
    let has_room = |array: Value| capacity(&values[array].shape, values, &|size| !inside.contains(&size)).is_some();
    node.walk(&mut |inner| {
        if let Op::Extern { function, .. } = inner.op {
            found = Some(Obstacle::Extern(function));
        } else if !std::ptr::eq(inner, node) && !inner.outputs().chain(inner.parameters()).all(has_room) {
            found.get_or_insert(Obstacle::LocalSize);
        }
    });
    found
}

fn is_call(node: &Node) -> bool {
    node.is_bulk() || matches!(node.op, Op::Extern { .. })
}

fn is_long_and_sequential(node: &Node, values: &Values) -> bool {
    matches!(node.op, Op::Repeat(_))
        && !node.span.in_prelude()
        && !node.any(&mut is_call)
        && Work::fixed(node, values).is_none_or(|work| work >= SMALL_WORK)
}

/// A length that varies often belongs to a slice of a large array, all of which would have to move.
fn is_small(node: &Node, values: &Values) -> bool {
    let is_short =
        |value: Value| values.most_cells(&values[value].shape).is_some_and(|cells| (cells as f64) < SMALL_WORK);
    let has_short_arrays = || node.free_values(values).into_iter().chain(node.outputs()).all(is_short);
    let work = Work::fixed(node, values).or_else(|| Work::at_most(node, values).filter(|_| has_short_arrays()));
    work.is_some_and(|work| work < SMALL_WORK)
}

impl Task<'_> {
    fn spans(&self) -> Vec<Span> {
        let mut spans = Vec::new();
        self.node.walk(&mut |node| spans.extend((!matches!(node.op, Op::Free(_))).then_some(node.span)));
        spans
    }

    fn excludes(&self, other: &Self) -> bool {
        self.arms.iter().any(|&(condition, is_first)| other.arms.contains(&(condition, !is_first)))
    }
}

impl<'a> Schedule<'a> {
    pub fn new(program: &'a Program, target: Target) -> Self {
        let mut schedule = Self {
            graph: DiGraph::new(),
            mappings: FxHashMap::default(),
            sorts: FxHashMap::default(),
            program,
            target,
        };
        schedule.add_block(&program.body, None, &[], &mut FxHashMap::default());
        schedule.keep_small_work_on_cpu();
        let streams = streams::assign(&schedule.graph, |task| task.verdict == Verdict::Gpu, Task::excludes);
        for (task, stream) in schedule.graph.node_weights_mut().zip(streams) {
            task.stream = stream;
            let processor = match target {
                Target::Cuda(_, gpu) if task.verdict == Verdict::Gpu => Processor::Gpu(gpu),
                Target::Cpp(cpu) | Target::Cuda(cpu, _) | Target::Scala(Some(cpu)) => Processor::Simd(cpu),
                Target::Scala(None) => Processor::Plain,
            };
            if let Some(parallel) = task.node.as_loop() {
                let mapping = mapping::map(task.node, parallel, &program.values, processor);
                schedule.mappings.insert(parallel.index, Mapping { stream, ..mapping });
            } else if let (Verdict::Gpu, Target::Cuda(_, gpu)) = (&task.verdict, target) {
                let sort = Sort::plan(task.node, &program.values, gpu);
                schedule.sorts.extend(sort.map(|sort| (task.node.results[0], Sort { stream, ..sort })));
            }
        }
        mapping::map_steps(&program.body, &program.values, &mut schedule.mappings);
        schedule
    }

    pub fn placements(&self) -> Vec<Placement> {
        self.graph.node_indices().map(|at| self.placement(at)).collect()
    }

    /// The number, the title and the source of the node with this key.
    pub fn describe(&self, key: Value) -> Option<(usize, String, Vec<Span>)> {
        let (at, task) = self.graph.node_weights().find_position(|task| task.node.task_key() == Some(key))?;
        Some((at, task.node.title(&self.program.values), task.spans()))
    }

    /// The graph for Graphviz.
    pub fn dot(&self) -> String {
        let labelled = self.graph.map(
            |at, _| {
                let Placement { name, device, reason, .. } = self.placement(at);
                let device = if device == Device::Gpu { "GPU" } else { "CPU" };
                [format!("{}: {name}", at.index()), device.to_owned()].into_iter().chain(reason).join("\n")
            },
            |_, ()| "",
        );
        Dot::with_config(&labelled, &[Config::EdgeNoLabel]).to_string()
    }

    /// `makers` gives, for each value so far, the nodes that it comes from.
    fn add_block(
        &mut self,
        block: &'a Block,
        repeat: Option<Value>,
        arms: &[(Value, bool)],
        makers: &mut FxHashMap<Value, Vec<NodeIndex>>,
    ) {
        let values = &self.program.values;
        for node in &block.nodes {
            let is_task = is_call(node) || is_long_and_sequential(node, values);
            let mut used = Vec::new();
            match &node.op {
                _ if is_task => used = node.free_values(values),
                Op::Repeat(inner) => {
                    for (&state, initial) in inner.state.iter().zip(&inner.initial) {
                        makers.insert(state, makers.get(initial).cloned().unwrap_or_default());
                    }
                    self.add_block(&inner.body, Some(inner.index), arms, makers);
                }
                Op::If { condition, then, otherwise } => {
                    for (block, is_first) in [(then, true), (otherwise, false)] {
                        self.add_block(block, repeat, &[arms, &[(*condition, is_first)]].concat(), makers);
                    }
                }
                _ => {}
            }
            if !is_task {
                node.operands(&mut |&operand| used.push(operand));
                used.extend(node.blocks().iter().flat_map(|inner| &inner.results));
            }
            let sources = used.iter().filter_map(|&value| makers.get(&values.owner(value))).flatten();
            let mut sources = sources.copied().unique().collect_vec();
            if is_task {
                let task = Task { node, repeat, arms: arms.into(), verdict: self.ask_gpu(node), stream: None };
                let task = self.graph.add_node(task);
                sources.iter().for_each(|&source| _ = self.graph.add_edge(source, task, ()));
                sources = vec![task];
            }
            makers.extend(node.outputs().map(|output| (output, sources.clone())));
        }
    }

    fn ask_gpu(&self, node: &Node) -> Verdict {
        if matches!(node.op, Op::Repeat(_)) {
            return Verdict::InOrder;
        }
        if !matches!(self.target, Target::Cuda(..)) {
            return Verdict::NoGpu;
        }
        if let (Op::Native { routine, .. }, None) = (&node.op, Sort::keys_of(node)) {
            return Verdict::Declined(format!("a large `{}` is a native routine of the CPU", routine.name()));
        }
        match obstacle(node, &self.program.values) {
            Some(Obstacle::Extern(function)) => {
                let symbol = &self.program.interface.externs[function].symbol;
                Verdict::Declined(format!("it calls the extern function `{symbol}`, which runs only on the CPU"))
            }
            Some(Obstacle::LocalSize) => {
                Verdict::Declined("it has a local array whose size depends on the data".to_owned())
            }
            None => Verdict::Gpu,
        }
    }

    /// A small node follows its neighbours, since moving its data would cost more than running it.
    fn keep_small_work_on_cpu(&mut self) {
        let on_gpu = self.graph.node_indices().filter(|&at| self.graph[at].verdict == Verdict::Gpu);
        let (small, large): (Vec<_>, Vec<_>) =
            on_gpu.partition(|&at| is_small(self.graph[at].node, &self.program.values));
        let busy_loops = large.iter().map(|&at| self.graph[at].repeat).unique().collect_vec();
        for at in small {
            let mut neighbours = self.graph.neighbors_undirected(at).map(|other| &self.graph[other].verdict).peekable();
            let repeat = self.graph[at].repeat;
            if neighbours.peek().is_some() && neighbours.all(|verdict| matches!(verdict, Verdict::Declined(_))) {
                self.graph[at].verdict = Verdict::TooSmall("it is small, and all its neighbours run on the CPU");
            } else if repeat.is_some() && !busy_loops.contains(&repeat) {
                self.graph[at].verdict =
                    Verdict::TooSmall("its sequential loop has only small steps, which the CPU runs faster");
            }
        }
    }

    /// For each node that this one needs, why the two are not one.
    fn unfused(&self, at: NodeIndex) -> Vec<(usize, &'static str)> {
        let (consumer, sources) = (&self.graph[at], self.graph.neighbors_directed(at, Incoming).sorted().collect_vec());
        let reasons = sources.iter().filter_map(|&source| {
            let producer = &self.graph[source];
            let distance = Distance {
                other_device: (producer.verdict == Verdict::Gpu) != (consumer.verdict == Verdict::Gpu),
                other_sequential_loop: producer.repeat != consumer.repeat,
                has_detour: sources
                    .iter()
                    .any(|&other| other > source && has_path_connecting(&self.graph, source, other, None)),
            };
            Some((source.index(), why_unfused(producer.node, consumer.node, distance, &self.program.values)?))
        });
        reasons.take(MOST_REASONS).collect()
    }

    fn placement(&self, at: NodeIndex) -> Placement {
        let task = &self.graph[at];
        let (values, parallel) = (&self.program.values, task.node.as_loop());
        let mapping = parallel.map(|parallel| (parallel, &self.mappings[&parallel.index]));
        let on_gpu = task.verdict == Verdict::Gpu;
        let mut phrases = match task.node.op {
            Op::Native { .. } if on_gpu => {
                self.sorts.get(&task.node.results[0]).map(Sort::describe).unwrap_or_default()
            }
            Op::Native { routine, .. } => vec![format!("the native routine `{}`", routine.name())],
            _ => mapping.map(|(parallel, mapping)| mapping.describe(parallel, values)).unwrap_or_default(),
        };
        let mut earlier = self.graph.node_indices().take(at.index());
        let rival = earlier.find(|&other| self.graph[other].excludes(task));
        phrases.extend(rival.map(|rival| format!("runs only when node {} does not", rival.index())));
        Placement {
            name: task.node.title(values),
            device: if on_gpu { Device::Gpu } else { Device::Cpu },
            stream: task.stream,
            spans: task.spans(),
            needs: self.graph.neighbors_directed(at, Incoming).map(NodeIndex::index).sorted().collect(),
            is_repeated: task.repeat.is_some(),
            reason: match &task.verdict {
                Verdict::Declined(reason) => Some(reason.clone()),
                Verdict::TooSmall(reason) => Some((*reason).to_owned()),
                Verdict::InOrder => {
                    Some("its rounds run in order on one thread, since one may need the one before".into())
                }
                Verdict::Gpu | Verdict::NoGpu => mapping.and_then(|(_, mapping)| mapping.refusal.clone()),
            },
            unfused: self.unfused(at),
            declined: matches!(task.verdict, Verdict::Declined(_)),
            mapping: phrases,
        }
    }
}

impl Node {
    /// What tells its task from all others. A sequential loop, which may launch its steps itself, has that of its first.
    pub(crate) fn task_key(&self) -> Option<Value> {
        match &self.op {
            Op::Loop(parallel) => Some(parallel.index),
            Op::Native { .. } => self.results.first().copied(),
            Op::Repeat(repeat) => repeat.body.nodes.iter().find_map(Self::task_key),
            _ => None,
        }
    }

    /// The user's names for what it makes, or else the kind of work that it does.
    pub(crate) fn title(&self, values: &Values) -> String {
        let names = self.outputs().filter_map(|output| values[output].name.clone()).unique().join(", ");
        let kind = match self.as_loop() {
            Some(parallel) if parallel.sinks.iter().any(|sink| sink.operator().is_some()) => "reduction",
            Some(_) => "map",
            None if matches!(self.op, Op::Repeat(_)) => "sequential loop",
            None => "call",
        };
        if names.is_empty() { kind.to_owned() } else { names }
    }
}
