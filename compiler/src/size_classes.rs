//! The ranges of sizes for which a library is compiled, where its build leaves the small sizes open.
//!
//! Code that knows nothing of a row's width must take every loop to be long, and on narrow rows is many times slower.

use std::fmt::{self, Display};
use std::iter::repeat;
use std::ops::RangeInclusive;

use itertools::Itertools;
use raddle_value::Assumption;

use crate::ir::{InputSource, Node, Program, Value};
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

/// The bounds up to which a GPU pads. Spare columns cost time, and spare counts mostly room.
const PADDED_WIDTHS: [i128; 17] = [2, 3, 4, 6, 8, 12, 16, 20, 24, 32, 48, 64, 96, 128, 256, 512, 1024];
/// With more than the last, a block has no room for a value of each count for each of its rows.
const PADDED_COUNTS: [i128; 5] = [8, 16, 32, 64, 104];

/// About the largest matrix that a GPU's block keeps for its rows.
const CHIP_CELLS: i128 = 2048;

/// The widths and the counts of larger ones, for which looser bounds do. A row too narrow for a product's tiles gets a
/// warp, whose copy of the totals must fit the chip.
const LOOSE_BOUNDS: [(RangeInclusive<i128>, &[i128]); 8] = [
    (1..=2, &[256, 512, 1024]),
    (3..=4, &[256, 384, 512, 1024]),
    (5..=6, &[128, 256, 448]),
    (7..=7, &[128, 256]),
    (5..=8, &[1024]),
    (9..=64, &[128, 1024]),
    (65..=128, &[8, 32, 256, 1024]),
    (129..=1024, &[8, 32, 1024]),
];

const PAIRED_ROWS: [(i128, i128); 3] = [(1 << 14, 1 << 13), (1 << 16, 1 << 15), (1 << 18, 1 << 17)];

const TYPICAL_COUNT: i128 = 16;
const TYPICAL_COLUMNS: i128 = 256;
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
    span: Span,
}

#[derive(Clone, Copy)]
struct Span {
    least: i128,
    most: i128,
    /// What the code is tuned for.
    typical: i128,
    is_padded: bool,
    /// Whether it has only the multiples of four.
    is_aligned: bool,
}

/// The sizes that the build has left open.
struct Open {
    /// The last axis of the first matrix.
    width: Option<Value>,
    /// What that is, where it is not open. A program with no matrix has rows of one.
    fixed_width: i128,
    /// Such as that of clusters: the height of another matrix as wide, or a scalar that sizes a loop.
    counts: Vec<Value>,
    /// The first axis of the first matrix.
    rows: Option<Value>,
    /// An axis whose every element meets all the others.
    paired: Option<Value>,
}

/// In each list the narrowest comes first.
pub struct SizeClasses {
    /// For small sizes. They only add speed.
    pub narrow: Vec<SizeClass>,
    /// The last takes all sizes.
    pub broad: Vec<SizeClass>,
}

pub fn size_classes(program: &Program, known: &[Known], on_gpu: bool) -> SizeClasses {
    let open = Open::of(program, known);
    let narrow = if on_gpu { open.for_pairs(open.for_gpu()) } else { open.for_cpu() };
    let narrow = narrow.into_iter().filter(|class| !class.name.is_empty()).collect();
    SizeClasses { narrow, broad: open.broad(on_gpu).into_iter().chain([SizeClass::default()]).collect() }
}

