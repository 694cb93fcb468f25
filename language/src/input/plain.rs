//! The rows of a delimited file that need no thought, read eight bytes at a time.
//!
//! It stops before the first row that is blank, quoted, wrong or like the header, and leaves the rest to the careful
//! reader, so it never has to explain anything.

use super::columns::{Cells, Columns};
use super::delimited::trim;
use super::layout::Layout;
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
fn read_cell(
    text: &str,
    at: usize,
    separator: u8,
    column: Option<usize>,
    table: &mut Columns,
    place: (usize, usize),
) -> Option<usize> {
    let bytes = text.as_bytes();
    let Some(column) = column else { return cell_end(bytes, at, separator) };
    if let Cells::Ints(numbers) = &mut table.cells[column] {
        let (number, end) = int_at(bytes, at)?;
        numbers.push(number);
        return Some(end);
    }
    let end = cell_end(bytes, at, separator)?;
    match &mut table.cells[column] {
        Cells::Strings(strings) if bytes[at].is_ascii_graphic() && end > at && bytes[end - 1].is_ascii_graphic() => {
            strings.push(text, at..end)
        }
        _ => read_other(trim(&text[at..end]), column, table, place)?,
    }
    Some(end)
}

#[inline(never)]
fn read_other(cell: &str, column: usize, table: &mut Columns, place: (usize, usize)) -> Option<()> {
    // A decimal comma may be doubted later, at an offset that skimming would have moved.
    (!cell.is_empty() && !cell.contains(',') && table.push(column, cell, place).is_ok()).then_some(())
}

/// Reads the row that starts here, and says where the next one does. `columns` has an entry for each of its cells.
#[inline(always)]
fn read_row(text: &str, start: usize, separator: u8, columns: &[Option<usize>], table: &mut Columns) -> Option<usize> {
    let (bytes, mut at) = (text.as_bytes(), start);
    for (position, column) in columns.iter().enumerate() {
        let end = read_cell(text, at, separator, *column, table, (start, position))?;
        at = end + 1;
        match (*bytes.get(end)?, position + 1 == columns.len()) {
            (b'\n', true) => {}
            (b'\r', true) if bytes.get(at) == Some(&b'\n') => at += 1,
            (found, false) if found == separator => {}
            _ => return None,
        }
    }
    Some(at)
}

/// Reads the plain rows at the top of a table. Gives the offsets of the last of them, and of the first that is left.
pub(super) fn read(text: &str, layout: &Layout, table: &mut Columns) -> (usize, usize) {
    let (mut last, mut next) = (0, layout.start);
    let quote = memchr::memchr(b'"', &text.as_bytes()[next..]);
    let text = quote.map_or(text, |quote| &text[..next + quote]);
    let columns: Vec<_> =
        (0..layout.width).map(|position| layout.positions.iter().position(|at| *at == position)).collect();
    let is_sound = columns.iter().flatten().count() == layout.positions.len() && !layout.positions.is_empty();
    if !is_sound || !(layout.separator == b'\t' || layout.separator.is_ascii_punctuation() && layout.separator != b'-')
    {
        return (last, next);
    }
    let first_name = layout.header.as_ref().filter(|_| layout.width > 1).map(|header| header[0].as_str());
    let may_be_header = |row: &str, name: &str| {
        let rest =
            row.trim_start_matches(|c: char| c.is_whitespace() && c != layout.separator.into()).strip_prefix(name);
        rest.is_some_and(|rest| rest.starts_with(|c: char| c.is_whitespace() || c == layout.separator.into()))
    };
    // A name that is no Int stops the reading by itself.
    let has_ints = table.cells.iter().any(|cells| matches!(cells, Cells::Ints(_)));
    let first_name = first_name.filter(|_| !has_ints);
    let most = MAX_BOXED_ELEMENTS - table.rows;
    for _ in 0..most {
        if first_name.is_some_and(|name| may_be_header(&text[next..], name)) {
            break;
        }
        let Some(after) = read_row(text, next, layout.separator, &columns, table) else { break };
        (last, next, table.rows) = (next, after, table.rows + 1);
    }
    table.prepare_for(0);
    (last, next)
}
