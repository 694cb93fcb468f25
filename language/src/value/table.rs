//! Many values of one shape, unboxed in columns.

use std::rc::Rc;

use super::{Traits, Type, Value};

#[derive(Clone, Debug)]
pub enum Column {
    Int(Vec<i64>),
    Float(Vec<f64>),
    /// Positions in a dictionary of strings, of symbols or of Bools. The dictionary may repeat itself.
    Coded(Vec<u32>, Rc<Vec<Value>>),
    /// One value in every row.
    Same(Value),
    /// Tuples, or lists, that all have the same length, with a column of numbers or texts for each position. None holds
    /// a NaN or `-0.0`.
    Nested(Type, Vec<Rc<Column>>),
    Any(Vec<Value>),
}

impl Column {
    #[inline]
    pub fn get(&self, row: usize) -> Value {
        match self {
            Self::Int(numbers) => Value::Int(numbers[row]),
            Self::Float(numbers) => Value::Float(numbers[row]),
            Self::Coded(codes, dictionary) => dictionary[codes[row] as usize].clone(),
            Self::Same(value) => value.clone(),
            Self::Nested(kind, parts) => Self::assemble(*kind, parts, row),
            Self::Any(values) => values[row].clone(),
        }
    }

    fn assemble(kind: Type, parts: &[Rc<Column>], row: usize) -> Value {
        let parts = parts.iter().map(|part| part.get(row));
        if kind == Type::Tuple { Value::tuple(parts) } else { Value::list(parts) }
    }

    /// Of all its cells. The weight of texts is an estimate.
    pub fn traits(&self, rows: usize) -> Traits {
        let each = |traits: Traits, among: usize| {
            let mut traits = traits;
            traits.weight = (traits.weight / among.max(1) as u64).saturating_mul(rows as u64);
            traits
        };
        match self {
            Self::Int(_) => Traits::scalars(rows),
            Self::Float(numbers) => {
                numbers.iter().fold(Traits::default(), |all, x| all.beside(Value::Float(*x).traits()))
            }
            Self::Coded(_, dictionary) => each(Traits::of(dictionary), dictionary.len()),
            Self::Same(value) => each(value.traits(), 1),
            Self::Nested(_, parts) => {
                let mut all = parts.iter().fold(Traits::scalars(rows), |all, part| all.beside(part.traits(rows)));
                all.depth = 1;
                all
            }
            Self::Any(values) => Traits::of(values),
        }
    }
}

/// Bare values if there is one column, and otherwise tuples. Every column has `rows` cells.
#[derive(Clone, Debug)]
pub struct Table {
    pub rows: usize,
    pub columns: Vec<Rc<Column>>,
}

impl Table {
    pub fn new(rows: usize, columns: impl IntoIterator<Item = Column>) -> Self {
        Self { rows, columns: columns.into_iter().map(Rc::new).collect() }
    }

    #[inline]
    pub fn get(&self, row: usize) -> Value {
        match &self.columns[..] {
            [bare] => bare.get(row),
            fields => Value::tuple(fields.iter().map(|column| column.get(row))),
        }
    }

    pub(super) fn traits(&self) -> Traits {
        let cells = self.columns.iter().fold(Traits::default(), |all, column| all.beside(column.traits(self.rows)));
        if self.columns.len() == 1 { cells } else { cells.enclosed() }
    }
}
