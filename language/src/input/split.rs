//! Cuts one row of delimited text into cells.
//!
//! The `csv` crate does not serve here: it accepts stray quotes in silence, cannot split at runs of spaces, and does
//! not tell which cells were quoted, which is how R tells the text `"NA"` from a missing value.

use std::borrow::Cow;

use super::text::after_line_end;
use super::{Quotes, Separator};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Dialect {
    pub separator: Separator,
    pub quotes: Quotes,
}

impl Dialect {
    /// Whether files with this separator are often written with no quoting at all.
    pub fn may_be_plain(self) -> bool {
        !matches!(self.separator, Separator::COMMA | Separator::SEMICOLON)
    }
}

/// A cell without its quotes, and without the white space outside them.
#[derive(Clone, Debug)]
pub(super) struct Cell<'a> {
    pub text: Cow<'a, str>,
    pub is_quoted: bool,
}

impl AsRef<str> for Cell<'_> {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

/// How many cells there are, up to the last that holds something.
pub(super) fn filled(cells: &[impl AsRef<str>]) -> usize {
    cells.iter().rposition(|cell| !cell.as_ref().is_empty()).map_or(0, |last| last + 1)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum BadQuote {
    #[error("a quote opens here and never closes; if quotes are just text in this file, pass --quotes none")]
    Unclosed,
    #[error(
        "a quoted cell has text after its closing quote; write a quote inside quotes as \"\", or pass --quotes \
         backslash or --quotes none"
    )]
    TextAfter,
}

/// Files that were joined end to end have byte-order marks inside, and those from DOS end with a Ctrl-Z.
#[inline]
pub(super) fn trim(cell: &str) -> &str {
    match cell.as_bytes() {
        [b'!'..=b'~', .., b'!'..=b'~'] | [b'!'..=b'~'] => cell,
        _ => cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{1a}')),
    }
}

/// Fills `cells` with the row that starts at `start`, and says where the next one does. `text` is whole lines.
pub(super) fn row<'a>(
    text: &'a str,
    start: usize,
    Dialect { separator, quotes }: Dialect,
    cells: &mut Vec<Cell<'a>>,
) -> Result<usize, BadQuote> {
    let (bytes, is_spaced) = (text.as_bytes(), separator == Separator::SPACE);
    let other = if is_spaced { b'\t' } else { separator.0 };
    let ends_line = |at: usize| matches!(bytes.get(at), None | Some(b'\n' | b'\r'));
    let ends_cell = |byte: &u8| *byte == separator.0 || *byte == other || matches!(byte, b'\n' | b'\r');
    let after_blanks =
        |at: usize| at + bytes[at..].iter().take_while(|byte| **byte == b' ' || is_spaced && **byte == b'\t').count();
    cells.clear();
    let mut at = if text[start..].starts_with('\u{feff}') { start + '\u{feff}'.len_utf8() } else { start };
    loop {
        at = after_blanks(at);
        if quotes != Quotes::None && bytes.get(at) == Some(&b'"') {
            let (text, after) = quoted(text, at + 1, quotes)?;
            at = if is_spaced { after } else { after_blanks(after) };
            if !bytes.get(at).is_none_or(ends_cell) {
                return Err(BadQuote::TextAfter);
            }
            cells.push(Cell { text, is_quoted: true });
        } else {
            let end = bytes[at..].iter().position(ends_cell).map_or(bytes.len(), |length| at + length);
            cells.push(Cell { text: trim(&text[at..end]).into(), is_quoted: false });
            at = end;
        }
        if is_spaced {
            at = after_blanks(at);
        }
        if ends_line(at) {
            return Ok(after_line_end(text, at));
        }
        at += usize::from(!is_spaced);
    }
}

/// The text from `start` to the closing quote, and the offset after that quote.
fn quoted(text: &str, start: usize, quotes: Quotes) -> Result<(Cow<'_, str>, usize), BadQuote> {
    let (bytes, mut at, mut has_escapes) = (text.as_bytes(), start, false);
    loop {
        let quote = at + memchr::memchr(b'"', &bytes[at..]).ok_or(BadQuote::Unclosed)?;
        at = match quotes {
            Quotes::Backslash if bytes[quote - 1] == b'\\' => quote + 1,
            Quotes::Doubled if bytes.get(quote + 1) == Some(&b'"') => quote + 2,
            _ => {
                let (inside, escape) = (&text[start..quote], if quotes == Quotes::Doubled { "\"\"" } else { "\\\"" });
                return Ok((if has_escapes { inside.replace(escape, "\"").into() } else { inside.into() }, quote + 1));
            }
        };
        has_escapes = true;
    }
}
