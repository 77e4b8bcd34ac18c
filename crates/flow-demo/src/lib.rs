//! Real programs on real databases, and the tests that span crates.
