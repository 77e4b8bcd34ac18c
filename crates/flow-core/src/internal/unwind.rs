use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The payload of a panic.
pub type Panic = Box<dyn Any + Send>;

/// Runs a user's code, for a caller that resumes its panic later.
#[inline]
pub fn catch<T>(code: impl FnOnce() -> T) -> Result<T, Panic> {
    catch_unwind(AssertUnwindSafe(code))
}

/// Runs a user's code whose panic has no caller to go to. The panic hook has reported it.
#[inline]
pub fn contain<T>(code: impl FnOnce() -> T) -> Option<T> {
    catch(code).map_err(discard_panic).ok()
}

/// Drops a user's value where no caller could take its panic.
#[inline]
pub fn discard<T>(value: T) {
    contain(|| drop(value));
}

/// Discards one value at a time: two panics in one collection's drop would abort the process.
#[inline]
pub fn discard_each<T>(values: impl IntoIterator<Item = T>) {
    values.into_iter().for_each(discard);
}

#[cold]
fn discard_panic(panic: Panic) {
    // A payload is a user's value too, so its `Drop` may panic.
    if let Err(second) = catch(|| drop(panic)) {
        std::mem::forget(second);
    }
}
