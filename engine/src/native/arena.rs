//! Where native code keeps tuples and lists, and how values get there and back.
//!
//! A tuple is the address of its fields, and a list the address of its length, which its elements follow. Room is
//! taken from the top, and given back when a call returns a number.

use language::value::{Type, Value};

use crate::scalar::{Kind, LONGEST_LIST, rebox, unbox};

/// The words that hold the address of the arena's top, and of the pile's.
pub(super) const TOP: usize = 0;
pub(super) const PILE_TOP: usize = 1;
/// The pile has the elements of the lists that are being built.
const PILE: usize = 2;
pub(super) const START: usize = PILE + LONGEST_LIST;
pub(super) const END: usize = START + (1 << 19);
/// Copying more words than these into a call, or out of it, could cost more than the call saves.
const MOST_IN: usize = 64;
const MOST_OUT: usize = 1 << 16;

pub(super) struct Arena<'m> {
    words: &'m mut [[u8; 8]],
    /// How many words have been copied.
    copied: usize,
}

impl<'m> Arena<'m> {
    pub fn new(memory: &'m mut [u8]) -> Self {
        Self { words: memory.as_chunks_mut().0, copied: 0 }
    }

    /// The word of an argument. `None` if it is not of this kind, or too large.
    #[inline]
    pub fn put(&mut self, value: &Value, kind: &Kind) -> Option<i64> {
        if kind.is_word() {
            unbox(value).filter(|_| value.type_of() == kind.outer())
        } else {
            self.put_compound(value, kind)
        }
    }

    fn put_compound(&mut self, value: &Value, kind: &Kind) -> Option<i64> {
        let start = START + self.copied;
        let mut reserve = |words: usize| {
            self.copied = Some(self.copied.saturating_add(words)).filter(|all| *all <= MOST_IN)?;
            Some(())
        };
        match (value, kind) {
            (Value::Tuple(fields), Kind::Tuple(kinds)) if fields.len() == kinds.len() => {
                reserve(fields.len())?;
                for (place, (field, kind)) in (start..).zip(fields.iter().zip(kinds.iter())) {
                    self.words[place] = self.put(field, kind)?.to_le_bytes();
                }
            }
            (Value::List(list), Kind::List(kind)) => {
                reserve(list.len().saturating_add(1))?;
                self.words[start] = (list.len() as i64).to_le_bytes();
                let mut put = |(place, element): (usize, &Value)| {
                    self.put(element, kind).map(|word| self.words[place] = word.to_le_bytes())
                };
                match list.as_slice() {
                    Some(elements) => (start + 1..).zip(elements).try_for_each(put)?,
                    None => (start + 1..).zip(&list.to_vec()).try_for_each(&mut put)?,
                }
            }
            _ => return None,
        }
        Some(8 * start as i64)
    }

    /// Leaves native code the room above the arguments.
    pub fn open(self) {
        self.words[TOP] = (8 * (START + self.copied) as i64).to_le_bytes();
        self.words[PILE_TOP] = (8 * PILE as i64).to_le_bytes();
    }

    /// The value of a result. `None` if it is too large.
    pub fn get(&mut self, word: i64, kind: &Kind) -> Option<Value> {
        self.copied = Some(self.copied + 1).filter(|all| *all <= MOST_OUT)?;
        let start = word as usize / 8;
        let mut part = |place: usize, kind: &Kind| self.get(i64::from_le_bytes(*self.words.get(place)?), kind);
        match kind {
            Kind::Word(found) => Some(rebox(word, *found)),
            Kind::Tuple(kinds) => (start..)
                .zip(kinds.iter())
                .map(|(place, kind)| part(place, kind))
                .collect::<Option<_>>()
                .map(Value::Tuple),
            Kind::List(kind) => {
                let Value::Int(length) = part(start, &Kind::Word(Type::Int))? else { return None };
                (start + 1..)
                    .take(length as usize)
                    .map(|place| part(place, kind))
                    .collect::<Option<_>>()
                    .map(Value::List)
            }
        }
    }
}
