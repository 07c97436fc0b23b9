//! A program's files, parsed, and what each name in them stands for.

use std::collections::hash_map::Entry;
use std::path::{Component, Path, PathBuf};

use rustc_hash::FxHashMap;

use crate::sources::PRELUDE_FILES;
use crate::syntax::ast::{Definition, Function, Item, Name};
use crate::{Diagnostic, Sources, Span, syntax};

const MAX_SOURCE_BYTES: usize = 4 << 20;
const MAX_FILES: usize = 1000;

/// Parses `text`, the library, and every file that `text` imports, which `read` fetches.
pub fn load(
    sources: &mut Sources,
    path: &Path,
    text: String,
    read: &mut dyn FnMut(&Path) -> Result<String, String>,
) -> Result<Module, Diagnostic> {
    let mut module = Module { library: Namespace::default(), files: Vec::new(), first_file: 0 };
    for file in 0..PRELUDE_FILES {
        module.library.extend(syntax::parse(file, sources.text(file))?)?;
    }

    let mut queue = vec![(path.to_owned(), text)];
    let mut known = FxHashMap::from_iter([(identity(path), 0)]);
    let mut bytes = 0;
    while let Some((path, text)) = queue.get_mut(module.files.len()).map(std::mem::take) {
        bytes += text.len();
        if bytes > MAX_SOURCE_BYTES || queue.len() > MAX_FILES {
            return Err(LoadError::TooLarge(path).into());
        }
        let file = sources.add(path.display().to_string(), &text);
        module.first_file = file - module.files.len() as u32;
        let mut namespace = Namespace::default();
        for (import, span) in namespace.extend(syntax::parse(file, sources.text(file))?)? {
            let import = path.with_file_name("").join(import);
            namespace.imports.push(match known.entry(identity(&import)) {
                Entry::Occupied(entry) => *entry.get(),
                Entry::Vacant(entry) => {
                    let text = read(&import).map_err(|cause| LoadError::Unreadable(import.clone(), cause, span))?;
                    queue.push((import, text));
                    *entry.insert(queue.len() - 1)
                }
            });
        }
        module.files.push(namespace);
    }
    Ok(module)
}

#[derive(Debug)]
pub struct Module {
    library: Namespace,
    /// The user's files, the root first.
    files: Vec<Namespace>,
    /// The root's number in [`Sources`]; the other files follow it.
    first_file: u32,
}

/// A named item.
#[derive(Debug)]
pub(crate) struct Global {
    pub name: Name,
    pub definition: Definition,
}

impl Module {
    /// The root file's `pub fn`s, in source order.
    pub fn entry_names(&self) -> Vec<&str> {
        let entries = self.files[0].globals.iter().filter(|global| global.public_function().is_some());
        entries.map(|global| global.name.text.as_str()).collect()
    }

    pub(crate) fn entry(&self, name: &str) -> Option<(&Name, &Function)> {
        let global = self.files[0].get(name)?;
        Some((&global.name, global.public_function()?))
    }

    /// A file's own items hide those that it imports, nearer imports hide farther ones, and all hide the library's.
    pub(crate) fn resolve(&self, name: &str, from: Span) -> Result<Option<&Global>, Diagnostic> {
        if from.in_prelude() {
            return Ok(self.library.get(name));
        }
        for level in self.visible_files(from) {
            let mut found = level.into_iter().filter_map(|file| self.files[file].get(name));
            match (found.next(), found.next()) {
                (Some(first), Some(second)) => {
                    return Err(LoadError::Ambiguous(first.name.clone(), second.name.span, from).into());
                }
                (Some(only), None) => return Ok(Some(only)),
                (None, _) => {}
            }
        }
        Ok(self.library(name).filter(|global| global.public_function().is_some()))
    }

    pub(crate) fn library(&self, name: &str) -> Option<&Global> {
        self.library.get(name)
    }

    /// The name of every item that a user may write at `from`.
    pub(crate) fn visible_names(&self, from: Span) -> impl Iterator<Item = &str> {
        let own = self.visible_files(from).flatten().flat_map(|file| &self.files[file].globals);
        let library = self.library.globals.iter().filter(|global| global.public_function().is_some());
        own.chain(library).map(|global| global.name.text.as_str())
    }

    /// The files in scope at `from`, grouped by how many imports away they are.
    fn visible_files(&self, from: Span) -> impl Iterator<Item = Vec<usize>> {
        let start = from.file.checked_sub(self.first_file).map(|file| file as usize);
        let mut seen = vec![false; self.files.len()];
        std::iter::successors(start.map(|file| vec![file]), move |level| {
            level.iter().for_each(|&file| seen[file] = true);
            let imports = level.iter().flat_map(|&file| &self.files[file].imports).copied();
            let next: Vec<_> = imports.filter(|&file| !std::mem::replace(&mut seen[file], true)).collect();
            Some(next).filter(|next| !next.is_empty())
        })
    }
}

impl Global {
    fn public_function(&self) -> Option<&Function> {
        match &self.definition {
            Definition::Function(function) if function.public.is_some() => Some(function),
            _ => None,
        }
    }
}

#[derive(Debug, Default)]
struct Namespace {
    globals: Vec<Global>,
    positions: FxHashMap<String, usize>,
    imports: Vec<usize>,
}

impl Namespace {
    /// Takes the definitions among `items`, and gives back the imports.
    fn extend(&mut self, items: Vec<Item>) -> Result<Vec<(String, Span)>, LoadError> {
        let mut imports = Vec::new();
        for item in items {
            match item {
                Item::Import { path, span } => imports.push((path, span)),
                Item::Define(name, definition) => {
                    if let Some(first) = self.positions.insert(name.text.clone(), self.globals.len()) {
                        return Err(LoadError::Redefined(name, self.globals[first].name.span));
                    }
                    self.globals.push(Global { name, definition });
                }
            }
        }
        Ok(imports)
    }

    fn get(&self, name: &str) -> Option<&Global> {
        self.positions.get(name).map(|&position| &self.globals[position])
    }
}

/// `path` without its `.` and `..` steps, so that a file reached in two ways is loaded once.
fn identity(path: &Path) -> PathBuf {
    let mut steps = Vec::new();
    for step in path.components() {
        match (step, steps.last()) {
            (Component::CurDir, _) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => drop(steps.pop()),
            _ => steps.push(step),
        }
    }
    steps.iter().collect()
}

enum LoadError {
    TooLarge(PathBuf),
    Unreadable(PathBuf, String, Span),
    Redefined(Name, Span),
    Ambiguous(Name, Span, Span),
}

impl From<LoadError> for Diagnostic {
    fn from(error: LoadError) -> Self {
        match error {
            LoadError::TooLarge(path) => {
                let limit = format!("{} MiB of source in {MAX_FILES} files", MAX_SOURCE_BYTES >> 20);
                Self::new(format!("{} takes the program past the limit of {limit}", path.display()), [])
                    .with_hint("keep data in files of its own, and pass them as arguments")
            }
            LoadError::Unreadable(path, cause, span) => {
                Self::new(format!("cannot import {}: {cause}", path.display()), [span])
                    .with_hint("the path is relative to the importing file")
            }
            LoadError::Redefined(name, first) => Self::new(format!("`{}` is defined twice", name.text), [name.span])
                .with_related(first, "first defined here"),
            LoadError::Ambiguous(name, second, from) => {
                Self::new(format!("two imported files define `{}`", name.text), [from])
                    .with_related(name.span, "one is here")
                    .with_related(second, "the other is here")
                    .with_hint("rename one of them")
            }
        }
    }
}
