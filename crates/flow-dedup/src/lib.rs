//! Async single flight with a TTL cache: one load a key, on any runtime.
