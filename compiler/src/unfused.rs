//! Says why a loop was not fused with one whose results it needs.

use crate::ir::{Loop, Node, Op, Values};

/// What stands between two loops, as the scheduler's graph shows it.
pub struct Distance {
    pub other_device: bool,
    pub other_sequential_loop: bool,
    /// Whether the consumer also needs a node that needs the producer.
    pub has_detour: bool,
}

pub fn why_unfused(producer: &Node, consumer: &Node, distance: Distance, values: &Values) -> Option<&'static str> {
    let (first, second) = (producer.as_loop()?, consumer.as_loop()?);
    let used = consumer.free_values(values);
    let is_used = |sink: &&crate::ir::Sink| sink.results.iter().any(|result| used.contains(result));
    Some(if distance.other_device {
        "they run on different devices"
    } else if distance.other_sequential_loop {
        "one of them is repeated by a sequential loop, and the other is not"
    } else if first.sinks.iter().filter(is_used).any(|sink| sink.operator().is_some()) {
        "it needs the finished result of a reduction there"
    } else if distance.has_detour {
        "it also needs a later node, which has to wait for that one"
    } else if !first.sinks.iter().any(|sink| is_used(&sink)) {
        "what it needs from there passes through a branch, a sequential loop or scalar code"
    } else if producer.prints() || consumer.prints() {
        "printed lines must keep their order"
    } else if first.extent != second.extent || reads_other_rows(producer, second) {
        "it reads rows other than the one that each iteration there makes"
    } else {
        "together they would repeat work, or need mappings that conflict"
    })
}

fn reads_other_rows(producer: &Node, consumer: &Loop) -> bool {
    consumer.body.any(&mut |node| match &node.op {
        Op::Read { array, indices } => indices[0] != consumer.index && producer.outputs().any(|made| made == *array),
        _ => false,
    })
}
