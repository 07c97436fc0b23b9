//! What is particular to the `scala` target: the JVM's limits, its process, and the jar.

use std::fmt::Write;
use std::fs;

use crate::{Folder, Outcome};

fn with_program(source: &str) -> Folder {
    let folder = Folder::new().with("p.rad", source);
    folder.raddle("setup scala").succeeds();
    folder
}

#[test]
fn an_extern_is_refused_at_its_line() {
    let folder = with_program("\nextern \"libm.so.6\" fn tgamma(x: f64) -> f64\npub fn main(x: f64) = tgamma(x)");
    folder.raddle("run p.rad x=3 --scala").fails(1, &["p.rad:2", "extern function `tgamma`", "--cpp"]);
}

#[test]
fn too_long_an_array_and_too_small_a_heap_are_explained() {
    let folder = with_program("pub fn main(n: i64, d: i64) = [[i ^ j for j in 0..d] for i in 0..n]");
    folder.raddle("run p.rad n=2097152 d=1024 --scala").fails(1, &["2147483648 elements", "under 2^31"]);
    let mut cramped = folder.raddle("run p.rad n=100000 d=1024 --scala");
    cramped.env("JAVA_TOOL_OPTIONS", "-Xmx400m").fails(1, &["out of memory", "-Xmx"]);
    // The jar must be in the cache, or the Scala compiler would be the one to fail.
    folder.raddle("run p.rad n=2 d=2 --scala").succeeds();
    let mut broken = folder.raddle("run p.rad n=2 d=2 --scala");
    broken.env("JAVA_TOOL_OPTIONS", "-Xmx1k").fails(3, &["the JVM stopped", "heap"]);
}

/// Every total is a parameter of the last kernel, and both it and the host are far over 64 KB in one piece.
#[test]
fn a_program_too_large_for_one_method_runs() {
    let mut source = "pub fn main(xs: i64[n], seed: i64) {\nlet s0 = seed\n".to_owned();
    (1..4000).for_each(|at| _ = writeln!(source, "let s{at} = (s{} * 31 + {at}) ^ seed", at - 1));
    source += "[{\nvar h = x\n";
    (0..4000).for_each(|at| _ = writeln!(source, "h = (h * 33 + s{}) ^ x", at % 200 * 20 + 19));
    source += "h\n} for x in xs]\n}";
    let folder = with_program(&source);
    let on = |target| {
        folder.raddle(&format!("run p.rad xs=[1,2,3,4,5] seed=7 --json --threads 3 --target {target}")).succeeds()
    };
    assert_eq!(on("scala"), on("interp"));
}

#[test]
fn any_thread_count_gives_the_same_lines_and_bits() {
    let folder = with_program(
        "pub fn main(n: i64) = sum([{
            if i % 1000 == 0 { print(i, [f32(i) / 3, -8.742278e-8], u8(i), i > 5) }
            sin(f32(i))
        } for i in 0..n])",
    );
    let on = |words| folder.raddle(&format!("run p.rad n=300000 --json {words}")).succeeds();
    let (alone, reference) = (on("--scala --threads 1"), on("--target interp"));
    assert!(alone.lines().count() == 301 && alone.lines().take(300).eq(reference.lines().take(300)), "{alone}");
    assert_eq!(on("--scala --threads 7"), alone);
}

#[test]
fn bench_calls_one_jvm_again_and_again() {
    let folder = with_program("");
    let report = folder.raddle("bench scale.rad x=x.csv w=[1,10] --scala --runs 3 --json --out y.json").succeeds();
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!((report["target"].as_str(), report["runs_s"].as_array().map(Vec::len)), (Some("scala"), Some(3)));
    assert_eq!(fs::read_to_string(folder.path("y.json")).unwrap().trim(), "[[1.0, 20.0], [3.0, 40.0]]");
}

