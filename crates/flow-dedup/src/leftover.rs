use flow_core::internal::discard;

/// A user's key or value that the cache is done with. Declare it before the lock's guard, so that
/// it drops after the lock is released.
///
/// A panic in its `Drop` goes no further: whoever happens to evict it is not to blame.
pub(crate) struct Leftover<T>(pub(crate) Option<T>);

impl<T> Drop for Leftover<T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(value) = self.0.take() {
            discard(value);
        }
    }
}
