//! Living within a small disk: a worker lodges its buckets with the submitter, drops them, and keeps its steps small.

use std::collections::BTreeSet;
use std::time::Duration;

use model::{BlobHash, BucketId, Meta, Receipt, Role};

use super::Job;
use crate::pace::{RETRY, seconds};
use crate::world::{Awaited, World};
use crate::{Ask, Hold, Obstacle, Reason, Response, Token};

/// One request names at most this many buckets, or this many bytes, so that room comes back little by little.
const BATCH: usize = 64;
const BATCH_BYTES: u64 = 64 << 20;
/// A step should add no more than this to the disk, nor more than a quarter of the `disk` setting.
const STEP_BYTES: u64 = 256 << 20;
/// How often a submitter whose own disk is full is asked again.
const FULL_SUBMITTER_WAIT: Duration = seconds(60);

/// Whether a host should say [`Event::DiskLow`](crate::Event::DiskLow), with so many bytes free of its `disk` setting.
/// It does so while a few steps' outputs still fit, since making room takes time.
pub fn is_disk_low(free: u64, disk: u64) -> bool {
    free < (disk / 2).min(STEP_BYTES * 4)
}

#[derive(Debug, Default)]
pub struct Room {
    /// The disk has run low during this job, so the member takes no copy that it can do without.
    pub is_tight: bool,
    /// The disk has just run low, and the buckets to drop have not been chosen yet.
    pressed: bool,
    to_lodge: BTreeSet<BucketId>,
    /// The blobs that the submitter has on disk, and that the next sweep may drop.
    pub lodged: BTreeSet<BlobHash>,
    asking: Option<Token>,
    asked_at: Option<Duration>,
    /// The most reactions in a step, where they are known to fill the disk.
    pub stride: Option<u64>,
    /// The blobs that were not fetched for lack of room.
    refused: BTreeSet<BlobHash>,
}

impl Room {
    pub fn press(&mut self) {
        (self.is_tight, self.pressed) = (true, true);
    }

    pub fn on_refused(&mut self, blob: BlobHash) {
        self.refused.insert(blob);
    }

    /// Room has been made, or the `disk` setting has changed.
    pub fn reconsider(&mut self, setting_changed: bool) {
        self.asked_at = None;
        if setting_changed {
            self.is_tight = false;
            self.refused.clear();
        }
    }

    /// Sets the stride by what the reactions of a step added to the disk.
    pub fn measure(&mut self, spent: &[Meta], receipt: &Receipt, disk: Option<u64>) {
        let before = spent.iter().fold(0u64, |sum, meta| sum.saturating_add(meta.size()));
        let after = receipt.made.iter().fold(0u64, |sum, made| sum.saturating_add(made.description.size()));
        let allowed = disk.map_or(STEP_BYTES, |disk| STEP_BYTES.min(disk / 4));
        let stride = (u128::from(allowed) * u128::from(receipt.tally.reactions()))
            .checked_div(after.saturating_sub(before).into())
            .map(|stride| u64::try_from(stride).unwrap_or(u64::MAX).max(1));
        // A step with no reaction says nothing about their products. After a step that did not fit, the stride grows
        // by degrees, or the same step would fail again and again.
        if receipt.tally.reactions() > 0 {
            self.stride = stride.into_iter().chain(self.stride.map(|last| last.saturating_mul(8))).min();
        }
    }
}

impl Job {
    /// Has the submitter take copies of the buckets that were here when the disk ran low.
    pub(super) fn make_room(&mut self, world: &mut World) {
        let (view, submitter) = (self.ledger.view(), self.spec.submitter);
        let pressed = std::mem::take(&mut self.room.pressed);
        if submitter == world.me {
            return;
        }
        if pressed {
            let here = view.live().filter(|meta| meta.role != Role::Shared && self.held.contains(&meta.hash));
            self.room.to_lodge.extend(here.map(|meta| meta.id));
        }
        self.room.to_lodge.retain(|&id| view.get(id).is_some_and(|meta| self.held.contains(&meta.hash)));
        if self.room.to_lodge.is_empty() || self.room.asking.is_some() || !world.is_reachable(&submitter) {
            return;
        }
        let is_full = matches!(self.ledger.projection().obstacles.get(&submitter), Some(Obstacle::DiskFull(_)));
        let wait = if is_full { FULL_SUBMITTER_WAIT } else { RETRY };
        if self.room.asked_at.is_some_and(|at| !world.due(at + wait)) {
            return;
        }
        // Inert buckets go first, since the free ones may be this member's next step.
        let mut metas: Vec<_> = self.room.to_lodge.iter().filter_map(|&id| view.get(id)).collect();
        metas.sort_by_key(|meta| (!meta.id.is_first(), meta.role == Role::Free));
        let mut bytes = 0u64;
        let fits = |meta: &&Meta| {
            let is_first = bytes == 0;
            bytes = bytes.saturating_add(meta.size());
            is_first || bytes <= BATCH_BYTES
        };
        let buckets = metas.into_iter().take(BATCH).take_while(fits).map(|meta| meta.id).collect();
        let hold = Hold { buckets, package: false, reason: Reason::Keep };
        self.room.asking = Some(world.ask(self.id, submitter, Ask::Hold(hold), Awaited::Lodging));
    }

    pub(super) fn on_lodged(&mut self, world: &World, token: Token, response: Option<Response>) {
        self.room.asking.take_if(|asking| *asking == token);
        let held = if let Some(Response::Held(held)) = response { held } else { Vec::new() };
        self.room.asked_at = held.is_empty().then_some(world.now);
        for bucket in held {
            if self.room.to_lodge.remove(&bucket) {
                self.room.lodged.extend(self.ledger.view().get(bucket).map(|meta| meta.hash));
                self.disk.sweep_now();
            }
        }
    }

    /// Whether a live bucket that this member wanted has found no room here.
    pub(super) fn lacks_room(&self) -> bool {
        let refused = |meta: &Meta| self.room.refused.contains(&meta.hash) && !self.held.contains(&meta.hash);
        !self.room.refused.is_empty() && self.ledger.view().live().any(refused)
    }
}
