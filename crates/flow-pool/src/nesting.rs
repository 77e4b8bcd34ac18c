//! Which pools' tasks this thread is in the middle of polling.

use std::cell::{Cell, RefCell};

use crate::shared::Shared;

/// A pool's address, or the value below.
type PoolId = usize;
const OUTSIDE_ALL: PoolId = 0;

#[cfg(not(loom))]
thread_local! {
    static INNERMOST: Cell<PoolId> = const { Cell::new(OUTSIDE_ALL) };
    /// Touched only when one pool runs inside another.
    static OUTER: RefCell<Vec<PoolId>> = const { RefCell::new(Vec::new()) };
}
#[cfg(loom)]
loom::thread_local! {
    static INNERMOST: Cell<PoolId> = Cell::new(OUTSIDE_ALL);
    static OUTER: RefCell<Vec<PoolId>> = RefCell::default();
}

/// While it lives, code on this thread is part of one of the pool's tasks, or of a stream's source.
pub(crate) struct Scope {
    enclosing: PoolId,
}

impl Scope {
    #[inline]
    pub fn enter(pool: &Shared) -> Self {
        let enclosing = replace_innermost(id(pool));
        if enclosing != OUTSIDE_ALL {
            OUTER.with(|outer| outer.borrow_mut().push(enclosing));
        }
        Self { enclosing }
    }
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        replace_innermost(self.enclosing);
        if self.enclosing != OUTSIDE_ALL {
            OUTER.with(|outer| outer.borrow_mut().pop());
        }
    }
}

/// Whether the caller is part of one of the pool's tasks, directly or through other pools.
#[inline]
pub(crate) fn is_inside(pool: &Shared) -> bool {
    let innermost = INNERMOST.with(Cell::get);
    innermost != OUTSIDE_ALL
        && (innermost == id(pool) || OUTER.with(|outer| outer.borrow().contains(&id(pool))))
}

#[inline]
fn replace_innermost(pool: PoolId) -> PoolId {
    INNERMOST.with(|innermost| innermost.replace(pool))
}

#[inline]
fn id(pool: &Shared) -> PoolId {
    std::ptr::from_ref(pool).addr()
}
