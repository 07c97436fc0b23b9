//! The kinds of TIFF that `image` leaves out or clips: those with a palette, and those that hold measurements.

use std::io::Cursor;

use image::{DynamicImage, GrayAlphaImage, RgbImage};
use tiff::ColorType;
use tiff::decoder::{Decoder, DecodingResult, Limits};
use tiff::tags::{ByteOrder, PhotometricInterpretation, SampleFormat, Tag, Type};

use super::{Pixels, check_size};
use crate::number::Number;
use crate::{Fault, memory};

/// Gives nothing for the usual kinds.
pub fn decode(bytes: &[u8], notes: &mut Vec<String>) -> Result<Option<Pixels>, Fault> {
    let mut decoder = Decoder::new(Cursor::new(bytes))?;
    notes.extend(decoder.more_images().then(|| "it has several pages, and only the first is read".into()));
    let (width, height) = decoder.dimensions()?;
    check_size(width, height, bytes.len())?;
    if decoder.find_tag_unsigned(Tag::PhotometricInterpretation)?
        == Some(PhotometricInterpretation::RGBPalette.to_u16())
    {
        return Ok(Some(Pixels::Levels(with_palette(bytes, decoder)?.into())));
    }
    let formats = decoder.find_tag_unsigned_vec::<u16>(Tag::SampleFormat)?.unwrap_or_default();
    let is_unsigned = formats.iter().all(|&format| format == SampleFormat::Uint.to_u16());
    let color = decoder.colortype()?;
    let channels = match color {
        ColorType::Gray(bits) | ColorType::RGB(bits) | ColorType::RGBA(bits) if is_unsigned && bits <= 16 => {
            return Ok(None);
        }
        ColorType::Gray(_) | ColorType::RGB(_) | ColorType::RGBA(_) | ColorType::Multiband { .. } => {
            color.num_samples()
        }
        _ => return Ok(None),
    };
    let is_see_through =
        decoder.find_tag_unsigned_vec::<u16>(Tag::ExtraSamples)?.is_some_and(|extra| matches!(*extra, [1 | 2]));
    fn wide(numbers: Vec<impl Number>) -> Vec<f64> {
        numbers.into_iter().map(Number::double).collect()
    }
    let values = match samples(decoder)? {
        DecodingResult::U8(pairs) if channels == 2 && is_see_through => {
            let image = GrayAlphaImage::from_raw(width, height, pairs).ok_or("it is cut short")?;
            return Ok(Some(Pixels::Levels(DynamicImage::from(image))));
        }
        DecodingResult::U8(numbers) => wide(numbers),
        DecodingResult::U16(numbers) => wide(numbers),
        DecodingResult::U32(numbers) => wide(numbers),
        DecodingResult::I8(numbers) => wide(numbers),
        DecodingResult::I16(numbers) => wide(numbers),
        DecodingResult::I32(numbers) => wide(numbers),
        DecodingResult::F16(numbers) => numbers.into_iter().map(f64::from).collect(),
        DecodingResult::F32(numbers) => wide(numbers),
        DecodingResult::F64(numbers) => numbers,
        DecodingResult::U64(_) | DecodingResult::I64(_) => return Err("64-bit integers are not supported".into()),
    };
    let shape = [height as usize, width as usize, channels.into()];
    if values.len() != shape.iter().product::<usize>() {
        return Err("channels in planes of their own, or of less than a byte, are not supported".into());
    }
    Ok(Some(Pixels::Measurements { shape, values }))
}

fn samples(mut decoder: Decoder<Cursor<&[u8]>>) -> Result<DecodingResult, Fault> {
    memory::require(decoder.image_buffer_layout()?.complete_len.saturating_mul(9))?;
    Ok(decoder.with_limits(Limits::unlimited()).read_image()?)
}

/// The decoder refuses a palette, so it gets a copy that is labelled as grey, and gives the positions in the palette.
fn with_palette(bytes: &[u8], mut decoder: Decoder<Cursor<&[u8]>>) -> Result<RgbImage, Fault> {
    let short = |number: u16| {
        if decoder.byte_order() == ByteOrder::BigEndian { number.to_be_bytes() } else { number.to_le_bytes() }
    };
    let label = [Tag::PhotometricInterpretation.to_u16(), Type::SHORT.to_u16()].map(short).concat();
    let (grey, count_bytes) =
        (short(PhotometricInterpretation::BlackIsZero.to_u16()), if bytes[2..4].contains(&b'+') { 8 } else { 4 });
    let (directory, mut copy) = (decoder.ifd_pointer().map_or(0, |pointer| pointer.0 as usize), bytes.to_vec());
    let value = copy.get_mut(directory..).and_then(|tags| {
        let at = memchr::memmem::find(tags, &label)?;
        tags.get_mut(at + label.len() + count_bytes..)?.first_chunk_mut()
    });
    *value.ok_or("its tags are damaged")? = grey;

    let (palette, (width, height)) = (decoder.get_tag_u16_vec(Tag::ColorMap)?, decoder.dimensions()?);
    let mut decoder = Decoder::new(Cursor::new(&*copy))?;
    let (ColorType::Gray(bits @ (1 | 2 | 4 | 8)), DecodingResult::U8(packed)) =
        (decoder.colortype()?, samples(decoder)?)
    else {
        return Err("a palette of more than 256 colours, or with transparency, is not supported".into());
    };
    let (bits, colours) = (usize::from(bits), 1 << bits);
    if palette.len() != 3 * colours {
        return Err("its palette is damaged".into());
    }
    let row_bytes = (width as usize * bits).div_ceil(8);
    Ok(RgbImage::from_fn(width, height, |column, row| {
        let bit = column as usize * bits;
        let position = usize::from(packed[row as usize * row_bytes + bit / 8] >> (8 - bits - bit % 8)) % colours;
        [0, 1, 2].map(|channel| (palette[channel * colours + position] >> 8) as u8).into()
    }))
}
