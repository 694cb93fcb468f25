//! Maps: immutable to a program, and as fast as a hash table when each version follows from the last.
//!
//! The versions that come from one another share one table, which holds the entries of the version used last. Each
//! other version holds the one entry in which it differs from a neighbour, and using it moves the table there (Baker's
//! rerooting). Once the table has been changed nearly as often as it has entries, the version in use gets a copy. So a
//! program that goes back and forth between two versions does not pay for the way each time, and an old version that is
//! kept does not hold all the later ones.
//!
//! Versions share a table only if they are equally deep. Their entries are less deep, so no table can hold itself.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::order::hash_string;
use super::{List, Traits, Value, hash_int, with_stack};

/// So many changes are allowed however small the table.
const FREE_CHANGES: usize = 32;

/// Keys are told apart by identity, as in patterns.
#[derive(Clone)]
pub struct Map(Rc<Version>);

/// A key to look for. The commonest kinds need not be boxed first.
#[derive(Clone, Copy)]
pub enum Key<'a> {
    Int(i64),
    String(&'a [u8]),
    Value(&'a Value),
}

struct Version {
    len: usize,
    /// Of the keys and values. Depth and flags may still count entries that have been removed.
    traits: Traits,
    state: RefCell<State>,
    pairs: OnceCell<List>,
}

enum State {
    Holds(Box<Entries>),
    /// This version is the other one with that change.
    Differs(Map, Change),
    /// The table is on its way to another version.
    Vacant,
}

/// Gives a key a value, or with none removes it.
#[derive(Clone)]
struct Change {
    hash: u64,
    key: Value,
    value: Option<Value>,
}

#[derive(Default)]
struct Entries {
    table: HashTable<(Value, Value)>,
    /// Since the table was made or last copied.
    changes: usize,
    /// Its share of [`HELD`].
    bytes: usize,
}

thread_local! {
    static HELD: Cell<usize> = const { Cell::new(0) };
}

/// About the memory that this thread's maps take. Versions share tables, so no one value can say.
pub fn bytes_in_maps() -> usize {
    HELD.get()
}

impl Drop for Entries {
    fn drop(&mut self) {
        HELD.set(HELD.get() - self.bytes);
    }
}

/// Neighbouring Ints lie side by side in the table, eight at a time, which saves a search of a graph many cache misses.
#[inline(always)]
fn hash_of(key: &Value) -> u64 {
    match key {
        Value::Int(number) => hash_int(number >> 3) ^ ((*number as u64 & 7) * (1 << 57 | 1)),
        Value::String(text) => hash_string(text.as_bytes()),
        _ => key.portable_hash(),
    }
}

impl Entries {
    #[inline(always)]
    fn find(&self, hash: u64, key: Key) -> Option<&Value> {
        let entry = match key {
            Key::Int(wanted) => self.table.find(hash, |(key, _)| matches!(key, Value::Int(it) if *it == wanted)),
            Key::String(wanted) => {
                self.table.find(hash, |(key, _)| matches!(key, Value::String(it) if it.as_bytes() == wanted))
            }
            Key::Value(wanted) => self.table.find(hash, |(key, _)| key == wanted),
        };
        entry.map(|(_, value)| value)
    }

    /// Makes the change, and turns it into the one that undoes it.
    fn apply(&mut self, Change { hash, key, value }: &mut Change) {
        let entry = self.table.entry(*hash, |entry| entry.0 == *key, |entry| hash_of(&entry.0));
        *value = match (entry, value.take()) {
            (Entry::Occupied(mut entry), Some(new)) => Some(std::mem::replace(&mut entry.get_mut().1, new)),
            (Entry::Occupied(entry), None) => Some(entry.remove().0.1),
            (Entry::Vacant(entry), new) => new.and_then(|new| {
                entry.insert((key.clone(), new));
                None
            }),
        };
    }

    /// Counts more changes, and tells whether they have paid for a copy.
    fn is_worn_after(&mut self, changes: usize) -> bool {
        self.changes += changes;
        self.changes > self.table.len() / 4 * 3 + FREE_CHANGES
    }

    fn copy(&mut self) -> Box<Self> {
        self.changes = 0;
        self.table.shrink_to(2 * self.table.len(), |entry| hash_of(&entry.0));
        Box::new(Self { table: self.table.clone(), changes: 0, bytes: 0 })
    }
}

impl Default for Map {
    fn default() -> Self {
        Self::holding(Box::default(), Traits::default())
    }
}

/// Of two pairs with one key, the later counts.
impl FromIterator<(Value, Value)> for Map {
    fn from_iter<I: IntoIterator<Item = (Value, Value)>>(pairs: I) -> Self {
        let mut entries = Box::<Entries>::default();
        for (key, value) in pairs {
            entries.apply(&mut Change { hash: hash_of(&key), key, value: Some(value) });
        }
        let traits = entries.table.iter().fold(Traits::default(), |all, (key, value)| all.beside(pair(key, value)));
        Self::holding(entries, traits)
    }
}

fn pair(key: &Value, value: &Value) -> Traits {
    key.traits().beside(value.traits())
}

impl Map {
    fn holding(mut entries: Box<Entries>, traits: Traits) -> Self {
        let len = entries.table.len();
        // Entries may share what they hold, so each is counted as a few words at most, however heavy.
        let boxed = traits.weight.saturating_sub(2 * len as u64).min(8 * len as u64) as usize * size_of::<Value>();
        let bytes = entries.table.allocation_size() + boxed;
        HELD.set(HELD.get() + size_of::<Version>() + bytes - std::mem::replace(&mut entries.bytes, bytes));
        Self(Rc::new(Version { len, traits, state: State::Holds(entries).into(), pairs: OnceCell::new() }))
    }

    pub fn len(&self) -> usize {
        self.0.len
    }

    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    pub(super) fn contents(&self) -> Traits {
        self.0.traits
    }

    /// Takes the table with this version's entries. The caller must put one back, or a change.
    fn take_entries(&self) -> Box<Entries> {
        let mut state = self.0.state.replace(State::Vacant);
        // The way to the table: each version's neighbour, and the change that leads back from there.
        let mut way = Vec::new();
        let mut entries = loop {
            match state {
                State::Holds(entries) => break entries,
                State::Differs(next, change) => {
                    state = next.0.state.replace(State::Vacant);
                    way.push((next, change));
                }
                State::Vacant => unreachable!("no key or value shares a table with its map"),
            }
        };
        if way.is_empty() {
            return entries;
        }
        if entries.is_worn_after(way.len()) {
            let mut own = entries.copy();
            way.iter().rev().for_each(|(_, change)| own.apply(&mut change.clone()));
            let mut state = State::Holds(entries);
            while let Some((version, change)) = way.pop() {
                version.0.state.replace(state);
                state = State::Differs(version, change);
            }
            return own;
        }
        while let Some((version, mut change)) = way.pop() {
            entries.apply(&mut change);
            version.0.state.replace(State::Differs(way.last().map_or(self, |(nearer, _)| nearer).clone(), change));
        }
        entries
    }

    #[inline(always)]
    fn read<T>(&self, read: impl FnOnce(&Entries) -> T) -> T {
        if let State::Holds(entries) = &*self.0.state.borrow() {
            return read(entries);
        }
        let entries = self.take_entries();
        let found = read(&entries);
        self.0.state.replace(State::Holds(entries));
        found
    }

    pub fn get(&self, key: &Value) -> Option<Value> {
        self.look_up(Key::Value(key), |value| value.cloned())
    }

    /// Shows `read` the key's value, if it has one. `read` must not use any map.
    #[inline(always)]
    pub fn look_up<T>(&self, key: Key, read: impl FnOnce(Option<&Value>) -> T) -> T {
        // Hashing lists the pairs of any map in the key, so comparing the key later needs no table.
        let hash = match key {
            Key::Int(number) => hash_of(&Value::Int(number)),
            Key::String(bytes) => hash_string(bytes),
            Key::Value(value) => hash_of(value),
        };
        self.read(|entries| read(entries.find(hash, key)))
    }

    /// The map in which `key` has this value, or none.
    pub fn with(&self, key: Value, value: Option<Value>) -> Self {
        let traits = value.as_ref().map_or(self.0.traits, |value| self.0.traits.beside(pair(&key, value)));
        let mut change = Change { hash: hash_of(&key), key, value };
        let mut entries = self.take_entries();
        let is_apart = traits.depth != self.0.traits.depth || entries.is_worn_after(1);
        if is_apart {
            let copy = entries.copy();
            self.0.state.replace(State::Holds(std::mem::replace(&mut entries, copy)));
        }
        entries.apply(&mut change);
        let gone = change.value.as_ref().map_or(0, |old| pair(&change.key, old).weight);
        let next = Self::holding(entries, traits.lighter_by(gone));
        if !is_apart {
            self.0.state.replace(State::Differs(next.clone(), change));
        }
        next
    }

    /// `key:value` for each entry, in canonical order; sorted on first use.
    pub fn pairs(&self) -> &List {
        self.0.pairs.get_or_init(|| {
            let mut pairs: Vec<_> = self.read(|entries| entries.table.iter().cloned().collect());
            self.0.traits.descend(|| pairs.sort_unstable_by(|a, b| a.0.cmp(&b.0)));
            pairs.into_iter().map(|(key, value)| Value::tuple([key, value])).collect()
        })
    }

    /// Each key with its value, in canonical order.
    pub fn iter(&self) -> impl Iterator<Item = (Value, Value)> + '_ {
        self.pairs().iter().map(|pair| match &pair {
            Value::Tuple(fields) => (fields[0].clone(), fields[1].clone()),
            _ => unreachable!("a pair is a tuple"),
        })
    }
}

