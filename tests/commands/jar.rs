//! What `build --scala` makes, as Java and Scala callers see it.

use std::path::PathBuf;

use assert_cmd::Command;
use raddle_driver::Options;
use raddle_driver::cache::Cache;
use raddle_driver::config::{Config, Language};
use raddle_driver::toolchain::{Java, Scalac};

use crate::{Folder, KMEANS, Outcome, assert_contains};

const SEEN_FROM_JAVA: &str = "\
first (unit = €, rows = [(bun, 100.0), (gift, 0.0), (tea, 5.0)]) [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]] \
(1e+16, 0.1, -1e-05, 18446744073709551615, true)
[bun, tea][100.0, 5.0]
[3, 2][15.0, 18.0]
bun true 7
10 shop.rad:10: index 9 is outside 0..4
`sales.count` has the sizes [1], but `n` is 4 in `sales.item`
`by` has the sizes [5], but `d` is 2 in `weights`
`weights` has the sizes [2, 2, 2], but needs 2 axes
`points` has the sizes [2, 4], but axis 1 must be 3
no object for each vector: true
0.5 10.5
same bits: true
inputs kept: true
";

#[test]
fn java_and_scala_call_two_jars_in_one_jvm() {
    let folder = Folder::new()
        .with("shop.rad", include_str!("jar/shop.rad"))
        .with("kmeans.rad", KMEANS)
        .with("Caller.java", include_str!("jar/Caller.java"))
        .with("Caller.scala", include_str!("jar/Caller.scala"))
        .with("scalar/Scala.xml", "<Raddle><arch> scalar </arch></Raddle>");
    folder.raddle("setup scala").succeeds();
    folder.raddle("build shop.rad --scala --out made --config scalar").succeeds();
    folder.raddle("build kmeans.rad d=3 k=2 steps=2 --scala --out made --package com.example.models").succeeds();
    assert_contains(&folder.read("made/shop.scala"), &["// The takings for each item", "pick: Long, unit: String = "]);
    assert_contains(&folder.read("made/kmeans.lanes256.scala"), &["// kmeans.rad:2  fn nearest(", "FloatVector"]);

    let (runtime, cache) = (Java::find(&Cache::open()).unwrap(), Cache::open());
    let jars = Scalac::find(&Config::load(Language::Scala, &Options::default(), &|_| {}).unwrap()).unwrap().jars;
    let java = |jars: &[PathBuf], words: &str| {
        let path = format!("made/shop.jar:made/kmeans.jar:.:{}", std::env::join_paths(jars).unwrap().display());
        let mut command = Command::new(&runtime.program);
        command.current_dir(folder.path("")).args(["-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8", "-cp", &path]);
        command.args(words.split(' ')).succeeds()
    };
    let with_module = java(&jars[..1], "-Xbatch --add-modules=jdk.incubator.vector Caller.java");
    assert_eq!(with_module, format!("vectors: {}\n{SEEN_FROM_JAVA}", runtime.vector_bits(&cache) > 0));
    assert_eq!(java(&jars[..1], "-XX:TieredStopAtLevel=1 Caller.java"), format!("vectors: false\n{SEEN_FROM_JAVA}"));

    java(&jars, "-XX:TieredStopAtLevel=1 scala.tools.nsc.Main -usejavacp -nowarn Caller.scala");
    assert_eq!(java(&jars[..1], "Caller"), "first (unit = €, ro\nList(9.0, 4.0, 1.0) List(10.0, 200.0) tea 3\n");
}

#[test]
fn what_a_jvm_cannot_take_is_refused() {
    let fields = (0..130).map(|at| format!("f{at} = x + {at}")).collect::<Vec<_>>().join(", ");
    let folder = Folder::new()
        .with("wide.rad", &format!("pub fn main(x: i64) = ({fields})"))
        .with("odd/Scala.xml", "<Raddle><arch> 384 </arch></Raddle>");
    folder.raddle("setup scala").succeeds();
    folder.raddle("build wide.rad --scala --out made").fails(2, &["at most 120 fields", "130"]);
    folder.raddle("build scale.rad --scala --out made --package com.new").fails(2, &["`com.new` cannot be a package"]);
    folder.raddle("build scale.rad --scala --out made --config odd").fails(3, &["Scala.xml", "`384`", "256"]);
}
