//! One call from a kernel: its arguments, its memory, and how it can fail.

use wasmtime::Val;

use super::World;
use crate::account::Stop;

/// With WASI's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Errno {
    BadDescriptor = 8,
    Exists = 20,
    BadAddress = 21,
    NotUtf8 = 25,
    Invalid = 28,
    IsDirectory = 31,
    TooManyOpen = 33,
    NameTooLong = 37,
    NotFound = 44,
    NotDirectory = 54,
    NotEmpty = 55,
    Unsupported = 58,
    NotSeekable = 70,
}

pub(super) enum Fault {
    /// The kernel is told, and goes on.
    Errno(Errno),
    Stop(Stop),
}

impl From<Errno> for Fault {
    fn from(errno: Errno) -> Self {
        Fault::Errno(errno)
    }
}

impl From<Stop> for Fault {
    fn from(stop: Stop) -> Self {
        Fault::Stop(stop)
    }
}

pub(super) type Outcome<T = ()> = Result<T, Fault>;

pub(super) struct Memory<'a>(pub &'a mut [u8]);

impl Memory<'_> {
    pub fn at(&mut self, address: usize, length: usize) -> Outcome<&mut [u8]> {
        Ok(self.0.get_mut(address..).and_then(|rest| rest.get_mut(..length)).ok_or(Errno::BadAddress)?)
    }

    pub fn put(&mut self, address: usize, bytes: &[u8]) -> Outcome {
        self.at(address, bytes.len()).map(|place| place.copy_from_slice(bytes))
    }

    /// A little-endian number of `width` bytes.
    pub fn number(&mut self, address: usize, width: usize) -> Outcome<u64> {
        Ok(self.at(address, width)?.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }
}

pub(super) struct Call<'a> {
    pub memory: Memory<'a>,
    pub arguments: &'a [Val],
    pub world: &'a mut World,
    /// The bytes that the call has handled, which count as work.
    pub moved: u64,
}

impl Call<'_> {
    /// An argument of 32 bits.
    pub fn word(&self, position: usize) -> usize {
        self.arguments[position].unwrap_i32() as u32 as usize
    }

    /// An argument of 64 bits.
    pub fn long(&self, position: usize) -> u64 {
        self.arguments[position].unwrap_i64() as u64
    }

    /// Writes to the address in the argument at `position`.
    pub fn answer(&mut self, position: usize, bytes: &[u8]) -> Outcome {
        self.moved += bytes.len() as u64;
        self.memory.put(self.word(position), bytes)
    }

    pub fn answer_count(&mut self, position: usize, count: usize) -> Outcome {
        self.answer(position, &(count as u32).to_le_bytes())
    }

    /// Writes a record whose fields each fill eight bytes.
    pub fn answer_record(&mut self, position: usize, fields: &[u64]) -> Outcome {
        self.answer(position, &record(fields))
    }
}

pub(super) fn record(fields: &[u64]) -> Vec<u8> {
    fields.iter().flat_map(|field| field.to_le_bytes()).collect()
}
