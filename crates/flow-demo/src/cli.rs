//! What the programs' command lines have in common.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::store::Store;

/// Enough for every flush and load that a program has in flight.
pub const POSTGRES_CONNECTIONS: usize = 32;

/// The options that choose a database which outlives the program.
#[derive(Debug, clap::Args)]
pub struct Database {
    /// The SQLite file to use
    #[arg(long, value_name = "FILE", default_value = "flow-demo.sqlite")]
    sqlite: PathBuf,
    /// Use the schema `flow_demo` of this PostgreSQL database instead
    #[arg(long, value_name = "URL", conflicts_with = "sqlite")]
    postgres: Option<String>,
}

impl Database {
    /// Opens the database, and creates the tables that it lacks.
    pub async fn open(&self) -> Result<Store> {
        match &self.postgres {
            Some(url) => Store::postgres(url, "flow_demo", POSTGRES_CONNECTIONS).await,
            None => Store::sqlite(&self.sqlite).await,
        }
    }
}

/// The exit status for `outcome`. An error is printed as one line, with its causes.
pub fn exit_status(outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {}", format!("{error:#}").replace('\n', " "));
    ExitCode::FAILURE
}
