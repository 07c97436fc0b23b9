//! Fetches toolchains from their makers' packages, through the user's own pip or conda and so their own mirrors.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use flate2::read::GzDecoder;
use itertools::Itertools;
use raddle_host::GpuInfo;

use super::jvm::SCALA_JARS;
use super::{files_named, output_of};
use crate::{Error, Notes, folders};

struct Package {
    name: &'static str,
    version: &'static str,
    megabytes: u32,
    /// One for each platform.
    sha256: &'static [&'static str],
}

const NVRTC_13: Package = Package {
    name: "nvidia-cuda-nvrtc",
    version: "13.0.88",
    megabytes: 90,
    sha256: &[
        "ad9b6d2ead2435f11cbb6868809d2adeeee302e9bb94bcf0539c7a40d80e8575",
        "d27f20a0ca67a4bb34268a5e951033496c5b74870b868bacd046b1b8e0c3267b",
    ],
};

/// For drivers before 580, and GPUs before arch 7.5.
const NVRTC_12: Package = Package {
    name: "nvidia-cuda-nvrtc-cu12",
    version: "12.9.86",
    megabytes: 90,
    sha256: &[
        "210cf05005a447e29214e9ce50851e83fc5f4358df8b453155d5e1918094dcb4",
        "096d4de6bda726415dfaf3198d4f5c522b8e70139c97feef5cd2ca6d4cd9cead",
    ],
};

const PYSPARK: Package = Package {
    name: "pyspark",
    version: "4.3.0",
    megabytes: 460,
    sha256: &["e8c517948eff7088a7aa07449aa8eafa4a15a8d50319de2525a6fd26622476c6"],
};

pub fn install_nvrtc(gpu: Option<&GpuInfo>, notes: Notes) -> Result<(), Error> {
    let package = if gpu.is_some_and(|gpu| gpu.driver.0 < 13 || gpu.arch < 75) { NVRTC_12 } else { NVRTC_13 };
    install(&format!("nvrtc-{}", package.version), notes, |scratch, folder| {
        let mut wheel = zip::ZipArchive::new(package.download(scratch, notes)?)?;
        fs::create_dir(folder)?;
        for index in 0..wheel.len() {
            let mut member = wheel.by_index(index)?;
            let path = member.enclosed_name().unwrap_or_default();
            let wanted =
                |name: &str| (name.starts_with("libnvrtc") && !name.contains(".alt.")) || name == "License.txt";
            extract_if(wanted, &path, &mut member, folder)?;
        }
        Ok(())
    })
}

pub fn install_scala(notes: Notes) -> Result<(), Error> {
    install("scala-2.13.18", notes, |scratch, folder| {
        let mut archive = tar::Archive::new(GzDecoder::new(PYSPARK.download(scratch, notes)?));
        fs::create_dir(folder)?;
        let mut extracted = 0;
        for member in archive.entries()? {
            let mut member = member?;
            let wanted = |name: &str| SCALA_JARS.iter().any(|jar| name.starts_with(jar));
            let path = member.path()?.into_owned();
            extracted += usize::from(extract_if(wanted, &path, &mut member, folder)?);
            if extracted == SCALA_JARS.len() {
                break;
            }
        }
        Ok(())
    })
}

pub fn install_spark(notes: Notes) -> Result<(), Error> {
    install(&format!("spark-{}", PYSPARK.version), notes, |scratch, folder| {
        let mut archive = tar::Archive::new(GzDecoder::new(PYSPARK.download(scratch, notes)?));
        let package = PathBuf::from(format!("{}-{}", PYSPARK.name, PYSPARK.version));
        for member in archive.entries()? {
            let mut member = member?;
            let path = member.path()?;
            if ["deps", "LICENSE", "NOTICE"].iter().any(|part| path.starts_with(package.join(part))) {
                member.unpack_in(scratch)?;
            }
        }
        let package = scratch.join(package);
        fs::rename(package.join("deps"), folder)?;
        ["LICENSE", "NOTICE"].into_iter().try_for_each(|name| fs::rename(package.join(name), folder.join(name)))
    })
}

