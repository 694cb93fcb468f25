//! Files, directories, globs and standard input, as bytes and as text.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::InputError;

/// The most bytes of one input, over all its files and after decompression.
pub const MAX_INPUT_BYTES: u64 = 4 << 30;

/// A long file is offered to its reader in pieces of this many bytes, which stay in the cache.
const PIECE: u64 = 128 << 10;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Files that a desktop leaves in folders, besides those whose names start with a dot.
const DESKTOP_FILES: [&str; 2] = ["thumbs.db", "desktop.ini"];

pub(super) struct File {
    /// `None` for standard input.
    path: Option<PathBuf>,
    /// For messages.
    name: String,
    /// For the program: from the directory or the glob's fixed part on, with `/` between its parts.
    pub short_name: String,
}

pub(super) struct Source {
    files: Vec<File>,
    is_one_file: bool,
    bytes_left: u64,
}

/// The text of one file.
pub(super) struct Document<'a> {
    pub name: &'a str,
    pub short_name: &'a str,
    pub text: &'a str,
    /// The lines near its top that are no longer in the text.
    pub skimmed_lines: usize,
}

pub(super) trait Reader {
    /// Reads some whole lines of the top of a file that has `length` bytes, and says which bytes to take out.
    fn skim(&mut self, _top: &Document, _length: u64) -> Option<Range<usize>> {
        None
    }

    /// Reads what is left of it.
    fn read(&mut self, document: &Document) -> Result<(), InputError>;
}

impl<F: FnMut(&Document) -> Result<(), InputError>> Reader for F {
    fn read(&mut self, document: &Document) -> Result<(), InputError> {
        self(document)
    }
}

impl Document<'_> {
    pub fn has_extension(&self, extensions: &[&str]) -> bool {
        let name = self.name.to_lowercase();
        extensions.iter().any(|extension| name.trim_end_matches(".gz").ends_with(extension))
    }

    /// The line that holds this byte.
    pub fn line(&self, offset: usize) -> usize {
        lines(self.text).take_while(|(start, _)| *start <= offset).count().max(1) + self.skimmed_lines
    }

    pub fn error(&self, offset: usize, message: impl Display) -> InputError {
        InputError(format!("{}:{}: {message}", self.name, self.line(offset)))
    }

    /// An error in the cell at `position`, from 0, of the row that starts at `offset`.
    pub fn cell_error(&self, offset: usize, position: usize, message: impl Display) -> InputError {
        InputError(format!("{}:{}:{}: {message}", self.name, self.line(offset), position + 1))
    }
}

/// Each line with its offset. A line ends with LF, CRLF or CR.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let (start, rest) = (next, text.get(next..).filter(|rest| !rest.is_empty())?);
        let length = memchr::memchr2(b'\n', b'\r', rest.as_bytes()).unwrap_or(rest.len());
        next += length + if rest[length..].starts_with("\r\n") { 2 } else { 1 };
        Some((start, &rest[..length]))
    })
}

/// UTF-8, or UTF-16 with a byte-order mark. The error is the first line that is neither.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, usize> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        (text, _, true) => Err(1 + lines(&text).take_while(|(_, line)| !line.contains('\u{fffd}')).count()),
    }
}

impl File {
    fn at(path: PathBuf, root: &Path) -> Self {
        let parts = path.strip_prefix(root).unwrap_or(&path).iter().map(|part| part.to_string_lossy());
        File { name: path.display().to_string(), short_name: parts.collect::<Vec<_>>().join("/"), path: Some(path) }
    }

    /// Takes its bytes off the `allowance`. Unless it `is_text`, only a file called `.gz` is decompressed. `skim` gets
    /// what has been read so far and the file's length, and may take bytes out for as long as it says so.
    fn read(
        &self,
        is_text: bool,
        allowance: &mut u64,
        skim: impl FnMut(&mut Vec<u8>, u64) -> bool,
    ) -> Result<Vec<u8>, InputError> {
        let bytes = self.read_within(is_text, allowance, skim).and_then(|bytes| {
            *allowance = allowance.checked_sub(bytes.len() as u64).ok_or_else(too_large)?;
            Ok(bytes)
        });
        bytes.map_err(|error| InputError(format!("cannot read {}: {error}", self.name)))
    }

