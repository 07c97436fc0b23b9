//! The one sorted dictionary of a file, from the strings that its threads numbered. The text stays where it is.

use std::hint::black_box;

use raddle_value::{Array, Ascending, ScalarType, Texts};

use crate::memory::Memory;
use crate::parallel::Workers;
use crate::strings::{Numbered, Strings};

/// The bytes of a string in one key. The eighth says how many there are.
const KEY_BYTES: usize = 7;
/// Strings that agree this far are compared whole.
const DEEPEST: usize = 20 * KEY_BYTES;
/// Fewer entries than this are sorted by one thread.
const MANY: usize = 1 << 15;
const BATCH: usize = 64;

/// A key, and a string's address: its part in the high half, and its code there in the low half.
/// Once it is in order, the key is 1 if the string differs from the one before, and otherwise 0.
type Entry = [u64; 2];

pub struct Dictionary {
    texts: Texts,
    /// For each part, the final code of each of its own.
    final_codes: Vec<Vec<u32>>,
}

impl Dictionary {
    pub fn merge(parts: Vec<Strings>, workers: &Workers) -> Result<Self, String> {
        let parts = Parts(parts.into_iter().map(Strings::into_numbered).collect());
        let mut memory = Memory::for_cells(ScalarType::U64, &[parts.0.iter().map(Numbered::count).sum(), 2])?;
        let entries = memory.cells_mut::<Entry>();
        let mut rest = &mut *entries;
        let shares = (0u64..).zip(&parts.0).filter_map(|(at, part)| Some((at, rest.split_off_mut(..part.count())?)));
        workers.map(shares.collect(), |(part, own)| {
            own.iter_mut().zip(part << 32..).for_each(|(entry, address)| *entry = [key(parts.get(address)), address]);
        });
        parts.order(entries, 0, workers);

        let mut final_codes: Vec<_> = parts.0.iter().map(|part| vec![0; part.count()]).collect();
        let (words, mut count) = (memory.cells_mut::<u64>(), 0);
        for at in (0..words.len()).step_by(2) {
            let (is_new, address) = (words[at], words[at + 1]);
            count += is_new as usize;
            words[count - 1] = address;
            final_codes[(address >> 32) as usize][address as u32 as usize] = count as u32 - 1;
        }
        i32::try_from(count).map_err(|_| "it has more strings than the limit of 2^31")?;
        memory.truncate(count * size_of::<u64>());
        Ok(Self { texts: Texts::new(Ordered { parts, addresses: memory }), final_codes })
    }

    /// Replaces the codes that one part gave.
    pub fn recode(&self, part: usize, codes: &mut [u8]) {
        let final_codes = &self.final_codes[part];
        bytemuck::cast_slice_mut(codes).iter_mut().for_each(|code: &mut u32| *code = final_codes[*code as usize]);
    }

    pub fn attach(&self, array: Array) -> Array {
        if array.element() == ScalarType::Str { array.with_dictionary(self.texts.clone()) } else { array }
    }
}

struct Parts(Vec<Numbered>);

impl Parts {
    #[inline(always)]
    fn get(&self, address: u64) -> &[u8] {
        self.0[(address >> 32) as usize].get(address as u32)
    }

    /// The strings agree in their first `depth` bytes, and the keys are those of the next.
    fn order(&self, entries: &mut [Entry], depth: usize, workers: &Workers) {
        let workers = if entries.len() < MANY { &Workers::ALONE } else { workers };
        workers.sort_into_runs(entries, |entry| entry[0], |run| self.order_run(run, depth + KEY_BYTES, workers));
    }

    fn order_run(&self, run: &mut [Entry], depth: usize, workers: &Workers) {
        if run.len() == 1 || run[0][0] & 0xff < 8 {
            run.iter_mut().enumerate().for_each(|(at, entry)| entry[0] = (at == 0).into());
        } else if run.len() <= 3 || depth >= DEEPEST {
            let rest = |entry: &Entry| &self.get(entry[1])[depth..];
            run.sort_unstable_by(|a, b| rest(a).cmp(rest(b)));
            (0..run.len()).for_each(|at| run[at][0] = (at == 0 || rest(&run[at - 1]) != rest(&run[at])).into());
        } else {
            // Loops with no branch on what they load wait for many strings at once.
            for batch in run.chunks_mut(BATCH) {
                let mut rests = [&[][..]; BATCH];
                rests.iter_mut().zip(&*batch).for_each(|(rest, entry)| *rest = &self.get(entry[1])[depth..]);
                black_box(rests[..batch.len()].iter().fold(0, |all, rest| all | rest[0] | rest[rest.len() - 1]));
                batch.iter_mut().zip(rests).for_each(|(entry, rest)| entry[0] = key(rest));
            }
            self.order(run, depth, workers);
        }
    }
}

/// Orders a string by its first bytes, and ends in 8 if it has more than the key holds.
#[inline(always)]
fn key(text: &[u8]) -> u64 {
    match text.first_chunk() {
        Some(&bytes) => u64::from_be_bytes(bytes) & !0xff | 8,
        None => (0..).zip(text).fold(text.len() as u64, |key, (at, &byte)| key | u64::from(byte) << (56 - 8 * at)),
    }
}

struct Ordered {
    parts: Parts,
    addresses: Memory,
}

impl Ascending for Ordered {
    fn count(&self) -> usize {
        self.addresses.len() / size_of::<u64>()
    }

    fn get(&self, position: usize) -> &str {
        // Each was found to be UTF-8 when it was numbered.
        str::from_utf8(self.parts.get(bytemuck::cast_slice(&self.addresses)[position])).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn free_text_and_repeated_text_get_the_codes_of_their_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let starts = ["", "a", "seven..", "eight...", &"long ".repeat(40)];
        let mut text = |most: usize| {
            let start = starts[random.usize(..starts.len())].to_owned();
            (0..random.usize(..=most)).fold(start, |text, _| text + ["\0", "a", "é", "b"][random.usize(..4)])
        };
        let columns = [16, 2].map(|most| (0..50_000).map(|_| text(most)).collect::<Vec<_>>());
        let mut parts = vec![Strings::default(), Strings::default()];
        let codes =
            [0, 1].map(|at| Vec::from_iter(columns[at].iter().flat_map(|text| parts[at].code(text.as_bytes()))));
        let dictionary = Dictionary::merge(parts, &Workers::new(2).unwrap()).unwrap();
        assert!(dictionary.texts.iter().eq(columns.iter().flatten().collect::<BTreeSet<_>>()));
        for (part, mut codes) in codes.into_iter().enumerate() {
            dictionary.recode(part, bytemuck::cast_slice_mut(&mut codes));
            assert!(codes.iter().map(|&code| dictionary.texts.get(code as usize)).eq(&columns[part]));
        }
    }
}
