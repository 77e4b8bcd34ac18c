use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Wake, Waker};

use flow_core::BoxFuture;

/// The smallest executor: one thread, and tasks run in the order in which they were woken.
#[derive(Default)]
pub(crate) struct QueueExecutor(Mutex<State>);

#[derive(Default)]
struct State {
    spawned: u64,
    tasks: HashMap<u64, (BoxFuture, Waker)>,
    woken: VecDeque<u64>,
}

struct TaskWaker(Weak<QueueExecutor>, u64);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let Some(executor) = self.0.upgrade() else { return };
        let woken = &mut executor.0.lock().unwrap().woken;
        if woken.back() != Some(&self.1) {
            woken.push_back(self.1);
        }
    }
}

impl QueueExecutor {
    pub(crate) fn spawn(self: &Arc<Self>, task: BoxFuture) {
        let mut state = self.0.lock().unwrap();
        state.spawned += 1;
        let id = state.spawned;
        state.tasks.insert(id, (task, Arc::new(TaskWaker(Arc::downgrade(self), id)).into()));
        state.woken.push_back(id);
    }

    /// Polls one woken task, if there is one.
    pub(crate) fn try_tick(&self) -> bool {
        let mut state = self.0.lock().unwrap();
        let Some(id) = state.woken.pop_front() else { return false };
        let Some((mut task, waker)) = state.tasks.remove(&id) else { return true };
        drop(state);
        if task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
            self.0.lock().unwrap().tasks.insert(id, (task, waker));
        }
        true
    }
}
