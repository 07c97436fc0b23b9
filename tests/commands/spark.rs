//! What is particular to the `spark` target. Each start of Spark takes seconds, so most of these are ignored.

use std::fmt::Write;
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use crate::{Folder, Outcome, assert_contains};

const SMALL_BLOCKS: &str = "--conf spark.raddle.blockBytes=2000 --conf spark.raddle.smallBytes=0";

const ON_LOOPBACK: &str = "--target spark --conf spark.driver.host=127.0.0.1 --conf spark.driver.bindAddress=127.0.0.1";

/// A filter, a group, a sort, a gather, a scan and a print.
const SALES: &str = "\
type Sale = (shop: str, day: i32, amount: f64)

pub fn main(sales: Sale[n], least: f64 = 10) {
    let large = [sale for sale in sales if sale.amount >= least]
    let _ = [print(sale.shop, sale.day) for sale in large if sale.amount > 995]
    let sorted = sort_by(large, |sale| sale.amount)
    (shop = sorted.shop, total = cumsum(sorted.amount), by_shop = group_sum(large.shop, large.amount).1)
}";

/// Each step's array comes from the last, and its sum depends on how it is grouped.
const STEPS: &str = "\
pub fn main(n: i64, steps: i64) {
    var x = [f32(random_uniform(1, i)) for i in 0..n]
    for step in 0..steps {
        let mean = sum(x) / n
        x = [{
            if i == step * 97 % n { print(step, value) }
            value * 0.99 + f32(sin(value + mean)) / 50
        } for (i, value) in enumerate(x)]
    }
    sum(x)
}";

/// Nothing but the last array is reduced or shown.
const CHAIN: &str =
    "pub fn main(n: i64, steps: i64) {\n var x = 0..n\n for step in 0..steps { x = (x * 31 + step) % 1009 }\n x\n}";

/// With `p.rad`, and a folder of two files of sales, of which the smaller comes first by its number, and the other lies deeper.
fn with_program(source: &str) -> Folder {
    let sales = |rows: std::ops::Range<usize>| {
        rows.fold("amount,note,Shop,day\n".to_owned(), |mut text, row| {
            let shop = ["east", "\"north, old\"", "west"][row * row % 7 % 3];
            writeln!(text, "{},x,{shop},2020-01-{:02}", row * 37 % 1000, 1 + row % 28).expect("a line");
            text
        })
    };
    let folder = Folder::new()
        .with("p.rad", source)
        .with("sales/part2.csv", &sales(0..150))
        .with("sales/part10/b.csv", &sales(150..400));
    folder.raddle("setup spark").succeeds();
    folder.with("all.csv", &sales(0..400))
}

fn spark_program(folder: &Folder, name: &str) -> Command {
    let note = folder.raddle("setup spark").output().expect("raddle runs").stderr;
    let note = String::from_utf8_lossy(&note);
    let home = PathBuf::from(note.rsplit('(').next().expect("a place").trim_end().trim_end_matches(')'));
    let mut command = Command::new(home.join("bin").join(name));
    command.env("SPARK_HOME", home).env("SPARK_SCALA_VERSION", "2.13").env("SPARK_LOCAL_IP", "127.0.0.1");
    command.current_dir(folder.path("")).stdin(Stdio::null());
    command
}

/// The rows of a folder of CSV parts, under one header.
fn parts(folder: &Folder, name: &str) -> String {
    let mut paths: Vec<_> =
        fs::read_dir(folder.path(name)).expect("a folder").flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "csv"));
    paths.sort();
    let texts = paths.iter().map(|path| fs::read_to_string(path).expect("a part"));
    texts.enumerate().map(|(at, text)| text.split_inclusive('\n').skip(at.min(1)).collect::<String>()).collect()
}

/// A process that this test started, and kills.
struct Started(Child);

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Started {
    fn raddle(folder: &Folder, words: &str) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_raddle"));
        command
            .current_dir(folder.path(""))
            .args(words.split_whitespace())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        Self(command.spawn().expect("raddle starts"))
    }

    fn lines(&mut self) -> impl Iterator<Item = String> + use<> {
        BufReader::new(self.0.stdout.take().expect("a pipe")).lines().map_while(Result::ok)
    }

    /// Those among its own descendants.
    fn executors(&self) -> Vec<String> {
        let (mut pending, mut found) = (vec![self.0.id().to_string()], Vec::new());
        while let Some(process) = pending.pop() {
            let command = fs::read_to_string(format!("/proc/{process}/cmdline")).unwrap_or_default();
            for thread in fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten() {
                let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
                pending.extend(children.split_whitespace().map(String::from));
            }
            found.extend(command.contains("CoarseGrainedExecutorBackend").then_some(process));
        }
        found
    }
}

