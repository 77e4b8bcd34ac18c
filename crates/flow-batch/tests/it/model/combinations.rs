//! One eventful script under every combination of the features, so that none is left to chance.

use flow_batch::Overflow::{DropNewest, DropOldest, Wait};
use flow_testkit::Flavor;

use super::script::Coalescing::{Merge, Off, Replace};
use super::script::Fault::{BadRow, Permanent, Transient};
use super::script::{Action, Answer, Offer, Options, Step};

/// Overflows, fails in each way, overflows again, and closes with the sink stalled.
fn script() -> Vec<Step> {
    let flood = || {
        (0..16).map(|number| {
            let (key, weight) = (number * 5 % 13 % 9, usize::from(number % 4));
            Action::Offer(Offer {
                key,
                weight,
                breaks_merge: false,
                waits: true,
                wants_receipt: true,
            })
        })
    };
    let answers = [
        Answer::Fail(BadRow),
        Answer::Fail(Transient),
        Answer::Rows(vec![None, Some(Transient), Some(Permanent)]),
        Answer::Rows(vec![Some(Transient), None]),
        Answer::Rows(vec![None]),
    ];
    let answers = answers.into_iter().flat_map(|it| [Action::Advance(2), Action::Answer(0, it)]);
    let close = [Action::Advance(1), Action::Close(Some(2)), Action::Advance(2)];
    let actions = flood().chain([Action::Flush]).chain(answers).chain(flood()).chain(close);
    actions.map(|action| Step { action, runs_tasks: false, runs_producers: true }).collect()
}

#[test]
fn the_second_layer_combines_with_coalescing_retries_overflow_and_a_deadline() {
    for flavor in [Flavor::Tokio, Flavor::Smol, Flavor::Custom] {
        for coalescing in [Off, Replace, Merge] {
            for overflow in [Wait, DropOldest, DropNewest] {
                for features in 0..32 {
                    let [each, splits, weighs, retries, sink_keeps_batches] =
                        [1, 2, 4, 8, 16].map(|feature| features & feature != 0);
                    let options = Options {
                        flavor,
                        coalescing,
                        overflow,
                        age: Some(1),
                        batch: 4,
                        flushes: 2,
                        mark: 7,
                        weights: weighs.then_some((6, 11)),
                        retries: u32::from(retries) * 2,
                        retry_delay: 2,
                        timeout: None,
                        idempotent: false,
                        each,
                        splits,
                        sink_keeps_batches,
                    };
                    println!("{options:?}");
                    let metrics = flavor.run(|env| super::run(env, options, script()));
                    assert!(
                        metrics.dead_lettered > 0 && metrics.dropped + metrics.backpressured > 0
                    );
                    assert_eq!((metrics.splits > 0, metrics.retries > 0), (splits, retries));
                }
            }
        }
    }
}
