//! Puts a batcher together, around the store that its options call for.

use std::sync::Arc;

use flow_core::CancelToken;
use flow_core::internal::Host;
use flow_core::internal::sync::Mutex;
use flow_core::internal::sync::atomic::AtomicBool;

use crate::Batcher;
use crate::admit::{Absorb, Entrance, PlainDoor, RowsDoor};
use crate::batch_id::BatchIds;
use crate::callbacks::{Callbacks, Fault, Value};
use crate::flush::start_alarm;
use crate::options::{Options, Overflow};
use crate::shared::{Shared, SharedState};
use crate::state::State;
use crate::store::{Keying, NoKey, Rows, Segments, Store};

/// Checked options, with all else that does not depend on the store.
pub(crate) struct Parts<T, R, E> {
    pub options: Options,
    pub callbacks: Callbacks<T, R, E>,
    pub runtime: Host,
}

impl<T: Value, R: Value, E: Fault> Parts<T, R, E> {
    pub(crate) fn without_coalescing(self) -> Batcher<T, R, E> {
        if self.callbacks.weigher.is_some() || self.options.overflow == Overflow::DropOldest {
            return self.with_rows(NoKey, Absorb::replace());
        }
        let (inlet, store) = Segments::new(&self.options);
        let (shared, state) = self.start(store);
        let door = PlainDoor { inlet: inlet.clone(), state };
        Batcher { entrance: Arc::new(Entrance::new(shared, Some(inlet), Box::new(door))) }
    }

    pub(crate) fn with_rows(
        self,
        keying: impl Keying<T>,
        absorb: Absorb<impl Fn(&mut T, T) + Send + Sync + 'static>,
    ) -> Batcher<T, R, E> {
        let store = Rows::new(&self.options);
        let (shared, state) = self.start(store);
        let door = RowsDoor { keying, absorb, hasher: Default::default(), state };
        Batcher { entrance: Arc::new(Entrance::new(shared, None, Box::new(door))) }
    }

    fn start<S>(self, store: S) -> (Arc<Shared<T, R, E>>, SharedState<S>)
    where
        S: Store<Item = T, Output = R, Fault = E>,
    {
        let Self { options, callbacks, runtime } = self;
        let state = Arc::new(Mutex::new(State::new(&options, runtime.now(), store)));
        let shared = Arc::new(Shared {
            options,
            callbacks,
            runtime,
            state: state.clone(),
            turn_is_over: AtomicBool::new(false),
            closing: CancelToken::new(),
            aborted: CancelToken::new(),
            ids: BatchIds::new(),
            throttles: Default::default(),
        });
        start_alarm(&shared);
        (shared, state)
    }
}
