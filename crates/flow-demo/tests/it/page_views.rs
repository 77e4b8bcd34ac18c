//! `cargo xtask demo`.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::process::{ChildStdin, Command};

use flow_testdb::Cluster;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::databases::Session;
use crate::process::{Ended, Process, eventually};

const RUNTIMES: [&str; 2] = ["--runtime=tokio", "--runtime=smol"];
const SCHEMAS: &str = "SELECT nspname::text FROM pg_namespace WHERE nspname LIKE 'flow%'";

fn demo() -> Command {
    Command::new(env!("CARGO_BIN_EXE_page-views"))
}

fn run_on(input: &[u8], options: &[&str]) -> Ended {
    let mut demo = Process::start(demo().arg("--input=-").args(options));
    // A demo that refuses its input does not read all of it.
    let _ = demo.stdin().write_all(input);
    demo.wait()
}

/// The number that follows `label` in the report.
#[track_caller]
fn figure(report: &str, label: &str) -> u64 {
    let rest = report.lines().find_map(|line| line.strip_prefix(label)).expect(report);
    rest.split_whitespace().next().unwrap().replace(',', "").parse().unwrap()
}

fn top_pages(report: &str) -> Vec<&str> {
    let lines = report.lines().skip_while(|line| !line.starts_with("top pages"));
    lines.take_while(|line| !line.starts_with("verified")).map(|line| &line[11..]).collect()
}

/// Runs `test` with the options for each runtime on each database.
fn everywhere(test: impl Fn(&[&str])) {
    let cluster = Cluster::for_test();
    for runtime in RUNTIMES {
        test(&[runtime]);
        if let Some(cluster) = &cluster {
            test(&[runtime, "--postgres", &cluster.url()]);
            assert_eq!(Session::open(cluster).texts(SCHEMAS), [""; 0]);
        }
    }
}

/// A demo that has written one view of `/a` and waits for more, and a session in its schema.
fn paused_on(cluster: &Cluster) -> (Process, ChildStdin, Session) {
    let mut demo = Process::start(demo().args(["--input=-", "--postgres", &cluster.url()]));
    demo.expect("counting");
    let mut stdin = demo.stdin();
    stdin.write_all(b"/a\n").unwrap();
    let session = Session::open(cluster);
    session.run(&format!("SET search_path = {}", session.texts(SCHEMAS)[0]));
    eventually("the view is written", || session.texts("SELECT total::text FROM counters").pop());
    (demo, stdin, session)
}

#[test]
fn with_no_options_it_verifies_a_million_views_and_leaves_no_file() {
    let temporary = TempDir::new().unwrap();
    let report = Process::start(demo().env("TMPDIR", temporary.path())).wait().success();
    assert_eq!(figure(&report, "views"), 1_000_000);
    assert_eq!(figure(&report, "ledger"), 1_000_000);
    assert_eq!(figure(&report, "loads"), 2_000);
    assert_eq!(figure(&report, "verified"), 2_000);
    assert!(figure(&report, "queries") < figure(&report, "rows"), "{report}");
    assert!(report.contains("one query a view"), "{report}");
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
}

#[test]
fn odd_paths_are_counted_apart_on_both_runtimes_and_databases() {
    let mut input = b"/it's\n/it's\n/it's\n\"/a b\"\n\"/a b\"\n'); DROP TABLE pages; --\n".to_vec();
    input.extend(b"/\xff\n/\xfe\n/\0\n/\0\0\n/\\x00\n/caf\xc3\xa9\n");
    input.extend(std::iter::repeat_with(|| fastrand::alphanumeric() as u8).take(20_000));
    everywhere(|options| {
        let report = run_on(&input, options).success();
        assert_eq!((figure(&report, "views"), figure(&report, "verified")), (13, 10));
        assert_eq!(top_pages(&report), ["3 /it's", "2 \"/a b\"", "1 '); DROP TABLE pages; --"]);
    });
}

#[test]
fn empty_input_verifies_nothing() {
    everywhere(|options| {
        for input in ["", "\n \r\n", "\u{feff}"] {
            let report = run_on(input.as_bytes(), options).success();
            assert_eq!((figure(&report, "views"), figure(&report, "verified")), (0, 0));
        }
    });
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let utf16 = "\u{feff}/a\r\n/é\r\n/a\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        "/a\n/é\n/a\n",
        "/a\n/é\n/a",
        "/a\r\n/é\r\n/a\r\n",
        "/a\r/é\r/a\r",
        "\n/a\n\n \t\n /é\n/a \n\n",
        "\u{feff}/a\n/é\n/a\n",
    ];
    let dir = TempDir::new().unwrap();
    for bytes in texts.map(Vec::from).into_iter().chain([utf16]) {
        std::fs::write(dir.path().join("views"), &bytes).unwrap();
        let mut demo = Process::start(demo().current_dir(&dir).arg("--input=views"));
        assert_eq!(top_pages(&demo.wait().success()), ["2 /a", "1 /é"], "{bytes:?}");
    }
}

