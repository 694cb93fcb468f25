//! A window that moves over the text of one file, so that memory does not grow with the file.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Read;

use encoding_rs::{Decoder, DecoderResult};

use super::source::{File, Stream};
use super::{InputError, TableOptions};

/// A file is read in pieces of this many bytes, which stay in the cache.
const PIECE: usize = 64 << 10;
/// The window must hold a whole row, so this limits a row.
const MAX_WINDOW: usize = 256 << 20;

/// How files start that people mistake for text, and what to do with them.
const NOT_TEXT: [(&[u8], &str); 6] = [
    (b"PK\x03\x04", "a zip archive or a workbook; unpack it, or save the sheet as \"CSV UTF-8\""),
    (b"\xd0\xcf\x11\xe0", "a workbook; save the sheet as \"CSV UTF-8\""),
    (b"BZh", "packed with bzip2; pipe it in with bzcat and `--input -`"),
    (b"\xfd7zXZ", "packed with xz; pipe it in with xzcat and `--input -`"),
    (b"\x28\xb5\x2f\xfd", "packed with zstd; pipe it in with zstdcat and `--input -`"),
    (b"PAR1", "a Parquet file; write it as CSV or JSON Lines"),
];

pub(super) struct Text<'a> {
    pub file: &'a File,
    pub options: &'a TableOptions,
    stream: Stream<'a>,
    decoder: Decoder,
    undecoded: Vec<u8>,
    window: String,
    is_at_end: bool,
    lines_before: usize,
}

impl<'a> Text<'a> {
    pub fn new(file: &'a File, stream: Stream<'a>, options: &'a TableOptions) -> Result<Self, InputError> {
        let decoder = options.encoding.map_or(encoding_rs::UTF_8, |encoding| encoding.0).new_decoder();
        let (undecoded, window) = Default::default();
        let mut text = Self { file, options, stream, decoder, undecoded, window, is_at_end: false, lines_before: 0 };
        text.advance(0)?;
        Ok(text)
    }

    pub fn name(&self) -> &'a str {
        &self.file.name
    }

    /// The bytes of the whole file, or 0 if they are not known.
    pub fn length(&self) -> u64 {
        self.stream.length
    }

    pub fn window(&self) -> &str {
        &self.window
    }

    /// Whether the window reaches the end of the file.
    pub fn is_at_end(&self) -> bool {
        self.is_at_end
    }

    /// The window without a last line that may go on beyond it.
    pub fn whole_lines(&self) -> &str {
        if self.is_at_end {
            return &self.window;
        }
        // A line feed may be about to follow a carriage return.
        let sure = self.window.strip_suffix('\r').unwrap_or(&self.window);
        &sure[..memchr::memrchr2(b'\n', b'\r', sure.as_bytes()).map_or(0, |end| end + 1)]
    }

    /// Drops the first `used` bytes and reads on. At the end of the file it changes nothing, and gives `false`.
    pub fn advance(&mut self, used: usize) -> Result<bool, InputError> {
        if self.is_at_end {
            return Ok(false);
        }
        self.lines_before += line_ends(&self.window, used);
        self.window.drain(..used);
        if self.window.len() >= MAX_WINDOW {
            let limit = MAX_WINDOW >> 20;
            return Err(
                self.error(0, format!("a row may have at most {limit} MiB; does a quote open here and never close?"))
            );
        }
        // Doubling a window that is too small for its row keeps the time to scan it again linear.
        let wanted = PIECE.max(self.window.len()).min(MAX_WINDOW - self.window.len());
        self.options.check_memory((self.window.len() + 2 * wanted) as u64, self.name())?;
        self.undecoded.clear();
        self.undecoded.reserve(wanted);
        let read = self.stream.by_ref().take(wanted as u64).read_to_end(&mut self.undecoded);
        self.is_at_end = read.map_err(|cause| self.file.unreadable(cause))? < wanted;
        let mut rest = &self.undecoded[..];
        loop {
            self.window.reserve(rest.len() + 16);
            match self.decoder.decode_to_string_without_replacement(rest, &mut self.window, self.is_at_end) {
                (DecoderResult::InputEmpty, _) => return Ok(true),
                (DecoderResult::OutputFull, read) => rest = &rest[read..],
                (DecoderResult::Malformed(..), _) => return Err(self.not_text()),
            }
        }
    }

    fn not_text(&self) -> InputError {
        if let Some((_, what)) = NOT_TEXT.iter().find(|(magic, _)| self.undecoded.starts_with(magic)) {
            return InputError::new(format!("{}: this is not text, but {what}", self.name()));
        }
        let advice = "save it as UTF-8 (\"CSV UTF-8\" in a spreadsheet), or name its encoding: --encoding windows-1252";
        self.error(self.window.len(), format!("this is not {} text; {advice}", self.decoder.encoding().name()))
    }

    /// The number of the line that holds this byte of the window. It takes a scan of the window.
    pub fn line(&self, offset: usize) -> usize {
        self.lines_before + line_ends(&self.window, offset) + 1
    }

    pub fn place(&self, offset: usize) -> String {
        format!("{}:{}", self.name(), self.line(offset))
    }

    /// The place of the cell at `position`, from 0, of the row that starts at `offset`.
    pub fn cell_place(&self, offset: usize, position: usize) -> String {
        format!("{}:{}", self.place(offset), position + 1)
    }

    pub fn error(&self, offset: usize, message: impl Display) -> InputError {
        InputError::new(format!("{}: {message}", self.place(offset)))
    }

    pub fn cell_error(&self, offset: usize, position: usize, message: impl Display) -> InputError {
        InputError::new(format!("{}: {message}", self.cell_place(offset, position)))
    }
}

/// How many lines end within the first `length` bytes.
fn line_ends(text: &str, length: usize) -> usize {
    let (all, part) = (text.as_bytes(), &text.as_bytes()[..length]);
    let lone_returns = memchr::memchr_iter(b'\r', part).filter(|at| all.get(at + 1) != Some(&b'\n')).count();
    memchr::memchr_iter(b'\n', part).count() + lone_returns
}

/// The line that starts at `start`, and where the next one does. A line ends with LF, CRLF or CR.
pub(super) fn line_at(text: &str, start: usize) -> (&str, usize) {
    let rest = &text[start..];
    let length = memchr::memchr2(b'\n', b'\r', rest.as_bytes()).unwrap_or(rest.len());
    (&rest[..length], after_line_end(text, start + length))
}

/// Where the next line starts, given where one ends.
#[inline]
pub(super) fn after_line_end(text: &str, end: usize) -> usize {
    text.len().min(end + if text.as_bytes()[end..].starts_with(b"\r\n") { 2 } else { 1 })
}

/// Each line with its offset.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let start = Some(next).filter(|start| *start < text.len())?;
        let line;
        (line, next) = line_at(text, start);
        Some((start, line))
    })
}

/// UTF-8, or UTF-16 with a byte-order mark. The error is the first line that is neither.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, usize> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        (text, _, true) => Err(1 + lines(&text).take_while(|(_, line)| !line.contains('\u{fffd}')).count()),
    }
}
