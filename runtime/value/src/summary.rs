//! Results for people to read: shortened and aligned, as NumPy shows arrays.

use crate::{Array, Scalar, ScalarType, Tree, Value, print_form};

/// An array with more elements than this, or a table with more rows, shows only the ends of each axis.
const MOST_ELEMENTS: usize = 1000;
const MOST_TABLE_ROWS: usize = 60;
const EDGE_ITEMS: usize = 3;
const LINE_WIDTH: usize = 75;
const FRACTION_DIGITS: usize = 8;

/// The value as `raddle run` shows it, with no final line end.
pub fn summary_form(value: &Value) -> String {
    match value {
        _ if value.leaves().iter().all(|leaf| leaf.shape().is_empty()) && !matches!(value, Tree::Record(_)) => {
            print_form(value)
        }
        Tree::Leaf(array) => summarise_array(array),
        Tree::Table { rank: 1, row } if row.leaves().iter().all(|column| column.shape().len() == 1) => {
            summarise_table(row)
        }
        Tree::Table { row, .. } => summary_form(row),
        Tree::Tuple(_) | Tree::Record(_) => {
            let fields = value.fields().into_iter().map(|(name, field)| match summary_form(field) {
                text if text.contains('\n') || matches!(field, Tree::Record(_)) => {
                    format!("{name} =\n  {}", text.replace('\n', "\n  ").replace("\n  \n", "\n\n"))
                }
                text => format!("{name} = {text}"),
            });
            fields.collect::<Vec<_>>().join("\n")
        }
    }
}

/// The indices to show along an axis; `None` stands for those left out.
fn shown_indices(len: usize, shorten: bool) -> Vec<Option<usize>> {
    if shorten && len > 2 * EDGE_ITEMS {
        (0..EDGE_ITEMS).map(Some).chain([None]).chain((len - EDGE_ITEMS..len).map(Some)).collect()
    } else {
        (0..len).map(Some).collect()
    }
}

fn summarise_array(array: &Array) -> String {
    if array.is_empty() {
        return "[]".into();
    }
    let shorten = array.len() > MOST_ELEMENTS;
    let axes: Vec<_> = array.shape().iter().map(|&len| shown_indices(len, shorten)).collect();
    let positions = axes.iter().zip(array.shape()).fold(vec![0], |positions, (shown, len)| {
        positions.iter().flat_map(|outer| shown.iter().flatten().map(move |index| outer * len + index)).collect()
    });
    let mut cells = match array.element() {
        ScalarType::Str => positions.iter().map(|&position| format!("{:?}", array.text(position))).collect(),
        _ => aligned_numbers(&positions.iter().map(|&position| array.get(position)).collect::<Vec<_>>(), 1e3),
    }
    .into_iter();
    let mut text = String::new();
    write_axes(&mut text, &axes, 1, &mut cells);
    text
}

fn write_axes(text: &mut String, axes: &[Vec<Option<usize>>], indent: usize, cells: &mut impl Iterator<Item = String>) {
    let Some((shown, inner)) = axes.split_first() else { return };
    text.push('[');
    for (place, index) in shown.iter().enumerate() {
        let word = match index {
            None => "...".into(),
            Some(_) if inner.is_empty() => cells.next().unwrap_or_default(),
            Some(_) => String::new(),
        };
        if place > 0 {
            let line = text.rsplit('\n').next().map_or(0, width);
            if inner.is_empty() && line + 1 + width(&word) + indent <= LINE_WIDTH {
                text.push(' ');
            } else {
                text.truncate(text.trim_end().len());
                *text += &("\n".repeat(inner.len().max(1)) + &" ".repeat(indent));
            }
        }
        *text += &word;
        if index.is_some() {
            write_axes(text, inner, indent + 1, cells);
        }
    }
    text.push(']');
}

fn summarise_table(row: &Value) -> String {
    let columns = row.named_leaves();
    let len = columns.first().map_or(0, |(_, column)| column.len());
    let shown = shown_indices(len, len > MOST_TABLE_ROWS);
    let mut lines = vec![String::new(); shown.len() + 1];
    for (name, column) in columns {
        let positions = shown.iter().flatten().copied();
        let mut cells = match column.element() {
            ScalarType::Str => positions.map(|position| column.text(position).replace('\n', "\\n")).collect(),
            _ => aligned_numbers(&positions.map(|position| column.get(position)).collect::<Vec<_>>(), f64::INFINITY),
        }
        .into_iter();
        let body = shown.iter().map(|index| index.and_then(|_| cells.next()).unwrap_or("...".into()));
        let cells: Vec<_> = [name].into_iter().chain(body).collect();
        let widest = cells.iter().map(|cell| width(cell)).max().unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line += &format!("{cell:>widest$}  ");
        }
    }
    if shown.len() < len || len == 0 {
        lines.push(format!("({len} rows)"));
    }
    lines.iter().map(|line| line.trim_end()).collect::<Vec<_>>().join("\n")
}

/// The numbers in one notation and one width, with their points in line. They have exponents if some are very
/// large or small, or if their sizes differ by more than `widest_ratio`.
fn aligned_numbers(numbers: &[Scalar], widest_ratio: f64) -> Vec<String> {
    let sizes = || numbers.iter().map(|number| number.float().abs()).filter(|size| size.is_finite() && *size > 0.0);
    let (least, greatest) = (sizes().fold(f64::INFINITY, f64::min), sizes().fold(0.0, f64::max));
    let scientific = greatest >= 1e8 || least < 1e-4 || greatest / least > widest_ratio;
    let is_finite_float = |number: Scalar| number.ty().is_float() && number.float().is_finite();
    let fraction_len = |text: &str| text.split(['.', 'e']).nth(1).map_or(0, str::len);

    let mut texts: Vec<_> = numbers
        .iter()
        .map(|&number| if is_finite_float(number) { short_float(number, scientific) } else { number.to_string() })
        .collect();
    let longest = texts.iter().map(|text| fraction_len(text)).max().unwrap_or(0);
    for (text, _) in texts.iter_mut().zip(numbers).filter(|(_, number)| is_finite_float(**number)) {
        let missing = longest - fraction_len(text);
        match text.find('e') {
            Some(exponent) => text.insert_str(exponent, &"0".repeat(missing)),
            None => *text += &" ".repeat(missing),
        }
    }
    let widest = texts.iter().map(String::len).max().unwrap_or(0);
    texts.iter().map(|text| format!("{text:>widest$}")).collect()
}

/// A finite float with a point, and at most `FRACTION_DIGITS` digits after it, the last of them not zero.
fn short_float(number: Scalar, scientific: bool) -> String {
    // An f32 must not show the digits that only its f64 form needs.
    let shortest = number.to_string().parse().unwrap_or(number.float());
    let rounded =
        if scientific { format!("{shortest:.FRACTION_DIGITS$e}") } else { format!("{shortest:.FRACTION_DIGITS$}") };
    match rounded.split_once('e') {
        Some((digits, exponent)) => format!("{}e{:+03}", digits.trim_end_matches('0'), exponent.parse().unwrap_or(0)),
        None => rounded.trim_end_matches('0').into(),
    }
}

fn width(text: &str) -> usize {
    text.chars().count()
}
