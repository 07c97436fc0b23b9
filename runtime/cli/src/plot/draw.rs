//! Panels as SVG. Large data is reduced to about what the picture can show.

use std::ops::Range;

use itertools::Itertools;
use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use raddle_value::Array;

use super::{Marks, Panel};

const FONT: &str = "sans-serif";
const LINE_COLUMNS: usize = 1000;
const HEAT_CELLS: usize = 128;
const SCALE_STEPS: usize = 64;
const MOST_LABEL_CHARACTERS: usize = 18;
const MISSING: RGBColor = RGBColor(200, 200, 200);
const COLOURS: [u32; 10] =
    [0x4269d0, 0xefb118, 0xff725c, 0x3ca951, 0xa463f2, 0x6cc5b0, 0xff8ab7, 0x97bbf5, 0x9c6b4e, 0x9498a0];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
type Outcome<T = ()> = Result<T, DrawingAreaErrorKind<std::io::Error>>;

pub fn svg(panels: &[Panel]) -> Outcome<String> {
    let columns = panels.len().clamp(1, if panels.len() == 4 { 2 } else { 3 });
    let (rows, (width, height)) =
        (panels.len().div_ceil(columns), if panels.len() == 1 { (720, 480) } else { (480, 360) });
    let mut text = String::new();
    {
        let page =
            SVGBackend::with_string(&mut text, (width * columns as u32, height * rows as u32)).into_drawing_area();
        page.fill(&WHITE)?;
        for (panel, area) in panels.iter().zip(page.split_evenly((rows, columns))) {
            match &panel.marks {
                Marks::Line(values) => line(panel, &area, values),
                Marks::HeatMap(matrix) => heat_map(panel, &area, matrix),
                Marks::Bars(heights) => bars(panel, &area, heights),
                Marks::Scatter { points, centres } => scatter(panel, &area, points, centres),
            }?;
        }
        page.present()?;
    }
    Ok(text)
}

type Ticks<'a> = &'a dyn Fn(&f64) -> String;

fn chart<'a, 'b>(
    panel: &Panel,
    area: &'a Area<'b>,
    ranges: [Range<f64>; 2],
    ticks: [Ticks; 2],
    room_below: u32,
) -> Outcome<Chart<'a, 'b>> {
    let [across, up] = ranges;
    let mut chart = ChartBuilder::on(area)
        .caption(inert(&panel.title), (FONT, 20))
        .margin(14)
        .margin_right(24)
        .x_label_area_size(room_below)
        .y_label_area_size(72)
        .build_cartesian_2d(across, up)?;
    let mut mesh = chart.configure_mesh();
    mesh.x_desc(inert(&panel.axes[0]))
        .y_desc(inert(&panel.axes[1]))
        .x_label_formatter(ticks[0])
        .y_label_formatter(ticks[1]);
    mesh.x_labels(8)
        .y_labels(8)
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .label_style((FONT, 14))
        .axis_desc_style((FONT, 16));
    if let Marks::Bars(_) = panel.marks {
        mesh.x_labels(0);
    }
    mesh.draw()?;
    Ok(chart)
}

fn line(panel: &Panel, area: &Area, values: &Array) -> Outcome {
    let step = values.len().div_ceil(LINE_COLUMNS).max(1);
    // Each column of the picture keeps its least and its greatest value, so no spike is lost.
    let columns = (0..values.len()).step_by(step).map(|start| {
        let points = (start..values.len().min(start + step)).map(|at| (at as f64, bounded(values.get(at).float())));
        let (low, high) =
            points.filter(|point| point.1.is_finite()).minmax_by(|a, b| a.1.total_cmp(&b.1)).into_option()?;
        Some(if low.0 < high.0 { [low, high] } else { [high, low] })
    });
    let columns = columns.collect_vec();
    let ranges =
        [0.0..(values.len() as f64 - 1.0).max(1.0), range(columns.iter().flatten().flatten().map(|point| point.1))];
    let mut chart = chart(panel, area, ranges, [&whole, &number], 44)?;
    for run in columns.split(Option::is_none) {
        let points = run.iter().flatten().flatten().copied().dedup().collect_vec();
        if values.len() <= 50 || points.len() == 1 {
            chart.draw_series(points.iter().map(|&point| Circle::new(point, 3, colour(0).filled())))?;
        }
        chart.draw_series([PathElement::new(points, colour(0).stroke_width(if step > 1 { 1 } else { 2 }))])?;
    }
    Ok(())
}

