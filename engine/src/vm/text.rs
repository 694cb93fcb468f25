//! The commonest operations on strings, done where the strings lie. Any other case is left to the boxed operation.

use language::ir::{BinaryOp, Builtin};
use memchr::memmem;

use super::object::*;
use super::{Context, Operation, Runtime};
use crate::fault::Outcome;

/// A longer text is made as a boxed value, where its size is held to the limits.
const LONGEST: usize = 1 << 18;

/// Room for a text or a list in the making.
#[derive(Default)]
pub(super) struct Workspace {
    bytes: Vec<u8>,
    cells: Vec<Cell>,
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
            Contains => Some(Cell::bool(memmem::find(text, part).is_some())),
            _ => self.is_ascii(a).then(|| Cell::int(memmem::find(text, part).map_or(-1, |at| at as i64))),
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
            _ if a.tag != STRING || !self.is_ascii(a) => return None,
            Operation::Builtin(Builtin::Lower) => self.print(a, bytes).map(|()| bytes.make_ascii_lowercase())?,
            Operation::Builtin(Builtin::Reverse) => self.print(a, bytes).map(|()| bytes.reverse())?,
            Operation::Builtin(Builtin::Trim) if self.length(a) <= LONGEST => {
                let spare = &mut [0; 8];
                bytes.extend_from_slice(str::from_utf8(text_bytes(self, a.word, spare)).ok()?.trim().as_bytes());
            }
            Operation::Builtin(Builtin::Upper) => self.print(a, bytes).map(|()| bytes.make_ascii_uppercase())?,
            Operation::Builtin(Builtin::Slice) if b.tag == INT && matches!(c.tag, 0 | INT) => {
                let to = if c.tag == INT { usize::try_from(c.word).ok()? } else { usize::MAX }.min(self.length(a));
                let from = usize::try_from(b.word).ok()?.min(to);
                (to - from <= LONGEST)
                    .then(|| bytes.extend_from_slice(&text_bytes(self, a.word, &mut [0; 8])[from..to]))?;
            }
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
        let mut workspace = self.workspace.take().unwrap_or_default();
        workspace.bytes.clear();
        let outcome = match self.write_text(operation, [a, b, c], &mut workspace.bytes) {
            Some(()) => self.text(&workspace.bytes).map(|word| Cell::new(STRING, word)),
            None => self.read_text(operation, a, b, &mut workspace).map(|result| result.unwrap_or(Cell::NONE)),
        };
        self.workspace = Some(workspace);
        outcome
    }

    /// The operations that take a string apart, or look into it.
    fn read_text(
        &mut self,
        operation: Operation,
        a: Cell,
        b: Cell,
        workspace: &mut Workspace,
    ) -> Outcome<Option<Cell>> {
        let (Operation::Builtin(builtin), Workspace { bytes, cells }) = (operation, workspace) else { return Ok(None) };
        bytes.clear();
        cells.clear();
        let is_handled = matches!(builtin, Builtin::Words | Builtin::Split | Builtin::Int) && a.tag == STRING;
        if !is_handled || !self.is_ascii(a) || self.print(a, bytes).is_none() {
            return Ok(None);
        }
        let mut add = |part: &[u8]| self.text(part).map(|word| cells.push(Cell::new(STRING, word)));
        match (builtin, b.tag, b.word >> 56) {
            (Builtin::Int, ..) => {
                return Ok(str::from_utf8(bytes).ok().and_then(|text| text.parse().ok()).map(Cell::int));
            }
            (Builtin::Words, ..) => {
                bytes
                    .split(|byte| char::from(*byte).is_whitespace())
                    .filter(|word| !word.is_empty())
                    .try_for_each(add)?;
            }
            (_, STRING, 0) => bytes.chunks(1).try_for_each(&mut add)?,
            (_, STRING, 1) => bytes.split(|byte| *byte == b.word as u8).try_for_each(add)?,
            _ => return Ok(None),
        }
        Ok(Some(Cell::new(LIST, self.list_of(cells)?)))
    }
}
