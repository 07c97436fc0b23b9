use raddle_value::ScalarType::*;

use crate::{array, assert_refused, outcome, read_file, table, value, written};

#[test]
fn a_matrix_reads_the_same_however_it_is_saved() {
    for text in [
        "1.5,2\n3,40\n",
        "\u{feff}a,b\r\n1.5,2\r\n3,40",
        "1.5,2\r3,40\r",
        "  1.5 \t 2\n\n \n3\t4e1 \n",
        "1.5\t2\t\n3\t40\t\n",
        "a;b\n1,5;2\n;\n3;40\n",
        "sep=;\n1.5;2\n3;40\n",
        "1.5|2|\n3|40|\n",
        "# it's \"quoted\n\"1.5\", \"2\"\n#5,6\n3 , 40\n",
        "Survey of 2020\n\na,b\n1.5,2\n3,40\n",
        "Survey,\na,b\n1.5,2\n3,40\n",
        ",a,b\n0,1.5,2\n1,3,40\n",
        ",0,1\n0,1.5,2\n1,3,40\n",
        "first name   second name\n1.5 2\n3 40\n",
    ] {
        assert_eq!(outcome(read_file("m.csv", text, &array(F32, 2))), "[[1.5, 2.0], [3.0, 40.0]]", "{text:?}");
    }
    let utf16: Vec<u8> = "\u{feff}1\t2\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(outcome(read_file("m.txt", utf16, &array(U8, 2))), "[[1, 2]]");
}

#[test]
fn a_vector_is_one_column_or_one_row() {
    for text in ["y\n0.00E+00\n1\n", "Labels\n\ny\n0\n1", "0 1", "0,1\n"] {
        assert_eq!(outcome(read_file("v.dat", text, &array(I32, 1))), "[0, 1]", "{text:?}");
    }
    assert_eq!(outcome(read_file("v.txt", "", &array(I32, 1))), "[]");
    assert_eq!(outcome(read_file("v.txt", "New York\nSan Jose\n", &array(Str, 1))), "[New York, San Jose]");
    assert_eq!(outcome(read_file("v.txt", "true\nfalse\n", &array(Bool, 1))), "[true, false]");
}

#[test]
fn table_columns_bind_by_name_or_position() {
    let ty = table(&[("tag", Str), ("ship_day", I32)]);
    for text in [
        "tag,ship_day\n\"#f00\",1970-01-02\nb c,1970-02-01\n",
        "Orders\nunused;Ship Day;TAG\nx;2 Jan 1970;#f00\n;01.02.1970;b c\n",
        "#f00|1970-01-02|x|\nb c|1970-02-01|y|\n",
        "# ship_day tag\n1 #f00\n31 \"b c\"\n",
    ] {
        let printed = "[(tag = #f00, ship_day = 1), (tag = b c, ship_day = 31)]";
        assert_eq!(outcome(read_file("t.tbl", text, &ty)), printed, "{text:?}");
    }
    assert_eq!(outcome(read_file("t.csv", "#colours\n#f00,1", &ty)), "[(tag = #f00, ship_day = 1)]");
    assert_refused(read_file("t.csv", "tag,day\na,1\n", &ty), "nothing is named `ship_day`");
    assert_refused(read_file("t.csv", "tag,ship_day,tag\na,1,b\n", &ty), "more than once");
    assert_refused(read_file("t.csv", "a,1\n\"b,2\nc,3\n", &ty), "line 2 opens a quote");
}

#[test]
fn missing_values_are_counted_in_floats_and_refused_in_integers() {
    let text = "#N/A,1\n2,\nNA,3\n";
    let input = read_file("m.csv", text, &array(F64, 2)).unwrap();
    assert!(input.notes[0].ends_with("m.csv: 3 missing values read as NaN"));
    assert_eq!(outcome(Ok(input)), "[[nan, 1.0], [2.0, nan], [nan, 3.0]]");
    assert_refused(read_file("m.csv", text, &array(I64, 2)), "m.csv, line 1, column 1: \"#N/A\" is a missing value");
}

#[test]
fn faults_name_their_line_and_column() {
    for (text, cause) in [
        ("1,2\r\n\r\n# note\r\n3,x\r\n", "line 4, column 2: \"x\" is not a number"),
        ("a,b\r\n1,2\r\n3,x\r\n", "line 3, column 2"),
        ("1,2\n#DIV/0!,4\n", "line 2, column 1: \"#DIV/0!\" is not a number"),
        ("1,oops\n3,4\n", "line 1, column 2"),
        ("1,2\n3\n5,6\n", "line 2, column 2: ragged"),
        ("1 2\n3 4 5\n", "line 2, column 3: ragged"),
        ("a,b,c\n1,2\n3,4\n", "line 2, column 3: ragged"),
        ("1,234;5\n6;7\n", "decimals or thousands"),
        ("1\0", "not text"),
    ] {
        assert_refused(read_file("m.csv", text, &array(F32, 2)), cause);
    }
    assert_refused(read_file("v.csv", "1,2\n3,4\n", &array(F32, 1)), "2 rows and 2 columns");
    assert_refused(read_file("t.xlsx", "1", &array(F32, 2)), "not supported");
}

