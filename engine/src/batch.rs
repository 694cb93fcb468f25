//! A multiset of molecules, in columns by shape.

mod column;
mod decode;
mod encode;
mod query;
mod radix;
mod sort;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use language::value::{Column, Leaf, List, Solution, Table, Traits, Type, Value};

pub use decode::{DecodeError, decode_value};
pub use encode::encode_value;

use self::column::{extend_column, gather, push_cell};
use crate::shape::{Shape, parts, split};

/// Up to this many shapes are looked up one by one.
const FEW_SHAPES: usize = 8;

/// Rows are grouped by shape, and the shapes keep the order in which they first came.
#[derive(Clone, Default)]
pub struct Batch {
    groups: Vec<Group>,
    /// Where the group of each shape lies, past the first few.
    places: HashMap<Shape, usize>,
}

/// The molecules of one shape, never none. The tag is a `Same` column, Bools, strings and symbols are `Coded`, and
/// whatever is not a number either is `Nested` or `Any`.
#[derive(Clone)]
pub(crate) struct Group {
    pub shape: Shape,
    pub table: Table,
}

impl Group {
    fn new(shape: Shape) -> Self {
        let tag = shape.tag.iter().map(|tag| Column::Same(Value::Symbol(tag.clone())));
        let fields = shape.fields.iter().map(|field| match field {
            Type::Int => Column::Int(Vec::new()),
            Type::Float => Column::Float(Vec::new()),
            Type::Bool | Type::String | Type::Symbol => Column::Coded(Vec::new(), Rc::default()),
            _ => Column::Any(Vec::new()),
        });
        Self { table: Table::new(0, tag.chain(fields)), shape }
    }

    /// The columns after the tag.
    pub fn fields(&self) -> &[Rc<Column>] {
        &self.table.columns[usize::from(self.shape.tag.is_some())..]
    }

    pub fn holds_rules(&self) -> bool {
        self.shape.tag.is_none() && self.shape.fields[..] == [Type::Rule]
    }

    fn fields_mut(&mut self) -> &mut [Rc<Column>] {
        &mut self.table.columns[usize::from(self.shape.tag.is_some())..]
    }

    #[inline]
    fn push(&mut self, parts: &[Value]) {
        self.table.rows += 1;
        for (column, field) in self.fields_mut().iter_mut().zip(split(parts).1) {
            push_cell(Rc::make_mut(column), field);
        }
    }

    fn extend(&mut self, table: &Table, rows: Range<usize>) {
        let whole = self.table.rows == 0 && rows.len() == table.rows;
        self.table.rows += rows.len();
        let sources = &table.columns[usize::from(self.shape.tag.is_some())..];
        for (column, source) in self.fields_mut().iter_mut().zip(sources) {
            let is_alike = std::mem::discriminant(&**column) == std::mem::discriminant(source);
            if whole && (is_alike || matches!(**source, Column::Nested(..))) {
                *column = source.clone();
            } else {
                extend_column(Rc::make_mut(column), source, rows.clone());
            }
        }
    }
}

/// The shape of all these rows, if they plainly share one.
pub(crate) fn common_shape(table: &Table, rows: &Range<usize>) -> Option<Shape> {
    let shape = (!rows.is_empty()).then(|| Shape::of(&table.get(rows.start)))?;
    let uniform = |(position, column): (usize, &Rc<Column>)| match &**column {
        Column::Int(_) | Column::Float(_) | Column::Same(_) | Column::Nested(..) => true,
        Column::Coded(..) => position > 0 || shape.tag.is_none(),
        Column::Any(cells) => {
            let found = cells[rows.start].type_of();
            (position > 0 || shape.tag.is_none()) && cells[rows.clone()].iter().all(|cell| cell.type_of() == found)
        }
    };
    (table.columns.len() == shape.arity() && table.columns.iter().enumerate().all(uniform)).then_some(shape)
}

impl Batch {
    pub fn len(&self) -> usize {
        self.groups.iter().map(|group| group.table.rows).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub(crate) fn has_files(&self) -> bool {
        let mut columns = self.groups.iter().flat_map(Group::fields);
        columns.any(|column| matches!(&**column, Column::Any(values) if Traits::of(values).has_file()))
    }

    pub fn iter(&self) -> impl Iterator<Item = Value> + '_ {
        self.groups.iter().flat_map(|group| Leaf::Rows(&group.table, 0..group.table.rows))
    }

