//! The heap: size classes in pages, where nothing ever moves.
//!
//! A pointer carries [`MAGIC`] above its address, so the [`collector`] takes any such word for a pointer and needs no
//! layouts. An Int that looks like one only keeps some garbage. Allocation never collects: it asks for a poll, where
//! every pointer in use is on the shadow stack.

mod collector;

use std::ops::Range;

use foldhash::HashMap;
use language::value::Value;

pub(crate) use self::collector::MOST_REMEMBERED;
use self::collector::{Bits, Young};
use super::intern::Texts;
use super::{Context, Runtime, address};
use crate::fault::{Fault, Outcome};

/// The high half of every pointer. No short text has this top byte.
pub(crate) const MAGIC: i64 = 0x7ff7_5a3c << 32;
const PAGE: usize = 16 << 10;
const GRANULE: usize = 16;
const CLASSES: [usize; 20] =
    [16, 32, 48, 64, 80, 96, 128, 160, 192, 256, 384, 512, 768, 1024, 1360, 2048, 2720, 4096, 5456, 8192];

/// The address of the cursor for objects of this size, and their size with padding. `None` for a large one.
#[inline]
pub(crate) fn class_of(bytes: usize) -> Option<(i64, usize)> {
    const BY_GRANULES: [u8; 513] = {
        let (mut table, mut granules) = ([0; 513], 1);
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
    free_pages: Vec<Range<usize>>,
    /// For each size class, the runs of free slots.
    runs: [Vec<Range<usize>>; CLASSES.len()],
    /// The old objects, and those of them that were found to hold no pointer and have been given none since.
    marks: Bits,
    leaves: Bits,
    young: Young,
    /// The bytes that the last major collection found alive, and those that have grown old since.
    live: usize,
    promoted: usize,
    /// What maps took after the last major collection. An old version that is garbage holds the later ones.
    maps: usize,
    /// What marking has cost since the last major collection began, in bytes scanned, and what that one cost.
    effort: usize,
    major_effort: usize,
    /// The bytes of roots that the last collection read.
    roots: usize,
    is_due: bool,
    twins: Vec<Option<Twin>>,
    free_twins: Vec<usize>,
    /// The blocks that code writes to with no write barrier.
    statics: Vec<(i64, usize)>,
    /// The large arrays that are used only in part, by their starts, each with the address of the word that has its end.
    extents: HashMap<usize, i64>,
    pub texts: Texts,
}

fn offset(pointer: i64) -> usize {
    (pointer as u32 as usize).wrapping_sub(address::HEAP as usize)
}

fn pointer(offset: usize) -> i64 {
    MAGIC + address::HEAP + offset as i64
}

impl Heap {
    /// A word that only looks like a pointer can mark free memory, where a new object would then pass for an old one.
    #[inline]
    fn make_young(&mut self, offsets: Range<usize>) {
        self.marks.clear(offsets.clone());
        self.leaves.clear(offsets);
    }

    fn free_pages(&mut self, pages: Range<usize>) {
        self.pages[pages.clone()].fill(Page::Free);
        match self.free_pages.last_mut() {
            Some(run) if run.end == pages.start => run.end = pages.end,
            Some(run) if run.start == pages.end => run.start = pages.start,
            _ => self.free_pages.push(pages),
        }
    }
}

impl Runtime {
    pub(super) fn list_classes(&mut self) {
        for (granules, (cursor, size)) in
            (0..address::CLASSES_LISTED).filter_map(|it| Some((it, class_of(it as usize * GRANULE)?)))
        {
            self.set(address::CLASSES + 8 * granules, cursor | (size as i64) << 32);
        }
    }

    /// Frees a large object that nothing refers to any more. A small one is left to the collector.
    pub fn free(&mut self, object: i64) {
        let (heap, page) = (&mut self.heap, offset(object) / PAGE);
        if let Some(Page::Large { pages, .. }) = heap.pages.get(page).copied() {
            let bytes = pages as usize * PAGE;
            heap.extents.remove(&(page * PAGE));
            heap.free_pages(page..page + pages as usize);
            if heap.marks.has(page * PAGE) {
                heap.live = heap.live.saturating_sub(bytes.saturating_sub(heap.promoted));
                heap.promoted = heap.promoted.saturating_sub(bytes);
            }
            self.memory.give_back(object, bytes);
        }
    }

    /// Spares the collector the unused room of an array that will be freed by [`Self::free`], so that no page of that room is
    /// touched. The word at `extent` says where the used part ends.
    pub fn scan_only_to(&mut self, array: i64, extent: i64) {
        if let Some(Page::Large { .. }) = self.heap.pages.get(offset(array) / PAGE) {
            self.heap.extents.insert(offset(array), extent);
        }
    }

    /// The number, from 1, of a new twin that takes about so many bytes of its own.
    pub(super) fn add_twin(&mut self, owner: i64, value: Value, bytes: usize) -> i64 {
        self.count_fresh(bytes);
        let number = self.heap.free_twins.pop().unwrap_or_else(|| {
            self.heap.twins.push(None);
            self.heap.twins.len() - 1
        });
        self.heap.twins[number] = Some(Twin { owner, value, reads: 0, bytes });
        self.heap.young.twins.push(number);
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
    #[inline(always)]
    pub fn allocate_block(&mut self, bytes: usize, has_pointers: bool) -> Outcome<i64> {
        let Some((cursor, size)) = class_of(bytes) else { return self.allocate_large(bytes, has_pointers) };
        if self.get(cursor) == self.get(cursor + 8) {
            self.refill(cursor)?;
        }
        let object = self.get(cursor);
        self.set(cursor, object + size as i64);
        Ok(object)
    }

    /// Static memory that starts as zeros. What it points to stays alive.
    pub fn allocate_static(&mut self, words: usize) -> Outcome<i64> {
        let block = self.allocate(8 * words.max(1))?;
        self.heap.statics.push((block, words));
        Ok(self.pin(block))
    }

    #[inline(never)]
    fn refill(&mut self, cursor: i64) -> Outcome<()> {
        let class = (cursor - address::CURSORS) as usize / 16;
        let run = match self.heap.runs[class].pop() {
            Some(run) => {
                self.memory.slice_mut(pointer(run.start), run.len()).fill(0);
                self.heap.make_young(run.clone());
                self.count_fresh(run.len());
                run
            }
            None => {
                let page = self.take_pages(1)?;
                self.heap.pages[page] = Page::Small { class: class as u8 };
                page * PAGE..page * PAGE + PAGE - PAGE % CLASSES[class]
            }
        };
        self.set(cursor, pointer(run.start));
        self.set(cursor + 8, pointer(run.end));
        self.heap.young.runs.push((class, run));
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
        self.heap.young.large.push(first);
        Ok(pointer(first * PAGE))
    }

    /// The first of so many pages of zeros.
    fn take_pages(&mut self, count: usize) -> Outcome<usize> {
        self.count_fresh(count * PAGE);
        let heap = &mut self.heap;
        let Some(place) = heap.free_pages.iter().rposition(|run| run.len() >= count) else {
            let first = heap.pages.len();
            self.reach(address::HEAP as usize + (first + count) * PAGE)?;
            self.heap.pages.resize(first + count, Page::Free);
            self.heap.marks.cover((first + count) * PAGE);
            self.heap.leaves.cover((first + count) * PAGE);
            return Ok(first);
        };
        let first = heap.free_pages[place].start;
        heap.free_pages[place].start += count;
        if heap.free_pages[place].is_empty() {
            heap.free_pages.remove(place);
        }
        heap.make_young(first * PAGE..(first + count) * PAGE);
        self.memory.zero(pointer(first * PAGE), count * PAGE);
        Ok(first)
    }
}
