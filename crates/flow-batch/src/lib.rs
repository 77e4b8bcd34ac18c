//! Async write batching and coalescing with bounded memory and no silent loss, on any runtime.