fn heat_map(panel: &Panel, area: &Area, matrix: &Array) -> Outcome {
    let [height, width, depth] = [0, 1, 2].map(|axis| matrix.shape().get(axis).copied().unwrap_or(1));
    let blocks = |len: usize| {
        let count = len.min(HEAT_CELLS);
        (0..count).map(move |block| block * len / count..(block + 1) * len / count)
    };
    let cells = blocks(height).cartesian_product(blocks(width)).map(|(rows, columns)| {
        let positions =
            rows.clone().flat_map(|row| (row * width + columns.start) * depth..(row * width + columns.end) * depth);
        let values = positions.map(|at| bounded(matrix.get(at).float())).filter(|value| value.is_finite());
        let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
        (rows, columns, sum / count)
    });
    let cells = cells.collect_vec();
    let values = padded(cells.iter().map(|cell| cell.2), 0.0);
    let shade = |value: f64| {
        let share = (value - values.start) / (values.end - values.start);
        if value.is_nan() { MISSING } else { ViridisRGB::get_color(share) }
    };
    let (map, scale) = area.split_horizontally(area.dim_in_pixel().0 - 90);
    // Rows go down, as they are printed.
    let ranges = [-0.5..width.max(1) as f64 - 0.5, 0.5 - height.max(1) as f64..0.5];
    let corner = |row: usize, column: usize| (column as f64 - 0.5, 0.5 - row as f64);
    chart(panel, &map, ranges, [&whole, &|row| whole(&(0.0 - row))], 44)?.draw_series(cells.iter().map(
        |(rows, columns, value)| {
            Rectangle::new([corner(rows.start, columns.start), corner(rows.end, columns.end)], shade(*value).filled())
        },
    ))?;

    let mut builder = ChartBuilder::on(&scale);
    let mut scale = builder
        .margin_top(44)
        .margin_bottom(58)
        .right_y_label_area_size(72)
        .build_cartesian_2d(0.0..1.0, values.clone())?;
    scale
        .configure_mesh()
        .disable_mesh()
        .y_labels(6)
        .y_label_formatter(&|value| format!("\u{a0}{}", number(value)))
        .label_style((FONT, 14))
        .draw()?;
    let level = |step: usize| values.start + (values.end - values.start) * step as f64 / SCALE_STEPS as f64;
    scale.draw_series(
        (0..SCALE_STEPS)
            .map(|step| Rectangle::new([(0.0, level(step)), (1.0, level(step + 1))], shade(level(step)).filled())),
    )?;
    Ok(())
}

fn bars(panel: &Panel, area: &Area, bars: &[(String, f64)]) -> Outcome {
    const LETTER_WIDTH: usize = 7;
    let names = bars.iter().map(|(name, _)| match name.char_indices().nth(MOST_LABEL_CHARACTERS) {
        Some((end, _)) => format!("{}…", inert(&name[..end])),
        None => inert(name),
    });
    let names = names.collect_vec();
    let longest = names.iter().map(|name| name.chars().count()).max().unwrap_or(0) * LETTER_WIDTH;
    let is_crowded = (longest + 4) * bars.len() > area.dim_in_pixel().0 as usize - 110;
    let heights = bars.iter().map(|bar| bounded(bar.1)).collect_vec();
    let mut up = range(heights.iter().copied().chain([0.0]));
    if heights.iter().all(|height| *height >= 0.0) {
        up.start = 0.0;
    }
    let (bottom, room_below) = (up.start, if is_crowded { 32 + longest as u32 } else { 44 });
    let mut chart = chart(panel, area, [-0.5..bars.len().max(1) as f64 - 0.5, up], [&whole, &number], room_below)?;
    let finite = (0..).map(f64::from).zip(heights).filter(|bar| bar.1.is_finite());
    chart.draw_series(
        finite.map(|(at, height)| Rectangle::new([(at - 0.4, 0.0), (at + 0.4, height)], colour(0).filled())),
    )?;
    let style = match is_crowded {
        true => TextStyle::from((FONT, 14).into_font().transform(FontTransform::Rotate270))
            .pos(Pos::new(HPos::Right, VPos::Center)),
        false => TextStyle::from((FONT, 14)).pos(Pos::new(HPos::Center, VPos::Top)),
    };
    let (left, top) = area.get_base_pixel();
    (0..).zip(&names).try_for_each(|(at, name)| {
        let (x, y) = chart.backend_coord(&(at.into(), bottom));
        area.draw_text(name, &style, (x - left, y - top + 8))
    })
}

