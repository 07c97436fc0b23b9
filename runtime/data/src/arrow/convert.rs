//! One Arrow array as elements of a declared type.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType};
use arrow_buffer::{Buffer, NullBuffer};
use arrow_schema::{DataType, FieldRef, TimeUnit};
use bytemuck::cast_slice_mut;
use raddle_value::{Scalar, ScalarType, Storage};

use super::plan::Findings;
use crate::number::{self, Misfit, Number};
use crate::strings::Strings;
use crate::{cell, counted};

const SECONDS_PER_DAY: i64 = 86_400;
const UNSEEN: u32 = u32::MAX;

/// Arrow's name for the numbers of an element type.
pub fn number_type(element: ScalarType) -> Option<DataType> {
    Some(match element {
        ScalarType::U8 => DataType::UInt8,
        ScalarType::I32 => DataType::Int32,
        ScalarType::I64 => DataType::Int64,
        ScalarType::U32 => DataType::UInt32,
        ScalarType::U64 => DataType::UInt64,
        ScalarType::F32 => DataType::Float32,
        ScalarType::F64 => DataType::Float64,
        ScalarType::Bool | ScalarType::Str => return None,
    })
}

/// Whether values of this type are, bit for bit, those of the element type.
fn is_same(data_type: &DataType, element: ScalarType) -> bool {
    number_type(element).as_ref() == Some(data_type) || (*data_type == DataType::Date32 && element == ScalarType::I32)
}

/// Whether every value of this type converts to the element type, with no note.
pub fn always_binds(data_type: &DataType, element: ScalarType) -> bool {
    match data_type {
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => element == ScalarType::Str,
        DataType::Decimal128(_, 0..) | DataType::Int32 | DataType::Int64 if element.is_float() => true,
        _ => is_same(data_type, element) || (*data_type == DataType::Int32 && element == ScalarType::I64),
    }
}

pub struct Shared(Buffer);

impl Storage for Shared {
    fn bytes(&self) -> &[u8] {
        &self.0
    }
}

pub fn share(array: &ArrayRef, element: ScalarType) -> Option<Shared> {
    (is_same(array.data_type(), element) && array.null_count() == 0 && !array.is_empty())
        .then(|| Shared(bits(array, element.bytes())))
}

/// The values of a primitive array.
fn bits(array: &ArrayRef, width: usize) -> Buffer {
    let data = array.to_data();
    data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width)
}