pub fn install_jdk(notes: Notes) -> Result<(), Error> {
    install("jdk-21", notes, |_, folder| {
        let client = ["micromamba", "mamba", "conda"].into_iter().find_map(|name| which::which(name).ok());
        let client = client.ok_or_else(|| {
            io::Error::other(
                "it needs micromamba, mamba or conda, none of which needs root. \
                 Or install Java yourself, as with `sudo apt install openjdk-17-jre-headless`",
            )
        })?;
        notes("fetching OpenJDK 21 from conda-forge");
        let arguments = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
        run_client(Command::new(client).args(arguments).arg(folder).arg("openjdk=21"))
    })
}

/// `fill` gets a scratch folder, and makes the toolchain's folder, which then moves into place whole.
fn install(name: &str, notes: Notes, fill: impl FnOnce(&Path, &Path) -> io::Result<()>) -> Result<(), Error> {
    let homeless = || Error::Toolchain("there is no home folder to install into: set RADDLE_TOOLCHAINS".into());
    let toolchains = folders::toolchains().ok_or_else(homeless)?;
    let destination = toolchains.join(name);
    let steps = || {
        let was_there = destination.exists();
        fs::create_dir_all(&toolchains)?;
        let lock = File::create(toolchains.join(format!(".{name}.lock")))?;
        lock.lock()?;
        if !was_there && destination.exists() {
            // Another process installed it while this one waited.
            return Ok(());
        }
        let prefix = format!(".{name}-partial-");
        files_named(&toolchains, &prefix, "").iter().try_for_each(fs::remove_dir_all)?;
        let scratch = tempfile::Builder::new().prefix(&prefix).tempdir_in(&toolchains)?;
        let folder = scratch.path().join(name);
        fill(scratch.path(), &folder)?;
        if destination.exists() {
            fs::rename(&destination, scratch.path().join("damaged"))?;
        }
        fs::rename(folder, &destination)
    };
    steps().map_err(|error| Error::Toolchain(format!("cannot install {}: {error}", destination.display())))?;
    notes(&format!("installed {}", destination.display()));
    Ok(())
}

impl Package {
    /// Pip checks the checksum before it unpacks or runs anything.
    fn download(&self, scratch: &Path, notes: Notes) -> io::Result<File> {
        let Self { name, version, megabytes, sha256 } = self;
        let mut pip = pip()?;
        notes(&format!("fetching {name} {version} ({megabytes} MB) with pip"));
        let (requirements, downloads) = (scratch.join("requirements.txt"), scratch.join("downloads"));
        let hashes = sha256.iter().map(|hash| format!("--hash=sha256:{hash}")).join(" ");
        fs::write(&requirements, format!("{name}=={version} {hashes}\n"))?;
        pip.args(["download", "--quiet", "--no-deps", "--no-cache-dir", "--require-hashes", "--requirement"]);
        // Pip unpacks among the temporary files, where there is often too little room.
        run_client(pip.arg(requirements).arg("--dest").arg(&downloads).env("TMPDIR", scratch))?;
        File::open(files_named(&downloads, "", "").pop().ok_or_else(|| io::Error::other("pip fetched nothing"))?)
    }
}

fn pip() -> io::Result<Command> {
    let spellings: [(&str, &[&str]); 3] = [("python3", &["-m", "pip"]), ("pip3", &[]), ("pip", &[])];
    let command = |(program, arguments): (&str, &[&str])| {
        let mut command = Command::new(program);
        command.args(arguments);
        command
    };
    let found = spellings.into_iter().find(|&spelling| output_of(command(spelling).arg("--version")).is_ok());
    let missing = "it needs Python's pip, which was not found. Install that, as with `sudo apt install python3-pip`";
    found.map(command).ok_or_else(|| io::Error::other(missing))
}

/// The client speaks to the user itself, on standard error.
fn run_client(command: &mut Command) -> io::Result<()> {
    let status = command.stdin(Stdio::null()).stdout(io::stderr()).status()?;
    let failure = || io::Error::other(format!("{} failed ({status})", command.get_program().display()));
    status.success().then_some(()).ok_or_else(failure)
}

/// Copies an archive's member straight into `folder`, if its file name is wanted.
fn extract_if(
    wanted: impl Fn(&str) -> bool,
    path: &Path,
    member: &mut impl io::Read,
    folder: &Path,
) -> io::Result<bool> {
    let Some(name) = path.file_name().filter(|name| name.to_str().is_some_and(&wanted)) else { return Ok(false) };
    io::copy(member, &mut File::create(folder.join(name))?)?;
    Ok(true)
}
