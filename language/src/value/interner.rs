//! Numbers texts in order of arrival, each distinct one once.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::Text;

const SHORT: usize = Digest::WHOLE;
/// Stands where a short text has its length.
const LONG: u32 = u32::MAX;

/// A short text whole, then its length, which spares a look at the text itself. Of a long one, the hash.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C, packed(4))]
pub struct Digest(u64, u32);

impl Digest {
    /// The most bytes that it holds whole.
    pub const WHOLE: usize = 11;

    /// Of the first `len` of these bytes.
    #[inline(always)]
    pub fn short(bytes: u128, len: usize) -> Self {
        let bytes = bytes & !(u128::MAX << (8 * len));
        Self(bytes as u64, (bytes >> 64) as u32 | (len as u32) << 24)
    }

    #[inline]
    pub fn of(text: &[u8], hasher: &impl BuildHasher) -> Self {
        let len = text.len();
        // The two ends overlap, and agree where they do.
        let ends = |head: u64, tail: u64, width: usize| u128::from(head) | u128::from(tail) << (8 * (len - width));
        let bytes = match (text.first_chunk().zip(text.last_chunk()), text.first_chunk().zip(text.last_chunk())) {
            _ if len > SHORT => return Self(hasher.hash_one(text), LONG),
            (Some((head, tail)), _) => ends(u64::from_le_bytes(*head), u64::from_le_bytes(*tail), 8),
            (_, Some((head, tail))) => ends(u32::from_le_bytes(*head).into(), u32::from_le_bytes(*tail).into(), 4),
            _ => text.iter().rfold(0, |word, byte| word << 8 | u128::from(*byte)),
        };
        Self::short(bytes, len)
    }

    #[inline]
    pub fn is_whole(self) -> bool {
        self.1 != LONG
    }
}

#[derive(Default)]
pub struct Interner {
    texts: Vec<Text>,
    numbers: HashTable<(Digest, u32)>,
    hasher: RandomState,
    bytes: usize,
}

/// What a text costs beyond its characters.
const TEXT_BYTES: usize = 96;

impl Interner {
    fn find(&self, digest: Digest, text: &[u8]) -> Option<u32> {
        let same = |(known, number): &(Digest, u32)| {
            *known == digest && (digest.is_whole() || self.text(*number).as_bytes() == text)
        };
        self.numbers.find(self.hasher.hash_one(digest), same).map(|(_, number)| *number)
    }

    #[inline(never)]
    fn insert(&mut self, digest: Digest, text: Text) -> u32 {
        let (number, hasher) = (self.add_unlisted(text), &self.hasher);
        self.numbers.insert_unique(hasher.hash_one(digest), (digest, number), |(known, _)| hasher.hash_one(known));
        number
    }

    /// Numbers a text without looking for it, and without letting it be found.
    pub fn add_unlisted(&mut self, text: Text) -> u32 {
        self.bytes += TEXT_BYTES + text.len();
        self.texts.push(text);
        self.texts.len() as u32 - 1
    }

    /// The number of some bytes of a text. They are copied only if they are new.
    #[inline(always)]
    pub fn number_of_part(&mut self, whole: &str, part: Range<usize>) -> u32 {
        // One wide read has no branch on the length to mispredict.
        if let Some(bytes) = whole.as_bytes()[part.start..].first_chunk().filter(|_| part.len() <= SHORT) {
            let digest = Digest::short(u128::from_le_bytes(*bytes), part.len());
            if let Some((_, number)) = self.numbers.find(self.hasher.hash_one(digest), |(known, _)| *known == digest) {
                return *number;
            }
        }
        self.number_of_copy(&whole[part])
    }

    #[inline(never)]
    fn number_of_copy(&mut self, text: &str) -> u32 {
        let digest = Digest::of(text.as_bytes(), &self.hasher);
        self.find(digest, text.as_bytes()).unwrap_or_else(|| self.insert(digest, Text::new(text)))
    }

    #[inline]
    pub fn text(&self, number: u32) -> &Text {
        &self.texts[number as usize]
    }

    /// Every number is below this.
    #[inline]
    pub fn extent(&self) -> usize {
        self.texts.len()
    }

    /// An estimate of the memory held.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// In the order of their numbers.
    pub fn into_texts(self) -> impl Iterator<Item = Text> {
        self.texts.into_iter()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn a_text_has_one_number_however_it_arrives() {
        let mut random = fastrand::Rng::with_seed(1);
        let whole: String = (0..400).map(|_| ['a', 'a', 'a', '\0', 'b'][random.usize(..5)]).collect();
        let (mut interner, mut expected) = (Interner::default(), HashMap::new());
        for _ in 0..5000 {
            let start = random.usize(..whole.len());
            let part = start..whole.len().min(start + random.usize(..20));
            let (text, next) = (&whole[part.clone()], expected.len() as u32);
            let number =
                if random.bool() { interner.number_of_part(&whole, part) } else { interner.number_of_copy(text) };
            assert_eq!((number, &**interner.text(number)), (*expected.entry(text).or_insert(next), text));
        }
    }
}