#[test]
fn input_that_cannot_be_read_is_one_line_that_names_the_cause() {
    let dir = TempDir::new().unwrap();
    let run = |input| Process::start(demo().current_dir(&dir).arg(input)).wait();
    run("--input=absent.log").failed_with(&["absent.log", "No such file"]);
    run("--input=.").failed_with(&["cannot read .", "directory"]);
    let endless = [&b"/a\r\n\r\n"[..], &[b'x'; 2 << 20]].concat();
    run_on(&endless, &[]).failed_with(&["standard input", "line 3 is longer"]);
}

#[test]
fn an_unreachable_server_is_one_line_that_names_the_cause() {
    let url = |address| format!("--postgres=postgres://user:secret@{address}/db");
    let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    run_on(b"", &[&url(silent.local_addr().unwrap())]).failed_with(&["PostgreSQL", "no answer"]);

    // Bound but not listening, so that no other test can take the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    for runtime in RUNTIMES {
        let ended = run_on(b"", &[runtime, &url(closed.local_addr().unwrap())]);
        ended.failed_with(&["cannot connect to PostgreSQL", "refused"]);
        assert!(!ended.stderr.contains("secret"));
    }
    run_on(b"", &["--postgres=nonsense"]).failed_with(&["PostgreSQL URL"]);
}

#[test]
fn ctrl_c_in_a_flood_drains_and_verifies_what_was_admitted() {
    let lines = String::from_iter((0..500).map(|page| format!("/{page:0100}\n")));
    everywhere(|options| {
        let mut demo = Process::start(demo().arg("--input=-").args(options));
        let (mut stdin, lines) = (demo.stdin(), lines.clone());
        // More than the pipe and the demo's buffer hold, so some of it has been admitted.
        stdin.write_all(lines.repeat(30).as_bytes()).unwrap();
        std::thread::spawn(move || while stdin.write_all(lines.as_bytes()).is_ok() {});
        demo.signal(Signal::INT);
        let report = demo.wait().success();
        assert_eq!(figure(&report, "ledger"), figure(&report, "views"));
        assert_eq!(figure(&report, "verified"), 500);
    });
}

#[test]
fn a_signal_ends_a_wait_for_input() {
    for (runtime, signal) in RUNTIMES.into_iter().zip([Signal::INT, Signal::TERM]) {
        let mut demo = Process::start(demo().args(["--input=-", runtime]));
        demo.expect("counting");
        demo.signal(signal);
        assert_eq!(figure(&demo.wait().success(), "verified"), 0);
    }
}

#[test]
fn further_signals_give_up_on_a_stuck_database() {
    let Some(cluster) = Cluster::for_test() else { return };
    let (mut demo, _stdin, session) = paused_on(&cluster);
    session.run("BEGIN; LOCK counters");
    for statement in ["SELECT path", "DROP SCHEMA"] {
        demo.signal(Signal::INT);
        let waits = format!("SELECT query FROM pg_stat_activity WHERE query LIKE '{statement}%'");
        let observer = Session::open(&cluster);
        eventually("the demo waits for the lock", || observer.texts(&waits).pop());
    }
    demo.signal(Signal::INT);
    let ended = demo.wait();
    assert_eq!(ended.code, Some(1));
    assert!(ended.stderr.contains("nothing was verified"), "{ended:#?}");
    assert!(ended.stderr.contains(&session.texts(SCHEMAS)[0]), "{ended:#?}");
}

#[test]
fn a_difference_in_the_table_is_a_failure() {
    let Some(cluster) = Cluster::for_test() else { return };
    for (damage, complaint) in [
        ("UPDATE counters SET total = 2", "/a has 2 views in the table, but 1"),
        ("DELETE FROM counters", "/a is in the input, but not in the table"),
        ("INSERT INTO pages VALUES (9, '/b'); INSERT INTO counters VALUES (9, 1)", "/b has 1"),
    ] {
        let (mut demo, stdin, session) = paused_on(&cluster);
        session.run(damage);
        drop(stdin);
        demo.wait().failed_with(&[complaint]);
    }
}

#[test]
fn a_lost_server_ends_the_demo_while_its_input_is_still_open() {
    let Some(cluster) = Cluster::for_test() else { return };
    let (mut demo, mut stdin, _) = paused_on(&cluster);
    cluster.stop().unwrap();
    stdin.write_all(b"/a\n").unwrap();
    demo.wait().failed_with(&["cannot connect to PostgreSQL"]);
}

#[test]
fn tables_outside_its_schema_are_left_alone() {
    let Some(cluster) = Cluster::for_test() else { return };
    let session = Session::open(&cluster);
    session.run("CREATE TABLE pages AS SELECT 'mine' AS path");
    run_on(b"/a\n", &["--postgres", &cluster.url()]).success();
    assert_eq!(session.texts("SELECT path FROM pages"), ["mine"]);
}
