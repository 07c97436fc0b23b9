//! `Sort` and `Order`, at each size where they change method, `Scatter`, `Number` and `Find`.

use std::collections::HashMap;

use bytemuck::cast_slice;
use fastrand::Rng;
use raddle_value::Routine;
use raddle_value::ScalarType::{Bool, F32, I32, I64, U32, U64};

use crate::{call, given};

/// Keys that are even, few, equal, clustered beside outliers, spread over every scale, descending, and all but distinct.
fn awkward_keys(count: usize) -> impl Iterator<Item = Vec<u64>> {
    let kinds: [fn(&mut Rng, u64) -> u64; 7] = [
        |rng, _| rng.u64(..),
        |rng, _| rng.u64(..2) << 40,
        |_, _| 7,
        |rng, at| if at % 99_991 == 5 { rng.u64(..) } else { rng.u64(..1000) },
        |rng, _| rng.u64(..) >> rng.u32(..64),
        |_, at| !at,
        |_, at| at - u64::from(at == 5),
    ];
    let mut rng = Rng::with_seed(count as u64);
    kinds.into_iter().map(move |key| (0..count as u64).map(|at| key(&mut rng, at)).collect())
}

const SHAPES: [[usize; 2]; 7] = [[1, 1], [1, 49], [3, 700], [900, 61], [1, 16_385], [2, 40_001], [1, 600_011]];

#[test]
fn sorts_give_every_key_once_in_order() {
    for shape in SHAPES {
        for keys in awkward_keys(shape[0] * shape[1]) {
            let mut signed: Vec<i64> = cast_slice(&keys).to_vec();
            let sorted = call::<i64>(Routine::Sort, &[given(I64, &shape, &signed)], &[(I64, &shape[..]); 2]);
            signed.chunks_mut(shape[1]).for_each(<[_]>::sort_unstable);
            assert!(sorted[0] == signed, "{shape:?}");

            // Any bits make a float, so these hold NaNs of both signs.
            let mut bits: Vec<_> = keys.iter().map(|&key| (key ^ key >> 33) as u32).collect();
            let mut sorted =
                call::<u32>(Routine::Sort, &[given(F32, &shape, &bits)], &[(F32, &shape[..]); 2]).remove(0);
            for (line, expected) in sorted.chunks_mut(shape[1]).zip(bits.chunks_mut(shape[1])) {
                assert!(cast_slice::<u32, f32>(line).is_sorted_by(|a, b| a <= b || b.is_nan()), "{shape:?}");
                [line, expected].into_iter().for_each(<[_]>::sort_unstable);
            }
            assert!(sorted == bits, "{shape:?}");
        }
    }
}

#[test]
fn the_last_write_to_a_position_wins() {
    let (base, mut rng) = (vec![7_u32; 100_003], Rng::with_seed(1));
    let (positions, values): (Vec<_>, Vec<_>) = (0..150_001_u32).map(|value| (rng.u64(..100_003), value)).unzip();
    let arguments =
        [given(U32, &[100_003], &base), given(I64, &[150_001], &positions), given(U32, &[150_001], &values)];
    let mut expected = base.clone();
    positions.iter().zip(&values).for_each(|(&position, &value)| expected[position as usize] = value);
    assert!(call::<u32>(Routine::Scatter, &arguments, &[(U32, &[100_003])])[0] == expected);
}

#[test]
fn orders_are_stable_and_take_later_columns_for_ties() {
    for shape in SHAPES {
        for first in awkward_keys(shape[0] * shape[1]) {
            let second: Vec<_> = (0..first.len() as u32).map(|at| at * 5 % 13).collect();
            let columns = [given(U64, &shape, &first), given(U32, &shape, &second)];
            for used in [1, 2] {
                let positions = call::<u64>(Routine::Order, &columns[..used], &[(I64, &shape)]).remove(0);
                for (line, positions) in positions.chunks(shape[1]).enumerate() {
                    let keys = positions.iter().map(|&position| {
                        let at = line * shape[1] + position as usize;
                        assert!(position < shape[1] as u64);
                        (first[at], if used == 2 { second[at] } else { 0 }, at)
                    });
                    assert!(keys.is_sorted_by(|a, b| a < b), "{shape:?}");
                }
            }
        }
    }
}

#[test]
fn keys_are_numbered_in_order_of_first_occurrence_unless_they_are_too_many() {
    const ROWS: usize = 100_000;
    for keys in awkward_keys(ROWS) {
        let results: [(_, &[usize]); 3] = [(U32, &[ROWS / 2]), (I64, &[2000]), (I64, &[1])];
        let found = call::<u64>(Routine::Number, &[given(U64, &[ROWS], &keys)], &results);
        let (mut seen, mut firsts) = (HashMap::new(), Vec::new());
        let codes = keys.iter().zip(0..).map(|(key, row)| {
            *seen.entry(key).or_insert_with(|| {
                firsts.push(row);
                firsts.len() as u32 - 1
            })
        });
        let codes: Vec<_> = codes.collect();
        if firsts.len() > 2000 {
            assert_eq!(found[2], [u64::MAX]);
        } else {
            assert_eq!((cast_slice(&found[0]), &found[1][..found[2][0] as usize]), (&codes[..], &firsts[..]));
        }
    }
}

#[test]
fn probes_are_found_among_keys_that_are_distinct() {
    // Close keys index the table, farther ones are marked or hashed, and many are shared out.
    let counts = [0, 1, 20, 70_000].into_iter();
    let cases = counts.flat_map(|count| [2, 34, 1 << 41].map(|step| [0, 1, 2, 3].map(|form| (count, step, form))));
    for (count, step, form) in cases.flatten() {
        let (repeats, descends) = (form & 1 == 1 && count > 0, form & 2 == 2);
        let mut keys: Vec<u64> = (0..count).chain(repeats.then(|| count - 1)).map(|at| 9 + at * step).collect();
        keys[..if descends { count as usize } else { 0 }].reverse();
        let probes: Vec<u64> = (0..40_000).map(|at| 9 + at * (step / 2)).chain([0, 8, u64::MAX]).collect();
        let (are_distinct, room) = (keys.len() as u64 == count, 4 * keys.len() + 8);
        let arguments = [given(U64, &[keys.len()], &keys), given(U64, &[probes.len()], &probes)];
        let found = call::<i32>(Routine::Find, &arguments, &[(Bool, &[1]), (I32, &[probes.len()]), (U32, &[room])]);
        let positions: HashMap<_, _> = keys.iter().zip(0..).filter(|_| are_distinct).collect();
        let position = |probe| positions.get(probe).copied().unwrap_or(-1);
        assert_eq!((found[0][0] != 0, &found[1]), (are_distinct, &probes.iter().map(position).collect()));
    }
}
