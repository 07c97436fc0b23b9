//! Finds a Java runtime and a Scala compiler. With a warm cache it runs nothing.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::cxx::processor;
use super::{fetched, files_named, home_of, output_of, stamp};
use crate::cache::Cache;
use crate::config::Config;
use crate::{Error, folders};

/// The Scala compiler's jars, its run-time library first.
pub const SCALA_JARS: [&str; 3] = ["scala-library", "scala-reflect", "scala-compiler"];

/// The widths of vector for which there can be a version of a program.
pub const VECTOR_BITS: [usize; 3] = [512, 256, 128];

const OLDEST_JAVA: u32 = 17;

/// A Java runtime that is new enough, and has the vector module.
#[derive(Clone, Debug)]
pub struct Java {
    pub program: PathBuf,
    pub version: String,
}

/// A Scala 2.13 compiler, which is `scala.tools.nsc.Main` in these jars.
#[derive(Clone, Debug)]
pub struct Scalac {
    /// In the order of [`SCALA_JARS`].
    pub jars: Vec<PathBuf>,
    pub version: String,
}

impl Java {
    pub fn find(cache: &Cache) -> Result<Self, Error> {
        Self::find_for("scala", cache)
    }

    /// The error names the `target` to set up.
    pub fn find_for(target: &str, cache: &Cache) -> Result<Self, Error> {
        let in_home = |home: PathBuf| home.join("bin/java");
        let chosen = folders::from_environment("JAVA_HOME").map(in_home).into_iter().chain(which::which("java").ok());
        let installed = files_named(Path::new("/usr/lib/jvm"), "", "").into_iter().rev();
        let homes = installed.chain(fetched("jdk-")).map(in_home);
        let found =
            chosen.chain(homes).filter(|program| program.is_file()).find_map(|program| Self::ask(program, cache));
        found.ok_or_else(|| missing(&format!("Java {OLDEST_JAVA} or later"), target))
    }

    pub fn describe(&self) -> String {
        format!("Java {} ({})", self.version, self.program.display())
    }

    /// The widest vectors that its JIT compiles here, with a fused multiply-add. Otherwise 0.
    pub fn vector_bits(&self, cache: &Cache) -> usize {
        let options = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"]
            .map(|name| std::env::var(name).unwrap_or_default());
        let list = || output_of(Command::new(&self.program).args(["-XX:+PrintFlagsFinal", "-version"]));
        let flags = cache.get("flags", &[&stamp(&self.program), &processor(), &options.join("\n")], list);
        let flags = flags.map(|entry| String::from_utf8_lossy(&entry.contents).into_owned()).unwrap_or_default();
        let flag =
            |name| flags.lines().find_map(|line| line.split_whitespace().skip_while(|&word| word != name).nth(2));
        let number = |name| flag(name).and_then(|value| value.parse::<usize>().ok());
        let is_able = flag("UseFMA") == Some("true")
            && number("TieredStopAtLevel") == Some(4)
            && number("UseAVX").is_none_or(|level| level >= 2);
        number("MaxVectorSize").filter(|_| is_able).map_or(0, |bytes| 8 * bytes)
    }

    fn ask(program: PathBuf, cache: &Cache) -> Option<Self> {
        let list = || output_of(Command::new(&program).arg("--list-modules"));
        let modules = String::from_utf8(cache.get("modules", &[&stamp(&program)], list).ok()?.contents).ok()?;
        let version = modules.lines().find_map(|line| line.strip_prefix("jdk.incubator.vector@"))?;
        let major: u32 = version.split(['.', '-']).next()?.parse().ok()?;
        (major >= OLDEST_JAVA).then(|| Self { program, version: version.into() })
    }
}

impl Scalac {
    /// Looks beside the configured `scalac`, in a Scala or Spark installation, then at what `setup` fetched.
    pub fn find(config: &Config) -> Result<Self, Error> {
        let homes = [config.compiler.as_deref().and_then(home_of), folders::from_environment("SCALA_HOME")];
        let spark = folders::from_environment("SPARK_HOME").map(|home| home.join("jars"));
        let mut places = homes
            .into_iter()
            .flatten()
            .map(|home| home.join("lib"))
            .chain(spark)
            .chain(fetched("scala-"))
            .chain(fetched("spark-").map(|home| home.join("jars")));
        places.find_map(|folder| Self::within(&folder)).ok_or_else(|| missing("Scala 2.13 compiler", "scala"))
    }

    pub fn describe(&self) -> String {
        format!("Scala {} ({})", self.version, self.jars[2].display())
    }

    pub(super) fn within(folder: &Path) -> Option<Self> {
        let jars = SCALA_JARS.iter().map(|name| files_named(folder, name, ".jar").pop()).collect::<Option<Vec<_>>>()?;
        let mut library = zip::ZipArchive::new(io::BufReader::new(File::open(&jars[0]).ok()?)).ok()?;
        let properties = io::read_to_string(library.by_name("library.properties").ok()?).ok()?;
        let version = properties.lines().find_map(|line| line.strip_prefix("maven.version.number="))?;
        version.starts_with("2.13.").then(|| Self { jars, version: version.into() })
    }
}

/// The widths that `<arch>` lists, unless it is `auto`.
pub fn listed_widths(config: &Config) -> Result<Option<Vec<usize>>, Error> {
    let Some(arch) = config.arch.as_deref().filter(|&arch| arch != "auto") else { return Ok(None) };
    let words: Vec<_> = arch.split(',').map(str::trim).filter(|&word| word != "scalar").collect();
    let widths: Vec<_> = VECTOR_BITS.into_iter().filter(|bits| words.contains(&&*bits.to_string())).collect();
    let complaint = format!("<arch> in {} is `{arch}`: use auto, scalar, or some of 128, 256 and 512", config.file);
    if widths.len() == words.len() { Ok(Some(widths)) } else { Err(Error::Toolchain(complaint)) }
}

fn missing(what: &str, target: &str) -> Error {
    Error::Toolchain(format!("no {what} was found: run `raddle setup {target}`"))
}
