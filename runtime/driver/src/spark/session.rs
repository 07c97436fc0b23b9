//! A Spark application that takes orders. The other end is `Session.scala`.
//!
//! It speaks as the Scala target's JVM does, with one more kind of order: a word, then JSON as an array of bytes. After
//! the reply come the length and the bytes of a JSON answer, unless a check has failed. `"do"` is one of:
//!
//! | Order | Answer |
//! |---|---|
//! | `begin` a program | |
//! | `await` the first executor, for a while | Whether it has come |
//! | `open` one parameter's files | For text, the name and the start of the first |
//! | `measure` them, given the survey of that start | The sizes of each leaf after the first |
//! | `read` the leaves that are wanted | Their strings, and notes |
//! | `bind` a plan to its inputs, of which the words follow | |
//! | `call` | |
//! | `longest` | Which leaves of the result the executors should write |
//! | `collect` the result, to be sent | |
//! | `write` | The number of rows |
//! | `stop` | None: the process ends |

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, fs};

use raddle_value::Array;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use super::{SparkOptions, Toolchain};
use crate::Error;
use crate::jvm::Jvm;
use crate::report::Reporter;
use crate::toolchain::scratch_failure;

const JSON_ORDER: u64 = 2;

/// The applications that no program is using.
#[derive(Clone, Default)]
pub struct Sessions(Arc<Mutex<Vec<Session>>>);

impl fmt::Debug for Sessions {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Sessions")
    }
}

impl Sessions {
    pub(super) fn give_back(&self, session: Session) {
        if session.works {
            self.0.lock().unwrap_or_else(PoisonError::into_inner).push(session);
        }
    }
}

pub struct Session {
    pub jvm: Jvm,
    /// The master, then each setting.
    settings: Vec<String>,
    jars: TempDir,
    works: bool,
}

impl Session {
    /// An idle one, or a new one that is still starting.
    pub fn open(options: &SparkOptions, toolchain: &Toolchain) -> Result<Self, Error> {
        let master = options.master();
        let settings: Vec<_> = [master.to_owned()].into_iter().chain(options.conf.iter().cloned()).collect();
        let mut idle = options.sessions.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(session) = idle.extract_if(.., |session| session.settings == settings).next() {
            return Ok(session);
        }
        let jars = tempfile::tempdir().map_err(scratch_failure)?;
        let support = jars.path().join("raddle-spark.jar");
        fs::write(&support, toolchain.compile("")?).map_err(scratch_failure)?;
        let mut command = toolchain.spark.submit(&toolchain.java, master);
        command.args(options.conf.iter().flat_map(|setting| ["--conf", setting]));
        command.args(["--deploy-mode", "client", "--class", "raddle.spark.Session"]).arg(support);
        let shows_log = options.conf.iter().any(|setting| setting.starts_with("spark.log.level="));
        Ok(Self { jvm: Jvm::spawn(command, shows_log, complaint)?, settings, jars, works: true })
    }

    /// Spark serves the file to executors for as long as it runs.
    pub fn keep_jar(&self, name: &str, jar: &[u8]) -> Result<PathBuf, Error> {
        let path = self.jars.path().join(format!("{name}.jar"));
        if !path.exists() {
            fs::write(&path, jar).map_err(scratch_failure)?;
        }
        Ok(path)
    }

    pub fn ask<T: DeserializeOwned>(&mut self, order: &Json, reporter: &Reporter) -> Result<T, Error> {
        self.ask_with(order, None, reporter, &mut io::sink())
    }

    pub fn ask_with<T: DeserializeOwned>(
        &mut self,
        order: &Json,
        inputs: Option<&[Array]>,
        reporter: &Reporter,
        output: &mut dyn Write,
    ) -> Result<T, Error> {
        // If it has stopped reading, its reply or its log says why.
        let _ = self.send(order).and_then(|()| inputs.map_or(Ok(()), |inputs| self.jvm.send_inputs(inputs)));
        let reply = self.jvm.await_reply(reporter, output);
        self.works = matches!(reply, Ok(()) | Err(Error::Program { .. }));
        reply.map_err(|error| match error {
            Error::Data(why) if why.starts_with("out of memory") => Error::Data(
                "out of memory on Spark's driver: raise it with --conf spark.driver.memory=16g or the like".into(),
            ),
            other => other,
        })?;
        let answer = self.receive().map_err(|error| self.jvm.death(&error))?;
        match (answer["error"].as_str(), answer["inData"].as_bool()) {
            (Some(why), Some(true)) => Err(Error::Data(why.into())),
            (Some(why), _) => {
                self.works = false;
                Err(Error::Toolchain(why.into()))
            }
            _ => serde_json::from_value(answer).map_err(|error| self.jvm.death(&error.into())),
        }
    }

    fn send(&mut self, order: &Json) -> io::Result<()> {
        let bytes = order.to_string().into_bytes();
        self.jvm.send([JSON_ORDER])?;
        self.jvm.send_cells(&Array::new(raddle_value::ScalarType::U8, vec![bytes.len()], bytes))?;
        self.jvm.send([])
    }

    fn receive(&mut self) -> io::Result<Json> {
        let length = self.jvm.receive::<u64>(1)?[0];
        Ok(serde_json::from_slice(&self.jvm.receive(length as usize)?)?)
    }
}

/// Lets Spark stop its executors and remove its files. The pipe closes when it has.
impl Drop for Session {
    fn drop(&mut self) {
        if self.send(&json!({"do": "stop"})).is_ok() {
            let _ = self.jvm.receive::<u8>(1);
        }
    }
}

/// The line of Spark's log that says why it did not start.
fn complaint(log: &str) -> String {
    let is_cause = |line: &&str| ["Error", "Exception", "ERROR", "Invalid"].iter().any(|word| line.contains(word));
    let mut lines = log.lines().filter(|line| !line.starts_with(char::is_whitespace) && !line.contains(" INFO "));
    lines.clone().find(is_cause).or_else(|| lines.next_back()).map(|line| format!(": {line}")).unwrap_or_default()
}