    pub fn push(&mut self, molecule: &Value) {
        self.push_parts(parts(std::slice::from_ref(molecule)));
    }

    #[inline]
    pub(crate) fn push_parts(&mut self, parts: &[Value]) {
        match self.groups.iter().take(FEW_SHAPES).position(|group| group.shape.fits(parts)) {
            Some(place) => self.groups[place].push(parts),
            None => self.group(Shape::of_parts(parts)).push(parts),
        }
    }

    pub fn append(&mut self, other: Batch) {
        other.groups.into_iter().for_each(|group| self.add_group(group));
    }

    pub(crate) fn add_group(&mut self, group: Group) {
        self.add_rows(&group, 0..group.table.rows);
    }

    pub(crate) fn add_rows(&mut self, group: &Group, rows: Range<usize>) {
        if !rows.is_empty() {
            self.group(group.shape.clone()).extend(&group.table, rows);
        }
    }

    pub(crate) fn into_groups(self) -> Vec<Group> {
        self.groups
    }

    fn group(&mut self, shape: Shape) -> &mut Group {
        let near = self.groups.iter().take(FEW_SHAPES).position(|group| group.shape == shape);
        let place = near.or_else(|| self.places.get(&shape).copied()).unwrap_or_else(|| {
            if self.groups.len() >= FEW_SHAPES {
                self.places.insert(shape.clone(), self.groups.len());
            }
            self.groups.push(Group::new(shape));
            self.groups.len() - 1
        });
        &mut self.groups[place]
    }

    pub fn from_solution(solution: &Solution) -> Self {
        Self::from_list(solution.molecules(), |_| true)
    }

    /// The elements of a list that have a wanted shape.
    pub(crate) fn from_list(list: &List, wanted: impl Fn(&Shape) -> bool) -> Self {
        let mut batch = Self::default();
        for leaf in list.leaves() {
            let table = match &leaf {
                Leaf::Range(first, len) if *len > 0 => {
                    let numbers = (0..*len as i64).map(|offset| first + offset).collect();
                    Some((Table::new(*len, [Column::Int(numbers)]), 0..*len))
                }
                Leaf::Rows(table, rows) => Some(((*table).clone(), rows.clone())),
                _ => None,
            };
            match table.and_then(|(table, rows)| Some((common_shape(&table, &rows)?, table, rows))) {
                Some((shape, table, rows)) if wanted(&shape) => batch.group(shape).extend(&table, rows),
                Some(_) => {}
                None => leaf.for_each(|molecule| batch.push(&molecule)),
            }
        }
        if batch.groups.iter().all(|group| wanted(&group.shape)) {
            return batch;
        }
        let mut kept = Self::default();
        batch.groups.into_iter().filter(|group| wanted(&group.shape)).for_each(|group| kept.add_group(group));
        kept
    }

    /// `inert` says that the batch's rules can do nothing more with it.
    pub fn into_solution(self, inert: bool) -> Solution {
        let molecules = self.into_list();
        if inert { Solution::with_inertia(molecules, true) } else { Solution::new(molecules) }
    }

    pub(crate) fn into_list(self) -> List {
        self.groups.into_iter().fold(List::default(), |all, group| all.concat(&List::from_table(group.table)))
    }

    /// Deals the rows into `count` batches; `destinations` has one number below `count` for each row.
    pub fn scatter(&self, count: usize, destinations: &[u32]) -> Vec<Batch> {
        let mut batches = vec![Self::default(); count];
        let mut later = destinations;
        for Group { shape, table } in &self.groups {
            let own;
            (own, later) = later.split_at(table.rows);
            let mut chosen = vec![Vec::new(); count];
            own.iter().zip(0u32..).for_each(|(destination, row)| chosen[*destination as usize].push(row));
            for (batch, rows) in batches.iter_mut().zip(chosen) {
                let table = Table::new(rows.len(), table.columns.iter().map(|column| gather(column, &rows)));
                batch.add_group(Group { shape: shape.clone(), table });
            }
        }
        batches
    }
}

impl FromIterator<Value> for Batch {
    fn from_iter<I: IntoIterator<Item = Value>>(molecules: I) -> Self {
        let mut batch = Self::default();
        molecules.into_iter().for_each(|molecule| batch.push(&molecule));
        batch
    }
}

impl std::fmt::Debug for Batch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
