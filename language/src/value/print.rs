//! Values as they are written.

use std::fmt::{self, Debug, Display, Formatter, Write};

use super::{Column, List, Table, Value};

/// The shortest digits that read back the same.
pub fn write_float(out: &mut impl Write, number: f64) -> fmt::Result {
    out.write_str(ryu::Buffer::new().format(number))
}

pub fn write_quoted(out: &mut impl Write, text: &str) -> fmt::Result {
    out.write_char('"')?;
    let mut written = 0;
    for (at, byte) in text.bytes().enumerate() {
        let escape = match byte {
            b'"' => "\\\"",
            b'\\' => "\\\\",
            b'\n' => "\\n",
            b'\t' => "\\t",
            b'\r' => "\\r",
            _ => continue,
        };
        out.write_str(&text[written..at])?;
        out.write_str(escape)?;
        written = at + 1;
    }
    out.write_str(&text[written..])?;
    out.write_char('"')
}

fn write_all(out: &mut impl Write, open: char, values: &List, close: char) -> fmt::Result {
    out.write_char(open)?;
    for (position, value) in values.iter().enumerate() {
        if position > 0 {
            out.write_str(", ")?;
        }
        value.write(out)?;
    }
    out.write_char(close)
}

impl Value {
    /// What `Display` prints, without the cost of a formatter.
    pub fn write(&self, out: &mut impl Write) -> fmt::Result {
        self.traits().descend(|| match self {
            Self::Bool(truth) => write!(out, "{truth}"),
            Self::Int(number) => out.write_str(itoa::Buffer::new().format(*number)),
            Self::Float(number) => write_float(out, *number),
            Self::String(text) => write_quoted(out, text),
            Self::Symbol(name) => out.write_str(name),
            Self::Bytes(bytes) => write!(out, "Bytes({}, {:.16})", bytes.len(), model::BlobHash::of(bytes)),
            Self::File(file) => write!(out, "Bytes({}, {:.16})", file.reference.size, file.reference.id),
            Self::Tuple(fields) => fields.iter().enumerate().try_for_each(|(position, field)| {
                if position > 0 {
                    out.write_char(':')?;
                }
                field.write_field(out)
            }),
            Self::List(elements) => write_all(out, '[', elements, ']'),
            Self::Map(map) => write_all(out, '{', map.pairs(), '}'),
            Self::Solution(solution) => write_all(out, '<', solution.sorted(), '>'),
            Self::Rule(rule) => out.write_str(rule.name().map_or("_", |name| name)),
        })
    }

    /// As a field of a tuple.
    pub fn write_field(&self, out: &mut impl Write) -> fmt::Result {
        if !matches!(self, Self::Tuple(_)) {
            return self.write(out);
        }
        out.write_char('(')?;
        self.write(out)?;
        out.write_char(')')
    }
}

impl Table {
    /// Prints a row as its value prints.
    #[inline]
    pub fn write_row(&self, row: usize, out: &mut impl Write) -> fmt::Result {
        for (position, column) in self.columns.iter().enumerate() {
            if position > 0 {
                out.write_char(':')?;
            }
            match &**column {
                Column::Int(numbers) => out.write_str(itoa::Buffer::new().format(numbers[row]))?,
                Column::Same(Value::Symbol(tag)) => out.write_str(tag)?,
                _ if self.columns.len() == 1 => column.get(row).write(out)?,
                _ => column.get(row).write_field(out)?,
            }
        }
        Ok(())
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write(f)
    }
}

impl Debug for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write(f)
    }
}
