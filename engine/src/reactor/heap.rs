//! What does not fit a word: interned texts, and counted boxes for everything else.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use language::value::{Text, Type, Value};

use crate::scalar::{rebox, unbox};

/// Unused texts are not looked for until the heap has this many bytes.
const SMALL_HEAP: usize = 16 << 20;
/// What a text costs beyond its characters.
const TEXT_BYTES: usize = 96;

pub(super) fn is_text(found: Type) -> bool {
    matches!(found, Type::String | Type::Symbol)
}

pub(super) fn is_boxed(found: Type) -> bool {
    found >= Type::Bytes
}

/// Texts are numbered in order of arrival, so their words depend on nothing but the molecules.
#[derive(Default)]
pub(super) struct Heap {
    texts: Vec<Option<Text>>,
    numbers: HashTable<(Digest, u32)>,
    hasher: RandomState,
    free_texts: Vec<u32>,
    /// The texts that plans mention.
    pinned: Vec<i64>,
    sweep_above: usize,
    boxes: Vec<(Value, usize)>,
    free_boxes: Vec<usize>,
    /// An estimate of the memory held.
    pub bytes: usize,
}

/// Boxes share their contents, so only the outside of a large value counts. This times the sweeps, so it must not
/// depend on how a list is stored.
fn box_bytes(value: &Value) -> usize {
    96 + match value {
        Value::Bytes(bytes) => bytes.len(),
        Value::List(list) => 16 * list.len().min(256),
        Value::Solution(solution) => 16 * solution.len().min(256),
        _ => 0,
    }
}

/// Two words and a length. They hold a short text whole, which spares a look at it, and the hash of a long one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C, packed(4))]
struct Digest(u64, u64, u32);

const SHORT_TEXT: usize = 16;

impl Heap {
    #[inline]
    fn digest(&self, text: &[u8]) -> Digest {
        let (head, tail) = match (text.first_chunk().zip(text.last_chunk()), text.first_chunk().zip(text.last_chunk()))
        {
            _ if text.len() > SHORT_TEXT => (self.hasher.hash_one(text), 0),
            (Some((head, tail)), _) => (u64::from_le_bytes(*head), u64::from_le_bytes(*tail)),
            (_, Some((head, tail))) => (u32::from_le_bytes(*head).into(), u32::from_le_bytes(*tail).into()),
            _ => (text.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)), 0),
        };
        Digest(head, tail, text.len() as u32)
    }

    fn intern(&mut self, text: &Text) -> i64 {
        let digest = self.digest(text.as_bytes());
        let hash = self.hasher.hash_one(digest);
        let same = |(known, number): &(Digest, u32)| {
            *known == digest && (text.len() <= SHORT_TEXT || self.texts[*number as usize].as_ref() == Some(text))
        };
        if let Some((_, number)) = self.numbers.find(hash, same) {
            return i64::from(*number);
        }
        let number = self.free_texts.pop().unwrap_or_else(|| {
            self.texts.push(None);
            self.texts.len() as u32 - 1
        });
        self.texts[number as usize] = Some(text.clone());
        self.numbers.insert_unique(hash, (digest, number), |(known, _)| self.hasher.hash_one(known));
        self.bytes += TEXT_BYTES + text.len();
        i64::from(number)
    }

    /// Looks up many texts in a tight loop and changes nothing, so that their waits for memory overlap.
    pub fn warm(&self, cells: &[Value]) {
        if cells.len() < 32 || self.numbers.len() < 1 << 14 {
            return;
        }
        let digest =
            |cell: &Value| if let Value::String(text) = cell { Some(self.digest(text.as_bytes())) } else { None };
        let hashes: Vec<u64> = cells.iter().filter_map(digest).map(|digest| self.hasher.hash_one(digest)).collect();
        let numbers = hashes.into_iter().map(|hash| self.numbers.find(hash, |_| true).map_or(0, |(_, number)| *number));
        std::hint::black_box(numbers.fold(0, |sum, number| sum ^ number));
    }

    /// The word of a text that is never swept.
    pub fn pin(&mut self, text: &Value) -> i64 {
        let word = self.store(text);
        self.pinned.push(word);
        word
    }

    /// The word of a value. A box starts with one owner.
    #[inline]
    pub fn store(&mut self, value: &Value) -> i64 {
        match value {
            Value::String(text) | Value::Symbol(text) => self.intern(text),
            _ => unbox(value).unwrap_or_else(|| self.store_boxed(value.clone())),
        }
    }

    pub fn store_boxed(&mut self, value: Value) -> i64 {
        self.bytes += box_bytes(&value);
        match self.free_boxes.pop() {
            Some(place) => {
                self.boxes[place] = (value, 1);
                place as i64
            }
            None => {
                self.boxes.push((value, 1));
                self.boxes.len() as i64 - 1
            }
        }
    }

    #[inline]
    pub fn load(&self, word: i64, found: Type) -> Value {
        let text = || self.texts[word as usize].clone().expect("a text in use is never swept");
        match found {
            Type::Bool | Type::Int | Type::Float => rebox(word, found),
            Type::String => Value::String(text()),
            Type::Symbol => Value::Symbol(text()),
            _ => self.boxed(word).clone(),
        }
    }

    #[inline]
    pub fn boxed(&self, word: i64) -> &Value {
        &self.boxes[word as usize].0
    }

    pub fn retain(&mut self, word: i64) {
        self.boxes[word as usize].1 += 1;
    }

    pub fn release(&mut self, word: i64) {
        let (value, owners) = &mut self.boxes[word as usize];
        *owners -= 1;
        if *owners == 0 {
            self.bytes = self.bytes.saturating_sub(box_bytes(&std::mem::replace(value, Value::Bool(false))));
            self.free_boxes.push(word as usize);
        }
    }

    pub fn release_all_boxes(&mut self) {
        let freed: usize = self.boxes.drain(..).filter(|held| held.1 > 0).map(|held| box_bytes(&held.0)).sum();
        self.bytes = self.bytes.saturating_sub(freed);
        self.free_boxes.clear();
    }

    #[inline]
    pub fn needs_sweep(&self) -> bool {
        self.bytes > self.sweep_above.max(SMALL_HEAP)
    }

    /// Forgets the texts that are not `used`. `looked_at` is how many cells that took, which sets the next sweep off.
    pub fn sweep(&mut self, used: impl Iterator<Item = i64>, looked_at: usize) {
        let mut marks = vec![false; self.texts.len()];
        used.chain(self.pinned.iter().copied()).for_each(|word| marks[word as usize] = true);
        self.numbers.retain(|(_, number)| marks[*number as usize]);
        for (number, text) in self.texts.iter_mut().enumerate().filter(|(number, _)| !marks[*number]) {
            if let Some(text) = text.take() {
                self.bytes = self.bytes.saturating_sub(TEXT_BYTES + text.len());
                self.free_texts.push(number as u32);
            }
        }
        self.sweep_above = 2 * self.bytes + 8 * (looked_at + self.texts.len());
    }
}
