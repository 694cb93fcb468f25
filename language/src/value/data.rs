//! Bytes that may lie in memory or in a stored file.

use std::cmp::Ordering;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::rc::Rc;

use files::Files;
use model::{BlobHash, FileRef};

use super::{List, Value};

/// Bytes up to this size stay in memory and travel inside their bucket. More are stored as a file.
pub const INLINE_BYTES: usize = 64 << 10;

/// Bytes on this host's disk: always more than [`INLINE_BYTES`].
#[derive(Clone, Debug)]
pub struct StoredFile {
    pub reference: FileRef,
    pub files: Files,
}

/// A String, Bytes or a stored file, seen as a sequence of bytes. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Data(pub(super) Value);

impl Default for Data {
    fn default() -> Self {
        Vec::new().into()
    }
}

/// Keeps the bytes in memory, however many they are.
impl From<Vec<u8>> for Data {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Value::bytes(bytes))
    }
}

impl Data {
    pub fn of(value: &Value) -> Option<Self> {
        matches!(value, Value::String(_) | Value::Bytes(_) | Value::File(_)).then(|| Self(value.clone()))
    }

    /// The bytes of a file that is among `files`. A small one is read into memory.
    pub fn of_stored(reference: FileRef, files: &Files) -> io::Result<Self> {
        if reference.size <= INLINE_BYTES as u64 {
            return Self::read(files.open(&reference)?, files);
        }
        Ok(Self(Value::File(Rc::new(StoredFile { reference, files: files.clone() }))))
    }

    /// Reads to the end, and stores the bytes among `files` if they are many.
    pub fn read(mut reader: impl Read, files: &Files) -> io::Result<Self> {
        let mut start = Vec::new();
        if reader.by_ref().take(INLINE_BYTES as u64 + 1).read_to_end(&mut start)? <= INLINE_BYTES {
            start.shrink_to_fit();
            return Ok(start.into());
        }
        Self::of_stored(files.import_from(start.chain(reader))?, files)
    }

    pub fn from_path(path: &Path, files: &Files) -> io::Result<Self> {
        Self::read(std::fs::File::open(path)?, files)
    }

    pub fn into_value(self) -> Value {
        self.0
    }

    /// The bytes if they are in memory, and otherwise their file.
    pub fn inline(&self) -> Result<&[u8], &StoredFile> {
        match &self.0 {
            Value::String(text) => Ok(text.as_bytes()),
            Value::Bytes(bytes) => Ok(bytes),
            Value::File(file) => Err(file),
            _ => unreachable!("data is a String or Bytes"),
        }
    }

    pub fn stored(&self) -> Option<FileRef> {
        self.inline().err().map(|file| file.reference)
    }

    pub fn len(&self) -> u64 {
        self.inline().map_or_else(|file| file.reference.size, |bytes| bytes.len() as u64)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The hash of the bytes, which for a stored file is known without reading it.
    pub fn id(&self) -> BlobHash {
        self.inline().map_or_else(|file| file.reference.id, BlobHash::of)
    }

    pub fn reader(&self) -> io::Result<Box<dyn Read + '_>> {
        self.reader_at(0)
    }

    fn reader_at(&self, position: u64) -> io::Result<Box<dyn Read + '_>> {
        let position = position.min(self.len());
        match self.inline() {
            Ok(bytes) => Ok(Box::new(&bytes[position as usize..])),
            Err(StoredFile { reference, files }) => {
                let mut file = files.open(reference)?;
                file.seek(SeekFrom::Start(position))?;
                Ok(Box::new(file))
            }
        }
    }

    /// The `length` bytes from `position` on, or as many as there are.
    pub fn read_at(&self, position: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length.min(self.len().saturating_sub(position)) as usize];
        self.reader_at(position)?.read_exact(&mut bytes).map(|()| bytes)
    }

    pub fn to_vec(&self) -> io::Result<Vec<u8>> {
        self.read_at(0, u64::MAX)
    }

    /// Copies the bytes in constant memory. Between two files the system does the copying.
    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        match self.inline() {
            Ok(bytes) => out.write_all(bytes),
            Err(StoredFile { reference, files }) => io::copy(&mut files.open(reference)?, out).map(drop),
        }
    }

    /// Small Bytes go by their contents. Large ones come after them, by size and then by hash, so no comparison reads
    /// the disk.
    pub(super) fn compare(&self, other: &Self) -> Ordering {
        match (self.inline(), other.inline()) {
            (Ok(a), Ok(b)) if a.len().max(b.len()) <= INLINE_BYTES || a == b => a.cmp(b),
            _ => self.len().cmp(&other.len()).then_with(|| self.id().cmp(&other.id())),
        }
    }
}

