//! CSV and TSV.

use std::borrow::Cow;

use super::InputError;
use super::columns::Columns;
use super::layout::Layout;
use super::plain;
use super::source::Document;

/// What a spreadsheet calls the row that adds up the others.
const TOTAL_LABELS: [&str; 6] = ["Total", "TOTAL", "Totals", "Total:", "Grand Total", "Sum"];

/// `first_row` is where this file's rows start in the table.
pub(super) fn read(
    document: &Document,
    layout: &Layout,
    first_row: usize,
    table: &mut Columns,
) -> Result<(), InputError> {
    let text = check_quotes(document, layout.start, layout.separator)?;
    let document = &Document { text: &text, ..*document };
    let (mut last_offset, start) = plain::read(&text, layout, table);
    each_row(&text, start, layout.separator, |offset, cells| {
        if cells.iter().all(|cell| cell.is_empty()) || layout.repeats_header(cells) {
            return Ok(());
        }
        layout.check_length(cells).map_err(|(position, why)| document.cell_error(offset, position, why))?;
        for (column, &position) in layout.positions.iter().enumerate() {
            if let Err(why) = table.push(column, cells[position], (offset, position)) {
                let advice =
                    if table.rows == first_row { layout.advice_on_first_row(table.fields) } else { String::new() };
                let name = &table.fields[column].name;
                return Err(document.cell_error(offset, position, format!("in column `{name}`, {why}{advice}")));
            }
        }
        last_offset = offset;
        table.end_row().map_err(|error| document.error(offset, error))
    })?;
    if let Some(((offset, position), why)) = std::mem::take(&mut table.decimals).doubt() {
        return Err(document.cell_error(offset, position, why));
    }
    let label = text[last_offset..].split([layout.separator.into(), '"']).map(str::trim).find(|cell| !cell.is_empty());
    if layout.header.is_some()
        && label.is_some_and(|label| TOTAL_LABELS.contains(&label))
        && table.ends_with_sums(first_row)
    {
        return Err(document
            .error(last_offset, "this row holds the totals of the rows above; delete it, or rename it if it is data"));
    }
    Ok(())
}

#[inline]
pub(super) fn trim(cell: &str) -> &str {
    match cell.as_bytes() {
        [b'!'..=b'~', .., b'!'..=b'~'] | [b'!'..=b'~'] => cell,
        _ => cell.trim(),
    }
}

/// Visits the rows from `start` on, each with its offset. Cells lose the white space outside their quotes.
pub(super) fn each_row<E>(
    text: &str,
    start: usize,
    separator: u8,
    mut visit: impl FnMut(usize, &[&str]) -> Result<(), E>,
) -> Result<(), E> {
    if memchr::memchr(b'"', &text.as_bytes()[start..]).is_some() {
        return each_quoted_row(text, start, separator, visit);
    }
    // With no quotes, a cell is a slice of the text, which is twice as fast as the general reader's copy.
    let (mut cells, mut row_start, mut cell_start) = (Vec::new(), start, start);
    for (at, &byte) in text.as_bytes().iter().enumerate().skip(start) {
        if byte == separator || byte == b'\n' || byte == b'\r' {
            cells.push(trim(&text[cell_start..at]));
            cell_start = at + 1;
            if byte != separator {
                visit(row_start, &cells)?;
                cells.clear();
                row_start = cell_start;
            }
        }
    }
    cells.push(trim(&text[cell_start..]));
    visit(row_start, &cells)
}

fn each_quoted_row<E>(
    text: &str,
    start: usize,
    separator: u8,
    mut visit: impl FnMut(usize, &[&str]) -> Result<(), E>,
) -> Result<(), E> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(&text.as_bytes()[start..]);
    let (mut record, mut offset) = (csv::StringRecord::new(), start);
    // Text in memory, with rows of any length, gives the reader nothing to fail on.
    while let Ok(true) = reader.read_record(&mut record) {
        let end = start + reader.position().byte() as usize;
        let raw = text[offset..end].trim_start_matches(['\r', '\n']);
        let is_quoted = |cell: &str| raw.len() < 1 << 16 && raw.contains(&format!("\"{}\"", cell.replace('"', "\"\"")));
        let tidy = |cell| if trim(cell).len() == cell.len() || is_quoted(cell) { cell } else { trim(cell) };
        visit(end - raw.len(), &record.iter().map(tidy).collect::<smallvec::SmallVec<[&str; 16]>>())?;
        offset = end;
    }
    Ok(())
}

/// Refuses the quotes that the `csv` crate would guess at, and drops the spaces around a quoted cell, which it would
/// take for text. Line numbers stay as they are.
pub(super) fn check_quotes<'a>(
    document: &Document<'a>,
    start: usize,
    separator: u8,
) -> Result<Cow<'a, str>, InputError> {
    let text = document.text;
    let ends_cell = |c: char| c == char::from(separator) || c == '\n' || c == '\r';
    let (mut tidied, mut copied) = (String::new(), 0);
    let mut quotes = memchr::memchr_iter(b'"', &text.as_bytes()[start..]).map(|at| start + at).peekable();
    while let Some(open) = quotes.next() {
        let before = text[start..open].trim_end_matches(' ');
        if !before.is_empty() && !before.ends_with(ends_cell) {
            continue;
        }
        let close = loop {
            let quote = quotes.next().ok_or_else(|| document.error(open, "a quote opens here and never closes"))?;
            if quotes.next_if_eq(&(quote + 1)).is_none() {
                break quote;
            }
        };
        let after = text[close + 1..].trim_start_matches(' ');
        if !after.is_empty() && !after.starts_with(ends_cell) {
            return Err(document
                .error(open, "a quoted cell has text after its closing quote; write a quote inside quotes as \"\""));
        }
        let (cell_start, cell_end) = (start + before.len(), text.len() - after.len());
        if (cell_start, cell_end) != (open, close + 1) {
            tidied.extend([&text[copied..cell_start], &text[open..=close]]);
            copied = cell_end;
        }
    }
    Ok(if copied == 0 { text.into() } else { (tidied + &text[copied..]).into() })
}
