use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;

use foldhash::fast::RandomState;

/// How a coalescing batcher tells that two items are for the same key.
pub(crate) trait Keying<T>: Send + Sync + 'static {
    /// What a row must keep beside its item in order to be compared.
    type Key: Send + 'static;

    const COALESCES: bool = true;

    fn key_and_hash(&self, item: &T, hasher: &RandomState) -> (Self::Key, u64);

    fn is_same(&self, one: (&Self::Key, &T), other: (&Self::Key, &T)) -> bool;
}

/// Every item is a row of its own.
pub(crate) struct NoKey;

impl<T> Keying<T> for NoKey {
    type Key = ();

    const COALESCES: bool = false;

    fn key_and_hash(&self, _: &T, _: &RandomState) -> ((), u64) {
        ((), 0)
    }

    fn is_same(&self, _: (&(), &T), _: (&(), &T)) -> bool {
        false
    }
}

/// The key is made once, and kept with the row.
pub(crate) struct OwnedKey<F>(pub F);

impl<T, K, F> Keying<T> for OwnedKey<F>
where
    K: Hash + Eq + Send + 'static,
    F: Fn(&T) -> K + Send + Sync + 'static,
{
    type Key = K;

    #[inline]
    fn key_and_hash(&self, item: &T, hasher: &RandomState) -> (K, u64) {
        let key = self.0(item);
        let hash = hasher.hash_one(&key);
        (key, hash)
    }

    #[inline]
    fn is_same(&self, (one, _): (&K, &T), (other, _): (&K, &T)) -> bool {
        one == other
    }
}

/// The key is borrowed from the item whenever it is needed.
pub(crate) struct BorrowedKey<F, K: ?Sized>(pub F, pub PhantomData<fn(&K)>);

impl<T, K, F> Keying<T> for BorrowedKey<F, K>
where
    K: Hash + Eq + ?Sized + 'static,
    F: Fn(&T) -> &K + Send + Sync + 'static,
{
    type Key = ();

    #[inline]
    fn key_and_hash(&self, item: &T, hasher: &RandomState) -> ((), u64) {
        ((), hasher.hash_one(self.0(item)))
    }

    #[inline]
    fn is_same(&self, ((), one): (&(), &T), ((), other): (&(), &T)) -> bool {
        self.0(one) == self.0(other)
    }
}
