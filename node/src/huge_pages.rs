//! Huge pages speed up a large job, but the allocator gives each thread its own, which doubles an idle node's memory.

/// Applies to the pages that the whole process touches from now on. It is only a hint, so it may fail.
pub fn allow(_allowed: bool) {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(!_allowed);
}
