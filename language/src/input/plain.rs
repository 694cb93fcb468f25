//! The rows of a delimited file that need no thought, read eight bytes at a time straight into their columns.
//!
//! It stops before any row that is blank, quoted, wrong, or like a comment, a header or a total, and leaves that row to
//! `delimited`, so it never has to explain anything. `docs/data.md` records what it gains.

use super::cells::{is_missing_number, is_whole};
use super::columns::{Cells, Columns, EXACT_DIGITS};
use super::layout::Layout;
use super::odd_rows::may_be_label;
use super::sink::Sink;
use super::split::{Cell, trim};
use super::{Decimal, Separator};
use crate::ops::MAX_BOXED_ELEMENTS;

const ONES: u64 = u64::MAX / 0xff;
const POWERS_OF_TEN: [u64; 9] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];

#[inline(always)]
fn word_at(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..at + 8)?.first_chunk()?))
}

/// The value of the digits that a word starts with, and how many there are.
#[inline(always)]
fn leading_digits(word: u64) -> (u64, usize) {
    let digits = word ^ (ONES * u64::from(b'0'));
    let count = ((digits.wrapping_add(ONES * 0x76) | digits) & (ONES * 0x80)).trailing_zeros() / 8;
    let digits = digits.unbounded_shl(64 - 8 * count);
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    (fours.wrapping_mul(10_000 << 32 | 1) >> 32, count as usize)
}

/// The Int of up to sixteen digits that starts here, and where it ends.
#[inline(always)]
fn int_at(bytes: &[u8], at: usize) -> Option<(i64, usize)> {
    let (mut word, mut at, mut sign) = (word_at(bytes, at)?, at, 1);
    if word as u8 == b'-' {
        (word, at, sign) = (word_at(bytes, at + 1)?, at + 1, -1);
    }
    match leading_digits(word) {
        (_, 0) => None,
        (high, 8) => {
            let (low, count) = leading_digits(word_at(bytes, at + 8)?);
            Some((sign * (high * POWERS_OF_TEN[count] + low) as i64, at + 8 + count))
        }
        (value, count) => Some((sign * value as i64, at + count)),
    }
}

