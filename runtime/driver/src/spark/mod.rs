//! The Spark target: compiles a program to a plan, and has a Spark application run it.

mod jar;
mod runner;
mod session;

use std::path::Path;

use itertools::Itertools;
use raddle_compiler::emit::scala;
use raddle_compiler::ir::InputSource;
use raddle_compiler::pipeline::{Known, Trace};
use raddle_compiler::spark::{self, Distributed};
use raddle_compiler::target;
use raddle_value::Type;
pub(crate) use runner::OnSpark;
use session::Sessions;

use crate::cache::Cache;
use crate::config::Language;
use crate::staging::Staged;
use crate::toolchain::{Java, Scala, Spark, listed_widths};
use crate::{Error, Request};

/// A smaller file is read as for any other target, and so need not be where the executors can see it.
const SMALL_FILE_BYTES: u64 = 16 << 20;

/// What the compiler is told to expect of an input that executors will count.
const MANY_ROWS: usize = 1 << 40;

#[derive(Clone, Debug, Default)]
pub struct SparkOptions {
    /// By default, `local[*]`.
    pub master: Option<String>,
    /// Each is `KEY=VALUE`.
    pub conf: Vec<String>,
    /// The parameters that executors read, each with its path. They have no argument.
    pub inputs: Vec<(String, String)>,
    /// Where the result is to go, if the executors may write it.
    pub out: Option<String>,
    /// An application outlives the program that started it, and serves later ones with these options or a clone.
    pub sessions: Sessions,
}

impl SparkOptions {
    /// Whether executors should read the argument `text`: a URL, a folder, a pattern, or a large Parquet or text file.
    pub fn should_read(text: &str, ty: &Type) -> bool {
        let path = Path::new(text);
        let name = text.to_lowercase();
        let name = name.strip_suffix(".gz").unwrap_or(&name);
        let is_table = [".parquet", ".csv", ".tsv", ".txt", ".dat", ".tbl"].iter().any(|end| name.ends_with(end));
        let is_large = || path.metadata().is_ok_and(|file| file.len() > SMALL_FILE_BYTES);
        ty.leaves().iter().all(|leaf| matches!(leaf.sizes.len(), 1 | 2))
            && !text.trim_start().starts_with(['[', '('])
            && (is_url(text) || path.is_dir() || is_table && (is_large() || text.contains('*') && !path.exists()))
    }

    /// Whether only executors can write to `path`: it is a URL or a folder.
    pub fn must_write(path: &str) -> bool {
        is_url(path) || path.ends_with('/') || Path::new(path).is_dir()
    }

    fn master(&self) -> &str {
        let as_setting = || self.conf.iter().rev().find_map(|setting| setting.strip_prefix("spark.master="));
        self.master.as_deref().or_else(as_setting).unwrap_or("local[*]")
    }

    pub(crate) fn reads(&self, parameter: &str) -> bool {
        self.inputs.iter().any(|(name, _)| name == parameter)
    }
}

fn is_url(text: &str) -> bool {
    text.split_once(":/").is_some_and(|(scheme, _)| !scheme.is_empty() && scheme.chars().all(char::is_alphanumeric))
}

pub(crate) struct Toolchain {
    java: Java,
    spark: Spark,
    scala: Scala,
}

impl Toolchain {
    pub fn find(request: Request) -> Result<Self, Error> {
        let cache = Cache::open();
        let (java, spark) = (Java::find_for("spark", &cache)?, Spark::find()?);
        Ok(Self { scala: spark.compiler(java.clone(), &request.config(Language::Scala)?, &cache)?, java, spark })
    }

    /// A jar of `source` and the support code.
    pub fn compile(&self, source: &str) -> Result<Vec<u8>, Error> {
        self.scala.compile(source, &support())
    }
}

fn support() -> Vec<(&'static str, &'static str)> {
    [scala::SUPPORT, spark::SUPPORT].concat()
}

impl Request<'_> {
    /// For each input of the program, whether executors read it.
    fn read_by_executors(self, staged: &Staged) -> Vec<bool> {
        let mut parameters = staged.parameters.iter();
        let is_read = staged.program.interface.inputs.iter().map(|input| {
            input.source == InputSource::Argument
                && parameters.next().is_some_and(|name| self.options.spark.reads(name))
        });
        is_read.collect()
    }

    /// Executors may be older than the driver's processor, so a cluster gets no more than 256 bits unasked.
    fn spark_vector_bits(self, staged: &Staged) -> Result<Option<usize>, Error> {
        let is_local = self.options.spark.master().starts_with("local");
        let is_asked = listed_widths(&self.config(Language::Scala)?)?.is_some();
        Ok(self.vector_bits(staged)?.map(|bits| if is_local || is_asked { bits } else { bits.min(256) }))
    }

    /// `row_shapes` has the sizes after the first of each input that executors read, as far as those are known.
    pub(crate) fn distribute(
        self,
        staged: &Staged,
        bits: Option<usize>,
        row_shapes: &[Vec<usize>],
        trace: Trace,
    ) -> Distributed {
        let (mut options, mut row_shapes) =
            (staged.options(target::Target::Scala(bits.map(target::Cpu::jvm))), row_shapes.iter());
        for at in self.read_by_executors(staged).into_iter().positions(|is_read| is_read) {
            if let (Known::Shape(shape), row_shape) = (&mut options.known[at], row_shapes.next()) {
                shape[0] = shape[0].or((!options.fix_all).then_some(MANY_ROWS));
                shape[1..]
                    .iter_mut()
                    .zip(row_shape.into_iter().flatten())
                    .for_each(|(size, &known)| *size = Some(known));
            }
        }
        spark::compile(staged.program.clone(), &self.source.sources, &options, trace)
    }
}
