//! The file formats, as names and first bytes tell them.

use std::path::Path;

use image::ImageFormat;

use crate::extension;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// With the separator that is written. Reading finds out for itself.
    Delimited(u8),
    Npy,
    Npz,
    Parquet,
    Arrow,
    Arff,
    MatrixMarket,
    Image(ImageFormat),
    Json,
}

const EXTENSIONS: [(&str, Format); 22] = [
    ("csv", Format::Delimited(b',')),
    ("tsv", Format::Delimited(b'\t')),
    ("txt", Format::Delimited(b'\t')),
    ("dat", Format::Delimited(b'\t')),
    ("tbl", Format::Delimited(b'|')),
    ("npy", Format::Npy),
    ("npz", Format::Npz),
    ("parquet", Format::Parquet),
    ("arrow", Format::Arrow),
    ("arff", Format::Arff),
    ("mtx", Format::MatrixMarket),
    ("png", Format::Image(ImageFormat::Png)),
    ("jpg", Format::Image(ImageFormat::Jpeg)),
    ("tif", Format::Image(ImageFormat::Tiff)),
    ("json", Format::Json),
    ("data", Format::Delimited(b',')),
    ("pq", Format::Parquet),
    ("arrows", Format::Arrow),
    ("feather", Format::Arrow),
    ("ipc", Format::Arrow),
    ("jpeg", Format::Image(ImageFormat::Jpeg)),
    ("tiff", Format::Image(ImageFormat::Tiff)),
];

/// How many of the extensions, from the first, messages list.
const USUAL_EXTENSIONS: usize = 14;

pub const GZIP_SIGNATURE: &[u8] = b"\x1f\x8b";

/// No text starts with any of these, but for the last two.
const SIGNATURES: [(&[u8], Format); 13] = [
    (b"\x93NUMPY", Format::Npy),
    (b"PK\x03\x04", Format::Npz),
    (b"PAR1\x15", Format::Parquet),
    (b"ARROW1\0", Format::Arrow),
    (b"\xff\xff\xff\xff", Format::Arrow),
    (b"\x89PNG", Format::Image(ImageFormat::Png)),
    (b"\xff\xd8\xff", Format::Image(ImageFormat::Jpeg)),
    (b"II*\0", Format::Image(ImageFormat::Tiff)),
    (b"MM\0*", Format::Image(ImageFormat::Tiff)),
    (b"II+\0", Format::Image(ImageFormat::Tiff)),
    (b"MM\0+", Format::Image(ImageFormat::Tiff)),
    (b"%%MatrixMarket", Format::MatrixMarket),
    (b"@relation ", Format::Arff),
];

impl Format {
    /// The format that a file's name says, and whether the name ends in `.gz`.
    pub fn of_name(path: &Path) -> (Option<Self>, bool) {
        let is_gzip = extension(path) == "gz";
        let extension = extension(&if is_gzip { path.with_extension("") } else { path.into() });
        (EXTENSIONS.iter().find(|(known, _)| *known == extension).map(|pair| pair.1), is_gzip)
    }

    pub fn of_contents(start: &[u8]) -> Option<Self> {
        let starts_with =
            |signature: &[u8]| start.get(..signature.len()).is_some_and(|own| own.eq_ignore_ascii_case(signature));
        SIGNATURES.iter().find(|(signature, _)| starts_with(signature)).map(|pair| pair.1)
    }

    pub fn extension(self) -> &'static str {
        EXTENSIONS.iter().find(|(_, format)| *format == self).map_or("", |pair| pair.0)
    }

    pub fn list() -> String {
        EXTENSIONS[..USUAL_EXTENSIONS]
            .iter()
            .map(|(extension, _)| format!(".{extension}"))
            .collect::<Vec<_>>()
            .join(" ")
    }
}
