//! How values lie in memory. A value is a tag and a word, and where code knows the type it keeps only the word.
//!
//! | Type | Word |
//! |---|---|
//! | Bool, Int, Float | the value itself |
//! | String, Symbol | up to seven bytes of ASCII with their count on top, or a pointer to the only copy of the text |
//! | Tuple | a pointer to its summary, its length and its cells |
//! | List | a pointer to a header, which points to its cells or has a boxed twin |
//! | any other | a pointer to a header with a boxed twin |

use std::cmp::Ordering;

use language::value::{MAX_DEPTH, MAX_WEIGHT, Traits, Type, Value, compare_int_float, mix, with_stack};

use super::{Context, MAGIC, Runtime};
use crate::fault::Outcome;
use crate::shape::TYPES;

/// A type's place in [`TYPES`], counted from 1.
pub(crate) type Tag = i64;

pub const BOOL: Tag = 1;
pub const INT: Tag = 2;
pub const FLOAT: Tag = 3;
pub const STRING: Tag = 4;
pub const SYMBOL: Tag = 5;
pub const TUPLE: Tag = 7;
pub const LIST: Tag = 8;
pub const SOLUTION: Tag = 9;
pub const RULE: Tag = 10;
pub const MAP: Tag = 11;
/// Stand for the tag of the cell beside a list: its buffer ends there, or the list must not grow that way.
pub const EDGE: Tag = -1;
pub const TAKEN: Tag = -2;

pub fn tag_of(found: Type) -> Tag {
    TYPES.iter().position(|known| *known == found).map_or(0, |place| place as Tag + 1)
}

pub fn type_of(tag: Tag) -> Type {
    TYPES[tag as usize - 1]
}

/// Offsets in an object. `LENGTH` and the next are half words.
pub const SUMMARY: i64 = 0;
pub const LENGTH: i64 = 8;
/// A list's length if its cells lie side by side at `DATA`, and otherwise 0.
pub const FLAT_LENGTH: i64 = 12;
pub const TEXT_BYTES: i64 = 12;
pub const DATA: i64 = 16;
pub const TEXT_HASH: i64 = 16;
pub const TWIN: i64 = 24;
pub const HEADER: i64 = 32;
pub const FIELDS: i64 = 16;
pub const CELL: i64 = 16;
pub const SHORT_TEXT: usize = 7;

/// An object's first word bounds what it holds: from the top its weight, its depth, and flags. A part of a list may
/// keep the summary of the whole, so a value that seems to break a rule is looked at again.
pub mod summary {
    pub const WEIGHT: i64 = 1 << 24;
    pub const WEIGHTS: i64 = -WEIGHT;
    pub const DEPTH: i64 = 1 << 4;
    pub const DEPTHS: i64 = WEIGHT - DEPTH;
    /// It may hold a NaN or `-0.0`, or a solution that may react.
    pub const UNRELEASED: i64 = 1;
    /// Of a tuple or list with nothing in it yet.
    pub const EMPTY: i64 = WEIGHT + DEPTH;
    /// Sums stop here, well past the limit.
    pub const HEAVIEST: i64 = WEIGHT << 36;

    /// The summary of a container that gains a value.
    #[inline]
    pub fn include(container: i64, value: i64) -> i64 {
        merge(container, value + DEPTH)
    }

    #[inline]
    pub fn merge(a: i64, b: i64) -> i64 {
        ((a & WEIGHTS) + (b & WEIGHTS)).min(HEAVIEST) | (a & DEPTHS).max(b & DEPTHS) | ((a | b) & UNRELEASED)
    }
}

pub(super) fn summary_of(traits: Traits) -> i64 {
    let flags = i64::from(traits.has_odd_float() || traits.is_active());
    traits.weight.min(1 << 36) as i64 * summary::WEIGHT + i64::from(traits.depth) * summary::DEPTH + flags
}

