//! A program with the `NAME=VALUE` words of the command line bound to its parameters.

use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fs, thread};

use raddle_data::{Binding, Hints, Sizes};
use raddle_driver::{Error, Options, Request, Signature, Source, SparkOptions, Target};
use raddle_value::{Size, Value};

use crate::command_line::Call;
use crate::console::note;
use crate::help;
use crate::progress::{self, Activity};

/// From this size on, a file repays the work of finding out what the program needs of it.
const LARGE_FILE: u64 = 8 << 20;

pub struct Program {
    source: Source,
    entry: Signature,
    arguments: Vec<Option<Value>>,
    sizes: Vec<(String, usize)>,
    options: Options,
    pub reading_time: Duration,
    /// The height and width of the first image that was read as rows of pixels.
    pub picture: Option<(usize, usize)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Inputs {
    Required,
    /// Parameters may be left open, and sizes may be fixed by name.
    Optional,
}

impl Program {
    pub fn load(call: &Call, inputs: Inputs, mut options: Options) -> Result<Self, Error> {
        let source = Source::open(&call.file)?;
        let entry = source.entry(call.entry.as_deref())?;
        let Bindings { values, sizes } = Bindings::sort(&call.bindings, &entry, inputs).map_err(Error::Usage)?;

        let started = Instant::now();
        let threads = options.threads.or(thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        let mut agreement = Sizes::default();
        sizes.iter().for_each(|(name, len)| agreement.fix(name, *len));
        let (plain, is_given, mut picture) =
            (options.clone(), values.iter().map(Option::is_some).collect::<Vec<_>>(), None);
        let needs = LazyLock::new(|| {
            let request =
                Request { source: &source, entry: &entry, arguments: &[], sizes: &[], options: &plain, notes: &|_| {} };
            // A fault in the program is reported when it is compiled.
            request.needs(&is_given).unwrap_or_default()
        });
        let arguments = entry.parameters.iter().zip(values).enumerate().map(|(position, (parameter, text))| {
            let Some(text) = text else { return Ok(None) };
            if options.target == Target::Spark && !parameter.is_static && SparkOptions::should_read(text, &parameter.ty)
            {
                options.spark.inputs.push((parameter.name.clone(), text.into()));
                return Ok(None);
            }
            let hints = &|| match fs::metadata(text) {
                Ok(file) if file.len() >= LARGE_FILE => Hints {
                    unread: needs.unread.get(position).cloned().unwrap_or_default(),
                    strings: needs.literals.clone(),
                },
                _ => Hints::default(),
            };
            let binding = Binding {
                progress: Some(&progress::READING),
                hints,
                ..Binding::new(&parameter.name, &parameter.ty, threads)
            };
            // The user may be typing standard input.
            let input = if text == "-" {
                binding.read(text)
            } else {
                progress::during(Activity::Reading(text.into()), || binding.read(text))
            }?;
            picture = picture.or(input.picture);
            input.notes.iter().for_each(|text| note(text));
            agreement.check(&parameter.name, &parameter.ty, &input.value)?;
            Ok(Some(input.value))
        });
        let arguments = arguments.collect::<Result<_, _>>().map_err(data_fault)?;
        drop(needs);
        Ok(Self { source, entry, arguments, sizes, options, reading_time: started.elapsed(), picture })
    }

    /// The parameters that were given a value.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.entry
            .parameters
            .iter()
            .zip(&self.arguments)
            .filter_map(|(parameter, value)| Some((&*parameter.name, value.as_ref()?)))
    }

    pub fn request(&self) -> Request<'_> {
        let Self { source, entry, arguments, sizes, options, .. } = self;
        Request { source, entry, arguments, sizes, options, notes: &note }
    }
}

/// A wrong literal is a wrong command line; all else is a fault in the data.
pub fn data_fault(error: raddle_data::Error) -> Error {
    match error {
        raddle_data::Error::Literal { .. } => Error::Usage(error.to_string()),
        _ => Error::Data(error.to_string()),
    }
}

struct Bindings<'a> {
    /// The text given for each parameter.
    values: Vec<Option<&'a str>>,
    sizes: Vec<(String, usize)>,
}

impl<'a> Bindings<'a> {
    /// Finds every wrong, repeated or missing name before any file is read.
    fn sort(words: &'a [String], entry: &Signature, inputs: Inputs) -> Result<Self, String> {
        let mut bindings = Self { values: vec![None; entry.parameters.len()], sizes: Vec::new() };
        let with_parameters = |why: String| format!("{why}\n\n{}", help::parameters(entry));
        let mut seen = Vec::new();
        for word in words {
            let (name, text) = word
                .split_once('=')
                .ok_or_else(|| with_parameters(format!("`{word}` is not of the form NAME=VALUE")))?;
            if seen.contains(&name) {
                return Err(format!("`{name}` is given twice"));
            }
            seen.push(name);
            if let Some(position) = entry.parameters.iter().position(|parameter| parameter.name == name) {
                if text == "-" && bindings.values.contains(&Some("-")) {
                    return Err("only one parameter can read standard input".into());
                }
                bindings.values[position] = Some(text);
            } else if !is_size(entry, name) {
                return Err(with_parameters(format!("`{}` has no parameter named `{name}`", entry.name)));
            } else if inputs == Inputs::Required {
                return Err(with_parameters(format!("`{name}` is a size, which a run takes from its inputs")));
            } else {
                let len = text.parse::<i64>().ok().and_then(|len| len.try_into().ok());
                bindings.sizes.push((name.into(), len.ok_or(format!("`{name}` is a size, and `{text}` is not one"))?));
            }
        }
        let unbound = entry.parameters.iter().zip(&bindings.values).filter(|(_, text)| text.is_none());
        let missing: Vec<_> = unbound.filter(|(open, _)| open.default.is_none()).map(|(open, _)| &*open.name).collect();
        if inputs == Inputs::Required && !missing.is_empty() {
            return Err(with_parameters(format!("no value is given for `{}`", missing.join("`, `"))));
        }
        Ok(bindings)
    }
}

fn is_size(entry: &Signature, name: &str) -> bool {
    let leaves = entry.parameters.iter().flat_map(|parameter| parameter.ty.leaves());
    leaves.flat_map(|leaf| &leaf.sizes).any(|size| matches!(size, Size::Named(size) if size == name))
}
