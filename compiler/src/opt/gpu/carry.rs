//! Sorts a column along with its keys, where an order would only be used to gather those two. A GPU takes about as long
//! over each such gather as over the whole sort.

use itertools::Itertools;
use raddle_value::{Routine, ScalarType};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{BinaryOp, Builder, Def, Expr, Node, Op, Pass, Program, Rewriter, Value, Values};
use crate::mapping::Sort;
use crate::opt::apply;

/// A shorter column is sorted faster by a network, which gives only an order.
const LEAST_ROWS: i128 = Sort::NETWORK_KEYS as i128 + 1;

pub fn carry_through_sorts(program: &mut Program) {
    let (mut earlier, mut plans) =
        (FxHashSet::from_iter(program.interface.inputs.iter().map(|input| input.value)), FxHashMap::default());
    program.body.walk(&mut |node| {
        if let Op::Native { routine: Routine::Order, arguments, .. } = &node.op
            && let [keys] = arguments[..]
            && let [rows] = program.values[keys].shape[..]
            && program.values[keys].element == ScalarType::U32
            && program.values[rows].range.1 <= i32::MAX.into()
            && program.values.estimate(rows).is_some_and(|rows| rows >= LEAST_ROWS)
        {
            plans.extend(Plan::of(program, keys, node.results[0], &earlier).map(|plan| (node.results[0], plan)));
        }
        earlier.extend(node.outputs().chain(node.parameters()));
    });
    if !plans.is_empty() {
        apply(program, &mut Carrier { plans, sorted: FxHashMap::default(), positions: FxHashMap::default() });
    }
}

struct Plan {
    keys: Value,
    /// The integers of which the keys are made, and the bits that were flipped.
    source: Option<(Value, Option<Value>)>,
    column: Value,
}

impl Plan {
    fn of(program: &Program, keys: Value, order: Value, earlier: &FxHashSet<Value>) -> Option<Self> {
        let (values, mut source) = (&program.values, None);
        let (mut positions, mut gathered, mut uses, mut known_uses) = (FxHashSet::default(), Vec::new(), 0, 0);
        program.body.walk(&mut |node| {
            source = source.or_else(|| source_of(keys, node, values));
            known_uses += match &node.op {
                Op::Read { array, .. } if *array == order => usize::from(positions.insert(node.results[0])),
                Op::Read { array, indices } if matches!(indices[..], [at] if positions.contains(&at)) => {
                    gathered.push(*array);
                    1
                }
                Op::Scalar(expr) => usize::from(bounded(*expr, keys, values).is_some_and(|at| positions.contains(&at))),
                // Such a check goes with its condition.
                Op::Check { values, .. } => values.iter().filter(|value| positions.contains(value)).count(),
                _ => 0,
            };
        });
        program.body.uses(&mut |value| uses += usize::from(value == order || positions.contains(&value)));
        let is_key = |array: &Value| *array == keys || source.is_some_and(|source| source.0 == *array);
        let column = gathered.into_iter().filter(|array| !is_key(array)).unique().exactly_one().ok()?;
        let fits = values[column].element.bytes() <= 4 && values[column].shape == values[keys].shape;
        (uses == known_uses && fits && earlier.contains(&column)).then_some(Self { keys, source, column })
    }
}

/// The position that `expr` tests against an end of `array`.
fn bounded(expr: Expr, array: Value, values: &Values) -> Option<Value> {
    match expr {
        Expr::Binary(BinaryOp::Le, zero, position) if values.integer(zero) == Some(0) => Some(position),
        Expr::Binary(BinaryOp::Lt, position, rows) if rows == values[array].shape[0] => Some(position),
        _ => None,
    }
}

/// Succeeds if `node` makes `keys` by widening integers, and flipping fixed bits.
fn source_of(keys: Value, node: &Node, values: &Values) -> Option<(Value, Option<Value>)> {
    let map = node.as_loop()?;
    let sink =
        map.sinks.iter().find(|sink| sink.results == [keys] && sink.operator().is_none() && sink.base().is_none())?;
    let key = map.body.nodes.iter().find_map(|node| match &node.op {
        Op::Emit { indices, values, .. } if node.emits_to(sink.id) && *indices == [map.index] => Some(values[0]),
        _ => None,
    })?;
    let (word, flipped) = match values[key].def {
        Def::Scalar(Expr::Binary(BinaryOp::Xor, word, bits)) if values.constant(bits).is_some() => (word, Some(bits)),
        _ => (key, None),
    };
    let element = if let Def::Scalar(Expr::Cast(_, element)) = values[word].def { element } else { word };
    let is_whole = values[element].element.is_integer() && values[element].element.bytes() <= 4;
    map.body.nodes.iter().find_map(|node| match &node.op {
        Op::Read { array, indices } if is_whole && node.results == [element] && *indices == [map.index] => {
            Some((*array, flipped))
        }
        _ => None,
    })
}

struct Carrier {
    /// These are all by the order.
    plans: FxHashMap<Value, Plan>,
    sorted: FxHashMap<Value, Vec<Value>>,
    /// For each element of an order: that order, and the element's place in it.
    positions: FxHashMap<Value, (Value, Value)>,
}

impl Pass for Carrier {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let replacement = match &node.op {
            Op::Native { .. } if self.plans.contains_key(&node.results[0]) => {
                let Plan { keys, column, .. } = self.plans[&node.results[0]];
                let sorted = sort_along(rewriter.get(keys), rewriter.get(column), &mut rewriter.build);
                self.sorted.insert(node.results[0], sorted);
                None
            }
            Op::Read { array, indices } if self.plans.contains_key(array) => {
                self.positions.insert(node.results[0], (*array, indices[0]));
                None
            }
            Op::Read { array, indices } => {
                self.positions.get(&indices[0]).map(|&(order, place)| self.read(rewriter, *array, order, place))
            }
            &Op::Scalar(expr @ Expr::Binary(_, a, b)) => {
                let orders = [a, b].into_iter().filter_map(|side| Some((side, self.positions.get(&side)?.0)));
                let holds = { orders }.any(|(side, order)| bounded(expr, order, &rewriter.build.values) == Some(side));
                holds.then(|| rewriter.build.boolean(true))
            }
            _ => None,
        };
        match replacement {
            Some(new) => rewriter.bind(node.results[0], new),
            None => rewriter.copy(self, node),
        }
    }
}

impl Carrier {
    fn read(&self, rewriter: &mut Rewriter, array: Value, order: Value, place: Value) -> Value {
        let (plan, place, build) = (&self.plans[&order], rewriter.get(place), &mut rewriter.build);
        let word = build.read(self.sorted[&order][usize::from(array == plan.column)], &[place]);
        let flipped = plan.source.filter(|source| source.0 == array).and_then(|source| source.1);
        let word = flipped.map_or(word, |bits| build.binary(BinaryOp::Xor, word, bits));
        match build.element(array) {
            ScalarType::F32 => build.scalar(Expr::Bitcast(ScalarType::F32, word)),
            element => build.cast(element, word),
        }
    }
}

fn sort_along(keys: Value, mut column: Value, build: &mut Builder) -> Vec<Value> {
    let shape = build.shape(keys).to_vec();
    if build.element(column).bytes() < 4 {
        column = build.tabulate(&shape, |build, cell| {
            let narrow = build.read(column, cell);
            build.cast(ScalarType::U32, narrow)
        });
    }
    build.call_native(Routine::Carry, vec![keys, column], [(); 2].map(|()| (ScalarType::U32, shape.clone())))
}
