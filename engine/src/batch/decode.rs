//! Reads what [`super::encode`] writes, trusting none of it.

use std::rc::Rc;

use files::Files;
use language::ir::Program;
use language::value::{
    Column, INLINE_BYTES, List, MAX_DEPTH, Rule, Solution, StoredFile, Table, Text, Type, Value, with_stack,
};
use model::FileRef;

use super::encode::{FIRST_FILE, VERSION};
use super::{Batch, Group};
use crate::shape::{Shape, TYPES};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the molecules are in format {0}, which this version does not read")]
    Version(u8),
    #[error("the molecules are damaged: {0}")]
    Damaged(&'static str),
}

type Decoded<T> = Result<T, DecodeError>;

fn ensure(holds: bool, otherwise: &'static str) -> Decoded<()> {
    if holds { Ok(()) } else { Err(DecodeError::Damaged(otherwise)) }
}

struct Decoder<'a> {
    bytes: &'a [u8],
    program: &'a Program,
    /// The files that the header lists.
    attached: Vec<FileRef>,
    files: &'a Files,
    depth: u32,
}

fn decode<T>(
    bytes: &[u8],
    program: &Program,
    files: &Files,
    read: impl FnOnce(&mut Decoder) -> Decoded<T>,
) -> Decoded<T> {
    let (attached, bytes) =
        model::split_attached(bytes).ok_or(DecodeError::Damaged("their list of files ends early"))?;
    let mut decoder = Decoder { bytes, program, attached, files, depth: 0 };
    match decoder.byte()? {
        VERSION => {}
        other => return Err(DecodeError::Version(other)),
    }
    let decoded = read(&mut decoder)?;
    ensure(decoder.bytes.is_empty(), "bytes are left over")?;
    Ok(decoded)
}

pub fn decode_value(bytes: &[u8], program: &Program, files: &Files) -> Result<Value, DecodeError> {
    decode(bytes, program, files, |decoder| decoder.value())
}

impl Batch {
    pub fn decode(bytes: &[u8], program: &Program, files: &Files) -> Result<Self, DecodeError> {
        let mut batch = Self::default();
        for group in decode(bytes, program, files, |decoder| decoder.groups())? {
            let released = |column: &Rc<Column>| match &**column {
                Column::Float(numbers) => !numbers.iter().any(|number| Value::Float(*number).traits().has_odd_float()),
                Column::Any(values) => !values.iter().any(|value| value.traits().has_odd_float()),
                _ => true,
            };
            ensure(group.fields().iter().all(released), "a molecule holds a NaN or -0.0")?;
            batch.add_group(group);
        }
        Ok(batch)
    }
}

