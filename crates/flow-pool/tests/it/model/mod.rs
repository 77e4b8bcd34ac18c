//! Random callers share a pool in virtual time, and a reference model judges what happened.

mod reference;
mod scenario;

use flow_pool::{CancelToken, Retry};
use flow_testkit::{Census, Env, ms};
use futures_lite::future;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use self::reference::{Ending, Record};
use self::scenario::{Job, Scenario, scenario};
use crate::support::{Tasks, assert_clean, builder, now, survive};

fn config() -> ProptestConfig {
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    match config.rng_seed {
        RngSeed::Random => ProptestConfig { rng_seed: RngSeed::Fixed(0xF10), ..config },
        RngSeed::Fixed(_) => config,
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_pool_does_what_the_model_allows(scenario in scenario()) {
        scenario.flavor.run(|env| play(env, &scenario));
    }
}

async fn play(env: Env, scenario: &Scenario) {
    let (token, attempts) = (CancelToken::new(), Census::new());
    let pool = builder(&env)
        .limit(scenario.limit)
        .timeout(scenario.timeout.map_or(std::time::Duration::MAX, ms))
        .retry(Retry::fixed(scenario.retries, ms(scenario.delay)))
        .cancel_token(token.clone())
        .build()
        .unwrap();

    let start = |job: &Job| {
        let script = job.clone();
        let mut tasks = Tasks::new(&env, move |index, attempt| script.step(index, attempt));
        tasks.attempts = attempts.clone();
        let run = survive(job.entry.start(&pool, &tasks, job.tasks.len()));
        let (arrival, patience) = (env.sleep(ms(job.arrives)), env.sleep(ms(job.gives_up)));
        let clock = env.clone();
        let caller = env.spawn(async move {
            arrival.await;
            let give_up = async {
                patience.await;
                Ending::Dropped
            };
            let finish = async { run.await.map_or(Ending::Panicked, Ending::Returned) };
            (future::or(give_up, finish).await, now(&clock))
        });
        (caller, tasks)
    };
    let callers: Vec<_> = scenario.jobs.iter().map(start).collect();
    if let Some(time) = scenario.cancelled_at {
        let due = env.sleep(ms(time));
        env.spawn(async move {
            due.await;
            token.cancel();
        });
    }

    let mut samples = Vec::new();
    for &time in &scenario.sampled_at {
        env.sleep(ms(time - now(&env))).await;
        samples.push((time, pool.running()));
    }
    let mut ended = Vec::new();
    for (caller, tasks) in callers {
        ended.push((caller.await, tasks));
    }
    pool.idle().await;
    let record = |((ending, ended_at), tasks): (_, Tasks)| Record {
        ending,
        ended_at,
        begun: tasks.begun.all(),
        pulled: tasks.pulled.len(),
    };
    let records: Vec<_> = ended.into_iter().map(record).collect();
    reference::judge(scenario, &records, &samples);
    assert!(attempts.peak() <= scenario.limit);
    assert_eq!(attempts.alive(), 0);
    assert_clean(&env, &pool, scenario.limit).await;
}
