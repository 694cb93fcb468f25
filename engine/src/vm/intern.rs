//! Long texts, of which the heap has each only once, so that equal texts have equal words.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use hashbrown::HashTable;
use language::value::Digest;

use super::memory::Memory;
use super::object::*;
use super::{Context, MAGIC};
use crate::fault::Outcome;

#[derive(Default)]
pub(super) struct Texts {
    table: HashTable<(Digest, u32)>,
    /// Those that were made since the last collection.
    young: Vec<u32>,
}

#[inline(always)]
fn hash(digest: Digest) -> u64 {
    FixedState::default().hash_one(digest)
}

impl Texts {
    pub fn sweep_young(&mut self, memory: &Memory, is_alive: impl Fn(i64) -> bool) {
        for text in self.young.drain(..).filter(|text| !is_alive((*text).into())) {
            let entry = self.table.find_entry(memory.get(i64::from(text) + TEXT_HASH) as u64, |entry| entry.1 == text);
            entry.ok().expect("a long text is in the table").remove();
        }
    }

    pub fn sweep_all(&mut self, is_alive: impl Fn(i64) -> bool) {
        self.young.clear();
        self.table.retain(|(_, text)| is_alive((*text).into()));
    }
}

/// Where the bytes of a text lie that is to be interned.
#[derive(Clone, Copy)]
enum Source<'a> {
    Host(&'a [u8]),
    Memory(i64, usize),
}

impl<'a> Source<'a> {
    #[inline(always)]
    fn bytes<'m>(self, memory: &'m Memory) -> &'m [u8]
    where
        'a: 'm,
    {
        match self {
            Self::Host(bytes) => bytes,
            Self::Memory(address, len) => memory.slice(address, len),
        }
    }
}

impl Context<'_> {
    /// The word of a text.
    #[inline]
    pub fn text(&mut self, text: &[u8]) -> Outcome<i64> {
        short_text(text).map_or_else(|| self.long_text(text), Ok)
    }

    #[inline(never)]
    fn long_text(&mut self, text: &[u8]) -> Outcome<i64> {
        self.intern(Digest::of(text, &FixedState::default()), Source::Host(text))
    }

    /// The word of some bytes of an ASCII text. Reading may pass their end, since the memory has slack after the heap.
    #[inline(always)]
    pub(super) fn ascii_at(&mut self, address: i64, len: usize) -> Outcome<i64> {
        let window = u128::from_le_bytes(self.memory.slice(address, 16).as_chunks().0[0]);
        let digest = match len {
            ..=SHORT_TEXT => return Ok(window as i64 & !(-1 << (8 * len)) | (len as i64) << 56),
            _ if len <= Digest::WHOLE => Digest::short(window, len),
            _ => Digest::of(self.memory.slice(address, len), &FixedState::default()),
        };
        self.intern(digest, Source::Memory(address, len))
    }

    #[inline(always)]
    fn intern(&mut self, digest: Digest, source: Source) -> Outcome<i64> {
        for (known, text) in self.heap.texts.table.iter_hash(hash(digest)) {
            let word = MAGIC | i64::from(*text);
            if *known == digest
                && (digest.is_whole() || text_bytes(self, word, &mut [0; 8]) == source.bytes(&self.memory))
            {
                return Ok(word);
            }
        }
        self.add_text(digest, source)
    }

    #[inline(never)]
    fn add_text(&mut self, digest: Digest, source: Source) -> Outcome<i64> {
        let text = source.bytes(&self.memory);
        let len = text.len();
        let characters = if text.is_ascii() { len } else { text.iter().filter(|byte| **byte as i8 >= -64).count() };
        let object = self.allocate_block(HEADER as usize + len, false)?;
        self.set(object + SUMMARY, (1 + len as i64 / 8) * summary::WEIGHT);
        self.set(object + LENGTH, characters as i64 | (len as i64) << 32);
        self.set(object + TEXT_HASH, hash(digest) as i64);
        match source {
            Source::Host(bytes) => self.memory.slice_mut(object + HEADER, len).copy_from_slice(bytes),
            Source::Memory(address, _) => self.memory.copy(address, object + HEADER, len),
        }
        let texts = &mut self.heap.texts;
        texts.table.insert_unique(hash(digest), (digest, object as u32), |(digest, _)| hash(*digest));
        texts.young.push(object as u32);
        Ok(object)
    }
}
