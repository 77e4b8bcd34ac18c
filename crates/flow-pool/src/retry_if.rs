use flow_core::Verdict;

/// In the type of a run or a call that has no `retry_if` yet: every error is worth a retry.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RetryAll;

/// In the type of a run or a call of plain futures, which cannot be repeated and so has no
/// `retry_if`. To retry, pass closures to [`Pool::run`](crate::Pool::run) or
/// [`Pool::call`](crate::Pool::call).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct NeverRetry;

/// A [`RetryIf`] with its type erased. Errors are rare, so the indirect call costs nothing.
pub(crate) type Judge<'a, E> = &'a mut dyn FnMut(&E) -> Verdict;

/// A user's `retry_if` function, which can be called without naming its bounds.
pub(crate) struct RetryIf<R, E> {
    function: R,
    call: fn(&mut R, &E) -> Verdict,
}

impl<R, E> RetryIf<R, E> {
    pub fn new<V: Into<Verdict>>(function: R) -> Self
    where
        R: FnMut(&E) -> V,
    {
        Self { function, call: |function, error| function(error).into() }
    }

    /// Leaves the decision to the pool's policy.
    pub fn unset(marker: R) -> Self {
        Self { function: marker, call: |_, _| Verdict::Retry }
    }

    pub fn judge(&mut self, error: &E) -> Verdict {
        (self.call)(&mut self.function, error)
    }
}
