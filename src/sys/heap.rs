//! Tunes glibc's allocator for how long a process lives. With any other allocator, these do nothing.

/// For a command that observes a team and ends. Its heap continues in one huge page, where the system has them, which
/// is ten times as quick as faulting in each small one. Call it before any other thread starts.
pub fn prepare_for_a_command() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes integers. The advice is for a part of the block, and changes no content. The block is
    // never read or freed, and `realloc` gets the pointer that `malloc` gave.
    unsafe {
        const HUGE_PAGE: usize = 2 << 20;
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 8 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
        let block = libc::malloc(2 * HUGE_PAGE);
        if !block.is_null() {
            let padding = HUGE_PAGE - block.addr() % HUGE_PAGE;
            libc::madvise(block.byte_add(padding), HUGE_PAGE, libc::MADV_HUGEPAGE);
            // The padding stays allocated and untouched, so that the next allocation is in the huge page.
            std::hint::black_box(libc::realloc(block, padding));
        }
    }
}

/// For a process that runs for hours. Each of its short-lived threads would otherwise leave a heap of its own behind.
/// Call it before any of them starts.
pub fn prepare_for_a_service() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes integers.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Gives the free pages in the middle of the heap back to the system.
pub fn release_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches no memory that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
}
