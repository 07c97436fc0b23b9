//! Writing a result to a file, all at once or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use flate2::Compression;
use flate2::write::GzEncoder;
use raddle_value::{Array, ScalarType, Value, json_form};
use tempfile::NamedTempFile;

use crate::format::Format;
use crate::{Error, Fault, arff, arrow, counted, matrix_market, npy, npz, picture, text};

/// The drafts that are being written.
static DRAFTS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// A place to write a result, checked before the work that makes it.
pub struct Output {
    path: PathBuf,
    format: Format,
    is_gzip: bool,
    /// The height and width of the image to write, if the result has a row for each of so many pixels.
    pub picture: Option<(usize, usize)>,
}

impl Output {
    /// Chooses the format by extension, and makes sure that the file can be written.
    pub fn new(path: &Path) -> Result<Self, Error> {
        let refuse = |why: String| Fault::from(why).in_file(path.display());
        let (format, is_gzip) = match Format::of_name(path) {
            (Some(Format::Npz | Format::Image(_)), true) => {
                return Err(refuse("this format is not written as .gz".into()));
            }
            (Some(format), is_gzip) => (format, is_gzip),
            _ => {
                return Err(refuse(format!(
                    "writing this format is not supported; end the name in one of {} .json",
                    Format::list()
                )));
            }
        };
        Self::check_destination(path)?;
        Ok(Self { path: path.into(), format, is_gzip, picture: None })
    }

    pub fn check_destination(path: &Path) -> Result<(), Error> {
        Draft::new(path).map(drop).map_err(|fault| fault.in_file(path.display()))
    }

    /// Whether the format suits a result whose leaves have these ranks.
    pub fn can_hold(&self, ranks: &[usize]) -> Result<(), Error> {
        let why = match self.format {
            Format::Npy if ranks.len() != 1 => "a .npy file holds one array, and the result is not one",
            Format::Delimited(_) if ranks.iter().any(|&rank| rank > 2) => "CSV holds at most two axes",
            Format::Arff | Format::MatrixMarket if ranks.iter().any(|&rank| rank > 2) => {
                "this format holds at most two axes"
            }
            Format::Image(_) if !matches!((ranks, self.picture), ([2 | 3], _) | ([1], Some(_))) => {
                "an image holds one array of the shape [h, w] or [h, w, c], and the result is not one"
            }
            _ => return Ok(()),
        };
        Err(Fault::from(format!("{why}; write .npz or .json")).in_file(self.path.display()))
    }

    pub fn write(&self, value: &Value) -> Result<(), Error> {
        self.can_hold(&value.leaves().iter().map(|array| array.shape().len()).collect::<Vec<_>>())?;
        Draft::replace(&self.path, |out| match self.format {
            Format::Npz => Ok(npz::write(out, value)?),
            Format::Image(format) => picture::write(out, value, format, self.picture),
            _ if self.is_gzip => {
                let mut packed = BufWriter::new(GzEncoder::new(out, Compression::default()));
                self.write_stream(&mut packed, value)?;
                packed.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;
                Ok(())
            }
            _ => self.write_stream(out, value),
        })
    }

    fn write_stream(&self, out: &mut (dyn Write + Send), value: &Value) -> Result<(), Fault> {
        match self.format {
            Format::Npy => Ok(value.leaves().into_iter().try_for_each(|array| npy::write(&mut *out, array))?),
            Format::Delimited(separator) => text::write(out, value, separator),
            Format::Parquet => arrow::write_parquet(out, value),
            Format::Arrow => arrow::write_ipc(out, value),
            Format::Arff => arff::write(out, value),
            Format::MatrixMarket => matrix_market::write(out, value),
            _ => Ok(writeln!(out, "{}", json_form(value))?),
        }
    }
}

/// Writes a whole file, or leaves the old one as it was.
pub fn replace_file(path: &Path, contents: &[u8]) -> Result<(), Error> {
    Draft::replace(path, |out| Ok(out.write_all(contents)?))
}

/// For a process that is about to end: removes every unfinished file, and keeps others from starting.
pub fn abandon_drafts() {
    let drafts = drafts();
    drafts.iter().for_each(|path| drop(fs::remove_file(path)));
    std::mem::forget(drafts);
}

fn drafts() -> MutexGuard<'static, Vec<PathBuf>> {
    DRAFTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An empty file beside its destination, with the permissions that writing in place would leave.
struct Draft {
    file: NamedTempFile,
    /// Past any symbolic link.
    destination: PathBuf,
    _listing: Listing,
}

struct Listing(PathBuf);

impl Drop for Listing {
    fn drop(&mut self) {
        drafts().retain(|path| *path != self.0);
    }
}

impl Draft {
    fn new(path: &Path) -> Result<Self, Fault> {
        let destination = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let existing = fs::metadata(&destination).ok();
        if existing.as_ref().is_some_and(|old| !old.is_file() || old.permissions().readonly()) {
            return Err("it exists, and is not a file that can be written".into());
        }
        let folder = destination.parent().filter(|folder| folder.is_dir()).ok_or("its folder does not exist")?;
        let mut drafts = drafts();
        let file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        if let Some(old) = existing {
            file.as_file().set_permissions(old.permissions())?;
        }
        drafts.push(file.path().into());
        Ok(Self { _listing: Listing(file.path().into()), file, destination })
    }

    fn replace(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> Result<(), Fault>) -> Result<(), Error> {
        let outcome = Self::new(path).and_then(|draft| {
            let mut out = BufWriter::with_capacity(1 << 16, draft.file.as_file());
            write(&mut out)?;
            out.into_inner()?.sync_all()?;
            draft.file.persist(&draft.destination)?;
            Ok(())
        });
        outcome.map_err(|fault| fault.in_file(path.display()))
    }
}

/// The leaves of a value side by side, as the formats of one table hold them.
pub(crate) struct Sheet<'a> {
    pub leaves: Vec<(String, &'a Array)>,
    pub height: usize,
}

impl<'a> Sheet<'a> {
    pub fn new(value: &'a Value) -> Result<Self, String> {
        let mut leaves = value.named_leaves();
        // Bare positions would read back as a row of numbers.
        for (name, _) in leaves.iter_mut().filter(|(name, _)| !name.starts_with(|first: char| !first.is_ascii_digit()))
        {
            *name = format!("result.{name}").trim_end_matches('.').into();
        }
        let height = leaves.first().map_or(0, |(_, array)| extent(array, 0));
        if let Some((name, array)) = leaves.iter().find(|(_, array)| extent(array, 0) != height) {
            let (first, rows, other) = (&leaves[0].0, counted(height, "row"), extent(array, 0));
            return Err(format!(
                "this format holds one table, but `{first}` has {rows} and `{name}` {other}; write .npz or .json"
            ));
        }
        Ok(Self { leaves, height })
    }

    /// The name and type of each column, where a matrix has several.
    pub fn columns(&self) -> impl Iterator<Item = (String, ScalarType)> {
        self.leaves.iter().flat_map(|(name, array)| match array.shape() {
            [_, width] => (0..*width).map(|column| (format!("{name}.{column}"), array.element())).collect(),
            _ => vec![(name.clone(), array.element())],
        })
    }

    /// Each cell of a row, as a position in an array.
    pub fn row(&self, row: usize) -> impl Iterator<Item = (&'a Array, usize)> {
        self.leaves.iter().flat_map(move |&(_, array)| {
            (row * extent(array, 1)..(row + 1) * extent(array, 1)).map(move |at| (array, at))
        })
    }
}

fn extent(array: &Array, axis: usize) -> usize {
    array.shape().get(axis).copied().unwrap_or(1)
}
