//! Shapes: what the molecules of one table have in common.

use language::ir::{Filter, Literal, Pattern, PatternKind};
use language::value::{Text, Type, Value};
use smallvec::SmallVec;

/// Every type, in the order of their codes in an encoded batch.
pub(crate) const TYPES: [Type; 11] = [
    Type::Bool,
    Type::Int,
    Type::Float,
    Type::String,
    Type::Symbol,
    Type::Bytes,
    Type::Tuple,
    Type::List,
    Type::Solution,
    Type::Rule,
    Type::Map,
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    /// A symbol that stands alone, or first in a tuple. It takes no column.
    pub tag: Option<Text>,
    /// The types of the other fields. Without a tag, one field is a bare value.
    pub fields: SmallVec<[Type; 16]>,
}

/// A tuple's fields or a bare value, given either those or the molecule itself as one cell.
#[inline]
pub(crate) fn parts(cells: &[Value]) -> &[Value] {
    if let [Value::Tuple(fields)] = cells { fields } else { cells }
}

/// The tag among a molecule's parts, and the other fields.
#[inline]
pub(crate) fn split(parts: &[Value]) -> (Option<&Text>, &[Value]) {
    match parts {
        [Value::Symbol(tag), others @ ..] => (Some(tag), others),
        _ => (None, parts),
    }
}

pub(crate) fn is_literal(literal: &Literal, value: &Value) -> bool {
    match (literal, value) {
        (Literal::Bool(a), Value::Bool(b)) => a == b,
        (Literal::Int(a), Value::Int(b)) => a == b,
        (Literal::Float(a), Value::Float(b)) => a == b,
        (Literal::String(a), Value::String(b)) | (Literal::Symbol(a), Value::Symbol(b)) => **a == **b,
        _ => false,
    }
}

/// Whether some value of this type may match.
fn type_admits(pattern: &Pattern, found: Type) -> bool {
    match &pattern.kind {
        PatternKind::Bind(_, filter) => filter.admits(found),
        PatternKind::Constant(_) | PatternKind::Local(_) => true,
        PatternKind::Literal(literal) => literal.to_value().type_of() == found,
        PatternKind::Tuple(_) => found == Type::Tuple,
        PatternKind::List(..) => found == Type::List,
        PatternKind::Solution(_) => found == Type::Solution,
    }
}

impl Shape {
    pub fn of(molecule: &Value) -> Self {
        Self::of_parts(parts(std::slice::from_ref(molecule)))
    }

    pub fn of_parts(parts: &[Value]) -> Self {
        let (tag, fields) = split(parts);
        Self { tag: tag.cloned(), fields: fields.iter().map(Value::type_of).collect() }
    }

    #[inline]
    pub fn fits(&self, parts: &[Value]) -> bool {
        let (tag, fields) = split(parts);
        self.fields.len() == fields.len()
            && self.tag.as_ref() == tag
            && self.fields.iter().zip(fields).all(|(wanted, field)| *wanted == field.type_of())
    }

    /// The number of fields, the tag included.
    pub fn arity(&self) -> usize {
        self.fields.len() + usize::from(self.tag.is_some())
    }

    /// A pattern's parts, one for each field and the tag, if it takes molecules of this shape apart.
    pub fn parts<'p>(&self, pattern: &'p Pattern) -> Option<&'p [Pattern]> {
        match &pattern.kind {
            _ if self.arity() == 1 => Some(std::slice::from_ref(pattern)),
            PatternKind::Tuple(parts) if parts.len() == self.arity() => Some(parts),
            _ => None,
        }
    }

    /// False only if no molecule of this shape matches.
    pub fn admits(&self, pattern: &Pattern) -> bool {
        let Some(parts) = self.parts(pattern) else {
            return !matches!(pattern.kind, PatternKind::Tuple(_)) && type_admits(pattern, Type::Tuple);
        };
        let (tag_part, others) = parts.split_at(usize::from(self.tag.is_some()));
        let tag_fits = tag_part.iter().zip(&self.tag).all(|(part, tag)| match &part.kind {
            PatternKind::Literal(Literal::Symbol(name)) => **name == **tag,
            _ => type_admits(part, Type::Symbol),
        });
        tag_fits && others.iter().zip(&self.fields).all(|(part, field)| type_admits(part, *field))
    }
}

/// Whether a pattern takes every value of a type that it admits.
pub(crate) fn takes_all(pattern: &Pattern) -> bool {
    matches!(&pattern.kind, PatternKind::Bind(_, filter) if !matches!(filter, Filter::Named(_)))
}

/// A quick look at a value's structure: false only if it cannot match.
pub(crate) fn may_match(pattern: &Pattern, value: &Value) -> bool {
    match (&pattern.kind, value) {
        (PatternKind::Bind(_, filter), _) => filter.accepts(value),
        (PatternKind::Literal(literal), _) => is_literal(literal, value),
        (PatternKind::Constant(_) | PatternKind::Local(_), _) => true,
        (PatternKind::Tuple(parts), Value::Tuple(fields)) => {
            parts.len() == fields.len() && parts.iter().zip(fields.iter()).all(|(part, field)| may_match(part, field))
        }
        (PatternKind::List(first, others), Value::List(list)) => {
            (list.len() == first.len() || (others.is_some() && list.len() > first.len()))
                && first.iter().zip(list.iter()).all(|(part, element)| may_match(part, &element))
        }
        (PatternKind::Solution(inner), Value::Solution(solution)) => {
            solution.len() == inner.patterns.len() || (!inner.rests.is_empty() && solution.len() > inner.patterns.len())
        }
        _ => false,
    }
}

/// An Int that sorts like a Float that is not a NaN.
pub(crate) fn ordered_bits(number: f64) -> i64 {
    let bits = (number + 0.0).to_bits() as i64;
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}
