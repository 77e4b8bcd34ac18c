/// What `cargo xtask bench` and the program of each group both accept.
#[derive(Clone, Debug, clap::Args, serde::Serialize, serde::Deserialize)]
pub struct Options {
    /// Run everything once at a small size, to see that it works. The timings mean nothing
    #[arg(long)]
    pub quick: bool,

    /// Run only rows whose name, peer or runtime contains TEXT. If repeated, all must match
    #[arg(long, value_name = "TEXT")]
    pub filter: Vec<String>,

    /// Of the timed comparisons, run only those that have a target
    #[arg(long)]
    pub targets: bool,

    /// Name the rows, and run none
    #[arg(long)]
    pub list: bool,

    /// Loop only flow's side of each comparison for this long, for a profiler
    #[arg(long, value_name = "SECONDS", conflicts_with = "criterion")]
    pub profile: Option<u64>,

    /// Run the comparisons as criterion suites, which report the change since their last run
    #[arg(long)]
    pub criterion: bool,

    /// Use a fresh schema on this PostgreSQL server, and not a throwaway cluster
    #[arg(long, value_name = "URL")]
    pub postgres: Option<String>,
}

impl Options {
    /// `full`, or `quick` under `--quick`.
    pub fn size<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }

    pub(crate) fn selects(&self, label: &str) -> bool {
        let label = label.to_lowercase();
        self.filter.iter().all(|text| label.contains(&text.to_lowercase()))
    }
}
