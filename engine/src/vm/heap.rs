//! The heap: size classes in pages, and a mark-and-sweep collector that moves nothing.
//!
//! A pointer carries [`MAGIC`] above its address, so the collector takes any such word for a pointer and needs no
//! layouts. An Int that looks like one only keeps some garbage. Allocation never collects: it asks for a poll, where
//! every pointer in use is on the shadow stack.

use hashbrown::HashTable;
use language::value::Value;

use super::{Context, Runtime, address};
use crate::fault::{Fault, Outcome};

/// The high half of every pointer. No short text has this top byte.
pub(crate) const MAGIC: i64 = 0x7ff7_5a3c << 32;
const PAGE: usize = 16 << 10;
const GRANULE: usize = 16;
const STRETCH: usize = 256;
const CLASSES: [usize; 18] = [16, 32, 48, 64, 80, 96, 128, 160, 192, 256, 384, 512, 768, 1024, 1360, 2048, 2720, 4096];
/// So many bytes are allocated between two collections, or rather more than are alive if that is more.
const NURSERY: usize = 1 << 20;

/// The address of the cursor for objects of this size, and their size with padding. `None` for a large one.
#[inline]
pub(crate) fn class_of(bytes: usize) -> Option<(i64, usize)> {
    const BY_GRANULES: [u8; 257] = {
        let (mut table, mut granules) = ([0; 257], 1);
        while granules < table.len() {
            let smaller = table[granules - 1];
            table[granules] = smaller + (CLASSES[smaller as usize] < granules * GRANULE) as u8;
            granules += 1;
        }
        table
    };
    let class = usize::from(*BY_GRANULES.get(bytes.div_ceil(GRANULE))?);
    Some((address::CURSORS + 16 * class as i64, CLASSES[class]))
}

#[derive(Clone, Copy)]
enum Page {
    Free,
    Small {
        class: u8,
    },
    /// The first page of a large object.
    Large {
        pages: u32,
        has_pointers: bool,
    },
    /// So many pages after the first.
    Later(u32),
}

/// A boxed value that stands for an object, or has the same contents. It goes when the object does.
pub(super) struct Twin {
    owner: i64,
    pub value: Value,
    /// How much of a list has been read through the host.
    pub reads: usize,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Heap {
    pages: Vec<Page>,
    free_pages: Vec<std::ops::Range<usize>>,
    /// For each size class, the runs of free slots.
    runs: [Vec<(usize, usize)>; CLASSES.len()],
    marks: Vec<u64>,
    /// The bytes that the last collection found alive, and those allocated since.
    live: usize,
    fresh: usize,
    is_due: bool,
    twins: Vec<Option<Twin>>,
    free_twins: Vec<usize>,
    /// The long texts, each with its hash.
    pub texts: HashTable<(u32, u32)>,
}

fn offset(pointer: i64) -> usize {
    (pointer as u32 as usize).wrapping_sub(address::HEAP as usize)
}

fn pointer(offset: usize) -> i64 {
    MAGIC + address::HEAP + offset as i64
}

fn is_marked(marks: &[u64], offset: usize) -> bool {
    marks[offset / GRANULE / 64] >> (offset / GRANULE % 64) & 1 != 0
}

impl Heap {
    /// Marks the object that a word points into. Gives its start and size, if it is new and may hold pointers.
    #[inline]
    fn mark(&mut self, word: i64) -> Option<(usize, usize)> {
        let mut page = offset(word) / PAGE;
        if let Page::Later(distance) = self.pages.get(page)? {
            page -= *distance as usize;
        }
        let (start, size, has_pointers) = match self.pages[page] {
            Page::Small { class } => {
                let size = CLASSES[class as usize];
                let start = offset(word) - ((offset(word) % PAGE) as u32 % size as u32) as usize;
                (start, size.min(PAGE - start % PAGE), true)
            }
            Page::Large { pages, has_pointers } => (page * PAGE, pages as usize * PAGE, has_pointers),
            Page::Free | Page::Later(_) => return None,
        };
        if is_marked(&self.marks, start) {
            return None;
        }
        self.marks[start / GRANULE / 64] |= 1 << (start / GRANULE % 64);
        self.live += size;
        has_pointers.then_some((start, size))
    }

