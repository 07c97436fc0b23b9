//! The lines printed by one parallel loop or kernel, held until they can be put in order.

use crate::float_mode::FloatMode;
use crate::{Error, Sink};

/// The same layout as the log on the GPU: each line is its order, its site, its count of words, then the words.
#[derive(Default)]
pub struct Lines {
    pub words: Vec<u64>,
}

impl Lines {
    pub fn push(&mut self, order: i64, site: usize, values: &[u64]) -> Result<(), Error> {
        self.reserve(3 + values.len())?;
        self.words.extend([order as u64, site as u64, values.len() as u64]);
        self.words.extend(values);
        Ok(())
    }

    pub fn reserve(&mut self, words: usize) -> Result<(), Error> {
        let bytes = (self.words.len() as u64).saturating_add(words as u64).saturating_mul(8);
        self.words.try_reserve(words).map_err(|_| Error::OutOfMemory { place: "host", bytes, left: None })
    }

    /// Gives `sink` the lines up to the order `last`, as a sequential run would have printed them.
    pub fn flush(&mut self, last: i64, sink: &mut Sink) -> Result<(), Error> {
        if self.words.is_empty() {
            return Ok(());
        }
        let (mut lines, mut rest) = (Vec::new(), self.words.as_slice());
        while let [order, site, count, after @ ..] = rest {
            let (values, after) = after.split_at_checked(*count as usize).ok_or(Error::Contract("cut a line short"))?;
            lines.extend((*order as i64 <= last).then_some((*order as i64, *site as usize, values)));
            rest = after;
        }
        lines.sort_by_key(|line| line.0);
        let _mode = FloatMode::exact();
        let written = lines.into_iter().try_for_each(|(_, site, values)| sink(site, values));
        self.words.clear();
        written.map_err(Error::Output)
    }
}