impl Open {
    fn of(program: &Program, known: &[Known]) -> Self {
        let (values, inputs) = (&program.values, program.interface.inputs.iter().zip(known));
        let fixed = |size: Value| {
            let given = inputs.clone().find_map(|(input, known)| match known {
                Known::Shape(shape) => {
                    let mut axes = values[input.value].shape.iter().zip(shape);
                    axes.find_map(|(&axis, known)| known.filter(|_| axis == size)).map(|length| length as i128)
                }
                Known::Scalar(scalar) if input.value == size => scalar.integer(),
                _ => None,
            });
            values.integer(size).or(given)
        };
        let is_open = |size: &Value| fixed(*size).is_none();
        let arguments =
            inputs.clone().filter(|(input, _)| input.source == InputSource::Argument).map(|(input, _)| input.value);
        let shapes = arguments.clone().map(|input| &values[input].shape[..]);
        let matrices = shapes.clone().filter(|shape| shape.len() > 1).collect_vec();
        let (rows, width) = matrices.first().map(|shape| (shape[0], shape[shape.len() - 1])).unzip();
        let heights = matrices.iter().filter(|shape| shape.last() == width.as_ref()).map(|shape| shape[0]);
        let sizing = sizing_scalars(program);
        let scalars = arguments.filter(|input| sizing.contains(input) && values[*input].element.is_integer());
        let counts = heights.chain(scalars).filter(|&size| ![rows, width].contains(&Some(size))).filter(is_open);
        let is_paired = |size: &Value| {
            let runs_over = |node: &Node| node.as_loop().is_some_and(|own| own.extent == *size);
            let is_nest = |node: &Node| node.blocks().iter().any(|body| body.any(&mut |node| runs_over(node)));
            program.body.any(&mut |node| runs_over(node) && is_nest(node))
        };
        let longest = rows.or(shapes.filter_map(|shape| shape.first().copied()).next());
        Self {
            width: width.filter(is_open),
            fixed_width: width.and_then(fixed).unwrap_or(1).max(1),
            counts: counts.unique().collect(),
            rows: rows.filter(|&rows| Some(rows) != width).filter(is_open),
            paired: longest.filter(|&size| Some(size) != width).filter(is_open).filter(is_paired),
        }
    }

    fn for_cpu(&self) -> Vec<SizeClass> {
        // With so few, each SIMD lane has room for a copy of a total for every count and column.
        let few = |width: i128| Some(PRIVATE_CELLS as i128 / width).filter(|&most| most >= TYPICAL_COUNT);
        let up_to = |most: i128| Span::up_to((most, TYPICAL_COUNT));
        if self.width.is_none() {
            return vec![self.class(None, Some(up_to(few(self.fixed_width).unwrap_or(WIDE.0))))];
        }
        let widths = EXACT_WIDTHS.map(|width| Span::padded(width..=width)).into_iter().chain([Span::up_to(NARROW)]);
        widths.map(|widths| self.class(Some(widths), few(widths.most).map(up_to))).collect()
    }

    /// A GPU needs constant shapes, so each class has close bounds, to which its sizes are padded.
    fn for_gpu(&self) -> Vec<SizeClass> {
        let ranges = [0].into_iter().chain(PADDED_WIDTHS).tuple_windows().map(|(less, most)| less + 1..=most);
        let fixed = self.fixed_width..=self.fixed_width;
        if self.counts.is_empty() {
            let widths = EXACT_WIDTHS.into_iter().map(|width| width..=width).chain(ranges).unique();
            let widths = if self.width.is_some() { widths.collect() } else { vec![fixed] };
            return widths.into_iter().map(|widths| self.class(Some(Span::padded(widths)), None)).collect();
        }
        let (close, loose): (Vec<_>, Vec<_>) = match self.width {
            Some(_) => (
                ranges.filter(|widths| *widths.end() <= MEDIUM.0).cartesian_product(PADDED_COUNTS).collect(),
                LOOSE_BOUNDS
                    .into_iter()
                    .flat_map(|(widths, counts)| repeat(widths).zip(counts.iter().copied()))
                    .collect(),
            ),
            None => (Vec::new(), repeat(fixed).zip(PADDED_COUNTS.into_iter().chain([256, WIDE.0])).collect()),
        };
        let close = close.into_iter().filter(|(widths, count)| widths.end() * count <= CHIP_CELLS);
        let classes = close.chain(loose).flat_map(|(widths, count)| {
            let (least, most, counts) = (*widths.start(), *widths.end(), Span::padded(1..=count));
            if least == most || least <= NARROW.0 || most * count <= 2 * CHIP_CELLS {
                return vec![self.class(Some(Span::padded(widths)), Some(counts))];
            }
            // This is a product, whose tiles take any width, and load an aligned one in vectors.
            let widths = Span { least, ..Span::up_to((most, (most / 2).min(WIDE.1))) };
            let counts = Some(Span { typical: count.min(TYPICAL_COLUMNS), ..counts });
            [true, false].map(|is_aligned| self.class(Some(Span { is_aligned, ..widths }), counts)).into()
        });
        classes.collect()
    }

