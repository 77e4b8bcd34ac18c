//! Where PostgreSQL's programs are, and who may run them.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Debian keeps one directory here for each major version.
const VERSIONS: &str = "/usr/lib/postgresql";

#[derive(Debug)]
pub(crate) struct Installation {
    bin: PathBuf,
    /// The `postgres` user and group when we are root, as whom the server refuses to run.
    account: Option<(u32, u32)>,
}

impl Installation {
    /// The newest server on this machine.
    pub(crate) fn find() -> Result<Self> {
        let versions = fs::read_dir(VERSIONS).into_iter().flatten().flatten();
        let (_, bin) = versions
            .filter_map(|dir| Some((dir.file_name().to_str()?.parse::<u32>().ok()?, dir.path())))
            .map(|(version, dir)| (version, dir.join("bin")))
            .filter(|(_, bin)| bin.join("initdb").exists())
            .max()
            .context("no PostgreSQL server is installed: run `apt-get install postgresql`")?;
        let account = match id(&["-u"])? {
            0 => Some((id(&["-u", "postgres"])?, id(&["-g", "postgres"])?)),
            _ => None,
        };
        Ok(Self { bin, account })
    }

    pub(crate) fn program(&self, name: &str) -> PathBuf {
        self.bin.join(name)
    }

    /// A command that runs as the server's user. It has a process group of its own, so that a
    /// Ctrl-C meant for a program under test leaves that program a database to drain into.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir("/").process_group(0);
        if let Some((user, group)) = self.account {
            command.uid(user).gid(group);
        }
        command
    }

    /// Gives `path` to the server's user.
    pub(crate) fn hand_over(&self, path: &Path) -> Result<()> {
        let (user, group) = self.account.unzip();
        Ok(std::os::unix::fs::chown(path, user, group)?)
    }
}

fn id(args: &[&str]) -> Result<u32> {
    Ok(run(Command::new("id").args(args))?.trim().parse()?)
}

/// Runs `command` to its end. Gives its output, or the first line of its complaint.
pub(crate) fn run(command: &mut Command) -> Result<String> {
    let program = Path::new(command.get_program()).display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program}: {}", complaint.lines().next().unwrap_or("failed"));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
