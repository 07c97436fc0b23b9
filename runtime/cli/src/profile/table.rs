//! The tables that `--profile` prints.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use itertools::Itertools;
use raddle_driver::profile::{Total, Work};
use raddle_driver::{Site, SourceLine, Target, Timings};

use super::{Timeline, place, timed_sites, transfer_name};

const MOST_SOURCE_CHARACTERS: usize = 60;

/// The work of one source line on one device.
#[derive(Default)]
struct Row<'a> {
    /// For each node, those of its first kernel: one call may run others many times.
    calls: BTreeMap<Option<usize>, u64>,
    time: Duration,
    bytes: u64,
    fused: BTreeSet<&'a SourceLine>,
}

pub fn render(timeline: &Timeline, timings: Option<&Timings>, target: Target) -> String {
    let whole = timeline.origin.elapsed();
    let phase = |name: &str, time: Duration, bytes: u64| [vec![name.into()], figures(time, whole, bytes)].concat();
    let mut phases = vec![["phase", "time", "share", "bytes", "GB/s"].map(String::from).into()];
    for name in timeline.phases.iter().map(|phase| phase.name).unique() {
        phases.push(phase(name, timeline.total(name), if name == "load" { timeline.loaded_bytes as u64 } else { 0 }));
    }
    let total = |work: &Work| timings.and_then(|timings| timings.profile.totals.get(work)).copied().unwrap_or_default();
    for works in [&[Work::Upload, Work::Write][..], &[Work::Download], &[Work::Copy]] {
        let totals = works.iter().map(total).collect_vec();
        if totals.iter().any(|total| total.calls > 0) {
            let name = format!("of these, {}", transfer_name(works[0]));
            phases.push(phase(
                &name,
                totals.iter().map(Total::time).sum(),
                totals.iter().map(|total| total.bytes).sum(),
            ));
        }
    }
    let lines = timings.map(|timings| format!("\n{}", by_line(timings, timeline.total("run"), target)));
    format!("profile of {} on {target}\n\n{}{}", duration(whole), aligned(&phases, &[0]), lines.unwrap_or_default())
}

fn by_line(timings: &Timings, run: Duration, target: Target) -> String {
    let total = |work| timings.profile.totals.get(&work).copied().unwrap_or_default();
    let mut rows = BTreeMap::<_, Row>::new();
    for (number, (work, Site { node, title, on_gpu, lines })) in timed_sites(timings).enumerate() {
        let Total { calls, bytes, .. } = total(Work::Site(number));
        if calls == 0 {
            continue;
        }
        let row = rows.entry((lines.first().ok_or(title), *on_gpu)).or_default();
        row.calls.entry(*node).or_insert(calls);
        (row.time, row.bytes) = (row.time + total(work).time(), row.bytes.saturating_add(bytes));
        row.fused.extend(lines.iter().skip(1));
    }
    let busy: Duration = rows.values().map(|row| row.time).sum();
    // Streams run side by side, so a GPU's kernels can add up to more than the run.
    let whole = run.max(busy);
    let mut table = vec![
        ["line", "device", "calls", "time", "share", "bytes", "GB/s", "fused with", "source"].map(String::from).into(),
    ];
    for ((line, on_gpu), row) in rows.into_iter().sorted_by_key(|(_, row)| Reverse(row.time)) {
        let (device, calls) = (if on_gpu { "gpu" } else { "cpu" }, row.calls.values().sum::<u64>());
        let own = line.ok();
        let fused = row.fused.iter().filter(|other| Some(**other) != own).map(|other| match own {
            Some(own) if own.file == other.file => other.number.to_string(),
            _ => place(other),
        });
        let (name, source) =
            line.map_or_else(|title| ("-".into(), title.clone()), |line| (place(line), line.text.clone()));
        let last = vec![cut(&fused.collect_vec().join(","), 24), cut(source.trim(), MOST_SOURCE_CHARACTERS)];
        table.push([vec![name, device.into(), calls.to_string()], figures(row.time, whole, row.bytes), last].concat());
    }
    let rest = if target == Target::Cuda {
        "the rest: transfers, launches and allocation"
    } else {
        "the rest: allocation, copies, scalars and printing"
    };
    table.push(
        [
            vec!["-".into(), "cpu".into(), String::new()],
            figures(whole - busy, whole, 0),
            vec![String::new(), rest.into()],
        ]
        .concat(),
    );
    aligned(&table, &[0, 1, 7, 8])
}

/// The time, its share, the bytes and their rate.
fn figures(time: Duration, whole: Duration, bytes: u64) -> Vec<String> {
    let share = format!("{:.1}%", 100.0 * time.as_secs_f64() / whole.as_secs_f64().max(1e-9));
    let rate = (bytes > 0 && !time.is_zero()).then(|| format!("{:.1}", bytes as f64 / time.as_nanos() as f64));
    let size = (bytes > 0).then(|| scaled(bytes as f64, &["B", "kB", "MB", "GB", "TB"]));
    vec![duration(time), share, size.unwrap_or_default(), rate.unwrap_or_default()]
}

fn duration(time: Duration) -> String {
    scaled(time.as_nanos() as f64, &["ns", "µs", "ms", "s"])
}

/// Three digits, in the unit that suits them. Each unit is a thousand of the one before.
fn scaled(amount: f64, units: &[&str]) -> String {
    let power = ((amount.max(1.0).log10() / 3.0) as usize).min(units.len() - 1);
    let amount = amount / 1000f64.powi(power as i32);
    let decimals = if power == 0 { 0 } else { 2usize.saturating_sub(amount.log10() as usize) };
    format!("{amount:.decimals$} {}", units[power])
}

fn cut(text: &str, most: usize) -> String {
    let mut letters = text.chars().map(|letter| if letter.is_control() { ' ' } else { letter });
    let kept: String = letters.by_ref().take(most).collect();
    if letters.next().is_some() { kept + "..." } else { kept }
}

/// All columns but those of `words` are set to the right.
fn aligned(rows: &[Vec<String>], words: &[usize]) -> String {
    let widths = (0..rows[0].len())
        .map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0))
        .collect_vec();
    let lines = rows.iter().map(|row| {
        let mut cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            if words.contains(&column) { format!("{cell:width$}") } else { format!("{cell:>width$}") }
        });
        format!("{}\n", cells.join("  ").trim_end())
    });
    lines.collect()
}
