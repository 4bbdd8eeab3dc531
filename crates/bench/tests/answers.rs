//! The benchmark and the soak run, and their contenders agree. Their times are not looked at.
#![allow(clippy::unwrap_used)]

use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

/// A folder for the benchmark's files.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    fn output(&self, words: &str, arguments: &[&str]) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringscan-bench"));
        command.args(words.split(' ')).args(arguments).args(["--dir", "."]).current_dir(&self.0).output().unwrap()
    }

    /// Runs the benchmark at its tiny scale, and returns what it printed.
    fn bench(&self, words: &str, arguments: &[&str]) -> String {
        let output = self.output(&format!("run --scale tiny --json report.json {words}"), arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let printed = String::from_utf8(output.stdout).unwrap();
        assert!(printed.contains("All answers agree"), "{printed}");
        printed
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// From the last report, a figure of the first contender in each round of the cases whose titles start so.
    fn figures(&self, title: &str, figure: &str) -> Vec<f64> {
        let report: Value = serde_json::from_str(&self.read("report.json")).unwrap();
        let cases = report["cases"].as_array().unwrap().iter();
        let cases = cases.filter(|case| case["title"].as_str().unwrap().starts_with(title));
        let rounds = cases.flat_map(|case| case["contenders"][0]["rounds"].as_array().unwrap());
        rounds.map(|round| round[figure].as_f64().unwrap()).collect()
    }
}

#[test]
fn every_contender_gives_the_same_answer() {
    let (folder, cases) = (
        Folder::new(),
        "query,scan,workloads,packing,skipping,production,copies,scarce,growth,memory,shapes,batched,sharing,locks",
    );
    let printed = folder.bench("--rounds 1 --search skip --cases", &[cases]);
    assert!(printed.contains("| DataFusion's reader |") && printed.contains("p95 over mmap's best"), "{printed}");
    let page = folder.read("report.html");
    assert!(page.contains("Reads in flight") && page.contains("Throughput against the budget"));
}

#[test]
fn every_query_of_the_suite_has_rows_to_compare() {
    let folder = Folder::new();
    let printed = folder.bench("--rounds 1 --search skip --cases suite", &[]);
    assert!(printed.contains("| Geometric mean |") && printed.contains("| On disk | In memory |"), "{printed}");
    for title in ["The suite, cold:", "The suite, warm:"] {
        let rows = folder.figures(title, "answer rows");
        assert!(rows.len() >= 12 && !rows.contains(&0.0), "{rows:?}");
    }
}

#[test]
fn computing_in_the_scan_changes_no_answer() {
    let printed = Folder::new().bench("--rounds 1 --cases computing --only suite-off,bloom,dictionary", &[]);
    assert!(printed.contains("for the worst query") && printed.contains("over that on text"), "{printed}");
}

#[test]
fn tpch_has_rows_to_compare() {
    let folder = Folder::new();
    folder.bench("--rounds 1 --search skip --cases tpch --cache cold", &[]);
    let rows = folder.figures("TPC-H, cold:", "answer rows");
    assert!(rows.len() == 22 && !rows.contains(&0.0), "{rows:?}");
}

#[test]
fn each_round_and_run_of_production_draws_new_ranges() {
    let folder = Folder::new();
    folder.bench("--rounds 2 --runs 2 --search skip --cases production --only one-process", &[]);
    let mut needed = folder.figures("Production", "needed MB");
    needed.sort_by(f64::total_cmp);
    needed.dedup();
    assert_eq!(needed.len(), 4);
}

#[test]
fn one_part_runs_alone_and_its_search_can_be_reused() {
    let (folder, words) = (Folder::new(), "--rounds 1 --cases workloads --only pattern --cache cold");
    let printed = folder.bench(words, &["--runs", "2"]);
    assert!(printed.contains("| Pattern match, cold: New process, times as fast as mmap"), "{printed}");
    assert!(!printed.contains("Strings") && !printed.contains("warm"), "{printed}");
    assert_eq!(folder.figures("Pattern match", "seconds").len(), 2);

    let searched = folder.read("searches.json");
    folder.bench(words, &["--search", "reuse"]);
    assert_eq!(folder.read("searches.json"), searched);
    folder.bench(words, &[]);
    assert_ne!(folder.read("searches.json"), searched);
}

#[test]
fn an_unknown_part_is_refused_with_the_known_ones() {
    let output = Folder::new().output("run --scale tiny --cases workloads --only patern", &[]);
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("\"pattern\""));
}

#[test]
fn a_users_query_is_text_on_the_page() {
    let (folder, table) = (Folder::new(), concat!("e=", env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow"));
    let query = "SELECT '<script>', avg(rtt_ms) FROM e GROUP BY customer_id";
    let printed = folder.bench("--rounds 1 --search skip", &["--table", table, "--query", query]);
    assert!(printed.contains("Times as fast as mmap"), "{printed}");
    let page = folder.read("report.html");
    assert!(page.contains("&#60;script&#62;") && !page.contains("<script>"));
}

/// These need the `ringscan` binary, which a test of the whole workspace builds.
#[test]
fn a_flooded_server_and_a_soaked_one_give_the_right_answers() {
    let folder = Folder::new();
    assert!(folder.bench("--rounds 1 --cases tenants", &[]).contains("p95 over the idle median"));
    let output = folder.output("soak --server --seconds 3 --rows 2000", &[]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(String::from_utf8_lossy(&output.stdout).contains("exported"));
}

#[test]
fn a_short_soak_has_no_wrong_answer() {
    let output = Folder::new().output("soak --seconds 3 --rows 40000", &[]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(String::from_utf8_lossy(&output.stdout).contains("right"));
}