/// A master's URL, the master, and its one worker.
fn standalone(folder: &Folder) -> (String, Started, Started) {
    let port =
        TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr()).expect("a free port").port().to_string();
    let url = format!("spark://127.0.0.1:{port}");
    let daemon = |class: &str, words: &[&str]| {
        let mut command = spark_program(folder, "spark-class");
        command.arg(format!("org.apache.spark.deploy.{class}")).args(["--host", "127.0.0.1", "--webui-port", "0"]);
        command.env("SPARK_MASTER_OPTS", "-Dspark.master.rest.enabled=false").args(words);
        Started(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("a daemon starts"))
    };
    let master = daemon("master.Master", &["--port", &port]);
    let worker = daemon("worker.Worker", &["--cores", "1", "--memory", "1g", "--work-dir", "work", &url]);
    let is_up = (0..600).any(|_| {
        TcpStream::connect(format!("127.0.0.1:{port}")).map_err(|_| sleep(Duration::from_millis(200))).is_ok()
    });
    assert!(is_up);
    (url, master, worker)
}

fn kill(process: &str) {
    assert!(Command::new("kill").args(["-KILL", process]).status().expect("kill runs").success());
}

#[test]
fn executors_read_a_folder_and_write_one() {
    let folder =
        with_program(SALES).with("only.rad", &SALES.replace(", by_shop = group_sum(large.shop, large.amount).1", ""));
    let wanted = folder.raddle("run p.rad sales=all.csv --json --target interp").succeeds();
    let mut command =
        folder.raddle(&format!("run p.rad sales=sales --json --out made.csv/ --target spark {SMALL_BLOCKS}"));
    let shown = command.assert().success().stderr("note: the executors wrote 399 rows to the folder made.csv/\n");
    let shown = String::from_utf8_lossy(&shown.get_output().stdout).into_owned();
    let (lines, rest) = shown.split_once('{').expect("a result");
    assert!(!lines.is_empty() && wanted.starts_with(&format!("{lines}{{")) && wanted.ends_with(rest), "{shown}");
    assert_eq!(folder.read("made.csv/_rest.json"), format!("{{{}", rest.trim_end()));
    folder.raddle("run only.rad sales=all.csv --out wanted.csv --target interp").succeeds();
    assert_eq!(parts(&folder, "made.csv"), folder.read("wanted.csv"));
}

#[test]
fn explain_says_what_stays_on_the_driver() {
    let source = "pub fn main(x: f64[n]) {\n    var level = mean(x)\n    for value in x { level = level / 2 + value }\n    level\n}";
    let report = Folder::new().with("p.rad", source).raddle("explain p.rad --target spark").succeeds();
    assert_contains(
        &report,
        &["node 0 on the executors", "node 1 on the driver", "sequential loop", "needs all of `x`"],
    );
    let joined =
        "pub fn main(a: i64[n], b: f64[m]) = (join(a, i64(b)), group_sum(i64(b), b), sort(b), cumsum(a[a > 0]))";
    let report = Folder::new().with("p.rad", joined).raddle("explain p.rad --target spark").succeeds();
    assert_contains(&report, &["one shuffle sends each key", "totals each block", "shuffled into place"]);
}

#[test]
#[ignore = "starts Spark twice, once with executors"]
fn a_killed_executor_changes_no_bit_and_no_line() {
    let folder = with_program(STEPS);
    let words = "run p.rad n=100000 steps=70 --json --target spark --conf spark.raddle.blockBytes=300000";
    let alone = folder.raddle(&format!("{words} --master local[1]")).succeeds();
    assert_eq!(alone.lines().count(), 71);

    let mut raddle = Started::raddle(&folder, &format!("{words} --master local-cluster[2,1,1024]"));
    let mut lines = raddle.lines();
    let mut shown: Vec<_> = lines.by_ref().take(45).collect();
    let executors = raddle.executors();
    assert_eq!(executors.len(), 2);
    kill(&executors[0]);
    shown.extend(lines);
    assert_eq!(shown, alone.lines().collect::<Vec<_>>());
}

