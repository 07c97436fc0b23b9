//! What a caller chooses besides the program and its arguments.

use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

use raddle_host::GpuLimits;

use crate::SparkOptions;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub target: Target,
    /// By default, one for each processor that this process may use.
    pub threads: Option<NonZeroUsize>,
    /// Where to look first for `CPP.xml`, `CUDA.xml` and `Scala.xml`.
    pub config: Option<PathBuf>,
    /// Where to write the IR after each pass, the schedule and the generated sources.
    pub debug: Option<PathBuf>,
    /// Makes a missing GPU an error for [`Target::Cuda`].
    pub no_fallback: bool,
    pub gpu: GpuLimits,
    /// Whether the process runs this program and no other code, so that the GPU's driver can be set up for it alone.
    /// That sets an environment variable, so no other thread may call C's `getenv` meanwhile.
    pub owns_process: bool,
    pub spark: SparkOptions,
    /// The package of the classes that `build` makes for the JVM.
    pub package: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Target {
    #[default]
    Auto,
    Cpp,
    Cuda,
    Scala,
    Spark,
    Interp,
}

impl Target {
    pub const ALL: [Self; 6] = [Self::Auto, Self::Cpp, Self::Cuda, Self::Scala, Self::Spark, Self::Interp];

    pub fn name(self) -> &'static str {
        ["auto", "cpp", "cuda", "scala", "spark", "interp"][self as usize]
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|target| target.name() == text);
        known.ok_or_else(|| format!("the targets are: {}", Self::ALL.map(Self::name).join(", ")))
    }
}
