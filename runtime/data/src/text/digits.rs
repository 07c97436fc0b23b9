//! Ordinary numbers, eight digits at a time and with few branches.
//! Each function gives the value and the length of the number that a text starts with, or leaves it to that parser.

const ONES: u64 = u64::MAX / 255;
const TENS: [u64; 16] = powers(10);
const FIVES: [u64; 28] = powers(5);

const fn powers<const COUNT: usize>(base: u64) -> [u64; COUNT] {
    let (mut powers, mut at) = ([1; COUNT], 1);
    while at < COUNT {
        powers[at] = powers[at - 1] * base;
        at += 1;
    }
    powers
}

/// Appends the digits at `start` to those of `value`, and gives their end.
#[inline(always)]
fn digits(text: &[u8], mut start: usize, value: &mut u64) -> Option<usize> {
    loop {
        let word = u64::from_le_bytes(*text.get(start..)?.first_chunk()?) ^ (ONES * 0x30);
        // A carry can only mark bytes after the first that is no digit.
        let count = ((word | word.wrapping_add(ONES * 0x76)) & (ONES * 0x80)).trailing_zeros() / 8;
        let singles = word.unbounded_shl(64 - 8 * count);
        let pairs = singles.wrapping_mul(1 + (10 << 8)) >> 8 & 0x00ff_00ff_00ff_00ff;
        let fours = pairs.wrapping_mul(1 + (100 << 16)) >> 16 & 0x0000_ffff_0000_ffff;
        *value = value.checked_mul(TENS[count as usize])?.checked_add(fours.wrapping_mul(1 + (10_000 << 32)) >> 32)?;
        if count < 8 {
            return Some(start + count as usize);
        }
        start += 8;
    }
}

#[inline(always)]
pub fn integer(text: &[u8]) -> Option<(i64, usize)> {
    let (start, mut size) = (usize::from(*text.first()? == b'-'), 0);
    let end = digits(text, start, &mut size).filter(|end| *end > start)?;
    Some((i64::try_from(size).ok()? * (1 - 2 * start as i64), end))
}

/// `digits` over ten to the power `scale`.
struct Decimal {
    is_negative: bool,
    digits: u64,
    scale: usize,
}

#[inline(always)]
fn decimal(text: &[u8]) -> Option<(Decimal, usize)> {
    let (is_negative, mut value) = (*text.first()? == b'-', 0);
    let point = digits(text, is_negative.into(), &mut value).filter(|end| *end > is_negative.into())?;
    let mut end = if text[point] == b'.' { digits(text, point + 1, &mut value)? } else { point };
    let mut scale = end.saturating_sub(point + 1);
    if text[end] | 0x20 == b'e' {
        let &[sign @ (b'+' | b'-'), tens @ b'0'..=b'9', units @ b'0'..=b'9', ..b'0' | b':'..=u8::MAX] =
            text[end + 1..].first_chunk()?
        else {
            return None;
        };
        let power = usize::from(10 * (tens - b'0') + (units - b'0'));
        (scale, end) = (if sign == b'-' { scale + power } else { scale.checked_sub(power)? }, end + 4);
    }
    (scale < FIVES.len()).then_some((Decimal { is_negative, digits: value, scale }, end))
}

impl Decimal {
    /// The size, as an integer times a power of two. The integer has over 60 bits, and its last is set if any was cut
    /// off, so it rounds to a float as the exact size does.
    #[inline(always)]
    fn binary(&self) -> (i64, f64) {
        let (above, below) = (self.digits.leading_zeros(), FIVES[self.scale].leading_zeros());
        let dividend = u128::from(self.digits.unbounded_shl(above)) << 62;
        let divisor = u128::from(FIVES[self.scale] << below);
        let quotient = dividend / divisor;
        let exponent = 1023 + u64::from(below) - u64::from(above) - 62 - self.scale as u64;
        (quotient as i64 | i64::from(quotient * divisor != dividend), f64::from_bits(exponent << 52))
    }
}

/// The bits of an `f64`.
#[inline(always)]
pub fn double(text: &[u8]) -> Option<(u64, usize)> {
    let (decimal, len) = decimal(text)?;
    // So short a number is the quotient of two exact floats.
    let size = if len < 12 && decimal.scale < TENS.len() {
        decimal.digits as i64 as f64 / TENS[decimal.scale] as i64 as f64
    } else {
        let (integer, unit) = decimal.binary();
        integer as f64 * unit
    };
    Some((size.to_bits() | u64::from(decimal.is_negative) << 63, len))
}

/// The bits of an `f32`.
#[inline(always)]
pub fn single(text: &[u8]) -> Option<(u64, usize)> {
    let (decimal, len) = decimal(text)?;
    let (integer, unit) = decimal.binary();
    let size = (f64::from(integer as f32) * unit) as f32;
    Some((u64::from(size.to_bits()) | u64::from(decimal.is_negative) << 31, len))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_text_of_numbers_rounds_as_the_standard_library_does() {
        let mut taken = 0;
        for seed in 0..std::env::var("COUNT").map_or(20_000, |count| count.parse().unwrap()) {
            let mut random = fastrand::Rng::with_seed(seed);
            // Halfway between two floats, next to that, or anywhere.
            let halfway = (random.u64(..) >> random.choice([10, 39]).unwrap() | 1) << random.u32(..6);
            let near = halfway.wrapping_add_signed(random.i64(-1..=1));
            let scale = random.usize(..4);
            let mut text = match random.u8(..3) {
                0 => format!("{}", u128::from(near) * u128::from(FIVES[scale])),
                _ => (0..random.usize(..23)).map(|_| random.digit(10)).collect(),
            };
            text.insert(text.len().saturating_sub(if random.bool() { scale } else { random.usize(..23) }), '.');
            let ends = ["", "", "", "e-07", "E+02", "e-30", "e5", "e+100", "e", ".", "/", ":", "é"];
            let sign = if random.bool() { "-" } else { "" };
            let text = format!("{sign}{}{},\n      ", text.trim_end_matches('.'), random.choice(ends).unwrap());
            let bytes = text.as_bytes();
            if let Some((bits, len)) = double(bytes) {
                assert_eq!(Some(len), fast_float2::parse_partial::<f64, _>(bytes).ok().map(|pair| pair.1), "{text}");
                assert_eq!(bits, text[..len].parse::<f64>().unwrap().to_bits(), "{text}");
                assert_eq!(single(bytes), Some((text[..len].parse::<f32>().unwrap().to_bits().into(), len)), "{text}");
                taken += 1;
            }
            assert!(integer(bytes).is_none_or(|(value, len)| text[..len].parse() == Ok(value)), "{text}");
        }
        assert!(taken > 5000, "{taken}");
    }
}