fn scatter(panel: &Panel, area: &Area, points: &[([f64; 2], usize)], centres: &[[f64; 2]]) -> Outcome {
    let ranges =
        [0, 1].map(|axis| range(points.iter().map(|pair| &pair.0).chain(centres).map(|point| bounded(point[axis]))));
    let mut chart = chart(panel, area, ranges, [&number, &number], 44)?;
    let (radius, place) = (if points.len() > 1000 { 2 } else { 3 }, |[x, y]: [f64; 2]| (bounded(x), bounded(y)));
    chart.draw_series(
        points.iter().map(|&(point, cluster)| Circle::new(place(point), radius, colour(cluster).mix(0.7).filled())),
    )?;
    for (cluster, &centre) in
        centres.iter().enumerate().filter(|(_, centre)| centre.iter().all(|value| value.is_finite()))
    {
        chart.draw_series(
            [colour(cluster).filled(), BLACK.stroke_width(2)].map(|style| Circle::new(place(centre), 8, style)),
        )?;
        chart.draw_series([Cross::new(place(centre), 3, BLACK.stroke_width(2))])?;
    }
    Ok(())
}

/// Past the end of the palette, its colours come again, each time darker.
fn colour(number: usize) -> RGBColor {
    let [_, red, green, blue] = COLOURS[number % COLOURS.len()].to_be_bytes();
    let dimmed = |part: u8| (f64::from(part) * [1.0, 0.65, 0.4][number / COLOURS.len() % 3]) as u8;
    RGBColor(dimmed(red), dimmed(green), dimmed(blue))
}

/// Keeps sums and differences of finite values finite.
fn bounded(value: f64) -> f64 {
    if value.is_finite() { value.clamp(-1e290, 1e290) } else { value }
}

fn range(values: impl Iterator<Item = f64>) -> Range<f64> {
    padded(values, 0.04)
}

/// The span of the finite values, with a share of it to spare at each end. It is wide enough to be cut into ticks.
fn padded(values: impl Iterator<Item = f64>, spare: f64) -> Range<f64> {
    let (low, high) = values.filter(|value| value.is_finite()).minmax().into_option().unwrap_or_default();
    let size = low.abs().max(high.abs());
    let room = match high - low {
        _ if size < 1e-290 => 1.0,
        span if span < size * 1e-9 => size * 0.1,
        span => span * spare,
    };
    low - room..high + room
}

fn number(value: &f64) -> String {
    let rounded = format!("{value:.9e}").parse::<f64>().unwrap_or(*value) + 0.0;
    if rounded == 0.0 || (1e-3..1e6).contains(&rounded.abs()) { rounded.to_string() } else { format!("{rounded:e}") }
}

/// A tick between two indices has no label.
fn whole(index: &f64) -> String {
    if (index - index.round()).abs() < 1e-6 { number(&index.round()) } else { String::new() }
}

/// Markup is escaped when it is written, but XML has no way to write these characters.
fn inert(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() || matches!(letter, '\u{fffe}' | '\u{ffff}'), " ")
}