/// Collects bytes in memory, and in a stored file once they are many.
pub struct DataWriter {
    files: Files,
    start: Vec<u8>,
    file: Option<files::Writer>,
}

impl DataWriter {
    pub fn new(files: &Files) -> Self {
        Self { files: files.clone(), start: Vec::new(), file: None }
    }

    pub fn finish(mut self) -> io::Result<Data> {
        self.start.shrink_to_fit();
        self.file.map_or(Ok(self.start.into()), |file| Data::of_stored(file.finish()?, &self.files))
    }
}

impl Write for DataWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.file.is_none() && self.start.len() + bytes.len() > INLINE_BYTES {
            self.file.insert(self.files.writer()?).write_all(&std::mem::take(&mut self.start))?;
        }
        match &mut self.file {
            Some(file) => file.write(bytes),
            None => self.start.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.as_mut().map_or(Ok(()), Write::flush)
    }
}

impl Value {
    /// Visits every stored file in the value, at any depth.
    pub fn for_each_file(&self, visit: &mut impl FnMut(FileRef)) {
        let traits = self.traits();
        if !traits.has_file() {
            return;
        }
        let mut each = |list: &List| list.iter().for_each(|value| value.for_each_file(visit));
        traits.descend(|| match self {
            Self::List(elements) => each(elements),
            Self::Map(map) => each(map.pairs()),
            Self::Solution(solution) => each(solution.molecules()),
            Self::Tuple(fields) => each(&fields.iter().cloned().collect()),
            Self::Rule(rule) => each(&rule.captured().iter().cloned().collect()),
            _ => {}
        });
        if let Self::File(file) = self {
            visit(file.reference);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::builtin::call;
    use crate::ir::Builtin;

    fn text(length: usize) -> Vec<u8> {
        (b'a'..=b'z').cycle().take(length).collect()
    }

    #[test]
    fn size_alone_decides_what_is_stored() {
        let files = Files::temporary();
        for (length, is_stored) in [(0, false), (INLINE_BYTES, false), (INLINE_BYTES + 1, true)] {
            let mut writer = DataWriter::new(&files);
            text(length).chunks(1000).for_each(|chunk| writer.write_all(chunk).unwrap());
            for data in [writer.finish().unwrap(), Data::read(&text(length)[..], &files).unwrap()] {
                assert_eq!((data.stored().is_some(), data.to_vec().unwrap()), (is_stored, text(length)));
            }
        }
    }

    #[test]
    fn a_program_cannot_tell_a_stored_file_from_bytes() {
        let files = Files::temporary();
        let stored = Data::read(&text(100_000)[..], &files).unwrap().into_value();
        let inline = Value::bytes(text(100_000));
        assert!(stored == inline && stored.portable_hash() == inline.portable_hash());
        assert_eq!(stored.to_string(), inline.to_string());
        for other in [text(5), vec![b'z'; 5], vec![b'a'; 100_000], text(100_001)].map(Value::bytes) {
            assert_eq!(stored.cmp(&other), inline.cmp(&other));
            assert_ne!(stored, other);
        }
        let (from, to) = (Value::Int(99_990), Value::Int(200_000));
        for (builtin, more) in [(Builtin::Length, vec![]), (Builtin::Str, vec![]), (Builtin::Slice, vec![from, to])] {
            let on = |value: &Value| call(builtin, &[std::slice::from_ref(value), &more[..]].concat()).unwrap();
            assert_eq!(on(&stored), on(&inline));
        }

        files.remove(&files.list().unwrap()[0]).unwrap();
        assert_eq!(call(Builtin::Str, &[stored]).unwrap_err().kind, crate::ops::ErrorKind::Host);
    }
}
