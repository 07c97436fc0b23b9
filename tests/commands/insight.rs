//! `--profile`, `--plot`, `explain --html`, progress, Ctrl-C and completions.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::{Folder, Outcome};

const STEPS: &str = "\
pub fn main(n: i64, steps: i64) {
    var x = [f64(i) for i in 0..n]
    for _ in 0..steps {
        x = x / sum(x * x) + reverse(x)
    }
    sort(x)[0]
}
";

#[test]
fn a_profile_counts_the_calls_and_bytes_of_each_line_on_its_device() {
    let folder = Folder::new().with("steps.rad", STEPS);
    let commands = folder.compiled("run steps.rad n=50000 steps=3 --threads 2 --profile");
    for (mut command, (device, track)) in commands.into_iter().zip([("cpu", "main thread"), ("gpu", "stream 0")]) {
        let report = String::from_utf8(command.assert().success().get_output().stderr.clone()).unwrap();
        let row = |start: &str| {
            report.lines().find(|line| line.starts_with(start)).expect(&report).split_whitespace().collect::<Vec<_>>()
        };
        assert_eq!(
            (&row("steps.rad:2 ")[1..3], &row("steps.rad:2 ")[6..8]),
            (&[device, "1"][..], &["400", "kB"][..]),
            "{report}"
        );
        assert_eq!(row("steps.rad:4 ")[1..3], [device, "6"], "{report}");
        assert_eq!(row("steps.rad:6 ")[1..3], [device, "1"], "{report}");
        assert!(["load ", "compile ", "run "].iter().all(|phase| row(phase).len() >= 4));

        let trace: Value = serde_json::from_str(&folder.read("raddle-profile.json")).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        let track = &events.iter().find(|event| event["args"]["name"] == track).expect("the track")["tid"];
        let is_step =
            |event: &&Value| event["tid"] == *track && event["name"].as_str().unwrap().starts_with("steps.rad:4");
        assert!(events.iter().filter(is_step).count() >= 6);
    }
}

#[test]
fn a_plot_suits_the_shape_of_the_result() {
    let folder = Folder::new().with("p.csv", "0,0\n0,1\n9,9\n9,8\n");
    for (body, marks, count, words) in [
        ("[1.0, 4, 2, 0.0 / 0.0, 3]", "<circle", 4, &["index", "result"][..]),
        ("p", "<rect", 1 + 8 + 64, &["row", "column"]),
        (
            "[(name = \"<b>&\", size = 2), (name = \"c\", size = -1)]",
            "<rect",
            1 + 2,
            &["&lt;b&gt;&amp;", "name", "size"],
        ),
        ("(centers = [p[0], p[2]], labels = [0, 0, 1, 1])", "<circle", 4 + 2 * 2, &["p[:, 0]", "p[:, 1]"]),
        ("[1.7e308, -1.7e308, 0]", "<circle", 3, &[]),
    ] {
        fs::write(folder.path("a.rad"), format!("pub fn main(p: f64[n, d]) = {body}")).unwrap();
        folder.raddle("run a.rad p=p.csv --target interp --plot a.svg").succeeds();
        let svg = folder.read("a.svg");
        assert_eq!(svg.matches(marks).count(), count, "{body}");
        assert!(words.iter().all(|word| svg.contains(&format!("\n{word}\n"))), "{body}");
    }
    folder.raddle("run a.rad p=p.csv --plot a.png").fails(2, &["end the name in .svg"]);
}

#[test]
fn the_sample_of_a_large_clustering_has_every_cluster() {
    let program = "pub fn main() = (points = [[f64(i % 2), 0] for i in 0..8000], labels = (0..8000) % 2)";
    let folder = Folder::new().with("a.rad", program);
    folder.raddle("run a.rad --target interp --plot a.svg").succeeds();
    let svg = folder.read("a.svg");
    assert!(["#4269D0", "#EFB118"].iter().all(|colour| svg.matches(colour).count() > 1500));
}

const MIXED: &str = "\
extern \"libm.so.6\" fn tgamma(x: f64) -> f64
pub fn main(x: f64[n]) {
    let total = sum(x * x)  # </script><img src=x onerror=\"document.title='broken'\">
    [tgamma(v / total) for v in x]
}
";

