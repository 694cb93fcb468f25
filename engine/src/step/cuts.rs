//! The ways to cut a batch into pieces.

use std::ops::Range;

use bytes::Bytes;
use model::SlotId;

use crate::Batch;
use crate::analysis::Analysis;

pub(super) const MOST_PIECES: usize = 4096;
/// In bytes, so that a few of them fit the smallest machine.
const LARGEST_BUCKET: usize = 4 << 20;

/// A batch with its bytes or, if those are too many, the pieces that `cut` makes when told how many there should be.
/// It makes none of a batch that must stay whole. A stored file counts with its size.
pub(crate) fn encode_or_cut(batch: &Batch, cut: impl FnOnce(usize) -> Vec<Batch>) -> Vec<(Batch, Bytes)> {
    let bytes = batch.encode();
    let stored = model::attached_files(&bytes).iter().fold(0, |sum, file| file.size.saturating_add(sum));
    let for_files = stored.div_ceil(LARGEST_BUCKET as u64).min(MOST_PIECES as u64) as usize;
    let count = (bytes.len().div_ceil(LARGEST_BUCKET) + for_files.saturating_sub(1)).min(batch.len());
    let mut pieces = if count > 1 { cut(count) } else { Vec::new() };
    pieces.retain(|piece| !piece.is_empty());
    if pieces.len() <= 1 {
        return vec![(batch.clone(), bytes.into())];
    }
    drop(bytes);
    let encoded = |piece: Batch| {
        let bytes = piece.encode().into();
        (piece, bytes)
    };
    pieces.into_iter().map(encoded).collect()
}

/// Neighbours stay together, which keeps value ranges narrow.
pub(crate) fn in_runs(batch: &Batch, count: usize) -> Vec<Batch> {
    let length = batch.len();
    if count > 1 && batch.has_files() {
        return batch.scatter(count, &places_by_file_size(batch, count));
    }
    batch.scatter(count, &(0..length).map(|row| (row * count / length) as u32).collect::<Vec<_>>())
}

/// Places for runs of rows with about equally many bytes of stored files, so that a large file travels alone.
fn places_by_file_size(batch: &Batch, count: usize) -> Vec<u32> {
    let size = |row: language::Value| {
        let mut size = 1;
        row.for_each_file(&mut |file| size += u128::from(file.size));
        size
    };
    let sizes: Vec<_> = batch.iter().map(size).collect();
    let (total, mut before) = (sizes.iter().sum::<u128>(), 0);
    let place_of_middle = |size: &u128| {
        before += size;
        ((before - size.div_ceil(2)) * count as u128 / total) as u32
    };
    sizes.iter().map(place_of_middle).collect()
}

/// At least `count` pieces whose ranges of keys do not overlap, where all keys agree in their top `common_bits`.
pub(super) fn by_key(
    analysis: &Analysis,
    batch: &Batch,
    slots: &[SlotId],
    common_bits: u32,
    count: usize,
) -> Vec<Batch> {
    let (bits, mut places) = (count.min(MOST_PIECES).next_power_of_two().ilog2(), vec![0; batch.len()]);
    deal_by_key(analysis, batch, slots, common_bits..common_bits + bits, 0, &mut places);
    batch.scatter(1 << bits, &places)
}

/// Sends each row that fills one of the slots to the place `first` + these bits of its key, counted from the top.
pub(super) fn deal_by_key(
    analysis: &Analysis,
    batch: &Batch,
    slots: &[SlotId],
    bits: Range<u32>,
    first: u32,
    places: &mut [u32],
) {
    for (_, &slot) in slots.iter().enumerate().filter(|(place, slot)| !slots[..*place].contains(slot)) {
        let rows = analysis.rows(batch, slot);
        let keys = if bits.is_empty() { vec![0; rows.len()] } else { analysis.keys(batch, slot) };
        for ((place, key), _) in places.iter_mut().zip(keys).zip(rows).filter(|(_, fills)| *fills) {
            *place = first + (u64::from(key << bits.start) >> (32 - bits.len())) as u32;
        }
    }
}
