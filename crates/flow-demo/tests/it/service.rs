//! The axum service, through HTTP.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::thread;

use flow_testdb::Cluster;
use rustix::process::Signal;
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::Request;

use crate::databases::Shared;
use crate::process::{Process, eventually};

const WITH_FLOW: &str = env!("CARGO_BIN_EXE_service");
const WITHOUT_FLOW: &str = env!("CARGO_BIN_EXE_service-without-flow");

struct Client {
    agent: Agent,
    address: String,
}

fn start(program: &str, database: &Shared, options: &[&str]) -> (Process, Client) {
    let mut command = Command::new(program);
    command.args(["--listen=127.0.0.1:0", &database.option()]).args(options);
    let mut service = Process::start(&mut command);
    let address = service.expect("listening on ");
    let agent = Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
    (service, Client { agent, address })
}

impl Client {
    fn try_send(&self, method: &str, path: &str, body: &str) -> Result<(u16, String), ureq::Error> {
        let request =
            Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let mut response = self.agent.run(request.body(body)?)?;
        Ok((response.status().as_u16(), response.body_mut().read_to_string()?))
    }

    fn status(&self, method: &str, path: &str, body: &str) -> u16 {
        self.try_send(method, path, body).unwrap().0
    }

    fn json(&self, method: &str, path: &str, body: &str) -> (u16, Value) {
        let (status, text) = self.try_send(method, path, body).unwrap();
        (status, serde_json::from_str(&text).expect(&text))
    }

    fn metric(&self, metric: &str, name: &str) -> f64 {
        let (_, text) = self.try_send("GET", "/metrics", "").unwrap();
        let series = format!("flow_{metric}{{name=\"{name}\"}} ");
        text.lines().find_map(|line| line.strip_prefix(&series)).expect(&text).parse().unwrap()
    }
}

#[test]
fn the_routes_answer_alike_with_and_without_flow() {
    for program in [WITH_FLOW, WITHOUT_FLOW] {
        for database in Shared::both() {
            let (_service, client) = start(program, &database, &[]);
            assert_eq!(client.status("GET", "/events/1", ""), 404);
            assert_eq!(client.json("POST", "/users/7/events", "it's"), (201, json!({ "id": 1 })));
            let event = json!({ "id": 1, "user_id": 7, "name": "it's" });
            assert_eq!(client.json("GET", "/events/1", ""), (200, event));

            assert_eq!(client.status("POST", "/users/7/events", ""), 422);
            assert_eq!(client.status("POST", "/users/7/events", &"x".repeat(2000)), 413);
            assert_eq!(client.status("POST", "/users/seven/events", "a"), 400);

            for _ in 0..3 {
                assert_eq!(client.status("POST", "/pages/5/views", ""), 202);
            }
            assert_eq!(client.status("PUT", "/users/7/presence", ""), 202);
            let views = || client.json("GET", "/pages/5/views", "").1;
            eventually("the views show", || (views() == json!({ "views": 3 })).then_some(()));
            let presence = || database.read(async |store| store.presence().await).pop();
            assert_eq!(eventually("the user is present", presence).0, 7);
        }
    }
}

#[test]
fn repeated_reads_are_one_query() {
    let database = Shared::sqlite();
    let (_service, client) = start(WITH_FLOW, &database, &[]);
    assert_eq!(client.status("POST", "/users/1/events", "a"), 201);
    for _ in 0..10 {
        assert_eq!(client.status("GET", "/events/1", ""), 200);
    }
    assert_eq!(client.metric("dedup_misses_total", "event_by_id"), 1.0);
    assert_eq!(client.metric("dedup_hits_total", "event_by_id"), 9.0);
    assert_eq!(client.metric("batch_written_total", "events"), 1.0);
}