/// Clicks on a part of each pane, and writes down what that chooses.
const CLICKS: &str = r##"<script>
const chosen = (selector) => [...document.querySelectorAll(selector)];
const outcomes = ["svg .fallback rect", "#source [data-number='3']", "#code [data-nodes='0'][data-lines='2']"].map((part) => {
  document.querySelector(part).dispatchEvent(new MouseEvent("click", { bubbles: true }));
  return [
    chosen("#source .chosen").map((line) => line.dataset.number).join(),
    chosen("svg .node.chosen").map((node) => node.classList[1]).join(),
    chosen("#code .chosen").some((code) => code.textContent.includes("rd_run->externs")),
    chosen("#details .chosen .reason").some((reason) => reason.textContent.includes("tgamma")),
  ].join(" ");
});
document.body.textContent = [document.title, document.images.length, performance.getEntriesByType("resource").length, ...outcomes].join("; ");
</script>"##;

#[test]
#[ignore = "needs chromium; .ci/run runs it"]
fn the_page_links_source_graph_and_code_in_a_browser() {
    let folder = Folder::new().with("a.rad", MIXED);
    folder.raddle("explain a.rad --cuda --html a.html").succeeds();
    fs::write(folder.path("a.html"), folder.read("a.html") + CLICKS).unwrap();
    let is_root = fs::metadata(folder.path("a.html")).unwrap().uid() == 0;
    let browser = Command::new("chromium")
        .args("--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update --disable-sync --dump-dom".split(' '))
        .args(is_root.then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", folder.path("browser").display()))
        .arg(folder.path("a.html"))
        .output();
    let page = String::from_utf8(browser.expect("chromium on PATH").stdout).unwrap();
    let body = page.split_once("<body").expect(&page).1;
    assert!(body.contains(">a.rad on cuda; 0; 0; 4 cpu true true; 3 gpu false false; 3 gpu false false"), "{body}");
}

#[test]
fn a_terminal_shows_the_step_and_ctrl_c_leaves_no_file() {
    let folder = Folder::new().with("steps.rad", STEPS).with("out.npy", "old").with("tmp/kept", "");
    let command =
        format!("exec {} run steps.rad n=100000 steps=1000000000 --cpp --out out.npy", env!("CARGO_BIN_EXE_raddle"));
    let mut terminal = Command::new("script");
    terminal
        .args(["-qfec", &command, "/dev/null"])
        .env("TERM", "xterm")
        .env("TMPDIR", folder.path("tmp"))
        .current_dir(folder.path(""));
    let mut terminal = terminal.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("script on PATH");
    let mut screen = Vec::new();
    while !String::from_utf8_lossy(&screen).contains(" of 1000000000") {
        let mut more = [0; 256];
        let count = terminal.stdout.as_mut().unwrap().read(&mut more).unwrap();
        assert!(count > 0 && screen.len() < 1 << 20, "{}", String::from_utf8_lossy(&screen));
        screen.extend_from_slice(&more[..count]);
    }
    terminal.stdin.as_mut().unwrap().write_all(b"\x03").unwrap();
    assert_eq!(terminal.wait_with_output().unwrap().status.code(), Some(130));
    let count = |name| fs::read_dir(folder.path(name)).unwrap().count();
    assert_eq!((folder.read("out.npy").as_str(), count(""), count("tmp")), ("old", 5, 1));
}

#[test]
fn the_completions_for_bash_offer_options() {
    let script = Folder::new().raddle("completions bash").assert().success().get_output().stdout.clone();
    let asking = "; COMP_WORDS=(raddle run --pro); COMP_CWORD=2; _raddle raddle --pro run; echo ${COMPREPLY[@]}";
    let answer = Command::new("bash")
        .arg("-c")
        .arg(format!("eval \"$0\"{asking}"))
        .arg(String::from_utf8(script).unwrap())
        .output();
    assert_eq!(String::from_utf8(answer.unwrap().stdout).unwrap(), "--profile\n");
}

#[test]
fn a_picture_is_quantised_from_file_to_file() {
    let apps = concat!(env!("CARGO_MANIFEST_DIR"), "/../../apps");
    let folder = Folder::new().with(
        "count.rad",
        "pub fn main(p: u8[h, w, c]) = (h, w, len(unique(zip(flatten(p[:, :, 0]), flatten(p[:, :, 2])))))",
    );
    folder
        .raddle(&format!("run {apps}/quantise.rad picture={apps}/data/sunset.png k=5 --cpp --out few.png"))
        .succeeds();
    folder.raddle("run count.rad p=few.png --cpp").assert().stdout("(160, 256, 5)\n");
}

#[test]
fn a_forecast_needs_every_size() {
    let forecasts = |sizes| Folder::new().raddle(&format!("explain scale.rad {sizes}")).succeeds().contains("forecast");
    assert_eq!(["d=2", "n=9 d=2"].map(forecasts), [false, true]);
}
