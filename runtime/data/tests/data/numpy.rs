use std::io::{Cursor, Write};

use raddle_data::Sizes;
use raddle_value::ScalarType::*;
use raddle_value::{Array, Tree};
use zip::write::SimpleFileOptions;

use crate::{array, assert_refused, outcome, read_file, record, table, written};

fn npy(dtype: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {dtype}, 'fortran_order': {fortran_order}, 'shape': ({shape}), }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes(), data].concat()
}

fn pair(dtype: &str, data: &[u8]) -> Vec<u8> {
    npy(&format!("'{dtype}'"), "False", "2,", data)
}

fn npz(entries: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, entry) in entries {
        zip.start_file(format!("{name}.npy"), SimpleFileOptions::default()).expect("a new entry");
        zip.write_all(entry).expect("room in memory");
    }
    zip.finish().expect("room in memory").into_inner()
}

#[test]
fn dtypes_convert_to_the_declared_type() {
    for (file, element, printed) in [
        (pair("<f4", &[0, 0, 0xc0, 0x3f, 0, 0, 0, 0xc0]), F32, "[1.5, -2.0]"),
        (pair(">f4", &[0x3f, 0xc0, 0, 0, 0xc0, 0, 0, 0]), F64, "[1.5, -2.0]"),
        (pair("<f2", &[0, 0xbe, 1, 0]), F32, "[-1.5, 5.9604645e-08]"),
        (pair(">i2", &[0xff, 0xfe, 1, 0]), I64, "[-2, 256]"),
        (pair("|b1", &[0, 2]), Bool, "[false, true]"),
        (pair("|S2", b"b\0ac"), Str, "[b, ac]"),
        (pair("<U1", &[0xe9, 0, 0, 0, 0, 0, 0, 0]), Str, "[é, ]"),
        (pair("<M8[s]", &[86_400i64, -172_800].map(i64::to_le_bytes).concat()), I32, "[1, -2]"),
    ] {
        assert_eq!(outcome(read_file("a.npy", file, &array(element, 1))), printed);
    }
}

#[test]
fn column_major_arrays_and_named_fields_are_rearranged() {
    let file = npy("'|u1'", "True", "2, 3", &[1, 4, 2, 5, 3, 6]);
    assert_eq!(outcome(read_file("a.npy", file, &array(U8, 2))), "[[1, 2, 3], [4, 5, 6]]");
    let file = npy("[('b', '<i2'), ('a', '|u1')]", "False", "2,", &[1, 0, 2, 3, 0, 4]);
    assert_eq!(outcome(read_file("a.npy", file, &table(&[("a", U8), ("b", I32)]))), "[(a = 2, b = 1), (a = 4, b = 3)]");
}

#[test]
fn faulty_arrays_name_their_cause() {
    for (file, cause) in [
        (pair("<i2", &[1, 0, 44, 1]), "at index [1]: u8 cannot hold 300"),
        (pair("<f2", &[0, 0x3e, 0, 0]), "u8 cannot hold 1.5"),
        (npy("'|u1'", "False", "1000000000000000,", &[1]), "cut short"),
        (npy("'<f8'", "False", "18446744073709551615,", &[]), "damaged"),
        (npy("'|u1'", "False", "99999999999, 99999999999", &[1]), "rank 2"),
        (pair("<c8", &[0; 16]), "does not convert"),
        (pair("|O", &[]), "pickled"),
        (b"1,2\n".to_vec(), "not a whole .npy file"),
    ] {
        assert_refused(read_file("a.npz", npz(&[("a", file.clone())]), &array(U8, 1)), cause);
        assert_refused(read_file("a.npy", file, &array(U8, 1)), cause);
    }
}

