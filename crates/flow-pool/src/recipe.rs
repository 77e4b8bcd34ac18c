//! The three ways in which an input becomes attempts.

/// How the attempts of a task are made from its `Item` and the run's function `F`.
pub(crate) trait Recipe<F, Item, Fut> {
    /// What the user passes for each task.
    type Input;
    const CAN_REPEAT: bool = true;

    /// The item to make attempts from, or else the only attempt. Runs none of the user's code.
    fn unpack(input: Self::Input) -> (Option<Item>, Option<Fut>);

    /// May use up the item if the attempt `is_last`.
    fn attempt(function: &mut F, item: &mut Option<Item>, is_last: bool) -> Fut;
}

const KEPT: &str = "a task keeps its item until its last attempt";

/// Each input is a closure that makes an attempt.
pub(crate) struct Closures;

impl<Item: FnMut() -> Fut, Fut> Recipe<(), Item, Fut> for Closures {
    type Input = Item;

    #[inline]
    fn unpack(closure: Item) -> (Option<Item>, Option<Fut>) {
        (Some(closure), None)
    }

    #[inline]
    fn attempt((): &mut (), closure: &mut Option<Item>, _: bool) -> Fut {
        closure.as_mut().expect(KEPT)()
    }
}

/// Each input is an argument for the run's function.
pub(crate) struct Arguments;

impl<F: FnMut(Item) -> Fut, Item: Clone, Fut> Recipe<F, Item, Fut> for Arguments {
    type Input = Item;

    #[inline]
    fn unpack(item: Item) -> (Option<Item>, Option<Fut>) {
        (Some(item), None)
    }

    #[inline]
    fn attempt(function: &mut F, item: &mut Option<Item>, is_last: bool) -> Fut {
        function(if is_last { item.take() } else { item.clone() }.expect(KEPT))
    }
}

/// Each input is the attempt itself.
pub(crate) struct Futures;

impl<Fut> Recipe<(), (), Fut> for Futures {
    type Input = Fut;
    const CAN_REPEAT: bool = false;

    #[inline]
    fn unpack(future: Fut) -> (Option<()>, Option<Fut>) {
        (None, Some(future))
    }

    fn attempt((): &mut (), _: &mut Option<()>, _: bool) -> Fut {
        unreachable!("a plain future is never repeated")
    }
}