#[test]
#[ignore = "runs a thousand jobs"]
fn an_array_can_come_from_a_thousand_steps() {
    let (folder, words) = (with_program(CHAIN), "run p.rad n=400 steps=1000 --json --target");
    let on_spark = folder.raddle(&format!("{words} spark --master local[1] {SMALL_BLOCKS}")).succeeds();
    assert_eq!(on_spark, folder.raddle(&format!("{words} interp")).succeeds());
}

#[test]
#[ignore = "starts Spark five times"]
fn bad_inputs_and_failed_checks_get_short_messages() {
    let folder = with_program(SALES).with("bad.parquet/part.parquet", "not Parquet at all");
    let run = |words: &str, causes: &[&str]| {
        let message = folder.raddle(&format!("run {words} --target spark {SMALL_BLOCKS}")).fails(1, causes);
        assert!(message.lines().count() < 12 && !message.contains("\tat "), "{message}");
    };
    run("p.rad sales=bad.parquet", &["bad.parquet", "not a Parquet file"]);
    fs::create_dir(folder.path("bad.parquet/_delta_log")).unwrap();
    run("p.rad sales=bad.parquet", &["bad.parquet", "Delta Lake"]);
    fs::write(folder.path("sales/part10/b.csv"), folder.read("sales/part10/b.csv") + "12x,x,east,2020-01-01\n")
        .unwrap();
    run("p.rad sales=sales", &["b.csv, line 252, column 1", "\"12x\" is not a number"]);

    fs::write(
        folder.path("p.rad"),
        "pub fn main(n: i64, at: i64) {\n let x = sort(0..n)\n sum([x[i + at] for i in 0..n])\n}",
    )
    .unwrap();
    run("p.rad n=100000 at=1 --conf spark.raddle.maxBlocks=4", &["p.rad:3", "index 100000 is outside 0..100000"]);
    let source = "pub fn main(n: i64) {\n let x = sort(0..n)\n var level = 0.0\n for value in x { level = level / 2 + value }\n level\n}";
    fs::write(folder.path("p.rad"), source).unwrap();
    let cramped = "p.rad n=1000000 --conf spark.raddle.maxBlocks=4 --conf spark.driver.maxResultSize=4m";
    run(cramped, &["p.rad:4", "8 MB of `x`", "can take 3 MB"]);
}

#[test]
#[ignore = "starts a master, a worker and Spark"]
fn a_master_that_goes_away_is_named() {
    let folder = with_program(STEPS);
    let (url, master, worker) = standalone(&folder);
    let words = format!("run p.rad n=100000 steps=60000 {ON_LOOPBACK} --conf spark.raddle.blockBytes=300000");
    let words = format!("{words} --master {url}");
    let mut raddle = Started::raddle(&folder, &words);
    let mut lines = raddle.lines();
    assert!(lines.next().is_some());
    let executors = worker.executors();
    drop((master, worker));
    // Most end with their worker.
    executors.iter().for_each(|executor| drop(Command::new("kill").args(["-KILL", executor]).output()));
    lines.for_each(drop);
    let message = std::io::read_to_string(raddle.0.stderr.take().unwrap()).unwrap();
    assert_eq!(raddle.0.wait().unwrap().code(), Some(3), "{message}");
    let wanted = format!("error: the Spark master at {url} does not answer: Connection refused\n");
    assert_eq!(message, wanted);
    assert_eq!(folder.raddle(&words).fails(3, &[]), wanted);
}

