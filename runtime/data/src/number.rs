//! Runs of numbers converted to another type, by the rule of [`cell::hold`].

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use raddle_value::{Scalar, ScalarType};

use crate::cell;

/// A position in a run, and what is wrong there.
pub type Misfit = (usize, String);

pub trait Number: Copy {
    fn whole(self) -> Option<i128>;
    fn single(self) -> Option<f32>;
    fn double(self) -> f64;
    fn scalar(self) -> Scalar;
}

macro_rules! integers {
    ($($integer:ty => $wide:ident),*) => {$(
        impl Number for $integer {
            fn whole(self) -> Option<i128> {
                Some(self.into())
            }
            fn single(self) -> Option<f32> {
                Some(self as f32)
            }
            fn double(self) -> f64 {
                self as f64
            }
            fn scalar(self) -> Scalar {
                Scalar::from_integer(ScalarType::$wide, self.into())
            }
        }
    )*};
}

integers!(i8 => I64, i16 => I64, i32 => I64, i64 => I64, u8 => U64, u16 => U64, u32 => U64, u64 => U64);

macro_rules! floats {
    ($($float:ty => $element:ident),*) => {$(
        impl Number for $float {
            fn whole(self) -> Option<i128> {
                // The first test settles all but huge numbers, and needs no call.
                let small = self as i64;
                if small as $float == self && small != i64::MAX {
                    return Some(small.into());
                }
                (self.fract() == 0.0).then_some(self as i128)
            }
            fn single(self) -> Option<f32> {
                Some(self as f32).filter(|single| single.is_finite() == self.is_finite())
            }
            fn double(self) -> f64 {
                self.into()
            }
            fn scalar(self) -> Scalar {
                Scalar::from_float(ScalarType::$element, self.into())
            }
        }
    )*};
}

floats!(f32 => F32, f64 => F64);

/// Fills `out`, which has room for as many elements. Positions that do not `count` may hold anything.
pub fn convert<N: Number>(
    numbers: &[N],
    element: ScalarType,
    out: &mut [u8],
    counts: &dyn Fn(usize) -> bool,
) -> Result<(), Misfit> {
    fn integer<T: TryFrom<i128>>(number: impl Number) -> Option<T> {
        number.whole()?.try_into().ok()
    }
    let all_fit = match element {
        ScalarType::Bool => fill(numbers, out, |number| integer::<u8>(number).filter(|truth| *truth < 2)),
        ScalarType::U8 => fill(numbers, out, integer::<u8>),
        ScalarType::I32 | ScalarType::Str => fill(numbers, out, integer::<i32>),
        ScalarType::I64 => fill(numbers, out, integer::<i64>),
        ScalarType::U32 => fill(numbers, out, integer::<u32>),
        ScalarType::U64 => fill(numbers, out, integer::<u64>),
        ScalarType::F32 => fill(numbers, out, N::single),
        ScalarType::F64 => fill(numbers, out, |number| Some(number.double())),
    };
    let is_misfit = |at: &usize| counts(*at) && cell::hold(numbers[*at].scalar(), element).is_none();
    match (0..if all_fit { 0 } else { numbers.len() }).find(is_misfit) {
        Some(at) => Err((at, format!("{element} cannot hold {}", numbers[at].scalar()))),
        None => Ok(()),
    }
}

/// The same, from the aligned bytes of elements of the type `stored`.
pub fn convert_bytes(bytes: &[u8], stored: ScalarType, element: ScalarType, out: &mut [u8]) -> Result<(), Misfit> {
    let all = &|_| true;
    match stored {
        ScalarType::Bool | ScalarType::U8 => convert(bytes, element, out, all),
        ScalarType::I32 | ScalarType::Str => convert::<i32>(cast_slice(bytes), element, out, all),
        ScalarType::I64 => convert::<i64>(cast_slice(bytes), element, out, all),
        ScalarType::U32 => convert::<u32>(cast_slice(bytes), element, out, all),
        ScalarType::U64 => convert::<u64>(cast_slice(bytes), element, out, all),
        ScalarType::F32 => convert::<f32>(cast_slice(bytes), element, out, all),
        ScalarType::F64 => convert::<f64>(cast_slice(bytes), element, out, all),
    }
}

/// Goes on past a misfit, so that the loop can use SIMD.
fn fill<N: Copy, T: Pod>(numbers: &[N], out: &mut [u8], hold: impl Fn(N) -> Option<T>) -> bool {
    let mut all_fit = true;
    for (cell, &number) in cast_slice_mut::<_, T>(out).iter_mut().zip(numbers) {
        let held = hold(number);
        all_fit &= held.is_some();
        *cell = held.unwrap_or(T::zeroed());
    }
    all_fit
}

/// Writes `columns`, which lie one after another, as rows of `width` elements.
pub fn transpose(columns: &[u8], element: ScalarType, width: usize, rows: &mut [u8]) {
    fn by_bands<T: Pod>(columns: &[u8], width: usize, rows: &mut [u8]) {
        const BAND: usize = 64;
        let (columns, rows) = (cast_slice::<_, T>(columns), cast_slice_mut::<_, T>(rows));
        let height = columns.len() / width;
        for (band, out) in rows.chunks_mut(BAND * width).enumerate() {
            let len = out.len() / width;
            let column = |position: usize| &columns[position * height + band * BAND..][..len];
            for first in (0..width - width % 4).step_by(4) {
                let four = [0, 1, 2, 3].map(|at| column(first + at));
                for (at, row) in (0..len).zip(out.chunks_exact_mut(width)) {
                    row[first..first + 4].copy_from_slice(&[four[0][at], four[1][at], four[2][at], four[3][at]]);
                }
            }
            for position in width - width % 4..width {
                out.chunks_exact_mut(width).zip(column(position)).for_each(|(row, cell)| row[position] = *cell);
            }
        }
    }
    match element.bytes() {
        _ if rows.is_empty() => {}
        1 => by_bands::<u8>(columns, width, rows),
        4 => by_bands::<u32>(columns, width, rows),
        _ => by_bands::<u64>(columns, width, rows),
    }
}
