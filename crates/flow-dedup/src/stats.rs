/// What a cache has done since it was built.
///
/// Each `call`, `force` and `get` counts once, in `hits`, `misses` or `joined`.
///
/// ```
/// use flow_dedup::Dedup;
///
/// let squares: Dedup<u64, u64, String> = Dedup::builder().build()?;
/// squares.insert(3, 9);
/// assert_eq!((squares.get(&3), squares.get(&4)), (Some(9), None));
///
/// let stats = squares.stats();
/// assert_eq!((stats.hits, stats.misses), (1, 1));
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Reads that the cache answered.
    pub hits: u64,
    /// Calls that started a load, and `get`s that found nothing.
    pub misses: u64,
    /// Calls that joined a load under way.
    pub joined: u64,
    /// Loads that failed, timed out or panicked, refreshes included. A shared load counts once.
    pub failures: u64,
    /// Live entries that were removed to stay within `max_size`.
    pub evicted: u64,
    /// Entries that were removed after their lifetime had ended.
    pub expired: u64,
    /// Background loads that `refresh_after` started.
    pub refreshes: u64,
    /// Loads under way now, even those that were invalidated.
    pub in_flight: u64,
}

impl Stats {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            hits: self.hits + other.hits,
            misses: self.misses + other.misses,
            joined: self.joined + other.joined,
            failures: self.failures + other.failures,
            evicted: self.evicted + other.evicted,
            expired: self.expired + other.expired,
            refreshes: self.refreshes + other.refreshes,
            in_flight: self.in_flight + other.in_flight,
        }
    }
}
