//! `--plot`: the panels that suit a result's shape.

mod clusters;
mod draw;

use raddle_value::{Array, ScalarType, Tree, Value};

pub use draw::svg;

/// A table of more rows than this is drawn as lines.
const MOST_BARS: usize = 40;
const MOST_PANELS: usize = 12;

pub struct Panel {
    title: String,
    /// What the horizontal and the vertical axis show.
    axes: [String; 2],
    marks: Marks,
}

enum Marks {
    Line(Array),
    /// A matrix, or the mean over the last axis of an array of three.
    HeatMap(Array),
    Bars(Vec<(String, f64)>),
    /// Each point has the number of its cluster.
    Scatter {
        points: Vec<([f64; 2], usize)>,
        centres: Vec<[f64; 2]>,
    },
}

impl Panel {
    fn new(title: &str, axes: [&str; 2], marks: Marks) -> Self {
        Self { title: title.into(), axes: axes.map(String::from), marks }
    }
}

/// The panels for a result, and the names of what is left out. A clustering takes its points from among `inputs`.
pub fn panels(result: &Value, inputs: &[(String, Value)]) -> (Vec<Panel>, Vec<String>) {
    if let Some(panel) = clusters::panel(result, inputs) {
        return (vec![panel], Vec::new());
    }
    let (mut panels, mut left_out) = (Vec::new(), Vec::new());
    add_panels("result", result, &mut panels, &mut left_out);
    let scalars = result.named_leaves().into_iter().filter(|(_, leaf)| leaf.shape().is_empty() && is_numeric(leaf));
    let bars: Vec<_> = scalars.map(|(name, leaf)| (name, leaf.get(0).float())).collect();
    if panels.is_empty() && !bars.is_empty() {
        panels.push(Panel::new("result", ["field", "value"], Marks::Bars(bars)));
    }
    left_out.extend(panels.drain(MOST_PANELS.min(panels.len())..).map(|panel| panel.title));
    (panels, left_out)
}

fn add_panels(name: &str, value: &Value, panels: &mut Vec<Panel>, left_out: &mut Vec<String>) {
    match value {
        Tree::Leaf(array) => match (array.shape(), is_numeric(array)) {
            ([], _) => {}
            ([_], true) => panels.push(Panel::new(name, ["index", name], Marks::Line(array.clone()))),
            ([_, _] | [_, _, 1], true) => {
                panels.push(Panel::new(name, ["column", "row"], Marks::HeatMap(array.clone())))
            }
            ([_, _, _], true) => {
                let title = format!("{name}, mean over the last axis");
                panels.push(Panel::new(&title, ["column", "row"], Marks::HeatMap(array.clone())));
            }
            _ => left_out.push(name.into()),
        },
        _ if is_small_table(value) => panels.extend(bars(&value.named_leaves())),
        _ => {
            for (field, part) in value.fields() {
                let is_named = name == "result" && !field.starts_with(|first: char| first.is_ascii_digit());
                add_panels(&if is_named { field } else { format!("{name}.{field}") }, part, panels, left_out);
            }
        }
    }
}

/// Vectors of one length are a table too.
fn is_small_table(value: &Value) -> bool {
    let leaves = value.leaves();
    let is_column = |leaf: &&Array| matches!(leaf.shape(), &[len] if len <= MOST_BARS && len == leaves[0].len());
    (matches!(value, Tree::Table { .. }) || leaves.len() > 1) && leaves.iter().all(is_column)
}

/// A panel for each column of numbers. The columns of text name the rows, or else a first column of distinct integers.
fn bars(columns: &[(String, &Array)]) -> Vec<Panel> {
    let is_key =
        |column: &Array| column.element().is_integer() && itertools::Itertools::all_unique(&mut column.scalars());
    let has_text = columns.iter().any(|(_, column)| !is_numeric(column));
    let names_rows = |at: usize| {
        if has_text { !is_numeric(columns[at].1) } else { at == 0 && columns.len() > 1 && is_key(columns[0].1) }
    };
    let (keys, numbers): (Vec<_>, Vec<_>) = (0..columns.len()).partition(|&at| names_rows(at));
    let joined = |part: &dyn Fn(&(String, &Array)) -> String, otherwise: String| {
        if keys.is_empty() {
            otherwise
        } else {
            keys.iter().map(|&at| part(&columns[at])).collect::<Vec<_>>().join(", ")
        }
    };
    let cell =
        |column: &Array, row| if is_numeric(column) { column.get(row).to_string() } else { column.text(row).into() };
    let panels = numbers.iter().map(|&at| {
        let (name, column) = &columns[at];
        let bars =
            (0..column.len()).map(|row| (joined(&|(_, key)| cell(key, row), row.to_string()), column.get(row).float()));
        Panel::new(name, [&joined(&|(name, _)| name.clone(), "row".into()), name], Marks::Bars(bars.collect()))
    });
    panels.collect()
}

fn is_numeric(array: &Array) -> bool {
    array.element() != ScalarType::Str
}
