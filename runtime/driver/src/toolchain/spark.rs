//! Finds Apache Spark, and makes the command that submits a class to it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sysinfo::System;

use super::scala::QUIET;
use super::{Java, Scala, Scalac, fetched, files_named, home_of};
use crate::cache::Cache;
use crate::config::Config;
use crate::{Error, folders};

const CORE_JAR: &str = "spark-core_2.13-";

/// In local mode the driver is the executor too.
const LOCAL_HEAP_SHARE: f64 = 0.6;

/// Spark 4, whose own jars hold the Scala compiler.
#[derive(Debug)]
pub struct Spark {
    home: PathBuf,
    version: String,
    scalac: Scalac,
}

impl Spark {
    /// Looks in `SPARK_HOME`, beside `spark-submit`, then at what `setup spark` fetched.
    pub fn find() -> Result<Self, Error> {
        let installed = folders::from_environment("SPARK_HOME").into_iter().chain(home_of("spark-submit"));
        let found = installed.chain(fetched("spark-")).find_map(Self::within);
        found.ok_or_else(|| Error::Toolchain("no Apache Spark 4 was found: run `raddle setup spark`".into()))
    }

    pub fn describe(&self) -> String {
        format!("Spark {} ({})", self.version, self.home.display())
    }

    pub fn compiler(&self, java: Java, config: &Config, cache: &Cache) -> Result<Scala, Error> {
        Scala::new(java, self.scalac.clone(), files_named(&self.home.join("jars"), "", ".jar"), config, cache)
    }

    /// Needs more of `spark-submit`'s arguments. What the user has set for Spark wins over what this sets.
    pub fn submit(&self, java: &Java, master: &str) -> Command {
        let mut command = Command::new(self.home.join("bin/spark-submit"));
        let java = fs::canonicalize(&java.program).unwrap_or_else(|_| java.program.clone());
        command.env("JAVA_HOME", java.ancestors().nth(2).unwrap_or(Path::new("/")));
        command.env("SPARK_HOME", &self.home).env("SPARK_SCALA_VERSION", "2.13");
        let own = std::env::var("SPARK_SUBMIT_OPTS").unwrap_or_default();
        command.env("SPARK_SUBMIT_OPTS", format!("{} {own}", QUIET.join(" ")));
        let mut system = System::new();
        system.refresh_memory();
        let memory = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
        let heap = format!("{}m", (memory as f64 * LOCAL_HEAP_SHARE) as u64 >> 20);
        let defaults = [
            ("SPARK_LOCAL_IP", "127.0.0.1", master.starts_with("local")),
            ("SPARK_DRIVER_MEMORY", &heap, master == "local" || master.starts_with("local[")),
        ];
        for (name, value, _) in
            defaults.into_iter().filter(|default| default.2 && std::env::var_os(default.0).is_none())
        {
            command.env(name, value);
        }
        command.args(["--master", master]);
        command
    }

    fn within(home: PathBuf) -> Option<Self> {
        let core = files_named(&home.join("jars"), CORE_JAR, ".jar").pop()?;
        let version = core.file_stem()?.to_str()?.strip_prefix(CORE_JAR)?.to_owned();
        let scalac = Scalac::within(&home.join("jars"))?;
        (version.starts_with("4.") && home.join("bin/spark-submit").is_file()).then_some(Self { home, version, scalac })
    }
}
