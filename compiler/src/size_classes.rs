//! The ranges of sizes for which a library is compiled, where its build leaves the small sizes open.
//!
//! Code that knows nothing of a row's width must take every loop to be long, and on narrow rows is many times slower.

use std::ops::RangeInclusive;

use itertools::Itertools;
use raddle_value::Assumption;

use crate::ir::{InputSource, Program, Value};
use crate::mapping::PRIVATE_CELLS;
use crate::opt::sizing_scalars;
use crate::pipeline::Known;

/// Widths that are common, and gain most from being constants: those of points, and those that fill registers.
const EXACT_WIDTHS: [i128; 6] = [2, 3, 4, 8, 16, 32];

/// The greatest size of each class, and the size that it is tuned for.
const NARROW: (i128, i128) = (8, 6);
const MEDIUM: (i128, i128) = (64, 16);
const WIDE: (i128, i128) = (1024, 128);
const HUGE: (i128, i128) = (i32::MAX as i128, 4096);

const TYPICAL_COUNT: i128 = 16;
const TYPICAL_ROWS: i128 = 1 << 22;

#[derive(Clone, Default)]
pub struct SizeClass {
    /// Empty for the class that takes all sizes.
    pub name: String,
    guesses: Vec<Guess>,
}

#[derive(Clone)]
struct Guess {
    size: Value,
    typical: i128,
    range: RangeInclusive<i128>,
}

/// The narrowest first. The last takes all sizes.
///
/// The *width* is the last axis of the first matrix. A *count*, such as that of clusters, is the height of another matrix
/// as wide, or a scalar that sizes a loop.
pub fn size_classes(program: &Program, known: &[Known]) -> Vec<SizeClass> {
    let (values, inputs) = (&program.values, program.interface.inputs.iter().zip(known));
    let is_fixed = |size: Value| {
        inputs.clone().any(|(input, known)| match known {
            Known::Shape(shape) => {
                values[input.value].shape.iter().zip(shape).any(|pair| *pair.0 == size && pair.1.is_some())
            }
            known => input.value == size && *known != Known::Nothing,
        })
    };
    let is_open = |size: &Value| values.constant(*size).is_none() && !is_fixed(*size);
    let arguments =
        inputs.clone().filter(|(input, _)| input.source == InputSource::Argument).map(|(input, _)| input.value);
    let matrices =
        arguments.clone().map(|input| &values[input].shape[..]).filter(|shape| shape.len() > 1).collect_vec();
    let (rows, width) = matrices.first().map(|shape| (shape[0], shape[shape.len() - 1])).unzip();
    let heights = matrices.iter().filter(|shape| shape.last() == width.as_ref()).map(|shape| shape[0]);
    let sizing = sizing_scalars(program);
    let scalars = arguments.filter(|input| sizing.contains(input) && values[*input].element.is_integer());
    let counts = heights.chain(scalars).filter(|&size| ![rows, width].contains(&Some(size))).filter(is_open);
    let (counts, rows) = (counts.unique().collect_vec(), rows.filter(|&rows| Some(rows) != width).filter(is_open));

    let class = |name: String, widths: Option<(RangeInclusive<i128>, i128)>, most_count: Option<i128>| {
        let mut guesses =
            Vec::from_iter(width.zip(widths).map(|(size, (range, typical))| Guess { size, typical, range }));
        guesses.extend(rows.map(|size| Guess { size, typical: TYPICAL_ROWS, range: 0..=i32::MAX.into() }));
        let bounded = counts.iter().filter_map(|&size| Some((size, most_count?)));
        guesses.extend(bounded.map(|(size, most)| Guess { size, typical: TYPICAL_COUNT, range: 0..=most }));
        SizeClass { name, guesses }
    };
    // With so few, each SIMD lane has room for a copy of a total for every count and column.
    let few = |width: i128| Some(PRIVATE_CELLS as i128 / width.max(1)).filter(|&most| most >= TYPICAL_COUNT);
    let up_to = |(most, typical), counts| class(format!("width-to-{most}"), Some((0..=most, typical)), counts);
    let mut classes = Vec::new();
    if width.as_ref().is_some_and(is_open) {
        classes.extend(
            EXACT_WIDTHS.map(|width| class(format!("width-{width}"), Some((width..=width, width)), few(width))),
        );
        classes.extend([up_to(NARROW, few(NARROW.0)), up_to(MEDIUM, Some(WIDE.0)), up_to(WIDE, Some(WIDE.0))]);
        classes.extend((!counts.is_empty()).then(|| class("many".into(), Some((0..=WIDE.0, MEDIUM.1)), None)));
        // Such a matrix is more often a grid than a long table.
        let sides = [width, rows].into_iter().flatten().map(|size| Guess { size, typical: HUGE.1, range: 0..=HUGE.0 });
        classes.push(SizeClass { name: "wide".into(), guesses: sides.collect() });
    } else if !counts.is_empty() {
        let fixed = inputs.clone().find(|(input, _)| values[input.value].shape.len() > 1).map(|(_, known)| known);
        let width = if let Some(Known::Shape(shape)) = fixed { shape.last().copied().flatten() } else { None };
        classes.push(class("few".into(), None, few(width.unwrap_or(1) as i128).or(Some(WIDE.0))));
    }
    classes.extend([SizeClass::default()]);
    classes
}

impl SizeClass {
    /// Tells the optimiser of it. The program must then be compiled with all that is known fixed.
    pub fn apply(&self, program: &mut Program, known: &mut [Known]) {
        // A long axis that the build has fixed is only a hint, as in a run, for which the heuristics are tuned.
        for (input, known) in program.interface.inputs.iter().zip(&mut *known) {
            let Known::Shape(shape) = known else { continue };
            for (axis, (size, known)) in program.values[input.value].shape.clone().into_iter().zip(shape).enumerate() {
                let is_long = |length: &mut usize| (WIDE.0 + 1..=HUGE.0).contains(&(*length as i128));
                if let (None, Some(length)) = (program.values.constant(size), known.take_if(is_long)) {
                    let info = &mut program.values[size];
                    (info.expected, info.range) = (Some(length as i128), (0, info.range.1.min(HUGE.0)));
                    info.is_aligned |= axis > 0 && length % 4 == 0;
                }
            }
        }
        for Guess { size, typical, range } in &self.guesses {
            let info = &mut program.values[*size];
            (info.expected, info.range) = (Some(*typical), (*range.start(), info.range.1.min(*range.end())));
            for (input, known) in program.interface.inputs.iter().zip(&mut *known) {
                let Known::Shape(shape) = known else { continue };
                let axes = program.values[input.value].shape.iter().zip(shape);
                let exact = axes.filter(|(axis, _)| *axis == size && range.start() == range.end());
                exact.for_each(|(_, known)| *known = Some(*typical as usize));
            }
        }
    }

    /// What the arguments of a call must meet.
    pub fn conditions(&self, program: &Program) -> Vec<Assumption> {
        let arguments = program.interface.inputs.iter().filter(|input| input.source == InputSource::Argument);
        let conditions = self.guesses.iter().map(|Guess { size, range, .. }| {
            let places = arguments.clone().enumerate().find_map(|(position, input)| {
                let axis = program.values[input.value].shape.iter().position(|axis| axis == size);
                (axis.is_some() || input.value == *size).then_some((position, axis))
            });
            let (input, axis) = places.expect("every guess is about an argument");
            Assumption { input, axis, range: range.clone(), multiple: 1 }
        });
        conditions.collect()
    }
}
