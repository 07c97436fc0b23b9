//! Images, with values from 0 to 255.

mod tiff;

use std::fs::File;
use std::io::{Cursor, Read, Seek, Write};

use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ExtendedColorType, ImageDecoder, ImageFormat, ImageReader, Limits};
use raddle_value::{Array, ArrayType, ScalarType, Size, Tree, Type, Value};

use crate::memory::{self, Memory};
use crate::{Fault, Input, counted, guarded, number};

const MOST_PIXELS: u64 = 1 << 30;
const JPEG_QUALITY: u8 = 95;

enum Pixels {
    Levels(DynamicImage),
    /// Numbers that no range is fixed for, with their height, width and channels.
    Measurements {
        shape: [usize; 3],
        values: Vec<f64>,
    },
}

pub fn read(mut file: &File, format: ImageFormat, ty: &Type) -> Result<Input, Fault> {
    let leaf = match ty {
        Tree::Leaf(leaf) if matches!(leaf.sizes.len(), 2 | 3) && leaf.element != ScalarType::Str => leaf,
        _ => {
            return Err(
                "an image binds to numbers of the shape [h, w, c], [h, w], or [n, c] with a row for each pixel".into(),
            );
        }
    };
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let mut notes = Vec::new();
    let pixels = guarded(|| decode(&bytes, format, &mut notes))
        .map_err(|fault| format!("it cannot be read as a .{} file: {}", format.extensions_str()[0], fault.why))?;
    let [height, width, stored] = match &pixels {
        Pixels::Levels(image) => {
            [image.height() as usize, image.width() as usize, if image.color().has_color() { 3 } else { 1 }]
        }
        Pixels::Measurements { shape, .. } => *shape,
    };
    let is_grid = leaf.sizes.len() == 2
        && is_grid(leaf).unwrap_or_else(|| {
            let form = if stored > 1 {
                "a row for each pixel; a type T[h, w] reads it as grey"
            } else {
                "a grid; a type T[n, c] has a row for each pixel"
            };
            notes.push(format!("it is read as {form}"));
            stored == 1
        });
    let channels = match leaf.sizes.last() {
        _ if is_grid => 1,
        Some(&Size::Fixed(channels @ (1 | 3 | 4))) => channels,
        _ => stored,
    };
    let (shape, picture) = match leaf.sizes.len() {
        3 => (vec![height, width, channels], None),
        _ if is_grid => (vec![height, width], None),
        _ => (vec![height * width, channels], Some((height, width))),
    };
    let mut memory = Memory::for_cells(leaf.element, &shape)?;
    let converted = match pixels {
        Pixels::Levels(image) => {
            number::convert(&levels(image, channels, &mut notes), leaf.element, &mut memory, &|_| true)
        }
        Pixels::Measurements { values, .. } if channels == stored => {
            notes.push("its values are read as they are stored, and not scaled to 0 to 255".into());
            number::convert(&values, leaf.element, &mut memory, &|_| true)
        }
        Pixels::Measurements { .. } => {
            return Err(format!(
                "it has {} of measurements, but the type asks for {channels}",
                counted(stored, "channel")
            )
            .into());
        }
    };
    converted
        .map_err(|(at, why)| format!("at row {}, column {}: {why}", at / channels / width, at / channels % width))?;
    Ok(Input { value: Tree::Leaf(Array::new(leaf.element, shape, memory)), notes, picture })
}

/// A byte for each channel of each pixel, with a note for whatever that loses.
fn levels(image: DynamicImage, channels: usize, notes: &mut Vec<String>) -> Vec<u8> {
    let color = image.color();
    let is_see_through = || color.has_alpha() && image.to_luma_alpha8().pixels().any(|pixel| pixel[1] < u8::MAX);
    let losses = [
        (color.has_color() && channels == 1, "its colours are read as grey"),
        (color.bytes_per_pixel() > color.channel_count(), "its values are scaled to whole numbers from 0 to 255"),
        (channels < 4 && is_see_through(), "its transparency is left out; a type with 4 channels keeps it"),
    ];
    notes.extend(losses.into_iter().filter(|loss| loss.0).map(|loss| loss.1.into()));
    match channels {
        1 => image.into_luma8().into_raw(),
        3 => image.into_rgb8().into_raw(),
        _ => image.into_rgba8().into_raw(),
    }
}