/// The JVM has no unsigned types, and its own rules for division, shifts and conversions.
#[test]
fn operations_on_extreme_values_agree_with_the_interpreter() {
    let folder = with_program(
        "fn conversions(a) = (bool(a), u8(a), i32(a), u32(a), i64(a), u64(a), f32(a), f64(a))
        fn order(a, b) = (a < b, a <= b, a == b, minimum(a, b), maximum(a, b))
        fn bitwise(xs) = [(order(a, b), conversions(a), a & b, a | b, a ^ b, ~a) for a in xs for b in xs]
        fn integers(xs) = (bitwise(xs), [
            (a + b, a - b, a * b, a // b, a % b, a << b, a >> b, -a, abs(a), popcount(a)) for a in xs for b in xs if b != 0
        ])
        fn floats(xs) = [(order(a, b), conversions(a), a % b, floor(a), ceil(a), round(a)) for a in xs for b in xs]
        pub fn main(whole: i64[n], real: f64[m]) = (
            bitwise(whole > 0), integers(u8(whole)), integers(i32(whole)), integers(u32(whole)), integers(whole),
            integers(u64(whole)), floats(f32(real)), floats(real),
        )",
    );
    let whole =
        "0,1,-1,7,-7,31,64,200,2147483648,4294967295,9223372036854775807,-9223372036854775808,-9223371487098961919";
    let real = "0,-0.0,0.5,-2.5,255.9,256,3e9,-3e9,5e9,1e19,2e19,-1e19,inf,-inf,nan";
    let on =
        |target| folder.raddle(&format!("run p.rad whole=[{whole}] real=[{real}] --json --target {target}")).succeeds();
    for (got, want) in on("scala").split("]]").zip(on("interp").split("]]")) {
        assert_eq!(got, want);
    }
}

/// These are the functions that Java lacks or defines otherwise. The interpreter's are within 1 ulp.
#[test]
fn the_support_code_s_functions_are_within_3_ulp_of_the_interpreter_s() {
    let folder = with_program(
        "pub fn main(edges: f64[m], n: i64) = {
            let xs = concat(edges, [(f64(i) / n - 0.5) * 13 for i in 0..n])
            let scales = concat(edges, [f64(i + 1) / n * 2.0 ** f64(i % 2098 - 1074) for i in 0..n])
            [erf(xs), erf(scales), log2(xs), log2(scales), rsqrt(scales), [edges[i % m] ** edges[i // m % m] for i in 0..n + m]]
        }",
    );
    let on = |target| {
        let edges = "0,-0.0,1,-1,2,8,0.5,5e-324,1.7e308,inf,-inf,nan";
        let text = folder.raddle(&format!("run p.rad edges=[{edges}] n=20000 --json --target {target}")).succeeds();
        let numbers = text.split(['[', ']', ',', ' ', '\n']).filter(|word| !word.is_empty());
        numbers.map(|word| word.parse().unwrap()).collect::<Vec<f64>>()
    };
    let (got, want) = (on("scala"), on("interp"));
    assert_eq!((got.len(), want.len()), (6 * 20012, 6 * 20012));
    for (at, (got, want)) in got.into_iter().zip(want).enumerate() {
        let allowed = if want.is_normal() || want.is_subnormal() { 3 } else { 0 };
        assert!(got.to_bits().abs_diff(want.to_bits()) <= allowed, "at {at}: {got:e}, not {want:e}");
    }
}

#[test]
fn a_loop_counts_past_the_greatest_int() {
    let folder = with_program("pub fn main(n: i64) = max([i for i in 0..n])");
    assert_eq!(folder.raddle("run p.rad n=2147483700 --scala").succeeds(), "2147483699\n");
}

const ANY_VECTORS: &str = "<Raddle><arch> 128, 256, 512 </arch></Raddle>";

/// Two parts of the index pass 2^32, and cancel.
#[test]
fn an_index_is_right_though_its_parts_do_not_fit_an_int() {
    let folder = with_program(
        "pub fn main(xs: i64[n], far: i64) = [{
            let (up, down) = (i * far + i, i * far)
            xs[up - down] + up // 7 + down % 1000
        } for i in 0..n]",
    );
    let on = |target| folder.raddle(&format!("run p.rad xs=[5,6,7,8] far=9876543211 --target {target}")).succeeds();
    assert_eq!(on("scala"), on("interp"));
}

/// A result that is subnormal may be flushed.
#[test]
fn functions_in_lanes_are_within_4_ulp_and_keep_special_values() {
    let folder = with_program(
        "fn all_of(xs) = [exp(xs), log(xs), log2(xs), tanh(xs), erf(xs), floor(xs), ceil(xs), round(xs), rsqrt(xs)]
        pub fn main(edges: f64[m], n: i64) = {
            let spread = [f64(i % 5 - 2) * f64(i + 1) / n * 2.0 ** f64(i % 280 - 150) for i in 0..n]
            let xs = concat(concat(edges, spread), [(f64(i) / n - 0.5) * [3.0, 180.0, 1430.0][i % 3] for i in 0..n])
            [f64(all_of(f32(xs))), all_of(xs)]
        }",
    )
    .with("Scala.xml", ANY_VECTORS);
    let on = |words| {
        let edges =
            "0,-0.0,1,-1,0.5,-0.5,-0.3,2.5,8,5e-324,1e-45,1.7e308,88.72283,88.72284,-87.33654,709.78,inf,-inf,nan";
        let text = folder.raddle(&format!("run p.rad edges=[{edges}] n=6000 --json {words}")).succeeds();
        let numbers = text.split(['[', ']', ',', ' ', '\n']).filter(|word| !word.is_empty());
        numbers.map(|word| word.parse().unwrap()).collect::<Vec<f64>>()
    };
    let (got, want) = (on("--scala --config . --debug"), on("--target interp"));
    assert!(folder.read("raddle-debug/p.scala").contains("viewAsIntegralLanes"));
    assert_eq!((got.len(), want.len()), (18 * 12019, 18 * 12019));
    for (at, (&got, &want)) in got.iter().zip(&want).enumerate() {
        let (ulps, least) = match at < 9 * 12019 {
            true => ((got as f32).to_bits().abs_diff((want as f32).to_bits()).into(), f32::MIN_POSITIVE.into()),
            false => (got.to_bits().abs_diff(want.to_bits()), f64::MIN_POSITIVE),
        };
        let is_flushed = got == 0.0 && want != 0.0 && want.abs() < least;
        let allowed = if want.is_finite() && want != 0.0 { 4 } else { 0 };
        assert!(ulps <= allowed || is_flushed, "at {at}: {got:e}, not {want:e}");
    }
}

#[test]
fn lanes_give_the_same_bits_on_any_threads_and_report_faults() {
    let folder = with_program(
        "pub fn main(n: i64, last: i64) = {
            let table = [f32(i) / 7 for i in 0..last]
            let xs = [exp(f32(i % 97) / 50) * table[i] for i in 0..n]
            (sum(xs), argmax(xs), sum([popcount(i * i) + i64(popcount(u32(i) * 2654435761)) for i in 0..n]))
        }",
    )
    .with("Scala.xml", ANY_VECTORS);
    let on = |words| folder.raddle(&format!("run p.rad n=200003 --json --config . {words}"));
    let (alone, reference) =
        (on("last=200003 --scala --threads 1").succeeds(), on("last=200003 --target interp").succeeds());
    assert_eq!(on("last=200003 --scala --threads 5").succeeds(), alone);
    assert_eq!(alone.split_once(',').unwrap().1, reference.split_once(',').unwrap().1);
    on("last=150001 --scala").fails(1, &["p.rad:3", "index 150001"]);
}

#[test]
fn long_lines_and_many_short_ones_are_sorted_stably() {
    let folder = with_program(
        "fn mixed(xs) = sum([i64(x) * (i % 1009) for (i, x) in zip(0..len(xs), xs)])
        pub fn main(n: i64, odd: f32[m]) = {
            let keys = [(i * i * 2654435761) % 100003 - 50000 for i in 0..n]
            let rows = [[f64(keys[i * 40 + j] % 17) for j in 0..40] for i in 0..n // 40]
            (
                [mixed(sort(keys)), mixed(sort(u32(keys))), mixed(sort(u8(keys))), mixed(sort(f32(keys))), mixed(sort(keys > 0))],
                [mixed(argsort(zip(keys % 3, i32(keys)))), mixed(sum(argsort(rows), axis = 0)), mixed(sort(rows)[7])],
                sort(odd),
            )
        }",
    );
    let on = |target| {
        folder.raddle(&format!("run p.rad n=140000 odd=[nan,1,-inf,-2,inf,0] --json --target {target}")).succeeds()
    };
    assert_eq!(on("scala"), on("cpp"));
}
