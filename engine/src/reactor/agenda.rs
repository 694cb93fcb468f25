//! The molecules that wait behind the stack, and which of them go on it when it is empty.
//!
//! Batches that were fed in come first. Then rows that changed in place take turns with the queue, which holds what
//! was moved off a stack that stayed busy for long, and molecules that exchanged values with one of their kind.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::rc::Rc;

use super::store::{STALE, Store};
use crate::batch::{Batch, Group};
use crate::fault::Outcome;
use crate::shape::Shape;
use crate::vm::address::{BASE, TOP};
use crate::vm::{Context, LayoutId, Runtime};

/// How many molecules go on the stack at a time: of a batch or the queue, and of the stale rows.
const CHUNK: usize = 1024;
const FEW: usize = 32;
/// A forecast adds no more rows than this, since the rest of a group may react away after all.
const MOST_FORECAST: usize = 1 << 20;

/// A priority, a store and the number of one of its rows.
type Reminder = (i64, u32, u32);

/// Rows that changed in place, in rounds. Within a round the row that moved furthest goes first, so that shortest
/// paths settle in Dijkstra's order and the least label floods its component once. A change that would go back past
/// the row in hand waits for the next round, which keeps any other kind of change to the rounds of Bellman and Ford.
#[derive(Default)]
pub(super) struct StaleRows {
    /// Those that the round began with, the first last, and those that came since.
    sorted: Vec<Reminder>,
    heap: BinaryHeap<Reverse<Reminder>>,
    /// Those of the priority in hand need no heap.
    level: VecDeque<Reminder>,
    next_round: Vec<Reminder>,
    /// The priority in hand, and how many more may join this round.
    floor: i64,
    room: usize,
}

impl StaleRows {
    pub fn push(&mut self, reminder: Reminder) {
        if reminder.0 >= self.floor && self.room > 0 {
            self.room -= 1;
            if reminder.0 == self.floor { self.level.push_back(reminder) } else { self.heap.push(Reverse(reminder)) }
        } else {
            self.next_round.push(reminder);
        }
    }

    /// A row may be counted more than once, or after it has gone.
    pub fn len(&self) -> usize {
        self.sorted.len() + self.heap.len() + self.level.len() + self.next_round.len()
    }

    fn pop(&mut self) -> Option<Reminder> {
        match self.heap.peek() {
            _ if !self.level.is_empty() => self.level.pop_front(),
            Some(Reverse(top)) if self.sorted.last().is_none_or(|last| top < last) => self.heap.pop().map(|it| it.0),
            _ => self.sorted.pop(),
        }
    }

    /// Puts the next few on the stack, and says whether there were any.
    fn recall(&mut self, context: &mut Context, stores: &[Store]) -> Outcome<bool> {
        context.reserve(FEW as i64 * stores.iter().map(|store| store.layout.bytes()).max().unwrap_or(0))?;
        let mut taken = Vec::with_capacity(FEW);
        while taken.len() < FEW {
            let Some((priority, store, number)) = self.pop() else {
                if !taken.is_empty() || self.next_round.is_empty() {
                    break;
                }
                std::mem::swap(&mut self.sorted, &mut self.next_round);
                self.sorted.sort_unstable_by(|a, b| b.cmp(a));
                self.room = 1024 + 4 * stores.iter().map(|store| store.len(context)).sum::<usize>();
                continue;
            };
            let store = &stores[store as usize];
            let row = store.row(context, number);
            if context.memory.half(row) == STALE {
                self.floor = if taken.is_empty() { priority } else { self.floor };
                store.remove(context, row);
                taken.push((store, row + store.schema.field(0)));
            }
        }
        for (store, fields) in taken.iter().rev() {
            context.push_row(store.id, &store.words(context, *fields))?;
        }
        Ok(!taken.is_empty())
    }
}

/// The order of a shape that has a range index, in which neighbouring searches find that index in the cache.
pub(super) struct FeedingOrder {
    pub shape: Shape,
    /// It goes by these fields, and then in Z-order through the plane of two more.
    pub fields: Vec<usize>,
    pub plane: Option<[usize; 2]>,
}

pub(super) struct Agenda {
    /// Groups of rules go first, so that the other molecules meet them as they come.
    pub rules: VecDeque<Group>,
    groups: VecDeque<Group>,
    /// The rows of the first group that have been taken.
    taken: usize,
    pub orders: Vec<FeedingOrder>,
    /// Whether the first group is in its order.
    is_ordered: bool,
    pub stale: Rc<RefCell<StaleRows>>,
    /// Its place among the runtime's queues.
    pub queue: usize,
    refills: u64,
}

impl Agenda {
    pub fn new(runtime: &mut Runtime) -> Self {
        runtime.queues.push(Default::default());
        let (rules, groups, stale) = Default::default();
        Self {
            rules,
            groups,
            taken: 0,
            orders: Vec::new(),
            is_ordered: false,
            stale,
            queue: runtime.queues.len() - 1,
            refills: 0,
        }
    }

