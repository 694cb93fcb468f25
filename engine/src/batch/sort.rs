//! A batch in canonical order: each shape is sorted by its columns, and the shapes are merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use language::value::{Column, List, Table, Value};

use super::{Batch, Group, gather};
use crate::scalar::ordered_bits;

/// The first bytes of a text, as a number that sorts like them.
fn prefix(value: &Value) -> u64 {
    let (Value::String(text) | Value::Symbol(text)) = value else { return 0 };
    let mut bytes = [0; 8];
    bytes.iter_mut().zip(text.bytes()).for_each(|(byte, first)| *byte = first);
    u64::from_be_bytes(bytes)
}

/// For each value a number that sorts like it.
fn ranks(values: &[Value]) -> Vec<i64> {
    let mut order: Vec<(u64, usize)> = values.iter().map(prefix).zip(0..).collect();
    order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| values[a.1].cmp(&values[b.1])));
    let mut ranks = vec![0; values.len()];
    for pair in order.windows(2) {
        let [(low_prefix, low), (high_prefix, high)] = [pair[0], pair[1]];
        ranks[high] = ranks[low] + i64::from(low_prefix != high_prefix || values[low] != values[high]);
    }
    ranks
}

fn sort_keys(column: &Column) -> std::borrow::Cow<'_, [i64]> {
    match column {
        Column::Int(numbers) => numbers.into(),
        Column::Float(numbers) => numbers.iter().map(|number| ordered_bits(*number)).collect(),
        Column::Coded(codes, dictionary) => {
            let ranks = ranks(dictionary);
            codes.iter().map(|code| ranks[*code as usize]).collect()
        }
        Column::Any(values) => ranks(values).into(),
        Column::Same(_) => unreachable!("only a tag is the same in every row"),
    }
}

impl Group {
    fn sorted_rows(&self) -> Vec<u32> {
        if let Some(Column::Int(keys)) = self.fields().first().map(|column| &**column) {
            let all = 0..self.table.rows as u32;
            if keys.is_sorted_by(|a, b| a < b) {
                return all.collect();
            }
            if keys.is_sorted_by(|a, b| a > b) {
                return all.rev().collect();
            }
        }
        let mut rows: Vec<(i64, usize)> = (0..self.table.rows).map(|row| (0, row)).collect();
        // The runs of rows that the columns so far do not tell apart.
        let mut ties = Vec::from_iter((rows.len() > 1).then_some(0..rows.len()));
        for column in self.fields() {
            if ties.is_empty() {
                break;
            }
            let keys = sort_keys(column);
            for run in std::mem::take(&mut ties) {
                let (mut start, run) = (run.start, &mut rows[run]);
                run.iter_mut().for_each(|(key, row)| *key = keys[*row]);
                run.sort_unstable();
                for equal in run.chunk_by(|a, b| a.0 == b.0) {
                    ties.extend((equal.len() > 1).then_some(start..start + equal.len()));
                    start += equal.len();
                }
            }
        }
        rows.into_iter().map(|(_, row)| row as u32).collect()
    }
}

impl Batch {
    /// The molecules in canonical order, still in columns if they have one shape.
    pub(crate) fn sorted_list(&self) -> List {
        let [group] = &self.groups[..] else { return self.sorted().collect() };
        let rows = group.sorted_rows();
        List::from_table(Table::new(rows.len(), group.table.columns.iter().map(|column| gather(column, &rows))))
    }

    /// The molecules in canonical order.
    pub fn sorted(&self) -> impl Iterator<Item = Value> + '_ {
        let mut sources: Vec<_> = (self.groups.iter())
            .map(|group| group.sorted_rows().into_iter().map(|row| group.table.get(row as usize)))
            .collect();
        let firsts = sources.iter_mut().enumerate().filter_map(|(source, rows)| Some(Reverse((rows.next()?, source))));
        let mut heads: BinaryHeap<_> = firsts.collect();
        std::iter::from_fn(move || {
            let source = heads.peek()?.0.1;
            match sources[source].next() {
                Some(next) => Some(std::mem::replace(&mut heads.peek_mut()?.0.0, next)),
                None => heads.pop().map(|Reverse((last, _))| last),
            }
        })
    }
}
