//! Works out once for each key what many rows compute from that key alone, such as `rank[source] / degree[source]`.
//! Each row then gathers one cell in place of several.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::apply;
use super::cone::Cone;
use super::cost::cost;
use super::tables::{LEAST_COST, LookUp};
use crate::ir::{Def, Node, Op, Pass, Program, Rewriter, Value, Values};
use crate::mapping::Work;

/// The rows for each key that repay a table.
const LEAST_USES: f64 = 4.0;

pub fn tabulate_by_key(program: &mut Program) {
    apply(program, &mut Tabulator);
}

struct Tabulator;

impl Pass for Tabulator {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Op::Loop(_) = &node.op else { return rewriter.copy(self, node) };
        let mut finder = Finder::new(node, &rewriter.build.values);
        finder.visit(node, 1.0);
        let tables = finder.tables().into_iter().map(|(value, cone, key)| {
            let open = rewriter.build.begin_loop(rewriter.get(key.count));
            rewriter.bind(key.index, open.index);
            let element = cone.build(rewriter);
            (value, (rewriter.build.end_table(vec![open], element), vec![key.index]))
        });
        let tables: FxHashMap<_, _> = tables.collect();
        rewriter.copy(&mut LookUp(&tables), node);
    }
}

/// An index that depends on the data, and the length of the vectors that it reads.
#[derive(Clone, Copy, PartialEq)]
struct Key {
    index: Value,
    count: Value,
}

struct Finder<'a, 'v> {
    values: &'v Values,
    inside: FxHashSet<Value>,
    /// The nodes that need only one key and what is outside the kernel, with how often each runs.
    keyed: Vec<(&'a Node, f64)>,
    keys: FxHashMap<Value, Key>,
    /// What the other nodes use.
    wanted: FxHashSet<Value>,
}

impl<'a, 'v> Finder<'a, 'v> {
    fn new(node: &Node, values: &'v Values) -> Self {
        let (keyed, keys, wanted) = Default::default();
        Self { values, inside: node.definitions(values), keyed, keys, wanted }
    }

    fn key_of(&self, node: &Node) -> Option<Key> {
        match &node.op {
            Op::Read { array, indices } if !self.inside.contains(array) => {
                let (&[index], &[count]) = (&indices[..], &self.values[*array].shape[..]) else { return None };
                let is_position =
                    matches!(self.values[self.values.unwidened(index)].def, Def::Index { .. } | Def::Scalar(_));
                (!is_position && self.inside.contains(&index)).then_some(Key { index, count })
            }
            Op::Scalar(_) => {
                let mut keys = Vec::new();
                node.operands(&mut |operand| {
                    keys.extend(self.inside.contains(operand).then(|| self.keys.get(operand)))
                });
                keys.into_iter().all_equal_value().ok()?.copied()
            }
            _ => None,
        }
    }

    fn visit(&mut self, node: &'a Node, times: f64) {
        if let Some(key) = self.key_of(node) {
            self.keys.insert(node.results[0], key);
            return self.keyed.push((node, times));
        }
        node.operands(&mut |&operand| _ = self.wanted.insert(operand));
        let times = match node.as_loop() {
            Some(inner) => times * Work::trips(inner.extent, self.values),
            // A branch may leave few rows.
            None => 0.0,
        };
        for block in node.blocks() {
            self.wanted.extend(&block.results);
            block.nodes.iter().for_each(|inner| self.visit(inner, times));
        }
    }

    fn tables(&self) -> Vec<(Value, Cone<'a>, Key)> {
        let wanted = self.keyed.iter().filter(|(node, _)| self.wanted.contains(&node.results[0]));
        let tables = wanted.filter_map(|&(node, times)| {
            let (value, key) = (node.results[0], self.keys[&node.results[0]]);
            let same = self.keyed.iter().map(|pair| pair.0).filter(|node| self.keys[&node.results[0]] == key);
            let cone = Cone::of(value, same);
            let is_spared =
                |node: &&&Node| matches!(node.op, Op::Read { .. }) && !self.wanted.contains(&node.results[0]);
            let is_costly = cone.nodes.iter().any(|node| cost(node, self.values) >= LEAST_COST);
            // An integer division is safe only for the keys that have passed its check.
            let is_total = cone
                .nodes
                .iter()
                .all(|node| self.values[node.results[0]].element.is_float() || cost(node, self.values) < LEAST_COST);
            let spared = cone.nodes.iter().filter(is_spared).count();
            let pays = times >= LEAST_USES * self.values.firm_estimate(key.count)? as f64
                && (spared > 1 || (spared == 1 && is_costly));
            (pays && is_total && self.values[value].element.is_float()).then_some((value, cone, key))
        });
        tables.collect()
    }
}