#[test]
fn a_stalled_database_gives_503_and_loses_nothing() {
    for database in Shared::both() {
        let (mut service, client) = start(WITH_FLOW, &database, &["--max-held=2"]);
        assert_eq!(client.status("GET", "/health", ""), 200);
        let stall = database.stall();
        thread::scope(|scope| {
            let insert = || client.status("POST", "/users/1/events", "a");
            let waiting = [scope.spawn(insert), scope.spawn(insert)];
            eventually("both wait", || {
                (client.metric("batch_held", "events") == 2.0).then_some(())
            });
            assert_eq!(insert(), 503);
            let view = |page| client.status("POST", &format!("/pages/{page}/views"), "");
            assert_eq!([1, 2, 3].map(view), [202, 202, 503]);

            let (status, health) = client.json("GET", "/health", "");
            assert_eq!((status, &health["views"]["full"]), (503, &json!(true)));
            assert!(client.metric("batch_loss_window_seconds", "views") > 0.0);
            drop(stall);
            assert_eq!(waiting.map(|caller| caller.join().unwrap()), [201, 201]);
        });
        eventually("it is healthy", || (client.status("GET", "/health", "") == 200).then_some(()));
        service.signal(Signal::TERM);
        service.wait().success();
        assert_eq!(database.read(async |store| store.counts().await), [(1, 1), (2, 1)]);
        assert_eq!(database.read(async |store| store.events().await).len(), 2);
    }
}

#[test]
fn sigterm_finishes_a_request_before_it_drains() {
    let database = Shared::sqlite();
    let (mut service, client) = start(WITH_FLOW, &database, &[]);
    let mut slow = TcpStream::connect(&client.address).unwrap();
    let head = "POST /users/1/events HTTP/1.1\r\nContent-Length: 4\r\nExpect: 100-continue\r\n\r\n";
    slow.write_all(head.as_bytes()).unwrap();
    // The interim reply shows that the server has begun this request.
    slow.read_exact(&mut [0; b"HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    assert_eq!(client.status("PUT", "/users/7/presence", ""), 202);

    service.signal(Signal::TERM);
    eventually("it stops listening", || TcpStream::connect(&client.address).err());
    slow.write_all(b"late").unwrap();
    let mut reply = String::new();
    slow.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 201"), "{reply}");
    service.wait().success();
    assert_eq!(database.read(async |store| store.presence().await).len(), 1);
}

#[test]
fn sigterm_under_load_stores_every_accepted_view() {
    for database in Shared::both() {
        let (mut service, client) = start(WITH_FLOW, &database, &[]);
        let view = |n: &i64| client.try_send("POST", &format!("/pages/{}/views", n % 50), "");
        let accepted: usize = thread::scope(|scope| {
            let load = || (0..100_000).take_while(|n| matches!(view(n), Ok((202, _)))).count();
            let clients = [(); 4].map(|()| scope.spawn(load));
            let adds = || client.metric("batch_adds_total", "views");
            eventually("there is load", || (adds() > 500.0).then_some(()));
            service.signal(Signal::TERM);
            clients.into_iter().map(|client| client.join().unwrap()).sum()
        });
        service.wait().success();
        let counts = database.read(async |store| store.counts().await);
        assert_eq!(counts.iter().map(|&(_, total)| total).sum::<i64>(), accepted as i64);
    }
}

#[test]
fn it_answers_500_while_postgres_is_down_and_recovers_by_itself() {
    let Some(database) = Cluster::for_test().map(Shared::Postgres) else { return };
    let Shared::Postgres(cluster) = &database else { unreachable!() };
    let (mut service, client) = start(WITH_FLOW, &database, &[]);
    assert_eq!(client.status("POST", "/users/1/events", "before"), 201);
    cluster.stop().unwrap();
    assert_eq!(client.status("GET", "/events/1", ""), 500);
    assert_eq!(client.status("POST", "/users/1/events", "during"), 500);
    cluster.resume().unwrap();
    assert_eq!(client.status("GET", "/events/1", ""), 200);
    assert_eq!(client.status("POST", "/users/1/events", "after"), 201);

    service.signal(Signal::TERM);
    assert!(service.wait().stderr.contains("a request failed"));
    assert_eq!(database.read(async |store| store.events().await).len(), 2);
}
