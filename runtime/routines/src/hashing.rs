//! Numbers keys by hashing.

use bytemuck::cast_slice_mut;
use foldhash::HashMap;
use raddle_value::{Operand, RoutineError, Workers};

use crate::Outcome;
use crate::dense::Output;
use crate::sort::Column;
use crate::tasks::{self, share};

/// One thread merges the parts, so more of them would gain nothing.
const MOST_PARTS: usize = 16;

/// Each thread numbers a part, and the first part's table then takes in the rest.
pub fn number(keys: &[Operand<&[u8]>], results: [&mut Output; 3], workers: Workers) -> Outcome {
    let [codes, firsts, count] = results.map(|result| &mut *result.bytes);
    let (codes, firsts) = (cast_slice_mut(codes), cast_slice_mut(firsts));
    let found = match keys.iter().map(|column| Column::of(column, 0)).collect::<Vec<_>>()[..] {
        [a] => number_by(|row| a.get(row), codes, firsts.len(), workers),
        [a, b] => number_by(|row| (a.get(row), b.get(row)), codes, firsts.len(), workers),
        [a, b, c] => number_by(|row| (a.get(row), b.get(row), c.get(row)), codes, firsts.len(), workers),
        _ => Err(RoutineError::Misused),
    }?;
    let rows = found.as_deref().unwrap_or_default();
    tasks::fill(firsts, workers, |code| rows.get(code).copied().unwrap_or(0))?;
    if found.is_none() {
        tasks::fill(codes, workers, |_| 0)?;
    }
    cast_slice_mut(count).fill(found.map_or(-1, |rows| rows.len() as i64));
    Ok(())
}

/// The first row of each key, unless there are more than `most`.
fn number_by<Key: Eq + std::hash::Hash + Send + Sync>(
    key: impl Fn(usize) -> Key + Sync,
    codes: &mut [u32],
    most: usize,
    workers: Workers,
) -> Outcome<Option<Vec<usize>>> {
    let length = codes.len().div_ceil(workers.threads.min(MOST_PARTS)).max(share(codes.len(), workers));
    let tables = tasks::map(workers, codes.chunks_mut(length).enumerate(), |(part, codes)| {
        let mut table = Table { codes: HashMap::default(), firsts: Vec::new(), most };
        let mut rows = codes.iter_mut().zip(part * length..);
        Ok(rows.try_for_each(|(code, row)| table.code(key(row), row).map(|found| *code = found)).map(|()| table))
    })?;
    let mut tables = tables.into_iter();
    let Some(Some(mut all)) = tables.next() else { return Ok(None) };
    let renumberings = tables.map(|table| table?.firsts.into_iter().map(|row| all.code(key(row), row)).collect());
    let Some(renumberings): Option<Vec<Vec<u32>>> = renumberings.collect() else { return Ok(None) };
    let pieces =
        codes.chunks_mut(length).skip(1).zip(&renumberings).flat_map(|(part, renumbering)| {
            part.chunks_mut(share(length, workers)).map(move |piece| (piece, renumbering))
        });
    tasks::each(workers, pieces, |(piece, renumbering)| {
        piece.iter_mut().for_each(|code| *code = renumbering[*code as usize]);
        Ok(())
    })?;
    Ok(Some(all.firsts))
}

struct Table<Key> {
    codes: HashMap<Key, u32>,
    firsts: Vec<usize>,
    most: usize,
}

impl<Key: Eq + std::hash::Hash> Table<Key> {
    #[inline]
    fn code(&mut self, key: Key, row: usize) -> Option<u32> {
        if let Some(&code) = self.codes.get(&key) {
            return Some(code);
        }
        let code = (self.firsts.len() < self.most).then_some(self.firsts.len() as u32)?;
        self.codes.insert(key, code);
        self.firsts.push(row);
        Some(code)
    }
}
