use std::borrow::Cow;
use std::time::Duration;

use flow_core::ConfigError;
use flow_core::internal::{Host, is_forever};

use crate::Eviction;

/// What a builder was told. A duration that was not set is `Duration::MAX`.
pub(crate) struct Options<K, V> {
    pub(crate) name: Cow<'static, str>,
    pub(crate) cache: bool,
    pub(crate) max_size: usize,
    pub(crate) eviction: Eviction,
    pub(crate) ttl: Duration,
    pub(crate) ttl_for: Option<TtlFor<K, V>>,
    pub(crate) refresh_after: Duration,
    pub(crate) timeout: Duration,
}

type LifetimeFn<K, V> = dyn Fn(&K, &V) -> Duration + Send + Sync;

pub(crate) struct TtlFor<K, V> {
    pub(crate) lifetime: Box<LifetimeFn<K, V>>,
    /// The key is under the lock, where `lifetime` must not run.
    pub(crate) clone_key: fn(&K) -> K,
}

impl<K, V> Default for Options<K, V> {
    fn default() -> Self {
        Self {
            name: Cow::Borrowed("dedup"),
            cache: true,
            max_size: 100_000,
            eviction: Eviction::Fifo,
            ttl: Duration::MAX,
            ttl_for: None,
            refresh_after: Duration::MAX,
            timeout: Duration::MAX,
        }
    }
}

impl<K, V> Options<K, V> {
    /// The setting that leaves only single flight, if there is one.
    pub(crate) fn keeps_nothing(&self) -> Option<&'static str> {
        first_of([
            (!self.cache, "`cache(false)`"),
            (self.max_size == 0, "a `max_size` of 0"),
            (self.ttl.is_zero(), "a `ttl` of zero"),
        ])
    }

    pub(crate) fn refreshes(&self) -> bool {
        !is_forever(self.refresh_after)
    }

    /// The option by which an entry's age matters, if there is one.
    pub(crate) fn entries_age(&self) -> Option<&'static str> {
        first_of([
            (!is_forever(self.ttl) && self.keeps_nothing().is_none(), "`ttl`"),
            (self.ttl_for.is_some(), "`ttl_for`"),
            (self.refreshes(), "`refresh_after`"),
        ])
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        let zero = first_of([
            (self.timeout.is_zero(), "timeout"),
            (self.refresh_after.is_zero(), "refresh_after"),
        ]);
        if let Some(option) = zero {
            return Err(ConfigError::new(option, "must be above zero; leave it out for none"));
        }
        let needs_entries = first_of([
            (self.refreshes(), "refresh_after"),
            (self.ttl_for.is_some(), "ttl_for"),
            (self.eviction != Eviction::Fifo, "eviction"),
        ]);
        if let (Some(option), Some(setting)) = (needs_entries, self.keeps_nothing()) {
            let problem = format!("cannot work with {setting}, which keeps nothing: remove one");
            return Err(ConfigError::new(option, problem));
        }
        if self.refreshes() && self.refresh_after >= self.ttl {
            let (refresh_after, ttl) = (self.refresh_after, self.ttl);
            let problem =
                format!("must be below `ttl`, but {refresh_after:?} is not below {ttl:?}");
            return Err(ConfigError::new("refresh_after", problem));
        }
        Ok(())
    }

    /// The runtime to use, if any option needs one.
    pub(crate) fn host(&self, given: Option<Host>) -> Result<Option<Host>, ConfigError> {
        let needed_by = self.entries_age().or((!is_forever(self.timeout)).then_some("`timeout`"));
        let pick =
            |option| given.or_else(Host::pick_following).ok_or_else(|| Host::missing(option));
        needed_by.map(pick).transpose()
    }
}

fn first_of<const N: usize>(names: [(bool, &'static str); N]) -> Option<&'static str> {
    names.into_iter().find_map(|(applies, name)| applies.then_some(name))
}
