//! Makes a program of its own from a part of another.

use itertools::Itertools;
use raddle_value::{ScalarType, Tree};
use rustc_hash::FxHashMap;

use crate::ir::{Block, InputSource, Interface, Node, Plain, Program, Rewriter, Sink, SinkKind, Value};

/// How many rows a block is guessed to have.
const USUAL_ROWS: i128 = 1 << 18;

/// A piece under construction. It takes its inputs in the order that they are added.
pub struct Open<'a> {
    pub rewriter: &'a mut Rewriter,
    /// The input that stands for each scalar of the whole program.
    scalars: FxHashMap<Value, Value>,
}

/// `build` gives the results.
pub fn piece(whole: &Program, build: impl FnOnce(&mut Open) -> Vec<Value>) -> Program {
    let mut piece = Program {
        name: whole.name.clone(),
        values: whole.values.clone(),
        interface: Interface { inputs: Vec::new(), ..whole.interface.clone() },
        body: Block::default(),
        result: Tree::Leaf(()),
    };
    let mut results = Vec::new();
    piece.rewrite_with(&mut Plain, |rewriter| results = build(&mut Open { rewriter, scalars: FxHashMap::default() }));
    piece.result = Tree::Tuple(vec![Tree::Leaf(()); results.len()]);
    piece.body.results = results;
    piece
}

impl Open<'_> {
    /// An input that stands for all of `old`.
    pub fn take_whole(&mut self, old: Value) {
        let shape = self.rewriter.build.shape(old).to_vec();
        let new = self.take_like(old, &[], &shape);
        if !shape.is_empty() || *self.scalars.entry(old).or_insert(new) == new {
            self.rewriter.bind(old, new);
        }
    }

    /// An input that holds some rows of `old`: so many, or else any number.
    pub fn take_rows(&mut self, old: Value, rows: Option<Value>) -> Value {
        let shape = self.rewriter.build.shape(old).to_vec();
        self.take_like(old, &[rows], &shape[1..])
    }

    /// An input that has nothing to do with the whole program's values.
    pub fn take_new(&mut self, name: &str, element: ScalarType, sizes: &[Option<Value>]) -> Value {
        let new = self.rewriter.build.input(InputSource::Argument, element, sizes);
        self.rewriter.build.name(new, name);
        let values = &mut self.rewriter.build.values;
        for (_, size) in values.own_sizes(new).collect_vec() {
            (values[size].range.1, values[size].expected) = (i32::MAX.into(), Some(USUAL_ROWS));
        }
        new
    }

    /// A count comes as the shape of an array with no cells, since loops over sizes count in an `Int`.
    pub fn take_count(&mut self, name: &str) -> Value {
        let zero = self.rewriter.build.integer(0);
        let empty = self.take_new("empty", ScalarType::Bool, &[None, Some(zero)]);
        let count = self.rewriter.build.shape(empty)[0];
        self.rewriter.build.name(count, name);
        count
    }

    fn take_like(&mut self, old: Value, leading: &[Option<Value>], old_sizes: &[Value]) -> Value {
        let values = &self.rewriter.build.values;
        let info = values[old].clone();
        let known =
            old_sizes.iter().map(|size| values.constant(*size).map(|_| *size).or(self.scalars.get(size).copied()));
        let sizes = leading.iter().copied().chain(known).collect_vec();
        let new = self.take_new(info.name.as_deref().unwrap_or("given"), info.element, &sizes);
        self.learn(new, old);
        for (axis, &size) in (leading.len()..).zip(old_sizes).filter(|&(axis, _)| sizes[axis].is_none()) {
            let own = self.rewriter.build.shape(new)[axis];
            self.learn(own, size);
            if *self.scalars.entry(size).or_insert(own) == own {
                self.rewriter.bind(size, own);
            }
        }
        new
    }

    /// Gives `new` all that is known about `old`.
    pub fn learn(&mut self, new: Value, old: Value) {
        let values = &mut self.rewriter.build.values;
        let ((low, high), held) = (values[old].range, values[new].range);
        values[new].range = (low.clamp(held.0, held.1), high.clamp(held.0, held.1));
        (values[new].expected, values[new].is_aligned) = (values.estimate(old), values[old].is_aligned);
    }
}

/// What `nodes` use from before them. Arrays come first, so that their sizes stand for themselves.
pub fn operands<'a>(whole: &Program, nodes: impl Iterator<Item = &'a Node> + Clone) -> Vec<Value> {
    let (values, made) = (&whole.values, nodes.clone().flat_map(Node::outputs).collect_vec());
    let used = nodes.flat_map(|node| node.free_values(values)).unique();
    used.filter(|&value| !made.contains(&values.owner(value))).sorted_by_key(|&value| !values.is_array(value)).collect()
}

pub fn on_driver(whole: &Program, nodes: &[Node], operands: &[Value], results: &[Value]) -> Program {
    piece(whole, |open| {
        operands.iter().for_each(|&operand| open.take_whole(operand));
        open.rewriter.splice_nodes(&mut Plain, nodes);
        open.rewriter.get_all(results)
    })
}

/// What the operator and the identity of a sink use.
pub fn combiner_operands(whole: &Program, sink: &Sink) -> Vec<Value> {
    let (values, mut used) = (&whole.values, sink.identity().to_vec());
    if let Some(lambda) = sink.lambda() {
        let made =
            lambda.body.nodes.iter().flat_map(Node::outputs).chain(lambda.left.iter().chain(&lambda.right).copied());
        let made = made.collect_vec();
        let named = operands(whole, lambda.body.nodes.iter()).into_iter().chain(lambda.body.results.iter().copied());
        used.extend(named.filter(|&value| !made.contains(&values.owner(value))));
    }
    used.into_iter().filter(|&value| values.constant(value).is_none()).unique().collect()
}

/// Emits a list to a flat copy of a sink. After `operands` it takes the copy's size, the cell of each emit, a vector of
/// each component, and the base if the sink has one. It gives a vector of each component.
pub fn combiner(whole: &Program, sink: &Sink, operands: &[Value]) -> Program {
    piece(whole, |open| {
        operands.iter().for_each(|&operand| open.take_whole(operand));
        let elements = sink.results.iter().map(|&result| whole.values[result].element).collect_vec();
        let size = open.take_count("size");
        let cells = open.take_new("cells", ScalarType::I64, &[None]);
        let count = open.rewriter.build.shape(cells)[0];
        let terms = elements.iter().map(|&element| open.take_new("terms", element, &[Some(count)])).collect_vec();
        let base = sink.base().map(|_| open.take_new("base", elements[0], &[Some(size)]));

        let rewriter = &mut *open.rewriter;
        let (each, rank) = (rewriter.build.begin_loop(count), sink.shape.len().min(1));
        let flat = match sink.kind {
            SinkKind::Write { .. } => rewriter.build.sink(&each, SinkKind::Write { base }, &elements, &[size]),
            SinkKind::Reduce { .. } => rewriter.copy_sink(&mut Plain, &each, sink, &[size][..rank]),
        };
        let build = &mut rewriter.build;
        let cell = build.read(cells, &[each.index]);
        let terms = terms.into_iter().map(|terms| build.read(terms, &[each.index])).collect_vec();
        build.emit(flat.id, &[cell][..rank], &terms);
        build.end_loop(each);
        let totals = flat.results.into_iter().map(|total| if rank == 0 { build.vector(vec![total]) } else { total });
        let totals = totals.collect_vec();
        // With no names, the combiners of like sinks are one piece.
        totals.iter().for_each(|&total| build.values[total].name = None);
        totals
    })
}
