//! What does not fit a word: interned texts, and counted boxes for everything else.

use language::value::{Interner, Type, Value};

use crate::scalar::{rebox, unbox};

/// Unused texts are not looked for until the heap has this many bytes.
const SMALL_HEAP: usize = 16 << 20;
/// A longer part of a string is left to the evaluator, which counts its bytes.
const SHORT_SLICE: usize = 64;

pub(super) fn is_text(found: Type) -> bool {
    matches!(found, Type::String | Type::Symbol)
}

pub(super) fn is_boxed(found: Type) -> bool {
    found >= Type::Bytes
}

/// Texts are numbered in order of arrival, so their words depend on nothing but the molecules.
#[derive(Default)]
pub(super) struct Heap {
    texts: Interner,
    /// The texts that plans mention.
    pinned: Vec<i64>,
    sweep_above: usize,
    boxes: Vec<(Value, usize)>,
    free_boxes: Vec<usize>,
    boxed_bytes: usize,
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

impl Heap {
    /// An estimate of the memory held.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.boxed_bytes + self.texts.bytes()
    }

    /// Every text's word is below this.
    pub fn text_count(&self) -> usize {
        self.texts.extent()
    }

    /// Reads ahead for the strings among some cells that are about to be stored.
    pub fn warm(&self, cells: &[Value]) {
        if cells.len() >= 32 && self.texts.extent() >= 1 << 14 {
            self.texts
                .warm(cells.iter().filter_map(|cell| if let Value::String(text) = cell { Some(text) } else { None }));
        }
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
            Value::String(text) | Value::Symbol(text) => self.texts.number(text).into(),
            _ => unbox(value).unwrap_or_else(|| self.store_boxed(value.clone())),
        }
    }

    pub fn store_boxed(&mut self, value: Value) -> i64 {
        self.boxed_bytes += box_bytes(&value);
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
        let text = || self.texts.text(word as u32).clone();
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

    pub fn length(&self, word: i64, found: Type) -> Option<usize> {
        match found {
            Type::String => Some(self.texts.text(word as u32).char_count()),
            _ if let Value::List(list) = self.boxed(word) => Some(list.len()),
            _ => None,
        }
    }

    /// The word of a part of a string, if that is short and characters are bytes.
    #[inline(always)]
    pub fn slice(&mut self, word: i64, [from, to]: [i64; 2]) -> Option<i64> {
        let (text, part) =
            (self.texts.text(word as u32).clone(), usize::try_from(from).ok()?..usize::try_from(to).ok()?);
        let is_simple = part.start <= part.end && part.end <= text.len() && text.char_count() == text.len();
        (is_simple && part.len() <= SHORT_SLICE).then(|| self.texts.number_of_part(&text, part).into())
    }

    pub fn retain(&mut self, word: i64) {
        self.boxes[word as usize].1 += 1;
    }

    pub fn release(&mut self, word: i64) {
        let (value, owners) = &mut self.boxes[word as usize];
        *owners -= 1;
        if *owners == 0 {
            self.boxed_bytes =
                self.boxed_bytes.saturating_sub(box_bytes(&std::mem::replace(value, Value::Bool(false))));
            self.free_boxes.push(word as usize);
        }
    }

    pub fn release_all_boxes(&mut self) {
        let freed: usize = self.boxes.drain(..).filter(|held| held.1 > 0).map(|held| box_bytes(&held.0)).sum();
        self.boxed_bytes = self.boxed_bytes.saturating_sub(freed);
        self.free_boxes.clear();
    }

    #[inline]
    pub fn needs_sweep(&self) -> bool {
        self.bytes() > self.sweep_above.max(SMALL_HEAP)
    }

    /// Forgets the texts that are not `used`. `looked_at` is how many cells that took, which sets the next sweep off.
    pub fn sweep(&mut self, used: impl Iterator<Item = i64>, looked_at: usize) {
        let mut marks = vec![false; self.texts.extent()];
        used.chain(self.pinned.iter().copied()).for_each(|word| marks[word as usize] = true);
        self.texts.retain(&marks);
        self.sweep_above = 2 * self.bytes() + 8 * (looked_at + marks.len());
    }
}
