//! CSV in which no text is a formula to a spreadsheet.

use std::fmt::Write as _;
use std::io::{self, Write};

use foldhash::HashMap;

use super::{Names, Sink, row};
use crate::value::Value;

/// Writes a table cell by cell.
///
/// The `csv` crate cannot be told to quote one cell, and a cell with a semicolon or a tab needs it: spreadsheets that
/// split there too would find a new cell, and perhaps a formula, in the middle of a text.
pub struct Csv<W> {
    sink: Sink<W>,
    cells_in_row: usize,
}

impl<W: Write> Csv<W> {
    pub fn new(out: W) -> Self {
        Csv { sink: Sink::new(out), cells_in_row: 0 }
    }

    /// Writes what `contents` writes, as the next cell.
    fn cell(&mut self, contents: impl FnOnce(&mut Sink<W>) -> std::fmt::Result) -> io::Result<()> {
        let separator = if self.cells_in_row == 0 { "" } else { "," };
        self.cells_in_row += 1;
        let written = self.sink.write_str(separator).and_then(|()| contents(&mut self.sink));
        self.sink.check(written)
    }

    /// A cell of text. One that would start a formula gets an apostrophe in front.
    pub fn text(&mut self, text: &str) -> io::Result<()> {
        let is_formula = text.starts_with(['\t', '\r'])
            || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        let guard = if is_formula { "'" } else { "" };
        let is_special = |byte| matches!(byte, b',' | b';' | b'\t' | b'"' | b'\n' | b'\r');
        // An empty first cell may be the whole row, which would be an empty line.
        if text.bytes().any(is_special) || text.trim() != text || text.is_empty() && self.cells_in_row == 0 {
            return self.cell(|sink| write!(sink, "\"{guard}{}\"", text.replace('"', "\"\"")));
        }
        self.cell(|sink| sink.write_str(guard).and_then(|()| sink.write_str(text)))
    }

    /// A cell that came from a table or a program's output: a number stays one, and anything else is [`Self::text`].
    pub fn verbatim(&mut self, text: &str) -> io::Result<()> {
        if text.parse::<f64>().is_ok_and(f64::is_finite) {
            self.cell(|sink| sink.write_str(text))
        } else {
            self.text(text)
        }
    }

    pub fn value(&mut self, value: &Value) -> io::Result<()> {
        match value {
            Value::Bool(_) | Value::Int(_) | Value::Float(_) => self.cell(|sink| value.write(sink)),
            Value::String(text) | Value::Symbol(text) => self.text(text),
            _ => self.text(&value.to_string()),
        }
    }

    pub fn end_row(&mut self) -> io::Result<()> {
        self.cells_in_row = 0;
        let written = self.sink.write_char('\n');
        self.sink.check(written)
    }

    pub fn finish(self) -> io::Result<()> {
        self.sink.finish()
    }
}

/// Writes molecules that have the same tag, with no column for it unless they have nothing else.
pub fn write_tagged(names: &Names, molecules: impl IntoIterator<Item = Value>, out: impl Write) -> io::Result<()> {
    write_rows(molecules.into_iter().collect(), names, false, out)
}

/// The header has each column of each kind of row once, in the order in which they first come.
pub(super) fn write_rows(molecules: Vec<Value>, names: &Names, with_tags: bool, out: impl Write) -> io::Result<()> {
    let (mut header, mut numbers, mut layouts) = (Vec::new(), HashMap::default(), HashMap::default());
    let kind = |tag, width| (names.declared(tag, width).and(tag), width);
    for (tag, fields) in molecules.iter().map(row) {
        layouts.entry(kind(tag, fields.len())).or_insert_with(|| {
            let number = |name: &String| {
                *numbers.entry(name.clone()).or_insert_with(|| {
                    header.push(name.clone());
                    header.len() - 1
                })
            };
            names.columns(tag, fields.len()).iter().map(number).collect::<Vec<_>>()
        });
    }
    let with_tags = header.is_empty() || with_tags && molecules.iter().any(|molecule| row(molecule).0.is_some());
    let mut csv = Csv::new(out);
    if with_tags {
        csv.text("tag")?;
    }
    header.iter().try_for_each(|name| csv.text(name))?;
    csv.end_row()?;
    let mut cells = vec![None; header.len()];
    for (tag, fields) in molecules.iter().map(row) {
        if with_tags {
            csv.text(tag.unwrap_or_default())?;
        }
        layouts[&kind(tag, fields.len())].iter().zip(fields).for_each(|(column, field)| cells[*column] = Some(field));
        for cell in &mut cells {
            if let Some(field) = cell.take() { csv.value(field)? } else { csv.text("")? }
        }
        csv.end_row()?;
    }
    csv.finish()
}