    fn sweep(&mut self) {
        self.runs.iter_mut().for_each(Vec::clear);
        self.free_pages.clear();
        let mut page = 0;
        while page < self.pages.len() {
            let marks = &self.marks[page * PAGE / GRANULE / 64..][..PAGE / GRANULE / 64];
            let count = if let Page::Large { pages, .. } = self.pages[page] { pages as usize } else { 1 };
            if marks.iter().all(|word| *word == 0) {
                self.pages[page..page + count].fill(Page::Free);
                match self.free_pages.last_mut().filter(|run| run.end == page) {
                    Some(run) => run.end += count,
                    None => self.free_pages.push(page..page + count),
                }
            } else if let Page::Small { class } = self.pages[page] {
                let (size, runs) = (CLASSES[class as usize], &mut self.runs[class as usize]);
                for slot in (0..PAGE / size).map(|slot| page * PAGE + slot * size) {
                    match runs.last_mut() {
                        _ if is_marked(&self.marks, slot) => {}
                        Some(run) if run.1 == slot => run.1 += size,
                        _ => runs.push((slot, slot + size)),
                    }
                }
            }
            page += count;
        }
        self.free_pages.reverse();
        let marks = &self.marks;
        self.texts.retain(|(text, _)| is_marked(marks, offset((*text).into())));
        for (number, twin) in self.twins.iter_mut().enumerate() {
            match twin {
                Some(twin) if is_marked(marks, offset(twin.owner)) => self.live += twin.bytes,
                Some(_) => {
                    *twin = None;
                    self.free_twins.push(number);
                }
                None => {}
            }
        }
    }
}

impl Runtime {
    /// Counts memory that was taken, here or by the host, towards the next collection.
    pub fn account(&mut self, bytes: usize) {
        let (heap, cap) = (&mut self.heap, self.memory_cap);
        heap.fresh += bytes;
        if heap.fresh
            > (heap.live + heap.live.min(8 * NURSERY)).max(NURSERY).min(cap.saturating_sub(heap.live).max(cap / 8))
        {
            heap.is_due = true;
            self.set(address::POLL_AT, 0);
            self.set(address::PAUSE_AT, 0);
        }
    }

    pub(super) fn collect_if_due(&mut self, frame: i64) -> Outcome<()> {
        if !std::mem::take(&mut self.heap.is_due) {
            return Ok(());
        }
        let (base, top) = (self.get(address::BASE), self.get(address::TOP));
        let Self { heap, memory, pinned, queues, dictionaries, .. } = self;
        heap.marks.clear();
        heap.marks.resize(heap.pages.len() * PAGE / GRANULE / 64, 0);
        (heap.live, heap.fresh) = (8 * queues.iter().map(|queue| queue.words.len()).sum::<usize>(), 0);
        let shadow = memory.words(address::SHADOW_STACK, (frame as u32 as usize - address::SHADOW_STACK as usize) / 8);
        let stack = memory.words(base, (top - base) as usize / 8).chain([base]);
        let held = queues.iter().flat_map(|queue| &queue.words).chain(dictionaries.iter().flat_map(|it| &it.1));
        let roots = pinned.iter().chain(held).copied().chain(shadow).chain(stack);
        let is_pointer = |word: &i64| word >> 32 == MAGIC >> 32;
        let mut unscanned: Vec<_> = roots.filter(is_pointer).filter_map(|word| heap.mark(word)).collect();
        while let Some((start, size)) = unscanned.pop() {
            // Long runs of numbers are passed over a stretch at a time.
            for stretch in memory.slice(pointer(start), size).chunks(STRETCH) {
                let is_magic = |half: &[u8; 4]| i32::from_le_bytes(*half) == (MAGIC >> 32) as i32;
                let whole = stretch.as_array::<STRETCH>();
                if whole.is_none_or(|all| all.as_chunks().0.iter().fold(false, |any, half| any | is_magic(half))) {
                    for word in stretch.as_chunks().0.iter().map(|word| i64::from_le_bytes(*word)).filter(is_pointer) {
                        unscanned.extend(heap.mark(word));
                    }
                }
            }
        }
        heap.sweep();
        memory.slice_mut(address::CURSORS, 16 * CLASSES.len()).fill(0);
        if self.heap.live + language::value::bytes_in_maps() > self.memory_cap {
            Err(Fault::out_of_memory())
        } else {
            Ok(())
        }
    }

