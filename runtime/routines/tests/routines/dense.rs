//! The factorisations, multiplied back.

use fastrand::Rng;
use raddle_value::Routine;
use raddle_value::ScalarType::{Bool, F32, F64, I64};

use crate::{call, given};

/// Past two panels and a strip, and a multiple of neither.
const SIZE: usize = 333;
const SQUARE: &[usize] = &[SIZE, SIZE];

fn matrix(element: impl FnMut(usize) -> f64) -> Vec<f64> {
    (0..SIZE * SIZE).map(element).collect()
}

/// Checks some rows of a product, whose `term` takes a row, an inner position and a column.
fn assert_product(expected: &[f64], term: impl Fn(usize, usize, usize) -> f64) {
    for at in (0..SIZE * SIZE).step_by(17) {
        let sum: f64 = (0..SIZE).map(|inner| term(at / SIZE, inner, at % SIZE)).sum();
        assert!((sum - expected[at]).abs() < 1e-9, "{sum} for {} at {at}", expected[at]);
    }
}

#[test]
fn solutions_satisfy_their_systems() {
    let mut rng = Rng::with_seed(1);
    let [a, b] = [(); 2].map(|()| matrix(|_| rng.f64() - 0.5));
    let factors = call::<u64>(Routine::Eliminate, &[given(F64, SQUARE, &a)], &[(F64, SQUARE), (I64, &[SIZE])]);
    let arguments = [given(F64, SQUARE, &factors[0]), given(I64, &[SIZE], &factors[1]), given(F64, SQUARE, &b)];
    let x = call::<f64>(Routine::Substitute, &arguments, &[(F64, SQUARE)]).remove(0);
    assert_product(&b, |i, t, j| a[i * SIZE + t] * x[t * SIZE + j]);
}

#[test]
fn factors_multiply_back() {
    let mut a = matrix(|at| 1.0 / (1 + (at / SIZE).abs_diff(at % SIZE)) as f64);
    let lower = call::<f64>(Routine::Cholesky, &[given(F64, SQUARE, &a)], &[(F64, SQUARE)]).remove(0);
    assert_product(&a, |i, t, j| lower[i * SIZE + t] * lower[j * SIZE + t]);
    let eigen = call::<f64>(Routine::Eigh, &[given(F64, SQUARE, &a)], &[(F64, &[SIZE]), (F64, SQUARE)]);
    assert_product(&a, |i, t, j| eigen[1][t * SIZE + i] * eigen[0][t] * eigen[1][t * SIZE + j]);

    a[200 * SIZE + 200] = -1.0;
    let lower = call::<f64>(Routine::Cholesky, &[given(F64, SQUARE, &a)], &[(F64, SQUARE)]).remove(0);
    assert!((0..SIZE).all(|row| (lower[row * SIZE + row] > 0.0) == (row < 200)));
    a[3] = 5.0;
    let parts = call::<f64>(Routine::Svd, &[given(F64, SQUARE, &a)], &[(F64, SQUARE), (F64, &[SIZE]), (F64, SQUARE)]);
    assert_product(&a, |i, t, j| parts[0][i * SIZE + t] * parts[1][t] * parts[2][t * SIZE + j]);
}

#[test]
fn products_are_right_in_every_tile_and_do_not_drift() {
    for [m, k, n] in [[400, 600, 390], [3, 0, 2], [20, 300_000, 20]] {
        let [a, b] = [m * k, k * n].map(|cells| (0..cells).map(|at| 0.1 + (at % 3) as f32).collect::<Vec<_>>());
        let arguments = [given(F32, &[m, k], &a), given(F32, &[k, n], &b), given(Bool, &[2], &[0_u8; 2])];
        let product = call::<f32>(Routine::Product, &arguments, &[(F32, &[m, n])]).remove(0);
        for at in (0..m * n).step_by(37) {
            let exact: f64 = (0..k).map(|t| f64::from(a[at / n * k + t]) * f64::from(b[t * n + at % n])).sum();
            assert!((f64::from(product[at]) - exact).abs() <= 1e-5 * exact, "{} for {exact}", product[at]);
        }
    }
}

#[test]
fn a_product_with_its_own_transpose_is_whole() {
    let (side, inner) = (901, 5);
    let a: Vec<_> = (0..side * inner).map(|at| (at * at % 23) as f64).collect();
    let other: Vec<_> = a.iter().map(|cell| cell + 1.0).collect();
    for b in [&a, &other] {
        let arguments = [given(F64, &[side, inner], &a), given(F64, &[side, inner], b), given(Bool, &[2], &[0_u8, 1])];
        let product = call::<f64>(Routine::Product, &arguments, &[(F64, &[side, side])]).remove(0);
        let exact = |at: usize| (0..inner).map(|t| a[at / side * inner + t] * b[at % side * inner + t]).sum::<f64>();
        assert!((0..side * side).all(|at| product[at] == exact(at)));
    }
}
