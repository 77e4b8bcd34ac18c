//! What a batcher tells `tracing`.

use flow_batch::{Batch, Batcher, Overflow, Retry};
use flow_testkit::{Logs, ms, on_every_runtime};

use crate::support::{Polled, Rig, outcomes, put};

/// The sum of the `items` fields of the errors that report a loss.
fn items_reported_lost(logs: &Logs) -> u64 {
    let items = |line: &String| {
        assert!(line.contains("ERROR"), "{line}");
        let (_, rest) = line.rsplit_once("items=").unwrap();
        rest.split(' ').next().unwrap().parse::<u64>().unwrap()
    };
    logs.matching("lost; set").iter().map(items).sum()
}

on_every_runtime! {
    async fn every_kind_of_trouble_is_logged_by_name_without_items_or_keys(env) {
        let logs = Logs::capture();
        let rig = Rig::stalled(&env);
        let builder = rig.builder().name("orders").last_write_wins(String::clone);
        let builder = builder.high_water_mark(2).overflow(Overflow::DropNewest).timeout(ms(10));
        let builder = builder.retry(Retry::fixed(1, ms(1))).split_if(|fault| *fault == "bad row");
        let batcher = builder.build().unwrap();
        put(&batcher, ["secret 1", "secret 2", "secret 3"].map(String::from));
        rig.answer(0, Err("bad row")).await;
        rig.answer(1, Err("busy")).await;
        batcher.close().await.unwrap_err();

        for event in ["shed", "splitting", "retrying", "timed out", "dead-lettered"] {
            let lines = logs.matching(event);
            assert!(!lines.is_empty(), "nothing says {event:?}");
            assert!(lines.iter().all(|line| line.contains("name=\"orders\"")), "{lines:?}");
        }
        assert!(logs.matching("retrying")[0].contains("busy"));
        assert_eq!(logs.matching("secret"), [""; 0]);
        assert_eq!(logs.matching("ERROR"), [""; 0], "the hooks got every item");
    }

    async fn the_sink_runs_in_a_span_with_the_name_and_the_batch_id(env) {
        let logs = Logs::capture();
        let builder = Batcher::builder(|batch: Batch<u32>| {
            tracing::info!("in the sink");
            async move {
                futures_lite::future::yield_now().await;
                tracing::info!("in the sink");
                Ok::<_, ()>(batch.id())
            }
        });
        let id = builder.name("orders").runtime(env.runtime()).build().unwrap().add(1).await;
        let span = format!("flush{{name=\"orders\" id={} items=1", id.unwrap());
        let lines = logs.matching("in the sink");
        assert!(lines.len() == 2 && lines.iter().all(|line| line.contains(&span)), "{lines:?}");
    }

    async fn a_healthy_batcher_logs_nothing(env) {
        let logs = Logs::capture();
        let batcher = Rig::new(&env).bare().high_water_mark(5).build().unwrap();
        for item in 0..100 {
            batcher.enqueue(item).await.unwrap();
        }
        batcher.flush().await.unwrap();
        drop(batcher);
        env.settle().await;
        assert_eq!(logs.matching("flow_batch"), [""; 0]);
    }

    async fn a_flood_of_losses_is_a_few_lines_that_count_them_all(env) {
        let logs = Logs::capture();
        let builder = Rig::failing(&env, |_| Some("down")).bare().retry(Retry::fixed(1, ms(1)));
        let batcher = builder.high_water_mark(2).overflow(Overflow::DropNewest).build().unwrap();
        for _ in 0..300 {
            put(&batcher, 0..5);
            env.advance(ms(10)).await;
        }
        batcher.close().await.unwrap();
        assert!(logs.matching("flow_batch").len() <= 15);
        assert_eq!(items_reported_lost(&logs), 1500);
    }

    async fn every_item_lost_to_a_stopped_runtime_is_logged(env) {
        let logs = Logs::capture();
        let batcher = Rig::stalled(&env).bare().max_buffer(2).build().unwrap();
        put(&batcher, 0..15);
        env.settle().await;
        env.stop_runtime().await;
        drop(batcher);
        assert_eq!(items_reported_lost(&logs), 15);
    }

    async fn every_item_lost_at_a_deadline_that_nobody_awaits_is_logged(env) {
        let logs = Logs::capture();
        let batcher = Rig::stalled(&env).bare().max_buffer(2).build().unwrap();
        let receipts = put(&batcher, 0..15);
        Polled::waiting(batcher.close_timeout(ms(10))).cancel();
        outcomes(receipts).await;
        drop(batcher);
        env.settle().await;
        assert_eq!(items_reported_lost(&logs), 15);
    }

    async fn a_forgotten_close_is_a_warning_that_names_the_fix(env) {
        let logs = Logs::capture();
        put(&Rig::new(&env).bare().name("orders").build().unwrap(), [1, 2, 3]);
        let [line] = &logs.matching("WARN")[..] else { panic!("not one warning") };
        assert!(["close()", "pending=3", "orders"].iter().all(|part| line.contains(part)));
    }
}
