//! `CPP.xml`, `CUDA.xml` and `Scala.xml`, in Raddle's form or Delite's.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use quick_xml::Reader;
use quick_xml::events::Event;

use crate::error::cause;
use crate::{Error, Notes, Options, folders};

#[derive(Clone, Copy)]
pub enum Language {
    Cpp,
    Cuda,
    Scala,
}

const FILES: [(&str, &str); 3] = [
    ("CPP.xml", include_str!("../../../config/CPP.xml")),
    ("CUDA.xml", include_str!("../../../config/CUDA.xml")),
    ("Scala.xml", include_str!("../../../config/Scala.xml")),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// Names the file in messages.
    pub file: String,
    pub compiler: Option<String>,
    pub arch: Option<String>,
    pub compile_flags: Vec<String>,
    pub link_flags: Vec<String>,
    pub header_paths: Vec<String>,
    pub library_paths: Vec<String>,
    pub libraries: Vec<String>,
}

impl Config {
    /// Reads the first such file in the folders of configuration. What it leaves empty keeps the built-in value.
    pub fn load(language: Language, options: &Options, notes: Notes) -> Result<Self, Error> {
        let (name, built_in) = FILES[language as usize];
        let defaults = Self::default().overridden(format!("the built-in {name}"), built_in, notes)?;
        for path in search_folders(options, notes)?.into_iter().map(|folder| folder.join(name)) {
            match fs::read(&path) {
                Ok(bytes) => {
                    return defaults.overridden(
                        path.display().to_string(),
                        &encoding_rs::UTF_8.decode(&bytes).0,
                        notes,
                    );
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(Error::Toolchain(format!("cannot read {}: {error}", path.display()))),
            }
        }
        Ok(defaults)
    }

    fn overridden(mut self, file: String, xml: &str, notes: Notes) -> Result<Self, Error> {
        let place = |offset| format!("{file}:{}", 1 + xml.bytes().take(offset).filter(|&byte| byte == b'\n').count());
        let broken = |(offset, why)| Error::Toolchain(format!("{}: {why}", place(offset)));
        let mut seen = Vec::new();
        for Element { path, text, offset } in elements(xml).map_err(broken)? {
            let words = || flag_words(&text).ok_or_else(|| broken((offset, format!("<{path}> has an unclosed quote"))));
            let value = expand(&text).filter(|value| !value.is_empty());
            match path.as_str() {
                "compiler" | "arch" if seen.contains(&path) => {
                    return Err(broken((offset, format!("<{path}> is given twice"))));
                }
                "compiler" => self.compiler = value.or(self.compiler),
                "arch" => self.arch = value.or(self.arch),
                "compileFlags" => self.compile_flags.extend(words()?),
                "linkFlags" => self.link_flags.extend(words()?),
                "headers/path" => self.header_paths.extend(value),
                "libs/path" => self.library_paths.extend(value),
                "libs/library" => self.libraries.extend(words()?),
                "make" | "headers/prefix" | "libs/prefix" => {}
                _ => notes(&format!("{}: <{path}> is not a setting, and is ignored", place(offset))),
            }
            seen.push(path);
        }
        Ok(Self { file, ..self })
    }
}

fn search_folders(options: &Options, notes: Notes) -> Result<Vec<PathBuf>, Error> {
    let check = |folder: &Path, origin| {
        if !folder.is_dir() {
            return Err(format!("{origin} must name a folder, and {} is not one", folder.display()));
        }
        if !FILES.iter().any(|(name, _)| folder.join(name).exists()) {
            notes(&format!("{} holds no CPP.xml, CUDA.xml or Scala.xml", folder.display()));
        }
        Ok(())
    };
    let from_environment = folders::from_environment("RADDLE_CONFIG");
    options.config.iter().try_for_each(|folder| check(folder, "--config")).map_err(Error::Usage)?;
    from_environment.iter().try_for_each(|folder| check(folder, "$RADDLE_CONFIG")).map_err(Error::Toolchain)?;
    let users = folders::configuration().filter(|folder| folder.is_dir());
    Ok([options.config.clone(), from_environment, users].into_iter().flatten().collect())
}

struct Element {
    /// From below the root: `libs/path`.
    path: String,
    text: String,
    offset: usize,
}

/// The elements that hold text. An error is an offset and a cause.
fn elements(xml: &str) -> Result<Vec<Element>, (usize, String)> {
    let mut reader = Reader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    let (mut open, mut closed, mut has_root) = (Vec::<Element>::new(), Vec::new(), false);
    loop {
        let offset = reader.buffer_position() as usize;
        let event = reader.read_event().map_err(|error| (reader.error_position() as usize, cause(&error)))?;
        let text = match event {
            Event::Start(tag) => {
                let name = tag.name().0;
                let path = match open.as_slice() {
                    [] if has_root => return Err((offset, format!("<{name}> stands outside the root element"))),
                    [] | [_] => name.to_owned(),
                    [.., parent] => format!("{}/{name}", parent.path),
                };
                open.push(Element { path, text: String::new(), offset });
                has_root = true;
                continue;
            }
            Event::End(_) => {
                let element = open.pop().map(|element| Element { text: element.text.trim().into(), ..element });
                closed.extend(element.filter(|element| !element.text.is_empty()));
                continue;
            }
            Event::Eof => {
                return match open.pop() {
                    Some(element) => Err((element.offset, format!("<{}> is never closed", element.path))),
                    None if has_root => Ok(closed),
                    None => Err((0, "there is no root element".into())),
                };
            }
            Event::Text(text) => text.xml10_content().into_owned(),
            Event::CData(text) => text.xml10_content().into_owned(),
            Event::GeneralRef(name) => quick_xml::escape::unescape(&format!("&{};", name.xml10_content()))
                .map_err(|error| (offset, cause(&error)))?
                .into_owned(),
            _ => continue,
        };
        match (open.last_mut(), xml[offset..].find(|c: char| !c.is_whitespace())) {
            (Some(element), _) => element.text.push_str(&text),
            (None, Some(skipped)) if !text.trim().is_empty() => {
                return Err((offset + skipped, "there is text outside the root element".into()));
            }
            (None, _) => {}
        }
    }
}

/// Splits as a shell would. A word that needs an unset variable is dropped.
fn flag_words(text: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    for word in shlex::split(text)? {
        let is_lone_variable = word.starts_with("${") && word.find('}') == Some(word.len() - 1);
        match expand(&word) {
            Some(flags) if is_lone_variable => words.extend(shlex::split(&flags)?),
            expanded => words.extend(expanded),
        }
    }
    Some(words)
}

/// Fills in each `${VARIABLE}`, or gives nothing if one is unset. A bare `$ORIGIN` is the linker's, and stays.
fn expand(text: &str) -> Option<String> {
    let variable = text.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
    let Some((before, (name, after))) = variable else { return Some(text.to_owned()) };
    Some(format!("{before}{}{}", env::var(name).ok()?, expand(after)?))
}
