//! Gives each of the GPU's nodes a stream, so that those which do not need each other can run at once.
//!
//! Any choice is right, since the runtime adds an event wherever two streams use the same memory.

use itertools::Itertools;
use petgraph::Incoming;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, Reversed};

/// As many as `abi.h` promises.
const STREAMS: usize = 8;

/// An edge leads from a node to a later one that needs it. Two nodes are `exclusive` if at most one of them runs.
///
/// A node takes the stream with the fewest nodes that it does not need, and among those one that feeds it.
pub fn assign<N>(
    graph: &DiGraph<N, ()>,
    on_gpu: impl Fn(&N) -> bool,
    exclusive: impl Fn(&N, &N) -> bool,
) -> Vec<Option<usize>> {
    let (mut queues, mut streams) = (vec![Vec::<NodeIndex>::new(); STREAMS], vec![None; graph.node_count()]);
    for at in graph.node_indices().filter(|&at| on_gpu(&graph[at])) {
        let mut needed = Dfs::new(Reversed(graph), at);
        while needed.next(Reversed(graph)).is_some() {}
        let delays = |other: &&NodeIndex| !needed.discovered[other.index()] && !exclusive(&graph[at], &graph[**other]);
        let sources = graph.neighbors_directed(at, Incoming).sorted().rev();
        let candidates = sources.filter_map(|source| streams[source.index()]).chain(0..STREAMS);
        let stream = candidates.min_by_key(|&stream| queues[stream].iter().filter(delays).count()).unwrap_or(0);
        queues[stream].push(at);
        streams[at.index()] = Some(stream);
    }
    streams
}