fn item(data_type: &DataType) -> Option<&FieldRef> {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

pub fn is_list(data_type: &DataType) -> bool {
    item(data_type).is_some()
}

pub fn list_depth(data_type: &DataType) -> usize {
    item(data_type).map_or(0, |item| 1 + list_depth(item.data_type()))
}

/// Where among its items the list of a row starts. The row may be one past the last.
type Starts<'a> = Box<dyn Fn(usize) -> usize + 'a>;

fn items(array: &ArrayRef) -> Option<(&ArrayRef, Starts<'_>)> {
    if let Some(lists) = array.as_list_opt::<i32>() {
        Some((lists.values(), Box::new(|row| lists.offsets()[row] as usize)))
    } else if let Some(lists) = array.as_list_opt::<i64>() {
        Some((lists.values(), Box::new(|row| lists.offsets()[row] as usize)))
    } else {
        let lists = array.as_fixed_size_list_opt()?;
        Some((lists.values(), Box::new(|row| row * lists.value_length() as usize)))
    }
}

/// The length of the first list, at each depth.
pub fn list_lengths(array: &ArrayRef) -> Vec<usize> {
    let Some((items, start)) = items(array) else { return Vec::new() };
    let len = start(array.len().min(1)) - start(0);
    [vec![len], list_lengths(&items.slice(start(0), len))].concat()
}

/// The innermost items of lists that all have these lengths. A fault names a row.
pub fn unnest(array: &ArrayRef, lengths: &[usize]) -> Result<ArrayRef, Misfit> {
    let Some(((items, start), (&len, inner))) = items(array).zip(lengths.split_first()) else {
        let fits = lengths.is_empty() && !is_list(array.data_type());
        return fits.then(|| Arc::clone(array)).ok_or((0, "its lists are not as deep as those before".into()));
    };
    match (0..array.len()).find(|&row| array.is_null(row) || start(row + 1) - start(row) != len) {
        Some(row) if array.is_null(row) => Err((row, "the list is missing".into())),
        Some(row) => Err((
            row,
            format!(
                "ragged lists: this one has {}, but the first has {len}",
                counted(start(row + 1) - start(row), "item")
            ),
        )),
        None => {
            unnest(&items.slice(start(0), array.len() * len), inner).map_err(|(item, why)| (item / len.max(1), why))
        }
    }
}

/// What the numbers count, where times bind as plain numbers.
pub fn time_unit(data_type: &DataType, element: ScalarType) -> Option<String> {
    let (unit, origin) = match data_type {
        DataType::Timestamp(unit, _) if element == ScalarType::I64 => (unit, " since 1970"),
        DataType::Time32(unit) | DataType::Time64(unit) if element != ScalarType::Str => (unit, " since midnight"),
        DataType::Duration(unit) if element != ScalarType::Str => (unit, ""),
        _ => return None,
    };
    Some(format!("{unit:?}s{origin}").to_lowercase())
}

/// Converts the batches of one column.
pub struct Converter {
    element: ScalarType,
    /// Which of a piece's [`Findings::strings`] are its own.
    slot: usize,
    /// The last batch's dictionary, which the next usually has too, and the codes of those strings that were used.
    dictionary: Option<ArrayRef>,
    codes: Vec<u32>,
}

impl Converter {
    pub fn new(element: ScalarType, slot: usize) -> Self {
        Self { element, slot, dictionary: None, codes: Vec::new() }
    }

    pub fn convert(&mut self, array: &ArrayRef, out: &mut [u8], findings: &mut Findings) -> Result<(), Misfit> {
        let (element, nulls) = (self.element, array.logical_nulls().filter(|nulls| nulls.null_count() > 0));
        if element == ScalarType::Str {
            findings.missing_strings += nulls.as_ref().map_or(0, NullBuffer::null_count);
            return self.strings(array, cast_slice_mut(out), &mut findings.strings[self.slot]);
        }
        let Some(nulls) = nulls else { return Numbers { element, out, counts: &|_| true, findings }.convert(array) };
        let holes = !nulls.inner();
        if let Some(at) = holes.set_indices().next().filter(|_| !element.is_float()) {
            return Err((
                at,
                format!("the value is missing, which {element} cannot hold; a float type reads it as NaN"),
            ));
        }
        Numbers { element, out, counts: &|at| nulls.is_valid(at), findings }.convert(array)?;
        holes.set_indices().for_each(|at| put(out, at, Scalar::from_float(element, f64::NAN)));
        findings.missing_numbers += nulls.null_count();
        Ok(())
    }

    fn strings(&mut self, array: &ArrayRef, out: &mut [u32], strings: &mut Strings) -> Result<(), Misfit> {
        let Some(encoded) = array.as_any_dictionary_opt().filter(|encoded| !encoded.values().is_empty()) else {
            let texts = as_texts(array, ScalarType::Str)?;
            let text = text_at(&texts);
            return out
                .iter_mut()
                .enumerate()
                .try_for_each(|(at, code)| strings.code(text(at)).map(|found| *code = found).map_err(|why| (at, why)));
        };
        let texts = as_texts(encoded.values(), ScalarType::Str)?;
        if !self.dictionary.as_ref().is_some_and(|last| last.to_data().ptr_eq(&texts.to_data())) {
            self.codes = vec![UNSEEN; texts.len()];
        }
        let text = text_at(self.dictionary.insert(texts));
        let keys = cast(&encoded.keys().slice(0, out.len()), &DataType::Int32, ScalarType::Str)?;
        let keys = keys.as_primitive::<Int32Type>();
        // Most batches have only strings that were met before.
        if keys.null_count() == 0 {
            let (codes, mut all) = (&*self.codes, 0);
            for (&key, code) in keys.values().iter().zip(&mut *out) {
                *code = codes.get(key as usize).copied().unwrap_or(UNSEEN);
                all |= *code;
            }
            if all != UNSEEN {
                return Ok(());
            }
        }
        for (at, (&key, code)) in keys.values().iter().zip(out).enumerate() {
            *code = match self.codes.get_mut(key as usize).filter(|_| keys.is_valid(at)) {
                Some(known) if *known != UNSEEN => *known,
                Some(unseen) => {
                    *unseen = strings.code(text(key as usize)).map_err(|why| (at, why))?;
                    *unseen
                }
                None => strings.code(b"").map_err(|why| (at, why))?,
            };
        }
        Ok(())
    }
}

fn cast(array: &ArrayRef, data_type: &DataType, element: ScalarType) -> Result<ArrayRef, Misfit> {
    arrow_cast::cast(array, data_type).map_err(|_| unfit(array, element))
}

fn unfit(array: &ArrayRef, element: ScalarType) -> Misfit {
    (0, format!("its type, {}, does not convert to {element}", array.data_type()))
}

/// The array in one of the two forms that [`text_at`] takes.
fn as_texts(array: &ArrayRef, element: ScalarType) -> Result<ArrayRef, Misfit> {
    match array.data_type() {
        DataType::Utf8 | DataType::BinaryView => Ok(Arc::clone(array)),
        DataType::Binary | DataType::LargeBinary | DataType::FixedSizeBinary(_) => {
            cast(&cast(array, &DataType::LargeBinary, element)?, &DataType::BinaryView, element)
        }
        _ => cast(&cast(array, &DataType::Utf8View, element)?, &DataType::BinaryView, element),
    }
}

/// A null is empty.
fn text_at<'a>(texts: &'a ArrayRef) -> impl Fn(usize) -> &'a [u8] {
    let (plain, views) = (texts.as_string_opt::<i32>(), texts.as_binary_view_opt());
    move |at| match (plain, views) {
        (Some(plain), _) if plain.is_valid(at) => plain.value(at).as_bytes(),
        (_, Some(views)) if views.is_valid(at) => views.value(at),
        _ => b"",
    }
}

