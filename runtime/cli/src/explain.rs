//! The JSON form of `raddle explain`.

use raddle_driver::{ExplainedNode, Explanation};
use serde_json::json;

pub fn as_json(explanation: &Explanation) -> serde_json::Value {
    let nodes = explanation.nodes.iter().map(|node| {
        let (lines, files): (Vec<_>, Vec<_>) = node.lines.iter().map(|line| (line.number, &line.file)).unzip();
        json!({
            "device": device(node), "place": node.place.to_lowercase(), "stream": node.stream, "lines": lines, "files": files,
            "mapping": node.mapping, "reason": node.reason, "title": node.title,
            "unfused": node.unfused.iter().map(|(other, why)| json!({"node": other, "reason": why})).collect::<Vec<_>>(),
        })
    });
    let forecast = explanation.forecast.map(|forecast| json!({"cpu_s": forecast.cpu, "gpu_s": forecast.gpu}));
    json!({"target": explanation.target.name(), "forecast": forecast, "nodes": nodes.collect::<Vec<_>>()})
}

fn device(node: &ExplainedNode) -> &'static str {
    if node.on_gpu { "gpu" } else { "cpu" }
}
