//! The file in a results folder that says which call wrote what. Lines are only ever added to it.
//!
//! A call's entry is written before its files, so no file is ever without one. A `synced` line later says that all the
//! entries up to some byte have their files on the disk; one that lacks that assurance is checked against its digest.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::Path;

use data_encoding::HEXLOWER;
use model::BlobHash;
use serde::{Deserialize, Serialize};

pub const INDEX: &str = ".brownian-calls";
const SYNCED: &str = "synced ";

/// Half of a hash: enough to tell any two calls apart, and half the memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key(#[serde(with = "serde_bytes")] pub [u8; 16]);

impl Key {
    pub fn of(value: &impl Serialize) -> Self {
        Self(BlobHash::of(&model::canonical_bytes(value)).0.as_chunks().0[0])
    }

    pub fn short(self) -> u64 {
        u64::from_le_bytes(self.0.as_chunks().0[0])
    }
}

/// What one call left in the folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    #[serde(skip)]
    pub key: Key,
    /// Version 0.1.0 wrote only a key and a number.
    #[serde(skip)]
    pub is_old: bool,
    /// What its files' names start with, such as `17` or `failed/17`.
    pub name: String,
    /// How each file's name goes on, such as `.txt` or `/plot.png`, and its size.
    pub files: Vec<(String, u64)>,
    /// Of the files' contents.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<u64>,
    /// A crash has left its files incomplete.
    #[serde(skip_serializing_if = "model::is_default")]
    pub is_damaged: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub exit_status: Option<u32>,
    pub seconds: Option<f64>,
    pub machine: String,
    pub attempts: Option<u32>,
}

impl Entry {
    /// A line that a crash cut short gives none.
    fn parse(line: &str) -> Option<Self> {
        let (key, rest) = line.trim_end().split_once(' ')?;
        let key = Key(*HEXLOWER.decode(key.as_bytes()).ok()?.first_chunk()?);
        if rest.parse::<u64>().is_ok() {
            return Some(Self {
                key,
                is_old: true,
                name: rest.into(),
                files: vec![(".txt".into(), 0)],
                ..Self::default()
            });
        }
        Some(Self { key, ..serde_json::from_str(rest).ok()? })
    }
}

/// Where an entry's line starts.
pub type Offset = u64;

/// What the index held when it was opened.
#[derive(Default)]
pub struct Earlier {
    /// Each call's latest entry, unless another call has taken its name since.
    pub entries: BTreeMap<Key, Offset>,
    pub has_old_entries: bool,
    /// Entries from here on may lack their files.
    pub synced: Offset,
    /// The lines that are neither entries nor about syncing.
    pub remarks: HashSet<String>,
}

pub struct Index {
    writer: File,
    reader: Reader,
    end: Offset,
}

/// Reads entries, quickly where each lies near the last.
pub struct Reader {
    file: BufReader<File>,
    position: Offset,
    line: Vec<u8>,
}

impl Reader {
    pub fn open(folder: &Path) -> io::Result<Self> {
        Ok(Self { file: BufReader::new(File::open(folder.join(INDEX))?), position: 0, line: Vec::new() })
    }

    /// The next line, which is empty at the end. A power cut may leave any bytes in it.
    fn next_line(&mut self) -> io::Result<std::borrow::Cow<'_, str>> {
        self.line.clear();
        self.position += self.file.read_until(b'\n', &mut self.line)? as u64;
        Ok(String::from_utf8_lossy(&self.line))
    }

    pub fn entry(&mut self, offset: Offset) -> io::Result<Entry> {
        self.file.seek_relative(offset as i64 - self.position as i64)?;
        self.position = offset;
        Entry::parse(&self.next_line()?).ok_or_else(|| io::Error::other("another program has changed it"))
    }
}

impl Index {
    pub fn open(folder: &Path) -> io::Result<(Self, Earlier)> {
        let mut writer = File::options().create(true).append(true).open(folder.join(INDEX))?;
        let (mut reader, mut earlier) = (Reader::open(folder)?, Earlier::default());
        let (mut by_name, mut displaced, mut is_cut) = (BTreeMap::new(), HashSet::new(), false);
        loop {
            let (offset, line) = (reader.position, reader.next_line()?);
            if line.is_empty() {
                break;
            }
            is_cut = !line.ends_with('\n');
            if let Some(entry) = Entry::parse(&line) {
                earlier.has_old_entries |= entry.is_old;
                earlier.entries.insert(entry.key, offset);
                displaced.extend(by_name.insert(Key::of(&entry.name).short(), offset));
            } else if let Some(synced) = line.trim_end().strip_prefix(SYNCED).and_then(|end| end.parse().ok()) {
                earlier.synced = earlier.synced.max(synced);
            } else {
                earlier.remarks.insert(line.trim_end().into());
            }
        }
        earlier.entries.retain(|_, offset| !displaced.contains(offset));
        if is_cut {
            writer.write_all(b"\n")?;
        }
        let end = writer.seek(SeekFrom::End(0))?;
        Ok((Self { writer, reader, end }, earlier))
    }

    pub fn end(&self) -> Offset {
        self.end
    }

    pub fn entry(&mut self, offset: Offset) -> io::Result<Entry> {
        self.reader.entry(offset)
    }

    pub fn add(&mut self, entry: &Entry) -> io::Result<Offset> {
        self.remark(format!("{} {}", HEXLOWER.encode(&entry.key.0), serde_json::to_string(entry)?))
    }

    pub fn note_synced(&mut self, end: Offset) -> io::Result<()> {
        self.remark(format!("{SYNCED}{end}")).map(drop)
    }

    pub fn remark(&mut self, line: String) -> io::Result<Offset> {
        let start = self.end;
        // Half a line, as a full disk leaves it, would spoil the next one.
        self.writer.write_all(format!("{line}\n").as_bytes()).inspect_err(|_| drop(self.writer.set_len(start)))?;
        self.end += line.len() as u64 + 1;
        Ok(start)
    }
}
