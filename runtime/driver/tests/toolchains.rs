//! Configuration files, and the real compilers run under them.

use std::cell::RefCell;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use raddle_driver::cache::Cache;
use raddle_driver::config::{Config, Language};
use raddle_driver::toolchain::{Arch, ArchSetting, Code, Cxx, Nvrtc};
use raddle_driver::{Error, Options, Target};

const OLD_CPP: &str = include_str!("config/old-cpp.xml");
const OLD_CUDA: &str = include_str!("config/old-cuda.xml");

#[derive(Default)]
struct Listener(RefCell<String>);

impl Listener {
    fn notes(&self) -> impl Fn(&str) {
        |note| *self.0.borrow_mut() += &format!("{note}\n")
    }

    fn load(&self, language: Language, contents: impl AsRef<[u8]>) -> Result<Config, Error> {
        let folder = tempfile::tempdir().expect("a scratch folder");
        let name = ["CPP.xml", "CUDA.xml", "Scala.xml"][language as usize];
        fs::write(folder.path().join(name), contents).expect("a writable folder");
        Config::load(language, &Options { config: Some(folder.path().into()), ..Options::default() }, &self.notes())
    }

    fn cxx(&self, settings: &str, cache: &Cache) -> Result<Cxx, Error> {
        Cxx::find(&self.load(Language::Cpp, format!("<c>{settings}</c>"))?, cache, &self.notes())
    }
}

/// Compiles and runs an `int` expression.
fn evaluate(cxx: &Cxx, expression: &str) -> Result<i32, Error> {
    let source = format!("extern \"C\" int value() {{ try {{ throw {expression}; }} catch (int x) {{ return x; }} }}");
    let library = cxx.load(&cxx.compile(&source)?)?;
    // SAFETY: the source above gives it this type.
    Ok(unsafe { library.get::<extern "C" fn() -> i32>("value") }.expect("the function")())
}