#[inline]
pub fn is_within_limits(summary: i64) -> bool {
    summary / summary::WEIGHT <= MAX_WEIGHT as i64 && (summary & summary::DEPTHS) / summary::DEPTH <= MAX_DEPTH.into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cell {
    pub tag: Tag,
    pub word: i64,
}

impl Cell {
    pub const NONE: Self = Self { tag: 0, word: 0 };
    /// What a site gives that has nothing to say.
    pub const DONE: Self = Self::int(0);

    pub const fn new(tag: Tag, word: i64) -> Self {
        Self { tag, word }
    }

    pub const fn int(word: i64) -> Self {
        Self { tag: INT, word }
    }

    pub fn bool(truth: bool) -> Self {
        Self { tag: BOOL, word: truth.into() }
    }

    /// A number or a short string, which need no room in the heap.
    #[inline(always)]
    pub fn of_small(value: &Value) -> Option<Self> {
        match value {
            Value::Int(number) => Some(Self::int(*number)),
            Value::Float(number) => Some(Self::new(FLOAT, number.to_bits() as i64)),
            Value::String(text) => Some(Self::new(STRING, short_text(text.as_bytes())?)),
            _ => None,
        }
    }

    /// The values among a site's arguments, each a tag and then a word.
    pub fn all(arguments: &[i64]) -> impl ExactSizeIterator<Item = Self> + Clone {
        arguments.as_chunks().0.iter().map(|[tag, word]| Self::new(*tag, *word))
    }

    /// The value at this place among a site's arguments, or [`Self::NONE`].
    #[inline(always)]
    pub fn at(arguments: &[i64], place: usize) -> Self {
        arguments.as_chunks().0.get(place).map_or(Self::NONE, |[tag, word]| Self::new(*tag, *word))
    }

    /// A number by which short texts sort.
    pub fn short_text_order(self) -> u64 {
        (self.word as u64).swap_bytes()
    }

    pub fn float(self) -> f64 {
        f64::from_bits(self.word as u64)
    }

    pub fn is_pointer(self) -> bool {
        self.tag >= STRING && self.word >> 32 == MAGIC >> 32
    }
}

/// The word of a text that needs no room in the heap.
#[inline(always)]
pub(super) fn short_text(text: &[u8]) -> Option<i64> {
    let word = (text.len() <= SHORT_TEXT).then(|| text.iter().rfold(0, |word, byte| word << 8 | i64::from(*byte)))?;
    (word & 0x80_8080_8080_8080 == 0).then_some(word | (text.len() as i64) << 56)
}

/// The bytes of a text. A short one is copied to `spare`.
pub(super) fn text_bytes<'a>(runtime: &'a Runtime, word: i64, spare: &'a mut [u8; 8]) -> &'a [u8] {
    if word >> 32 == MAGIC >> 32 {
        return runtime.memory.slice(word + HEADER, runtime.memory.half(word + TEXT_BYTES) as usize);
    }
    *spare = word.to_le_bytes();
    &spare[..(word >> 56) as usize]
}

impl Runtime {
    #[inline(always)]
    pub fn cell(&self, address: i64) -> Cell {
        Cell::new(self.get(address), self.get(address + 8))
    }

    #[inline(always)]
    pub fn set_cell(&mut self, address: i64, cell: Cell) {
        self.set(address, cell.tag);
        self.set(address + 8, cell.word);
    }

    #[inline]
    pub fn cells(&self, address: i64, count: usize) -> impl Iterator<Item = Cell> + Clone {
        let cells = self.memory.slice(address, CELL as usize * count).as_chunks::<8>().0.as_chunks().0;
        cells.iter().map(|[tag, word]| Cell::new(i64::from_le_bytes(*tag), i64::from_le_bytes(*word)))
    }

    pub fn with_text<T>(&self, word: i64, read: impl FnOnce(&[u8]) -> T) -> T {
        read(text_bytes(self, word, &mut [0; 8]))
    }

    /// Characters, fields, elements, keys or molecules.
    #[inline(always)]
    pub fn length(&self, cell: Cell) -> usize {
        (if cell.is_pointer() { self.memory.half(cell.word + LENGTH) } else { cell.word >> 56 }) as usize
    }

    #[inline]
    pub fn summary(&self, cell: Cell) -> i64 {
        match cell.tag {
            FLOAT if cell.float().is_nan() || cell.word == i64::MIN => summary::WEIGHT | summary::UNRELEASED,
            _ if cell.is_pointer() => self.get(cell.word + SUMMARY),
            _ => summary::WEIGHT,
        }
    }
}

impl Context<'_> {
    pub fn tuple(&mut self, fields: &[Cell]) -> Outcome<Cell> {
        let (object, mut all) = (self.allocate((FIELDS + CELL * fields.len() as i64) as usize)?, summary::EMPTY);
        for (field, place) in fields.iter().zip(0..) {
            all = summary::include(all, self.summary(*field));
            self.set_cell(object + FIELDS + CELL * place, *field);
        }
        self.set(object + SUMMARY, all);
        self.set(object + LENGTH, fields.len() as i64);
        Ok(Cell::new(TUPLE, object))
    }

    /// The address of the cells of a tuple, or of a list that is flat or worth making so.
    fn parts(&mut self, cell: Cell) -> Outcome<Option<i64>> {
        match cell.tag {
            TUPLE => Ok(Some(cell.word + FIELDS)),
            LIST => self.cells_to_read(cell.word, self.length(cell)),
            _ => Ok(None),
        }
    }

    /// Runs one level of a walk through a value.
    pub(super) fn descend<T>(&mut self, cell: Cell, walk: impl FnOnce(&mut Self) -> T) -> T {
        if self.summary(cell) & summary::DEPTHS > 16 * summary::DEPTH { with_stack(|| walk(self)) } else { walk(self) }
    }

    #[inline]
    pub fn identical(&mut self, a: Cell, b: Cell) -> Outcome<bool> {
        // Most tuples are told apart, or found the same, by their words alone.
        if a.tag == TUPLE && b.tag == TUPLE && self.length(a) == self.length(b) {
            let [left, right] = [a, b].map(|tuple| self.cells(tuple.word + FIELDS, self.length(a)));
            match left.zip(right).find(|(x, y)| x != y) {
                None => return Ok(true),
                Some((x, _)) if matches!(x.tag, BOOL | INT | STRING | SYMBOL) => return Ok(false),
                _ => {}
            }
        }
        self.identical_in_depth(a, b)
    }

    fn identical_in_depth(&mut self, a: Cell, b: Cell) -> Outcome<bool> {
        Ok(match a.tag {
            _ if a == b => true,
            _ if a.tag != b.tag => false,
            BOOL | INT | STRING | SYMBOL => false,
            TUPLE | LIST if self.length(a) != self.length(b) => false,
            FLOAT | TUPLE | LIST => self.compare(a, b)?.is_eq(),
            _ => self.export(a) == self.export(b),
        })
    }

    /// The canonical order.
    pub fn compare(&mut self, a: Cell, b: Cell) -> Outcome<Ordering> {
        match (a.tag, b.tag) {
            _ if a == b => return Ok(Ordering::Equal),
            (INT, INT) => return Ok(a.word.cmp(&b.word)),
            (STRING, STRING) | (SYMBOL, SYMBOL) if !a.is_pointer() && !b.is_pointer() => {
                return Ok(a.short_text_order().cmp(&b.short_text_order()));
            }
            (STRING, STRING) | (SYMBOL, SYMBOL) => {
                return Ok(text_bytes(self, a.word, &mut [0; 8]).cmp(text_bytes(self, b.word, &mut [0; 8])));
            }
            (TUPLE, TUPLE) | (LIST, LIST) if let Some((left, right)) = self.parts(a)?.zip(self.parts(b)?) => {
                let lengths = (self.length(a), self.length(b));
                for at in (0..lengths.0.min(lengths.1) as i64).map(|place| CELL * place) {
                    let (x, y) = (self.cell(left + at), self.cell(right + at));
                    let are_ints = x.tag == INT && y.tag == INT;
                    let order =
                        if are_ints { x.word.cmp(&y.word) } else { self.descend(a, |this| this.compare(x, y))? };
                    if order.is_ne() {
                        return Ok(order);
                    }
                }
                return Ok(lengths.0.cmp(&lengths.1));
            }
            _ => {}
        }
        Ok(self.export(a).cmp(&self.export(b)))
    }

    /// A word that is the same for values that are `==`. It is an Int itself, and the word of a text.
    pub fn key(&mut self, cell: Cell) -> Outcome<i64> {
        if matches!(cell.tag, STRING | SYMBOL) { Ok(cell.word) } else { self.hash(cell) }
    }

    /// It does not depend on addresses, since the elements of a boxed list have no lasting ones.
    fn hash(&mut self, cell: Cell) -> Outcome<i64> {
        Ok(match cell.tag {
            FLOAT if cell.float().is_nan() => 0,
            FLOAT if compare_int_float(cell.float() as i64, cell.float()).is_eq() => cell.float() as i64,
            _ if !cell.is_pointer() => cell.word,
            STRING | SYMBOL => self.get(cell.word + TEXT_HASH),
            TUPLE | LIST => {
                let (mut hash, parts) = (cell.tag as u64, self.parts(cell)?);
                for place in 0..self.length(cell) {
                    let part = match parts {
                        Some(cells) => self.cell(cells + CELL * place as i64),
                        None => self.element(cell.word, place)?,
                    };
                    let is_word = part.tag != FLOAT && !part.is_pointer();
                    hash =
                        mix(hash, if is_word { part.word } else { self.descend(cell, |this| this.hash(part))? } as u64);
                }
                hash as i64
            }
            _ => self.export(cell).portable_hash() as i64,
        })
    }
}
