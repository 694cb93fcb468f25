//! Where a delimited file's table is: its separator, its header and its columns.

use super::InputError;
use super::cells::{self, Decimals};
use super::delimited::{check_quotes, each_row};
use super::source::{Document, lines};
use crate::ir::{Field, Filter};
use crate::value::Type;

/// The header must be within this many lines of the top.
pub(super) const SAMPLE_LINES: usize = 100;

/// A row near the top of a file.
struct Row {
    /// From 0.
    line: usize,
    cells: Vec<String>,
}

impl Row {
    /// How many cells there are, up to the last that holds something.
    fn filled(&self) -> usize {
        filled(&self.cells)
    }
}

fn filled(cells: &[impl AsRef<str>]) -> usize {
    cells.iter().rposition(|cell| !cell.as_ref().is_empty()).map_or(0, |last| last + 1)
}

/// The first rows that are not empty, as one separator cuts them.
struct Sample {
    separator: u8,
    rows: Vec<Row>,
}

fn line_start(text: &str, line: usize) -> usize {
    lines(text).nth(line).map_or(text.len(), |(offset, _)| offset)
}

/// Excel's way to name the separator, on a first line of its own.
fn declared_separator(text: &str) -> Option<u8> {
    match lines(text).next()?.1.trim_matches('"').as_bytes() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', separator] => Some(*separator),
        _ => None,
    }
}

/// The top of the file under each likely separator, the most likely first.
fn samples(document: &Document) -> Vec<Sample> {
    let top = Document { text: &document.text[..line_start(document.text, SAMPLE_LINES)], ..*document };
    let declared = declared_separator(top.text);
    let start = line_start(top.text, declared.is_some().into());
    let sample = |separator| {
        let text = check_quotes(&top, start, separator).unwrap_or(top.text.into());
        let (top, mut rows) = (Document { text: &text, ..top }, Vec::new());
        let Ok(()) = each_row(&text, start, separator, |offset, cells| {
            if filled(cells) > 0 {
                rows.push(Row {
                    line: top.line(offset) - 1,
                    cells: cells.iter().map(|cell| String::from(*cell)).collect(),
                });
            }
            Ok::<_, std::convert::Infallible>(())
        });
        Sample { separator, rows }
    };
    match declared {
        Some(separator) => vec![sample(separator)],
        None if document.has_extension(&[".tsv", ".tab"]) => b"\t,;".map(sample).into(),
        None => b",\t;".map(sample).into(),
    }
}

/// The column names of a file that is known to have a header: the first row that is as wide as most are.
pub(super) fn likely_header(document: &Document) -> Vec<String> {
    let usual_width = |sample: &Sample| {
        let widths: Vec<_> = sample.rows.iter().map(Row::filled).collect();
        widths
            .iter()
            .copied()
            .max_by_key(|width| (widths.iter().filter(|other| *other == width).count(), *width))
            .unwrap_or(0)
    };
    let header = |sample: Sample| {
        let width = usual_width(&sample);
        let position = sample.rows.iter().position(|row| row.filled() >= width)?;
        let rows = &sample.rows[position..];
        let is_even = rows.iter().all(|row| row.cells.len() == rows[0].cells.len());
        let has_words = rows[0].cells.iter().all(|cell| cells::float(cell).is_none());
        Some(((has_words, width > 1, is_even, std::cmp::Reverse(position), width), rows[0].cells.clone()))
    };
    let best = samples(document).into_iter().filter_map(header).rev().max_by_key(|(score, _)| *score);
    let names = best.filter(|(_, cells)| {
        cells.iter().any(|cell| cell.contains(char::is_alphabetic) && cells::float(cell).is_none())
    });
    names.into_iter().flat_map(|(_, cells)| cells).filter(|cell| !cell.is_empty()).collect()
}

