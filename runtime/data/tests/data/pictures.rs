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

/// One strip of 3 by 1 pixels. `tags` are of the type SHORT, and in order; a palette may follow the pixels.
pub fn tiff(bits: u16, tags: &[(u16, u16)], pixels: &[u8], palette: &[u16]) -> Vec<u8> {
    let fixed = [(256, 3), (257, 1), (258, bits), (273, 8), (278, 1), (279, pixels.len() as u16)];
    let mut entries: Vec<_> = fixed.iter().chain(tags).map(|&(tag, value)| [tag, 3, 1, 0, value, 0]).collect();
    entries.extend((!palette.is_empty()).then_some([320, 3, palette.len() as u16, 0, 8 + pixels.len() as u16, 0]));
    entries.sort();
    let shorts = [palette, &[entries.len() as u16], entries.as_flattened(), &[0, 0]].concat();
    let directory = (8 + pixels.len() + 2 * palette.len()) as u32;
    [b"II*\0", &directory.to_le_bytes(), pixels, bytemuck::cast_slice(&shorts)].concat()
}

#[test]
fn a_tiff_may_have_a_palette_or_measurements() {
    let palette: Vec<u16> = (0..12).map(|level| level * 257).collect();
    let file = tiff(2, &[(262, 3)], &[0b1100_0100, 0], &palette);
    assert_eq!(outcome(read_file("p.tif", file, &array(U8, 3))), "[[[3, 7, 11], [0, 4, 8], [1, 5, 9]]]");

    let floats = tiff(32, &[(262, 1), (339, 3)], bytemuck::cast_slice(&[0.25f32, -1.0, 700.0]), &[]);
    assert_eq!(outcome(read_file("p.tif", &floats, &array(F64, 2))), "[[0.25, -1.0, 700.0]]");
    assert_refused(read_file("p.tif", &floats, &array(U8, 2)), "at row 0, column 0: u8 cannot hold 0.25");
    assert_refused(read_file("p.tif", &floats, &sized(&["h", "w", "3"])), "1 channel of measurements");
    let signed = tiff(16, &[(262, 1), (339, 2)], bytemuck::cast_slice(&[-300i16, 0, 9]), &[]);
    assert_eq!(outcome(read_file("p.tif", signed, &array(I32, 2))), "[[-300, 0, 9]]");
}
