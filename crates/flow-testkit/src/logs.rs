use std::cell::RefCell;
use std::io;
use std::sync::Once;

thread_local! {
    static CAPTURED: RefCell<Option<Vec<u8>>> = const { RefCell::new(None) };
}

/// Captures what this thread logs through `tracing`, until it is dropped.
#[derive(Debug)]
pub struct Logs(());

impl Logs {
    /// Starts to capture, at every level.
    pub fn capture() -> Self {
        // One global subscriber: with one for each thread, parallel tests race on tracing's
        // cache of which events anybody wants.
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
            subscriber.without_time().with_writer(|| ThisThread).init();
        });
        CAPTURED.set(Some(Vec::new()));
        Self(())
    }

    /// The lines so far that contain `text`.
    pub fn matching(&self, text: &str) -> Vec<String> {
        let bytes = CAPTURED.with_borrow(Clone::clone).unwrap_or_default();
        let all = String::from_utf8_lossy(&bytes);
        all.lines().filter(|line| line.contains(text)).map(String::from).collect()
    }
}

impl Drop for Logs {
    fn drop(&mut self) {
        CAPTURED.set(None);
    }
}

struct ThisThread;

impl io::Write for ThisThread {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        CAPTURED.with_borrow_mut(|captured| captured.as_mut().map(|all| all.extend(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
