//! A program with the `NAME=VALUE` words of the command line bound to its parameters.

use std::num::NonZeroUsize;
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};
use std::{fs, panic, thread};

use raddle_data::{Binding, Hints, Input, Sizes};
use raddle_driver::{Error, HeadStart, Options, Prepared, Request, Signature, Source, SparkOptions, Target};
use raddle_value::{Size, Value};

use crate::command_line::Call;
use crate::console::note;
use crate::progress::{self, Activity};
use crate::{STACK_BYTES, help};

/// From this size on, a file repays the work of finding out what the program needs of it.
const LARGE_FILE: u64 = 8 << 20;

pub struct Program {
    source: Source,
    entry: Signature,
    arguments: Vec<Option<Value>>,
    sizes: Vec<(String, usize)>,
    options: Options,
    /// For inputs of the same shapes, made while the last was read.
    prepared: Option<Result<Prepared, Error>>,
    _gpu_start: Option<HeadStart>,
    pub reading_time: Duration,
    /// The height and width of the first image that was read as rows of pixels.
    pub picture: Option<(usize, usize)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Inputs {
    Required,
    /// The same, and the program is compiled while they are read, where a file tells its shapes first.
    WhileCompiling,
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
        let (mut arguments, mut prepared, mut readings) = (vec![None; values.len()], None, Vec::new());
        for (position, (parameter, text)) in entry.parameters.iter().zip(values).enumerate() {
            let Some(text) = text else { continue };
            if options.target == Target::Spark && !parameter.is_static && SparkOptions::should_read(text, &parameter.ty)
            {
                options.spark.inputs.push((parameter.name.clone(), text.into()));
            } else {
                readings.push((position, parameter, text));
            }
        }
        // Literals come first, so that a slip in one is found at once.
        readings.sort_by_key(|(_, parameter, text)| !raddle_data::is_literal(text, &parameter.ty));
        let is_native = matches!(options.target, Target::Auto | Target::Cpp | Target::Cuda);
        let may_compile = inputs == Inputs::WhileCompiling && is_native && options.debug.is_none();
        // The GPU starts sooner once the program's streams are known, so only a long wait repays starting it now.
        let starts_gpu = inputs != Inputs::Optional
            && options.target == Target::Cuda
            && readings.iter().any(|reading| may_read_slowly(reading.2));
        let _gpu_start = starts_gpu.then(HeadStart::begin);
        for (turn, &(position, parameter, text)) in readings.iter().enumerate() {
            let is_large = is_large(text);
            let hints = &|| match is_large {
                true => Hints {
                    unread: needs.unread.get(position).cloned().unwrap_or_default(),
                    strings: needs.literals.clone(),
                },
                false => Hints::default(),
            };
            let binding = Binding {
                progress: Some(&progress::READING),
                hints,
                ..Binding::new(&parameter.name, &parameter.ty, threads)
            };
            let only_shapes_count =
                !parameter.is_static && parameter.ty.leaves().iter().all(|leaf| !leaf.sizes.is_empty());
            let compile = |outline| {
                arguments[position] = Some(outline);
                let (source, entry, arguments, sizes, options) = (&source, &entry, &arguments, &sizes, &options);
                prepared = Some(Request { source, entry, arguments, sizes, options, notes: &note }.prepare());
            };
            let read = || match may_compile && is_large && only_shapes_count && turn + 1 == readings.len() {
                true => read_aside(binding, text, compile),
                false => binding.read(text),
            };
            // The user may be typing standard input.
            let input = if text == "-" { read() } else { progress::during(Activity::Reading(text.into()), read) };
            let input = input.map_err(data_fault)?;
            picture = picture.or(input.picture);
            input.notes.iter().for_each(|text| note(text));
            agreement.check(&parameter.name, &parameter.ty, &input.value).map_err(data_fault)?;
            arguments[position] = Some(input.value);
        }
        drop(needs);
        Ok(Self {
            source,
            entry,
            arguments,
            sizes,
            options,
            prepared,
            _gpu_start,
            reading_time: started.elapsed(),
            picture,
        })
    }

    pub fn prepare(&mut self) -> Result<Prepared, Error> {
        if let Some(mut prepared) = self.prepared.take().transpose()? {
            let given = self.entry.parameters.iter().zip(&self.arguments).filter(|(parameter, _)| !parameter.is_static);
            let leaves: Vec<_> = given.flat_map(|(_, value)| value.iter().flat_map(Value::leaves)).collect();
            if prepared.bind(&leaves, None) {
                return Ok(prepared);
            }
        }
        self.request().prepare()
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

fn is_large(path: &str) -> bool {
    fs::metadata(path).is_ok_and(|file| file.len() >= LARGE_FILE || file.is_dir())
}

fn may_read_slowly(path: &str) -> bool {
    let is_pipe = path == "-" || fs::metadata(path).is_ok_and(|file| !file.is_file());
    is_pipe || (is_large(path) && !path.ends_with(".npy"))
}

/// Reads on another thread, while this one works on the outline of the value, if its reader gives one.
fn read_aside(binding: Binding, text: &str, meanwhile: impl FnOnce(Value)) -> Result<Input, raddle_data::Error> {
    thread::scope(|scope| {
        let (sender, outline) = mpsc::channel();
        let read = move || Binding { outline: Some(&sender), ..binding }.read(text);
        let Ok(reader) = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, read) else {
            return binding.read(text);
        };
        if let Ok(outline) = outline.recv() {
            meanwhile(outline);
        }
        reader.join().unwrap_or_else(|why| panic::resume_unwind(why))
    })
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
            let (name, text) = word.split_once('=').ok_or_else(|| {
                with_parameters(format!("`{word}` is not of the form NAME=VALUE; quote a value that has spaces"))
            })?;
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
            } else if inputs != Inputs::Optional {
                return Err(with_parameters(format!("`{name}` is a size, which a run takes from its inputs")));
            } else {
                let len = text.parse::<i64>().ok().and_then(|len| len.try_into().ok());
                bindings.sizes.push((name.into(), len.ok_or(format!("`{name}` is a size, and `{text}` is not one"))?));
            }
        }
        let unbound = entry.parameters.iter().zip(&bindings.values).filter(|(_, text)| text.is_none());
        let missing: Vec<_> = unbound.filter(|(open, _)| open.default.is_none()).map(|(open, _)| &*open.name).collect();
        if inputs != Inputs::Optional && !missing.is_empty() {
            return Err(with_parameters(format!("no value is given for `{}`", missing.join("`, `"))));
        }
        Ok(bindings)
    }
}

fn is_size(entry: &Signature, name: &str) -> bool {
    let leaves = entry.parameters.iter().flat_map(|parameter| parameter.ty.leaves());
    leaves.flat_map(|leaf| &leaf.sizes).any(|size| matches!(size, Size::Named(size) if size == name))
}
