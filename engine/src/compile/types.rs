//! What is known of a value before it is computed.

use std::rc::Rc;

use language::value::{Column, Leaf, Value};

use crate::vm::Tag;
use crate::vm::object::{self, FLOAT, LIST, TUPLE, tag_of};

/// Past these bounds a type says only that a value is a tuple or a list, so there are only so many types.
const DEEPEST: u32 = 3;
const WIDEST: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Ty {
    /// There is no such value.
    Never,
    Any,
    /// Any value with this tag, which is not a list's.
    Tag(Tag),
    Tuple(Rc<[Ty]>),
    List(Rc<Ty>),
}

impl Ty {
    pub const BOOL: Self = Self::Tag(object::BOOL);
    pub const INT: Self = Self::Tag(object::INT);
    pub const FLOAT: Self = Self::Tag(FLOAT);
    pub const STRING: Self = Self::Tag(object::STRING);
    pub const SOLUTION: Self = Self::Tag(object::SOLUTION);

    pub fn list(element: Self) -> Self {
        Self::List(Rc::new(element))
    }

    pub fn of_tag(tag: Tag) -> Self {
        if tag == LIST { Self::list(Self::Any) } else { Self::Tag(tag) }
    }

    /// It depends on what the value holds, never on how a list is stored.
    pub fn of(value: &Value) -> Self {
        Self::of_within(value, DEEPEST)
    }

    fn of_within(value: &Value, depth: u32) -> Self {
        let of_all = |values: &mut dyn Iterator<Item = Value>, depth| {
            let mut all = Self::Never;
            while all != Self::Any
                && let Some(value) = values.next()
            {
                all = all.join(&Self::of_within(&value, depth));
            }
            all
        };
        let is_uniform = |column: &Rc<Column>| !matches!(**column, Column::Any(_));
        match value {
            Value::Tuple(fields) if depth > 0 && fields.len() <= WIDEST => {
                Self::Tuple(fields.iter().map(|field| Self::of_within(field, depth - 1)).collect())
            }
            // Shared parts could make the walk endless.
            Value::List(list) if depth > 0 && list.len() <= 1 << 28 => {
                Self::list(list.leaves().fold(Self::Never, |all, leaf| {
                    let count = match &leaf {
                        Leaf::Range(..) => 1,
                        Leaf::Rows(table, _) if table.columns.iter().all(is_uniform) => 1,
                        _ => usize::MAX,
                    };
                    all.join(&of_all(
                        &mut leaf.take(count),
                        if list.len() > 1 << 12 { depth.min(2) - 1 } else { depth - 1 },
                    ))
                }))
            }
            _ => Self::of_tag(tag_of(value.type_of())),
        }
    }

    pub fn tag(&self) -> Option<Tag> {
        match self {
            Self::Never | Self::Any => None,
            Self::Tag(tag) => Some(*tag),
            Self::Tuple(_) => Some(TUPLE),
            Self::List(_) => Some(LIST),
        }
    }

    /// Of the elements, if this is a list.
    pub fn element(&self) -> Self {
        if let Self::List(element) = self { (**element).clone() } else { Self::Any }
    }

    /// The narrowest type that covers both.
    pub fn join(&self, other: &Self) -> Self {
        match (self, other) {
            _ if self == other => self.clone(),
            (Self::Never, only) | (only, Self::Never) => only.clone(),
            (Self::List(a), Self::List(b)) => Self::list(a.join(b)),
            (Self::Tuple(a), Self::Tuple(b)) if a.len() == b.len() => {
                Self::Tuple(a.iter().zip(b.iter()).map(|(a, b)| a.join(b)).collect())
            }
            _ if self.tag() == other.tag() => self.tag().map_or(Self::Any, Self::Tag),
            _ => Self::Any,
        }
    }

    pub fn bounded(&self) -> Self {
        self.within(DEEPEST)
    }

    pub fn within(&self, depth: u32) -> Self {
        match self {
            Self::Tuple(fields) if depth > 0 && fields.len() <= WIDEST => {
                Self::Tuple(fields.iter().map(|field| field.within(depth - 1)).collect())
            }
            Self::List(element) if depth > 0 => Self::list(element.within(depth - 1)),
            _ => self.tag().map_or_else(|| self.clone(), Self::of_tag),
        }
    }

    /// For each word that holds such a value in registers, whether it is a Float.
    pub fn words(&self) -> Vec<bool> {
        match self {
            Self::Never => Vec::new(),
            Self::Any => vec![false; 2],
            Self::Tuple(fields) => fields.iter().flat_map(Self::words).collect(),
            _ => vec![self.tag() == Some(FLOAT)],
        }
    }
}