/// A long chain of versions is freed in a loop, where the default would recurse.
impl Drop for Version {
    fn drop(&mut self) {
        HELD.set(HELD.get() - size_of::<Self>());
        let mut state = self.state.replace(State::Vacant);
        let free = move || {
            while let State::Differs(Map(next), _) = state {
                state = Rc::into_inner(next).map_or(State::Vacant, |next| next.state.replace(State::Vacant));
            }
        };
        if self.traits.is_deep() { with_stack(free) } else { free() }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn every_version_keeps_its_entries_in_whatever_order_they_are_used() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut versions = vec![(Map::default(), BTreeMap::<Value, Value>::new())];
        for turn in 0..6000 {
            let at = if random.bool() { versions.len() - 1 } else { random.usize(..versions.len()) };
            let (map, mut expected) = versions[at].clone();
            let nested = Value::Map(versions[random.usize(..versions.len().min(30))].0.clone());
            let key = if random.u8(..40) == 0 { nested.clone() } else { Value::Int(random.i64(..60).rem_euclid(60)) };
            assert_eq!(map.get(&key), expected.get(&key).cloned());
            let value = (random.u8(..4) > 0).then(|| if random.u8(..40) == 0 { nested } else { Value::Int(turn) });
            match value.clone() {
                Some(value) => expected.insert(key.clone(), value),
                None => expected.remove(&key),
            };
            versions.push((map.with(key, value), expected));
            if versions.len() > 200 {
                let (map, expected) = versions.swap_remove(random.usize(30..200));
                let rebuilt = Map::from_iter(expected.clone());
                assert!(map.iter().eq(expected) && map.len() == rebuilt.len());
                assert_eq!(map.contents().weight, rebuilt.contents().weight);
            }
        }
    }

    #[test]
    fn old_versions_hold_neither_a_cycle_nor_an_endless_chain() {
        let (token, empty) = (Rc::new(Vec::new()), Map::default());
        let put = |map: &Map, key, value| map.with(Value::Int(key), Some(value));
        let first = put(&put(&empty, 0, Value::Map(empty.clone())), 1, Value::Bytes(token.clone()));
        drop((put(&first, 2, Value::Map(first.clone())), first));
        assert_eq!(Rc::strong_count(&token), 1);

        let last = (0..10_000).fold(empty.clone(), |map, _| put(&map, 0, Value::Bytes(token.clone())));
        assert!(Rc::strong_count(&token) < 2 * FREE_CHANGES && empty.get(&Value::Int(0)).is_none());
        let fill =
            |map: &Map, keys: std::ops::Range<i64>| keys.fold(map.clone(), |map, key| put(&map, key, Value::Int(key)));
        let large = fill(&last, 0..200_000);
        assert!((200_000 * 32..200_000 * 64).contains(&bytes_in_maps()));
        drop((fill(&large, 200_000..300_000), large, last, empty));
        assert_eq!(bytes_in_maps(), 0);
    }
}
