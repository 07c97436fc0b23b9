//! What the comment lines at the top of a program ask for.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::Value;

use crate::json;

#[derive(Default)]
pub struct Case {
    pub large: bool,
    native: bool,
    pub runs: Vec<Run>,
    pub explains: Vec<Explain>,
}

#[derive(Clone)]
pub struct Run {
    pub arguments: Vec<String>,
    pub prints: Vec<String>,
    pub stderr: Vec<String>,
    pub outcome: Outcome,
}

#[derive(Clone)]
pub enum Outcome {
    Result(Value),
    ErrorOnLine(usize),
}

pub struct Explain {
    pub arguments: Vec<String>,
    pub claims: Vec<Claim>,
}

#[derive(Debug)]
pub enum Claim {
    Count(usize),
    Devices(Vec<String>),
    SomeNode(Value),
}

impl Case {
    pub fn parse(source: &str) -> Result<Self, String> {
        let mut case = Self::default();
        let mut checks: Vec<Vec<(&str, &str)>> = Vec::new();
        for line in source.lines().map_while(|line| line.strip_prefix('#')) {
            let line = line.strip_prefix(' ').unwrap_or(line);
            case.large |= line.trim() == "large";
            case.native |= line.trim() == "native";
            // Prose is not a lone lower-case word before a colon, so a misspelt key is refused, not passed over.
            let is_key = |key: &str| key.chars().all(|letter| letter.is_ascii_lowercase()) && !key.starts_with("http");
            let Some((key, rest)) = line.split_once(':').filter(|(key, _)| is_key(key)) else { continue };
            if matches!(key, "run" | "explain") {
                checks.push(Vec::new());
            }
            let check = checks.last_mut().ok_or(format!("`{key}` comes before any `run` or `explain`"))?;
            check.push((key, rest.strip_prefix(' ').unwrap_or(rest)));
        }
        if checks.is_empty() {
            return Err("the header needs a `run` or an `explain` line".into());
        }
        for check in checks {
            match check[0] {
                ("run", arguments) => case.runs.push(parse_run(arguments, &check[1..])?),
                (_, arguments) => case.explains.push(parse_explain(arguments, &check[1..])?),
            }
        }
        Ok(case)
    }

    pub fn runs_on(&self, target: &str) -> bool {
        let excused = (self.large && target == "interp") || (self.native && target == "scala");
        !self.runs.is_empty() && !excused
    }
}

fn parse_run(arguments: &str, lines: &[(&str, &str)]) -> Result<Run, String> {
    let (mut prints, mut stderr, mut outcome) = (Vec::new(), Vec::new(), None);
    for &(key, rest) in lines {
        match (key, &outcome) {
            ("prints", _) => prints.push(rest.into()),
            ("stderr", _) => stderr.push(rest.into()),
            ("expect", None) => outcome = Some(Outcome::Result(json::parse(rest)?)),
            ("error", None) => outcome = Some(Outcome::ErrorOnLine(number(rest.trim_start_matches("line "))?)),
            _ => return Err(format!("`{key}: {rest}` is out of place after `run`")),
        }
    }
    let outcome = outcome.ok_or("each `run` needs an `expect` or an `error` line")?;
    Ok(Run { arguments: words(arguments), prints, stderr, outcome })
}

fn parse_explain(arguments: &str, lines: &[(&str, &str)]) -> Result<Explain, String> {
    if lines.is_empty() {
        return Err("each `explain` needs a `nodes`, `devices` or `node` line".into());
    }
    let claims = lines.iter().map(|&(key, rest)| match key {
        "nodes" => number(rest).map(Claim::Count),
        "devices" => Ok(Claim::Devices(words(rest))),
        "node" => json::parse(rest).map(Claim::SomeNode),
        _ => Err(format!("`{key}: {rest}` is out of place after `explain`")),
    });
    Ok(Explain { arguments: words(arguments), claims: claims.collect::<Result<_, _>>()? })
}

fn number(text: &str) -> Result<usize, String> {
    text.trim().parse().map_err(|_| format!("`{text}` is not a number"))
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

/// The programs at any depth, apart from those in folders named `imports`.
pub fn programs(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() && !path.ends_with("imports") {
            found.extend(programs(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "rad") {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}