/// Whether a header's cell names a column. Letter case does not count, nor do spaces, dashes and underscores.
pub(super) fn names(cell: &str, column: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = char> {
        text.chars().filter(|c| !c.is_whitespace() && !matches!(c, '_' | '-')).flat_map(char::to_lowercase)
    }
    cell == column || letters(column).next().is_some() && letters(cell).eq(letters(column))
}

/// The positions of the cells that name `field`: those that spell it exactly, if any do.
pub(super) fn positions_of(field: &Field, cells: &[impl AsRef<str>]) -> Vec<usize> {
    let among =
        |test: &dyn Fn(&str) -> bool| (0..cells.len()).filter(|at| test(cells[*at].as_ref())).collect::<Vec<_>>();
    let exact = among(&|cell| cell == field.name);
    if exact.is_empty() { among(&|cell| names(cell, &field.name)) } else { exact }
}

/// Where each field is in a header. The error has a position in the row, and a message.
pub(super) fn header_positions(fields: &[Field], cells: &[impl AsRef<str>]) -> Result<Vec<usize>, (usize, String)> {
    let position = |(column, field): (usize, &Field)| match positions_of(field, cells)[..] {
        [position] => Ok(position),
        [_, second, ..] => Err((second, format!("two columns are called `{}`; rename one", field.name))),
        [] => {
            let found = cells
                .iter()
                .take(20)
                .map(|cell| format!("`{}`", cell.as_ref().escape_debug()))
                .collect::<Vec<_>>()
                .join(", ");
            Err((
                column,
                format!("there is no column `{}` among {found}; rename it in the file or in the program", field.name),
            ))
        }
    };
    fields.iter().enumerate().map(position).collect()
}

fn is_numeric(field: &Field) -> bool {
    matches!(field.filter, Filter::Number | Filter::Type(Type::Int | Type::Float))
}

/// How many of the fields a row names. A row with a number in a numeric column names none.
pub(super) fn named_count(fields: &[Field], cells: &[impl AsRef<str>]) -> usize {
    let count = fields.iter().filter(|field| cells.iter().any(|cell| names(cell.as_ref(), &field.name))).count();

    let has_number = fields
        .iter()
        .zip(cells)
        .any(|(field, cell)| is_numeric(field) && cells::float(&cell.as_ref().replace(',', ".")).is_some());
    if has_number && count < fields.len() { 0 } else { count }
}

pub(super) struct Layout {
    pub separator: u8,
    /// The offset of the first row of data.
    pub start: usize,
    pub header: Option<Vec<String>>,
    /// For each field, its position in a row.
    pub positions: Vec<usize>,
    /// The cells of a row. Further ones must be empty.
    pub width: usize,
}

impl Layout {
    /// With `needs_header`, a file without one is an error.
    pub fn find(document: &Document, fields: &[Field], needs_header: bool) -> Result<Self, InputError> {
        let samples = samples(document);
        let is_split =
            |sample: &Sample| 2 * sample.rows.iter().filter(|row| row.cells.len() > 1).count() > sample.rows.len();
        let score = |sample: &Sample| {
            let named = sample.rows.iter().map(|row| named_count(fields, &row.cells)).max().unwrap_or(0);
            let header = sample.rows.iter().find(|row| named_count(fields, &row.cells) == fields.len());
            let plain = Layout::new(sample.separator, 0, None, (0..fields.len()).collect());
            // A header of one cell says that there is nothing to split.
            let splits = header.map_or(is_split(sample), |header| header.cells.len() > 1);
            let fitting = sample.rows.iter().filter(|row| header.is_none() && plain.fits(fields, row)).count();
            // `a;2,5` fits either way, and its comma is the decimal mark.
            let beats_comma = sample.separator == b'\t' || sample.separator == b';' && fields.iter().any(is_numeric);
            (named, splits, fitting, splits && beats_comma)
        };
        let sample = samples.iter().rev().max_by_key(|sample| score(sample)).unwrap_or(&samples[0]);
        let layout = Self::of_sample(document, fields, sample)?;
        if needs_header && layout.header.is_none() {
            return Err(document.error(0, format!("there is no header row that names {}", listed(fields))));
        }
        Ok(layout)
    }

