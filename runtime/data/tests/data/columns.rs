//! Arrow data in memory, and Parquet.

use std::sync::Arc;

use arrow_array::types::{Float32Type, Int8Type};
use arrow_array::*;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use raddle_data::{Binding, Hints, from_arrays, from_batches, read_value};
use raddle_value::ScalarType::{self, *};

use crate::{array, assert_refused, outcome, read_file, table};

fn batch(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter(columns).expect("columns of one length")
}

fn parquet(batch: &RecordBatch, group_rows: usize) -> Vec<u8> {
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows)).build();
    let mut writer =
        ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).expect("a schema that Parquet has");
    writer.write(batch).expect("room in memory");
    writer.into_inner().expect("room in memory")
}

fn decimals(digits: [i128; 2], precision: u8, scale: i8) -> ArrayRef {
    Arc::new(Decimal128Array::from(digits.to_vec()).with_precision_and_scale(precision, scale).expect("a decimal type"))
}

#[test]
fn columns_convert_alike_in_memory_and_from_parquet() {
    let cases: Vec<(ArrayRef, ScalarType, &str)> = vec![
        (Arc::new(Int16Array::from(vec![-3, 7])), F32, "[-3.0, 7.0]"),
        (Arc::new(Int64Array::from(vec![Some(1), None])), F64, "[1.0, nan]"),
        (Arc::new(Int64Array::from(vec![Some(1), None])), I64, "row 2, column `x`: the value is missing"),
        (Arc::new(Int64Array::from(vec![1, 300])), U8, "row 2, column `x`: u8 cannot hold 300"),
        (Arc::new(Float64Array::from(vec![2.0, 1.5])), I32, "row 2, column `x`: i32 cannot hold 1.5"),
        (Arc::new(Float64Array::from(vec![1e300, 0.0])), F32, "f32 cannot hold"),
        (Arc::new(BooleanArray::from(vec![true, false])), Bool, "[true, false]"),
        (decimals([7, -1234567], 9, 2), F64, "[0.07, -12345.67]"),
        (decimals([1700, -300], 15, 2), I32, "[17, -3]"),
        (decimals([9007199254740993, 1], 18, 0), I64, "[9007199254740993, 1]"),
        (decimals([10i128.pow(30) / 3, 1], 38, 30), F64, "[0.3333333333333333, 1e-30]"),
        (Arc::new(Date32Array::from(vec![-1, 10471])), I32, "[-1, 10471]"),
        (Arc::new(TimestampMillisecondArray::from(vec![86_400_000, 0])), I32, "[1, 0]"),
        (Arc::new(TimestampMillisecondArray::from(vec![0, 5])), I32, "row 2, column `x`: the date has a time of day"),
        (Arc::new(StringArray::from(vec![Some("b"), None])), Str, "[b, ]"),
        (Arc::new(StringViewArray::from(vec!["1998-09-02", "4"])), I32, "[10471, 4]"),
        (Arc::new(["b", "a"].into_iter().collect::<DictionaryArray<Int8Type>>()), Str, "[b, a]"),
    ];
    for (column, element, expected) in cases {
        let ty = array(element, 1);
        let in_memory =
            outcome(from_arrays("x", column.data_type(), &[column.slice(0, 1), column.slice(1, 1)], &ty, 2));
        let from_file = outcome(read_file("t.parquet", parquet(&batch(vec![("x", column)]), 1), &ty));
        assert!(in_memory.contains(expected) && from_file.contains(expected), "{expected}: {in_memory}; {from_file}");
    }
}

#[test]
fn one_batch_of_the_declared_type_is_not_copied() {
    let numbers = Float64Array::from(vec![1.0, 2.0, 3.0]).slice(1, 2);
    let rows = StructArray::from(batch(vec![("A", Arc::new(numbers.clone())), ("b", Arc::new(numbers.clone()))]));
    let input =
        from_arrays("x", rows.data_type(), &[Arc::new(rows.clone())], &table(&[("b", F32), ("a", F64)]), 1).unwrap();
    assert_eq!(input.value.leaves()[1].bytes().as_ptr(), numbers.values().as_ptr().cast());
    assert_eq!(outcome(Ok(input)), "[(b = 2.0, a = 2.0), (b = 3.0, a = 3.0)]");
}

#[test]
fn a_matrix_is_all_columns_or_one_of_lists() {
    let lists = |rows: [&[f32]; 2]| -> ArrayRef {
        Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(
            rows.map(|row| Some(row.iter().copied().map(Some))),
        ))
    };
    let read = |columns| read_file("t.parquet", parquet(&batch(columns), 9), &array(I32, 2));
    let numbers = |values: [i64; 2]| -> ArrayRef { Arc::new(Int64Array::from(values.to_vec())) };
    let columns = vec![("a", numbers([1, 3])), ("b", numbers([2, 4])), ("__index_level_0__", numbers([8, 9]))];
    assert_eq!(outcome(read(columns)), "[[1, 2], [3, 4]]");
    assert_eq!(
        outcome(read(vec![("id", numbers([0, 1])), ("x", lists([&[1.0, 2.0], &[3.0, 4.0]]))])),
        "[[1, 2], [3, 4]]"
    );
    assert_refused(read(vec![("v", lists([&[1.0, 2.0], &[3.0]]))]), "row 2, column `v`: ragged lists");
}

