//! Loom fails a model in which a thread waits for ever, or a waker is leaked.

use flow_core::CancelToken;
use futures_lite::future::poll_once;
use loom::future::block_on;
use loom::thread;

#[test]
fn a_cancellation_reaches_one_waiter_while_another_gives_up() {
    loom::model(|| {
        let token = CancelToken::new();
        let (patient, hasty) = (token.cancelled(), token.cancelled());
        thread::spawn(|| block_on(poll_once(hasty)));
        thread::spawn(move || token.cancel());
        block_on(patient);
    });
}

#[test]
fn two_cancellations_wake_a_waiter() {
    loom::model(|| {
        let token = CancelToken::new();
        for token in [token.clone(), token.clone()] {
            thread::spawn(move || token.cancel());
        }
        block_on(token.cancelled());
        assert!(token.is_cancelled());
    });
}
