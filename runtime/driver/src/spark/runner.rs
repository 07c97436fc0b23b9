//! One program in a Spark application.

use std::io::Write;
use std::time::{Duration, Instant};

use itertools::Itertools;
use raddle_compiler::ir::Interface;
use raddle_data::Survey;
use raddle_value::{Array, Dictionary, ScalarType, Tree, Type, Value, json_form};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::session::Session;
use super::{SparkOptions, Toolchain};
use crate::debug::DebugFolder;
use crate::prepare::Runner;
use crate::report::Reporter;
use crate::staging::Staged;
use crate::{Error, Notes, Request};

/// Spark says so only in its log, and waits for ever.
const NO_EXECUTORS: &str = "the cluster has given no executor yet, and the run may wait for one: \
    it needs a worker with free cores, and with spark.executor.memory to spare";

pub struct OnSpark {
    /// Present until it is given back.
    session: Option<Session>,
    options: SparkOptions,
    threads: usize,
    result: Tree<()>,
    result_types: Vec<(ScalarType, usize)>,
    has_results: bool,
}

#[derive(Default, Deserialize)]
struct Read {
    strings: Vec<String>,
    notes: Vec<String>,
}

impl OnSpark {
    /// Also gives the time that went into compiling. Spark starts meanwhile, unless it must first look at the files.
    pub fn start(
        request: Request,
        staged: &Staged,
        debug: &mut DebugFolder,
    ) -> Result<(Self, Reporter, Duration), Error> {
        request.refuse_externs(&staged.program.interface, "spark")?;
        let (toolchain, options, sources) =
            (Toolchain::find(request)?, &request.options.spark, &request.source.sources);
        let out = options.out.as_deref().filter(|out| SparkOptions::must_write(out));
        let out = out.map(|out| is_text(out).and_then(|_| absolute(out))).transpose()?;
        let threads = request.options.threads.or_else(|| std::thread::available_parallelism().ok());
        let mut this = Self {
            session: Some(Session::open(options, &toolchain)?),
            options: options.clone(),
            threads: threads.map_or(1, usize::from).min(i32::MAX as usize),
            result: staged.program.result.clone(),
            result_types: staged.result_types(),
            has_results: false,
        };
        let silent = Reporter::new(sources.clone(), Interface::default(), Dictionary::new([], &[]));
        let (session, begin) = (this.session()?, json!({"do": "begin", "out": Vec::from_iter(out)}));
        let begin = |session: &mut Session| {
            session.ask::<()>(&begin, &silent)?;
            if !session.ask::<bool>(&json!({"do": "await"}), &silent)? {
                (request.notes)(NO_EXECUTORS);
            }
            Ok::<_, Error>(())
        };
        let mut row_shapes = Vec::new();
        if !options.inputs.is_empty() {
            begin(session)?;
        }
        for parameter in &request.entry.parameters {
            for (_, path) in options.inputs.iter().filter(|(name, _)| *name == parameter.name) {
                row_shapes.extend(open(session, path, (&parameter.name, &parameter.ty), &silent, request.notes)?);
            }
        }

        let started = Instant::now();
        let bits = request.spark_vector_bits(staged)?;
        let plan = request.distribute(staged, bits, &row_shapes, &mut |pass, program| debug.write_pass(pass, program));
        let (package, are_read) = (plan.own_package(), request.read_by_executors(staged));
        debug.write_plan(&plan);
        let jar = session.keep_jar(&package, &toolchain.compile(&plan.source(&package))?)?;
        let compile_time = started.elapsed();

        let wanted = plan.is_read.iter().zip(&are_read).filter(|pair| *pair.1).map(|pair| pair.0).collect_vec();
        let read: Read = match options.inputs.is_empty() {
            true => begin(session).map(|()| Read::default())?,
            false => session.ask(&json!({"do": "read", "wanted": wanted}), &silent)?,
        };
        read.notes.iter().for_each(|note| (request.notes)(note));
        let found = Array::new(ScalarType::Str, vec![0], Vec::<u32>::new())
            .with_dictionary(read.strings.iter().map(String::as_str).collect());
        let dictionary = Dictionary::new(plan.interface.sources(), &[&staged.leaves[..], &[&found]].concat());
        let given = plan.interface.sources().zip(&are_read).filter(|pair| !pair.1).map(|pair| pair.0);
        let (inputs, strings) = (dictionary.inputs(given, &staged.leaves), dictionary.attach(found));
        let order = json!({
            "do": "bind", "jar": jar, "plan": format!("{package}.Steps"), "areRead": are_read,
            "dictionary": strings.dictionary().iter().flat_map(|strings| strings.iter()).collect_vec(),
        });
        let reporter = Reporter::new(sources.clone(), plan.interface, dictionary);
        session.ask_with::<()>(&order, Some(&inputs), &reporter, &mut std::io::sink())?;
        Ok((this, reporter, compile_time))
    }

    fn session(&mut self) -> Result<&mut Session, Error> {
        self.session.as_mut().ok_or_else(|| Error::Toolchain("Spark has stopped".into()))
    }

