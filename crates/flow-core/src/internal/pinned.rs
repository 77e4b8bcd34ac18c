#![allow(unsafe_code)]

use std::pin::Pin;

/// One element of a pinned slice.
#[inline]
pub fn pinned_at<T>(slice: Pin<&mut [T]>, index: usize) -> Pin<&mut T> {
    // SAFETY: the elements stay where they are for as long as the slice does, and are dropped in
    // place with it. A slice is `Unpin` only if its elements are, so nothing can move one out.
    unsafe { slice.map_unchecked_mut(|slice| &mut slice[index]) }
}
