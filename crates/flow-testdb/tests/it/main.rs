//! The cluster, as a real server.

#![cfg(not(loom))]

use std::net::{Ipv4Addr, TcpStream};

use flow_testdb::Cluster;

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
