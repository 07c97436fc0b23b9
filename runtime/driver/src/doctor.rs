//! `doctor`, which tries each target's toolchain, and `setup`, which fetches what one lacks.

use std::cell::RefCell;

use raddle_host::{Cuda, GpuInfo};

use crate::cache::Cache;
use crate::config::{Config, Language};
use crate::toolchain::{self, Arch, ArchSetting, Code, Cxx, Java, Nvrtc, Scalac, Spark};
use crate::{Error, Notes, Options, Target};

pub struct Health {
    pub target: Target,
    pub works: bool,
    /// What was found, with versions, and what was not.
    pub details: Vec<String>,
    /// The command that mends the target.
    pub remedy: Option<String>,
}

/// Tries each target's toolchain afresh, whatever the cache holds.
pub fn doctor(options: &Options) -> Vec<Health> {
    let cpp = examine(Target::Cpp, options, examine_cpp);
    let mut cuda = examine(Target::Cuda, options, examine_cuda);
    if cuda.works && !cpp.works {
        cuda.details.push("its host code needs the cpp target".into());
        (cuda.works, cuda.remedy) = (false, cpp.remedy.clone());
    }
    let scala = examine(Target::Scala, options, examine_scala);
    let spark = examine(Target::Spark, options, examine_spark);
    let interp = Health { target: Target::Interp, works: true, details: vec!["built in".into()], remedy: None };
    vec![cpp, cuda, scala, spark, interp]
}

/// Installs what `target` lacks into the user's cache, telling `notes` of each step.
pub fn setup(target: Target, options: &Options, notes: Notes) -> Result<(), Error> {
    let cache = Cache::open();
    match target {
        Target::Cuda => {
            let (config, gpu) = (Config::load(Language::Cuda, options, notes)?, GpuInfo::find().ok());
            let find = || Nvrtc::find(&config, gpu.as_ref(), &cache, notes);
            let nvrtc = find_or_install(find, || toolchain::install_nvrtc(gpu.as_ref(), notes))?;
            notes(&format!("using {}", nvrtc.describe()));
        }
        Target::Scala => {
            let config = Config::load(Language::Scala, options, notes)?;
            let java = find_or_install(|| Java::find(&cache), || toolchain::install_jdk(notes))?;
            let scalac = find_or_install(|| Scalac::find(&config), || toolchain::install_scala(notes))?;
            notes(&format!("using {} and {}", java.describe(), scalac.describe()));
        }
        Target::Spark => {
            let java = find_or_install(|| Java::find(&cache), || toolchain::install_jdk(notes))?;
            let spark = find_or_install(Spark::find, || toolchain::install_spark(notes))?;
            notes(&format!("using {} and {}", java.describe(), spark.describe()));
        }
        Target::Cpp => return Err(Error::Usage(format!("setup has nothing for cpp: {}", Cxx::REMEDY))),
        Target::Auto | Target::Interp => return Err(Error::Usage("setup takes cuda, scala or spark".into())),
    }
    Ok(())
}

fn find_or_install<T>(
    find: impl Fn() -> Result<T, Error>,
    install: impl FnOnce() -> Result<(), Error>,
) -> Result<T, Error> {
    find().or_else(|_| install().and_then(|()| find()))
}

/// What is wrong, and what mends it.
type Ailment = (String, String);

fn examine(target: Target, options: &Options, test: fn(&Options, Notes) -> Result<(), Ailment>) -> Health {
    let details = RefCell::new(Vec::new());
    let (problem, remedy) = test(options, &|detail| details.borrow_mut().push(detail.to_owned())).err().unzip();
    Health { target, works: problem.is_none(), details: details.take().into_iter().chain(problem).collect(), remedy }
}

fn mended_by<E: ToString>(remedy: &str) -> impl Fn(E) -> Ailment {
    move |error| (error.to_string(), remedy.to_owned())
}

fn config(language: Language, options: &Options, notes: Notes) -> Result<Config, Ailment> {
    Config::load(language, options, notes).map_err(mended_by("correct the configuration"))
}

fn examine_cpp(options: &Options, notes: Notes) -> Result<(), Ailment> {
    let config = config(Language::Cpp, options, notes)?;
    let cxx = Cxx::find(&config, &Cache::disabled(), notes).map_err(mended_by(Cxx::REMEDY))?;
    notes(&format!("{}, with {}-bit vectors, set by {}", cxx.describe(), 8 * cxx.vector_bytes(), config.file));
    let probe = r#"extern "C" int probe(int x) { try { throw x; } catch (int y) { return y; } }"#;
    let loaded = cxx.compile(probe).and_then(|library| cxx.load(&library));
    loaded.map(drop).map_err(mended_by(&format!("correct the flags in CPP.xml, or {}", Cxx::REMEDY)))
}

fn examine_cuda(options: &Options, notes: Notes) -> Result<(), Ailment> {
    const DRIVER: &str = "install an NVIDIA GPU and its driver, until `nvidia-smi` lists it";
    let (config, found) = (config(Language::Cuda, options, notes)?, GpuInfo::find());
    match &found {
        Ok(GpuInfo { name, arch, memory, driver: (major, minor), .. }) => {
            notes(&format!(
                "{name}, arch {}, {} MiB; the driver supports CUDA {major}.{minor}",
                Arch(*arch),
                memory >> 20
            ));
        }
        Err(why) => notes(&format!("no GPU: {why}")),
    }
    let gpu = found.as_ref().ok();
    let nvrtc = Nvrtc::find(&config, gpu, &Cache::disabled(), notes).map_err(mended_by(Nvrtc::REMEDY))?;
    notes(&nvrtc.describe());
    let setting = ArchSetting::new(&config, Some(&nvrtc), gpu);
    let arch = setting.for_build().map_err(mended_by(&format!("set <arch> to auto in {}", config.file)))?;
    let arch = gpu.map(|gpu| Arch(gpu.arch)).or(arch.first().copied()).unwrap_or(Arch(80));
    let image = nvrtc.compile(r#"extern "C" __global__ void probe() {}"#, Code::Cubin(arch));
    let image = image.map_err(mended_by("correct the flags in CUDA.xml, or reinstall the CUDA toolkit"))?;
    let gpu = gpu.ok_or("`build` works, and `run` uses the CPU").map_err(mended_by(DRIVER))?;
    // SAFETY: NVRTC made the image.
    Cuda::open(gpu)
        .and_then(|cuda| unsafe { cuda.load(image.as_ptr(), &[("probe".into(), 0)]) })
        .map(drop)
        .map_err(mended_by(DRIVER))
}

fn examine_scala(options: &Options, notes: Notes) -> Result<(), Ailment> {
    let config = config(Language::Scala, options, notes)?;
    let java = Java::find(&Cache::disabled()).map(|java| notes(&java.describe()));
    let scalac = Scalac::find(&config).map(|scalac| notes(&scalac.describe()));
    java.and(scalac).map_err(mended_by("raddle setup scala"))
}

fn examine_spark(_: &Options, notes: Notes) -> Result<(), Ailment> {
    let java = Java::find_for("spark", &Cache::disabled()).map(|java| notes(&java.describe()));
    java.and(Spark::find().map(|spark| notes(&spark.describe()))).map_err(mended_by("raddle setup spark"))
}
