//! The manual's examples, which are annotated as the cases are.

use std::path::{Path, PathBuf};
use std::{fs, io};

const PAGES: [&str; 3] = ["language", "numpy", "tutorial"];

/// Writes each `rad` block to a file of its own, and gives a folder under `scratch` that holds only those.
pub fn extract_examples(docs: &Path, scratch: &Path) -> io::Result<PathBuf> {
    let root = scratch.join("examples");
    if root.exists() {
        fs::remove_dir_all(&root)?;
    }
    let folder = root.join("manual");
    fs::create_dir_all(&folder)?;
    for page in PAGES {
        let text = fs::read_to_string(docs.join(page).with_extension("md"))?;
        for (before, block) in text.split("```rad\n").skip(1).enumerate() {
            let (source, _) = block.split_once("```").ok_or_else(|| io::Error::other("an example never ends"))?;
            fs::write(folder.join(format!("{page}_{}.rad", before + 1)), source)?;
        }
    }
    Ok(root)
}