    /// A leaf that is `skipped` comes with no rows.
    fn collect(&mut self, skipped: &[bool], reporter: &Reporter) -> Result<Vec<Array>, Error> {
        let types = self.result_types.clone();
        let session = self.session()?;
        session.ask::<()>(&json!({"do": "collect", "skipped": skipped}), reporter)?;
        session.jvm.receive_results(&types, reporter)
    }
}

impl Runner for OnSpark {
    fn call(&mut self, reporter: &Reporter, output: &mut dyn Write) -> Result<(), Error> {
        self.has_results = false;
        let order = json!({"do": "call", "threads": self.threads});
        self.session()?.ask_with::<()>(&order, None, reporter, output)?;
        self.has_results = true;
        Ok(())
    }

    fn take_results(&mut self, reporter: &Reporter) -> Result<Option<Vec<Array>>, Error> {
        let skipped = vec![false; self.result_types.len()];
        std::mem::take(&mut self.has_results).then(|| self.collect(&skipped, reporter)).transpose()
    }

    fn write_on_executors(&mut self, reporter: &Reporter, notes: Notes) -> Result<Option<Value>, Error> {
        let Some((out, Ok(is_text))) = self.options.out.clone().map(|out| (out.clone(), is_text(&out))) else {
            return Ok(None);
        };
        let always = SparkOptions::must_write(&out);
        let chosen: Vec<bool> = self.session()?.ask(&json!({"do": "longest", "always": always}), reporter)?;
        if !chosen.contains(&true) {
            let refusal = || Error::Data(format!("{out}: the result holds no array, so it needs a file, not a folder"));
            return if always { Err(refusal()) } else { Ok(None) };
        }
        let names = self.result.named_leaves().into_iter().map(|(name, _)| name).collect_vec();
        let (mut leaves, mut rest) = (Vec::new(), Vec::new());
        for ((name, array), &is_chosen) in names.into_iter().zip(self.collect(&chosen, reporter)?).zip(&chosen) {
            match is_chosen {
                true => leaves.push(describe(&name, (array.element(), array.shape().len()))),
                false => rest.push((name, Tree::Leaf(reporter.dictionary.attach(array)))),
            }
        }
        let rest = Tree::Record(rest);
        let order = json!({
            "do": "write", "path": absolute(&out)?, "isText": is_text, "chosen": chosen, "leaves": leaves,
            "rest": if rest.leaves().is_empty() { String::new() } else { json_form(&rest).to_string() },
        });
        let rows: u64 = self.session()?.ask(&order, reporter)?;
        notes(&format!("the executors wrote {rows} rows to the folder {out}"));
        Ok(Some(rest))
    }
}

impl Drop for OnSpark {
    fn drop(&mut self) {
        self.session.take().into_iter().for_each(|session| self.options.sessions.give_back(session));
    }
}

/// Has Spark open a parameter's files, and gives the sizes of each leaf after the first.
fn open(
    session: &mut Session,
    path: &str,
    (parameter, ty): (&str, &Type),
    reporter: &Reporter,
    notes: Notes,
) -> Result<Vec<Vec<usize>>, Error> {
    let leaves = ty.named_leaves().into_iter().map(|(name, leaf)| describe(&name, (leaf.element, leaf.sizes.len())));
    let order = json!({"do": "open", "path": absolute(path)?, "parameter": parameter, "leaves": leaves.collect_vec()});
    let text: Option<(String, String)> = session.ask(&order, reporter)?;
    let survey = text.map(|(file, start)| Survey::of(&file, &start, parameter, ty)).transpose();
    let survey = survey.map_err(|error| Error::Data(error.to_string()))?.map(|survey| {
        survey.notes.iter().for_each(|note| notes(note));
        json!({
            "separator": survey.separator, "headLines": survey.head_lines, "width": survey.width,
            "columns": survey.columns, "decimalComma": survey.decimal_comma, "isDayFirst": survey.is_day_first,
        })
    });
    session.ask(&json!({"do": "measure", "survey": survey}), reporter)
}

fn describe(name: &str, (element, rank): (ScalarType, usize)) -> Json {
    json!([name, element.name(), rank])
}

/// A cluster's default file system may be another, so a plain path becomes a URL.
fn absolute(path: &str) -> Result<String, Error> {
    if super::is_url(path) {
        return Ok(path.into());
    }
    let whole = std::path::absolute(path).map_err(|error| Error::Data(format!("{path}: {error}")))?;
    Ok(format!("file:{}", whole.display()))
}

fn is_text(out: &str) -> Result<bool, Error> {
    match std::path::Path::new(out).extension().map(|extension| extension.to_ascii_lowercase()) {
        Some(extension) if extension == "csv" => Ok(true),
        Some(extension) if extension != "parquet" => {
            Err(Error::Usage(format!("{out}: executors write Parquet or CSV; end the name in .parquet or .csv")))
        }
        _ => Ok(false),
    }
}
