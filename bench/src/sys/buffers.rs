//! Buffers that the kernel picks from when data arrives, so that a waiting socket holds none.

use std::{io, slice};

use io_uring::{Submitter, types::BufRingEntry};

pub const GROUP: u16 = 0;
const COUNT: usize = 1024;
/// One cache line over a page, so that the buffers' first bytes fall in different cache sets.
const SIZE: usize = 4096 + 64;

/// The kernel wants page alignment, and pages are 64 KiB at most.
#[repr(C, align(65536))]
struct Shared {
    offers: [BufRingEntry; COUNT],
    buffers: [[u8; SIZE]; COUNT],
}

pub struct ProvidedBuffers {
    /// Raw, because the kernel writes to it.
    shared: *mut Shared,
    tail: u16,
}

impl ProvidedBuffers {
    /// # Safety
    /// No receive of this ring may be in flight when the result is dropped, or start afterwards.
    pub unsafe fn register(ring: &Submitter) -> io::Result<Self> {
        // SAFETY: `Shared` holds only integers, for which zero is valid.
        let shared = Box::into_raw(unsafe { Box::<Shared>::new_zeroed().assume_init() });
        let mut buffers = Self { shared, tail: 0 };
        // SAFETY: `Shared` starts with COUNT aligned entries, which the caller keeps alive.
        unsafe { ring.register_buf_ring_with_flags(shared as u64, COUNT as u16, GROUP, 0)? };
        (0..COUNT as u16).for_each(|id| buffers.offer(id));
        Ok(buffers)
    }

    /// Shows the first `length` bytes of buffer `id` to `read`, then returns it to the kernel.
    ///
    /// # Safety
    /// `id` and `length` must come from a completion that has not been consumed yet.
    pub unsafe fn consume(&mut self, id: u16, length: usize, read: impl FnOnce(&[u8])) {
        // SAFETY: the kernel wrote these bytes and leaves them alone until the next offer.
        read(unsafe { slice::from_raw_parts(self.start_of(id), length) });
        self.offer(id);
    }

    fn start_of(&self, id: u16) -> *const u8 {
        // SAFETY: `shared` is live, the index is checked, and no reference is made.
        unsafe { &raw const (*self.shared).buffers[usize::from(id)] }.cast()
    }

    fn offer(&mut self, id: u16) {
        let start = self.start_of(id);
        // SAFETY: at most COUNT buffers are on offer, so the kernel is done with the tail's entry.
        let entry = unsafe { &mut (*self.shared).offers[usize::from(self.tail) % COUNT] };
        entry.set_addr(start as u64);
        entry.set_len(SIZE as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: `shared` points to the first entry of the registered ring.
        unsafe { BufRingEntry::publish_tail(self.shared.cast(), self.tail) };
    }
}

impl Drop for ProvidedBuffers {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and by `register`'s contract the kernel is done with it.
        drop(unsafe { Box::from_raw(self.shared) });
    }
}
