//! Files, directories, globs and standard input, as streams of bytes.

use std::fmt::Display;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::text::Text;
use super::{InputError, TableOptions};
use crate::value::Data;

/// The most bytes of one input, over all its files and after decompression.
pub const MAX_INPUT_BYTES: u64 = 4 << 30;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Files that a desktop leaves in folders, besides those whose names start with a dot.
const DESKTOP_FILES: [&str; 2] = ["thumbs.db", "desktop.ini"];

pub(super) struct File {
    /// `None` for standard input.
    path: Option<PathBuf>,
    /// For messages.
    pub name: String,
    /// For the program: from the directory or the glob's fixed part on, with `/` between its parts.
    pub short_name: String,
}

pub(super) struct Source<'a> {
    files: Vec<File>,
    is_one_file: bool,
    bytes_left: u64,
    options: &'a TableOptions,
}

/// The unpacked bytes of one file, which count against what is left to the whole input.
pub(super) struct Stream<'a> {
    reader: Box<dyn Read>,
    is_packed: bool,
    /// How many bytes there are, or 0 if that cannot be known in advance.
    pub length: u64,
    bytes_left: &'a mut u64,
}

impl Read for Stream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer).map_err(|error| match error.raw_os_error() {
            None if self.is_packed => io::Error::other(format!("the gzip data is damaged or cut short ({error})")),
            _ => error,
        })?;
        *self.bytes_left = self.bytes_left.checked_sub(count as u64).ok_or_else(too_large)?;
        Ok(count)
    }
}

impl File {
    fn at(path: PathBuf, root: &Path) -> Self {
        let parts = path.strip_prefix(root).unwrap_or(&path).iter().map(|part| part.to_string_lossy());
        File { name: path.display().to_string(), short_name: parts.collect::<Vec<_>>().join("/"), path: Some(path) }
    }

    pub fn has_extension(&self, extensions: &[&str]) -> bool {
        let name = self.name.to_lowercase();
        extensions.iter().any(|extension| name.trim_end_matches(".gz").ends_with(extension))
    }

    fn is_called_gzip(&self) -> bool {
        self.name.to_lowercase().ends_with(".gz")
    }

    pub fn unreadable(&self, cause: io::Error) -> InputError {
        InputError::new(format!("cannot read {}: {cause}", self.name))
    }

    /// Unless it `is_text`, only a file called `.gz` is unpacked.
    fn open<'a>(&self, is_text: bool, bytes_left: &'a mut u64) -> io::Result<Stream<'a>> {
        let (mut reader, length): (Box<dyn Read>, _) = match &self.path {
            Some(path) => {
                let file = std::fs::File::open(path)?;
                let length = Some(file.metadata()?.len()).filter(|length| length <= bytes_left);
                (Box::new(file), length.ok_or_else(too_large)?)
            }
            None => (Box::new(io::stdin()), 0),
        };
        let mut magic = Vec::new();
        reader.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut magic)?;
        let is_packed = magic == GZIP_MAGIC && (is_text || self.is_called_gzip());
        let reader = io::Cursor::new(magic).chain(reader);
        Ok(if is_packed {
            Stream { reader: Box::new(flate2::read::MultiGzDecoder::new(reader)), is_packed, length: 0, bytes_left }
        } else {
            Stream { reader: Box::new(reader), is_packed, length, bytes_left }
        })
    }
}

fn too_large() -> io::Error {
    io::Error::other(format!("an input may have at most {} GiB", MAX_INPUT_BYTES >> 30))
}

impl<'a> Source<'a> {
    /// A path that exists is never read as a glob.
    pub fn find(source: &str, options: &'a TableOptions) -> Result<Self, InputError> {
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
        Ok(Source { files, is_one_file, bytes_left: MAX_INPUT_BYTES, options })
    }

    /// Whether a single file was named, and not a directory or a glob.
    pub fn is_one_file(&self) -> bool {
        self.is_one_file
    }

    pub fn each_file(&mut self, mut visit: impl FnMut(&File, Data)) -> Result<(), InputError> {
        let mut held = 0;
        for file in &self.files {
            // A file that is stored takes no memory, and no more disk than it has already.
            let mut unlimited = u64::MAX;
            let is_copied = self.options.files.is_some() && !file.is_called_gzip();
            let bytes_left = if is_copied { &mut unlimited } else { &mut self.bytes_left };
            let read = file.open(false, bytes_left).and_then(|mut stream| match &self.options.files {
                Some(files) => Data::read(stream, files),
                None => {
                    let mut bytes = Vec::new();
                    stream.read_to_end(&mut bytes).map(|_| bytes.into())
                }
            });
            let contents = read.map_err(|cause| file.unreadable(cause))?;
            held += contents.inline().map_or(0, <[u8]>::len) as u64;
            self.options.check_memory(held, &file.name)?;
            visit(file, contents);
        }
        Ok(())
    }

    pub fn each_text(&mut self, mut visit: impl FnMut(&mut Text) -> Result<(), InputError>) -> Result<(), InputError> {
        for file in &self.files {
            let stream = file.open(true, &mut self.bytes_left).map_err(|cause| file.unreadable(cause))?;
            visit(&mut Text::new(file, stream, self.options)?)?;
        }
        Ok(())
    }
}

/// The files that `pattern` matches, in order of their names.
fn matches(pattern: &str, root: &Path, source: &str) -> Result<Vec<File>, InputError> {
    let failure = |why: &dyn Display| InputError::new(format!("cannot read {source}: {why}"));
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
