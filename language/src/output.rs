//! Results as text, JSON Lines or CSV.
//!
//! In the last two a molecule is a row: its tag, if it starts with a symbol, and then `field1`, `field2` and so on, or the
//! names that an `output` declaration gives them.

mod csv;
mod json;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{self, Write as _};
use std::io::{self, Write};
use std::ops::Range;
use std::rc::Rc;
use std::str::FromStr;

pub use self::csv::{Csv, write_tagged};
use crate::value::{Table, Value};

/// Output is handed on in pieces of about this many bytes.
const CHUNK: usize = 64 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text,
    Jsonl,
    Csv,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = [Format::Text, Format::Jsonl, Format::Csv]
            .into_iter()
            .find(|format| format.to_string().eq_ignore_ascii_case(name));
        known.ok_or_else(|| "the formats are text, jsonl and csv".into())
    }
}

/// The names that a program's `output` declarations give to the fields of each tag.
#[derive(Clone, Debug, Default)]
pub struct Names(pub BTreeMap<String, Vec<String>>);

impl Names {
    /// The declared names of a molecule with this tag and so many fields after it.
    pub fn declared(&self, tag: Option<&str>, width: usize) -> Option<&[String]> {
        self.0.get(tag?).map(Vec::as_slice).filter(|names| names.len() == width)
    }

    /// Its columns, declared or not.
    pub fn columns(&self, tag: Option<&str>, width: usize) -> Cow<'_, [String]> {
        self.declared(tag, width)
            .map_or_else(|| (1..=width).map(|number| format!("field{number}")).collect(), Cow::from)
    }
}

/// Writes molecules in the order given. Only CSV holds them all first, since its header depends on the widest.
pub fn write(
    format: Format,
    names: &Names,
    molecules: impl IntoIterator<Item = Value>,
    out: impl Write,
) -> io::Result<()> {
    let line = match format {
        Format::Text => |molecule: &Value, _: &Names, sink: &mut Sink<_>| molecule.write(sink),
        Format::Jsonl => json::write_row,
        Format::Csv => return csv::write_rows(molecules.into_iter().collect(), names, true, out),
    };
    let mut sink = Sink::new(out);
    for molecule in molecules {
        let written = line(&molecule, names, &mut sink).and_then(|()| sink.write_char('\n'));
        sink.check(written)?;
    }
    sink.finish()
}

/// The same for runs of rows, which as text are never boxed.
pub fn write_runs(
    format: Format,
    names: &Names,
    runs: &mut dyn Iterator<Item = (Rc<Table>, Range<usize>)>,
    out: &mut dyn Write,
) -> io::Result<()> {
    if format != Format::Text {
        return write(format, names, runs.flat_map(|(table, rows)| rows.map(move |row| table.get(row))), out);
    }
    let mut sink = Sink::new(out);
    for (table, mut rows) in runs {
        let written = rows.try_for_each(|row| table.write_row(row, &mut sink).and_then(|()| sink.write_char('\n')));
        sink.check(written)?;
    }
    sink.finish()
}

/// The symbol that a molecule is or starts with.
pub fn tag(molecule: &Value) -> Option<&str> {
    row(molecule).0
}

/// A molecule's tag and its other fields.
fn row(molecule: &Value) -> (Option<&str>, &[Value]) {
    let fields = if let Value::Tuple(fields) = molecule { fields } else { std::slice::from_ref(molecule) };
    match fields {
        [Value::Symbol(tag), others @ ..] => (Some(tag), others),
        _ => (None, fields),
    }
}

/// A buffer that values can print into, and that keeps the reason when writing fails.
struct Sink<W> {
    out: W,
    buffer: String,
    failure: Option<io::Error>,
}

impl<W: Write> Sink<W> {
    fn new(out: W) -> Self {
        Sink { out, buffer: String::new(), failure: None }
    }

    #[cold]
    fn drain(&mut self) -> fmt::Result {
        self.failure = self.out.write_all(self.buffer.as_bytes()).err();
        self.buffer.clear();
        if self.failure.is_some() { Err(fmt::Error) } else { Ok(()) }
    }

    #[inline]
    fn check(&mut self, written: fmt::Result) -> io::Result<()> {
        written.map_err(|error| self.failure.take().unwrap_or_else(|| io::Error::other(error)))
    }

    fn finish(mut self) -> io::Result<()> {
        self.out.write_all(self.buffer.as_bytes())?;
        self.out.flush()
    }
}

impl<W: Write> fmt::Write for Sink<W> {
    #[inline]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.buffer.push_str(text);
        if self.buffer.len() < CHUNK { Ok(()) } else { self.drain() }
    }

    #[inline]
    fn write_char(&mut self, c: char) -> fmt::Result {
        self.buffer.push(c);
        if self.buffer.len() < CHUNK { Ok(()) } else { self.drain() }
    }
}
