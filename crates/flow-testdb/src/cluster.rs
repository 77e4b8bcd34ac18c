use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

use crate::SKIP_VARIABLE;
use crate::installation::{Installation, run};

/// Waits for the end of its input, which comes however this process ends, and then cleans up.
const JANITOR: &str = r#"read -r _; "$1" stop --pgdata "$2/data" --mode immediate; rm -rf "$2""#;

/// Another process can take a free port before the server binds it.
const PORTS_TO_TRY: usize = 3;

/// A running PostgreSQL server on a free loopback port, with default durability and room for 300
/// connections.
///
/// It is stopped and its files are removed when this is dropped, or when the process is killed.
/// Every method blocks.
#[derive(Debug)]
pub struct Cluster {
    installation: Installation,
    dir: PathBuf,
    port: u16,
    password: String,
    janitor: Child,
}

impl Cluster {
    /// Creates and starts a cluster, which takes about a second.
    ///
    /// # Errors
    ///
    /// One line, which says what to install if there is no server.
    pub fn start() -> Result<Self> {
        let installation = Installation::find()?;
        let dir = tempfile::Builder::new()
            .prefix("flow-testdb-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        installation.hand_over(dir.path())?;
        let janitor = installation
            .command("sh")
            .args(["-c", JANITOR, "flow-testdb"])
            .args([&installation.program("pg_ctl"), dir.path()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let password = format!("{:032x}", fastrand::u128(..));
        let mut cluster = Self { installation, dir: dir.keep(), port: 0, password, janitor };
        cluster.initialise()?;

        let mut started = Ok(());
        for _ in 0..PORTS_TO_TRY {
            cluster.port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
            started = cluster.resume();
            if started.is_ok() {
                break;
            }
        }
        started.map(|()| cluster)
    }

    /// A cluster for one test, or `None` if [`SKIP_VARIABLE`] is set.
    ///
    /// # Panics
    ///
    /// If no cluster starts, so that no test is skipped unnoticed.
    pub fn for_test() -> Option<Self> {
        std::env::var_os(SKIP_VARIABLE).is_none().then(|| {
            Self::start().unwrap_or_else(|error| panic!("{error:#} (or set {SKIP_VARIABLE}=1)"))
        })
    }

    /// The URL of the `postgres` database, as its superuser.
    pub fn url(&self) -> String {
        self.url_through(self.port)
    }

    /// The same URL with another loopback port, such as that of a proxy.
    pub fn url_through(&self, port: u16) -> String {
        format!("postgres://postgres:{}@127.0.0.1:{port}/postgres", self.password)
    }

    /// The port on 127.0.0.1, which stays the same across restarts.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The directory that holds the cluster's data and its `log`.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Stops the server as a service manager would: open transactions are rolled back, and
    /// clients are disconnected.
    pub fn stop(&self) -> Result<()> {
        run(self.pg_ctl("stop").args(["--mode", "fast"])).map(drop)
    }

    /// Starts the server after [`stop`](Self::stop), and waits until it takes connections.
    pub fn resume(&self) -> Result<()> {
        let options = format!(
            "-h 127.0.0.1 -p {} -c unix_socket_directories= -c max_connections=300",
            self.port
        );
        let log = self.dir.join("log");
        let started = run(self.pg_ctl("start").args(["--options", &options, "--log"]).arg(&log));
        started.map(drop).with_context(|| {
            let log = fs::read_to_string(&log).unwrap_or_default();
            log.lines().rfind(|line| line.contains("FATAL")).unwrap_or("no server").to_owned()
        })
    }

    /// [`stop`](Self::stop), then [`resume`](Self::resume).
    pub fn restart(&self) -> Result<()> {
        self.stop()?;
        self.resume()
    }

    fn initialise(&self) -> Result<()> {
        // Without a password, any user of this machine could run programs as the server's user.
        let password_file = self.dir.join("password");
        fs::write(&password_file, &self.password)?;
        self.installation.hand_over(&password_file)?;
        run(self
            .tool("initdb")
            .args(["--username=postgres", "--auth=password", "--encoding=UTF8", "--no-locale"])
            .args(["--no-sync", "--pwfile"])
            .arg(password_file))
        .map(drop)
    }

    fn pg_ctl(&self, action: &str) -> Command {
        let mut command = self.tool("pg_ctl");
        command.args([action, "--wait"]);
        command
    }

    fn tool(&self, name: &str) -> Command {
        let mut command = self.installation.command(self.installation.program(name));
        command.env("PGDATA", self.dir.join("data"));
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // `wait` closes the janitor's input first.
        let _ = self.janitor.wait();
    }
}
