//! Broken configuration and missing tools.

use crate::{Folder, Outcome};

const NO_COMPILER: &str = "<cpp><compiler> absent-g++ </compiler></cpp>";
const RUN: &str = "run scale.rad x=x.csv w=[1,2] --config config";

#[test]
fn broken_xml_has_status_3() {
    let folder = Folder::new().with("config/CPP.xml", "<cpp>\n<compiler>g++</linker>\n</cpp>");
    folder.raddle(RUN).arg("--cpp").fails(3, &["CPP.xml", "2"]);
}

#[test]
fn a_missing_compiler_has_status_3() {
    Folder::new().with("config/CPP.xml", NO_COMPILER).raddle(RUN).arg("--cpp").fails(3, &["absent-g++"]);
}

#[test]
fn doctor_names_a_missing_compiler() {
    let report = Folder::new().with("config/CPP.xml", NO_COMPILER).raddle("doctor --config config").succeeds();
    assert!(report.contains("cpp     does not work") && report.contains("absent-g++"), "{report}");
}

#[test]
fn with_no_fallback_a_missing_gpu_has_status_3() {
    Folder::new().without_gpu("run scale.rad x=x.csv w=[1,2] --cuda --no-fallback").fails(3, &["no usable GPU"]);
}

#[test]
fn a_dropped_arch_is_a_note_for_run_and_an_error_for_build() {
    let folder = Folder::new().with("config/CUDA.xml", "<delite><arch> 3.0 </arch></delite>");
    let message =
        ["config/CUDA.xml: <arch> is 3.0", "has dropped 3.0", "the right value is 9.0 for this Shim, or auto"];
    assert_eq!(folder.on_shim(RUN).succeeds_noting(&message), "[[1. 4.]\n [3. 8.]]\n");
    folder.without_gpu(RUN).arg("--cuda").succeeds_noting(&[message[0], "the right value is auto", "on the CPU"]);

    let build = "build scale.rad --cuda --config config --out built";
    folder.raddle(build).envs(crate::shim::environment(1).unwrap()).fails(3, &message);
    folder.without_gpu(build).fails(3, &message[..2]);
    assert!(!folder.path("built").exists());
}
