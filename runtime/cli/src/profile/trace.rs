//! The trace, in the JSON form of Chrome's trace events, which Perfetto opens.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Write;
use std::time::{Duration, Instant};

use itertools::Itertools;
use raddle_driver::Timings;
use raddle_driver::profile::{Span, Track};
use serde_json::json;

use super::{Timeline, place, timed_sites, transfer_name};

const PROCESSES: [(usize, &str); 2] = [(1, "CPU"), (2, "GPU")];

/// The process, a number that no other track has, and the name.
fn describe(track: Track) -> (usize, usize, String) {
    match track {
        Track::Thread(0) => (1, 1, "main thread".into()),
        Track::Thread(thread) => (1, 100 + thread, format!("thread {thread}")),
        Track::Transfers => (2, 2, "transfers".into()),
        Track::Stream(stream) => (2, 10 + stream, format!("stream {stream}")),
    }
}

pub fn render(timeline: &Timeline, timings: Option<&Timings>) -> Vec<u8> {
    // There may be very many spans, so what they share is made into JSON once.
    let label = |name: &str, details: serde_json::Value| format!(r#""name":{},"args":{details}"#, json!(name));
    let labels = timings.into_iter().flat_map(timed_sites).map(|(work, site)| {
        let name = site.lines.first().map(place).into_iter().chain([site.title.clone()]).join(" ");
        let source =
            site.lines.iter().map(|line| format!("{}  {}", place(line), line.text.trim())).take(3).collect_vec();
        (work, label(&name, json!({"node": site.node, "source": source})))
    });
    let mut labels: HashMap<_, _> = labels.collect();

    let (mut text, mut tracks) = (String::from("{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n"), BTreeSet::new());
    let mut add = |label: &str, track: Track, start: Instant, len: Duration| {
        let (process, thread, _) = describe(track);
        let [start, len] = [start - timeline.origin, len].map(|time| (time.as_micros(), time.subsec_nanos() % 1000));
        let times = format_args!(r#""ts":{}.{:03},"dur":{}.{:03}"#, start.0, start.1, len.0, len.1);
        // Writing to a string cannot fail.
        let _ = writeln!(text, r#"{{"ph":"X","pid":{process},"tid":{thread},{times},{label}}},"#);
        tracks.insert(track);
    };
    timeline
        .phases
        .iter()
        .for_each(|phase| add(&label(phase.name, json!({})), Track::Thread(0), phase.start, phase.len));
    // A GPU's times are rounded, and spans of one track must not overlap.
    let mut ends = BTreeMap::new();
    for &Span { work, track, start, len } in timings.iter().flat_map(|timings| &timings.profile.spans) {
        let end = ends.entry(track).or_insert(start);
        let start = start.max(*end);
        *end = start + len;
        add(labels.entry(work).or_insert_with(|| label(transfer_name(work), json!({}))), track, start, len);
    }

    let tracks = tracks.into_iter().map(describe).collect_vec();
    let threads = tracks.iter().map(
        |(pid, tid, name)| json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}),
    );
    let processes = PROCESSES.iter().filter(|(pid, _)| tracks.iter().any(|track| track.0 == *pid));
    let processes =
        processes.map(|(pid, name)| json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}));
    (text + &processes.chain(threads).join(",\n") + "\n]}\n").into_bytes()
}