    /// Reads at most one byte more than `limit`, which shrinks by what is skimmed.
    fn read_within(
        &self,
        is_text: bool,
        limit: &mut u64,
        mut skim: impl FnMut(&mut Vec<u8>, u64) -> bool,
    ) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match &self.path {
            Some(path) => {
                let mut file = std::fs::File::open(path)?;
                let length = file.metadata()?.len();
                let mut left = Some(length).filter(|length| length <= limit).ok_or_else(too_large)?;
                while left > PIECE {
                    bytes.reserve(PIECE as usize);
                    file.by_ref().take(PIECE).read_to_end(&mut bytes)?;
                    let before = bytes.len();
                    let goes_on = skim(&mut bytes, length);
                    (left, *limit) = (left - PIECE, *limit - (before - bytes.len()) as u64);
                    if !goes_on {
                        break;
                    }
                }
                bytes.try_reserve_exact(left as usize)?;
                file.take(*limit + 1).read_to_end(&mut bytes)?
            }
            None => io::stdin().take(*limit + 1).read_to_end(&mut bytes)?,
        };
        if bytes.starts_with(&GZIP_MAGIC) && (is_text || self.name.to_lowercase().ends_with(".gz")) {
            let packed = std::mem::take(&mut bytes);
            let unpacked = flate2::bufread::MultiGzDecoder::new(&packed[..]).take(*limit + 1).read_to_end(&mut bytes);
            unpacked.map_err(|error| io::Error::other(format!("the gzip data is damaged or cut short ({error})")))?;
        }
        Ok(bytes)
    }
}

fn too_large() -> io::Error {
    io::Error::other(format!("an input may have at most {} GiB", MAX_INPUT_BYTES >> 30))
}

impl Source {
    /// A path that exists is never read as a glob.
    pub fn find(source: &str) -> Result<Self, InputError> {
        let path = Path::new(source);
        let is_wild = |text: &str| text.contains(['*', '?', '[']);
        let (files, is_one_file) = if source == "-" {
            (vec![File { path: None, name: "standard input".into(), short_name: "-".into() }], true)
        } else if path.is_dir() {
            (matches(&format!("{}/**/*", glob::Pattern::escape(source)), path, source)?, false)
        } else if path.exists() || !is_wild(source) {
            (vec![File::at(path.into(), path.parent().unwrap_or(path))], true)
        } else {
            let root: PathBuf = path.iter().take_while(|part| !is_wild(&part.to_string_lossy())).collect();
            (matches(source, &root, source)?, false)
        };
        Ok(Source { files, is_one_file, bytes_left: MAX_INPUT_BYTES })
    }

    /// Whether a single file was named, and not a directory or a glob.
    pub fn is_one_file(&self) -> bool {
        self.is_one_file
    }

    pub fn each_file(&mut self, mut visit: impl FnMut(&File, Vec<u8>)) -> Result<(), InputError> {
        for file in &self.files {
            visit(file, file.read(false, &mut self.bytes_left, |_, _| false)?);
        }
        Ok(())
    }

    pub fn each_document(
        &mut self,
        mut visit: impl FnMut(&Document) -> Result<(), InputError>,
    ) -> Result<(), InputError> {
        self.read_with(&mut visit)
    }

    pub fn read_with(&mut self, reader: &mut impl Reader) -> Result<(), InputError> {
        for file in &self.files {
            let mut document = Document { name: &file.name, short_name: &file.short_name, text: "", skimmed_lines: 0 };
            let bytes = file.read(true, &mut self.bytes_left, |bytes, length| {
                skim(bytes, length, &mut document, reader).is_some()
            })?;
            let text = decode(&bytes).map_err(|line| {
                let advice = "save it as UTF-8 (\"CSV UTF-8\" in a spreadsheet)";
                InputError(format!("{}:{}: this is not UTF-8 text; {advice}", file.name, line + document.skimmed_lines))
            })?;
            reader.read(&Document { text: &text, ..document })?;
        }
        Ok(())
    }
}

/// Offers a reader the whole lines among these bytes, and takes out those that it reads. `None` unless that was most.
fn skim(bytes: &mut Vec<u8>, length: u64, document: &mut Document, reader: &mut impl Reader) -> Option<()> {
    let end = memchr::memrchr(b'\n', bytes)? + 1;
    let Ok(Cow::Borrowed(text)) = decode(&bytes[..end]) else { return None };
    let (taken, mark) = (reader.skim(&Document { text, ..*document }, length)?, end - text.len());
    document.skimmed_lines += memchr::memchr_iter(b'\n', text[taken.clone()].as_bytes()).count();
    bytes.drain(mark + taken.start..mark + taken.end);
    (taken.len() as u64 > PIECE / 2).then_some(())
}

/// The files that `pattern` matches, in order of their names.
fn matches(pattern: &str, root: &Path, source: &str) -> Result<Vec<File>, InputError> {
    let failure = |why: &dyn Display| InputError(format!("cannot read {source}: {why}"));
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    // The glob leaves a leading `./` off what it finds.
    let root = root.strip_prefix(".").unwrap_or(root);
    let mut files = Vec::new();
    for path in glob::glob_with(pattern, options).map_err(|error| failure(&error))? {
        let path = path.map_err(|error| failure(&error))?;
        let is_litter =
            path.file_name().is_some_and(|name| DESKTOP_FILES.iter().any(|litter| name.eq_ignore_ascii_case(litter)));
        if !path.is_dir() && !is_litter {
            files.push(File::at(path, root));
        }
    }
    files.sort_by(|a, b| a.short_name.cmp(&b.short_name));
    if files.is_empty() { Err(failure(&"there is no such file, or the directory is empty")) } else { Ok(files) }
}
