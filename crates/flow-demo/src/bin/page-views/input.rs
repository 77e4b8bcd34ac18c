//! Where the paths come from.

use std::fs::File;
use std::future::poll_fn;
use std::io::{self, Read};
use std::path::Path;
use std::pin::Pin;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use futures_lite::io::{AsyncBufRead, AsyncBufReadExt, BufReader};
use futures_lite::stream::{self, BoxedLocal, StreamExt};
use smol::Unblock;

const GENERATED_VIEWS: usize = 1_000_000;
const GENERATED_PAGES: f64 = 2_000.0;

/// Far above any URL. A file with no line ends is refused before it can fill the memory.
const LONGEST_LINE: usize = 1 << 20;

pub type Paths = BoxedLocal<Result<Vec<u8>>>;

pub fn open(file: Option<&Path>) -> Result<Paths> {
    Ok(match file {
        None => generated(),
        Some(file) if file == Path::new("-") => lines(io::stdin(), "standard input".to_owned()),
        Some(file) => {
            let name = file.display().to_string();
            lines(File::open(file).with_context(|| format!("cannot open {name}"))?, name)
        }
    })
}

/// The same views every time. Page `n` gets about `1 / n` as many as the first.
fn generated() -> Paths {
    let mut random = fastrand::Rng::with_seed(1);
    let page = move || (GENERATED_PAGES + 1.0).powf(random.f64()) as u32;
    let paths = stream::repeat_with(page).map(|page| Ok(format!("/page/{page}").into_bytes()));
    paths.take(GENERATED_VIEWS).boxed_local()
}

/// The lines of `source` that are not blank, trimmed, and read on another thread. A byte order
/// mark is obeyed; otherwise a path is its bytes, UTF-8 or not.
fn lines(source: impl Read + Send + 'static, name: String) -> Paths {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    let reader = BufReader::new(Unblock::with_capacity(LONGEST_LINE, text));
    stream::try_unfold((reader, 1), async |(mut reader, mut number)| {
        Ok(next_line(&mut reader, &mut number).await?.map(|line| (line, (reader, number))))
    })
    .map(move |line: Result<_>| line.with_context(|| format!("cannot read {name}")))
    .boxed_local()
}

/// A line ends at LF or CR, so CRLF only adds a blank one.
async fn next_line(
    reader: &mut (impl AsyncBufRead + Unpin),
    number: &mut u64,
) -> Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    loop {
        // `fill_buf` polls twice, and panics at the end of an `Unblock`, which then reads again.
        let read = poll_fn(|cx| {
            Pin::new(&mut *reader).poll_fill_buf(cx).map_ok(|buffer| {
                let length = buffer.iter().take_while(|byte| !b"\r\n".contains(byte)).count();
                line.extend_from_slice(&buffer[..length]);
                (length, buffer.get(length).copied())
            })
        });
        let (length, ending) = read.await?;
        let at_end = length == 0 && ending.is_none();
        ensure!(line.len() <= LONGEST_LINE, "line {number} is longer than {LONGEST_LINE} bytes");
        reader.consume(length + usize::from(ending.is_some()));
        *number += u64::from(ending == Some(b'\n'));

        if ending.is_some() || at_end {
            match line.trim_ascii() {
                [] if at_end => return Ok(None),
                [] => line.clear(),
                path if path.len() < line.len() => return Ok(Some(path.to_vec())),
                _ => return Ok(Some(line)),
            }
        }
    }
}
