//! The commonest operations on strings, done where the strings lie. Any other case is left to the boxed operation.

use language::ir::{BinaryOp, Builtin};
use memchr::memmem;
use wide::u8x16;

use super::address::SCRATCH;
use super::object::*;
use super::{Context, Operation, Runtime};
use crate::fault::Outcome;

/// A longer text is made as a boxed value, where its size is held to the limits.
const LONGEST: usize = 1 << 18;

/// Room for a text or a list in the making.
#[derive(Default)]
pub(super) struct Workspace {
    bytes: Vec<u8>,
    /// Where the pieces of a text end.
    ends: Vec<usize>,
}

/// `memmem` prepares for each search, which costs more than a short one does.
#[inline]
fn position(text: &[u8], part: &[u8]) -> Option<usize> {
    if let [byte] = part { memchr::memchr(*byte, text) } else { memmem::find(text, part) }
}

impl Runtime {
    /// Appends how a String or an Int prints.
    #[inline]
    fn print(&self, cell: Cell, bytes: &mut Vec<u8>) -> Option<()> {
        match cell.tag {
            STRING if !cell.is_pointer() => {
                bytes.extend_from_slice(&cell.word.to_le_bytes());
                bytes.truncate(bytes.len() - 8 + self.length(cell));
            }
            STRING if self.length(cell) <= LONGEST => bytes.extend_from_slice(text_bytes(self, cell.word, &mut [0; 8])),
            INT => bytes.extend_from_slice(itoa::Buffer::new().format(cell.word).as_bytes()),
            _ => return None,
        }
        (bytes.len() <= LONGEST).then_some(())
    }

    /// Whether a string's characters are bytes.
    fn is_ascii(&self, text: Cell) -> bool {
        !text.is_pointer() || self.memory.half(text.word + TEXT_BYTES) as usize == self.length(text)
    }

    /// The built-ins that look for one string in another.
    #[inline]
    fn search_text(&self, operation: Operation, a: Cell, b: Cell) -> Option<Cell> {
        use Builtin::{Contains, EndsWith, Find, StartsWith};
        let (Operation::Builtin(which @ (Contains | EndsWith | Find | StartsWith)), STRING, STRING) =
            (operation, a.tag, b.tag)
        else {
            return None;
        };
        let [mut first, mut second] = [[0; 8]; 2];
        let (text, part) = (text_bytes(self, a.word, &mut first), text_bytes(self, b.word, &mut second));
        match which {
            StartsWith => Some(Cell::bool(text.starts_with(part))),
            EndsWith => Some(Cell::bool(text.ends_with(part))),
            Contains => Some(Cell::bool(position(text, part).is_some())),
            _ => self.is_ascii(a).then(|| Cell::int(position(text, part).map_or(-1, |at| at as i64))),
        }
    }

    /// Writes the bytes of a result that is a string.
    #[inline(always)]
    fn write_text(&self, operation: Operation, [a, b, c]: [Cell; 3], bytes: &mut Vec<u8>) -> Option<()> {
        match operation {
            Operation::Binary(BinaryOp::Concat) if a.tag != b.tag => return None,
            Operation::Binary(BinaryOp::Add | BinaryOp::Concat) => {
                self.print(a, bytes).and_then(|()| self.print(b, bytes))?
            }
            Operation::Builtin(Builtin::Str) => self.print(a, bytes)?,
            Operation::Builtin(Builtin::Join) if a.tag == LIST && self.get(a.word + DATA) != 0 => {
                for (part, place) in self.cells(self.get(a.word + DATA), self.length(a)).zip(0..) {
                    if place > 0 {
                        self.print(b, bytes)?;
                    }
                    self.print(part, bytes)?;
                }
            }
            Operation::Builtin(Builtin::ReplaceAll) if [a.tag, b.tag, c.tag] == [STRING; 3] && self.length(b) > 0 => {
                let [mut first, mut second] = [[0; 8]; 2];
                let (mut rest, old) = (text_bytes(self, a.word, &mut first), text_bytes(self, b.word, &mut second));
                (rest.len() <= LONGEST).then_some(())?;
                while let Some(at) = position(rest, old) {
                    bytes.extend_from_slice(&rest[..at]);
                    self.print(c, bytes)?;
                    rest = &rest[at + old.len()..];
                }
                bytes.extend_from_slice(rest);
            }
            _ if a.tag != STRING || !self.is_ascii(a) => return None,
            Operation::Builtin(Builtin::Lower) => self.print(a, bytes).map(|()| bytes.make_ascii_lowercase())?,
            Operation::Builtin(Builtin::Reverse) => self.print(a, bytes).map(|()| bytes.reverse())?,
            Operation::Builtin(Builtin::Trim) if self.length(a) <= LONGEST => {
                let spare = &mut [0; 8];
                bytes.extend_from_slice(str::from_utf8(text_bytes(self, a.word, spare)).ok()?.trim().as_bytes());
            }
            Operation::Builtin(Builtin::Upper) => self.print(a, bytes).map(|()| bytes.make_ascii_uppercase())?,
            _ => return None,
        }
        Some(())
    }
}

