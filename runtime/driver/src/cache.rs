//! Compiled code and other answers of toolchains, kept by a hash of all that decides them.
//!
//! An entry is its contents and then a checksum, which the dynamic loader ignores. It appears whole or not at all, so
//! processes share the cache without locks. Where nothing can be stored, everything still works, only more slowly.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{cmp, env};

use crate::{Error, folders};

const MAX_BYTES: u64 = 1 << 30;

#[derive(Clone, Debug)]
pub struct Cache {
    /// The parent and the name of each folder to try, in order.
    places: Vec<(PathBuf, &'static str)>,
}

pub struct Entry {
    pub contents: Vec<u8>,
    /// A file that starts with the contents, if they could be stored.
    pub path: Option<PathBuf>,
}

impl Cache {
    /// The user's cache and then, for when that is read-only or full, one among the temporary files.
    pub fn open() -> Self {
        let places = folders::cache().into_iter().map(|cache| (cache, "kernels"));
        Self { places: places.chain([(env::temp_dir(), "raddle-kernels")]).collect() }
    }

    pub fn within(parent: &Path) -> Self {
        Self { places: vec![(parent.into(), "kernels")] }
    }

    pub fn disabled() -> Self {
        Self { places: Vec::new() }
    }

    /// What `make` gives, or gave before for the same `key`. `kind` is the extension of the entry's file.
    pub fn get(&self, kind: &str, key: &[&str], make: impl FnOnce() -> Result<Vec<u8>, Error>) -> Result<Entry, Error> {
        let mut hasher = blake3::Hasher::new();
        for part in key {
            hasher.update(&part.len().to_le_bytes()).update(part.as_bytes());
        }
        let hash = hasher.finalize();
        let checksum = |contents: &[u8]| *blake3::keyed_hash(hash.as_bytes(), contents).as_bytes();
        let name = format!("{}.{kind}", &hash.to_hex()[..32]);

        for folder in self.places.iter().filter_map(|(parent, name)| private_folder(parent, name, false)) {
            let (path, stored) = (folder.join(&name), fs::read(folder.join(&name)).unwrap_or_default());
            if let Some((contents, _)) = stored.split_last_chunk().filter(|(contents, sum)| checksum(contents) == **sum)
            {
                return Ok(Entry { contents: contents.to_vec(), path: Some(path) });
            }
        }
        let contents = make()?;
        let sealed = [&contents[..], &checksum(&contents)].concat();
        let mut folders = self.places.iter().filter_map(|(parent, name)| private_folder(parent, name, true));
        let folder = folders.find(|folder| {
            prune(folder, MAX_BYTES.saturating_sub(sealed.len() as u64));
            folders::replace_file(&folder.join(&name), &sealed, 0o600).is_ok()
        });
        Ok(Entry { contents, path: folder.map(|folder| folder.join(name)) })
    }
}

/// Code is loaded from the folder, so it must be one that no other user can write to.
fn private_folder(parent: &Path, name: &str, creates: bool) -> Option<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let folder = std::path::absolute(parent).ok()?.join(format!("{name}-{user}"));
    if creates {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
    }
    let metadata = fs::symlink_metadata(&folder).ok()?;
    (metadata.is_dir() && metadata.uid() == user && metadata.mode() & 0o022 == 0).then_some(folder)
}

/// Keeps the most recently used files that fit in `limit` bytes. Other processes may be doing the same.
fn prune(folder: &Path, limit: u64) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))).collect();
    files.sort_by_key(|(_, metadata)| cmp::Reverse(metadata.atime().max(metadata.mtime())));
    let mut total = 0;
    for (path, metadata) in files {
        total += metadata.len();
        if total > limit {
            let _ = fs::remove_file(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::PermissionsExt;
    use std::thread;
    use std::time::{Duration, SystemTime};

    use super::*;

    fn get(cache: &Cache, key: &[&str], fresh: &str) -> Entry {
        cache.get("txt", key, || Ok(fresh.into())).unwrap()
    }

    #[test]
    fn an_entry_is_made_once_and_again_if_damaged() {
        let parent = tempfile::tempdir().unwrap();
        let cache = Cache::within(parent.path());
        let path = get(&cache, &["a", "b"], "first").path.unwrap();
        assert_eq!(get(&cache, &["a", "b"], "second").contents, b"first");
        let other = get(&cache, &["ab"], "other");
        assert_eq!(other.contents, b"other");

        let whole = fs::read(&path).unwrap();
        let flipped = [b"F", &whole[1..]].concat();
        for damaged in [&[][..], &whole[..whole.len() - 1], &flipped, &fs::read(other.path.unwrap()).unwrap()] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(get(&cache, &["a", "b"], "mended").contents, b"mended");
            assert_eq!(get(&cache, &["a", "b"], "again").contents, b"mended");
        }
    }

    #[test]
    fn racing_writers_leave_one_whole_entry() {
        let parent = tempfile::tempdir().unwrap();
        let text = "x".repeat(100_000);
        let race = || assert!(get(&Cache::within(parent.path()), &["key"], &text).contents == text.as_bytes());
        thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(race)));
        assert_eq!(fs::read_dir(private_folder(parent.path(), "kernels", false).unwrap()).unwrap().count(), 1);
    }

    #[test]
    fn a_folder_that_others_can_write_or_that_cannot_exist_is_not_used() {
        let parent = tempfile::tempdir().unwrap();
        let planted = get(&Cache::within(parent.path()), &["key"], "planted").path.unwrap();
        fs::set_permissions(planted.with_file_name(""), fs::Permissions::from_mode(0o777)).unwrap();
        for cache in [Cache::within(parent.path()), Cache::within(&planted)] {
            let entry = get(&cache, &["key"], "fresh");
            assert_eq!((entry.contents, entry.path), (b"fresh".into(), None));
        }
    }

    #[test]
    fn what_the_first_folder_cannot_store_goes_to_the_second() {
        let parents = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let cache = Cache { places: parents.iter().map(|parent| (parent.path().into(), "kernels")).collect() };
        let blocked = get(&cache, &["key"], "first").path.unwrap();
        fs::remove_file(&blocked).and_then(|()| fs::create_dir(&blocked)).unwrap();
        assert!(get(&cache, &["key"], "second").path.unwrap().starts_with(parents[1].path()));
        assert_eq!(get(&cache, &["key"], "third").contents, b"second");
        assert_eq!(fs::read_dir(blocked.with_file_name("")).unwrap().count(), 1);
    }

    #[test]
    fn pruning_drops_the_oldest() {
        let folder = tempfile::tempdir().unwrap();
        for age in 0..4 {
            let mut file = fs::File::create(folder.path().join(age.to_string())).unwrap();
            file.write_all(&[0; 10]).unwrap();
            let time = SystemTime::now() - Duration::from_secs(100 * age);
            file.set_times(fs::FileTimes::new().set_accessed(time).set_modified(time)).unwrap();
        }
        prune(folder.path(), 25);
        assert_eq!(["0", "1", "2", "3"].map(|name| folder.path().join(name).exists()), [true, true, false, false]);
    }
}
