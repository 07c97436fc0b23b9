//! What is refused, or answered, before a program is compiled.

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
        ("run scale.rad x=x.csv w=[1,2,3]", "size `d` is 2 in `x`, of shape [2, 2], but 3 in `w`"),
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