impl<'a> Decoder<'a> {
    fn take(&mut self, len: usize) -> Decoded<&'a [u8]> {
        self.bytes.split_off(..len).ok_or(DecodeError::Damaged("they end early"))
    }

    fn byte(&mut self) -> Decoded<u8> {
        Ok(self.take(1)?[0])
    }

    fn number(&mut self) -> Decoded<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(DecodeError::Damaged("a number is too long"))
    }

    /// A number of things that each take at least a byte.
    fn count(&mut self) -> Decoded<usize> {
        let count = self.number()?;
        ensure(count <= self.bytes.len() as u64 && count < u64::from(u32::MAX), "a count is too great")?;
        Ok(count as usize)
    }

    fn signed(&mut self) -> Decoded<i64> {
        self.number().map(|number| (number >> 1) as i64 ^ -((number & 1) as i64))
    }

    fn counted_bytes(&mut self) -> Decoded<&'a [u8]> {
        let len = self.count()?;
        self.take(len)
    }

    fn bytes_or_file(&mut self) -> Decoded<Value> {
        let length = self.number()?;
        let Some(place) = length.checked_sub(FIRST_FILE) else {
            return Ok(Value::bytes(self.take(length as usize)?.to_vec()));
        };
        let reference = *self.attached.get(place as usize).ok_or(DecodeError::Damaged("a file is not listed"))?;
        ensure((INLINE_BYTES as u64 + 1..1 << 62).contains(&reference.size), "a file's size is out of range")?;
        Ok(Value::File(Rc::new(StoredFile { reference, files: self.files.clone() })))
    }

    fn text(&mut self) -> Decoded<Text> {
        str::from_utf8(self.counted_bytes()?).map(Text::new).map_err(|_| DecodeError::Damaged("a text is not UTF-8"))
    }

    fn type_code(&mut self) -> Decoded<Type> {
        TYPES.get(usize::from(self.byte()?)).copied().ok_or(DecodeError::Damaged("a type is unknown"))
    }

    fn several<T>(&mut self, count: usize, mut read: impl FnMut(&mut Self) -> Decoded<T>) -> Decoded<Vec<T>> {
        (0..count).map(|_| read(self)).collect()
    }

    fn groups(&mut self) -> Decoded<Vec<Group>> {
        let count = self.count()?;
        self.several(count, Self::group)
    }

    fn group(&mut self) -> Decoded<Group> {
        let rows = self.count()?;
        let mut shape = Shape { tag: Some(self.text()?).filter(|tag| !tag.is_empty()), fields: Default::default() };
        let mut columns = Vec::from_iter(shape.tag.clone().map(|tag| Column::Same(Value::Symbol(tag))));
        for _ in 0..self.count()? {
            let field = self.type_code()?;
            shape.fields.push(field);
            columns.push(self.column(field, rows)?);
        }
        if shape.fields.is_empty() {
            self.take(rows)?;
        }
        ensure(rows > 0 && !columns.is_empty(), "a group is empty")?;
        let table = Table::new(rows, columns);
        ensure(shape == Shape::of(&table.get(0)), "a group has the wrong shape")?;
        Ok(Group { shape, table })
    }

    fn column(&mut self, field: Type, rows: usize) -> Decoded<Column> {
        Ok(match field {
            Type::Int => Column::Int(self.ints(rows)?),
            Type::Float => Column::Float(self.floats(rows)?.collect()),
            Type::Bool | Type::String | Type::Symbol => {
                let entries = self.count()?;
                let dictionary = self.several(entries, |decoder| decoder.contents(field))?;
                let codes = self.ints(rows)?;
                ensure(codes.iter().all(|code| (0..entries as i64).contains(code)), "a code is out of range")?;
                Column::Coded(codes.into_iter().map(|code| code as u32).collect(), Rc::new(dictionary))
            }
            _ => Column::Any(self.several(rows, |decoder| decoder.contents(field))?),
        })
    }

    fn floats(&mut self, rows: usize) -> Decoded<impl Iterator<Item = f64> + use<'a>> {
        Ok(self.take(rows.saturating_mul(8))?.as_chunks().0.iter().copied().map(f64::from_le_bytes))
    }

    fn ints(&mut self, rows: usize) -> Decoded<Vec<i64>> {
        let (least, width) = (self.signed()?, usize::from(self.byte()?));
        ensure((1..=8).contains(&width), "a width is out of range")?;
        let (bytes, mask) = (self.take(rows.saturating_mul(width))?, u64::MAX >> (64 - 8 * width));
        let offset = |from: &[u8]| match from.first_chunk() {
            Some(word) => u64::from_le_bytes(*word),
            None => from.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
        };
        Ok((0..rows).map(|row| least.wrapping_add_unsigned(offset(&bytes[row * width..]) & mask)).collect())
    }

    fn value(&mut self) -> Decoded<Value> {
        let found = self.type_code()?;
        self.contents(found)
    }

    fn values(&mut self) -> Decoded<Vec<Value>> {
        let count = self.count()?;
        self.several(count, Self::value)
    }

    fn list(&mut self) -> Decoded<List> {
        if self.byte()? == 0 {
            return Ok(self.values()?.into());
        }
        Ok(self.groups()?.into_iter().fold(List::default(), |all, run| all.concat(&List::from_table(run.table))))
    }

    fn contents(&mut self, found: Type) -> Decoded<Value> {
        Ok(match found {
            Type::Bool => Value::Bool(self.byte()? != 0),
            Type::Int => Value::Int(self.signed()?),
            Type::Float => Value::Float(self.floats(1)?.next().unwrap_or_default()),
            Type::String => Value::String(self.text()?),
            Type::Symbol => {
                let name = self.text()?;
                ensure(!name.is_empty(), "a symbol has no name")?;
                Value::Symbol(name)
            }
            Type::Bytes => self.bytes_or_file()?,
            _ => {
                self.depth += 1;
                ensure(self.depth <= MAX_DEPTH, "values nest too deep")?;
                let value = with_stack(|| self.compound(found))?;
                self.depth -= 1;
                value
            }
        })
    }

    fn compound(&mut self, found: Type) -> Decoded<Value> {
        Ok(match found {
            Type::Tuple => {
                let fields = self.values()?;
                ensure(fields.len() >= 2, "a tuple is too short")?;
                Value::tuple(fields)
            }
            Type::List => Value::List(self.list()?),
            Type::Map => {
                let map = language::builtin::call(language::ir::Builtin::MapOf, &[Value::List(self.list()?)]);
                map.map_err(|_| DecodeError::Damaged("a map is not made of pairs"))?
            }
            Type::Solution => {
                let inert = self.byte()? != 0;
                Value::Solution(Solution::with_inertia(self.list()?, inert))
            }
            _ => {
                let index = usize::try_from(self.number()?).unwrap_or(usize::MAX);
                let definition = self.program.rules.get(index).ok_or(DecodeError::Damaged("a rule is unknown"))?;
                let captured = self.values()?;
                ensure(captured.len() == definition.captures.len(), "a rule has the wrong captures")?;
                Value::Rule(Rule::new(index, definition.name.clone(), captured))
            }
        })
    }
}
