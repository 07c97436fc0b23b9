//! The Parquet files of a folder, as Spark, Dask, DuckDB and pandas lay them out.

use std::fs;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use crate::Fault;

/// What a folder is named for rows whose value is missing.
const MISSING: &str = "__HIVE_DEFAULT_PARTITION__";
/// Only links that lead in a circle go deeper.
const DEEPEST: usize = 32;

pub struct Member {
    pub path: PathBuf,
    /// Its path within the folder.
    pub name: String,
    /// The columns that have one value for all its rows, from folders named `KEY=VALUE`.
    pub keys: Vec<(String, Option<String>)>,
}

/// In the order of their names, with numbers by value.
pub fn members(folder: &Path) -> Result<Vec<Member>, Fault> {
    if folder.join("_delta_log").exists() {
        return Err("it is a Delta Lake table, whose files may hold deleted rows; export it as Parquet".into());
    }
    let mut members = Vec::new();
    gather(folder, &[], &mut members)?;
    members.sort_by_cached_key(|member| (padded(&member.name), member.name.clone()));
    if members.is_empty() { Err("it is a folder with no Parquet file".into()) } else { Ok(members) }
}

fn gather(folder: &Path, above: &[&str], members: &mut Vec<Member>) -> Result<(), Fault> {
    if above.len() > DEEPEST {
        return Err(format!("its folders go deeper than the limit of {DEEPEST}").into());
    }
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        let names = [above, &[&name]].concat();
        // Checksums and marks such as `_SUCCESS`.
        if name.starts_with('.') || (name.starts_with('_') && !name.contains('=')) {
            continue;
        } else if path.is_dir() {
            gather(&path, &names, members)?;
        } else {
            members.push(Member { path, name: names.join("/"), keys: above.iter().copied().filter_map(key).collect() });
        }
    }
    Ok(())
}

fn key(folder: &str) -> Option<(String, Option<String>)> {
    let (name, value) = folder.split_once('=')?;
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decoded(name), (value != MISSING).then(|| decoded(value))))
}

/// With zeros before each number, so that `part.2` comes before `part.10`.
fn padded(name: &str) -> Vec<u8> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let zeros = |run: &[u8]| vec![b'0'; if run[0].is_ascii_digit() { 20usize.saturating_sub(run.len()) } else { 0 }];
    runs.flat_map(|run| [&zeros(run), run].concat()).collect()
}
