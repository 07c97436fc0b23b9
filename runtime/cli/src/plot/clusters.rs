//! Recognises a clustering, and lays its points out in a plane.

use itertools::Itertools;
use raddle_value::{Array, Tree, Value};

use super::{Marks, Panel, is_numeric};

const MOST_POINTS: usize = 4000;
/// Beyond so many columns, fewer points are drawn.
const MOST_CELLS: usize = 1 << 20;
const GOLDEN_RATIO: f64 = 1.618;
const POWER_STEPS: usize = 30;
const CENTRE_WORDS: [&str; 4] = ["center", "centre", "centroid", "medoid"];

/// A clustering has a matrix of centres with as many columns as a larger matrix of points, and either a label for each
/// point or a name that says so. Labels that are named as such need no centres.
pub fn panel(result: &Value, inputs: &[(String, Value)]) -> Option<Panel> {
    let outputs = result.named_leaves();
    let given = inputs
        .iter()
        .filter_map(|(name, value)| if let Tree::Leaf(array) = value { Some((name.clone(), array)) } else { None });
    let matrices = given
        .chain(outputs.iter().cloned())
        .filter(|(_, array)| array.shape().len() == 2 && !array.is_empty() && is_numeric(array));
    let (name, points) = matrices.rev().max_by_key(|(_, array)| array.shape()[0])?;
    let (count, width) = (points.shape()[0], points.shape()[1]);
    let is_named = |name: &str, words: &[&str]| words.iter().any(|word| name.to_lowercase().contains(word));

    let labels = outputs.iter().filter(|(_, array)| array.shape() == [count] && array.element().is_integer());
    let labels = labels.min_by_key(|(name, _)| !is_named(name, &["label", "cluster", "assign"]));
    let centres = outputs
        .iter()
        .filter(|(_, array)| matches!(*array.shape(), [k, d] if d == width && k > 0 && k < count) && is_numeric(array));
    let centres = centres.min_by_key(|(name, _)| !is_named(name, &CENTRE_WORDS) && !is_named(name, &["mean"]));
    match (labels, centres) {
        (Some(_), Some(_)) => {}
        (Some((name, _)), None) if is_named(name, &["label", "cluster"]) => {}
        (None, Some((name, _))) if is_named(name, &CENTRE_WORDS) => {}
        _ => return None,
    }

    let row =
        |array: &Array, row: usize| (0..width).map(|column| array.get(row * width + column).float()).collect_vec();
    let shown = count.min(MOST_POINTS).min((MOST_CELLS / width).max(100));
    // A fixed step could fall in with clusters that take turns.
    let scattered = |at: usize| ((at as f64 * GOLDEN_RATIO).fract() * (count / shown) as f64) as usize;
    let sample = (0..shown).map(|at| at * count / shown + scattered(at)).map(|at| (at, row(points, at)));
    let sample = sample.filter(|(_, point)| point.iter().all(|value| value.is_finite())).collect_vec();
    let centres = centres.iter().flat_map(|(_, array)| (0..array.shape()[0]).map(|at| row(array, at))).collect_vec();
    let nearest = |point: &[f64]| {
        let distances =
            centres.iter().map(|centre| centre.iter().zip(point).map(|(a, b)| (a - b).powi(2)).sum::<f64>());
        distances.position_min_by(f64::total_cmp).unwrap_or(0)
    };
    let cluster =
        |at: usize, point: &[f64]| labels.map_or_else(|| nearest(point), |(_, labels)| labels.get(at).word() as usize);

    let directions = if width > 2 {
        principal_directions(&sample.iter().map(|pair| &*pair.1).collect_vec(), width)
    } else {
        Vec::new()
    };
    let place = |point: &[f64], cluster: usize| match *point {
        [x] => [x, cluster as f64],
        [x, y] => [x, y],
        _ => [0, 1].map(|axis| dot(point, &directions[axis])),
    };
    let axes = [0, 1].map(|axis| match width {
        1 if axis == 1 => "cluster".into(),
        1 | 2 => format!("{name}[:, {axis}]"),
        _ => format!("principal component {} of {name}", axis + 1),
    });
    let title =
        if shown < count { format!("{name} by cluster, {shown} of {count}") } else { format!("{name} by cluster") };
    let points = sample
        .iter()
        .map(|(at, point)| (point, cluster(*at, point)))
        .map(|(point, cluster)| (place(point, cluster), cluster));
    let marks = Marks::Scatter {
        points: points.collect(),
        centres: centres.iter().enumerate().map(|(at, centre)| place(centre, at)).collect(),
    };
    Some(Panel { title, axes, marks })
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The two directions in which the points spread most, by power iteration.
fn principal_directions(points: &[&[f64]], width: usize) -> Vec<Vec<f64>> {
    let add = |total: &mut [f64], scale: f64, more: &[f64]| {
        total.iter_mut().zip(more).for_each(|(total, more)| *total += scale * more)
    };
    let mut mean = vec![0.0; width];
    points.iter().for_each(|point| add(&mut mean, 1.0 / points.len() as f64, point));
    let mut found = Vec::<Vec<f64>>::new();
    for axis in 0..2 {
        let mut direction = (1..=width).map(|column| ((column * (axis + 1)) as f64).sin()).collect_vec();
        for _ in 0..POWER_STEPS {
            let (mut next, middle) = (vec![0.0; width], dot(&mean, &direction));
            points.iter().for_each(|point| add(&mut next, dot(point, &direction) - middle, point));
            for earlier in &found {
                let along = dot(&next, earlier);
                add(&mut next, -along, earlier);
            }
            let length = dot(&next, &next).sqrt().max(f64::MIN_POSITIVE);
            direction = next.iter().map(|part| part / length).collect();
        }
        found.push(direction);
    }
    found
}