    fn new(separator: u8, start: usize, header: Option<Vec<String>>, positions: Vec<usize>) -> Self {
        let width = header.as_ref().map_or(positions.len(), |header| filled(header));
        Layout { separator, start, header, positions, width }
    }

    fn of_sample(
        document: &Document,
        fields: &[Field],
        Sample { separator, rows }: &Sample,
    ) -> Result<Self, InputError> {
        let offset = |line| line_start(document.text, line);
        let top = offset(declared_separator(document.text).is_some().into());
        let plain = Layout::new(*separator, top, None, (0..fields.len()).collect());
        let first_data = rows.iter().position(|row| plain.fits(fields, row)).unwrap_or(rows.len());
        let full = rows.iter().position(|row| named_count(fields, &row.cells) == fields.len());
        let partial = || rows.iter().take(first_data + 1).position(|row| named_count(fields, &row.cells) > 0);
        let Some(at) = full.or_else(partial) else { return Ok(plain) };

        let Row { line, cells } = &rows[at];
        let positions = header_positions(fields, cells)
            .map_err(|(position, why)| document.cell_error(offset(*line), position, why))?;
        let header_lines = 1 + cells.iter().map(|cell| lines(cell).count().saturating_sub(1)).sum::<usize>();
        let layout = Layout::new(*separator, offset(line + header_lines), Some(cells.clone()), positions);
        // Rows above the header are a title, unless they could be data.
        let Some(data) = rows[..at].iter().find(|row| layout.fits(fields, row)) else { return Ok(layout) };
        match (layout.width, rows[at - 1].line + 1 < *line) {
            (2.., true) => Ok(layout),
            (1, false) if fields[0].filter == Filter::Type(Type::String) => Ok(plain),
            _ => {
                let message =
                    format!("this row looks like data, but the header is on line {}; put the header first", line + 1);
                Err(document.error(offset(data.line), message))
            }
        }
    }

    /// Whether `row` is full, and its cells have the fields' types.
    fn fits(&self, fields: &[Field], row: &Row) -> bool {
        let fits = |(field, position): (&Field, &usize)| {
            cells::value(&row.cells[*position], &field.filter, &mut Decimals::default(), (0, 0)).is_ok()
        };
        row.filled() == self.width && fields.iter().zip(&self.positions).all(fits)
    }

    /// Files joined end to end have the header again. One word alone may be data.
    #[inline]
    pub fn repeats_header(&self, cells: &[&str]) -> bool {
        self.width > 1 && self.header.as_ref().is_some_and(|header| header == cells)
    }

    /// The error has the position of the first cell that is missing or too many, and a message.
    #[inline]
    pub fn check_length(&self, cells: &[&str]) -> Result<(), (usize, String)> {
        let most = self.header.as_ref().map_or(self.width, Vec::len);
        if cells.len() == self.width || cells.len() > self.width && filled(cells) <= most {
            return Ok(());
        }
        let authority = if self.header.is_some() {
            "the header has"
        } else {
            "there is no header that names the columns, and the program declares"
        };
        let advice = if cells.len() > self.width { "; a cell that holds the separator needs quotes" } else { "" };
        let count = if cells.len() == 1 { "1 cell".into() } else { format!("{} cells", cells.len()) };
        Err((cells.len().min(self.width), format!("this row has {count}, but {authority} {}{advice}", self.width)))
    }

    pub fn advice_on_first_row(&self, fields: &[Field]) -> String {
        match self.header {
            Some(_) => String::new(),
            None => format!("; if this row is a header, it must name {}", listed(fields)),
        }
    }
}

fn listed(fields: &[Field]) -> String {
    fields.iter().map(|field| format!("`{}`", field.name)).collect::<Vec<_>>().join(", ")
}
