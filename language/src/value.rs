//! Values: immutable, cheap to clone, and private to one thread.
//!
//! `==` and `Hash` on a [`Value`] are *identity* and `Ord` is the *canonical order*; the language's own `==` is
//! [`Value::equals`]. `Display` prints a value as it is written.

mod compound;
mod data;
mod interner;
mod list;
mod map;
mod order;
mod print;
mod table;
mod traits;

use std::rc::Rc;

pub use compound::{Rule, Solution, Text, Tuple};
pub use data::{Data, DataWriter, INLINE_BYTES, StoredFile};
pub use interner::{Digest, Interner};
pub use list::{Leaf, List, ListIter};
pub use map::{Key, Map, bytes_in_maps};
pub use order::{compare_int_float, hash_float, hash_int, mix};
pub use print::{write_float, write_quoted};
pub use table::{Column, Table};
pub use traits::{MAX_DEPTH, MAX_WEIGHT, Traits, with_stack};

/// A tag as wide as the payload lets a value be copied as two whole words.
#[derive(Clone)]
#[repr(u64)]
pub enum Value {
    Bool(bool),
    Int(i64),
    Float(f64),
    String(Text),
    Symbol(Text),
    Bytes(Rc<Vec<u8>>),
    Tuple(Tuple),
    List(List),
    Solution(Solution),
    Rule(Rule),
    /// Bytes that are on disk. No program can tell them from the same bytes in memory.
    File(Rc<StoredFile>),
    Map(Map),
}

/// In canonical order, but that numbers sort together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Type {
    Bool,
    Int,
    Float,
    String,
    Symbol,
    Bytes,
    Tuple,
    List,
    Solution,
    Rule,
    Map,
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

impl Value {
    pub fn string(text: &str) -> Self {
        Self::String(Text::new(text))
    }

    pub fn symbol(name: &str) -> Self {
        Self::Symbol(Text::new(name))
    }

    pub fn bytes(bytes: Vec<u8>) -> Self {
        Self::Bytes(Rc::new(bytes))
    }

    pub fn tuple(fields: impl IntoIterator<Item = Value>) -> Self {
        Self::Tuple(fields.into_iter().collect())
    }

    pub fn list(elements: impl IntoIterator<Item = Value>) -> Self {
        Self::List(elements.into_iter().collect())
    }

    /// A solution that has not reacted yet.
    pub fn solution(molecules: impl IntoIterator<Item = Value>) -> Self {
        Self::Solution(Solution::new(molecules.into_iter().collect()))
    }

    #[inline]
    pub fn type_of(&self) -> Type {
        match self {
            Self::Bool(_) => Type::Bool,
            Self::Int(_) => Type::Int,
            Self::Float(_) => Type::Float,
            Self::String(_) => Type::String,
            Self::Symbol(_) => Type::Symbol,
            Self::Bytes(_) | Self::File(_) => Type::Bytes,
            Self::Tuple(_) => Type::Tuple,
            Self::List(_) => Type::List,
            Self::Solution(_) => Type::Solution,
            Self::Rule(_) => Type::Rule,
            Self::Map(_) => Type::Map,
        }
    }

    /// The value as a solution holds it, with every `-0.0` made `0.0`; `None` if it contains a NaN.
    pub fn released(&self) -> Option<Value> {
        if !self.traits().has_odd_float() {
            return Some(self.clone());
        }
        let each = |list: &List| list.iter().map(|value| value.released()).collect::<Option<List>>();
        with_stack(|| match self {
            Self::Float(number) => (!number.is_nan()).then_some(Self::Float(0.0)),
            Self::Tuple(fields) => fields.iter().map(Self::released).collect::<Option<_>>().map(Self::Tuple),
            Self::List(elements) => each(elements).map(Self::List),
            Self::Solution(solution) => each(solution.molecules()).map(|all| Self::Solution(Solution::new(all))),
            Self::Map(map) => {
                map.iter().map(|(key, value)| Some((key, value.released()?))).collect::<Option<_>>().map(Self::Map)
            }
            other => Some(other.clone()),
        })
    }
}