fn put(out: &mut [u8], at: usize, scalar: Scalar) {
    let width = scalar.ty().bytes();
    out[at * width..][..width].copy_from_slice(&scalar.word().to_le_bytes()[..width]);
}

struct Numbers<'a> {
    element: ScalarType,
    out: &'a mut [u8],
    /// Whether a position is not null.
    counts: &'a dyn Fn(usize) -> bool,
    findings: &'a mut Findings,
}

impl Numbers<'_> {
    fn convert(mut self, array: &ArrayRef) -> Result<(), Misfit> {
        use DataType::*;
        let element = self.element;
        let per_second = |unit: &TimeUnit| 1000i64.pow(*unit as u32);
        match array.data_type() {
            Null => Ok(()),
            same if is_same(same, element) => {
                self.out.copy_from_slice(&bits(array, element.bytes()));
                Ok(())
            }
            Int8 => self.plain::<Int8Type>(array),
            Int16 => self.plain::<Int16Type>(array),
            Int32 => self.plain::<Int32Type>(array),
            Int64 => self.plain::<Int64Type>(array),
            UInt8 => self.plain::<UInt8Type>(array),
            UInt16 => self.plain::<UInt16Type>(array),
            UInt32 => self.plain::<UInt32Type>(array),
            UInt64 => self.plain::<UInt64Type>(array),
            Float32 => self.plain::<Float32Type>(array),
            Float64 => self.plain::<Float64Type>(array),
            Boolean => self.convert(&cast(array, &UInt8, element)?),
            Float16 => self.convert(&cast(array, &Float32, element)?),
            Dictionary(_, values) => self.convert(&cast(array, values, element)?),
            RunEndEncoded(_, values) => self.convert(&cast(array, values.data_type(), element)?),
            Decimal32(_, scale) => self.decimals(array, array.as_primitive::<Decimal32Type>().values(), *scale),
            Decimal64(_, scale) => self.decimals(array, array.as_primitive::<Decimal64Type>().values(), *scale),
            Decimal128(_, scale) => self.decimals(array, array.as_primitive::<Decimal128Type>().values(), *scale),
            Date32 if element.is_integer() => self.plain::<Date32Type>(array),
            Date64 if element.is_integer() => self.days(array, 1000 * SECONDS_PER_DAY),
            Timestamp(unit, _) if element == ScalarType::I32 => self.days(array, per_second(unit) * SECONDS_PER_DAY),
            Date32 | Date64 => Err((0, format!("it holds dates, which bind to i32, not {element}"))),
            Timestamp(..) if element != ScalarType::I64 => {
                Err((0, format!("it holds times, which bind to i64, or as dates to i32, not {element}")))
            }
            Time32(_) => self.convert(&cast(array, &Int32, element)?),
            Timestamp(..) | Time64(_) | Duration(_) => self.convert(&cast(array, &Int64, element)?),
            Utf8 | LargeUtf8 | Utf8View | Decimal256(..) => self.texts(array),
            _ => Err(unfit(array, element)),
        }
    }

    fn plain<T: ArrowPrimitiveType<Native: Number>>(&mut self, array: &ArrayRef) -> Result<(), Misfit> {
        number::convert(array.as_primitive::<T>().values(), self.element, self.out, self.counts)
    }

    /// A quotient of two exact floats is rounded as the decimal's text would be. Longer decimals go by their text.
    fn decimals<T: Copy + TryInto<i64>>(&mut self, array: &ArrayRef, digits: &[T], scale: i8) -> Result<(), Misfit> {
        /// Added to the bits of this float, an integer below 2^51 in size adds to its value. SIMD has no conversion.
        const OFFSET: f64 = (3u64 << 51) as f64;
        let (power, mut sizes) = (10f64.powi(scale.into()), 0);
        let mut divide = |quotients: &mut [f64]| {
            for (quotient, &digits) in quotients.iter_mut().zip(digits) {
                let digits = digits.try_into().unwrap_or(i64::MAX);
                sizes |= (digits as u64).wrapping_add(1 << 51);
                *quotient = (f64::from_bits(OFFSET.to_bits().wrapping_add(digits as u64)) - OFFSET) / power;
            }
        };
        let mut quotients = vec![0.0; if self.element == ScalarType::F64 { 0 } else { digits.len() }];
        divide(if self.element == ScalarType::F64 { cast_slice_mut(self.out) } else { &mut quotients });
        if sizes >> 52 != 0 || !(0..=22).contains(&scale) {
            return self.texts(array);
        }
        number::convert(&quotients, self.element, self.out, self.counts)
    }

    fn days(&mut self, array: &ArrayRef, per_day: i64) -> Result<(), Misfit> {
        let ticks = cast(array, &DataType::Int64, self.element)?;
        let ticks = ticks.as_primitive::<Int64Type>().values();
        if let Some(at) = ticks.iter().position(|ticks| ticks % per_day != 0) {
            return Err((at, "the date has a time of day; i64 holds a whole timestamp".into()));
        }
        number::convert(
            &ticks.iter().map(|ticks| ticks / per_day).collect::<Vec<_>>(),
            self.element,
            self.out,
            self.counts,
        )
    }

    fn texts(&mut self, array: &ArrayRef) -> Result<(), Misfit> {
        let (element, texts) = (self.element, as_texts(array, self.element)?);
        let text = text_at(&texts);
        for (at, text) in (0..array.len()).filter(|at| (self.counts)(*at)).map(|at| (at, text(at).trim_ascii())) {
            let number =
                cell::parse(text, element).or_else(|| cell::missing(text, element, &mut self.findings.missing_numbers));
            put(self.out, at, number.ok_or_else(|| (at, cell::refusal(text, element)))?);
        }
        Ok(())
    }
}
