use raddle_data::Output;
use raddle_value::ScalarType::*;
use raddle_value::{ArrayType, Size, Tree, Type};

use crate::{array, assert_refused, outcome, read_file, value, written};

fn sized(sizes: &[&str]) -> Type {
    let size = |name: &&str| name.parse().map_or(Size::Named(name.to_string()), Size::Fixed);
    Tree::Leaf(ArrayType { element: I32, sizes: sizes.iter().map(size).collect() })
}

#[test]
fn the_sizes_of_a_type_choose_the_form_of_an_image() {
    let colour = written("c.png", &value("[[[255, 255, 255], [0, 0, 0]]]", &array(U8, 3))).unwrap();
    let grey = written("g.png", &value("[[0.6, 254.9]]", &array(F32, 2))).unwrap();
    for (file, sizes, printed) in [
        (&colour, &["h", "w", "4"][..], "[[[255, 255, 255, 255], [0, 0, 0, 255]]]"),
        (&colour, &["n", "d"], "[[255, 255, 255], [0, 0, 0]]"),
        (&colour, &["h", "w"], "[[255, 0]]"),
        (&grey, &["h", "w", "c"], "[[[1], [255]]]"),
        (&grey, &["n", "c"], "[[1], [255]]"),
        (&grey, &["n", "3"], "[[1, 1, 1], [255, 255, 255]]"),
        (&grey, &["n", "m"], "[[1, 255]]"),
    ] {
        assert_eq!(outcome(read_file("p.png", file, &sized(sizes))), printed, "{sizes:?}");
    }
}

#[test]
fn rows_of_pixels_are_written_in_the_shape_of_the_input() {
    let file = written("c.png", &value("[[[1, 2, 3], [4, 5, 6]]]", &array(U8, 3))).unwrap();
    let input = read_file("p.png", &file, &sized(&["n", "c"])).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let mut output = Output::new(&folder.path().join("out.png")).unwrap();
    output.picture = input.picture;
    output.write(&input.value).unwrap();
    assert_eq!(std::fs::read(folder.path().join("out.png")).unwrap(), file);
}

#[test]
fn a_cut_image_and_a_value_out_of_range_are_refused() {
    let picture = value(&format!("[{}]", "[0, 90, 250, 7, 1, 200, 3, 77],".repeat(64)), &array(U8, 2));
    for name in ["p.png", "p.jpg", "p.tif"] {
        let file = written(name, &picture).unwrap();
        assert_eq!(read_file(name, &file, &array(U8, 2)).unwrap().value.leaves()[0].shape(), [64, 8]);
        assert_refused(read_file(name, &file[..file.len() - 30], &array(U8, 2)), "cannot be read");
    }
    let fault = written("p.png", &value("[[1, 2], [256, 3]]", &array(I32, 2))).unwrap_err();
    assert!(fault.to_string().contains("row 1, column 0 has 256"), "{fault}");
}
