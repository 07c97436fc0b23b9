//! The language's promises about repeatable bits and printed lines.

use crate::{Folder, KMEANS, Outcome};

/// Terms of many magnitudes, so that any regrouping changes the bits.
const REDUCTIONS: &str = "\
import \"kmeans.rad\"

fn noise(i) = f32(sin(f32(i))) * f32(1 << (i % 13))

pub fn clusters(n: i64) {
    let points = [[noise(3 * i + j) for j in 0..3] for i in 0..n]
    main(points, points[:5], 3)
}

pub fn reductions(n: i64, k: i64) {
    let xs = [noise(i) for i in 0..n]
    let columns = sum(reshape(xs, n // 5, 5), axis = 0)
    let buckets = bucket_sum(k, [i * i % k for i in 0..n], xs)
    (sum(xs), sum(f64(xs) / 3), dot(xs, reverse(xs)), variance(xs), reduce(xs, 0, |a, b| a + b), columns, buckets)
}
";

#[test]
fn floats_have_the_same_bits_on_any_number_of_threads() {
    let folder = Folder::new().with("kmeans.rad", KMEANS).with("floats.rad", REDUCTIONS);
    for arguments in ["--entry clusters n=400003", "--entry reductions n=2000005 k=37"] {
        let on =
            |threads| folder.raddle(&format!("run floats.rad {arguments} --cpp --json --threads {threads}")).succeeds();
        let first = on(1);
        assert!(first.len() > 200 && !first.contains("NaN"), "{first}");
        [2, 3, 7].into_iter().for_each(|threads| assert_eq!(on(threads), first, "on {threads} threads"));
    }
}

#[track_caller]
fn assert_prints(program: &str, n: usize, line: impl Fn(usize) -> String) {
    let folder = Folder::new().with("talk.rad", program);
    for mut command in folder.compiled(&format!("run talk.rad n={n} --threads 3")) {
        let (printed, expected) = (command.succeeds(), (0..n).map(&line).collect::<String>() + &format!("{n}\n"));
        let difference = printed.lines().zip(expected.lines()).find(|(printed, expected)| printed != expected);
        assert_eq!((difference, printed.len()), (None, expected.len()));
    }
}

#[test]
fn a_million_printed_lines_come_in_order() {
    let program = "pub fn main(n: i64) = sum([{ print(i); 1 } for i in 0..n])\n";
    assert_prints(program, 1_000_000, |i| format!("{i}\n"));
}

#[test]
fn long_lines_come_whole_beside_short_ones() {
    let program = "\
pub fn main(n: i64) = sum([{
    if i % 100 == 7 { print(\"long\", [i + j for j in 0..30000], true) }
    print(i, 0.5)
    1
} for i in 0..n])
";
    let long = |i| format!("long {:?} true\n", Vec::from_iter(i..i + 30_000));
    assert_prints(program, 333, |i| format!("{}{i} 0.5\n", if i % 100 == 7 { long(i) } else { String::new() }));
}
