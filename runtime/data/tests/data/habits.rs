//! Delimited text as pandas, Polars, NumPy, R and spreadsheets save it.

use raddle_value::ScalarType::*;
use raddle_value::Type;

use crate::{array, assert_refused, outcome, read_file, table};

/// The value, and then the notes without their file's name.
fn read(text: &str, ty: &Type) -> String {
    let input = read_file("f.csv", text, ty);
    let notes = input.iter().flat_map(|input| &input.notes).filter_map(|note| note.split_once("f.csv: "));
    let notes: String = notes.map(|(_, note)| format!("; {note}")).collect();
    outcome(input) + &notes
}

#[test]
fn an_index_is_no_data() {
    for text in [
        ",Unnamed: 0,a,b\n0,0,1,2\n1,1,3,4\n",
        "Unnamed: 0.1,Unnamed: 0,a,b\n0,0,1,2\n1,1,3,4\n",
        ",,a,b\nx,7,1,2\nx,8,3,4\n",
        "\"a\" \"b\"\n\"1\" 1 2\n\"2\" 3 4\n",
    ] {
        assert_eq!(read(text, &array(I32, 2)), "[[1, 2], [3, 4]]", "{text:?}");
    }
    assert!(read(",0,1\n7,1,2\n5,3,4\n", &array(I32, 2)).starts_with("[[1, 2], [3, 4]]; line 1 is read as the header"));
    assert!(read(",0,1\n7.5,1,2\n", &array(F32, 2)).starts_with("[[nan, 0.0, 1.0], [7.5, 1.0, 2.0]]"));
}

#[test]
fn whatever_could_have_been_a_row_is_counted() {
    let tags = table(&[("tag", Str), ("v", I32)]);
    for (text, ty, start) in [
        ("x\n1\n\n\n3\n", &array(F32, 1), "[1.0, 3.0]; 2 empty rows skipped"),
        ("x\r\n\r\n1\r\n", &array(F32, 1), "[1.0]; 1 empty row skipped"),
        ("a,b\n,\n1,2\n", &array(I32, 2), "[[1, 2]]; 1 empty row skipped"),
        ("tag,v\n# of items,1\nb,2\n", &tags, "[(tag = b, v = 2)]; 1 comment with as many values as a row"),
        ("town\n", &table(&[("city", Str)]), "[(city = town)]; line 1 names no field"),
    ] {
        assert!(read(text, ty).starts_with(start), "{}", read(text, ty));
    }
}

#[test]
fn names_in_any_comment_are_a_header() {
    let ty = table(&[("b", I32), ("a", I32)]);
    for header in ["# a b", "# a,b\n# made today", "# columns: a, b"] {
        assert_eq!(read(&format!("{header}\n1,2\n"), &ty), "[(b = 2, a = 1)]", "{header}");
    }
    assert_eq!(read("# a note on b\n1,2\n", &ty), "[(b = 1, a = 2)]");
    assert_refused(read_file("f.csv", "# z,b\n1,2\n", &ty), "nothing is named `a`");
}

#[test]
fn a_header_settles_the_separator() {
    let ty = table(&[("id", I32), ("genres", Str)]);
    assert_eq!(
        read("id,genres\n1,A|B\n2,C;D|E\n3,F|G\n", &ty),
        "[(id = 1, genres = A|B), (id = 2, genres = C;D|E), (id = 3, genres = F|G)]"
    );
    assert_eq!(read("s\na;b\nc;d\n", &table(&[("s", Str)])), "[(s = a;b), (s = c;d)]");
    assert_eq!(read("height\n1,5\n2,25\n", &array(F32, 1)), "[1.5, 2.25]");
    assert_eq!(read("id,x\n1,5\n2,25\n", &array(I32, 1)), "[5, 25]; the vector is the column `x`");
}

#[test]
fn titles_may_hold_numbers() {
    for title in ["Sales, 2020\n\na,b", "2020 results\na,b", "Run,7,of,9\na,b"] {
        let text = format!("{title}\n1,2\n3,4\n");
        assert_eq!(read(&text, &array(I32, 2)), "[[1, 2], [3, 4]]; the text on line 1 is skipped as a title");
    }
    let text = "Report\nsecond line, with comma\n\nname,v,2020\na,1,2\n";
    assert_eq!(read(text, &table(&[("v", I32)])), "[(v = 1)]; lines 1 to 2 are skipped as titles");
    assert_refused(read_file("f.csv", "1,x\na,b\n3,4\n", &array(I32, 2)), "line 1, column 2");
}

#[test]
fn some_number_must_prove_what_commas_and_points_mark() {
    let ty = table(&[("v", F64)]);
    let column = |separator: char, cells: &[&str]| {
        cells.iter().fold(format!("w{separator}v\n"), |text, cell| format!("{text}1.5{separator}\"{cell}\"\n"))
    };
    for (separator, cells) in [
        (',', ["1,234", "-2,000.5"]),
        (';', ["1.234", "-2.000,5"]),
        (',', ["1234", "-2000,5"]),
        (';', ["1\u{a0}234", "−2'000,5"]),
    ] {
        assert_eq!(read(&column(separator, &cells), &ty), "[(v = 1234.0), (v = -2000.5)]");
    }
    assert!(read(&column(';', &[&["1"; 150][..], &["2,5"]].concat()), &ty).ends_with("(v = 2.5)]"));
    assert_eq!(read("w;v\n2,5;1,234\n", &ty), "[(v = 1.234)]");
    for (cells, cause) in [
        (["1,234", "2.5"], "decimals or thousands"),
        (["1.234", "2,5"], "has a point"),
        (["1,234.5", "2,5"], "decimals or thousands"),
        (["1,234.5", "12,34.5"], "line 3, column 2"),
    ] {
        assert_refused(read_file("f.csv", column(';', &cells), &ty), cause);
    }
}

#[test]
fn a_date_has_many_spellings() {
    let ty = table(&[("day", I32)]);
    let day = |text: &str| read(&format!("day,v\n\"{text}\",1\n"), &ty);
    for text in [
        "1970-01-14T00:00:00.000000",
        "1970-01-14 00:00:00+01:00",
        "1/14/1970 0:00",
        "1/14/1970 12:00:00 AM",
        "Wednesday, January 14, 1970",
        "14/Jan/1970",
        "1970.01.14",
    ] {
        assert_eq!(day(text), "[(day = 13)]", "{text}");
    }
    for (text, cause) in [
        ("1970-01-14 12:00:00", "time of day"),
        ("1/14/1970 12:00:00 PM", "time of day"),
        ("14-Jan-70", "century"),
        ("1970-02-30", "not a date of the calendar"),
        ("1970.114", "i32 cannot hold"),
    ] {
        assert!(day(text).contains(cause), "{}", day(text));
    }
    assert!(read(&format!("day\n{}01/13/1970\n", "01/02/1970\n".repeat(150)), &ty).starts_with("[(day = 1), "));
}
