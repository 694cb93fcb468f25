//! Adding to a column, and picking from one.

use std::ops::Range;
use std::rc::Rc;

use language::value::{Column, Type, Value};

const LONG_COLUMN: usize = 1 << 17;

#[inline]
pub(super) fn push_cell(column: &mut Column, cell: &Value) {
    match (column, cell) {
        (Column::Int(numbers), Value::Int(number)) => numbers.push(*number),
        (Column::Float(numbers), Value::Float(number)) => numbers.push(*number),
        (Column::Coded(codes, dictionary), _) => {
            codes.push(dictionary.len() as u32);
            Rc::make_mut(dictionary).push(cell.clone());
        }
        (Column::Any(values), _) => values.push(cell.clone()),
        (column @ Column::Nested(..), _) => {
            *column = Column::Any((0..length(column)).map(|row| column.get(row)).chain([cell.clone()]).collect());
        }
        _ => unreachable!("a cell has the type of its column"),
    }
}

pub(super) fn length(column: &Column) -> usize {
    match column {
        Column::Int(numbers) => numbers.len(),
        Column::Float(numbers) => numbers.len(),
        Column::Coded(codes, _) => codes.len(),
        Column::Nested(_, parts) => length(&parts[0]),
        Column::Any(values) => values.len(),
        Column::Same(_) => unreachable!("only a tag is the same in every row"),
    }
}

/// Of all the cells, each counted in full.
pub(super) fn weight(column: &Column) -> u64 {
    let sum = |weights: &mut dyn Iterator<Item = u64>| weights.fold(0, u64::saturating_add);
    match column {
        Column::Coded(codes, dictionary) => {
            sum(&mut codes.iter().map(|code| dictionary[*code as usize].traits().weight))
        }
        Column::Nested(_, parts) => sum(&mut parts.iter().map(|part| weight(part)).chain([length(column) as u64])),
        Column::Any(values) => sum(&mut values.iter().map(|value| value.traits().weight)),
        Column::Int(_) | Column::Float(_) | Column::Same(_) => length(column) as u64,
    }
}

/// A long column grows in large steps: room that is never written takes no memory, but each outgrown copy does.
fn extend_cells<T: Copy>(cells: &mut Vec<T>, more: &[T]) {
    if (LONG_COLUMN..1 << 22).contains(&cells.len()) && cells.capacity() - cells.len() < more.len() {
        let _ = cells.try_reserve(15 * cells.len());
    }
    cells.extend_from_slice(more);
}

/// Of the parts of a nested column, which is never empty.
fn types(parts: &[Rc<Column>]) -> impl Iterator<Item = Type> {
    parts.iter().map(|part| part.get(0).type_of())
}

pub(super) fn extend_column(column: &mut Column, source: &Column, rows: Range<usize>) {
    match (column, source) {
        (Column::Int(numbers), Column::Int(more)) => extend_cells(numbers, &more[rows]),
        (Column::Float(numbers), Column::Float(more)) => extend_cells(numbers, &more[rows]),
        (Column::Coded(codes, dictionary), Column::Coded(more, theirs))
            if codes.is_empty() || Rc::ptr_eq(dictionary, theirs) =>
        {
            *dictionary = theirs.clone();
            extend_cells(codes, &more[rows]);
        }
        (Column::Coded(codes, dictionary), Column::Coded(more, theirs)) if theirs.len() <= rows.len() => {
            codes.extend(more[rows].iter().map(|code| code + dictionary.len() as u32));
            Rc::make_mut(dictionary).extend_from_slice(theirs);
        }
        (Column::Nested(_, parts), Column::Nested(_, more)) if types(parts).eq(types(more)) => {
            parts.iter_mut().zip(more).for_each(|(part, more)| extend_column(Rc::make_mut(part), more, rows.clone()));
        }
        (column, Column::Nested(..)) if length(column) == 0 => {
            *column = gather(source, &Vec::from_iter(rows.map(|row| row as u32)));
        }
        (Column::Any(values), Column::Any(more)) => values.extend_from_slice(&more[rows]),
        (column, _) => rows.for_each(|row| push_cell(column, &source.get(row))),
    }
}

pub(super) fn gather(column: &Column, rows: &[u32]) -> Column {
    fn pick<T: Clone>(cells: &[T], rows: &[u32]) -> Vec<T> {
        rows.iter().map(|row| cells[*row as usize].clone()).collect()
    }
    match column {
        Column::Int(numbers) => Column::Int(pick(numbers, rows)),
        Column::Float(numbers) => Column::Float(pick(numbers, rows)),
        Column::Coded(codes, dictionary) => Column::Coded(pick(codes, rows), dictionary.clone()),
        Column::Same(value) => Column::Same(value.clone()),
        Column::Nested(..) if rows.is_empty() => Column::Any(Vec::new()),
        Column::Nested(kind, parts) => Column::Nested(*kind, parts.iter().map(|it| gather(it, rows).into()).collect()),
        Column::Any(values) => Column::Any(pick(values, rows)),
    }
}
