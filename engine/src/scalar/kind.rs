//! The full type of a number, or of a tuple or list that native code can hold.

use std::rc::Rc;

use language::value::{MAX_WEIGHT, Type, Value};

/// No list in native code is longer.
pub(crate) const LONGEST_LIST: usize = 1 << 14;
const MOST_PARTS: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    Word(Type),
    Tuple(Rc<[Kind]>),
    List(Rc<Kind>),
}

impl Kind {
    pub fn tuple(fields: Vec<Self>) -> Option<Self> {
        Self::Tuple(fields.into()).if_small()
    }

    pub fn list(element: Self) -> Option<Self> {
        Self::List(element.into()).if_small()
    }

    /// A list's elements are taken to be like its first, or Ints if it has none.
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Bool(_) | Value::Int(_) | Value::Float(_) => Some(Self::Word(value.type_of())),
            _ if value.traits().depth as usize > MOST_PARTS => None,
            Value::Tuple(fields) => Self::tuple(fields.iter().map(Self::of).collect::<Option<_>>()?),
            Value::List(list) => Self::list(Self::of(&list.get(0).unwrap_or(Value::Int(0)))?),
            _ => None,
        }
    }

    pub fn outer(&self) -> Type {
        match self {
            Self::Word(found) => *found,
            Self::Tuple(_) => Type::Tuple,
            Self::List(_) => Type::List,
        }
    }

    pub fn is_word(&self) -> bool {
        matches!(self, Self::Word(_))
    }

    /// How many parts it has, and the most that one of its values can weigh.
    fn size(&self) -> (usize, u64) {
        let beside = |all: (usize, u64), (parts, weight): (usize, u64)| (all.0 + parts, all.1.saturating_add(weight));
        match self {
            Self::Word(_) => (1, 1),
            Self::Tuple(fields) => fields.iter().map(Self::size).fold((1, 1), beside),
            Self::List(element) => {
                let (parts, weight) = element.size();
                beside((1, 1), (parts, weight.saturating_mul(LONGEST_LIST as u64)))
            }
        }
    }

    /// So that no value of it is past the language's limits, which native code then need not check.
    fn if_small(self) -> Option<Self> {
        let (parts, weight) = self.size();
        (parts <= MOST_PARTS && weight <= MAX_WEIGHT).then_some(self)
    }
}
