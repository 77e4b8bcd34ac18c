/// A key is hashed once: one half picks its shard, and the other is its [`Fingerprint`].
#[derive(Clone, Copy, Default)]
pub(crate) struct KeyHash(pub(crate) u64);

impl KeyHash {
    #[inline]
    pub(crate) fn shard(self) -> usize {
        (self.0 >> 32) as usize
    }

    #[inline]
    pub(crate) fn fingerprint(self) -> Fingerprint {
        Fingerprint(self.0 as u32)
    }
}

/// Kept beside each key, so that tables grow and evict without running a user's `Hash` or `Eq`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Fingerprint(pub(crate) u32);

impl Fingerprint {
    /// hashbrown takes the bucket from the lowest bits and a tag from the highest.
    #[inline]
    pub(crate) fn table_hash(self) -> u64 {
        u64::from(self.0) << 32 | u64::from(self.0)
    }
}
