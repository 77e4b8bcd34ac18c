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
    catch(code).map_err(discard).ok()
}

#[cold]
fn discard(panic: Panic) {
    // A payload is a user's value too, so its `Drop` may panic.
    if let Err(second) = catch(|| drop(panic)) {
        std::mem::forget(second);
    }
}
