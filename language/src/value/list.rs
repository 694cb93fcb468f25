//! Lists as balanced ropes, so that joining and slicing copy no more than a short run of elements.

use std::cell::Cell;
use std::rc::Rc;

use super::{Table, Traits, Value, with_stack};

/// Runs up to this long are copied when that keeps the rope flat.
const SHORT: usize = 32;

#[derive(Clone)]
pub struct List(Rc<Node>);

struct Node {
    len: usize,
    height: u8,
    traits: Traits,
    /// Zero until asked for.
    hash_sum: Cell<u64>,
    store: Store,
}

enum Store {
    /// Longer than [`SHORT`] only if plain.
    Values(Vec<Value>),
    /// Consecutive Ints from this one.
    Range(i64),
    Table(Table),
    /// Part of a plain `Values` or `Table`, from this position.
    Slice(List, usize),
    Pair(List, List),
}

/// A run of elements that are stored together.
#[derive(Clone)]
pub enum Leaf<'a> {
    Values(&'a [Value]),
    /// The first Int, and how many.
    Range(i64, usize),
    Rows(&'a Table, std::ops::Range<usize>),
}

impl Drop for Node {
    #[inline]
    fn drop(&mut self) {
        if self.traits.is_deep() {
            with_stack(|| self.store = Store::Range(0));
        }
    }
}

impl List {
    fn leaf(len: usize, traits: Traits, store: Store) -> Self {
        Self(Rc::new(Node { len, height: 0, traits, hash_sum: Cell::new(0), store }))
    }

    fn pair(left: Self, right: Self) -> Self {
        let (len, traits) = (left.len().saturating_add(right.len()), left.contents().beside(right.contents()));
        let height = left.0.height.max(right.0.height) + 1;
        Self(Rc::new(Node { len, height, traits, hash_sum: Cell::new(0), store: Store::Pair(left, right) }))
    }

    /// The Ints from `first` to `last`, both included, in constant space.
    pub fn range(first: i64, last: i64) -> Self {
        let len = usize::try_from((i128::from(last) - i128::from(first) + 1).max(0)).unwrap_or(usize::MAX);
        Self::leaf(len, Traits::scalars(len), Store::Range(first))
    }

    /// The rows of a table, left in columns unless they are deep or need care.
    pub fn from_table(table: Table) -> Self {
        let traits = table.traits();
        if traits.depth <= 4 && !(traits.is_active() || traits.has_odd_float() || traits.has_rule()) {
            Self::leaf(table.rows, traits, Store::Table(table))
        } else {
            (0..table.rows).map(|row| table.get(row)).collect()
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// The summary of the elements.
    #[inline]
    pub fn contents(&self) -> Traits {
        self.0.traits
    }

    #[inline]
    pub fn get(&self, mut index: usize) -> Option<Value> {
        if index >= self.len() {
            return None;
        }
        let mut list = self;
        loop {
            match &list.0.store {
                Store::Values(values) => return Some(values[index].clone()),
                Store::Range(first) => return Some(Value::Int(first.wrapping_add(index as i64))),
                Store::Table(table) => return Some(table.get(index)),
                Store::Slice(whole, start) => (list, index) = (whole, index + start),
                Store::Pair(left, _) if index < left.len() => list = left,
                Store::Pair(left, right) => (list, index) = (right, index - left.len()),
            }
        }
    }

    /// The elements from `from` up to but not including `to`; both stop at the end.
    pub fn slice(&self, from: usize, to: usize) -> Self {
        let to = to.min(self.len());
        let len = to.saturating_sub(from);
        if len == self.len() {
            return self.clone();
        }
        let view = |whole: &List, start| {
            let mut traits = whole.contents();
            traits.weight = (traits.weight / whole.len() as u64).saturating_mul(len as u64);
            Self::leaf(len, traits, Store::Slice(whole.clone(), start))
        };
        match &self.0.store {
            _ if len == 0 => Self::default(),
            Store::Values(values) if !self.contents().is_plain() => values[from..to].to_vec().into(),
            Store::Values(_) | Store::Table(_) => view(self, from),
            Store::Range(first) => Self::leaf(len, Traits::scalars(len), Store::Range(first.wrapping_add(from as i64))),
            Store::Slice(whole, start) => view(whole, start + from),
            Store::Pair(left, right) => left
                .slice(from, to)
                .concat(&right.slice(from.saturating_sub(left.len()), to.saturating_sub(left.len()))),
        }
    }

    pub fn concat(&self, other: &Self) -> Self {
        if self.is_empty() || other.is_empty() {
            return if self.is_empty() { other.clone() } else { self.clone() };
        }
        if self.len().saturating_add(other.len()) <= SHORT {
            let mut values = Vec::with_capacity(self.len() + other.len());
            self.append_to(&mut values);
            other.append_to(&mut values);
            return Self::leaf(values.len(), self.contents().beside(other.contents()), Store::Values(values));
        }
        // A short list goes all the way down, to merge with the leaf at that end.
        let sinks = |tall: &Self, low: &Self| tall.0.height > low.0.height + 1 || low.len() < SHORT / 2;
        match (self.halves(), other.halves()) {
            (Some((left, right)), _) if sinks(self, other) => Self::balanced(left.clone(), right.concat(other)),
            (_, Some((left, right))) if sinks(other, self) => Self::balanced(self.concat(left), right.clone()),
            _ => Self::pair(self.clone(), other.clone()),
        }
    }

    /// The position of the first element in which a solution may still react.
    pub fn first_active(&self) -> Option<usize> {
        match &self.0.store {
            _ if !self.contents().is_active() => None,
            Store::Pair(left, right) => left.first_active().or_else(|| Some(left.len() + right.first_active()?)),
            _ => self.iter().position(|value| value.traits().is_active()),
        }
    }

    /// A hash that ignores order, kept for each part of the rope.
    pub(super) fn hash_sum(&self) -> u64 {
        if self.0.hash_sum.get() == 0 {
            self.0.hash_sum.set(self.contents().descend(|| match self.halves() {
                Some((left, right)) => left.hash_sum().wrapping_add(right.hash_sum()),
                None if let Some(Leaf::Rows(table, rows)) = self.leaves().next() => {
                    table.row_hashes(rows).into_iter().fold(0, u64::wrapping_add)
                }
                None => self.iter().fold(0, |sum: u64, value| sum.wrapping_add(value.portable_hash())),
            }));
        }
        self.0.hash_sum.get()
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    fn halves(&self) -> Option<(&Self, &Self)> {
        match &self.0.store {
            Store::Pair(left, right) => Some((left, right)),
            _ => None,
        }
    }

    /// Joins two ropes whose heights differ by at most two, with an AVL rotation.
    fn balanced(left: Self, right: Self) -> Self {
        let pair = |a: &Self, b: &Self| Self::pair(a.clone(), b.clone());
        match (left.halves(), right.halves()) {
            (Some((outer, inner)), _) if left.0.height > right.0.height + 1 => match inner.halves() {
                Some((a, b)) if inner.0.height > outer.0.height => Self::pair(pair(outer, a), pair(b, &right)),
                _ => Self::pair(outer.clone(), pair(inner, &right)),
            },
            (_, Some((inner, outer))) if right.0.height > left.0.height + 1 => match inner.halves() {
                Some((a, b)) if inner.0.height > outer.0.height => Self::pair(pair(&left, a), pair(b, outer)),
                _ => Self::pair(pair(&left, inner), outer.clone()),
            },
            _ => Self::pair(left, right),
        }
    }

    #[inline]
    pub fn iter(&self) -> ListIter<'_> {
        let mut iter = ListIter { leaf: Leaf::Values(&[]), later: Vec::new() };
        iter.enter(self);
        iter
    }

    /// The runs in which the elements are stored, in order.
    #[inline]
    pub fn leaves(&self) -> impl Iterator<Item = Leaf<'_>> {
        let (mut iter, mut first) = (ListIter { leaf: Leaf::Values(&[]), later: Vec::new() }, Some(self));
        std::iter::from_fn(move || {
            let next = first.take().or_else(|| iter.later.pop())?;
            iter.enter(next);
            Some(iter.leaf.clone())
        })
    }

    /// The elements, if they lie boxed and side by side.
    #[inline]
    pub fn as_slice(&self) -> Option<&[Value]> {
        match &self.0.store {
            Store::Values(values) => Some(values),
            _ => None,
        }
    }

    pub fn append_to(&self, values: &mut Vec<Value>) {
        match self.as_slice() {
            Some(own) => values.extend_from_slice(own),
            None => values.extend(self.iter()),
        }
    }

    pub fn to_vec(&self) -> Vec<Value> {
        let mut values = Vec::with_capacity(self.len());
        self.append_to(&mut values);
        values
    }

    /// In canonical order.
    pub fn sorted(&self) -> Self {
        if matches!(self.0.store, Store::Range(_)) {
            return self.clone();
        }
        let mut values = self.to_vec();
        values.sort();
        values.into()
    }

    fn in_short_runs(values: &[Value]) -> Self {
        if values.len() <= SHORT {
            return values.to_vec().into();
        }
        let (left, right) = values.split_at(values.len() / 2);
        Self::pair(Self::in_short_runs(left), Self::in_short_runs(right))
    }
}

impl Default for List {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl From<Vec<Value>> for List {
    #[inline]
    fn from(values: Vec<Value>) -> Self {
        let traits = Traits::of(&values);
        if values.len() <= SHORT || traits.is_plain() {
            Self::leaf(values.len(), traits, Store::Values(values))
        } else {
            Self::in_short_runs(&values)
        }
    }
}

impl FromIterator<Value> for List {
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Self {
        values.into_iter().collect::<Vec<_>>().into()
    }
}

pub struct ListIter<'a> {
    leaf: Leaf<'a>,
    later: Vec<&'a List>,
}

impl<'a> ListIter<'a> {
    #[inline]
    fn enter(&mut self, mut list: &'a List) {
        let mut part = None;
        self.leaf = loop {
            match &list.0.store {
                Store::Values(values) => break Leaf::Values(&values[part.unwrap_or(0..values.len())]),
                Store::Range(first) => break Leaf::Range(*first, list.len()),
                Store::Table(table) => break Leaf::Rows(table, part.unwrap_or(0..table.rows)),
                Store::Slice(whole, start) => (part, list) = (Some(*start..start + list.len()), whole),
                Store::Pair(left, right) => {
                    self.later.push(right);
                    list = left;
                }
            }
        };
    }
}

impl Iterator for Leaf<'_> {
    type Item = Value;

    #[inline]
    fn next(&mut self) -> Option<Value> {
        match self {
            Self::Values(values) => values.split_off_first().cloned(),
            Self::Range(_, 0) => None,
            Self::Range(first, len) => {
                *len -= 1;
                Some(Value::Int(std::mem::replace(first, first.wrapping_add(1))))
            }
            Self::Rows(table, rows) => rows.next().map(|row| table.get(row)),
        }
    }
}

impl Iterator for ListIter<'_> {
    type Item = Value;

    #[inline]
    fn next(&mut self) -> Option<Value> {
        loop {
            if let Some(value) = self.leaf.next() {
                return Some(value);
            }
            let next = self.later.pop()?;
            self.enter(next);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rope_agrees_with_a_vector_and_stays_low() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut list, mut plain) = (List::range(1, 500), (1..=500).map(Value::Int).collect::<Vec<_>>());
        for step in 0..3000 {
            let at = random.usize(..plain.len());
            let new = if step % 7 == 0 { Value::list([Value::list([])]) } else { Value::Int(step) };
            let cut = random.usize(..2);
            list = list.slice(0, at).concat(&vec![new.clone()].into()).concat(&list.slice(at + cut, usize::MAX));
            plain.splice(at..at + cut, [new]);
            assert_eq!(list.get(at / 2).as_ref(), plain.get(at / 2));
        }
        assert_eq!(list.to_vec(), plain);
        assert!(list.0.height < 16, "height {}", list.0.height);
    }
}
