//! A second process, which is this program again, with a [`Role`] to play.

use std::marker::PhantomData;
use std::process::{ExitStatus, Stdio};
use std::{env, io, thread};

use anyhow::{Context, Result, ensure};
use flow_experiments::{Lab, Location};
use flow_harness::Setup;
use futures_lite::io::{BufReader, Lines};
use futures_lite::{AsyncBufReadExt, StreamExt};
use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smol::process::{ChildStdout, Command};

use crate::{FLUSHES, kill, shutdown};

/// Holds the child's [`Orders`]. An argument would show a password to every user of the machine.
const VARIABLE: &str = "FLOW_BENCH_CHILD";

#[derive(Serialize, Deserialize)]
pub enum Role {
    Service(shutdown::Service),
    Victim,
    Successor,
}

#[derive(Serialize, Deserialize)]
struct Orders(Role, Setup, Location);

/// A running child, which [`report`]s values of type `R`. It is killed when this is dropped.
pub struct Child<R> {
    process: smol::process::Child,
    lines: Lines<BufReader<ChildStdout>>,
    reports: PhantomData<fn() -> R>,
}

impl<R: DeserializeOwned> Child<R> {
    /// Starts a child on the same kind of executor as `lab`, and on the same tables.
    pub fn start(lab: &Lab, role: Role) -> Result<Self> {
        let orders = Orders(role, lab.rt.setup(), lab.location.clone());
        let mut process = Command::new(env::current_exe()?)
            .env(VARIABLE, serde_json::to_string(&orders)?)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let lines = BufReader::new(process.stdout.take().context("no pipe")?).lines();
        Ok(Self { process, lines, reports: PhantomData })
    }

    /// The next report, or `None` once the child has ended.
    pub async fn next(&mut self) -> Result<Option<R>> {
        let line = self.lines.try_next().await?;
        Ok(line.map(|line| serde_json::from_str(&line)).transpose()?)
    }

    /// Skips reports until `wanted` takes one.
    pub async fn until<T>(&mut self, wanted: impl Fn(R) -> Option<T>) -> Result<T> {
        loop {
            if let Some(found) = wanted(self.next().await?.context("the child ended early")?) {
                return Ok(found);
            }
        }
    }

    /// The id is still the child's, since nothing has waited for it yet.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        let id = Pid::from_raw(self.process.id().try_into()?).context("no process id")?;
        Ok(kill_process(id, signal)?)
    }

    pub async fn wait(mut self) -> Result<ExitStatus> {
        // `status` would close it, which tells the child that its parent has gone.
        let _input = self.process.stdin.take();
        Ok(self.process.status().await?)
    }

    pub async fn succeed(self) -> Result<()> {
        let status = self.wait().await?;
        ensure!(status.success(), "the child failed: {status}");
        Ok(())
    }
}

/// Tells the parent. A short line is one write to a pipe, so a kill never leaves half of it.
pub fn report(report: impl Serialize) {
    let line = serde_json::to_string(&report).expect("a report is plain data") + "\n";
    print!("{line}");
}

/// Plays the role that the parent has given this process, if it has one.
pub fn run_if_child() -> Option<Result<()>> {
    env::var(VARIABLE).ok().map(|orders| {
        let Orders(role, setup, location) = serde_json::from_str(&orders)?;
        // The input ends only if the parent dies, and a child must not write on without it.
        thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(1);
        });
        setup.run(async move |rt| {
            let store = location.open(FLUSHES).await?;
            let lab = Lab { rt, store, location, cluster: None };
            match role {
                Role::Service(service) => service.run(lab).await,
                Role::Victim => kill::victim(lab).await,
                Role::Successor => kill::successor(lab).await,
            }
        })
    })
}