/// Where the next separator or end of line is.
#[inline(always)]
fn cell_end(bytes: &[u8], mut at: usize, separator: u8) -> Option<usize> {
    loop {
        let word = word_at(bytes, at)?;
        let zeros =
            |byte: u8| (word ^ (ONES * u64::from(byte))).wrapping_sub(ONES) & !(word ^ (ONES * u64::from(byte)));
        let found = (zeros(separator) | zeros(b'\n') | zeros(b'\r')) & (ONES * 0x80);
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
}

/// Reads one cell into its column, if it has one, and says where it ends.
#[inline(always)]
fn read_cell(text: &str, at: usize, separator: u8, column: Option<usize>, table: &mut Columns) -> Option<usize> {
    let bytes = text.as_bytes();
    let cells = column.map(|column| &mut table.cells[column]);
    if let Some(Cells::Ints(numbers)) = cells {
        let (number, end) = int_at(bytes, at)?;
        numbers.push(number);
        return Some(end);
    }
    let end = cell_end(bytes, at, separator)?;
    // What is left out here includes the space, the quote, and the marks of a comment.
    let is_bare = matches!(bytes[at], b'&'..=b'~') && end > at && bytes[end - 1].is_ascii_graphic();
    if !is_bare && !is_unusual_but_bare(&text[at..end], column.is_some()) {
        return None;
    }
    match cells {
        None => {}
        Some(Cells::Strings(strings)) => strings.push(text, at..end),
        Some(Cells::Floats(numbers)) => {
            let cell = &text[at..end];
            let is_long_int = cell.len() > EXACT_DIGITS && !cell.contains('.');
            let number = cell.parse().ok().filter(|number: &f64| number.is_finite() && !is_long_int)?;
            table.marks.see(cell).ok()?;
            numbers.push(number + 0.0);
        }
        Some(_) => read_other(&text[at..end], column?, table)?,
    }
    Some(end)
}

/// Leaves the cells that the user would be told about, since that needs their place.
#[inline(never)]
fn read_other(text: &str, column: usize, table: &mut Columns) -> Option<()> {
    let is_told = text.contains(',') || is_missing_number(text) || text.len() > EXACT_DIGITS && is_whole(text);
    (!is_told && table.push(column, &Cell { text: text.into(), is_quoted: false }, &String::new).is_ok()).then_some(())
}

#[inline(never)]
fn is_unusual_but_bare(cell: &str, is_read: bool) -> bool {
    cell.is_empty() && !is_read || !cell.is_empty() && trim(cell) == cell && !cell.starts_with(['"', '#', '%'])
}

/// Reads the row that starts here, and says where the next one does. `read_cell` gets a cell's position and offset.
#[inline(always)]
fn read_row(
    bytes: &[u8],
    start: usize,
    (separator, width): (u8, usize),
    mut read_cell: impl FnMut(usize, usize) -> Option<usize>,
) -> Option<usize> {
    let mut at = start;
    for position in 0..width - 1 {
        at = read_cell(position, at).filter(|end| bytes.get(*end) == Some(&separator))? + 1;
    }
    let end = read_cell(width - 1, at)?;
    match bytes.get(end..)? {
        [b'\n', ..] => Some(end + 1),
        [b'\r', b'\n', ..] => Some(end + 2),
        _ => None,
    }
}

/// Reads up to `most` rows. Gives their number, and the offset of the next.
#[inline(always)]
fn read_rows(start: usize, most: usize, mut read_row: impl FnMut(usize) -> Option<usize>) -> (usize, usize) {
    let (mut rows, mut next) = (0, start);
    while rows < most
        && let Some(after) = read_row(next)
    {
        (rows, next) = (rows + 1, after);
    }
    (rows, next)
}

/// The same for a table of nothing but a few Ints, in the file's order.
#[inline(never)]
fn read_ints<const WIDTH: usize>(
    bytes: &[u8],
    (start, most): (usize, usize),
    layout: &Layout,
    table: &mut Columns,
) -> Option<(usize, usize)> {
    let is_in_order = layout.positions.iter().copied().eq(0..layout.width);
    let cells = table.cells.as_mut_array::<WIDTH>().filter(|_| is_in_order)?.each_mut();
    let columns = cells.into_iter().map(|cells| if let Cells::Ints(numbers) = cells { Some(numbers) } else { None });
    let columns: [&mut Vec<i64>; WIDTH] = columns.collect::<Option<Vec<_>>>()?.try_into().ok()?;
    let separator = layout.dialect.separator.0;
    Some(read_rows(start, most, |start| {
        read_row(bytes, start, (separator, WIDTH), |position, at| {
            let (number, end) = int_at(bytes, at)?;
            columns[position].push(number);
            Some(end)
        })
    }))
}

/// The column that each position of a row goes to, unless this table has no plain rows.
fn columns_by_position(layout: &Layout, table: &Columns) -> Option<Vec<Option<usize>>> {
    let mut columns = vec![None; layout.width];
    for (column, (position, cells)) in layout.positions.iter().zip(&table.cells).enumerate() {
        let is_plain = match cells {
            Cells::Ints(_) => true,
            Cells::Floats(_) => table.mark != Some(Decimal::Comma),
            _ if layout.dialect.separator == Separator::SPACE => false,
            Cells::Strings(_) => !table.fields[column].allows_missing,
            Cells::Values(_) => table.mark.is_none(),
        };
        if !is_plain || columns[*position].replace(column).is_some() {
            return None;
        }
    }
    // A tab ends a cell too where spaces separate, and only a number is sure to have none.
    (layout.dialect.separator != Separator::SPACE || !columns.contains(&None)).then_some(columns)
}

/// Reads the plain rows from `start` on, and gives the offset of the first that is left.
pub(super) fn read(text: &str, start: usize, layout: &Layout, table: &mut Columns) -> usize {
    let Some(columns) = columns_by_position(layout, table) else { return start };
    let (bytes, most, separator) = (text.as_bytes(), MAX_BOXED_ELEMENTS - table.rows, layout.dialect.separator.0);
    let header = layout.header.as_ref().filter(|_| layout.width > 1);
    // A number that is read stops at a header or a footnote by itself.
    let has_numbers = table.cells.iter().any(|cells| matches!(cells, Cells::Ints(_) | Cells::Floats(_)));
    let first_name = header.filter(|_| !has_numbers).map(|header| header[0].as_bytes());
    let labels = if header.is_some() { layout.label + 1 } else { 0 };
    let ints = match layout.width {
        1 => read_ints::<1>(bytes, (start, most), layout, table),
        2 => read_ints::<2>(bytes, (start, most), layout, table),
        3 => read_ints::<3>(bytes, (start, most), layout, table),
        _ => None,
    };
    let (rows, next) = ints.unwrap_or_else(|| {
        read_rows(start, most, |start| {
            if first_name.is_some_and(|name| bytes[start..].starts_with(name)) {
                return None;
            }
            read_row(
                bytes,
                start,
                (separator, layout.width),
                #[inline(always)]
                |position, at| {
                    if position < labels && (may_be_label(&bytes[at..]) || bytes[at] == separator) {
                        return None;
                    }
                    read_cell(text, at, separator, columns[position], table)
                },
            )
        })
    });
    table.rows += rows;
    table.prepare_for(0);
    next
}
