//! Gives each large buffer a mapping of its own, in huge pages where the system has them.
//!
//! A table of a million groups then takes 512 times fewer page faults, misses the TLB less, and grows without a copy.
//! In small pages, the `shuffle` benchmark takes 7% to 28% longer.
//! Small buffers stay in small pages, where each thread's few would keep whole mebibytes resident.
#![expect(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::{copy_nonoverlapping, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering};

use libc::{MADV_HUGEPAGE, MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, MREMAP_MAYMOVE, PROT_READ, PROT_WRITE};
use mimalloc::MiMalloc;

const HUGE_PAGE: usize = 2 << 20;
/// No system's pages are smaller, so any mapping is aligned to this.
const PAGE: usize = 4 << 10;

/// For the shortest lengths, the mapping that was freed last. A reader that takes one for each row group would otherwise have the
/// system clear it each time.
static SPARES: [AtomicPtr<u8>; 4] = [const { AtomicPtr::new(null_mut()) }; 4];

/// The command's global allocator: huge pages for large buffers, and mimalloc for the others.
pub struct Allocator;

/// The length of a large buffer's mapping. The system starts a mapping of whole huge pages at a huge page.
fn mapped_length(size: usize, align: usize) -> Option<usize> {
    (size >= HUGE_PAGE && align <= PAGE).then(|| size.next_multiple_of(HUGE_PAGE))
}

/// Gives zeroed memory, or null.
fn map(length: usize) -> *mut u8 {
    // SAFETY: a new anonymous mapping overlaps nothing.
    let start = unsafe { libc::mmap(null_mut(), length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) };
    if start == MAP_FAILED {
        return null_mut();
    }
    // SAFETY: this advice changes no contents. If it is refused, the pages are small.
    unsafe { libc::madvise(start, length, MADV_HUGEPAGE) };
    start.cast()
}

/// Leaves a mapping, or null, as the spare of its length. Gives the one that the caller now owns, or null.
fn swap_spare(length: usize, start: *mut u8) -> *mut u8 {
    SPARES.get(length / HUGE_PAGE - 1).map_or(start, |spare| spare.swap(start, Ordering::AcqRel))
}

// SAFETY: callers give back the layout that a buffer has, and the layout alone decides who owns the buffer. A mapping is
// at least as long and as aligned as its layout.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let reuse = |length| {
            Some(swap_spare(length, null_mut())).filter(|spare| !spare.is_null()).unwrap_or_else(|| map(length))
        };
        // SAFETY: the caller's promises are passed on.
        mapped_length(layout.size(), layout.align()).map_or_else(|| unsafe { MiMalloc.alloc(layout) }, reuse)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        mapped_length(layout.size(), layout.align()).map_or_else(|| unsafe { MiMalloc.alloc_zeroed(layout) }, map)
    }

    #[inline]
    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        match mapped_length(layout.size(), layout.align()).map(|length| (swap_spare(length, start), length)) {
            Some((unused, _)) if unused.is_null() => {}
            // SAFETY: this is one whole mapping, which its last user is done with.
            Some((unused, length)) => _ = unsafe { libc::munmap(unused.cast(), length) },
            // SAFETY: the caller's promises are passed on.
            None => unsafe { MiMalloc.dealloc(start, layout) },
        }
    }

    #[inline]
    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        match (mapped_length(layout.size(), layout.align()), mapped_length(size, layout.align())) {
            // SAFETY: the caller's promises are passed on.
            (None, None) => unsafe { MiMalloc.realloc(start, layout, size) },
            (Some(old), Some(new)) if old == new => start,
            (Some(old), Some(new)) => {
                // SAFETY: this is one whole mapping, which stays as it is on a failure.
                let moved = unsafe { libc::mremap(start.cast(), old, new, MREMAP_MAYMOVE) };
                if moved == MAP_FAILED { null_mut() } else { moved.cast() }
            }
            // SAFETY: the caller promises that the size makes a layout. Both buffers hold the bytes that are copied.
            _ => unsafe {
                let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                if !moved.is_null() {
                    copy_nonoverlapping(start, moved, layout.size().min(size));
                    self.dealloc(start, layout);
                }
                moved
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Allocator, HUGE_PAGE};

    #[global_allocator]
    static ALLOCATOR: Allocator = Allocator;

    #[test]
    fn a_buffer_keeps_its_bytes_as_it_grows_and_shrinks_past_every_threshold() {
        let byte = |index: usize| (index % 251) as u8;
        let mut buffer = Vec::new();
        for size in [9, HUGE_PAGE, HUGE_PAGE + 1, HUGE_PAGE + 9, 3 * HUGE_PAGE, HUGE_PAGE, HUGE_PAGE - 1, 9] {
            buffer.truncate(size);
            buffer.shrink_to(size);
            buffer.reserve_exact(size - buffer.len());
            buffer.extend((buffer.len()..size).map(byte));
            assert_eq!(buffer.capacity(), size);
            assert!(buffer.iter().copied().eq((0..size).map(byte)), "{size}");
        }
    }

    #[test]
    fn a_size_that_cannot_be_had_is_refused_and_the_buffer_stays() {
        let mut buffer = vec![7_u8; HUGE_PAGE];
        assert!(buffer.try_reserve_exact(1 << 62).is_err());
        assert!(buffer.iter().all(|&byte| byte == 7));
    }
}
