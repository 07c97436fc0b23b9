//! What `raddle run FILE --help` says of a program.

use std::path::Path;

use raddle_driver::{Parameter, Signature, Source};
use raddle_value::{Size, Tree, Type};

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
    let lines = entry.parameters.iter().map(|Parameter { name, ty, is_static, default }| {
        let default = default.as_ref().map_or(String::new(), |default| format!(" = {default}"));
        format!("\n  {name:widest$}  {}{}{default}", if *is_static { "static " } else { "" }, spelled(ty, 0))
    });
    format!("Parameters:{}", lines.collect::<String>())
}

/// The type as a program writes it. The first `outer` axes of each leaf belong to tables around it.
fn spelled(ty: &Type, outer: usize) -> String {
    let list = |parts: Vec<String>| format!("({})", parts.join(", "));
    match ty {
        Tree::Leaf(leaf) => format!("{}{}", leaf.element, axes(&leaf.sizes[outer..])),
        Tree::Tuple(items) => list(items.iter().map(|item| spelled(item, outer)).collect()),
        Tree::Record(fields) => {
            list(fields.iter().map(|(name, ty)| format!("{name}: {}", spelled(ty, outer))).collect())
        }
        Tree::Table { rank, row } => {
            let sizes = row.leaves().first().map_or(&[][..], |leaf| &leaf.sizes[outer..][..*rank]);
            spelled(row, outer + rank) + &axes(sizes)
        }
    }
}

fn axes(sizes: &[Size]) -> String {
    let spelled = sizes.iter().map(|size| match size {
        Size::Fixed(len) => len.to_string(),
        Size::Named(name) => name.clone(),
        Size::Any => "_".into(),
    });
    if sizes.is_empty() { String::new() } else { format!("[{}]", spelled.collect::<Vec<_>>().join(", ")) }
}