    /// A GPU cuts all pairs of short rows into pieces, whose length must suit the number of rows.
    fn for_pairs(&self, classes: Vec<SizeClass>) -> Vec<SizeClass> {
        let Some(size) = self.paired.filter(|_| self.counts.is_empty()) else { return classes };
        let others = |class: &SizeClass| class.guesses.iter().filter(|own| own.size != size).cloned().collect_vec();
        let short = classes.iter().filter(|class| others(class).iter().all(|own| own.span.most <= NARROW.0));
        let paired = short.cartesian_product(PAIRED_ROWS.map(Span::up_to)).map(|(class, span)| SizeClass {
            name: format!("{}.rows-{span}", class.name).trim_start_matches('.').into(),
            guesses: [others(class), vec![Guess { size, span }]].concat(),
        });
        [paired.collect(), classes].concat()
    }

    fn broad(&self, on_gpu: bool) -> Vec<SizeClass> {
        let Some(width) = self.width else { return Vec::new() };
        let up_to = |widths, counts: Option<_>| self.class(Some(Span::up_to(widths)), counts.map(Span::up_to));
        let mut classes = Vec::new();
        if on_gpu {
            classes.push(up_to(WIDE, Some(HUGE)));
        } else {
            classes.extend([MEDIUM, WIDE].map(|widths| up_to(widths, Some((WIDE.0, TYPICAL_COUNT)))));
            classes.extend((!self.counts.is_empty()).then(|| up_to((WIDE.0, MEDIUM.1), None)));
        }
        // Such a matrix is more often a grid than a long table.
        let sides = [width].into_iter().chain(self.rows).map(|size| Guess { size, span: Span::up_to(HUGE) });
        classes.push(SizeClass { name: "wide".into(), guesses: sides.collect() });
        classes
    }

    fn class(&self, widths: Option<Span>, counts: Option<Span>) -> SizeClass {
        let (widths, counts) = (self.width.zip(widths), counts.filter(|_| !self.counts.is_empty()));
        let parts = [widths.map(|(_, span)| format!("width-{span}")), counts.map(|span| format!("count-{span}"))];
        let rows = self.rows.map(|rows| (rows, Span::up_to((HUGE.0, TYPICAL_ROWS))));
        let counts = self.counts.iter().copied().cartesian_product(counts);
        let guesses = widths.into_iter().chain(rows).chain(counts).map(|(size, span)| Guess { size, span });
        SizeClass { name: parts.into_iter().flatten().join("."), guesses: guesses.collect() }
    }
}

impl Span {
    fn up_to((most, typical): (i128, i128)) -> Self {
        Self { least: 0, most, typical, is_padded: false, is_aligned: false }
    }

    fn padded(range: RangeInclusive<i128>) -> Self {
        let (least, most) = range.into_inner();
        Self { least, most, typical: most, is_padded: least < most, is_aligned: false }
    }
}

impl Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self { least, most, .. } if least == most => write!(out, "{most}"),
            Self { least, most, is_aligned: true, .. } => write!(out, "{least}-to-{most}-by-4"),
            Self { least, most, .. } => write!(out, "{least}-to-{most}"),
        }
    }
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
                    (info.expected, info.range) =
                        (Some(Assumption::typical(length as i128)), (0, info.range.1.min(HUGE.0)));
                    info.is_aligned |= axis > 0 && length % 4 == 0;
                }
            }
        }
        for &Guess { size, span: Span { least, most, typical, is_padded, is_aligned } } in &self.guesses {
            let info = &mut program.values[size];
            (info.expected, info.range, info.is_padded) = (Some(typical), (least, info.range.1.min(most)), is_padded);
            info.is_aligned |= is_aligned;
            for (input, known) in program.interface.inputs.iter().zip(&mut *known) {
                let Known::Shape(shape) = known else { continue };
                let axes = program.values[input.value].shape.iter().zip(shape);
                let exact = axes.filter(|(axis, _)| **axis == size && least == most);
                exact.for_each(|(_, known)| *known = Some(most as usize));
            }
        }
    }

    /// What the arguments of a call must meet.
    pub fn conditions(&self, program: &Program) -> Vec<Assumption> {
        let arguments = program.interface.inputs.iter().filter(|input| input.source == InputSource::Argument);
        let conditions = self.guesses.iter().map(|Guess { size, span }| {
            let places = arguments.clone().enumerate().find_map(|(position, input)| {
                let axis = program.values[input.value].shape.iter().position(|axis| axis == size);
                (axis.is_some() || input.value == *size).then_some((position, axis))
            });
            let (input, axis) = places.expect("every guess is about an argument");
            Assumption { input, axis, range: span.least..=span.most, multiple: if span.is_aligned { 4 } else { 1 } }
        });
        conditions.collect()
    }
}
