use std::fs;
use std::os::unix::fs::PermissionsExt;

use raddle_data::{Output, read_value};
use raddle_value::ScalarType::*;
use raddle_value::{Tree, print_form};

use crate::{array, outcome, record, table, value};

#[test]
fn results_read_back_exactly() {
    let folder = tempfile::tempdir().unwrap();
    let rows = table(&[("name", Str), ("size", F64), ("ok", Bool)]);
    for (literal, ty, extensions) in [
        (
            "[[0.1, -8.742278e-8], [nan, inf]]",
            array(F32, 2),
            &["npy", "npz", "csv", "tsv.gz", "npy.gz", "parquet", "arrow", "arff", "mtx"][..],
        ),
        (
            "[('# é, \"b\"', 0.30000000000000004, true), ('', 1e300, false)]",
            rows,
            &["npz", "csv", "tbl", "parquet", "arrow", "arff"],
        ),
        ("([1], [2])", Tree::Tuple(vec![array(U64, 1), array(I32, 1)]), &["npz", "csv", "parquet"]),
        ("[[[1, 2]], [[3, 4]]]", array(U8, 3), &["parquet", "arrow"]),
        ("[[[1, 2, 3]], [[3, 4, 255]]]", array(F32, 3), &["png", "tif"]),
        ("([0, 0, 2], [0, 2], [1.5, 3])", record(&[("indptr", I64), ("indices", I32), ("data", F64)]), &["mtx"]),
        ("[]", array(I64, 1), &["npy", "npz", "csv", "parquet", "arrow"]),
    ] {
        for extension in extensions {
            let (path, value) = (folder.path().join("out").with_extension(extension), value(literal, &ty));
            Output::new(&path).unwrap().write(&value).unwrap();
            assert_eq!(outcome(read_value("x", path.to_str().unwrap(), &ty, 1)), print_form(&value), "{extension}");
        }
    }
}

#[test]
fn text_does_not_become_a_formula() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.csv");
    Output::new(&path).unwrap().write(&value("[=1+2, @a, -3, b]", &array(Str, 1))).unwrap();
    assert_eq!(fs::read_to_string(path).unwrap(), "'=1+2\n'@a\n-3\nb\n");
}

#[test]
fn a_file_is_replaced_whole_with_its_permissions_or_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    let (path, plain) = (folder.path().join("out.csv"), folder.path().join("plain"));
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let output = Output::new(&path).unwrap();
    output.write(&value("[1]", &array(I64, 1))).unwrap();
    fs::write(&plain, "").unwrap();
    assert_eq!(mode(&path), mode(&plain));

    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    output.write(&value("[2]", &array(I64, 1))).unwrap();
    let uneven = value("([1], [2, 3])", &Tree::Tuple(vec![array(I64, 1), array(I64, 1)]));
    assert!(output.write(&uneven).unwrap_err().to_string().contains("one table"));
    assert_eq!((fs::read_to_string(&path).unwrap(), mode(&path)), ("2\n".into(), 0o640));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

#[test]
fn a_bad_destination_is_refused_at_once() {
    let folder = tempfile::tempdir().unwrap();
    for (name, cause) in [("out.xls", "not supported"), ("absent/out.npy", "folder does not exist")] {
        assert!(Output::new(&folder.path().join(name)).err().unwrap().to_string().contains(cause));
    }
}
