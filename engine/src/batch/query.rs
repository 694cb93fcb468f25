//! Questions about every row of a batch, answered a column at a time.

use language::ir::{Pattern, Program};
use language::value::{Column, Value, hash_float, hash_int};

use super::column::weight;
use super::{Batch, Group};
use crate::shape::{may_match, takes_all};

/// Applies `answer` to each cell, but once only to each entry of a dictionary.
fn map_cells<T: Copy>(column: &Column, rows: usize, answer: impl Fn(&Value) -> T) -> Vec<T> {
    match column {
        Column::Same(value) => vec![answer(value); rows],
        Column::Coded(codes, dictionary) if dictionary.len() <= rows => {
            let answers: Vec<T> = dictionary.iter().map(answer).collect();
            codes.iter().map(|code| answers[*code as usize]).collect()
        }
        _ => (0..rows).map(|row| answer(&column.get(row))).collect(),
    }
}

fn field_at<'v>(value: &'v Value, path: &[usize]) -> Option<&'v Value> {
    path.iter().try_fold(value, |value, position| match value {
        Value::Tuple(fields) => fields.get(*position),
        _ => None,
    })
}

impl Group {
    fn may_match(&self, pattern: &Pattern) -> Vec<bool> {
        let mut answers = vec![self.shape.admits(pattern); self.table.rows];
        if let Some(parts) = self.shape.parts(pattern).filter(|_| answers[0]) {
            for (part, column) in parts.iter().zip(&self.table.columns).filter(|(part, _)| !takes_all(part)) {
                let cells = map_cells(column, self.table.rows, |cell| may_match(part, cell));
                answers.iter_mut().zip(cells).for_each(|(answer, cell)| *answer &= cell);
            }
        }
        answers
    }

    /// The column in which a path starts, and the rest of the path. A whole tuple lies in no one column.
    fn column_at<'p>(&self, path: &'p [usize]) -> Option<(&Column, &'p [usize])> {
        match &self.table.columns[..] {
            [bare] => Some((bare, path)),
            fields => Some((fields.get(*path.first()?)?, &path[1..])),
        }
    }

    fn key_hashes(&self, path: &[usize]) -> Vec<u64> {
        let rows = self.table.rows;
        match self.column_at(path) {
            Some((Column::Int(numbers), [])) => numbers.iter().copied().map(hash_int).collect(),
            Some((Column::Float(numbers), [])) => numbers.iter().copied().map(hash_float).collect(),
            Some((column, path)) => {
                map_cells(column, rows, |cell| field_at(cell, path).map_or(0, Value::portable_hash))
            }
            None if path.is_empty() => self.table.row_hashes(0..rows),
            None => vec![0; rows],
        }
    }

    /// Whether each row holds a solution that may still react.
    pub fn active_rows(&self) -> Vec<bool> {
        let mut answers = vec![false; self.table.rows];
        for column in &self.table.columns {
            if let Column::Any(cells) = &**column {
                answers.iter_mut().zip(cells).for_each(|(answer, cell)| *answer |= cell.traits().is_active());
            }
        }
        answers
    }
}

impl Batch {
    /// The weight of the fields that are neither numbers nor texts. Their parts may be shared, but are encoded in full.
    pub(crate) fn boxed_weight(&self) -> u64 {
        let columns = self.groups.iter().flat_map(Group::fields);
        let boxed = columns.filter(|column| matches!(***column, Column::Any(_) | Column::Nested(..)));
        boxed.map(|column| weight(column)).fold(0, u64::saturating_add)
    }

    fn each_row<T: Clone>(&self, answer: impl Fn(&Group) -> Vec<T>) -> Vec<T> {
        match &self.groups[..] {
            [only] => answer(only),
            groups => groups.iter().map(answer).collect::<Vec<_>>().concat(),
        }
    }

    /// Whether each row may match a reactant, judged by the pattern alone. It is never false for one that does.
    pub fn may_fill(&self, program: &Program, rule: usize, reactant: usize) -> Vec<bool> {
        self.each_row(|group| group.may_match(&program.rules[rule].reactants.patterns[reactant]))
    }

    /// Whether each row is a rule with this definition.
    pub fn instances_of(&self, rule: usize) -> Vec<bool> {
        self.each_row(|group| match group.column_at(&[]) {
            Some((Column::Any(cells), _)) => {
                cells.iter().map(|cell| matches!(cell, Value::Rule(found) if found.definition() == rule)).collect()
            }
            _ => vec![false; group.table.rows],
        })
    }

    /// The definitions of its rules, in order and each once.
    pub(crate) fn rule_definitions(&self) -> Vec<usize> {
        let rules = self.groups.iter().filter(|group| group.holds_rules());
        let rules = rules.flat_map(|group| (0..group.table.rows).map(|row| group.table.get(row)));
        let mut all: Vec<_> =
            rules.filter_map(|it| if let Value::Rule(rule) = it { Some(rule.definition()) } else { None }).collect();
        all.sort_unstable();
        all.dedup();
        all
    }

    /// The portable hash of each row's field at a path of tuple positions; 0 where there is none.
    pub fn key_hashes(&self, path: &[usize]) -> Vec<u64> {
        self.each_row(|group| group.key_hashes(path))
    }

    /// Whether each row holds a solution that may still react.
    pub fn active_rows(&self) -> Vec<bool> {
        self.each_row(Group::active_rows)
    }

    /// The least and greatest Int at a path in the chosen rows, if there are such rows and each has an Int there.
    pub fn int_bounds(&self, path: &[usize], chosen: &[bool]) -> Option<(i64, i64)> {
        let (mut least, mut greatest, mut later) = (i64::MAX, i64::MIN, chosen);
        for group in &self.groups {
            let own;
            (own, later) = later.split_at(group.table.rows);
            let place = group.column_at(path);
            for row in (0..own.len()).filter(|row| own[*row]) {
                let number = match place? {
                    (Column::Int(numbers), []) => numbers[row],
                    (column, path) => match field_at(&column.get(row), path)? {
                        Value::Int(number) => *number,
                        _ => return None,
                    },
                };
                (least, greatest) = (least.min(number), greatest.max(number));
            }
        }
        (least <= greatest).then_some((least, greatest))
    }
}
