//! One GET, and which of its failures are worth another. The full HTTP clients for async Rust
//! depend on tokio, and this request needs none of what they add.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use flow_pool::Verdict;
use smol::io::{AsyncReadExt, AsyncWriteExt};
use smol::net::TcpStream;

const LONGEST_REPLY: u64 = 1 << 20;

#[derive(Debug)]
pub enum Failure {
    Transport(io::Error),
    Refused { status: u16, retry_after: Option<Duration> },
}

impl Failure {
    pub fn verdict(&self) -> Verdict {
        match *self {
            Self::Transport(_) => Verdict::Retry,
            Self::Refused { status: 429 | 500.., retry_after } => {
                retry_after.map_or(Verdict::Retry, Verdict::RetryAfter)
            }
            Self::Refused { .. } => Verdict::Stop,
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Transport(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Transport(error) => error.fmt(f),
            Self::Refused { status, .. } => write!(f, "HTTP status {status}"),
        }
    }
}

pub async fn get(server: SocketAddr, path: &str) -> Result<String, Failure> {
    // In HTTP/1.0, a reply is never chunked and ends with its connection.
    let mut stream = TcpStream::connect(server).await?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {server}\r\n\r\n").as_bytes()).await?;
    let mut reply = Vec::new();
    if stream.take(LONGEST_REPLY).read_to_end(&mut reply).await? as u64 == LONGEST_REPLY {
        return Err(io::Error::other("the reply is 1 MiB or longer").into());
    }
    parse(&reply)
}

fn parse(reply: &[u8]) -> Result<String, Failure> {
    let cut_short = || Err(io::Error::other("the reply was cut short").into());
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut head = httparse::Response::new(&mut headers);
    let parsed = head.parse(reply).map_err(io::Error::other)?;
    let (httparse::Status::Complete(head_length), Some(status)) = (parsed, head.code) else {
        return cut_short();
    };
    let header = |name| {
        let header = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        std::str::from_utf8(header.value).ok()
    };

    let body = &reply[head_length..];
    if status != 200 {
        Err(Failure::Refused { status, retry_after: header("retry-after").and_then(delay) })
    } else if header("content-length").is_some_and(|length| length.parse() != Ok(body.len())) {
        cut_short()
    } else {
        Ok(String::from_utf8_lossy(body).into_owned())
    }
}

/// `Retry-After` holds either seconds or a date.
fn delay(retry_after: &str) -> Option<Duration> {
    retry_after.parse().ok().map(Duration::from_secs).or_else(|| {
        let date = httpdate::parse_http_date(retry_after).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    })
}
