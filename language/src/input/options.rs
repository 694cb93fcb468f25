//! What the user can say about a table whose text leaves room for doubt.

use std::str::FromStr;

use files::Files;

use super::InputError;

/// Whatever is `None` is worked out from the file, or else the file is refused.
#[derive(Clone, Default)]
pub struct TableOptions {
    pub header: Option<bool>,
    pub separator: Option<Separator>,
    /// The lines above the table.
    pub skip: Option<usize>,
    pub comments: Option<Comments>,
    pub quotes: Option<Quotes>,
    pub decimal: Option<Decimal>,
    pub odd_rows: Option<OddRows>,
    pub encoding: Option<Encoding>,
    /// The `memory` setting in bytes. An input may take half, since a job starts by copying it into its solution.
    pub memory: Option<u64>,
    /// Where large Bytes are stored. Without this, they are held in memory.
    pub files: Option<Files>,
}

impl TableOptions {
    pub(super) fn room(&self) -> u64 {
        self.memory.map_or(u64::MAX, |memory| memory / 2)
    }

    /// Fails if the bytes that are `held` for the file `name` and those before it are too many.
    pub(super) fn check_memory(&self, held: u64, name: &str) -> Result<(), InputError> {
        if held <= self.room() {
            return Ok(());
        }
        let message = format!(
            "{name} needs more than {} MiB of memory, and an input may take only half of the `memory` setting",
            self.room() >> 20
        );
        Err(InputError { message, is_out_of_memory: true })
    }
}

fn one_of<T: Copy>(word: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
    found
        .map(|(_, choice)| *choice)
        .ok_or_else(|| format!("write one of {}", choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")))
}

/// The character between cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Separator(pub(super) u8);

impl Separator {
    pub(super) const COMMA: Self = Self(b',');
    pub(super) const TAB: Self = Self(b'\t');
    pub(super) const SEMICOLON: Self = Self(b';');
    pub(super) const BAR: Self = Self(b'|');
    /// Any run of spaces and tabs.
    pub(super) const SPACE: Self = Self(b' ');
    /// Each line is one cell.
    pub(super) const NONE: Self = Self(b'\n');

    pub(super) const NAMED: [(&str, Self); 6] = [
        ("comma", Self::COMMA),
        ("tab", Self::TAB),
        ("semicolon", Self::SEMICOLON),
        ("bar", Self::BAR),
        ("space", Self::SPACE),
        ("none", Self::NONE),
    ];
}

impl FromStr for Separator {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        match word.as_bytes() {
            b"\\t" => Ok(Self::TAB),
            [byte] if byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"\"\r.+-".contains(byte) => Ok(Self(*byte)),
            _ => one_of(word, &Self::NAMED).map_err(|advice| advice + ", or a character that no number has"),
        }
    }
}

impl std::fmt::Display for Separator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match Self::NAMED.iter().find(|(_, separator)| separator == self) {
            Some((name, _)) => f.write_str(name),
            None => write!(f, "'{}'", self.0.escape_ascii()),
        }
    }
}

/// Which lines are comments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Comments {
    None,
    StartingWith(String),
}

impl FromStr for Comments {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        match word {
            "" => Err("write what a comment starts with, or none".into()),
            "none" => Ok(Self::None),
            _ => Ok(Self::StartingWith(word.into())),
        }
    }
}

/// How a quote is written inside a quoted cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quotes {
    Doubled,
    /// As R's `write.table` does.
    Backslash,
    /// No cell is quoted, and a quote is a character like any other.
    None,
}

impl FromStr for Quotes {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        one_of(word, &[("doubled", Self::Doubled), ("backslash", Self::Backslash), ("none", Self::None)])
    }
}

/// The mark before a number's decimals. The other mark then groups thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    Point,
    Comma,
    /// No cell is rewritten.
    Keep,
}

impl FromStr for Decimal {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        one_of(word, &[("point", Self::Point), ("comma", Self::Comma), ("keep", Self::Keep)])
    }
}

/// What to do with a row that looks like units, totals or a footnote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OddRows {
    Drop,
    Keep,
}

impl FromStr for OddRows {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        one_of(word, &[("drop", Self::Drop), ("keep", Self::Keep)])
    }
}

/// The encoding of text that has no byte-order mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(pub(super) &'static encoding_rs::Encoding);

impl FromStr for Encoding {
    type Err = String;

    fn from_str(label: &str) -> Result<Self, String> {
        let known = encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        known.map(Self).ok_or_else(|| "write a name such as utf-8, windows-1252, latin1 or shift_jis".into())
    }
}
