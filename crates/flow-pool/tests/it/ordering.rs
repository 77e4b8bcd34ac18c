use flow_testkit::{ms, on_every_runtime};
use futures_lite::{StreamExt, stream};

use crate::support::*;

through! { Entry::RUNS;
    async fn results_come_in_input_order_however_tasks_finish(env, entry) {
        let tasks = Tasks::new(&env, |index, _| takes((index as u64 * 7919) % 101));
        let values = entry.start(&pool(&env, 150), &tasks, 500).await;
        assert_eq!(values, Ok((0..500).collect()));
        assert_eq!(tasks.attempts.peak(), 150);
    }

    async fn tasks_start_in_input_order(env, entry) {
        let tasks = Tasks::new(&env, |index, _| takes(1 + index as u64 % 3));
        entry.start(&pool(&env, 4), &tasks, 50).await.unwrap();
        assert!(tasks.begun.all().iter().map(|begun| begun.0).eq(0..50));
    }

    async fn input_is_pulled_only_as_tasks_start(env, entry) {
        let tasks = Tasks::taking(&env, 10);
        let run = entry.start(&pool(&env, 3), &tasks, usize::MAX);
        assert_eq!(tasks.pulled.len(), 0);
        let _run = env.spawn(run);
        env.advance(ms(5)).await;
        assert_eq!(tasks.pulled.len(), 3);
        env.advance(ms(10)).await;
        assert_eq!(tasks.pulled.len(), 6);
    }

    async fn a_run_that_waits_for_a_slot_has_pulled_one_task(env, entry) {
        let (pool, tasks) = (pool(&env, 1), Tasks::taking(&env, 1));
        env.spawn(Entry::Call.start(&pool, &Tasks::taking(&env, 10), 1));
        env.settle().await;
        env.spawn(entry.start(&pool, &tasks, 9));
        env.advance(ms(9)).await;
        assert_eq!((tasks.pulled.len(), tasks.begun.len()), (1, 0));
    }

    async fn a_blocked_task_holds_only_its_own_slot(env, entry) {
        let tasks = Tasks::new(&env, |index, _| takes(if index == 0 { 1000 } else { 1 }));
        let run = env.spawn(entry.start(&pool(&env, 2), &tasks, 100));
        env.advance(ms(99)).await;
        assert_eq!((tasks.begun.len(), tasks.attempts.alive()), (100, 1));
        assert_eq!(run.await, Ok((0..100).collect()));
    }

    async fn empty_input_gives_an_empty_vec_even_on_a_full_pool(env, entry) {
        let (pool, tasks) = (pool(&env, 1), Tasks::taking(&env, 10));
        env.spawn(Entry::Call.start(&pool, &tasks, 1));
        env.settle().await;
        assert_eq!(entry.start(&pool, &tasks, 0).await, Ok(vec![]));
        assert_eq!(now(&env), 0);
    }
}

on_every_runtime! {
    async fn tasks_may_borrow_and_need_not_be_send(env) {
        let (pool, total) = (pool(&env, 2), std::rc::Rc::new(std::cell::Cell::new(0)));
        let add = async |n: &u32| {
            env.sleep(ms(1)).await;
            ok(total.replace(total.get() + n)).await
        };
        let numbers = [1, 2];
        pool.map(&numbers, &add).await.unwrap();
        pool.run(numbers.iter().map(|n| || add(n))).await.unwrap();
        pool.run_once(numbers.iter().map(&add)).await.unwrap();
        pool.stream(stream::iter(&numbers), &add).count().await;
        pool.call(|| add(&100)).await.unwrap();
        pool.call_once(add(&100)).await.unwrap();
        assert_eq!(total.get(), 212);
    }

    async fn an_iterator_that_misstates_its_length_is_still_read_right(env) {
        struct Liar(std::ops::Range<usize>, usize);
        impl Iterator for Liar {
            type Item = usize;
            fn next(&mut self) -> Option<usize> {
                assert!(self.0.start <= self.0.end, "read after its end");
                self.0.start += 1;
                (self.0.start <= self.0.end).then(|| self.0.start - 1)
            }
            fn size_hint(&self) -> (usize, Option<usize>) {
                (self.1, Some(self.1))
            }
        }
        for claimed in [0, 3, usize::MAX] {
            let tasks = Tasks::taking(&env, 1);
            let values = pool(&env, 70).map(Liar(0..200, claimed), |n| tasks.attempt(n)).await;
            assert_eq!((values, tasks.attempts.peak()), (Ok((0..200).collect()), 70));
        }
    }
}
