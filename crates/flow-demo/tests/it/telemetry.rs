//! The UDP producer.

use std::net::{Ipv4Addr, UdpSocket};
use std::process::Command;

use rustix::process::Signal;

use crate::databases::Shared;
use crate::process::Process;

fn start(database: &Shared, options: &[&str]) -> (Process, UdpSocket) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_telemetry"));
    command.args(["--listen=127.0.0.1:0", &database.option()]).args(options);
    let mut program = Process::start(&mut command);
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    socket.connect(program.expect("listening on ")).unwrap();
    (program, socket)
}

/// Stops the program. Gives its last report, and the readings in the database.
fn stop(mut program: Process, database: &Shared) -> (String, Vec<(i64, String)>) {
    program.signal(Signal::TERM);
    let report = program.wait().success().lines().last().unwrap().to_owned();
    let events = database.read(async |store| store.events().await);
    (report, events.into_iter().map(|(_, event)| (event.user_id, event.name)).collect())
}

#[test]
fn readings_are_stored_and_malformed_ones_counted() {
    for database in Shared::both() {
        let (mut program, socket) = start(&database, &[]);
        let too_long = format!("1 {}", "x".repeat(2000));
        for datagram in [&b""[..], b"7", b"7 ", b"x y", b"7 \xff", b"7 a\0b", too_long.as_bytes()] {
            socket.send(datagram).unwrap();
        }
        socket.send(b"7 temperature=21.5\r\n").unwrap();
        program.expect("received 1 ");
        let (report, stored) = stop(program, &database);
        assert_eq!(report, "received 1 = stored 1 + shed 0 + failed 0 + pending 0; malformed 7");
        assert_eq!(stored, [(7, "temperature=21.5".to_owned())]);
    }
}

#[test]
fn a_flood_at_a_stalled_database_is_shed_and_counted() {
    for database in Shared::both() {
        let (mut program, socket) = start(&database, &["--max-held=10"]);
        let stall = database.stall();
        // Each burst fits the socket's buffer, so the kernel drops nothing.
        for sent in [100, 200] {
            for device in sent - 100..sent {
                socket.send(format!("{device} on").as_bytes()).unwrap();
            }
            program.expect(&format!("received {sent} "));
        }
        drop(stall);
        let (report, stored) = stop(program, &database);
        assert_eq!(
            report,
            "received 200 = stored 10 + shed 190 + failed 0 + pending 0; malformed 0"
        );
        assert_eq!(stored.len(), 10);
    }
}
