//! The control socket's framing: a version, a length, and that many bytes.

use std::io::{self, ErrorKind, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

const VERSION: u8 = 1;
/// The most that is set aside on the strength of a header alone.
const MAX_RESERVED: u64 = 1 << 30;

pub fn write_bytes(stream: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    let mut header = [VERSION; 9];
    header[1..].copy_from_slice(&(bytes.len() as u64).to_le_bytes());
    stream.write_all(&header)?;
    stream.write_all(bytes)
}

pub fn read_bytes(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let stopped = || io::Error::new(ErrorKind::UnexpectedEof, "it has stopped");
    let mut header = [0; 9];
    stream.read_exact(&mut header).map_err(|_| stopped())?;
    let [VERSION, length @ ..] = header else {
        return Err(io::Error::new(ErrorKind::InvalidData, "it runs another version of brownian; restart it"));
    };
    let length = u64::from_le_bytes(length);
    let mut bytes = Vec::with_capacity(length.min(MAX_RESERVED) as usize);
    if stream.take(length).read_to_end(&mut bytes)? as u64 == length { Ok(bytes) } else { Err(stopped()) }
}

pub fn write(stream: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    write_bytes(stream, &model::canonical_bytes(value))
}

pub fn read<T: DeserializeOwned>(stream: &mut impl Read) -> io::Result<T> {
    cbor4ii::serde::from_slice(&read_bytes(stream)?).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
}
