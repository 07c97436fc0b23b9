//! The system's C++ compiler.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Command;
use std::{env, iter};

use itertools::Itertools;
use libloading::Library;
use raddle_host::processor_features;

use super::{flags, output_of, scratch_failure, stamp};
use raddle_compiler::emit::c::{LONG_CHAINS, LONG_PROGRAM};

use crate::cache::{Cache, Entry};
use crate::config::Config;
use crate::error::cause;
use crate::{Error, Notes};

/// These come before the user's flags, which may override them.
const PREFERRED: &[&str] = &["-O2", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", "-pipe"];

/// Generated code is wrong without these, so they come after.
const REQUIRED: &[&str] = &["-std=c++17", "-fwrapv", "-fno-strict-aliasing", "-fPIC", "-shared"];

const NATIVE: &str = if cfg!(target_arch = "x86_64") { "-march=native" } else { "-mcpu=native" };

#[derive(Clone, Debug)]
pub struct Cxx {
    program: PathBuf,
    pub flags: Vec<String>,
    link_flags: Vec<String>,
    /// Whether the user's flags say which processor to compile for.
    pub has_chosen_processor: bool,
    /// The predefined macros, as `#define` lines.
    macros: String,
    /// The compiler's version and the processor, which with the flags and the source decide its output.
    identity: String,
    cache: Cache,
}

impl Cxx {
    pub const REMEDY: &str = "install g++ or clang++, as with `sudo apt install g++`";

    /// Runs nothing if the cache has met this compiler with these flags.
    pub fn find(config: &Config, cache: &Cache, notes: Notes) -> Result<Self, Error> {
        let (program, mut flags) = command(config)?;
        // A wrapper such as ccache has the compiler as its first argument.
        let wrapped = flags.first().and_then(|word| which::which(word).ok());
        let identity = iter::once(&program).chain(&wrapped).map(|path| stamp(path)).chain([processor()]).join("\n");

        let mut users = flags::permitted(&flags.split_off(wrapped.iter().len()), "the C++ compiler's command", notes);
        users.extend(flags::permitted(&config.compile_flags, &config.file, notes));
        let sets = |options: &[&str]| users.iter().any(|flag| options.iter().any(|option| flag.starts_with(option)));
        let has_chosen_processor = sets(&["-march=", "-mcpu="]);
        flags.extend(PREFERRED.iter().chain((!has_chosen_processor).then_some(&NATIVE)).map(|&flag| flag.into()));
        flags.extend(users.iter().cloned().chain(config.header_paths.iter().map(|path| format!("-I{path}"))));
        flags.extend(REQUIRED.iter().map(|&flag| flag.into()));

        let ask = || output_of(Command::new(&program).args(&flags).args(["-dM", "-E", "-x", "c++", "/dev/null"]));
        let macros = cache.get("macros", &[&identity, &flags.join("\0")], ask).map_err(|error| blame(error, config))?;
        let macros = String::from_utf8_lossy(&macros.contents).into_owned();
        let link_flags = link_flags(config, notes);
        let mut cxx = Self { program, flags, link_flags, has_chosen_processor, macros, identity, cache: cache.clone() };
        if !cxx.defines("__GNUC__") {
            return Err(blame(Error::Toolchain(format!("{} is not g++ or clang++", cxx.program.display())), config));
        }
        if cxx.defines("__AVX512F__") && !sets(&["-mprefer-vector-width="]) {
            cxx.flags.push("-mprefer-vector-width=512".into());
        }
        if cxx.defines("__AVX512F__") && !sets(&["-mtune="]) && cxx.mistakes_the_processor() {
            cxx.flags.push("-mtune=icelake-server".into());
        }
        Ok(cxx)
    }

    /// The error says what is missing, and how to get it.
    pub fn is_installed(config: &Config) -> Result<(), Error> {
        command(config).map(drop)
    }

    /// The width of the widest vectors that these flags allow.
    pub fn vector_bytes(&self) -> usize {
        let widths = [("__AVX512F__", 64), ("__AVX2__", 32)];
        widths.into_iter().find(|(name, _)| self.defines(name)).map_or(16, |(_, bytes)| bytes)
    }

    pub fn defines(&self, name: &str) -> bool {
        self.definition(name).is_some()
    }

    /// The program and its version.
    pub fn describe(&self) -> String {
        let version = self.definition("__VERSION__").unwrap_or_default().trim_matches('"');
        format!("{} ({version})", self.program.display())
    }

    /// Gives a shared library.
    pub fn compile(&self, source: &str) -> Result<Entry, Error> {
        self.run("so", source, &[], &self.link_flags)
    }

    /// Gives an object file, whose symbols a library will not export.
    pub fn compile_object(&self, source: &str) -> Result<Vec<u8>, Error> {
        Ok(self.run("o", source, &[], &["-c".into(), "-fvisibility=hidden".into()])?.contents)
    }

    /// Gives a shared library that is never unloaded. The object files among `parts` are linked in, and the source may
    /// include the others.
    pub fn link(&self, name: &str, source: &str, parts: &[(&str, &[u8])]) -> Result<Vec<u8>, Error> {
        // Before glibc 2.34, `dlopen` is in a library of its own.
        let own = ["-fvisibility=hidden", "-ldl", "-Wl,-z,nodelete", &format!("-Wl,-soname,{name}")].map(String::from);
        Ok(self.run("so", source, parts, &[&own, &self.link_flags[..]].concat())?.contents)
    }

    /// What a program asks for in its text.
    fn flags_for(&self, source: &str) -> &[&str] {
        let has = |mark: &str| source.lines().any(|line| line == mark);
        match () {
            () if has(LONG_PROGRAM) => &["-O1"],
            // On x86, g++ otherwise leaves instructions in the order of the source.
            () if has(LONG_CHAINS) && !self.defines("__clang__") => &["-fschedule-insns", "-fsched-pressure"],
            () => &[],
        }
    }

    fn run(&self, kind: &str, source: &str, parts: &[(&str, &[u8])], last_flags: &[String]) -> Result<Entry, Error> {
        let digests = parts.iter().map(|(name, contents)| format!("{name} {}", blake3::hash(contents))).join("\0");
        let key = [source, &self.identity, &self.flags.join("\0"), &last_flags.join("\0"), &digests];
        self.cache.get(kind, &key, || {
            let folder = tempfile::tempdir().map_err(scratch_failure)?;
            let (input, output) = (folder.path().join("program.cpp"), folder.path().join("program.out"));
            fs::write(&input, source).map_err(scratch_failure)?;
            let mut command = Command::new(&self.program);
            command.args(&self.flags).args(self.flags_for(source)).arg(input);
            for (name, contents) in parts {
                let path = folder.path().join(name);
                fs::create_dir_all(path.with_file_name(""))
                    .and_then(|()| fs::write(&path, contents))
                    .map_err(scratch_failure)?;
                command.args(name.ends_with(".o").then_some(path));
            }
            // The assembler looks there for what `.incbin` names.
            command.args((!parts.is_empty()).then(|| format!("-Wa,-I{}", folder.path().display())));
            output_of(command.args(last_flags).arg("-o").arg(&output))?;
            fs::read(output).map_err(|_| Error::Toolchain(format!("{} wrote nothing", self.program.display())))
        })
    }

    /// Loads what [`Self::compile`] gave.
    pub fn load(&self, compiled: &Entry) -> Result<Library, Error> {
        if let Some((name, _)) = processor_features().iter().find(|(name, present)| !present && self.defines(name)) {
            let feature = name.trim_matches('_');
            return Err(Error::Toolchain(format!("the C++ flags ask for {feature}, which this processor lacks")));
        }
        // SAFETY: generated code runs nothing when it is loaded.
        let open = |path: &std::path::Path| unsafe { Library::new(path) };
        if let Some(Ok(library)) = compiled.path.as_deref().map(open) {
            return Ok(library);
        }
        // The cache is absent, or on a file system that forbids running code.
        let file = tempfile::Builder::new().suffix(".so").tempfile().map_err(scratch_failure)?;
        fs::write(&file, &compiled.contents).map_err(scratch_failure)?;
        open(file.path())
            .map_err(|error| Error::Toolchain(format!("cannot load the compiled program: {}", cause(&error))))
    }

    fn definition(&self, name: &str) -> Option<&str> {
        self.macros.lines().find_map(|line| line.strip_prefix("#define ")?.strip_prefix(name)?.strip_prefix(' '))
    }

    /// For a processor newer than itself, g++ enables AVX-512 but tunes for one that has none, or for none at all.
    fn mistakes_the_processor(&self) -> bool {
        let guesses = ["__tune_k8__", "__tune_znver1__", "__tune_znver2__", "__tune_znver3__"];
        !self.defines("__clang__")
            && (!self.macros.contains("__tune_") || guesses.iter().any(|name| self.defines(name)))
    }
}

/// The compiler, and the arguments that came with its name.
fn command(config: &Config) -> Result<(PathBuf, Vec<String>), Error> {
    let from_config = config.compiler.clone().map(|text| (text, format!("<compiler> in {}", config.file)));
    let from_environment = || Some((env::var("CXX").ok().filter(|text| !text.trim().is_empty())?, "$CXX".into()));
    let Some((text, origin)) = from_config.or_else(from_environment) else {
        let program = ["g++", "clang++", "c++"].into_iter().find_map(|name| which::which(name).ok());
        let missing = || Error::Toolchain(format!("no C++ compiler was found: {}", Cxx::REMEDY));
        return Ok((program.ok_or_else(missing)?, Vec::new()));
    };
    let readings = [vec![text.clone()], shlex::split(&text).unwrap_or_default()];
    let found = readings.iter().find_map(|words| Some((which::which(words.first()?).ok()?, words[1..].to_vec())));
    found.ok_or_else(|| {
        Error::Toolchain(format!("the C++ compiler `{text}` was not found: correct {origin}, or {}", Cxx::REMEDY))
    })
}

fn blame(error: Error, config: &Config) -> Error {
    Error::Toolchain(format!("the C++ compiler does not work with the settings of {}: {error}", config.file))
}

fn link_flags(config: &Config, notes: Notes) -> Vec<String> {
    let folders = config.library_paths.iter().flat_map(|path| [format!("-L{path}"), format!("-Wl,-rpath,{path}")]);
    let libraries = config.libraries.iter().map(|library| match library.starts_with('-') || library.contains('/') {
        true => library.clone(),
        false => format!("-l{library}"),
    });
    flags::permitted(
        &config.link_flags.iter().cloned().chain(folders).chain(libraries).collect_vec(),
        &config.file,
        notes,
    )
}

/// What `-march=native` depends on, so that unlike machines can share a home folder.
pub(super) fn processor() -> String {
    let keys = ["vendor_id", "cpu family", "model", "flags", "CPU implementer", "CPU part", "Features"];
    let lines =
        File::open("/proc/cpuinfo").into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    lines.take_while(|line| !line.is_empty()).filter(|line| keys.iter().any(|key| line.starts_with(key))).join("\n")
}
