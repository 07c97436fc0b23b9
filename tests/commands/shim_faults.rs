//! The CUDA shim catches kernels that are broken on purpose.

use crate::{Folder, Outcome};

const BUCKETS: &str = "\
pub fn main(n: i64) = bucket_sum(40, [i * i % 40 for i in 0..n], [[f32(i + j) for j in 0..3] for i in 0..n])
";

const COUNTS: &str = "pub fn main(n: i64) = bucket_count(n, [i // 2 for i in 0..n])\n";

const DOUBLES: &str = "pub fn main(n: i64) = [2 * i for i in 0..n]\n";

/// The program must pass as it is, and fail once `edit` is made to its kernels.
#[track_caller]
fn assert_caught(program: &str, edit: &str, causes: &[&str]) {
    let folder = Folder::new().with("p.rad", program);
    let run = || folder.on_shim("run p.rad n=1024");
    run().succeeds();
    run().env("SHIM_EDIT", edit).env("RADDLE_CACHE", folder.path("cache")).fails(70, causes);
}

#[test]
fn a_missing_block_barrier() {
    assert_caught(BUCKETS, "s/__syncthreads_count(1)/blockDim.x/", &["race", "shared memory"]);
}

#[test]
fn a_missing_warp_barrier() {
    assert_caught(BUCKETS, "s/__syncwarp();//", &["race", "shared memory"]);
}

#[test]
fn an_addition_that_is_not_atomic() {
    assert_caught(COUNTS, "/void rd_atomic_add/s/{$/{ *cell += value; return;/", &["race"]);
}

#[test]
fn two_blocks_that_write_different_values_to_one_cell() {
    assert_caught(DOUBLES, r"s/_at\[i\] =/_at[i % 128] =/", &["race", "another block"]);
}

#[test]
fn an_index_outside_device_memory() {
    assert_caught(DOUBLES, "s/blockIdx.x/(i64(blockIdx.x) - 1)/", &["out of bounds", "at offset -"]);
}

#[test]
fn an_index_outside_a_shared_array() {
    assert_caught(BUCKETS, r"/__shared__/s/\];/ - 1];/", &["out of bounds", "shared or local array"]);
}
