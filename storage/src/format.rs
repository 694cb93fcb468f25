//! Small files that stand alone: a version, a checksum and CBOR, replaced whole or not at all.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use model::BlobHash;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Durability, Error, sync};

const MAGIC: &[u8] = b"brownian";
/// The version of everything in a data directory. Files of version 1 read the same, since fields have only been added.
const VERSION: u8 = 2;

/// Only the file's owner can read it.
pub fn save(path: &Path, value: &impl Serialize, durability: Durability) -> Result<(), Error> {
    let body = model::canonical_bytes(value);
    let dir = path.parent().unwrap_or(Path::new("."));
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(&[MAGIC, &[VERSION], &BlobHash::of(&body).0, &body].concat())?;
        if durability != Durability::PowerLoss {
            file.persist(path)?;
            return Ok(());
        }
        file.as_file().sync_all()?;
        let file = file.persist(path)?;
        if cfg!(windows) { file.sync_all() } else { sync::name(path) }
    };
    write().map_err(Error::at(path))
}

pub(crate) fn is_current(path: &Path) -> bool {
    fs::read(path).is_ok_and(|bytes| bytes.starts_with(&[MAGIC, &[VERSION]].concat()))
}

/// `None` if there is no such file.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Error> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes.map_err(Error::at(path))?,
    };
    let value = match bytes.strip_prefix(MAGIC) {
        Some([1..=VERSION, rest @ ..]) => rest
            .split_first_chunk()
            .filter(|(checksum, body)| BlobHash::of(body).0 == **checksum)
            .and_then(|(_, body)| cbor4ii::serde::from_slice(body).ok()),
        Some([version, ..]) if *version > VERSION => return Err(Error::Newer(path.to_owned())),
        _ => None,
    };
    value.map(Some).ok_or_else(|| Error::Unreadable(path.to_owned()))
}
