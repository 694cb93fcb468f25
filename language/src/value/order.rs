//! Identity, canonical order and portable hashes.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::ops::Range;

use super::{Column, Data, INLINE_BYTES, List, Table, Type, Value};

/// Compares by exact value. NaN is above everything.
pub fn compare_int_float(int: i64, float: f64) -> Ordering {
    if float.is_nan() || float >= -(i64::MIN as f64) {
        return Ordering::Less;
    }
    if float < i64::MIN as f64 {
        return Ordering::Greater;
    }
    int.cmp(&(float as i64)).then_with(|| compare_floats(float.trunc(), float))
}

fn compare_floats(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

fn compare_lists(a: &List, b: &List) -> Ordering {
    a.contents().descend(|| match (a.as_slice(), b.as_slice()) {
        _ if a.is_same(b) => Ordering::Equal,
        (Some(a), Some(b)) => a.cmp(b),
        _ => a.iter().cmp(b.iter()),
    })
}

/// Folds one word into a hash.
#[inline]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    (product as u64) ^ (product >> 64) as u64
}

/// [`Value::portable_hash`] of an Int.
#[inline]
pub fn hash_int(number: i64) -> u64 {
    mix(mix(0, number as u64), 1)
}

/// [`Value::portable_hash`] of a Float.
pub fn hash_float(number: f64) -> u64 {
    if compare_int_float(number as i64, number).is_eq() {
        hash_int(number as i64)
    } else {
        mix(mix(0, if number.is_nan() { 0 } else { number.to_bits() }), 2)
    }
}

/// [`Value::portable_hash`] of a String with these bytes.
#[inline]
pub(super) fn hash_string(bytes: &[u8]) -> u64 {
    hash_bytes(Type::String as u64, bytes)
}

#[inline]
fn hash_bytes(seed: u64, bytes: &[u8]) -> u64 {
    let (words, tail) = bytes.as_chunks::<8>();
    let start = mix(seed, (bytes.len() as u64) << 8);
    let hash = words.iter().fold(start, |hash, word| mix(hash, u64::from_le_bytes(*word)));
    mix(mix(hash, tail.iter().fold(0, |word, byte| word << 8 | u64::from(*byte))), seed)
}

impl Table {
    /// [`Value::portable_hash`] of each of these rows.
    pub fn row_hashes(&self, rows: Range<usize>) -> Vec<u64> {
        let mut hashes = vec![Type::Tuple as u64; rows.len()];
        let add = |hash: &mut u64, cell: u64| *hash = if self.columns.len() == 1 { cell } else { mix(*hash, cell) };
        for column in &self.columns {
            let cells = hashes.iter_mut().zip(rows.clone());
            match &**column {
                Column::Int(numbers) => cells.for_each(|(hash, row)| add(hash, hash_int(numbers[row]))),
                Column::Same(value) => {
                    let cell = value.portable_hash();
                    cells.for_each(|(hash, _)| add(hash, cell));
                }
                _ => cells.for_each(|(hash, row)| add(hash, column.get(row).portable_hash())),
            }
        }
        hashes
    }
}

