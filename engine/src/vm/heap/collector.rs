//! A generational mark-and-sweep collector.
//!
//! An object that has survived a collection keeps its mark, and is old. A minor collection marks and sweeps only the
//! young, so that garbage is reused while it is still in the cache, however much else is alive. For that it must know
//! every pointer from an old object to a young one: whatever writes a pointer into an object that may have seen a poll
//! also remembers the slot (the write barrier). A major collection drops all marks first.

use std::ops::Range;

use language::value::bytes_in_maps;
use wide::i32x4;

use super::{CLASSES, GRANULE, Heap, MAGIC, PAGE, Page, offset, pointer};
use crate::fault::{Fault, Outcome};
use crate::vm::memory::Memory;
use crate::vm::{Runtime, address};

/// So many bytes are allocated between two collections, or more if the roots are many.
const NURSERY: usize = 512 << 10;
/// At least so many bytes grow old between two major collections, and at least as many as the first one scanned.
const LEAST_PROMOTED: usize = 4 << 20;
/// The slots that code can remember between two polls. If it has more, the next collection is a major one.
pub(crate) const MOST_REMEMBERED: i64 = 1 << 18;
/// A shorter gap between survivors is left unused, since each costs a call to the host, until such gaps are many.
const SHORTEST_RUN: usize = 512;
/// Marking an object takes about as long as scanning so many bytes.
const MARKING: usize = 32;
const STRETCH: usize = 256;

/// A bit for each granule, which stands for the object that starts there.
#[derive(Default)]
pub(super) struct Bits(Vec<u64>);

impl Bits {
    pub fn cover(&mut self, end: usize) {
        self.0.resize(end / GRANULE / 64, 0);
    }

    #[inline]
    pub fn has(&self, offset: usize) -> bool {
        self.0[offset / GRANULE / 64] >> (offset / GRANULE % 64) & 1 != 0
    }

    /// The words that have the bits of some offsets, each with the mask of those.
    #[inline]
    fn masks(offsets: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
        let (first, last) = (offsets.start / GRANULE, offsets.end / GRANULE - 1);
        (first / 64..last / 64 + 1).map(move |word| {
            (word, u64::MAX << first.saturating_sub(64 * word) & u64::MAX >> (64 * word + 63).saturating_sub(last))
        })
    }

    #[inline]
    fn set(&mut self, offset: usize, bit: bool) {
        let (word, place) = (&mut self.0[offset / GRANULE / 64], offset / GRANULE % 64);
        *word = *word & !(1 << place) | u64::from(bit) << place;
    }

    #[inline]
    pub fn clear(&mut self, offsets: Range<usize>) {
        Self::masks(offsets).for_each(|(word, mask)| self.0[word] &= !mask);
    }

    #[inline]
    fn for_each(&self, offsets: Range<usize>, mut visit: impl FnMut(usize)) {
        for (word, mask) in Self::masks(offsets) {
            let mut bits = self.0[word] & mask;
            while bits != 0 {
                visit((64 * word + bits.trailing_zeros() as usize) * GRANULE);
                bits &= bits - 1;
            }
        }
    }
}

/// What has been allocated since the last collection.
#[derive(Default)]
pub(super) struct Young {
    bytes: usize,
    /// Each with its size class.
    pub runs: Vec<(usize, Range<usize>)>,
    /// The first pages of large objects.
    pub large: Vec<usize>,
    pub twins: Vec<usize>,
    /// The slots of old objects that may point to young ones, unless some were lost.
    slots: Vec<u32>,
    has_lost_slots: bool,
}

fn is_pointer(word: i64) -> bool {
    word >> 32 == MAGIC >> 32
}

impl Heap {
    /// The start and size of the object around an address, and whether it may hold pointers.
    #[inline(always)]
    fn object_at(&self, address: i64) -> Option<(usize, usize, bool)> {
        let mut page = offset(address) / PAGE;
        if let Page::Later(distance) = self.pages.get(page)? {
            page -= *distance as usize;
        }
        match self.pages[page] {
            Page::Small { class } => {
                let size = CLASSES[class as usize];
                let start = offset(address) - ((offset(address) % PAGE) as u32 % size as u32) as usize;
                (start % PAGE + size <= PAGE).then_some((start, size, true))
            }
            Page::Large { pages, has_pointers } => Some((page * PAGE, pages as usize * PAGE, has_pointers)),
            Page::Free | Page::Later(_) => None,
        }
    }

    /// Marks the object that a word points into, if it is a pointer and that is young.
    #[inline(always)]
    fn mark(&mut self, word: i64, unscanned: &mut Vec<(usize, usize)>) {
        if is_pointer(word)
            && let Some((start, size, has_pointers)) = self.object_at(word)
            && !self.marks.has(start)
        {
            self.marks.set(start, true);
            self.effort += MARKING;
            self.promoted += size;
            if has_pointers && !self.leaves.has(start) {
                unscanned.push((start, size));
            }
        }
    }