#[test]
fn rows_keep_their_order_across_groups_and_threads() {
    const ROWS: usize = 1_100_000;
    let name = |row: usize| ["x", "b", "k"][row / 7 % 3 * usize::from(row > ROWS / 2)];
    let rows = batch(vec![
        ("id", Arc::new(Int32Array::from_iter_values(0..ROWS as i32))),
        ("name", Arc::new(StringArray::from_iter_values((0..ROWS).map(name)))),
    ]);
    let ty = table(&[("name", Str), ("id", I64)]);
    let file = read_file("t.parquet", parquet(&rows, 1_000_000), &ty);
    for input in [file, from_batches("x", &rows.schema(), std::slice::from_ref(&rows), &ty, 3)] {
        let value = input.unwrap().value;
        let columns = value.leaves();
        assert!(columns[0].dictionary().unwrap().iter().eq(["b", "k", "x"]));
        assert!(
            (0..ROWS)
                .step_by(97)
                .all(|row| columns[1].get(row).word() == row as u64 && columns[0].text(row) == name(row))
        );
    }
}

#[test]
fn an_unused_column_is_skipped_only_if_it_can_hold_no_fault() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.parquet");
    let columns = [Some(4), None].map(|last| Arc::new(Int64Array::from(vec![Some(300), last])) as ArrayRef);
    std::fs::write(&path, parquet(&batch(["full", "holed"].into_iter().zip(columns).collect()), 9)).unwrap();
    let read = |column| {
        Binding {
            hints: &|| Hints { unread: vec![true], strings: Vec::new() },
            ..Binding::new("x", &table(&[column]), 1)
        }
        .read(path.to_str().unwrap())
    };
    assert_eq!(outcome(read(("full", I64))), "[(full = 0), (full = 0)]");
    assert_refused(read(("full", U8)), "cannot hold 300");
    assert_refused(read(("holed", I64)), "missing");
}

#[test]
fn unread_strings_are_left_out_of_the_dictionary() {
    let folder = tempfile::tempdir().unwrap();
    let texts = |text| Arc::new(StringArray::from(vec![text])) as ArrayRef;
    let read = |name: &str, contents: &[u8]| {
        std::fs::write(folder.path().join(name), contents).unwrap();
        let (hints, ty) =
            (&|| Hints { unread: vec![true, false], strings: Vec::new() }, table(&[("a", Str), ("b", Str)]));
        Binding { hints, ..Binding::new("x", &ty, 2) }.read(folder.path().join(name).to_str().unwrap())
    };
    let stored = parquet(&batch(vec![("a", texts("p")), ("b", texts("q"))]), 9);
    for input in [read("t.parquet", &stored), read("t.csv", b"a,b\np,q\n")] {
        assert_eq!(outcome(input), "[(a = , b = q)]");
    }
    assert_refused(read("t.csv", b"a,b\n\xe9,q\n"), "not UTF-8");
}

#[test]
fn brotli_is_read() {
    let rows = batch(vec![("x", Arc::new(Int32Array::from(vec![4, 5])))]);
    let properties = WriterProperties::builder().set_compression(Compression::BROTLI(Default::default())).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties)).unwrap();
    writer.write(&rows).unwrap();
    assert_eq!(outcome(read_file("t.parquet", writer.into_inner().unwrap(), &array(I32, 1))), "[4, 5]");
}

#[test]
fn a_folder_is_one_table_with_a_column_for_each_key() {
    let folder = tempfile::tempdir().unwrap();
    let add = |name: &str, contents: &[u8]| {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, contents)).unwrap();
    };
    let file =
        |column, numbers: &[i64]| parquet(&batch(vec![(column, Arc::new(Int64Array::from(numbers.to_vec())))]), 1);
    let read = |columns: &[_]| read_value("x", folder.path().to_str().unwrap(), &table(columns), 2);
    add("_SUCCESS", b"");
    assert_refused(read(&[("v", I32)]), "no Parquet file");
    add("year=9/city=a%2Fb/part.10.parquet", &file("v", &[2, 300]));
    add("year=9/city=a%2Fb/part.2.parquet", &file("v", &[1]));
    add("year=10/city=__HIVE_DEFAULT_PARTITION__/part.0.parquet", &file("v", &[4]));
    let rows = "[(city = a/b, v = 1), (city = a/b, v = 2), (city = a/b, v = 300), (city = , v = 4)]";
    assert_eq!(outcome(read(&[("city", Str), ("v", I32)])), rows);
    assert_eq!(outcome(read(&[("year", I32)])), "[(year = 9), (year = 9), (year = 9), (year = 10)]");
    assert_refused(read(&[("v", U8)]), "in year=9/city=a%2Fb/part.10.parquet, row 2, column `v`: u8 cannot hold 300");
    add("z.csv", b"v\n1\n");
    assert_refused(read(&[("v", I32)]), "in z.csv, not a whole .parquet file");
    add("year=11/city=c/part.0.parquet", &file("w", &[5]));
    assert_refused(read(&[("v", I32)]), "the columns are [w, year, city]");
    add("_delta_log/0.json", b"{}");
    assert_refused(read(&[("v", I32)]), "Delta Lake");
}
