//! The two forms of `raddle explain`.

use raddle_driver::{ExplainedNode, Explanation};
use serde_json::json;

pub fn as_text(explanation: &Explanation) -> String {
    let mut lines = vec![format!("target: {}", explanation.target)];
    for (number, node) in explanation.nodes.iter().enumerate() {
        let indent = "    ".repeat(node.depth);
        lines.push(format!("\n{indent}node {number} on the {}: {}", device(node).to_uppercase(), node.title));
        let places: Vec<_> = node.lines.iter().map(|line| format!("{}:{}", line.file, line.number)).collect();
        let widest = places.iter().map(String::len).max().unwrap_or(0);
        for (place, line) in places.iter().zip(&node.lines) {
            lines.push(format!("{indent}  {place:widest$}  {}", line.text.trim()));
        }
        lines.extend(node.reason.iter().map(|reason| format!("{indent}  reason: {reason}")));
    }
    lines.join("\n")
}

pub fn as_json(explanation: &Explanation) -> serde_json::Value {
    let nodes = explanation.nodes.iter().map(|node| {
        let lines: Vec<_> = node.lines.iter().map(|line| line.number).collect();
        json!({"device": device(node), "lines": lines, "reason": node.reason, "title": node.title, "depth": node.depth})
    });
    json!({"target": explanation.target.name(), "nodes": nodes.collect::<Vec<_>>()})
}

fn device(node: &ExplainedNode) -> &'static str {
    if node.on_gpu { "gpu" } else { "cpu" }
}
