//! What `raddle run FILE --help` says of a program.

use std::path::Path;

use raddle_driver::{Parameter, Signature, Source};

pub fn describe(file: &Path, source: &Source, entry: &Signature) -> String {
    let words = entry.parameters.iter().map(|Parameter { name, default, .. }| match default {
        Some(_) => format!(" [{name}=VALUE]"),
        None => format!(" {name}=VALUE"),
    });
    let others: Vec<_> = source.entry_names().into_iter().filter(|name| *name != entry.name).collect();
    let choice = if others.is_empty() { String::new() } else { format!(" --entry {}", entry.name) };
    let mut paragraphs = vec![
        entry.doc.trim().to_owned(),
        format!("Usage: raddle run {}{choice}{} [OPTIONS]", file.display(), words.collect::<String>()),
        parameters(entry),
    ];
    paragraphs.extend((!others.is_empty()).then(|| format!("Other entry points: {}", others.join(", "))));
    paragraphs.push("A value is a literal or a file. `raddle run --help` lists the options.".into());
    paragraphs.join("\n\n").trim_start().into()
}

pub fn parameters(entry: &Signature) -> String {
    if entry.parameters.is_empty() {
        return format!("`{}` has no parameters.", entry.name);
    }
    let widest = entry.parameters.iter().map(|parameter| parameter.name.len()).max().unwrap_or(0);
    let lines = entry.parameters.iter().map(|parameter @ Parameter { name, default, .. }| {
        let default = default.as_ref().map_or(String::new(), |default| format!(" = {default}"));
        format!("\n  {name:widest$}  {}{default}", parameter.declared_type())
    });
    format!("Parameters:{}", lines.collect::<String>())
}
