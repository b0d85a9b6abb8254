//! The allocator, set to keep little memory that is not in use.

#[cfg(target_os = "linux")]
mod large;

use std::ffi::{c_int, c_long};

#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: large::MappingLarge<mimalloc::MiMalloc> = large::MappingLarge(mimalloc::MiMalloc);

#[cfg(not(target_os = "linux"))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay` in mimalloc.h: how many milliseconds pass before freed memory goes back to the system.
const PURGE_DELAY: c_int = 15;

#[expect(unsafe_code, reason = "the mimalloc crate does not wrap its options")]
unsafe extern "C" {
    /// Yields to a `MIMALLOC_*` variable, and ignores an unknown option.
    safe fn mi_option_set_default(option: c_int, value: c_long);
}

/// In the default of a whole second, tasks free more buffers than they ever hold at once. Call it before any thread
/// starts.
pub(crate) fn tune() {
    mi_option_set_default(PURGE_DELAY, 100);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[expect(unsafe_code, reason = "the mimalloc crate does not wrap its options")]
    unsafe extern "C" {
        safe fn mi_option_get(option: c_int) -> c_long;
    }

    #[test]
    fn the_option_that_is_set_is_the_delay_of_a_second() {
        assert_eq!(mi_option_get(PURGE_DELAY), 1000);
        tune();
        assert_eq!(mi_option_get(PURGE_DELAY), 100);
    }
}