    pub fn feed(&mut self, batch: Batch) {
        for group in batch.into_groups() {
            if group.holds_rules() { &mut self.rules } else { &mut self.groups }.push_back(group);
        }
    }

    /// Puts some molecules on the stack, and says whether there were any. After a fault nothing has moved.
    pub fn refill(&mut self, context: &mut Context, stores: &[Store]) -> Outcome<bool> {
        self.refills += 1;
        let order = match self.refills % 128 {
            63 => [1, 0, 2],
            127 => [2, 0, 1],
            turn if turn % 2 == 0 => [0, 1, 2],
            _ => [0, 2, 1],
        };
        for source in order {
            let is_filled = match source {
                0 => self.take_fed(context)?,
                1 => self.stale.borrow_mut().recall(context, stores)?,
                _ => self.dequeue(context)?,
            };
            if is_filled {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn take_fed(&mut self, context: &mut Context) -> Outcome<bool> {
        if let Some(group) = self.groups.front_mut().filter(|_| !self.is_ordered)
            && let Some(order) = self.orders.iter().find(|order| order.shape == group.shape)
        {
            group.table = group.sorted_by(order.fields.iter().copied(), order.plane, self.taken);
            (self.taken, self.is_ordered) = (0, true);
        }
        let (are_rules, height) = (!self.rules.is_empty(), context.get(TOP) - context.get(BASE));
        let Some(group) = self.rules.front().or(self.groups.front()) else { return Ok(false) };
        let rows = if are_rules { 0..group.table.rows } else { self.taken..group.table.rows.min(self.taken + CHUNK) };
        if let Err(fault) = context.push_group(group, rows.clone()) {
            let top = context.get(BASE) + height;
            context.set(TOP, top);
            return Err(fault);
        }
        if are_rules {
            self.rules.pop_front();
        } else if rows.end == group.table.rows {
            (self.taken, self.is_ordered, _) = (0, false, self.groups.pop_front());
        } else {
            self.taken = rows.end;
        }
        Ok(true)
    }

    /// The molecules of the queue, each as its layout and its words.
    pub fn queue<'r>(
        &self,
        runtime: &'r Runtime,
    ) -> impl Iterator<Item = (LayoutId, smallvec::SmallVec<[i64; 8]>)> + use<'r> {
        let mut words = runtime.queues[self.queue].words.iter().copied();
        std::iter::from_fn(move || {
            let id = words.next()? as LayoutId;
            Some((id, words.by_ref().take(runtime.layout(id).width()).collect()))
        })
    }

    fn dequeue(&mut self, context: &mut Context) -> Outcome<bool> {
        let chunk: Vec<_> = self.queue(context).take(CHUNK).collect();
        let words: usize = chunk.iter().map(|(_, words)| 1 + words.len()).sum();
        context.reserve(8 * words as i64)?;
        let queue = &mut context.queues[self.queue];
        queue.words.drain(..words);
        queue.molecules -= chunk.len();
        chunk.iter().rev().try_for_each(|(id, words)| context.push_row(*id, words))?;
        Ok(words > 0)
    }

    /// The rows of the batches that have not been taken.
    pub fn unread(&self) -> impl Iterator<Item = (&Group, std::ops::Range<usize>)> {
        let groups = self.groups.iter().zip([self.taken].into_iter().chain(std::iter::repeat(0)));
        self.rules.iter().map(|group| (group, 0)).chain(groups).map(|(group, taken)| (group, taken..group.table.rows))
    }

    /// How many rows a store will have that has so many now, if most of the group in hand has stayed in it so far.
    pub fn forecast(&self, shape: &Shape, rows: usize) -> usize {
        match self.groups.front() {
            Some(group) if group.shape == *shape && rows >= 16 * CHUNK && 2 * rows >= self.taken => {
                let (left, taken) = (group.table.rows - self.taken + CHUNK, self.taken.saturating_sub(CHUNK));
                rows + left.min(left * (rows + rows / 4) / taken.max(1)).min(MOST_FORECAST)
            }
            _ => 0,
        }
    }

    /// The molecules that wait outside the stack and the stores.
    pub fn len(&self, runtime: &Runtime) -> usize {
        runtime.queues[self.queue].molecules + self.unread().map(|(_, rows)| rows.len()).sum::<usize>()
    }

    /// Adds those to a batch.
    pub fn export(&self, runtime: &mut Runtime, batch: &mut Batch) {
        let mut words = std::mem::take(&mut runtime.queues[self.queue]).words;
        let mut rest = &words.make_contiguous()[..];
        while let Some(id) = rest.split_off_first().map(|id| *id as LayoutId) {
            let fields = rest.split_off(..runtime.layout(id).width()).unwrap_or_default();
            batch.push(&runtime.molecule(id, fields));
        }
        self.unread().for_each(|(group, rows)| batch.add_rows(group, rows));
    }
}
