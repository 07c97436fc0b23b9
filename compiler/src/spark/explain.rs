//! Says where each node of a plan runs, and why.

use itertools::Itertools;

use super::access::{Access, Home};
use super::lengths::Lengths;
use super::plan::Operand;
use crate::ir::{Node, Op, Value, Values};
use crate::pipeline::{Device, Placement};

pub fn sort(node: &Node, values: &Values) -> Placement {
    let mapping = vec!["a sample of the keys sets the borders, and one shuffle sends each key to its block".into()];
    Placement { mapping, ..placement(node, values, Device::Executors, None) }
}

pub fn row_loop(node: &Node, access: &Access, values: &Values) -> Placement {
    let having = |homes: &[Home]| {
        let sinks = access.parallel.sinks.iter();
        let sinks = sinks.filter(|sink| access.homes.get(&sink.id).is_some_and(|home| homes.contains(home)));
        sinks.flat_map(|sink| sink.results.clone()).collect_vec()
    };
    let (mut own_rows, mut broadcast) = (Vec::new(), Vec::new());
    for operand in &access.operands {
        match *operand {
            Operand::Rows(array) => own_rows.push(array),
            Operand::Whole(array) => broadcast.extend((access.is_long && values.is_array(array)).then_some(array)),
        }
    }
    let phrases = [
        ("a task for each block of rows of", own_rows),
        ("broadcast:", broadcast),
        ("an earlier job fetches rows of", access.fetches.iter().map(|fetch| fetch.array).collect()),
        ("an earlier job totals each block for", access.scans.iter().map(|scan| scan.0.results[0]).collect()),
        ("cached on the executors:", having(&[Home::Aligned, Home::Filtered])),
        ("merged in the order of the blocks:", having(&[Home::Partial])),
        ("shuffled into place:", having(&[Home::Anywhere])),
    ];
    let phrases = phrases.into_iter().filter(|(_, arrays)| !arrays.is_empty());
    let mapping = phrases.map(|(phrase, arrays)| format!("{phrase} {}", names(&arrays, values))).collect();
    let short = (!access.is_long).then(|| SHORT.to_owned());
    let reason = short.into_iter().chain(wholes(access, values)).reduce(|a, b| format!("{a}; {b}"));
    Placement {
        mapping,
        ..placement(node, values, if access.is_long { Device::Executors } else { Device::Driver }, reason)
    }
}

const SHORT: &str = "its outer loop is not along a long axis";

/// The loops among `nodes`, and whatever else brings a long array to the driver.
pub fn on_driver(nodes: &[Node], values: &Values, lengths: &Lengths) -> Vec<Placement> {
    let explained = nodes.iter().flat_map(|node| {
        let long = node.free_values(values).into_iter().filter(|&used| lengths.has_long_axis(used)).collect_vec();
        let needs_all = |why: &str| match long.is_empty() {
            true => why.to_owned(),
            false => format!("{why}, so the driver needs all of {}", names(&long, values)),
        };
        let reason = match &node.op {
            Op::If { then, otherwise, .. } => {
                return [then, otherwise].iter().flat_map(|arm| on_driver(&arm.nodes, values, lengths)).collect();
            }
            Op::Loop(parallel) => {
                let access = Access::of(node, parallel, values, lengths);
                [SHORT.to_owned()].into_iter().chain(wholes(&access, values)).join("; ")
            }
            Op::Repeat(_) => needs_all("it is a sequential loop, and none of its steps is along a long axis"),
            Op::Print { .. } if !long.is_empty() => needs_all("it prints"),
            _ => return Vec::new(),
        };
        vec![placement(node, values, Device::Driver, Some(reason))]
    });
    explained.collect()
}

pub fn names(arrays: &[Value], values: &Values) -> String {
    let named = arrays.iter().filter_map(|&array| values[array].name.as_ref()).unique().map(|name| format!("`{name}`"));
    let others = match arrays.iter().filter(|&&array| values[array].name.is_none()).unique().count() {
        0 if !arrays.is_empty() => None,
        0 | 1 => Some("a temporary".to_owned()),
        count => Some(format!("{count} temporaries")),
    };
    named.chain(others).join(", ")
}

fn wholes(access: &Access, values: &Values) -> impl Iterator<Item = String> {
    access
        .wholes
        .iter()
        .map(|&(array, why)| format!("the driver needs all of {}, since {why}", names(&[array], values)))
}

fn placement(node: &Node, values: &Values, device: Device, reason: Option<String>) -> Placement {
    let mut spans = Vec::new();
    node.walk(&mut |inner| spans.push(inner.span));
    let (stream, unfused, mapping) = Default::default();
    Placement {
        name: node.title(values),
        device,
        stream,
        spans,
        reason,
        declined: false,
        unfused,
        mapping,
        needs: Vec::new(),
        is_repeated: false,
    }
}