#[test]
fn archives_bind_by_name() {
    let entries = [("x", pair("|u1", &[1, 2])), ("y", pair("|u1", &[3, 4])), ("z", npy("'|u1'", "False", "1,", &[5]))];
    let read = |ty: &_| read_file("a.npz", npz(&entries), ty);
    assert_eq!(outcome(read(&table(&[("y", F32), ("x", U8)]))), "[(y = 3.0, x = 1), (y = 4.0, x = 2)]");
    assert_eq!(outcome(read(&array(U8, 1))), "[1, 2]");
    assert_refused(read(&table(&[("w", U8)])), "nothing is named `w`");

    let uneven = table(&[("x", U8), ("z", U8)]);
    let fault = Sizes::default().check("t", &uneven, &read(&uneven).unwrap().value).unwrap_err();
    assert!(fault.to_string().contains("differ in length"));
}

/// A matrix of 2 by 3 as SciPy saves it.
pub fn scipy(layout: &str, parts: &[(&str, &str, &[i8])]) -> Vec<u8> {
    let mut entries = vec![("format", npy("'|S3'", "False", "", layout.as_bytes())), ("shape", pair("|u1", &[2, 3]))];
    entries.extend(
        parts.iter().map(|&(name, shape, data)| (name, npy("'|i1'", "False", shape, bytemuck::cast_slice(data)))),
    );
    npz(&entries)
}

#[test]
fn every_sparse_layout_binds_as_compressed_rows() {
    let rows = record(&[("indptr", I64), ("indices", I32), ("data", F32)]);
    for file in [
        scipy("csr", &[("indptr", "3,", &[0, 2, 3]), ("indices", "3,", &[0, 2, 1]), ("data", "3,", &[5, 6, 7])]),
        scipy("csc", &[("indptr", "4,", &[0, 1, 2, 3]), ("indices", "3,", &[0, 1, 0]), ("data", "3,", &[5, 7, 6])]),
        scipy("bsr", &[("indptr", "3,", &[0, 2, 3]), ("indices", "3,", &[2, 0, 1]), ("data", "3, 1, 1", &[6, 5, 7])]),
        scipy("coo", &[("row", "4,", &[1, 0, 0, 1]), ("col", "4,", &[1, 2, 0, 1]), ("data", "4,", &[3, 6, 5, 4])]),
        scipy("dia", &[("offsets", "2,", &[2, 0]), ("data", "2, 3", &[9, 9, 6, 5, 7, 9])]),
    ] {
        let printed = "(indptr = [0, 2, 3], indices = [0, 2, 1], data = [5.0, 6.0, 7.0])";
        assert_eq!(outcome(read_file("a.npz", &file, &rows)), printed);
        assert_eq!(outcome(read_file("a.npz", &file, &array(U8, 2))), "[[5, 0, 6], [0, 7, 0]]");
    }
    let outside = scipy("coo", &[("row", "1,", &[2]), ("col", "1,", &[0]), ("data", "1,", &[1])]);
    assert_refused(read_file("a.npz", outside, &rows), "`row` and the matrix's shape do not agree");
}

#[test]
fn a_wide_column_major_matrix_is_turned() {
    let (height, width) = (70, 7);
    let cells: Vec<i32> = (0..height * width).map(|at| at % height * width + at / height).collect();
    let file = npy("'<i4'", "True", "70, 7", bytemuck::cast_slice(&cells));
    let value = read_file("a.npy", &file, &array(I64, 2)).unwrap().value;
    assert!(value.leaves()[0].scalars().map(|cell| cell.word()).eq(0..490));
    assert_refused(read_file("a.npy", file, &array(U8, 2)), "at index [37, 0]: u8 cannot hold 259");
}

#[test]
fn threads_share_a_stored_entry_and_its_checksum() {
    let bytes = (0..=250).collect::<Vec<u8>>().repeat(40_000);
    let value = Tree::Leaf(Array::new(U8, vec![bytes.len()], bytes.clone()));
    let mut file = written("a.npz", &value).unwrap();
    assert!(read_file("a.npz", &file, &array(U8, 1)).unwrap().value.leaves()[0].bytes() == bytes);
    file[9_000_000] ^= 1;
    assert_refused(read_file("a.npz", file, &array(U8, 1)), "checksum");
}
