//! References to stored files, and the header with which a blob lists the files that belong to it.
//!
//! The header is the byte 0xff, a count in four bytes, and then each file's id and its size in eight bytes. Numbers are
//! little-endian. No other blob starts with that byte: not molecules, CBOR or a WebAssembly module.

use serde::{Deserialize, Serialize};

use crate::BlobHash;

const MARK: u8 = 0xff;
const ENTRY_BYTES: usize = 40;

/// A file that is kept on disk and travels apart from the values that name it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileRef {
    pub id: BlobHash,
    pub size: u64,
}

/// The blob that has `body` and lists `files`. With no files, that is the body itself.
pub fn attach_files(files: &[FileRef], body: Vec<u8>) -> Vec<u8> {
    if files.is_empty() {
        return body;
    }
    let entries = files.iter().flat_map(|file| file.id.0.into_iter().chain(file.size.to_le_bytes()));
    [MARK].into_iter().chain((files.len() as u32).to_le_bytes()).chain(entries).chain(body).collect()
}

/// A blob's files and its body; `None` if the header is cut short.
pub fn split_attached(blob: &[u8]) -> Option<(Vec<FileRef>, &[u8])> {
    let Some(header) = blob.strip_prefix(&[MARK]) else { return Some((Vec::new(), blob)) };
    let (count, rest) = header.split_first_chunk()?;
    let (entries, body) = rest.split_at_checked((u32::from_le_bytes(*count) as usize).checked_mul(ENTRY_BYTES)?)?;
    let file = |entry: &[u8]| {
        Some(FileRef { id: BlobHash(*entry.first_chunk()?), size: u64::from_le_bytes(*entry.last_chunk()?) })
    };
    Some((entries.chunks(ENTRY_BYTES).map(file).collect::<Option<_>>()?, body))
}

/// The files that whoever holds this blob must hold too.
pub fn attached_files(blob: &[u8]) -> Vec<FileRef> {
    split_attached(blob).map(|(files, _)| files).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_reads_back_and_a_short_one_is_refused() {
        let files = [1, 1 << 40].map(|size: u64| FileRef { id: BlobHash::of(&size.to_le_bytes()), size });
        let blob = attach_files(&files, b"body".into());
        assert_eq!(split_attached(&blob), Some((files.into(), &b"body"[..])));
        assert!((1..blob.len() - 4).all(|length| split_attached(&blob[..length]).is_none()));
        assert_eq!(attach_files(&[], b"body".into()), b"body");
        assert_eq!(attached_files(b"body"), []);
    }
}