#[test]
#[ignore = "starts a master, a worker, and Spark twice"]
fn a_cluster_needs_no_checkpoint_folder_and_says_when_it_has_no_room() {
    let folder = with_program(CHAIN);
    let (url, _master, _worker) = standalone(&folder);
    let words = "run p.rad n=400 steps=70 --json";
    let on_cluster = format!("{words} {ON_LOOPBACK} {SMALL_BLOCKS} --conf spark.master={url}");
    let kryo = "--conf spark.serializer=org.apache.spark.serializer.KryoSerializer";
    let wanted = folder.raddle(&format!("{words} --target interp")).succeeds();
    assert_eq!(folder.raddle(&format!("{on_cluster} {kryo}")).succeeds(), wanted);

    let greedy = "--conf spark.executor.memory=64g --conf spark.scheduler.maxRegisteredResourcesWaitingTime=1s";
    let mut waiting = Started::raddle(&folder, &format!("{on_cluster} {greedy}"));
    let note = BufReader::new(waiting.0.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    assert_contains(&note, &["no executor yet", "spark.executor.memory"]);
}

/// Hadoop's `viewfs` is a file system of its own that needs no server.
#[test]
#[ignore = "starts Spark twice"]
fn executors_write_parquet_to_a_url_and_read_it_again() {
    let made = "(name = sales.shop, day = sales.day, big = u64(-sales.day), byte = u8(sales.day), odd = sales.day % 2 == 1, \
        pair = [[f32(sale.amount) / 7, nan] for sale in sales])";
    let types = "type Sale = (shop: str, day: i32, amount: f64)
        type Made = (name: str, day: i32, big: u64, byte: u8, odd: bool, pair: f32[2])";
    let folder = with_program(&format!("{types}\npub fn main(sales: Sale[n]) = {made}"))
        .with("back.rad", &format!("{types}\npub fn main(made: Made[n]) = made"));
    let mount = format!("spark.hadoop.fs.viewfs.mounttable.test.link./here=file://{}", folder.path("").display());
    let on_spark = format!("--target spark {SMALL_BLOCKS} --conf {mount}");
    let (sales, out) = ("viewfs://test/here/sales", "viewfs://test/here/made.parquet");
    folder.raddle(&format!("run p.rad sales={sales} --out {out} {on_spark}")).assert().success();
    folder.raddle("run p.rad sales=all.csv --out wanted.parquet --target interp").succeeds();
    let wanted = folder.raddle("run back.rad made=wanted.parquet --json --target interp").succeeds();
    assert_eq!(folder.raddle(&format!("run back.rad made={out} --json {on_spark}")).succeeds(), wanted);
    assert!(!folder.path("spark-warehouse").exists());
}

#[test]
#[ignore = "builds a jar, and starts Spark twice"]
fn a_built_jar_runs_by_itself_and_takes_a_data_frame() {
    let caller = r#"
        import org.apache.spark.sql.*;
        public class Caller {
            public static void main(String[] words) {
                SparkSession spark = SparkSession.builder().getOrCreate();
                Dataset<Row> sales = spark.read().option("header", true).option("inferSchema", true).csv("all.csv");
                try (raddle.spark.Caller caller = raddle.p.P.on(spark).set("sales", sales).set("least", 997)) {
                    raddle.spark.Result result = caller.call();
                    System.out.println(result.frame("shop", "total").collectAsList());
                    System.out.println(java.util.Arrays.toString(result.<double[]>get("by_shop")));
                }
            }
        }"#;
    let folder = with_program(SALES).with("Caller.java", caller);
    folder.raddle("build p.rad --target spark --out made").succeeds();
    let submit = |words: &str| {
        let mut command = assert_cmd::Command::from_std(spark_program(&folder, "spark-submit"));
        command.args(format!("--conf spark.ui.enabled=false {SMALL_BLOCKS} {words}").split_whitespace()).succeeds()
    };
    let wanted = folder.raddle("run p.rad sales=all.csv least=997 --json --target interp").succeeds();
    let (lines, wanted) = wanted.split_once('{').unwrap();
    let wanted: serde_json::Value = serde_json::from_str(&format!("{{{wanted}")).unwrap();
    let list = |name: &str| {
        wanted[name].as_array().unwrap().iter().map(|item| item.to_string().replace('"', "")).collect::<Vec<_>>()
    };
    let [shops, totals, by_shop] = ["shop", "total", "by_shop"].map(list);

    let named =
        format!("shop = [{}]\ntotal = [{}]\nby_shop = [{}]\n", shops.join(", "), totals.join(", "), by_shop.join(", "));
    assert_eq!(submit("made/p.jar sales=sales least=997"), format!("{lines}{named}"));

    let jars = PathBuf::from(spark_program(&folder, "../jars/*").get_program());
    let mut javac = Command::new("javac");
    javac.current_dir(folder.path("")).args([
        "-proc:none",
        "-cp",
        &format!("made/p.jar:{}", jars.display()),
        "Caller.java",
    ]);
    assert!(javac.status().unwrap().success());
    let rows: Vec<_> = shops.iter().zip(&totals).map(|(shop, total)| format!("[{shop},{total}]")).collect();
    let shown = submit("--driver-class-path .:made/p.jar --class Caller made/p.jar");
    assert_eq!(shown, format!("{lines}[{}]\n[{}]\n", rows.join(", "), by_shop.join(", ")));
}
