//! Writing a result to a file, all at once or not at all.

use std::fs::{self, Permissions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use raddle_value::{Value, json_form};
use tempfile::NamedTempFile;

use crate::{Error, Fault, extension, npy, npz, text};

/// A place to write a result, checked before the work that makes it.
pub struct Output {
    path: PathBuf,
    format: Format,
}

#[derive(Clone, Copy)]
enum Format {
    Npz,
    Npy,
    Csv,
    Json,
}

impl Output {
    /// Chooses the format by extension, and makes sure that the file can be written.
    pub fn new(path: &Path) -> Result<Self, Error> {
        let refuse = |why: &str| Fault::from(why).in_file(path.display());
        let format = match &*extension(path) {
            "npz" => Format::Npz,
            "npy" => Format::Npy,
            "csv" => Format::Csv,
            "json" => Format::Json,
            _ => return Err(refuse("writing this format is not supported; end the name in .npz, .npy, .csv or .json")),
        };
        let output = Self { path: path.into(), format };
        output.draft().map_err(|fault| refuse(&fault.why))?;
        Ok(output)
    }

    /// Whether the format suits a result whose leaves have these ranks.
    pub fn can_hold(&self, ranks: &[usize]) -> Result<(), Error> {
        let why = match self.format {
            Format::Npy if ranks.len() != 1 => "a .npy file holds one array, and the result is not one",
            Format::Csv if ranks.iter().any(|&rank| rank > 2) => "CSV holds at most two axes",
            _ => return Ok(()),
        };
        Err(Fault::from(format!("{why}; write .npz or .json")).in_file(self.path.display()))
    }

    pub fn write(&self, value: &Value) -> Result<(), Error> {
        self.can_hold(&value.leaves().iter().map(|array| array.shape().len()).collect::<Vec<_>>())?;
        self.replace_file(value).map_err(|fault| fault.in_file(self.path.display()))
    }

    fn replace_file(&self, value: &Value) -> Result<(), Fault> {
        let (draft, destination) = self.draft()?;
        let mut out = BufWriter::with_capacity(1 << 16, draft.as_file());
        match self.format {
            Format::Npz => npz::write(&mut out, value)?,
            Format::Npy => value.leaves().into_iter().try_for_each(|array| npy::write(&mut out, array))?,
            Format::Csv => text::write(&mut out, value)?,
            Format::Json => writeln!(out, "{}", json_form(value))?,
        }
        out.into_inner()?.sync_all()?;
        draft.persist(destination)?;
        Ok(())
    }

    /// An empty file beside the destination, with the permissions that writing in place would leave; and the
    /// destination, past any symbolic link.
    fn draft(&self) -> Result<(NamedTempFile, PathBuf), Fault> {
        let destination = fs::canonicalize(&self.path).or_else(|_| std::path::absolute(&self.path))?;
        let existing = fs::metadata(&destination).ok();
        if existing.as_ref().is_some_and(|old| !old.is_file() || old.permissions().readonly()) {
            return Err("it exists, and is not a file that can be written".into());
        }
        let folder = destination.parent().filter(|folder| folder.is_dir()).ok_or("its folder does not exist")?;
        let draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        if let Some(old) = existing {
            draft.as_file().set_permissions(old.permissions())?;
        }
        Ok((draft, destination))
    }
}
