//! Short names for the bounds that the public signatures spell out.

use std::fmt::Debug;
use std::hash::Hash;

pub(crate) trait Key: Hash + Eq + Send + Sync + 'static {}
impl<K: Hash + Eq + Send + Sync + 'static> Key for K {}

pub(crate) trait Value: Clone + Send + Sync + 'static {}
impl<V: Clone + Send + Sync + 'static> Value for V {}

pub(crate) trait Failure: Debug + Send + Sync + 'static {}
impl<E: Debug + Send + Sync + 'static> Failure for E {}
