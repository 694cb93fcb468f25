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

/// Reads up to `most` rows. Gives their number, and the offsets of the last and of the next.
#[inline(always)]
fn read_rows(start: usize, most: usize, mut read_row: impl FnMut(usize) -> Option<usize>) -> (usize, usize, usize) {
    let (mut rows, mut last, mut next) = (0, 0, start);
    while rows < most
        && let Some(after) = read_row(next)
    {
        (rows, last, next) = (rows + 1, next, after);
    }
    (rows, last, next)
}

/// The same for a table of nothing but a few Ints, in the file's order.
#[inline(never)]
fn read_ints<const WIDTH: usize>(
    bytes: &[u8],
    layout: &Layout,
    most: usize,
    table: &mut Columns,
) -> Option<(usize, usize, usize)> {
    let is_in_order = layout.positions.iter().copied().eq(0..layout.width);
    let cells = table.cells.as_mut_array::<WIDTH>().filter(|_| is_in_order)?.each_mut();
    let columns = cells.into_iter().map(|cells| if let Cells::Ints(numbers) = cells { Some(numbers) } else { None });
    let columns: [&mut Vec<i64>; WIDTH] = columns.collect::<Option<Vec<_>>>()?.try_into().ok()?;
    Some(read_rows(layout.start, most, |start| {
        read_row(bytes, start, (layout.separator, WIDTH), |position, at| {
            let (number, end) = int_at(bytes, at)?;
            columns[position].push(number);
            Some(end)
        })
    }))
}

/// Reads the plain rows at the top of a table. Gives the offsets of the last of them, and of the first that is left.
pub(super) fn read(text: &str, layout: &Layout, table: &mut Columns) -> (usize, usize) {
    let quote = memchr::memchr(b'"', &text.as_bytes()[layout.start..]);
    let text = quote.map_or(text, |quote| &text[..layout.start + quote]);
    let columns: Vec<_> =
        (0..layout.width).map(|position| layout.positions.iter().position(|at| *at == position)).collect();
    let is_sound = columns.iter().flatten().count() == layout.positions.len() && !layout.positions.is_empty();
    if !is_sound || !(layout.separator == b'\t' || layout.separator.is_ascii_punctuation() && layout.separator != b'-')
    {
        return (0, layout.start);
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
    let (bytes, most) = (text.as_bytes(), MAX_BOXED_ELEMENTS - table.rows);
    let ints = match layout.width {
        1 => read_ints::<1>(bytes, layout, most, table),
        2 => read_ints::<2>(bytes, layout, most, table),
        3 => read_ints::<3>(bytes, layout, most, table),
        _ => None,
    };
    let (rows, last, next) = ints.unwrap_or_else(|| {
        read_rows(layout.start, most, |start| {
            if first_name.is_some_and(|name| may_be_header(&text[start..], name)) {
                return None;
            }
            read_row(
                bytes,
                start,
                (layout.separator, layout.width),
                #[inline(always)]
                |position, at| read_cell(text, at, layout.separator, columns[position], table, (start, position)),
            )
        })
    });
    table.rows += rows;
    table.prepare_for(0);
    (last, next)
}