impl Value {
    /// The language's `==`: identity, except that two numbers compare by exact value.
    #[inline]
    pub fn equals(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Float(a), Self::Float(b)) => a == b,
            (Self::Int(int), Self::Float(float)) | (Self::Float(float), Self::Int(int)) => {
                compare_int_float(*int, *float).is_eq()
            }
            _ => self == other,
        }
    }

    /// The same on every machine, and for any two values that are `==` in the language.
    pub fn portable_hash(&self) -> u64 {
        let seed = self.type_of() as u64;
        let fold = |hash, value: &Value| mix(hash, value.portable_hash());
        self.traits().descend(|| match self {
            Self::Bool(truth) => mix(mix(seed, u64::from(*truth)), 3),
            Self::Int(number) => hash_int(*number),
            Self::Float(number) => hash_float(*number),
            Self::String(text) | Self::Symbol(text) => hash_bytes(seed, text.as_bytes()),
            Self::Bytes(bytes) if bytes.len() <= INLINE_BYTES => hash_bytes(seed, bytes),
            Self::Bytes(bytes) => hash_bytes(seed, &model::BlobHash::of(bytes).0),
            Self::File(file) => hash_bytes(seed, &file.reference.id.0),
            Self::Tuple(fields) => fields.iter().fold(seed, fold),
            Self::List(elements) => elements.iter().fold(mix(seed, 0), |hash, value| fold(hash, &value)),
            Self::Map(map) => mix(seed, map.pairs().hash_sum()),
            Self::Solution(solution) => mix(seed, solution.molecules().hash_sum()),
            Self::Rule(rule) => rule.captured().iter().fold(mix(seed, (rule.definition() as u64) << 8), fold),
        })
    }

    fn compare_unlike_ints(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => compare_floats(*a, *b),
            (Self::Int(a), Self::Float(b)) => compare_int_float(*a, *b).then(Ordering::Less),
            (Self::Float(a), Self::Int(b)) => compare_int_float(*b, *a).reverse().then(Ordering::Greater),
            (Self::String(a), Self::String(b)) | (Self::Symbol(a), Self::Symbol(b)) => (**a).cmp(b),
            (Self::Bytes(_) | Self::File(_), Self::Bytes(_) | Self::File(_)) => {
                Data(self.clone()).compare(&Data(other.clone()))
            }
            (Self::Tuple(a), Self::Tuple(b)) => a.contents().descend(|| a[..].cmp(b)),
            (Self::List(a), Self::List(b)) => compare_lists(a, b),
            (Self::Map(a), Self::Map(b)) => compare_lists(a.pairs(), b.pairs()),
            (Self::Solution(a), Self::Solution(b)) => a
                .molecules()
                .contents()
                .beside(b.molecules().contents())
                .descend(|| compare_lists(a.sorted(), b.sorted())),
            (Self::Rule(a), Self::Rule(b)) => {
                let place =
                    |rule: &super::Rule| (rule.name().cloned().unwrap_or_else(|| "_".into()), rule.definition());
                place(a).cmp(&place(b)).then_with(|| a.contents().descend(|| a.captured().cmp(b.captured())))
            }
            _ => Type::cmp(&self.type_of(), &other.type_of()),
        }
    }
}

impl Ord for Value {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            _ => self.compare_unlike_ints(other),
        }
    }
}

impl PartialOrd for Value {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::String(a), Self::String(b)) | (Self::Symbol(a), Self::Symbol(b)) => a == b,
            (Self::List(a), Self::List(b)) if a.len() != b.len() => false,
            (Self::Map(a), Self::Map(b)) if a.len() != b.len() => false,
            (Self::Solution(a), Self::Solution(b)) if a.len() != b.len() => false,
            (Self::Solution(a), Self::Solution(b)) if a.molecules().is_same(b.molecules()) => true,
            (Self::Solution(a), Self::Solution(b)) if a.molecules().hash_sum() != b.molecules().hash_sum() => false,
            (Self::Tuple(a), Self::Tuple(b)) => std::ptr::eq(&a[..], &b[..]) || a.contents().descend(|| a[..] == b[..]),
            _ => self.compare_unlike_ints(other).is_eq(),
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.portable_hash());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_compare_by_exact_value() {
        let above = Value::Int((1 << 53) + 1);
        let rounded = Value::Float((1u64 << 53) as f64);
        assert!(rounded < above && !above.equals(&rounded));
        assert!(Value::Int(i64::MAX) < Value::Float(i64::MAX as f64));
        assert!(Value::Float(-1.5) < Value::Int(-1) && Value::Int(1) < Value::Float(1.0));
        assert_eq!(Value::Int(1).portable_hash(), Value::Float(1.0).portable_hash());
    }

    #[test]
    fn the_deepest_value_compares_prints_and_drops() {
        let nest = |inner, level| match level % 3 {
            0 => Value::tuple([Value::Int(0), inner]),
            1 => Value::list([inner]),
            _ => Value::solution([inner]),
        };
        let deep = (0..super::super::MAX_DEPTH).fold(Value::Int(0), nest);
        assert!(deep == deep.clone() && deep.portable_hash() == deep.clone().portable_hash());
        assert!(deep.to_string().starts_with("0:<[0:<["));
    }
}