#[test]
fn rows_and_line_numbers_carry_across_blocks() {
    const ROWS: usize = 100_000;
    let ty = table(&[("id", I64), ("note", Str)]);
    let note = |row: usize| format!("a\n\n{},\nb", row / 1000);
    let text: String = (0..ROWS).map(|row| format!("{row},\"{}\"\n", note(row))).collect();
    let value = read_file("t.csv", &text, &ty).unwrap().value;
    let columns = value.leaves();
    assert_eq!(columns[0].shape(), [ROWS]);
    assert!((0..ROWS).all(|row| columns[0].get(row).word() == row as u64 && columns[1].text(row) == note(row)));
    assert_refused(read_file("t.csv", text + "x,y", &ty), &format!("line {}, column 1", 4 * ROWS + 1));
}

#[test]
fn a_day_above_twelve_settles_the_order_of_dates() {
    let read = |text| read_file("d.csv", text, &array(I32, 1));
    assert_eq!(outcome(read("day\n02/01/1970\n13/01/1970\n")), "[1, 12]");
    assert_eq!(outcome(read("2-1-1970\n1-13-1970\n")), "[31, 12]");
    assert_refused(read("02/01/1970\n03/01/1970\n"), "order of day and month");
    assert_refused(read("13/01/1970\n14/01/1970\n01/13/1970\n"), "line 3");
}

#[test]
fn a_line_past_the_limit_is_refused() {
    let text = "1\n2\n".to_owned() + &"3".repeat((64 << 20) + 1);
    assert_refused(read_file("v.csv", text, &array(F32, 1)), "line 3, column 1: the line is longer than the limit");
}

#[test]
fn a_name_must_match_its_contents() {
    let ty = array(I32, 1);
    let [packed, parquet] = ["v.csv.gz", "v.parquet"].map(|name| written(name, &value("[1, 2]", &ty)).unwrap());
    for (name, contents) in [("v.CSV.gz", &packed), ("v.gz", &packed), ("pipe", &packed), ("pipe", &parquet)] {
        assert_eq!(outcome(read_file(name, contents, &ty)), "[1, 2]", "{name}");
    }
    assert_refused(read_file("v.csv", &packed, &ty), "end its name in .gz");
    assert_refused(read_file("v.csv.gz", "1\n", &ty), "not compressed");
    assert_refused(read_file("v.csv.gz", &packed[..packed.len() - 1], &ty), "cut short");
    assert_refused(read_file("v.csv", &parquet, &ty), "those of a .parquet file");
    assert_refused(read_file("v.parquet", "1\n2\n", &ty), "not a whole .parquet file");
}

pub const ARFF: &str = "% Weather\n@RELATION 'a b'\n\n@attribute 'the day' date \"yyyy-MM-dd\"\n@attribute\toutlook{'sun, mostly', rain}\n\
    @Attribute heat REAL % Celsius\n@data\n1970-01-02, rain, 1.5\n% none\n\"1970-01-03\",'it\\'s' , ? % lost\n{0 3, 2 -1}\n{}";

#[test]
fn arff_rows_are_dense_or_sparse() {
    let ty = table(&[("heat", F32), ("the_day", I32), ("outlook", Str)]);
    let rows = "[(1.5, 1, rain), (nan, 2, \"it's\"), (-1, 3, 'sun, mostly'), (0, 0, 'sun, mostly')]";
    assert_eq!(outcome(read_file("w.arff", ARFF, &ty)), outcome(Ok(value(rows, &ty).into())));
    assert_refused(read_file("w.arff", ARFF, &array(F32, 2)), "line 8, column 1");
    for (row, cause) in [
        ("1,2", "line 13, column 3: ragged"),
        ("{2 1, 1 a}", "line 13, column 4: \"1\" is no index"),
        ("1,'a,2", "line 13, column 2: a quote is never closed"),
        ("1,a,warm", "line 13, column 3: \"warm\" is not a number"),
    ] {
        assert_refused(read_file("w.arff", format!("{ARFF}\n{row}"), &ty), cause);
    }
}