/// Whether the two sizes of a type are a height and a width, if they say.
fn is_grid(ty: &ArrayType) -> Option<bool> {
    let is_named =
        |axis: usize, names: &[&str]| matches!(&ty.sizes[axis], Size::Named(name) if names.contains(&&**name));
    match ty.sizes[1] {
        Size::Fixed(len) => Some(!matches!(len, 1 | 3 | 4)),
        _ if is_named(0, &["h", "height", "r", "rows"]) || is_named(1, &["w", "width"]) => Some(true),
        _ => is_named(1, &["c", "d", "channels"]).then_some(false),
    }
}

fn decode(bytes: &[u8], format: ImageFormat, notes: &mut Vec<String>) -> Result<Pixels, Fault> {
    if format == ImageFormat::Tiff
        && let Some(pixels) = tiff::decode(bytes, notes)?
    {
        return Ok(pixels);
    }
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    let mut limits = Limits::default();
    limits.max_alloc = Some(16 * MOST_PIXELS);
    reader.limits(limits);
    let mut decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    check_size(width, height, bytes.len())?;
    if format == ImageFormat::Jpeg && !has_jpeg_end(bytes) {
        return Err("it is cut short".into());
    }
    memory::require(2 * decoder.total_bytes() as usize)?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(Pixels::Levels(image))
}

fn check_size(width: u32, height: u32, file_len: usize) -> Result<(), Fault> {
    let pixels = u64::from(width) * u64::from(height);
    if pixels > MOST_PIXELS {
        return Err(format!("{width} by {height} pixels are more than the limit of {MOST_PIXELS}").into());
    }
    // No coding of these formats has more pixels to a byte than deflate has at one bit each, but for fax codes.
    if pixels > (1 << 26).max(file_len as u64 * 8 * 1032) {
        return Err(format!("its {file_len} bytes cannot hold {width} by {height} pixels").into());
    }
    Ok(())
}

/// The decoder fills in what is missing from a JPEG file. The segments before the first scan may hold a thumbnail.
fn has_jpeg_end(bytes: &[u8]) -> bool {
    let mut rest = bytes.get(2..).unwrap_or_default();
    while let [0xff, 0xc0..=0xd9 | 0xdb..=0xfe, high, low, ..] = *rest {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    memchr::memmem::find(rest, b"\xff\xd9").is_some()
}

/// `picture` is the height and width to give a result that has a row for each of so many pixels.
pub fn write(
    mut out: impl Write + Seek,
    value: &Value,
    format: ImageFormat,
    picture: Option<(usize, usize)>,
) -> Result<(), Fault> {
    let Tree::Leaf(array) = value else { return Err("an image holds one array".into()) };
    let (height, width, channels) = match (array.shape(), picture) {
        (&[pixels] | &[pixels, 1 | 3 | 4], Some((height, width))) if pixels == height * width => {
            (height, width, array.len() / pixels.max(1))
        }
        (&[height, width], _) => (height, width, 1),
        (&[height, width, channels @ 1..=4], _) => (height, width, channels),
        (shape, _) => {
            return Err(format!("an image has the shape [h, w], or [h, w, c] with c from 1 to 4, not {shape:?}").into());
        }
    };
    let values = array.scalars().enumerate().map(|(at, number)| match (array.element(), number.float().round_ties_even()) {
        (ScalarType::Str, _) => Err("an image holds numbers, not strings".into()),
        (ScalarType::Bool, truth) => Ok(truth as u8 * u8::MAX),
        (_, level @ 0.0..=255.0) => Ok(level as u8),
        _ => {
            let (row, column) = (at / channels / width, at / channels % width);
            Err(format!("the pixel at row {row}, column {column} has {number}, which is not from 0 to 255; `clip` the result"))
        }
    });
    let values = values.collect::<Result<Vec<_>, String>>()?;
    let color = [ExtendedColorType::L8, ExtendedColorType::La8, ExtendedColorType::Rgb8, ExtendedColorType::Rgba8]
        [channels - 1];
    let (width, height) = (width.try_into()?, height.try_into()?);
    Ok(match format {
        ImageFormat::Jpeg => JpegEncoder::new_with_quality(out, JPEG_QUALITY).encode(&values, width, height, color),
        _ => image::write_buffer_with_format(&mut out, &values, width, height, color, format),
    }?)
}
