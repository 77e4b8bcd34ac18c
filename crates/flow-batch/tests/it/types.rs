//! What the types promise: their traits, their sizes and their messages.

use std::error::Error as StdError;
use std::fmt::Debug;

use anyhow::anyhow;
use flow_batch::*;
use flow_testkit::{ms, on_every_runtime};

/// Neither `Clone` nor `Debug`.
struct Opaque;

/// Not `Clone`, and not `Display`.
#[derive(Debug)]
struct Bare;

#[test]
fn handles_and_values_have_their_traits() {
    fn is_handle<T: Clone + Send + Sync + Unpin + Debug + 'static>() {}
    fn is_movable<T: Send + Sync + Unpin + Debug + 'static>() {}
    fn is_error<T: StdError + Send + Sync + 'static>() {}

    is_handle::<Batcher<Opaque, Opaque, Bare>>();
    is_handle::<(Batch<Bare>, BatchId, Error<Bare>, Unwritten, Metrics, Health, Overflow)>();
    is_movable::<Receipt<std::marker::PhantomPinned, Bare>>();
    is_movable::<Builder<Opaque, Opaque, Bare>>();
    is_error::<Error<anyhow::Error>>();
    is_error::<Error<Box<dyn StdError + Send + Sync>>>();
    is_error::<Error<String>>();
    is_error::<Rejected<Opaque>>();
    is_error::<Unwritten>();
    is_error::<ShutdownError>();
}

#[test]
fn a_batch_can_be_made_for_testing_a_sink() {
    let batch = Batch::from(vec![1, 2]);
    assert_eq!((&batch[..], batch.attempt()), (&[1, 2][..], 1));
    assert_eq!(Vec::from_iter(&batch), [&1, &2]);
    assert_eq!(batch.id(), batch.clone().id());
    assert_ne!(batch.id(), Batch::from(vec![1, 2]).id());
}

#[test]
#[should_panic = "never empty"]
fn a_batch_cannot_be_made_empty() {
    _ = Batch::<u32>::from(Vec::new());
}

on_every_runtime! {
    async fn every_future_can_be_spawned_even_with_a_boxed_error(env) {
        let sink = |_: Batch<Opaque>| async { Ok::<_, Box<dyn StdError + Send + Sync>>(()) };
        let batcher = Batcher::builder(sink).runtime(env.runtime()).build().unwrap();
        let task = env.spawn(async move {
            batcher.ready().await;
            batcher.enqueue(Opaque).await?;
            batcher.submit(Opaque).await?.await?;
            batcher.add(Opaque).await?;
            batcher.flush().await?;
            batcher.close_timeout(ms(1)).await?;
            batcher.close().await?;
            batcher.close_on_signals([Signal::Interrupt], ms(1)).await?;
            anyhow::Ok(batcher.metrics().written)
        });
        assert_eq!(task.await.unwrap(), 3);
    }

    async fn a_future_holds_its_item_once(env) {
        const ITEM: [u8; 1024] = [0; 1024];
        let sink = |_: Batch<[u8; 1024]>| async { Ok::<_, Bare>([0u8; 1024]) };
        let batcher = Batcher::builder(sink).runtime(env.runtime()).build().unwrap();
        assert!(size_of_val(&batcher.add(ITEM)) <= 1024 + 128);
        assert!(size_of_val(&batcher.enqueue(ITEM)) <= 1024 + 64);
        assert!(size_of_val(&batcher.submit(ITEM)) <= 1024 + 64);
        assert!(size_of_val(&batcher.flush()) <= 256 && size_of_val(&batcher.close()) <= 256);
        assert!(size_of_val(&batcher) <= 16 && size_of::<Receipt<[u8; 1024], Bare>>() <= 32);
    }

    async fn an_error_shows_the_sinks_whole_chain(env) {
        let sink = |_: Batch<u32>| async { Err::<(), _>(anyhow!("refused").context("connecting")) };
        let batcher = Batcher::builder(sink).runtime(env.runtime()).build().unwrap();
        let error = batcher.add(1).await.unwrap_err();
        assert!(error.to_string().ends_with("connecting: refused"), "{error}");
        assert_eq!(error.inner().unwrap().root_cause().to_string(), "refused");
    }
}
