//! What must compile.

use std::fmt::Debug;
use std::sync::Arc;

use flow_dedup::{Builder, Dedup, DedupFn, Error, Eviction, Stats};
use flow_testkit::ms;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Has only what a handle may ask of an error.
#[derive(Debug)]
struct Bare;

#[test]
fn handles_are_clone_send_sync_and_debug() {
    fn handle<T: Clone + Send + Sync + Debug + Unpin + 'static>() {}
    fn builder<T: Send + Sync + Debug + Default>() {}
    #[derive(Clone, Hash, PartialEq, Eq)]
    struct NotDebug;

    handle::<Dedup<NotDebug, NotDebug, Bare>>();
    handle::<DedupFn<std::cell::Cell<u8>, NotDebug, NotDebug, Bare>>();
    handle::<(Error<Bare>, Stats, Eviction)>();
    builder::<Builder<NotDebug, NotDebug, Bare>>();
}

#[test]
fn debug_shows_the_name_and_no_entry() {
    let cache: Dedup<&str, &str, Bare> = Dedup::builder().name("users").build().unwrap();
    cache.insert("key", "value");
    assert_eq!(format!("{cache:?}"), r#"Dedup { name: "users", len: 1, .. }"#);
}

#[tokio::test]
async fn calls_can_be_spawned_with_borrowed_keys_and_boxed_errors() {
    async fn handler(fetch: DedupFn<String, String, usize, BoxError>) -> Result<usize, BoxError> {
        let (cache, words) = (fetch.dedup(), ["a", "bc"]);
        let mut sum = 0;
        for word in words.iter().filter(|word| !word.is_empty()) {
            let (called, forced) = tokio::try_join!(
                cache.call(*word, || async { Ok(word.len()) }),
                cache.force(*word, || async { Ok(word.len()) }),
            )?;
            sum += called + forced + fetch.call(word.to_string()).await?;
            sum += fetch.force(word.to_string()).await? + fetch.raw(word.to_string()).await?;
        }
        Ok(sum)
    }
    let fetch = Dedup::builder().wrap(|word: String| async move { Ok(word.len()) }).unwrap();
    assert_eq!(tokio::spawn(handler(fetch.clone())).await.unwrap().unwrap(), 15);
    assert_eq!(smol::spawn(handler(fetch)).await.unwrap(), 15);
}

#[test]
fn a_future_holds_its_load_once() {
    let cache: Dedup<u64, u64, Bare> = Dedup::builder().build().unwrap();
    let loader = || async {
        let buffer = [0_u8; 10_000];
        std::future::ready(()).await;
        Ok(buffer[0].into())
    };
    assert!(size_of_val(&cache.call(&1, loader)) < 10_500);
    assert!(size_of_val(&cache.force(&1, loader)) < 10_500);
}

#[test]
fn errors_work_with_the_question_mark_and_keep_their_chain() {
    fn is_error<T: std::error::Error + Send + Sync + 'static>() {}
    is_error::<Error<anyhow::Error>>();
    is_error::<Error<BoxError>>();
    is_error::<Error<String>>();

    let failed = Error::Failed(Arc::new(anyhow::anyhow!("refused").context("connecting")));
    assert_eq!(failed.to_string(), "the load failed: connecting: refused");
    assert_eq!(failed.inner().unwrap().to_string(), "connecting");
    let timed_out = Error::<String>::TimedOut { after: ms(250) };
    assert_eq!(
        (&*timed_out.to_string(), timed_out.inner()),
        ("the load timed out after 250ms", None)
    );
}
