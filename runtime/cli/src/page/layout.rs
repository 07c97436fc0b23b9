//! Places a graph in layers, from the top down. An edge that skips layers runs in a lane of its own beside the nodes.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

pub const NODE_SIZE: [f64; 2] = [168.0, 46.0];
const LANE_WIDTH: f64 = 2.0;
const GAP: [f64; 2] = [14.0, 34.0];
const SWEEPS: usize = 8;
/// A pull to the middle, without which a long chain wanders sideways.
const KEPT_OFFSET: f64 = 0.9;

pub struct Layout {
    pub size: [f64; 2],
    /// The middle of each node.
    pub centres: Vec<[f64; 2]>,
    /// From which node to which, through the middle of a place in each layer.
    pub edges: Vec<(usize, usize, Vec<[f64; 2]>)>,
    /// The edges that a longer path implies. They take no room.
    pub shortcuts: Vec<(usize, usize)>,
}

/// A node, or the lane that the edges from one node share in one layer.
struct Place {
    layer: usize,
    width: f64,
    x: f64,
    /// Its neighbours above, and below.
    links: [Vec<usize>; 2],
}

/// `needs` gives, for each node, the earlier nodes that have an edge to it.
pub fn place(needs: &[&[usize]]) -> Layout {
    let mut layers = Vec::<usize>::new();
    needs.iter().for_each(|sources| layers.push(sources.iter().map(|&source| layers[source] + 1).max().unwrap_or(0)));
    // A node that needs nothing goes just above its first user, so that the top layer does not take them all.
    for node in (0..needs.len()).filter(|&node| needs[node].is_empty()) {
        let users = (node..needs.len()).filter(|&user| needs[user].contains(&node));
        layers[node] = users.map(|user| layers[user] - 1).min().unwrap_or(0);
    }
    let new_place = |layer, width| Place { layer, width, x: 0.0, links: Default::default() };
    let mut places = layers.iter().map(|&layer| new_place(layer, NODE_SIZE[0])).collect_vec();
    let (mut lanes, mut paths) = (HashMap::new(), Vec::new());
    let mut ancestors = Vec::<HashSet<usize>>::new();
    for sources in needs {
        ancestors.push(sources.iter().flat_map(|source| ancestors[*source].iter().chain([source])).copied().collect());
    }
    let edges = needs.iter().enumerate().flat_map(|(to, sources)| sources.iter().map(move |&from| (from, to)));
    let (shortcuts, edges): (Vec<_>, Vec<_>) =
        edges.partition(|(from, to)| needs[*to].iter().any(|&other| ancestors[other].contains(from)));
    for (from, to) in edges {
        let between = (layers[from] + 1..layers[to]).map(|layer| {
            *lanes.entry((from, layer)).or_insert_with(|| {
                places.push(new_place(layer, LANE_WIDTH));
                places.len() - 1
            })
        });
        let path = [from].into_iter().chain(between).chain([to]).collect_vec();
        for (&upper, &lower) in path.iter().tuple_windows() {
            if !places[upper].links[1].contains(&lower) {
                places[upper].links[1].push(lower);
                places[lower].links[0].push(upper);
            }
        }
        paths.push((from, to, path));
    }

    let mut rows = vec![Vec::new(); layers.iter().max().map_or(0, |last| last + 1)];
    places.iter().enumerate().for_each(|(at, place)| rows[place.layer].push(at));
    for side in (0..=SWEEPS).map(|sweep| sweep % 2) {
        for layer in (0..rows.len()).map(|step| if side == 0 { step } else { rows.len() - 1 - step }).collect_vec() {
            arrange(&mut rows[layer], &mut places, side);
        }
    }
    let left = places.iter().map(|place| place.x - place.width / 2.0).fold(f64::INFINITY, f64::min) - GAP[0];
    let right = places.iter().map(|place| place.x + place.width / 2.0 - left).fold(0.0, f64::max);
    let pitch = NODE_SIZE[1] + GAP[1];
    let centre = |at: usize| [(places[at].x - left).round(), (places[at].layer as f64 + 0.5) * pitch];
    Layout {
        size: [(right + GAP[0]).ceil(), rows.len() as f64 * pitch],
        shortcuts,
        centres: (0..needs.len()).map(centre).collect(),
        edges: paths.into_iter().map(|(from, to, path)| (from, to, path.into_iter().map(centre).collect())).collect(),
    }
}

/// Puts each place of a layer as near to the mean of its neighbours on one side as the others let it.
fn arrange(row: &mut [usize], places: &mut [Place], side: usize) {
    for &at in &*row {
        let links = &places[at].links[side];
        if !links.is_empty() {
            places[at].x = KEPT_OFFSET * links.iter().map(|&other| places[other].x).sum::<f64>() / links.len() as f64;
        }
    }
    row.sort_by(|&a, &b| places[a].x.total_cmp(&places[b].x));
    // Places that would overlap move as one run: this is its count, and the sum of the shifts that they want.
    let (mut runs, mut packed, mut end) = (Vec::<(usize, f64)>::new(), Vec::new(), 0.0);
    for &at in &*row {
        packed.push(end + places[at].width / 2.0);
        let mut run = (1, places[at].x - packed[packed.len() - 1]);
        while let Some(before) = runs.pop_if(|before| before.1 / before.0 as f64 > run.1 / run.0 as f64) {
            run = (before.0 + run.0, before.1 + run.1);
        }
        runs.push(run);
        end += places[at].width + GAP[0];
    }
    let shifts = runs.into_iter().flat_map(|(count, sum)| std::iter::repeat_n(sum / count as f64, count));
    row.iter().zip(packed).zip(shifts).for_each(|((&at, x), shift)| places[at].x = x + shift);
}
