use raddle_value::ScalarType::*;

use crate::{array, assert_refused, outcome, read_file, record, table};

pub fn market(rest: &str) -> String {
    format!("%%MatrixMarket matrix {rest}")
}

#[test]
fn every_kind_of_matrix_market_file_gives_its_matrix() {
    for (rest, printed) in [
        (
            "coordinate real general\n% c\n\n2 3 3\n2 1 1.5\n 1  3\t2\r\n% c\n2 1 1e0",
            "[[0.0, 0.0, 2.0], [2.5, 0.0, 0.0]]",
        ),
        ("Coordinate Pattern Symmetric\n2 2 2\n1 1\n2 1\n", "[[1.0, 1.0], [1.0, 0.0]]"),
        ("coordinate integer skew-symmetric\n2 2 1\n2 1 4\n", "[[0.0, -4.0], [4.0, 0.0]]"),
        ("array real general\n2 3\n1\n2\n3\n4\n5\n6\n", "[[1.0, 3.0, 5.0], [2.0, 4.0, 6.0]]"),
        ("array real symmetric\n2 2\n1\n2\n3\n", "[[1.0, 2.0], [2.0, 3.0]]"),
        ("array real skew-symmetric\n2 2\n7\n", "[[0.0, -7.0], [7.0, 0.0]]"),
    ] {
        assert_eq!(outcome(read_file("m.mtx", market(rest), &array(F32, 2))), printed);
    }
}

#[test]
fn entries_bind_as_compressed_rows_or_as_a_table() {
    let file = market("coordinate integer symmetric\n4 4 3\n3 2 5\n3 1 4\n3 3 1\n");
    let rows = record(&[("indptr", I64), ("indices", I32), ("data", U8), ("shape", I64)]);
    let printed = "(indptr = [0, 1, 2, 5, 5], indices = [2, 2, 0, 1, 2], data = [4, 5, 4, 5, 1], shape = [4, 4])";
    assert_eq!(outcome(read_file("m.mtx", &file, &rows)), printed);
    let edges =
        read_file("m.mtx", market("coordinate real general\n2 2 1\n2 1 .5"), &table(&[("from", I32), ("to", I32)]));
    assert!(edges.as_ref().unwrap().notes[0].contains("`from` is its row"));
    assert_eq!(outcome(edges), "[(from = 1, to = 0)]");
}

#[test]
fn faulty_matrices_name_their_place() {
    for (rest, cause) in [
        ("coordinate complex general\n1 1 0\n", "line 1, column 4"),
        ("coordinate real general\n%\n2 x 0\n", "line 3, column 2"),
        ("coordinate real general\n2 2 2\n1 1 1\n1 3 1\n", "line 4, column 2: 3 is not from 1 to 2"),
        ("coordinate real general\n2 2 1\n0 1 1\n", "line 3, column 1"),
        ("coordinate real general\n2 2 1\n1 1 300\n", "line 3, column 3: 300 is not from 0 to 255"),
        ("coordinate real general\n2 2 1\n1 1\n", "line 3, column 3: ragged"),
        ("coordinate real general\n2 2 9999999999999\n1 1 1\n", "line 2, column 3: the header promises"),
        ("array real general\n9999999999 9999999999\n1\n", "the header promises"),
        ("coordinate real general\n99999999 99999999 0\n", "more memory"),
        ("coordinate real symmetric\n2 3 0\n", "cannot be 2 by 3"),
    ] {
        assert_refused(read_file("m.mtx", market(rest), &array(U8, 2)), cause);
    }
}
