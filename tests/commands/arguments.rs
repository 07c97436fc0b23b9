//! What is refused, or answered, before a program is compiled.

use std::fs;
use std::path::Path;

use crate::{Folder, Outcome};

#[test]
fn help_after_a_program_describes_it() {
    insta::assert_snapshot!(Folder::new().raddle("run scale.rad --help").succeeds(), @r"
    Multiplies each row by the weights.

    Usage: raddle run scale.rad x=VALUE w=VALUE [by=VALUE] [OPTIONS]

    Parameters:
      x   f32[n, d]
      w   f32[d]
      by  f32 = 1

    A value is a literal or a file. `raddle run --help` lists the options.
    ");
    assert!(Folder::new().raddle("run --help").succeeds().contains("--no-fallback"));
}

#[test]
fn a_wrong_command_line_has_status_2() {
    let folder = Folder::new();
    for (words, cause) in [
        ("run", "FILE"),
        ("run scale.rad x=x.csv", "no value is given for `w`"),
        ("scale.rad", "raddle run scale.rad"),
        ("run scale.rad --by 2", "`by=VALUE`"),
        ("run scale.rad x.csv", "NAME=VALUE"),
        ("run scale.rad x=x.csv w=[1,2] bye=2", "no parameter named `bye`"),
        ("run scale.rad x=x.csv w=[1,2] w=[3,4]", "given twice"),
        ("run scale.rad x=x.csv w=[1,2] d=2", "`d` is a size"),
        ("run scale.rad x=x.csv w=[1,two]", "\"two\" is not a number"),
        ("run scale.rad x=- w=-", "standard input"),
        ("run scale.rad --entry other", "no entry point named `other`"),
        ("run scale.rad --target tpu", "possible values"),
        ("run scale.rad --cpp --cuda", "cannot be used with"),
        ("run scale.rad --threads 0", "--threads"),
        ("run scale.rad x=absent.csv w=[1,2] --out y.xls", "y.xls: writing this format is not supported"),
        ("run scale.rad x=absent.csv w=[1,2] --out absent/y.npy", "folder does not exist"),
        ("explain scale.rad d=-1", "`d` is a size"),
        ("build scale.rad --out built", "--target"),
        ("setup cpp", "possible values: cuda, scala"),
    ] {
        folder.raddle(words).fails(2, &[cause]);
    }
}

#[test]
fn faulty_data_has_status_1() {
    let folder = Folder::new().with("bad.csv", "1,2\n3,x\n");
    for (words, cause) in [
        ("run absent.rad", "absent.rad: No such file"),
        ("run scale.rad x=absent.csv w=[1,2]", "absent.csv: No such file"),
        ("run scale.rad x=bad.csv w=[1,2]", "bad.csv, line 2, column 2"),
        ("run scale.rad x=x.csv w=[1,2,3]", "size `d` is 3 in `w`, of shape [3], but 2 in `x`"),
        ("explain scale.rad x=x.csv d=3", "size `d` is 3 in `d=3`, but 2 in `x`"),
    ] {
        folder.raddle(words).fails(1, &[cause]);
    }
}

#[test]
fn bad_source_is_shown_with_its_place() {
    Folder::new()
        .with("bad.rad", "pub fn main() =\n    1 + * 2\n")
        .raddle("check bad.rad")
        .fails(1, &["bad.rad:2", "^"]);
}

#[test]
fn a_static_parameter_is_checked_with_its_value() {
    let folder = Folder::new().with("axis.rad", "pub fn main(x: f32[n], static axis: i64) = sum(x, axis = axis)");
    folder.raddle("check axis.rad").fails(0, &["only parsed", "axis=VALUE"]);
    assert_eq!(folder.raddle("check axis.rad axis=0").fails(0, &[]), "");
    folder.raddle("check axis.rad axis=1").fails(1, &["axis.rad:1", "no such axis"]);
}

#[test]
fn a_format_that_cannot_hold_the_result_is_refused_before_the_run() {
    let folder = Folder::new().with("pair.rad", "pub fn main() { print(0); (1, zeros(f32, 1, 1, 1)) }");
    folder.raddle("run pair.rad --target interp --out y.npy").fails(1, &["y.npy", "one array"]);
    folder.raddle("run pair.rad --target interp --out y.csv").fails(1, &["y.csv", "two axes"]);
}

#[test]
fn the_command_at_the_top_of_each_app_fits_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let apps = fs::read_dir(root.join("apps")).expect("the apps' folder").flatten().filter(|app| app.path().is_file());
    let sources = apps.map(|app| fs::read_to_string(app.path()).expect("an app is text"));
    for source in sources.filter(|source| source.contains("pub fn")) {
        let words = source.lines().next().and_then(|line| line.strip_prefix("# raddle run ")).expect(&source);
        Folder::new().raddle(&format!("check {words}")).current_dir(&root).succeeds();
    }
}
