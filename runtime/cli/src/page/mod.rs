//! `explain --html`: one page with the source, the graph and the generated code.
//!
//! Each line of the source has a number across all files. Every part of the page says in `data-nodes` and `data-lines`
//! which nodes and lines it belongs to, and the script only compares those.

mod layout;

use std::collections::HashMap;

use itertools::Itertools;
use raddle_driver::{ExplainedNode, Explanation};

use layout::{Layout, NODE_SIZE};

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");
/// What comes before this line in generated C++ and CUDA is the same for every program.
const PROGRAM_START: &str = "\n// The program\n\n";

struct Page<'a> {
    explanation: &'a Explanation,
    /// The number of each line, by its file's name and its place there.
    lines: HashMap<(&'a str, usize), usize>,
    /// The nodes of each of those lines.
    nodes: Vec<Vec<usize>>,
}

pub fn render(title: &str, explanation: &Explanation) -> String {
    let places =
        explanation.sources.iter().flat_map(|(file, text)| (1..=text.lines().count()).map(move |line| (&**file, line)));
    let lines: HashMap<_, _> = places.zip(0..).collect();
    let mut page =
        Page { explanation, nodes: vec![Vec::new(); lines.values().max().map_or(0, |last| last + 1)], lines };
    for (number, node) in explanation.nodes.iter().enumerate() {
        page.lines_of(node).into_iter().for_each(|line| page.nodes[line].push(number));
    }
    let (title, target) = (escape(title), explanation.target);
    let forecast = explanation
        .forecast
        .map(|forecast| format!(" · forecast: {}", escape(&forecast.to_string())))
        .unwrap_or_default();
    let places = explanation.nodes.iter().map(|node| (node.place, device(node))).sorted().dedup_with_count();
    let legend = places
        .map(|(count, (place, class))| format!(r#"<span class="{class}">{count} on the {place}</span>"#))
        .join(" ");
    let legend = match explanation.nodes.iter().filter(|node| node.reason.is_some()).count() {
        0 => legend,
        count => format!(r#"{legend} <span class="fallback">{count} with a reason</span>"#),
    };
    let (source, graph, details, code) = (page.source(), page.graph(), page.details(), page.code());
    format!(
        r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} on {target}</title>
<style>
{STYLE}</style>
<header><h1>{title}</h1><p>target {target}{forecast}</p>
<p class="legend">{legend} ↻ in a sequential loop</p></header>
<main>
<section id="source" aria-label="Source">{source}</section>
<section id="graph" aria-label="Graph">{graph}</section>
<section id="code" aria-label="Generated code">{code}</section>
<section id="details" aria-label="Nodes">{details}</section>
</main>
<script>
{SCRIPT}</script>
</html>
"#
    )
}

impl Page<'_> {
    fn lines_of(&self, node: &ExplainedNode) -> Vec<usize> {
        node.lines.iter().filter_map(|line| self.lines.get(&(&*line.file, line.number)).copied()).collect()
    }

    fn source(&self) -> String {
        let files = self.explanation.sources.iter().map(|(file, text)| {
            let mut lines = (1..).zip(text.lines()).map(|(number, text)| {
                let line = self.lines[&(&**file, number)];
                let nodes = &self.nodes[line];
                let devices = nodes.iter().map(|&node| device(&self.explanation.nodes[node])).unique().join(" ");
                format!(
                    r#"<div class="{devices}" {} data-number="{number}">{}</div>"#,
                    links(nodes, &[line]),
                    escape(text)
                )
            });
            format!("<h2>{}</h2><pre>{}</pre>", escape(file), lines.join(""))
        });
        files.collect()
    }

    fn graph(&self) -> String {
        let nodes = &self.explanation.nodes;
        if nodes.is_empty() {
            return "<p>The program has no parallel work, so it has no nodes.</p>".into();
        }
        let Layout { size: [width, height], centres, edges, shortcuts } =
            layout::place(&nodes.iter().map(|node| &*node.needs).collect_vec());
        let [half_width, half_height] = NODE_SIZE.map(|len| len / 2.0);
        let shortcuts = shortcuts.iter().map(|&(from, to)| {
            let ([from_x, from_y], [x, y]) = (centres[from], centres[to]);
            let (from_x, x, bulge) = (from_x + half_width, x + half_width, from_x.max(x) + half_width + (y - from_y).sqrt() * 2.0);
            format!(r#"<path class="shortcut" data-nodes="{from} {to}" d="M{from_x} {from_y}C{bulge:.0} {from_y} {bulge:.0} {y} {x} {y}"/>"#)
        });
        let edges = edges.iter().map(|(from, to, path)| {
            let bends = path.iter().tuple_windows().map(|([from_x, from_y], [x, y])| {
                let middle = from_y.midpoint(*y);
                format!("V{}C{from_x} {middle} {x} {middle} {x} {}", from_y + half_height, y - half_height)
            });
            let ([x, y], bends) = (path[0], bends.collect::<String>());
            format!(r#"<path data-nodes="{from} {to}" d="M{x} {}{bends}v-1m-4 -6l4 6l4 -6"/>"#, y + half_height)
        });
        let mut boxes = nodes.iter().zip(&centres).enumerate().map(|(number, (node, [x, y]))| {
            let lines = node.lines.iter().map(|line| line.number).dedup().join(",");
            let heading = escape(&shortened(&format!("{}{number} {}", if node.is_repeated { "↻ " } else { "" }, node.title), 21));
            let summary = escape(&shortened(&format!("{} · line {lines}", node.place), 27));
            let tip = escape(&[&node.title].into_iter().chain(&node.reason).join("\n"));
            format!(
                r#"<g class="{}" {} tabindex="0" role="button" transform="translate({} {})"><title>{tip}</title>
<rect width="{}" height="{}" rx="6"/><text x="9" y="19">{heading}</text><text class="small" x="9" y="36">{summary}</text></g>"#,
                classes(node),
                links(&[number], &self.lines_of(node)),
                x - half_width,
                y - half_height,
                NODE_SIZE[0],
                NODE_SIZE[1],
            )
        });
        let size =
            format!(r#"viewBox="0 0 {width} {height}" style="max-width: {width}px; min-width: {}px""#, width * 0.75);
        format!("<svg {size}>\n{}\n{}</svg>", edges.chain(shortcuts).join("\n"), boxes.join("\n"))
    }

    fn details(&self) -> String {
        let cards = self.explanation.nodes.iter().enumerate().map(|(number, node)| {
            let stream = node.stream.map(|stream| format!(", stream {stream}")).unwrap_or_default();
            let heading = format!("Node {number} on the {}{stream}: {}", node.place, escape(&node.title));
            let reason =
                node.reason.iter().map(|reason| format!(r#"<li class="reason">Reason: {}</li>"#, escape(reason)));
            let unfused = node.unfused.iter().map(|(other, why)| format!("Not fused with node {other}: {why}"));
            let facts = node.mapping.iter().cloned().chain(unfused).map(|fact| format!("<li>{}</li>", escape(&fact)));
            let links = links(&[number], &self.lines_of(node));
            format!(
                "<article class=\"{}\" {links}><h3>{heading}</h3><ul>{}</ul></article>\n",
                classes(node),
                reason.chain(facts).join("")
            )
        });
        cards.collect()
    }

    /// Comments in the code name the node of each kernel, and the source of what follows.
    fn code(&self) -> String {
        let by_short_name: HashMap<_, _> = self
            .lines
            .iter()
            .sorted()
            .map(|(&(file, number), &line)| (format!("{}:{number}", file.rsplit('/').next().unwrap_or(file)), line))
            .collect();
        let files = self.explanation.generated.iter().rev().map(|(file, text)| {
            let (mut node, mut line) = (None, None);
            let runs =
                text.split_once(PROGRAM_START).map_or(&**text, |(_, program)| program).lines().chunk_by(|text| {
                    let comment = text.trim_start().strip_prefix("// ").unwrap_or_default();
                    node = comment
                        .strip_prefix("Node ")
                        .and_then(|rest| rest.split_once(':')?.0.parse::<usize>().ok())
                        .or(node);
                    line = comment.split_once("  ").and_then(|(place, _)| by_short_name.get(place).copied()).or(line);
                    let own = (node, line);
                    if *text == "}" {
                        (node, line) = (None, None);
                    }
                    own
                });
            let runs = runs.into_iter().map(|((node, line), mut texts)| {
                let nodes =
                    node.map_or_else(|| line.map_or(Vec::new(), |line| self.nodes[line].clone()), |node| vec![node]);
                format!("<div {}>{}\n</div>", links(&nodes, line.as_slice()), escape(&texts.join("\n")))
            });
            format!("<h2>{}</h2><pre>{}</pre>", escape(file), runs.collect::<String>())
        });
        files.collect()
    }
}

fn links(nodes: &[usize], lines: &[usize]) -> String {
    format!(r#"data-nodes="{}" data-lines="{}""#, nodes.iter().join(" "), lines.iter().join(" "))
}

/// Spark's executors take the colour of the GPU.
fn device(node: &ExplainedNode) -> &'static str {
    if node.on_gpu || node.place == "executors" { "gpu" } else { "cpu" }
}

fn classes(node: &ExplainedNode) -> String {
    format!("node {}{}", device(node), if node.reason.is_some() { " fallback" } else { "" })
}

fn shortened(text: &str, most: usize) -> String {
    if text.chars().count() > most { text.chars().take(most - 1).chain(['…']).collect() } else { text.into() }
}

fn escape(text: &str) -> String {
    [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;")]
        .iter()
        .fold(text.into(), |text, (mark, name)| text.replace(mark, name))
}
