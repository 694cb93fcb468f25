//! A batch in canonical order: each shape is sorted by its columns, and the shapes are merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use language::output::{self, Format};
use language::value::{Column, List, Table, Value};

use super::radix::Order;
use super::{Batch, Group, gather};
use crate::shape::ordered_bits;

/// The first bytes of a text, as a number that sorts like them.
fn prefix(value: &Value) -> u64 {
    let (Value::String(text) | Value::Symbol(text)) = value else { return 0 };
    let mut bytes = [0; 8];
    bytes.iter_mut().zip(text.bytes()).for_each(|(byte, first)| *byte = first);
    u64::from_be_bytes(bytes)
}

/// For each value a number that sorts like it.
fn ranks(values: &[Value]) -> Vec<i64> {
    let mut order = Order::new(values.len());
    order.refine(&Vec::from_iter(values.iter().map(|value| (prefix(value) ^ 1 << 63) as i64)));
    let (mut rows, ties) = order.finish();
    let mut ranks = vec![0; values.len()];
    rows.iter().zip(0..).for_each(|(row, rank)| ranks[*row as usize] = rank);
    for run in ties {
        let (mut rank, run) = (run.start as i64, &mut rows[run]);
        run.sort_unstable_by(|a, b| values[*a as usize].cmp(&values[*b as usize]));
        for equal in run.chunk_by(|a, b| values[*a as usize] == values[*b as usize]) {
            equal.iter().for_each(|row| ranks[*row as usize] = rank);
            rank += 1;
        }
    }
    ranks
}

/// Tells the rows that are still tied apart by a column.
fn refine(order: &mut Order, column: &Column) {
    if !order.has_ties() {
        return;
    }
    match column {
        Column::Int(numbers) => order.refine(numbers),
        Column::Float(numbers) => order.refine(&Vec::from_iter(numbers.iter().copied().map(ordered_bits))),
        Column::Coded(codes, dictionary) => {
            let ranks = ranks(dictionary);
            order.refine(&Vec::from_iter(codes.iter().map(|code| ranks[*code as usize])));
        }
        Column::Nested(_, parts) => parts.iter().for_each(|part| refine(order, part)),
        // Boxed values are slow to compare, so only the rows that need it are ranked.
        Column::Any(values) => {
            let (tied, mut keys) = (order.tied_rows(), vec![0; values.len()]);
            let ranks = ranks(&Vec::from_iter(tied.iter().map(|row| values[*row as usize].clone())));
            tied.into_iter().zip(ranks).for_each(|(row, rank)| keys[row as usize] = rank);
            order.refine(&keys);
        }
        Column::Same(_) => unreachable!("only a tag is the same in every row"),
    }
}

/// For each row of two numeric columns, the leading bits in which the rows differ, taken from each in turn.
fn z_order(x: &Column, y: &Column) -> Vec<i64> {
    let bits = |column: &Column| match column {
        Column::Float(numbers) => numbers.iter().copied().map(ordered_bits).collect(),
        Column::Int(numbers) => numbers.clone(),
        _ => unreachable!("a range index is on numbers"),
    };
    let (mut x, y): (Vec<i64>, _) = (bits(x), bits(y));
    let differing = [&x, &y].map(|all| all.iter().fold(0, |bits, number| bits | (number ^ all[0])));
    let width = 64 - (differing[0] | differing[1]).leading_zeros();
    let spread = |number: i64| {
        let masks = [
            0x0000_ffff_0000_ffff,
            0x00ff_00ff_00ff_00ff,
            0x0f0f_0f0f_0f0f_0f0f,
            0x3333_3333_3333_3333,
            0x5555_5555_5555_5555,
        ];
        let leading = number >> width.saturating_sub(31) & 0x7fff_ffff;
        masks.into_iter().zip([16, 8, 4, 2, 1]).fold(leading, |bits, (mask, shift)| (bits | bits << shift) & mask)
    };
    x.iter_mut().zip(y).for_each(|(x, y)| *x = spread(*x) << 1 | spread(y));
    x
}

impl Group {
    fn sorted(&self) -> Table {
        if let Some(Column::Int(keys)) = self.fields().first().map(|column| &**column)
            && keys.is_sorted_by(|a, b| a < b)
        {
            return self.table.clone();
        }
        self.sorted_by(0..self.fields().len(), None, 0)
    }

    /// The rows from this one on, in the order of some fields, and then in Z-order by two numeric ones.
    pub fn sorted_by(&self, fields: impl Iterator<Item = usize>, plane: Option<[usize; 2]>, start: usize) -> Table {
        let mut order = Order::new(self.table.rows);
        fields.for_each(|field| refine(&mut order, &self.fields()[field]));
        if let Some([x, y]) = plane {
            order.refine(&z_order(&self.fields()[x], &self.fields()[y]));
        }
        let (mut rows, _) = order.finish();
        rows.retain(|row| *row as usize >= start);
        Table::new(rows.len(), self.table.columns.iter().map(|column| gather(column, &rows)))
    }
}

/// The end of the rows from `start` on that come before a value. The row at `start` does.
fn end_of_run(table: &Table, start: usize, limit: &Value) -> usize {
    let is_before = |row: usize| row < table.rows && table.get(row) < *limit;
    let (mut last, mut stride) = (start, 1);
    while is_before(last + stride) {
        (last, stride) = (last + stride, 2 * stride);
    }
    while stride > 1 {
        stride /= 2;
        last += if is_before(last + stride) { stride } else { 0 };
    }
    last + 1
}

/// The rows of some groups in canonical order, as runs of sorted tables.
fn sorted_runs<'g>(groups: impl Iterator<Item = &'g Group>) -> impl Iterator<Item = (Rc<Table>, Range<usize>)> {
    let tables: Vec<_> = groups.map(|group| Rc::new(group.sorted())).collect();
    let mut heads: BinaryHeap<_> = tables.iter().zip(0..).map(|(table, at)| Reverse((table.get(0), at, 0))).collect();
    std::iter::from_fn(move || {
        let Reverse((_, source, start)): Reverse<(_, usize, _)> = heads.pop()?;
        let table = &tables[source];
        let end = heads.peek().map_or(table.rows, |Reverse((limit, ..))| end_of_run(table, start, limit));
        heads.extend((end < table.rows).then(|| Reverse((table.get(end), source, end))));
        Some((table.clone(), start..end))
    })
}

impl Batch {
    /// The molecules in canonical order, still in columns if they have one shape.
    pub(crate) fn sorted_list(&self) -> List {
        if let [group] = &self.groups[..] { List::from_table(group.sorted()) } else { self.sorted().collect() }
    }

    /// The molecules in canonical order.
    pub fn sorted(&self) -> impl Iterator<Item = Value> + '_ {
        sorted_runs(self.groups.iter()).flat_map(|(table, rows)| rows.map(move |row| table.get(row)))
    }

    /// Writes the molecules in canonical order.
    pub fn print(
        &self,
        format: Format,
        names: &output::Names,
        with_rules: bool,
        out: &mut dyn io::Write,
    ) -> io::Result<()> {
        let groups = self.groups.iter().filter(|group| with_rules || !group.holds_rules());
        output::write_runs(format, names, &mut sorted_runs(groups), out)
    }
}
