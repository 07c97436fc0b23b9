//! Built libraries, called from the C programs in `tests/library`, which check the answers themselves.

use std::ffi::OsString;
use std::fs;

use assert_cmd::Command;

use crate::{Folder, Outcome, assert_contains, shim};

fn folder() -> Folder {
    let files = [
        ("sort.rad", include_str!("../../apps/sort.rad")),
        ("odd-ones.rad", include_str!("../library/odd-ones.rad")),
        ("check.h", include_str!("../library/check.h")),
        ("host.c", include_str!("../library/host.c")),
        ("device.c", include_str!("../library/device.c")),
        ("triple.c", "long triple(long x) { return 3 * x; }"),
    ];
    files.into_iter().fold(Folder::new(), |folder, (name, text)| folder.with(name, text))
}

fn tool(folder: &Folder, words: &str) -> Command {
    let mut words = words.split_whitespace();
    let mut command = Command::new(words.next().expect("a program"));
    command.args(words).current_dir(folder.path(""));
    command
}

const STRICT_C: &str = "gcc -std=c99 -Wall -Wextra -Wpedantic -Werror";

/// Builds `host`, and leaves nothing of Raddle's but two output folders, which it has moved.
fn build_host_caller(folder: &Folder) {
    tool(folder, "gcc -shared -fPIC triple.c -o libtriple.so").succeeds();
    folder.raddle("build sort.rad --cpp --out first").succeeds();
    folder.raddle("build odd-ones.rad d=2 times=3 --cpp --out second").succeeds();
    tool(
        folder,
        &format!("{STRICT_C} host.c -Ifirst -Isecond -Lfirst -Lsecond -lsort -lodd-ones -pthread -lm -o host"),
    )
    .succeeds();
    fs::remove_file(folder.path("libtriple.so")).expect("the extern library");
    for name in ["first", "second"] {
        fs::rename(folder.path(name), folder.path(&format!("moved {name}"))).expect("a move");
    }
}

fn run_bare(mut command: Command) -> String {
    let done = command.env_clear().env("LD_LIBRARY_PATH", "moved first:moved second").assert().success().stderr("");
    String::from_utf8_lossy(&done.get_output().stdout).into()
}

#[test]
fn two_moved_libraries_serve_a_c_program() {
    let folder = folder();
    build_host_caller(&folder);
    assert_contains(&run_bare(tool(&folder, "./host")), &["cpp ", "since the library was built for the CPU"]);

    let runtimes =
        ["moved first", "moved second"].into_iter().flat_map(|name| fs::read_dir(folder.path(name)).unwrap());
    for runtime in runtimes.flatten().filter(|file| file.file_name().to_string_lossy().starts_with("libraddle-")) {
        fs::remove_file(runtime.path()).unwrap();
    }
    tool(&folder, "./host")
        .env("LD_LIBRARY_PATH", "moved first:moved second")
        .fails(1, &["libraddle-", "No such file"]);
}

#[test]
#[ignore = "needs qemu-user, on x86-64"]
fn a_library_runs_on_older_processors() {
    let folder = folder();
    build_host_caller(&folder);
    for (processor, variant) in [("max,-avx512f", "cpp x86-64-v3,"), ("core2duo", "cpp x86-64,")] {
        assert_contains(
            &run_bare(tool(&folder, &format!("/usr/bin/qemu-x86_64 -cpu {processor} ./host alone"))),
            &[variant],
        );
    }
}

#[test]
fn a_cuda_library_takes_device_pointers_and_does_without_a_gpu() {
    let (folder, gpu) = (folder(), shim::environment(1).unwrap());
    folder.raddle("build sort.rad --cuda --out out").envs(gpu.clone()).succeeds();
    let home = &gpu.iter().find(|(name, _)| *name == "CUDA_HOME").unwrap().1;
    let link = format!("{STRICT_C} device.c -Iout -Lout -Wl,-rpath,$ORIGIN/out -lsort -lcuda -o device");
    tool(&folder, &link).arg("-L").arg(home).succeeds();
    let run = |mode: &str, more: &[(&str, &str)]| {
        let more = more.iter().map(|&(name, value)| (name, OsString::from(value)));
        tool(&folder, &format!("./device {mode}")).envs(gpu.clone()).envs(more).succeeds()
    };
    assert_eq!(run("device", &[]), "cuda sm_90\n");
    assert_contains(&run("host", &[("CUDA_VISIBLE_DEVICES", "")]), &["cpp ", "hides every GPU"]);
    assert_contains(&run("host", &[("SHIM_ARCH", "80")]), &["cpp ", "no code for this Shim: build it with 8.0"]);
    assert_contains(
        &run("host", &[("SHIM_MEMORY", "20000")]),
        &["warning: out of GPU memory", "Going on with the CPU"],
    );
}

#[test]
fn every_class_of_sizes_gives_the_right_answer() {
    let folder = Folder::new().with("sizes.rad", include_str!("../library/sizes.rad"));
    // One processor keeps the build short.
    let folder = folder.with("config/CPP.xml", "<cpp><compileFlags> -march=native </compileFlags></cpp>");
    let folder = folder.with("sizes.c", include_str!("../library/sizes.c"));
    assert_contains(&folder.raddle("build sizes.rad --cpp --config config --out out").succeeds(), &["width-3.count"]);
    tool(&folder, &format!("{STRICT_C} -O1 sizes.c -Iout -Lout -Wl,-rpath,$ORIGIN/out -lsizes -o sizes")).succeeds();
    assert_contains(&tool(&folder, "./sizes").succeeds(), &["cpp as-configured"]);
}

#[test]
fn a_library_counts_bits() {
    let program = "pub fn main(narrow: i32[n], wide: u64[n]) = (popcount(narrow), popcount(wide))";
    let folder = Folder::new().with("bits.rad", program).with("bits.c", include_str!("../library/bits.c"));
    folder.raddle("build bits.rad --cpp --out out").succeeds();
    tool(&folder, &format!("{STRICT_C} bits.c -Iout -Lout -Wl,-rpath,$ORIGIN/out -lbits -o bits")).succeeds();
    tool(&folder, "./bits").succeeds();
}

#[test]
fn an_entry_point_may_have_the_name_of_one_of_the_librarys_functions() {
    let folder = Folder::new().with("fit.rad", "pub fn error(x: f64) = x * x");
    folder.raddle("build fit.rad --cpp --out out").succeeds();
    assert_contains(&folder.read("out/fit.h"), &["int fit_error_2(", "const char* fit_error(void)"]);
}

#[test]
fn build_writes_sources_and_a_cubin_for_each_arch() {
    let folder = Folder::new().with("config/CUDA.xml", "<cuda><arch> 8.0, sm_90 </arch></cuda>");
    folder.raddle("setup cuda").succeeds();
    let listing = folder.without_gpu("build scale.rad d=3 --cuda --no-fallback --config config --out out").succeeds();
    assert_contains(&listing, &["out/scale.h", "out/scale.pc", "out/scaleConfig.cmake"]);
    assert!(!listing.contains("x86-64"), "{listing}");
    for name in ["libscale.so", "scale.sm_80.cubin", "scale.sm_90.cubin"] {
        assert!(fs::read(folder.path("out").join(name)).unwrap().starts_with(b"\x7fELF"), "{name}");
    }
    assert_contains(&folder.read("out/scale.cpp"), &["raddle_main", "scale.rad:2"]);
    assert_contains(&folder.read("out/scale.cu"), &["__global__"]);
    assert_contains(&folder.read("out/scale.h"), &["Multiplies each row", "x has the shape [n, d]", "d must be 3"]);
}
