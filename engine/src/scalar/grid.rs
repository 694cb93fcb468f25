//! A constant table of numbers, as words that compiled code can index.

use language::ir::{BinaryOp, Span};
use language::value::{Type, Value};

use super::unbox;
use crate::eval::{Operation, Outcome};

const MOST_CELLS: usize = 1 << 25;

/// A list of numbers, or of tuples or lists of numbers that all have the same types.
#[derive(Debug, PartialEq)]
pub(crate) struct Grid {
    source: Value,
    pub rows: usize,
    /// The type of a row, and of each of its cells.
    pub row_type: Type,
    pub types: Vec<Type>,
    /// Row by row.
    pub words: Vec<i64>,
}

fn cells(row: &Value) -> Vec<Value> {
    match row {
        Value::Tuple(fields) => fields.to_vec(),
        Value::List(list) if list.len() <= MOST_CELLS => list.to_vec(),
        bare => vec![bare.clone()],
    }
}

impl Grid {
    pub fn new(source: &Value) -> Option<Self> {
        let Value::List(list) = source else { return None };
        let first = list.get(0)?;
        let (row_type, types): (_, Vec<Type>) = (first.type_of(), cells(&first).iter().map(Value::type_of).collect());
        if types.is_empty() || list.len().saturating_mul(types.len()) > MOST_CELLS {
            return None;
        }
        let mut words = Vec::with_capacity(list.len() * types.len());
        for row in list.iter() {
            let cells = cells(&row);
            if row.type_of() != row_type || !cells.iter().map(Value::type_of).eq(types.iter().copied()) {
                return None;
            }
            for cell in &cells {
                words.push(unbox(cell)?);
            }
        }
        Some(Self { source: source.clone(), rows: list.len(), row_type, types, words })
    }

    #[inline]
    pub fn get(&self, row: i64, column: i64) -> Option<i64> {
        let (row, column) = (row as u64, column as u64);
        let inside = row < self.rows as u64 && column < self.types.len() as u64;
        inside.then(|| self.words[row as usize * self.types.len() + column as usize])
    }

    /// What the language makes of these indexes, which is an error where [`Grid::get`] has nothing.
    pub fn index(&self, indexes: [i64; 2], spans: [Span; 2]) -> Outcome<Value> {
        let step = |value, (index, span)| Operation::Binary(BinaryOp::Index).apply(&[value, Value::Int(index)], span);
        indexes.into_iter().zip(spans).try_fold(self.source.clone(), step)
    }
}
