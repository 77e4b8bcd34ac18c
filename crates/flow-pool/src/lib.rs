//! An async concurrency limit with timeouts, retries and cancellation, on any runtime.
