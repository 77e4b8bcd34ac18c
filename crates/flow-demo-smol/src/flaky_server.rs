//! Something to fetch from: most items fail at first, each in its own way.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use smol::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use smol::net::{TcpListener, TcpStream};
use smol::stream::StreamExt;

/// Serves in the background until the program ends.
pub async fn start() -> Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    let seen = Arc::new(Mutex::new(HashSet::new()));
    let serve = async move {
        while let Ok((stream, _)) = listener.accept().await {
            smol::spawn(answer(stream, seen.clone())).detach();
        }
    };
    smol::spawn(serve).detach();
    Ok(address)
}

async fn answer(mut stream: TcpStream, seen: Arc<Mutex<HashSet<u8>>>) -> Result<()> {
    let mut lines = BufReader::new(stream.clone().take(4096)).lines();
    let request = lines.try_next().await?.context("no request")?;
    while lines.try_next().await?.is_some_and(|header| !header.is_empty()) {}
    let item = request.strip_prefix("GET /items/").and_then(|rest| rest.split(' ').next());
    let item: u8 = item.context("no such route")?.parse()?;

    let is_first = seen.lock().unwrap().insert(item);
    let reply = match item % 4 {
        1 if is_first => {
            eprintln!("server: 500 for item {item}");
            "500 Internal Server Error\r\n\r\n".to_owned()
        }
        2 if is_first => {
            eprintln!("server: 429 for item {item}, with Retry-After: 1");
            "429 Too Many Requests\r\nRetry-After: 1\r\n\r\n".to_owned()
        }
        3 if is_first => {
            eprintln!("server: stalling on item {item}");
            // Until the client gives up and closes the connection.
            lines.try_next().await?;
            return Ok(());
        }
        _ => format!("200 OK\r\n\r\n{item} squared is {}", u32::from(item).pow(2)),
    };
    Ok(stream.write_all(format!("HTTP/1.0 {reply}").as_bytes()).await?)
}
