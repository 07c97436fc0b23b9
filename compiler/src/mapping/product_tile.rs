//! The register tile in which a CPU adds up outer products.

use itertools::Itertools;

use super::PRIVATE_CELLS;
use crate::target::Cpu;

/// So many sums keep two multipliers busy while each waits for the one before it.
const BUSY_SUMS: f64 = 8.0;

/// A smaller matrix is summed with a copy in each lane.
const LEAST_CELLS: usize = 144;

/// Rows of an operand that are a multiple of this many registers apart would evict each other from the cache.
const CLASHING_REGISTERS: i128 = 8;

/// `rows` by `registers` sums, each of `lanes` cells.
#[derive(Clone, Copy)]
pub struct ProductTile {
    pub rows: usize,
    pub registers: usize,
    pub lanes: usize,
}

impl ProductTile {
    /// The fastest tile for a stack of matrices, and whether its lanes run down their columns. There is none where a
    /// copy of the stack in each lane is faster.
    pub fn choose(
        matrices: usize,
        sizes: [i128; 2],
        is_symmetric: bool,
        bytes: usize,
        cpu: Cpu,
    ) -> Option<(Self, bool)> {
        let (sizes, lanes) = (sizes.map(|size| size.clamp(1, 1 << 16) as usize), cpu.vector_bytes / bytes.max(4));
        let fits = |tile: &Self| (tile.rows + 1) * tile.registers + 2 <= cpu.vector_registers * 7 / 8 + 2;
        let tiles = (1..=12).cartesian_product(1..=4).map(|(rows, registers)| Self { rows, registers, lanes });
        let choices = tiles.filter(fits).cartesian_product([false, true]).map(|(tile, is_turned)| {
            let (down, across) = if is_turned { (sizes[1], sizes[0]) } else { (sizes[0], sizes[1]) };
            (tile.cost(down, across, is_symmetric), tile, is_turned)
        });
        let (cost, tile, is_turned) = choices.min_by(|a, b| a.0.total_cmp(&b.0))?;
        let cells = matrices.saturating_mul(sizes[0] * sizes[1]);
        // A symmetric product sets only one operand aside.
        let with_copies = if is_symmetric { 1.8 } else { 1.5 } * (sizes[0] * sizes[1]) as f64 / lanes as f64;
        (cells > PRIVATE_CELLS || (cells >= LEAST_CELLS && cost < with_copies)).then_some((tile, is_turned))
    }

    /// The cells to add to a row of an operand.
    pub fn skew(self, pitch: i128) -> usize {
        if pitch % (CLASHING_REGISTERS * self.lanes as i128) == 0 { self.lanes } else { 0 }
    }

    /// The operations for one row.
    fn cost(self, down: usize, across: usize, is_symmetric: bool) -> f64 {
        let (width, loads) = (self.registers * self.lanes, (self.rows + self.registers) as f64);
        let height = |column: usize| if is_symmetric { down.min(column + width) } else { down };
        let tiles: usize = (0..across).step_by(width).map(|column| height(column).div_ceil(self.rows)).sum();
        tiles as f64 * (((self.rows * self.registers) as f64).max(BUSY_SUMS).max(loads) + loads / 4.0 + 0.5)
    }
}

/// How many rows set their operands aside at a time: enough to repay storing a tile, and few enough to stay in cache.
pub fn product_batch(row_bytes: usize) -> i64 {
    if row_bytes <= 256 { 128 } else { 64 }
}
