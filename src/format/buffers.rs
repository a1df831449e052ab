//! Reuses the buffers of blocks that have been read. Allocating each would be a tenth of a scan.

use std::cell::RefCell;

/// Enough for a stored block of the default size.
const CAPACITY: usize = 4096 + 32;
/// Enough for all that a scan reads ahead.
const MOST_KEPT: usize = 12;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// An empty buffer with room for `len` bytes.
#[inline]
pub(crate) fn take(len: usize) -> Vec<u8> {
    if !(CAPACITY / 8 * 7..=CAPACITY).contains(&len) {
        return Vec::with_capacity(len);
    }
    let spare = SPARE.try_with(|spare| spare.borrow_mut().pop());
    spare.ok().flatten().unwrap_or_else(|| Vec::with_capacity(CAPACITY))
}

#[inline]
pub(super) fn give_back(buffer: &mut Vec<u8>) {
    if buffer.capacity() == CAPACITY {
        buffer.clear();
        // A thread that is ending has no use for it.
        _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < MOST_KEPT {
                spare.push(std::mem::take(buffer));
            }
        });
    }
}