    /// Marks what some words point to, outside themselves, and says whether there is any. Finding the pointers takes no
    /// branch for each word.
    #[inline(always)]
    fn scan(&mut self, memory: &Memory, start: i64, bytes: usize, unscanned: &mut Vec<(usize, usize)>) -> bool {
        let mut has_pointers = false;
        self.effort += bytes;
        for first in (0..bytes).step_by(STRETCH) {
            let (address, len) = (start + first as i64, STRETCH.min(bytes - first));
            let pairs = memory.slice(address, len.next_multiple_of(16)).as_chunks::<16>().0;
            let mut halves = pairs.iter().rfold(0, |bits: u64, pair| {
                let halves: [i32; 4] = std::array::from_fn(|at| i32::from_le_bytes(pair.as_chunks().0[at]));
                bits << 4 | u64::from(i32x4::from(halves).simd_eq(i32x4::splat((MAGIC >> 32) as i32)).to_bitmask())
            }) & u64::MAX >> (64 - len / 4);
            while halves != 0 {
                let word = memory.get(address + i64::from(halves.trailing_zeros() / 2 * 8));
                if (word as u32).wrapping_sub(start as u32) as usize >= bytes {
                    self.mark(word, unscanned);
                    has_pointers = true;
                }
                halves &= halves - 1;
            }
        }
        has_pointers
    }

    #[inline(always)]
    fn remember(&mut self, slot: i64) {
        if let Some((start, ..)) = self.object_at(slot).filter(|(start, ..)| self.marks.has(*start)) {
            self.leaves.set(start, false);
            self.young.slots.push(slot as u32);
            self.young.bytes += 4;
        }
    }

    /// Frees the gaps between the marked objects of a run, as far as they are not too short.
    fn sweep_run(&mut self, class: usize, run: Range<usize>, shortest: usize) {
        let (size, runs, mut free) = (CLASSES[class], &mut self.runs[class], run.start);
        let mut unused = 0;
        let mut gap = |gap: Range<usize>| if gap.len() >= shortest { runs.push(gap) } else { unused += gap.len() };
        self.marks.for_each(run.clone(), |start| gap(std::mem::replace(&mut free, start + size)..start));
        if free == run.start && run.len() + size > PAGE {
            return self.free_pages(run.start / PAGE..run.start / PAGE + 1);
        }
        gap(free..run.end);
        self.promoted += unused;
    }

    fn sweep_large(&mut self, page: usize) {
        if let Page::Large { pages, .. } = self.pages[page]
            && !self.marks.has(page * PAGE)
        {
            self.free_pages(page..page + pages as usize);
        }
    }

    fn sweep_twin(&mut self, number: usize) {
        match &self.twins[number] {
            Some(twin) if self.marks.has(offset(twin.owner)) => self.promoted += twin.bytes,
            Some(_) => {
                self.twins[number] = None;
                self.free_twins.push(number);
            }
            None => {}
        }
    }

    fn sweep_young(&mut self, young: Young, memory: &Memory) {
        self.texts.sweep_young(memory, |text| self.marks.has(offset(text)));
        young.large.into_iter().for_each(|page| self.sweep_large(page));
        young.runs.into_iter().for_each(|(class, run)| self.sweep_run(class, run, SHORTEST_RUN));
        young.twins.into_iter().for_each(|number| self.sweep_twin(number));
    }

    fn sweep_all(&mut self) {
        self.texts.sweep_all(|text| self.marks.has(offset(text)));
        self.runs.iter_mut().for_each(Vec::clear);
        self.free_pages.clear();
        let mut page = 0;
        while let Some(kind) = self.pages.get(page).copied() {
            match kind {
                Page::Small { class } => {
                    let end = (page + 1) * PAGE - PAGE % CLASSES[class as usize];
                    self.sweep_run(class.into(), page * PAGE..end, 1);
                }
                Page::Large { .. } => self.sweep_large(page),
                _ => self.free_pages(page..page + 1),
            }
            page += if let Page::Large { pages, .. } = kind { pages as usize } else { 1 };
        }
        self.free_pages.reverse();
        (0..self.twins.len()).for_each(|number| self.sweep_twin(number));
        let short = self.runs.iter().flatten().map(Range::len).filter(|len| *len < SHORTEST_RUN);
        if short.sum::<usize>() < self.promoted / 4 {
            self.runs.iter_mut().for_each(|runs| runs.retain(|run| run.len() >= SHORTEST_RUN));
        }
    }
}

