//! Fuzzing: a good file of each format, damaged at random, gives a value or an error, and never a panic.

use raddle_data::Sizes;
use raddle_value::ScalarType::*;
use raddle_value::print_form;

use crate::{array, numpy, pictures, read_file, record, sparse, table, text, value, written};

const SPLICES: [&[u8]; 20] = [
    b"\n",
    b"\r",
    b"\"",
    b"'",
    b",",
    b" ",
    b"{",
    b"}",
    b"\\",
    b"%",
    b"#",
    b"0",
    b"-1",
    b"1e999",
    b"\0",
    b"\xff\xff\xff\x7f",
    b"9223372036854775807",
    b"99999999999",
    b";",
    b"\xef\xbb\xbf",
];

#[test]
fn damaged_files_cause_no_panic() {
    let rows = table(&[("heat", F32), ("outlook", Str)]);
    let compressed = record(&[("indptr", I64), ("indices", I32), ("data", I64)]);
    let types =
        [rows.clone(), compressed, array(F64, 2), array(U8, 1), array(I32, 3), table(&[("row", U8), ("col", U8)])];
    let (table, matrix) = (value("[(1.5, 'a, b'), (2, c), (3, c)]", &rows), value("[[1, 2], [3, 4]]", &types[2]));
    let mut files = vec![
        ("f.arff", text::ARFF.into()),
        ("f.tif", pictures::tiff(2, &[(262, 3)], &[7, 0], &[9; 12])),
        ("f.tif", pictures::tiff(32, &[(262, 1), (339, 3)], &[0; 12], &[])),
        ("f.csv", "# heat outlook\n\"1.234,5\";3/14/2020 0:00\n−2,5;14 Mar 2020\n".into()),
        ("f.csv", "Title\n\n,heat,outlook\r\n0,\"1\",x\n# note\n1,NA,\"y\"\"\"".into()),
        ("f.mtx", sparse::market("coordinate integer skew-symmetric\n%\n3 3 2\n2 1 4\n3 1 5\n").into()),
        ("f.mtx", sparse::market("array real symmetric\n2 2\n1\n2\n3\n").into()),
        (
            "f.npz",
            numpy::scipy("bsr", &[("indptr", "2,", &[0, 1]), ("indices", "1,", &[2]), ("data", "1, 2, 1", &[6, 5])]),
        ),
    ];
    files.extend(["f.parquet", "f.arrow", "f.tsv.gz"].map(|name| (name, written(name, &table).unwrap())));
    files.extend(
        ["f.npy", "f.parquet", "f.png", "f.jpg", "f.tif", "f.dat"].map(|name| (name, written(name, &matrix).unwrap())),
    );

    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let (first, count, mut accepted) = (setting("SEED", 0), setting("COUNT", 400), 0);
    for seed in first..first + count {
        let mut random = fastrand::Rng::with_seed(seed);
        let (name, mut file): (_, Vec<u8>) = random.choice(&files).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..=file.len());
            let (end, splice) = (file.len().min(at + random.usize(..4)), SPLICES[random.usize(..SPLICES.len())]);
            match random.u8(..8) {
                0 => file.truncate(at),
                1..4 => drop(file.splice(at..end, splice.iter().copied())),
                4 => file[at..].iter_mut().zip(splice).for_each(|(byte, new)| *byte = *new),
                _ => file[at..].iter_mut().take(1).for_each(|byte| *byte ^= 1 << random.u8(..8)),
            }
        }
        for ty in &types {
            let read = std::panic::catch_unwind(|| {
                let value = read_file(name, &file, ty).ok()?.value;
                Sizes::default().check("x", ty, &value).ok()?;
                // Printing follows every string's code.
                value.leaves().iter().all(|leaf| leaf.shape().iter().all(|len| *len < 100)).then(|| print_form(&value))
            });
            accepted += u64::from(read.unwrap_or_else(|_| panic!("seed {seed}, {name}")).is_some());
        }
    }
    assert!(accepted > count / 10, "only {accepted} reads got past the header");
}
