//! The linear memory, which Wasmtime owns and both back ends use.

use std::ops::Range;
use std::ptr::NonNull;

use wasmtime::{MemoryType, Store};

use super::{Context, Runtime, address, wasmtime_backend};
use crate::fault::{Fault, Outcome};

const WASM_PAGE: usize = 1 << 16;
/// The memory grows by whole huge pages.
const GROWTH: usize = 2 << 20;

/// So many bytes after the heap are valid, so that a wide read may pass the end of a text.
const SLACK: usize = 16;

/// A view of the memory. Going through Wasmtime's store for each word would cost more than most of the host's calls.
pub(crate) struct Memory {
    pub(super) handle: Option<wasmtime::Memory>,
    bytes: NonNull<[u8]>,
}

impl Default for Memory {
    fn default() -> Self {
        Self { handle: None, bytes: NonNull::slice_from_raw_parts(NonNull::dangling(), 0) }
    }
}

#[allow(unsafe_code)]
impl Memory {
    /// `None` if the system refuses the address space.
    pub(super) fn store(runtime: Runtime) -> Option<Store<Runtime>> {
        let mut store = Store::new(wasmtime_backend::engine()?, runtime);
        let pages = (address::HEAP as usize + GROWTH) / WASM_PAGE;
        let handle = wasmtime::Memory::new(&mut store, MemoryType::new(pages as u32, None)).ok()?;
        store.data_mut().memory = Self { handle: Some(handle), bytes: NonNull::from(handle.data_mut(&mut store)) };
        Some(store)
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the view lies in the store that owns the memory, and is renewed whenever that grows. Compiled code
        // runs only while the store is borrowed mutably, so never while this slice lives.
        unsafe { self.bytes.as_ref() }
    }

    #[inline(always)]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`.
        unsafe { self.bytes.as_mut() }
    }

    /// Spares a large heap most of its page faults.
    #[cfg(target_os = "linux")]
    fn prefer_huge_pages(&mut self, from: usize) {
        let part = &mut self.bytes_mut()[from..];
        // SAFETY: the range is mapped, and this advice does not change its contents.
        unsafe { libc::madvise(part.as_mut_ptr().cast(), part.len(), libc::MADV_HUGEPAGE) };
    }

    #[cfg(not(target_os = "linux"))]
    fn prefer_huge_pages(&mut self, _from: usize) {}

    /// Returns the whole huge pages among some bytes to the system, after which they read as zeros. Gives their place
    /// among those bytes.
    #[cfg(target_os = "linux")]
    pub fn give_back(&mut self, address: i64, len: usize) -> Range<usize> {
        let bytes = self.slice_mut(address, len);
        let start = bytes.as_ptr().align_offset(GROWTH).min(len);
        let pages = &mut bytes[start..start + (len - start) / GROWTH * GROWTH];
        // SAFETY: the range lies in Wasmtime's private anonymous mapping, so this is no more than writing zeros to it.
        let is_done = !pages.is_empty()
            && unsafe { libc::madvise(pages.as_mut_ptr().cast(), pages.len(), libc::MADV_DONTNEED) } == 0;
        start..start + if is_done { pages.len() } else { 0 }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn give_back(&mut self, _address: i64, _len: usize) -> Range<usize> {
        0..0
    }
}

impl Memory {
    #[inline(always)]
    pub fn slice(&self, address: i64, len: usize) -> &[u8] {
        let start = address as u32 as usize;
        &self.bytes()[start..start + len]
    }

    #[inline(always)]
    pub fn slice_mut(&mut self, address: i64, len: usize) -> &mut [u8] {
        let start = address as u32 as usize;
        &mut self.bytes_mut()[start..start + len]
    }

    #[inline(always)]
    pub fn words(&self, address: i64, count: usize) -> impl DoubleEndedIterator<Item = i64> + Clone {
        self.slice(address, 8 * count).as_chunks().0.iter().map(|word| i64::from_le_bytes(*word))
    }

    #[inline(always)]
    pub fn get(&self, address: i64) -> i64 {
        i64::from_le_bytes(self.slice(address, 8).as_chunks().0[0])
    }

    #[inline(always)]
    pub fn set(&mut self, address: i64, word: i64) {
        self.slice_mut(address, 8).copy_from_slice(&word.to_le_bytes());
    }

    #[inline(always)]
    pub fn half(&self, address: i64) -> i64 {
        u32::from_le_bytes(self.slice(address, 4).as_chunks().0[0]).into()
    }

    #[inline(always)]
    pub fn set_half(&mut self, address: i64, half: i64) {
        self.slice_mut(address, 4).copy_from_slice(&(half as u32).to_le_bytes());
    }

    /// Room that is never written takes no memory, so a large block is not filled.
    pub fn zero(&mut self, address: i64, len: usize) {
        let (done, bytes) = (self.give_back(address, len), self.slice_mut(address, len));
        bytes[..done.start].fill(0);
        bytes[done.end..].fill(0);
    }

    #[inline]
    pub fn copy(&mut self, from: i64, to: i64, len: usize) {
        let from = from as u32 as usize;
        self.bytes_mut().copy_within(from..from + len, to as u32 as usize);
    }
}

impl Context<'_> {
    /// Makes the addresses below `end` valid.
    pub(super) fn reach(&mut self, end: usize) -> Outcome<()> {
        let (Some(handle), len) = (self.memory.handle, self.memory.bytes().len()) else { return Ok(()) };
        if end + SLACK > len {
            // Growing by more keeps whole huge pages ahead of the heap, wherever the memory starts.
            let more = (end + GROWTH).next_multiple_of(GROWTH) - len;
            handle.grow(&mut self.0, (more / WASM_PAGE) as u64).map_err(|_| Fault::out_of_memory())?;
            self.memory.bytes = NonNull::from(handle.data_mut(&mut self.0));
            self.memory.prefer_huge_pages(len);
        }
        Ok(())
    }
}
