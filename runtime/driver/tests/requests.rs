//! What the driver refuses before it compiles anything.

use std::path::Path;

use raddle_driver::{Error, Options, Request, Source};
use raddle_value::{Array, ScalarType, Tree, Value};

fn zeros(element: ScalarType, shape: &[usize]) -> Option<Value> {
    Some(Tree::Leaf(Array::new(element, shape.into(), vec![0_u32; shape.iter().product()])))
}

fn check(text: &str, entry: Option<&str>, arguments: &[Option<Value>]) -> Result<(), Error> {
    let source = &Source::from_text(Path::new("test.rad"), text.into())?;
    let (entry, options) = (&source.entry(entry)?, &Options::default());
    Request { source, entry, arguments, sizes: &[], options, notes: &|_| {} }.check()
}

#[test]
fn arguments_must_fit_what_staging_assumed() {
    use ScalarType::{F32, I32};
    let program = "pub fn f(a: f32[n, 3], b: f32[n]) = b";
    check(program, None, &[zeros(F32, &[5, 3]), zeros(F32, &[5])]).unwrap();
    for (arguments, culprit) in [
        ([zeros(F32, &[5, 3]), zeros(F32, &[4])], "`b`"),
        ([zeros(F32, &[5, 2]), zeros(F32, &[5])], "`a`"),
        ([zeros(F32, &[15]), None], "`a`"),
        ([None, zeros(I32, &[5])], "`b`"),
        ([None, Some(Tree::Tuple(Vec::new()))], "`b`"),
    ] {
        let error = check(program, None, &arguments).unwrap_err();
        assert!(error.exit_status() == 1 && error.to_string().contains(culprit), "{error}");
    }
}

#[test]
fn a_wrong_entry_is_a_wrong_command_and_a_wrong_program_is_a_fault() {
    let status = |text, entry| check(text, entry, &[]).err().map(|error| error.exit_status());
    assert_eq!(status("pub fn a() = 1\npub fn main() = 2", None), None);
    assert_eq!(status("pub fn a() = 1\npub fn b() = 2", None), Some(2));
    assert_eq!(status("pub fn a() = 1", Some("b")), Some(2));
    assert_eq!(status("fn a() = 1", None), Some(1));
    assert_eq!(status("pub fn a() = b", None), Some(1));
}