    /// Frees a large object that nothing refers to any more. A small one is left to the collector.
    pub fn free(&mut self, object: i64) {
        let (heap, page) = (&mut self.heap, offset(object) / PAGE);
        if let Some(Page::Large { pages, .. }) = heap.pages.get(page).copied() {
            heap.pages[page..page + pages as usize].fill(Page::Free);
            heap.free_pages.push(page..page + pages as usize);
            heap.live = heap.live.saturating_sub(pages as usize * PAGE);
        }
    }

    /// The number, from 1, of a new twin that takes about so many bytes of its own.
    pub(super) fn add_twin(&mut self, owner: i64, value: Value, bytes: usize) -> i64 {
        self.account(bytes);
        let number = self.heap.free_twins.pop().unwrap_or_else(|| {
            self.heap.twins.push(None);
            self.heap.twins.len() - 1
        });
        self.heap.twins[number] = Some(Twin { owner, value, reads: 0, bytes });
        number as i64 + 1
    }

    pub(super) fn twin_value(&self, object: i64) -> Option<&Value> {
        let number = (self.get(object + super::object::TWIN) as usize).checked_sub(1)?;
        self.heap.twins[number].as_ref().map(|twin| &twin.value)
    }

    pub(super) fn twin(&mut self, object: i64) -> Option<&mut Twin> {
        let number = (self.get(object + super::object::TWIN) as usize).checked_sub(1)?;
        self.heap.twins[number].as_mut()
    }
}

impl Context<'_> {
    /// An object that is all zeros.
    #[inline]
    pub fn allocate(&mut self, bytes: usize) -> Outcome<i64> {
        self.allocate_block(bytes, true)
    }

    /// The same, where the collector need not look inside a large object unless it `has_pointers`.
    #[inline]
    pub fn allocate_block(&mut self, bytes: usize, has_pointers: bool) -> Outcome<i64> {
        let Some((cursor, size)) = class_of(bytes) else { return self.allocate_large(bytes, has_pointers) };
        if self.get(cursor) == self.get(cursor + 8) {
            self.refill(cursor)?;
        }
        let object = self.get(cursor);
        self.set(cursor, object + size as i64);
        Ok(object)
    }

    #[inline(never)]
    fn refill(&mut self, cursor: i64) -> Outcome<()> {
        let class = (cursor - address::CURSORS) as usize / 16;
        let (start, end) = match self.heap.runs[class].pop() {
            Some((start, end)) => {
                self.memory.slice_mut(pointer(start), end - start).fill(0);
                self.account(end - start);
                (start, end)
            }
            None => {
                let page = self.take_pages(1)?;
                self.heap.pages[page] = Page::Small { class: class as u8 };
                (page * PAGE, page * PAGE + PAGE - PAGE % CLASSES[class])
            }
        };
        self.set(cursor, pointer(start));
        self.set(cursor + 8, pointer(end));
        Ok(())
    }

    #[inline(never)]
    fn allocate_large(&mut self, bytes: usize, has_pointers: bool) -> Outcome<i64> {
        if self.heap.live.saturating_add(bytes) > self.memory_cap || bytes > u32::MAX as usize {
            return Err(Fault::out_of_memory());
        }
        let pages = bytes.div_ceil(PAGE);
        let first = self.take_pages(pages)?;
        self.heap.pages[first] = Page::Large { pages: pages as u32, has_pointers };
        (1..pages).for_each(|later| self.heap.pages[first + later] = Page::Later(later as u32));
        Ok(pointer(first * PAGE))
    }

    /// The first of so many pages of zeros.
    fn take_pages(&mut self, count: usize) -> Outcome<usize> {
        self.account(count * PAGE);
        let heap = &mut self.heap;
        let Some(place) = heap.free_pages.iter().rposition(|run| run.len() >= count) else {
            let first = heap.pages.len();
            self.reach(address::HEAP as usize + (first + count) * PAGE)?;
            self.heap.pages.resize(first + count, Page::Free);
            return Ok(first);
        };
        let first = heap.free_pages[place].start;
        heap.free_pages[place].start += count;
        if heap.free_pages[place].is_empty() {
            heap.free_pages.remove(place);
        }
        self.memory.slice_mut(pointer(first * PAGE), count * PAGE).fill(0);
        Ok(first)
    }
}
