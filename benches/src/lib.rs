//! The performance suite and the fault experiments.
