//! Batches and values as bytes. The bytes depend on the molecules and their order alone.
//!
//! A batch is a version, then groups. A group is a row count, a tag and typed columns. Ints are stored as offsets from
//! the least, in as few bytes as the greatest needs; texts as a dictionary and such offsets into it. A long list is
//! stored as groups too, one for each run of elements of one shape.
//!
//! Stored files are listed in a header, which [`model::attached_files`] reads, and a value names one by its place there.

use foldhash::HashMap;
use language::value::{Column, Leaf, List, Value, with_stack};
use model::FileRef;

use super::column::length;
use super::{Batch, Group, common_shape};
use crate::shape::{Shape, parts};

pub(super) const VERSION: u8 = 1;
/// A list at least this long is stored as groups.
const LONG_LIST: usize = 16;

/// Where Bytes have their length, a number from this one up stands for a place in the list of files.
pub(super) const FIRST_FILE: u64 = 1 << 32;

/// The bytes so far, and the place of each file that they name.
struct Encoder(Vec<u8>, HashMap<FileRef, u64>);

fn encode(write: impl FnOnce(&mut Encoder)) -> Vec<u8> {
    let mut encoder = Encoder(vec![VERSION], HashMap::default());
    write(&mut encoder);
    let mut files: Vec<_> = encoder.1.keys().copied().collect();
    files.sort_unstable_by_key(|file| encoder.1[file]);
    model::attach_files(&files, encoder.0)
}

/// Processors differ in the bits of the NaNs that they make, and a rule can capture one.
fn float_bytes(number: f64) -> [u8; 8] {
    (if number.is_nan() { 0x7ff8 << 48 } else { number.to_bits() }).to_le_bytes()
}

pub fn encode_value(value: &Value) -> Vec<u8> {
    encode(|encoder| encoder.value(value))
}

impl Batch {
    pub fn encode(&self) -> Vec<u8> {
        encode(|encoder| encoder.groups(&self.groups))
    }
}

/// The elements of a list, as one group for each run of one shape.
fn runs(list: &List) -> Vec<Group> {
    fn last_of(runs: &mut Vec<Group>, shape: Shape) -> &mut Group {
        if runs.last().is_none_or(|run| run.shape != shape) {
            runs.push(Group::new(shape));
        }
        runs.last_mut().expect("a run was just added")
    }
    let mut runs = Vec::new();
    for leaf in list.leaves() {
        if let Leaf::Rows(table, rows) = &leaf
            && let Some(shape) = common_shape(table, rows)
        {
            last_of(&mut runs, shape).extend(table, rows.clone());
        } else {
            leaf.for_each(|element| {
                last_of(&mut runs, Shape::of(&element)).push(parts(std::slice::from_ref(&element)))
            });
        }
    }
    runs
}

/// Codes into a dictionary of just the entries that are used, each once, in order of first use.
fn renumber<'d>(codes: &[u32], dictionary: &'d [Value]) -> (Vec<i64>, Vec<&'d Value>) {
    let (mut known, mut used) = (vec![None; dictionary.len()], Vec::new());
    let mut places = HashMap::with_capacity_and_hasher(dictionary.len().min(codes.len()), Default::default());
    let mut place_of = |entry: &'d Value| {
        let text = if let Value::String(text) | Value::Symbol(text) = entry { &**text } else { "" };
        *places.entry((text, matches!(entry, Value::Bool(true)))).or_insert_with(|| {
            used.push(entry);
            used.len() as u32 - 1
        })
    };
    let renumbered = |code: &u32| *known[*code as usize].get_or_insert_with(|| place_of(&dictionary[*code as usize]));
    (codes.iter().map(renumbered).map(i64::from).collect(), used)
}

impl Encoder {
    fn number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    fn count(&mut self, count: usize) {
        self.number(count as u64);
    }

    fn signed(&mut self, number: i64) {
        self.number(((number << 1) ^ (number >> 63)) as u64);
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.0.extend_from_slice(bytes);
    }

    fn groups(&mut self, groups: &[Group]) {
        self.count(groups.len());
        for group in groups {
            self.count(group.table.rows);
            self.bytes(group.shape.tag.as_ref().map_or(&[], |tag| tag.as_bytes()));
            self.count(group.shape.fields.len());
            for (field, column) in group.shape.fields.iter().zip(group.fields()) {
                self.0.push(*field as u8);
                self.column(column);
            }
            // Every row takes a byte, so that a few bytes cannot ask for much memory.
            if group.shape.fields.is_empty() {
                self.0.resize(self.0.len() + group.table.rows, 0);
            }
        }
    }

    fn column(&mut self, column: &Column) {
        match column {
            Column::Int(numbers) => self.ints(numbers),
            Column::Float(numbers) => self.0.extend(numbers.iter().flat_map(|number| float_bytes(*number))),
            Column::Coded(codes, dictionary) => {
                let (codes, used) = renumber(codes, dictionary);
                self.count(used.len());
                used.into_iter().for_each(|entry| self.contents(entry));
                self.ints(&codes);
            }
            Column::Nested(..) => (0..length(column)).for_each(|row| self.contents(&column.get(row))),
            Column::Any(values) => values.iter().for_each(|value| self.contents(value)),
            Column::Same(_) => unreachable!("only a tag is the same in every row"),
        }
    }

    fn ints(&mut self, numbers: &[i64]) {
        let (least, greatest) = numbers.iter().fold((i64::MAX, i64::MIN), |(low, high), n| (low.min(*n), high.max(*n)));
        let width = (greatest.abs_diff(least) | 1).ilog2() as usize / 8 + 1;
        self.signed(least);
        self.0.push(width as u8);
        // Each offset is written whole, over the unused bytes of the one before.
        let start = self.0.len();
        self.0.resize(start + numbers.len() * width + 8, 0);
        for (row, number) in numbers.iter().enumerate() {
            self.0[start + row * width..][..8].copy_from_slice(&number.abs_diff(least).to_le_bytes());
        }
        self.0.truncate(start + numbers.len() * width);
    }

    fn value(&mut self, value: &Value) {
        self.0.push(value.type_of() as u8);
        self.contents(value);
    }

    fn values(&mut self, values: &[Value]) {
        self.count(values.len());
        with_stack(|| values.iter().for_each(|value| self.value(value)));
    }

    fn list(&mut self, list: &List) {
        self.0.push(u8::from(list.len() >= LONG_LIST));
        if list.len() >= LONG_LIST { with_stack(|| self.groups(&runs(list))) } else { self.values(&list.to_vec()) }
    }

    fn contents(&mut self, value: &Value) {
        match value {
            Value::Bool(truth) => self.0.push(u8::from(*truth)),
            Value::Int(number) => self.signed(*number),
            Value::Float(number) => self.0.extend(float_bytes(*number)),
            Value::String(text) | Value::Symbol(text) => self.bytes(text.as_bytes()),
            Value::Bytes(bytes) => self.bytes(bytes),
            Value::File(file) => {
                let next = self.1.len() as u64;
                let place = *self.1.entry(file.reference).or_insert(next);
                self.number(FIRST_FILE + place);
            }
            Value::Tuple(fields) => self.values(fields),
            Value::List(list) => self.list(list),
            Value::Map(map) => self.list(map.pairs()),
            Value::Solution(solution) => {
                self.0.push(u8::from(solution.is_inert()));
                self.list(solution.molecules());
            }
            Value::Rule(rule) => {
                self.count(rule.definition());
                self.values(rule.captured());
            }
        }
    }
}
