//! The program as a real process, over loopback.

#![cfg(not(loom))]

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

/// When each item was asked for.
type Requests = HashMap<u32, Vec<SystemTime>>;

fn run(args: &[&str]) -> (bool, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_flow-demo-smol")).args(args).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

/// Runs the program against a server that answers `head(item, earlier_requests)`.
fn run_against(head: fn(u32, usize) -> String) -> (bool, String, Requests) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let requests = Arc::new(Mutex::new(Requests::new()));
    let log = requests.clone();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = stream.unwrap();
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let item = request[0].split([' ', '/']).nth(3).unwrap().parse().unwrap();
            let mut log = log.lock().unwrap();
            let times = log.entry(item).or_default();
            let head = head(item, times.len());
            times.push(SystemTime::now());
            let rest = "Content-Length: 2\r\n\r\nok";
            let _ = stream.write_all(format!("HTTP/1.0 {head}\r\n{rest}").as_bytes());
        }
    });
    let (succeeded, output) = run(&["--server", &address]);
    (succeeded, output, requests.lock().unwrap().clone())
}

#[test]
fn every_item_arrives_from_its_own_flaky_server() {
    let (succeeded, output) = run(&[]);
    assert!(succeeded, "{output}");
    for item in 0..10 {
        assert!(output.contains(&format!("item {item}: {item} squared is {}\n", item * item)));
    }
    assert!(output.contains("200 callers, 10 fetches"), "{output}");
}

#[test]
fn retry_after_is_waited_in_seconds_or_until_its_date() {
    let (succeeded, output, requests) = run_against(|item, earlier| match (item, earlier) {
        (0, 0) => "429 Too Many Requests\r\nRetry-After: 1".into(),
        (1, 0) => {
            // A date has whole seconds, so this one is two to three away.
            let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3));
            format!("503 Service Unavailable\r\nRetry-After: {date}")
        }
        _ => "200 OK".into(),
    });
    assert!(succeeded, "{output}");
    for item in [0, 1] {
        let waited = requests[&item][1].duration_since(requests[&item][0]).unwrap();
        assert!(waited >= Duration::from_secs(1), "item {item} was retried after {waited:?}");
    }
    assert_eq!(requests.values().map(Vec::len).sum::<usize>(), 12);
}

#[test]
fn an_item_that_cannot_be_had_fails_its_own_callers_only() {
    let (succeeded, output, _) = run_against(|item, _| match item {
        0 => "404 Not Found".into(),
        1 => "500 Internal Server Error".into(),
        2 => "429 Too Many Requests\r\nRetry-After: 3600".into(),
        3 => "200 OK\r\nContent-Length: 100".into(),
        _ => "200 OK".into(),
    });
    assert!(!succeeded);
    let lines = Vec::from_iter(output.lines());
    for (line, status) in lines.iter().zip(["404", "500", "429", "cut short"]) {
        assert!(line.contains(status), "{output}");
    }
    assert!(lines[0].contains("attempt 1") && lines[1].contains("attempt 4"), "{output}");
    assert!(lines[4..10].iter().all(|line| line.ends_with(": ok")), "{output}");
}