#[test]
fn an_old_cpp_file_works_without_its_unsafe_flags() {
    let listener = Listener::default();
    let config = listener.load(Language::Cpp, OLD_CPP).unwrap();
    assert_eq!((&config.compiler, &config.header_paths), (&None, &vec!["raddle-driver/a&b".to_owned()]));
    assert_eq!(config.link_flags, ["-shared", "-Ofast", "-Wl,-rpath,$ORIGIN"]);
    let cxx = Cxx::find(&config, &Cache::disabled(), &listener.notes()).unwrap();
    assert!(!cxx.defines("__FAST_MATH__"));
    assert_eq!(evaluate(&cxx, "ANSWER + (__cplusplus < 201703)").unwrap(), 42);
    let left_out = |flag| format!("{}: {flag} is left out, because it would break Raddle's guarantees\n", config.file);
    assert_eq!(listener.0.take(), left_out("-ffast-math") + &left_out("-Ofast"));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let load =
        |bytes: &[u8]| Config { file: String::new(), ..Listener::default().load(Language::Cuda, bytes).unwrap() };
    let windows = format!("\u{feff}{}", OLD_CUDA.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = [b"<!-- caf\xe9 -->", OLD_CUDA.as_bytes()].concat();
    for bytes in [windows.as_bytes(), &utf16, &latin1] {
        assert_eq!(load(bytes), load(OLD_CUDA.as_bytes()));
    }
    assert_eq!(load(b"<c><arch/><compiler> </compiler></c>").arch.unwrap(), "auto");
}

#[test]
fn a_broken_file_is_named_with_its_line() {
    for (xml, expected) in [
        ("<c>\n<arch>9.0</arc>\n</c>", ":2: expected `</arch>`"),
        ("<c>\n\n<libs><path>a", ":3: <libs/path> is never closed"),
        ("<c>\n<!-- open\n</c>", ":2: comment not closed"),
        ("<c>\n<arch>&nine;</arch></c>", ":2: "),
        ("<c><arch>8.0</arch>\n<arch>9.0</arch></c>", ":2: <arch> is given twice"),
        ("<c/>\n<arch>9.0</arch>", ":2: <arch> stands outside the root element"),
        ("\n\narch = 9.0", ":3: there is text outside the root element"),
        ("<c><compileFlags>'-w</compileFlags></c>", ":1: <compileFlags> has an unclosed quote"),
        ("", ":1: there is no root element"),
    ] {
        let error = Listener::default().load(Language::Cuda, xml).unwrap_err();
        assert!(error.exit_status() == 3 && error.to_string().contains(&format!("CUDA.xml{expected}")), "{error}");
    }
    let listener = Listener::default();
    listener.load(Language::Scala, "<c>\n<compileflags>-g</compileflags></c>").unwrap();
    assert!(listener.0.take().ends_with("Scala.xml:2: <compileflags> is not a setting, and is ignored\n"));
}

#[test]
fn a_missing_or_broken_compiler_is_named() {
    for (settings, expected) in [
        ("<compiler>/no/such/g++</compiler>", "`/no/such/g++` was not found: correct <compiler> in "),
        ("<compiler>true</compiler>", "true is not g++ or clang++"),
        ("<compileFlags>-march=abacus</compileFlags>", "abacus"),
        ("<libs><library>-lvanished</library></libs>", "-lvanished"),
    ] {
        let error =
            Listener::default().cxx(settings, &Cache::disabled()).and_then(|cxx| evaluate(&cxx, "1")).unwrap_err();
        assert!(error.exit_status() == 3 && error.to_string().contains(expected), "{error}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn march_decides_the_vector_width() {
    for (march, bytes) in [("x86-64", 16), ("haswell", 32), ("skylake-avx512", 64)] {
        let cxx = Listener::default().cxx(&format!("<compileFlags>-march={march}</compileFlags>"), &Cache::disabled());
        assert_eq!(cxx.unwrap().vector_bytes(), bytes);
    }
}

#[test]
fn the_compiler_runs_only_for_what_the_cache_has_not_seen() {
    let folder = tempfile::tempdir().unwrap();
    let (script, log) = (folder.path().join("my cxx"), folder.path().join("log"));
    let install = |comment: &str| {
        let text = format!("#!/bin/sh\n# {comment}\necho >> '{}'\nexec c++ \"$@\"\n", log.display());
        // A file that this process wrote could still be open in another test's child, and then would not run.
        let written =
            std::process::Command::new("sh").args(["-c", "printf %s \"$0\" > \"$1\"", &text]).arg(&script).status();
        assert!(written.unwrap().success());
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    };
    let runs_after = |flags: &str, expression: &str| {
        let settings = format!("<compiler>{}</compiler><compileFlags>{flags}</compileFlags>", script.display());
        let cxx = Listener::default().cxx(&settings, &Cache::within(folder.path())).unwrap();
        assert_eq!(evaluate(&cxx, expression).unwrap().to_string(), expression);
        fs::read(&log).unwrap().len()
    };
    install("one version");
    assert_eq!([runs_after("", "1"), runs_after("", "1"), runs_after("", "2"), runs_after("-O1", "2")], [2, 2, 3, 5]);
    install("another version");
    assert_eq!(runs_after("", "1"), 7);
}

#[test]
fn an_old_cuda_file_compiles_kernels_once_its_arch_is_set_aside() {
    let listener = Listener::default();
    raddle_driver::setup(Target::Cuda, &Options::default(), &|_| {}).unwrap();
    let config = listener.load(Language::Cuda, OLD_CUDA).unwrap();
    let nvrtc = Nvrtc::find(&config, None, &Cache::disabled(), &listener.notes()).unwrap();
    let notes = listener.0.take();
    assert!(notes.contains("--use_fast_math is left out") && notes.contains("--ftz=true is left out"), "{notes}");
    assert!(notes.ends_with("has no use for -O3 -Xcompiler=-fPIC -w\n"), "{notes}");
    let message = ArchSetting::new(&config, Some(&nvrtc), None).for_build().unwrap_err();
    assert!(message.contains("CUDA.xml: <arch> is 2.0,3.0, but CUDA ") && message.contains("right value is auto"));

    let kernel = r#"extern "C" __global__ void divide(float* x) { x[0] = expf(x[1]) / x[2]; }"#;
    assert!(nvrtc.compile(kernel, Code::Cubin(Arch(80))).unwrap().starts_with(b"\x7fELF"));
    let ptx = String::from_utf8(nvrtc.compile(kernel, Code::Ptx(Arch(80))).unwrap()).unwrap();
    assert!(ptx.contains("div.rn.f32") && ptx.ends_with('\0'));
    let error = nvrtc.compile("int x = undeclared;", Code::Cubin(Arch(80))).unwrap_err();
    assert!(error.to_string().contains("kernels.cu(1): error"), "{error}");
}