impl Context<'_> {
    /// An operand that is not there is [`Cell::NONE`], and so is the result of what is left to the language.
    #[inline(always)]
    pub(super) fn operate_on_text(&mut self, operation: Operation, a: Cell, b: Cell, c: Cell) -> Outcome<Cell> {
        if let Some(found) = self.search_text(operation, a, b) {
            return Ok(found);
        }
        if operation == Operation::Builtin(Builtin::Slice) {
            return self.slice_text(a, b, c);
        }
        let mut workspace = self.workspace.take().unwrap_or_default();
        workspace.bytes.clear();
        let outcome = match self.write_text(operation, [a, b, c], &mut workspace.bytes) {
            // A text that comes out as it went in, as it mostly does from `trim`, need not be looked up.
            Some(()) if a.tag == STRING && a.is_pointer() && self.with_text(a.word, |old| *old == workspace.bytes) => {
                Ok(a)
            }
            Some(()) => self.text(&workspace.bytes).map(|word| Cell::new(STRING, word)),
            None => self.read_text(operation, a, b, &mut workspace).map(|result| result.unwrap_or(Cell::NONE)),
        };
        self.workspace = Some(workspace);
        outcome
    }

    /// The address of a text's bytes. Those of a short one are put in the scratch area.
    #[inline(always)]
    fn bytes_of(&mut self, text: Cell) -> i64 {
        self.set(SCRATCH, text.word);
        if text.is_pointer() { text.word + HEADER } else { SCRATCH }
    }

    #[inline(always)]
    fn slice_text(&mut self, text: Cell, from: Cell, to: Cell) -> Outcome<Cell> {
        let are_positions = from.tag == INT && matches!(to.tag, 0 | INT) && from.word >= 0 && to.word >= 0;
        if !are_positions || text.tag != STRING || !self.is_ascii(text) {
            return Ok(Cell::NONE);
        }
        let end = if to.tag == INT { to.word as usize } else { usize::MAX }.min(self.length(text));
        let start = end.min(from.word as usize);
        if end - start > LONGEST {
            return Ok(Cell::NONE);
        }
        let bytes = self.bytes_of(text);
        Ok(Cell::new(STRING, self.ascii_at(bytes + start as i64, end - start)?))
    }

    /// The operations that take a string apart, or look into it.
    fn read_text(
        &mut self,
        operation: Operation,
        a: Cell,
        b: Cell,
        workspace: &mut Workspace,
    ) -> Outcome<Option<Cell>> {
        let Operation::Builtin(builtin @ (Builtin::Words | Builtin::Split | Builtin::Int)) = operation else {
            return Ok(None);
        };
        if a.tag != STRING || !self.is_ascii(a) || self.length(a) > LONGEST {
            return Ok(None);
        }
        let (address, len, ends) = (self.bytes_of(a), self.length(a), &mut workspace.ends);
        let (bytes, mut gap) = (self.memory.slice(address, len), 1);
        ends.clear();
        match (builtin, b.tag, b.word >> 56) {
            (Builtin::Int, ..) => {
                return Ok(str::from_utf8(bytes).ok().and_then(|text| text.parse().ok()).map(Cell::int));
            }
            (Builtin::Words, ..) => self.find_all(address, len, ends, |block| {
                let is_control =
                    (block - u8x16::splat(b'\t')).saturating_sub(u8x16::splat(b'\r' - b'\t')).simd_eq(u8x16::ZERO);
                is_control | block.simd_eq(u8x16::splat(b' '))
            }),
            (_, STRING, 0) => {
                ends.extend(1..len);
                gap = 0;
            }
            (_, STRING, 1) => self.find_all(address, len, ends, |block| block.simd_eq(u8x16::splat(b.word as u8))),
            _ => return Ok(None),
        }
        ends.push(len);
        // The list has room for the empty pieces too, which `words` leaves out.
        let (list, keeps_empty) = (self.new_list(0, ends.len(), 0)?, builtin == Builtin::Split && gap == 1);
        let (data, mut start, mut count, mut weight) = (self.get(list + DATA), 0, 0, 0);
        for end in ends {
            if keeps_empty || *end > start {
                let word = self.ascii_at(address + start as i64, *end - start)?;
                self.set_cell(data + CELL * count, Cell::new(STRING, word));
                (count, weight) = (count + 1, weight + 1 + (*end - start) as i64 / 8);
            }
            start = *end + gap;
        }
        self.set_header(list, summary::EMPTY + summary::WEIGHT * weight, count as usize, data);
        Ok(Some(Cell::new(LIST, list)))
    }

    /// Lists the positions of the bytes that pass a test, sixteen at a time.
    #[inline(always)]
    fn find_all(&self, address: i64, len: usize, found: &mut Vec<usize>, test: impl Fn(u8x16) -> u8x16) {
        let blocks = self.memory.slice(address, len.next_multiple_of(16)).as_chunks().0;
        for (block, first) in blocks.iter().zip((0..).step_by(16)) {
            let mut bits = test(u8x16::from(*block)).to_bitmask() & !(u32::MAX << (len - first).min(16));
            while bits != 0 {
                found.push(first + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }
}