impl Runtime {
    /// Counts memory that was taken towards the next collection.
    #[inline]
    pub(super) fn count_fresh(&mut self, bytes: usize) {
        self.heap.young.bytes += bytes;
        if self.heap.young.bytes > (2 * self.heap.roots).max(NURSERY).min(self.memory_cap / 8) {
            self.heap.is_due = true;
            self.set(address::POLL_AT, 0);
            self.set(address::PAUSE_AT, 0);
        }
    }

    /// The same for memory that the host holds, perhaps for an object that is old by the time that it is garbage.
    pub fn account(&mut self, bytes: usize) {
        self.heap.promoted += bytes;
        self.count_fresh(bytes);
    }

    /// Writes a word that may be a pointer into an object that may be old.
    #[inline]
    pub fn set_remembered(&mut self, slot: i64, word: i64) {
        self.set(slot, word);
        if is_pointer(word) {
            self.heap.remember(slot);
        }
    }

    /// Takes over the slots that code has remembered.
    fn gather_slots(&mut self) {
        let count = self.get(address::REMEMBERED_BYTES) as usize / 4;
        self.set(address::REMEMBERED_BYTES, 0);
        if count >= MOST_REMEMBERED as usize {
            self.heap.young.has_lost_slots = true;
            self.heap.leaves.0.fill(0);
        } else {
            let slots = self.memory.slice(address::REMEMBERED, 4 * count).as_chunks().0;
            slots.iter().for_each(|slot| self.heap.remember(u32::from_le_bytes(*slot).into()));
        }
        self.count_fresh(0);
    }

    /// The shadow stack ends at `frame`.
    pub(in crate::vm) fn collect_if_due(&mut self, frame: i64) -> Outcome<()> {
        self.gather_slots();
        if !std::mem::take(&mut self.heap.is_due) {
            return Ok(());
        }
        let (heap, cap) = (&self.heap, self.memory_cap);
        let held = |heap: &Heap| heap.live + heap.promoted + bytes_in_maps();
        let is_major = heap.young.has_lost_slots
            || heap.promoted + bytes_in_maps().saturating_sub(2 * heap.maps)
                > heap.major_effort.max(heap.live / 4).max(LEAST_PROMOTED)
            || held(heap) + heap.young.bytes > cap
                && (held(heap) + heap.young.bytes).saturating_sub(heap.live + heap.maps) > cap / 8;
        self.collect(frame, is_major);

        if is_major && held(&self.heap) > cap { Err(Fault::out_of_memory()) } else { Ok(()) }
    }

    fn collect(&mut self, frame: i64, is_major: bool) {
        let (base, top) = (self.get(address::BASE), self.get(address::TOP));
        let Self { heap, memory, pinned, queues, dictionaries, .. } = self;
        let (young, unscanned) = (std::mem::take(&mut heap.young), &mut Vec::new());
        let queued = 8 * queues.iter().map(|queue| queue.words.len()).sum::<usize>();
        if is_major {
            heap.marks.0.fill(0);
            (heap.promoted, heap.effort) = (queued, queued);
        } else {
            young.slots.iter().for_each(|slot| heap.mark(memory.get((*slot).into()), unscanned));
        }
        let held = queues.iter().flat_map(|queue| &queue.words).chain(dictionaries.iter().flat_map(|it| &it.1));
        pinned.iter().chain(held).chain([&base]).for_each(|word| heap.mark(*word, unscanned));
        heap.roots = queued + 8 * (pinned.len() + dictionaries.iter().map(|it| it.1.len()).sum::<usize>());
        let stacks = [(address::SHADOW_STACK, i64::from(frame as u32)), (base, top)];
        let statics = std::mem::take(&mut heap.statics);
        let stacks = stacks.into_iter().map(|(start, end)| (start, (end - start) as usize / 8));
        for (start, words) in stacks.chain(statics.iter().copied()) {
            heap.scan(memory, start, 8 * words, unscanned);
            heap.roots += 8 * words;
        }
        heap.statics = statics;
        while let Some((start, size)) = unscanned.pop() {
            let extent = (size >= PAGE).then(|| heap.extents.get(&start)).flatten();
            let size = extent.map_or(size, |extent| offset(memory.get(*extent)) - start);
            let has_pointers = heap.scan(memory, pointer(start), size, unscanned);
            heap.leaves.set(start, !has_pointers);
        }
        memory.slice_mut(address::CURSORS, 16 * CLASSES.len()).fill(0);
        if !is_major {
            return heap.sweep_young(young, memory);
        }
        heap.sweep_all();
        heap.live = std::mem::take(&mut heap.promoted);
        (heap.major_effort, heap.maps) = (heap.effort, bytes_in_maps());
    }
}
