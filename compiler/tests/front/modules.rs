//! Files, imports and signatures.

use raddle_compiler::Sources;
use raddle_value::{ArrayType, ScalarType, Size, Tree};

use crate::{load_files, stage_files};

fn known_result(files: &[(&str, &str)]) -> Result<Option<i128>, String> {
    stage_files(files).map(|program| program.values.integer(program.body.results[0]))
}

#[test]
fn imports_are_relative_and_may_form_a_cycle() {
    let files = [
        ("main.rad", "import \"lib/a.rad\"\nconst ONE = 1\npub fn main() = ten() + HUNDRED"),
        ("lib/a.rad", "import \"../main.rad\"\nimport \"b.rad\"\nfn ten() = 10 * ONE\npub fn main() = 0"),
        ("lib/b.rad", "const HUNDRED = 100"),
    ];
    assert_eq!(known_result(&files), Ok(Some(110)));
}

#[test]
fn a_name_from_two_imports_is_ambiguous() {
    let main = "import \"a.rad\"\nimport \"b.rad\"\npub fn main() = K";
    let result = known_result(&[("main.rad", main), ("a.rad", "const K = 1"), ("b.rad", "const K = 2")]);
    assert!(result.is_err_and(|message| message.contains("two imported files define `K`")));
}

#[test]
fn the_library_keeps_its_own_names() {
    assert_eq!(known_result(&[("main.rad", "fn maximum(a, b) = 0\npub fn main() = clip(1, 5, 9)")]), Ok(Some(5)));
}

#[test]
fn a_file_saved_on_windows_is_the_same() {
    let text = "\u{feff}# Adds.\r\npub fn main() {\r\n    let a = 1 +\r\n        2\r\n    a\r\n}";
    assert_eq!(known_result(&[("main.rad", text)]), Ok(Some(3)));
}

#[test]
fn a_signature_has_its_comment_types_and_defaults() {
    let text = "const D = 3\ntype Row = (at: f32[D], tags: u8[t])\n# Not this.\n\n# One.\n# Two.\n\
        pub fn first(rows: Row[n], static k: i64 = 2 * D) = k";
    let module = load_files(&mut Sources::default(), &[("main.rad", text)]).unwrap();
    let signature = module.signature("first").unwrap();
    assert_eq!((module.entry_names(), signature.doc.as_str()), (vec!["first"], "One.\nTwo."));

    let column = |element, size| Tree::Leaf(ArrayType { element, sizes: vec![Size::Named("n".into()), size] });
    let at = ("at".to_owned(), column(ScalarType::F32, Size::Fixed(3)));
    let tags = ("tags".to_owned(), column(ScalarType::U8, Size::Named("rows.t".into())));
    let [rows, k] = &signature.parameters[..] else { panic!("there are two parameters") };
    assert_eq!(rows.ty, Tree::Table { rank: 1, row: Tree::Record(vec![at, tags]).into() });
    assert_eq!((k.is_static, k.default.as_deref()), (true, Some("2 * D")));
}
