//! A loopback proxy for PostgreSQL that hangs up on some inserts, just after they have committed.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use futures_lite::io::BufReader;
use futures_lite::{AsyncReadExt, AsyncWriteExt, future};
use smol::Task;
use smol::net::{TcpListener, TcpStream};

/// One insert in this many loses its reply.
const PERIOD: u64 = 3;

/// The tags of the server's messages. Each is followed by a length that includes itself.
const COMMAND_COMPLETE: u8 = b'C';
const READY_FOR_QUERY: u8 = b'Z';
const HEADER: usize = 5;

/// It stops accepting when it is dropped.
pub struct Proxy {
    port: u16,
    inserts: Arc<AtomicU64>,
    _accepting: Task<io::Result<()>>,
}

impl Proxy {
    pub async fn start(server_port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (port, inserts) = (listener.local_addr()?.port(), Arc::new(AtomicU64::new(0)));
        let counter = inserts.clone();
        let _accepting = smol::spawn(async move {
            loop {
                let (client, _) = listener.accept().await?;
                smol::spawn(relay(client, server_port, counter.clone())).detach();
            }
        });
        Ok(Self { port, inserts, _accepting })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn lost_replies(&self) -> u64 {
        self.inserts.load(SeqCst) / PERIOD
    }
}

/// Both connections close when either direction ends.
async fn relay(mut client: TcpStream, server_port: u16, inserts: Arc<AtomicU64>) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let requests = futures_lite::io::copy(client.clone(), server.clone());
    let replies = async {
        let mut server = BufReader::new(server);
        loop {
            let message = read_message(&mut server).await?;
            let is_insert =
                message[0] == COMMAND_COMPLETE && message[HEADER..].starts_with(b"INSERT");
            if is_insert && (inserts.fetch_add(1, SeqCst) + 1).is_multiple_of(PERIOD) {
                // The server is ready again only after it has committed.
                while read_message(&mut server).await?[0] != READY_FOR_QUERY {}
                return Ok(0);
            }
            client.write_all(&message).await?;
        }
    };
    future::or(requests, replies).await.map(drop)
}

async fn read_message(server: &mut BufReader<TcpStream>) -> io::Result<Vec<u8>> {
    let mut header = [0; HEADER];
    server.read_exact(&mut header).await?;
    let [_tag, length @ ..] = header;
    let mut message = header.to_vec();
    message.resize(1 + u32::from_be_bytes(length) as usize, 0);
    server.read_exact(&mut message[HEADER..]).await?;
    Ok(message)
}
