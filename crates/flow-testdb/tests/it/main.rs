//! The cluster, as a real server.

#![cfg(not(loom))]

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use flow_testdb::{Cluster, SKIP_VARIABLE};

fn is_listening(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
}

#[test]
fn a_cluster_restarts_on_its_port_and_leaves_nothing_behind() {
    let Some(cluster) = Cluster::for_test() else { return };
    let (port, dir) = (cluster.port(), cluster.dir().to_owned());
    assert!(is_listening(port));
    cluster.stop().unwrap();
    assert!(!is_listening(port));
    cluster.resume().unwrap();
    assert!(is_listening(port));

    drop(cluster);
    assert!(!is_listening(port));
    assert!(!dir.exists());
}

#[test]
fn a_cluster_does_not_outlive_a_killed_process() {
    const IS_OWNER: &str = "FLOW_TESTDB_OWNER";
    if std::env::var_os(IS_OWNER).is_some() {
        let cluster = Cluster::start().unwrap();
        eprintln!("{} {}", cluster.port(), cluster.dir().display());
        std::io::stdin().lines().next();
        return;
    }
    if std::env::var_os(SKIP_VARIABLE).is_some() {
        return;
    }

    // This same test, in a process of its own, takes the branch above.
    let mut owner = Command::new(std::env::current_exe().unwrap())
        .args(["killed_process", "--nocapture"])
        .env(IS_OWNER, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let line = BufReader::new(owner.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let (port, dir) = line.split_once(' ').expect(&line);
    let (port, dir) = (port.parse().expect(&line), Path::new(dir));
    assert!(is_listening(port) && dir.exists());

    owner.kill().unwrap();
    owner.wait().unwrap();
    for _ in (0..3000).take_while(|_| dir.exists()) {
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(!dir.exists() && !is_listening(port));
}
