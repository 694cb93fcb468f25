//! Getting a blob here: from a copy, through the keeper, or by running the step that made it again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use model::{Blob, BlobHash, BucketId, Meta, PeerId, State};

use super::{Job, blob_of};
use crate::pace::{self, ANSWER, HOLD, RETRY, STALLED};
use crate::world::{Awaited, World};
use crate::{Ask, Entry, FetchOutcome, Hold, Reason, Token};

/// How many blobs of one list are fetched at once.
const WINDOW: usize = 16;
/// How many members that are not known to have a blob are asked in each round.
const GUESSES: usize = 4;
pub const LONGEST_BACKOFF: Duration = pace::seconds(20);

#[derive(Debug, Default)]
pub struct Fetcher {
    wants: BTreeMap<BlobHash, Want>,
    /// When the wants were last gone through for those that have lapsed.
    tidied: Duration,
    /// The inputs of each bucket that is being made again. A full disk would otherwise drop one as the next came.
    ingredients: BTreeMap<(BlobHash, BucketId), Vec<BlobHash>>,
    /// The inputs of checks, for the same reason, each with the time at which a check last asked for it.
    check_inputs: BTreeMap<BlobHash, Duration>,
    /// When the first and the latest round ended in vain, of those since a blob last came.
    famine: Option<(Duration, Duration)>,
    /// Bytes fetched and not yet reported.
    pub fetched: u64,
}

#[derive(Debug, Default)]
struct Want {
    /// When some part of the job last asked for it.
    needed: Duration,
    /// Who is still to be asked in this round, the next one last. None before a round.
    sources: Option<Vec<PeerId>>,
    /// The fetch or request under way, and when to stop waiting for it.
    waiting: Option<(Token, Duration)>,
    /// Whether that is a request for help, which says nothing of whether the blob exists.
    asking: bool,
    /// Whether the keeper, and a helper, have been asked in this round.
    relayed: bool,
    helped: bool,
    /// How far back the lost inputs of its step were last followed.
    deepest: Option<Meta>,
    rounds: u32,
    next_round: Option<Duration>,
    /// The blob did not fit the disk, and is not asked for again until then.
    no_room_until: Option<Duration>,
    /// Since when a fetch has been getting on, and its size with the blob's files.
    fetching: Option<(Duration, u64)>,
}

/// How a want stands.
pub enum Progress {
    Held,
    Coming,
    /// No copy answers, and another member has been asked for help.
    Asked,
    /// No copy answers.
    Missing,
    /// The blob would not fit this member's disk.
    NoRoom,
}

impl Fetcher {
    pub fn is_fetching(&self) -> bool {
        self.wants.values().any(|want| want.waiting.is_some() && !want.asking)
    }

    /// The size of the largest fetch that has been under way for several seconds.
    pub fn long_fetch(&self, now: Duration) -> Option<u64> {
        let under_way = self.wants.values().filter(|want| want.waiting.is_some()).filter_map(|want| want.fetching);
        under_way.filter(|&(since, _)| since + ANSWER <= now).map(|(_, bytes)| bytes).max()
    }

    pub fn has_no_room_for(&self, hash: &BlobHash) -> bool {
        self.wants.get(hash).is_some_and(|want| want.no_room_until.is_some())
    }

    pub fn has_no_room(&self) -> bool {
        self.wants.values().any(|want| want.no_room_until.is_some())
    }

    /// How long to wait before asking again. It grows while nothing comes, since all members may be asking the same
    /// slow uplink, and their requests alone can fill it.
    pub fn backoff(&self, now: Duration) -> Duration {
        let famine = self.famine.filter(|&(_, latest)| now < latest + LONGEST_BACKOFF * 4);
        famine.map_or(Duration::ZERO, |(first, latest)| ((latest - first) / 4).min(LONGEST_BACKOFF))
    }

    fn on_vain_round(&mut self, now: Duration) {
        let first =
            self.famine.filter(|&(_, latest)| now < latest + LONGEST_BACKOFF * 4).map_or(now, |(first, _)| first);
        self.famine = Some((first, now));
    }

    pub fn wanted(&self) -> impl Iterator<Item = BlobHash> {
        self.wants.keys().copied()
    }

    pub fn pinned(&self) -> impl Iterator<Item = BlobHash> {
        self.ingredients.values().flatten().chain(self.check_inputs.keys()).copied()
    }

    pub fn pin_for_check(&mut self, now: Duration, inputs: &[Meta]) {
        self.check_inputs.extend(inputs.iter().map(|meta| (meta.hash, now)));
    }

    pub fn ask_again(&mut self, peer: PeerId) {
        for sources in self.wants.values_mut().filter_map(|want| want.sources.as_mut()) {
            if sources.is_empty() {
                sources.push(peer);
            }
        }
    }

    /// Has a member asked next that says that it has the blob.
    pub fn suggest(&mut self, hash: BlobHash, peer: PeerId) {
        self.wants.entry(hash).or_default().sources.get_or_insert_default().push(peer);
    }

    /// A member that was asked to get a blob for us has answered.
    pub fn on_help(&mut self, world: &mut World, token: Token, from: PeerId, hash: BlobHash, held: bool) {
        let Some(want) = self.wants.get_mut(&hash) else { return };
        want.waiting.take_if(|(awaited, _)| *awaited == token);
        if held {
            want.sources.get_or_insert_default().push(from);
            world.heard_from(&from);
        }
    }
}

impl Job {
    pub fn on_fetched(&mut self, world: &mut World, token: Token, blob: Blob, outcome: FetchOutcome) {
        let want = self.fetcher.wants.get_mut(&blob.hash);
        match (outcome, want) {
            (FetchOutcome::Stored, want) => {
                let bytes = want.and_then(|want| want.fetching).map_or(blob.bytes, |(_, bytes)| bytes);
                self.note_stored(blob.hash, bytes);
            }
            (FetchOutcome::Failed, Some(want)) => drop(want.waiting.take_if(|(awaited, _)| *awaited == token)),
            (FetchOutcome::NoRoom, Some(want)) => {
                (want.waiting, want.no_room_until) = (None, Some(world.after(RETRY * 2)));
                self.room.on_refused(blob.hash);
                self.on_disk_low();
            }
            (_, None) => {}
        }
    }

    /// A blob has come from another machine, with its files of so many bytes in all.
    pub(super) fn note_stored(&mut self, hash: BlobHash, bytes: u64) {
        self.fetcher.fetched = self.fetcher.fetched.saturating_add(bytes);
        self.held.insert(hash);
        self.disk.unflushed = true;
        self.fetcher.wants.remove(&hash);
        self.fetcher.famine = None;
    }

    /// A fetch is waited for as long as it gets on, however slowly.
    pub fn on_fetching(&mut self, world: &mut World, token: Token, blob: Blob, bytes: u64) {
        if let Some(want) = self.fetcher.wants.get_mut(&blob.hash).filter(|want| want.no_room_until.is_none()) {
            (want.waiting, want.asking) = (Some((token, world.after(STALLED))), false);
            want.fetching = Some((want.fetching.map_or(world.now, |(since, _)| since), bytes));
        }
    }

    /// Wants live only while some part of the job keeps asking, or a fetch is under way.
    pub(super) fn drop_unwanted(&mut self, now: Duration) {
        let Fetcher { wants, tidied, .. } = &mut self.fetcher;
        // A checkpoint of a large job wants thousands of blobs, which are too many to go through at each event.
        if now >= *tidied + pace::millis(10) * (wants.len() / 256) as u32 {
            *tidied = now;
            wants.retain(|_, it| now < it.needed + ANSWER || it.waiting.is_some_and(|(_, until)| now < until));
        }
        self.fetcher.check_inputs.retain(|_, asked| now < *asked + ANSWER);
        let is_rebuilding = !self.fetcher.wants.is_empty();
        self.fetcher.ingredients.retain(|(made, _), _| is_rebuilding && !self.held.contains(made));
    }

    /// Works through a list by every means, and drops from it what has come. Returns whether it is empty.
    pub(super) fn obtain_all(&mut self, world: &mut World, missing: &mut Vec<Meta>) -> bool {
        self.work_through(missing, |job, meta| job.obtain(world, meta)).is_none()
    }

    /// Tries the end of a list. Returns None if nothing is left of it, or else whether any of it is coming.
    pub(super) fn work_through(
        &mut self,
        missing: &mut Vec<Meta>,
        mut get: impl FnMut(&mut Self, &Meta) -> Progress,
    ) -> Option<bool> {
        let (mut open, mut coming) = (0, false);
        for place in (0..missing.len()).rev() {
            match get(self, &missing[place]) {
                Progress::Held => drop(missing.remove(place)),
                progress => (open, coming) = (open + 1, coming || matches!(progress, Progress::Coming)),
            }
            if open == WINDOW {
                break;
            }
        }
        (!missing.is_empty()).then_some(coming)
    }

    pub(super) fn obtain_package(&mut self, world: &mut World) -> bool {
        if self.has_package() {
            return true;
        }
        let mut whole = true;
        for blob in self.spec.package.clone() {
            match self.fetch(world, blob, None) {
                Progress::Held => continue,
                Progress::Coming | Progress::Asked | Progress::NoRoom => {}
                Progress::Missing => {
                    self.end_round(world, blob.hash);
                    self.note_lost(world);
                }
            }
            whole = false;
        }
        whole
    }

    /// Gets a bucket by every means, following lost inputs back as far as need be.
    pub(super) fn obtain(&mut self, world: &mut World, meta: &Meta) -> Progress {
        if self.held.contains(&meta.hash) {
            return Progress::Held;
        }
        let (wanted, mut meta) = (meta.hash, meta.clone());
        let mut deepest = self.fetcher.wants.get_mut(&wanted).and_then(|want| want.deepest.take());
        while let Progress::Missing = self.fetch(world, blob_of(&meta), Some(meta.id)) {
            let keeper = self.seal.authority.keeper;
            let want = self.fetcher.wants.entry(meta.hash).or_default();
            let (relayed, rounds) = (std::mem::replace(&mut want.relayed, true), want.rounds);
            want.next_round.take_if(|_| !relayed);
            if !relayed && keeper != world.me && world.is_reachable(&keeper) {
                self.ask_for(world, keeper, &meta, Ask::Hold(hold(meta.id, Reason::Relay)));
                break;
            }
            if let Some(input) =
                deepest.take().filter(|input| !self.held.contains(&input.hash) && self.meta(input.id).is_some())
            {
                meta = input;
                continue;
            }
            if self.spec.options.needs.is_native() && self.strike_lost(world, &meta, rounds) {
                return Progress::Missing;
            }
            let recipe =
                self.ledger.entry_of(meta.id.step).and_then(|entry| Some((entry.clone(), self.ingredients(entry)?)));
            match recipe {
                Some((entry, ingredients)) if self.threads(world) > 0 || self.lends_thread_for_checks(world) => {
                    let hashes = ingredients.iter().map(|input| input.hash).collect();
                    self.fetcher.ingredients.insert((meta.hash, meta.id), hashes);
                    match ingredients.into_iter().find(|input| !self.held.contains(&input.hash)) {
                        Some(input) => meta = input,
                        None => {
                            if self.obtain_package(world) {
                                self.replay(&entry);
                            }
                            break;
                        }
                    }
                }
                recipe => {
                    self.seek_help(world, &meta, recipe.is_some(), rounds);
                    return Progress::Missing;
                }
            }
        }
        self.fetcher.wants.entry(wanted).or_default().deepest = Some(meta);
        Progress::Coming
    }

    /// A native step would give other bytes if it were run again. So when a live bucket of one is lost, the step is
    /// struck with all that was built on it, and taken anew. Returns false if the ledger can no longer be rewritten so.
    fn strike_lost(&mut self, world: &mut World, meta: &Meta, rounds: u32) -> bool {
        let step = self.ledger.entry_of(meta.id.step).filter(|entry| entry.report().is_some()).cloned();
        let Some(step) = step.filter(|_| !self.seal.authority.last) else { return false };
        self.end_round(world, meta.hash);
        if rounds > 0 && self.ledger.view().get(meta.id).is_some() && !self.has_judged(meta.id.step) {
            self.judge(world, &step, false, false);
        }
        true
    }

    /// Asks a worker to make the bucket again or, where nothing says how, tells the submitter.
    fn seek_help(&mut self, world: &mut World, meta: &Meta, has_recipe: bool, rounds: u32) {
        self.end_round(world, meta.hash);
        if std::mem::replace(&mut self.fetcher.wants.entry(meta.hash).or_default().helped, true) {
            return;
        }
        if has_recipe {
            let mut workers: Vec<_> =
                self.companions(world).filter(|(_, seat)| seat.threads > 0).map(|(peer, _)| peer).collect();
            if workers.is_empty() {
                workers.extend(world.up.iter().filter(|peer| world.is_reachable(peer) && world.is_trusted(peer)));
            }
            // One helper gets several rounds, since a long chain of steps outlasts a request.
            let turn = usize::from(meta.hash.0[0]) + rounds as usize / 4;
            if let Some(&helper) = workers.get(turn % workers.len().max(1)) {
                self.announce(world, helper);
                self.ask_for(world, helper, meta, Ask::Hold(hold(meta.id, Reason::Rebuild)));
            }
        } else if self.spec.submitter == world.me {
            self.note_lost(world);
        } else if world.is_reachable(&self.spec.submitter) {
            self.ask_for(world, self.spec.submitter, meta, Ask::Lost { run: self.run(), bucket: meta.id });
        }
    }

    /// The shared bucket that a step read, then its inputs. None if any is forgotten, or if running the
    /// step again would not give the same receipt: it is an injection, it is native, or an older engine took it.
    pub(super) fn ingredients(&self, entry: &Arc<Entry>) -> Option<Vec<Meta>> {
        let is_repeatable = |report: &&crate::Report| {
            report.receipt.engine == self.ledger.projection().engine && !self.spec.options.needs.is_native()
        };
        let report = entry.report().filter(is_repeatable)?;
        let as_seen = |bucket: BucketId| {
            let meta = self.meta(bucket)?;
            let moved = report
                .moved
                .iter()
                .find(|moved| (moved.id, moved.hash, moved.bytes) == (meta.id, meta.hash, meta.bytes));
            Some(moved.cloned().or_else(|| self.as_made(bucket)).unwrap_or(meta))
        };
        let step = &report.receipt.step;
        let partners = step.plan.read.iter().map(|partner| self.ledger.partner(partner, step.version));
        [step.shared].into_iter().chain(step.spent.iter().copied()).map(as_seen).chain(partners).collect()
    }

    /// A bucket as its maker described it, while its receipt is at hand.
    pub(super) fn as_made(&self, bucket: BucketId) -> Option<Meta> {
        match self.ledger.entry_of(bucket.step).and_then(|entry| entry.receipt()) {
            Some((_, receipt)) => State::meta_made_by(bucket, receipt),
            None => State::first_meta(&self.spec, bucket.index).filter(|_| bucket.is_first()),
        }
    }

    pub(super) fn meta(&self, bucket: BucketId) -> Option<Meta> {
        self.ledger.meta(bucket).or_else(|| self.as_made(bucket))
    }

    /// Gets a bucket from a copy, if one answers.
    pub(super) fn fetch_copy(&mut self, world: &mut World, meta: &Meta) -> Progress {
        let progress = self.fetch(world, blob_of(meta), Some(meta.id));
        // A round that is making the bucket again is left to go on.
        if matches!(progress, Progress::Missing) && self.fetcher.wants.get(&meta.hash).is_some_and(|want| !want.relayed)
        {
            self.end_round(world, meta.hash);
        }
        progress
    }

    /// Asks each member that may have a blob, in turn.
    fn fetch(&mut self, world: &mut World, blob: Blob, bucket: Option<BucketId>) -> Progress {
        if self.held.contains(&blob.hash) {
            return Progress::Held;
        }
        let mut want = self.fetcher.wants.remove(&blob.hash).unwrap_or_default();
        want.needed = world.now;
        if let Some(until) = want.no_room_until {
            if !world.due(until) {
                self.fetcher.wants.insert(blob.hash, want);
                return Progress::NoRoom;
            }
            want = Want { needed: world.now, ..Want::default() };
        }
        want.waiting.take_if(|(_, until)| world.due(*until));
        let idle = want.waiting.is_none() && want.sources.as_ref().is_none_or(Vec::is_empty);
        if idle && want.next_round.is_some_and(|time| world.due(time)) {
            want = Want { needed: world.now, rounds: want.rounds + 1, ..Want::default() };
        }
        let sources = want.sources.get_or_insert_with(|| self.sources(world, bucket, want.rounds > 0));
        while want.waiting.is_none() {
            let Some(peer) = sources.pop() else { break };
            if world.is_reachable(&peer) {
                want.asking = false;
                want.waiting = Some((
                    world.fetch(self.id, blob, peer, Awaited::Fetch(blob)),
                    world.after(pace::fetch_timeout(blob.bytes)),
                ));
            }
        }
        let progress = match want.waiting {
            Some(_) if want.asking => Progress::Asked,
            Some(_) => Progress::Coming,
            None => Progress::Missing,
        };
        self.fetcher.wants.insert(blob.hash, want);
        progress
    }

    /// Who may have a bucket or a part of the package, the likeliest last.
    fn sources(&self, world: &mut World, bucket: Option<BucketId>, guess: bool) -> Vec<PeerId> {
        let projection = self.ledger.projection();
        let mut sources = bucket.map_or(&[][..], |bucket| self.ledger.places(bucket)).to_vec();
        let guesses = |world: &mut World| {
            let others: Vec<_> = self.companions(world).map(|(peer, _)| peer).collect();
            world.rng.choose_multiple(others, GUESSES)
        };
        let popular =
            bucket.is_none_or(|id| projection.state.get(id).is_some_and(|meta| meta.role == model::Role::Shared));
        sources.push(self.spec.submitter);
        if bucket.is_none_or(|bucket| bucket.is_first()) {
            sources.extend(&projection.package_places);
        }
        if guess || popular {
            sources.push(self.seal.authority.keeper);
            sources.extend(guesses(world));
        }
        let mut distinct = Vec::new();
        for peer in sources {
            if peer != world.me && !distinct.contains(&peer) {
                distinct.push(peer);
            }
        }
        distinct.reverse();
        distinct
    }

    fn ask_for(&mut self, world: &mut World, peer: PeerId, meta: &Meta, ask: Ask) {
        let token = world.ask(self.id, peer, ask, Awaited::Help(meta.id, meta.hash));
        let want = self.fetcher.wants.entry(meta.hash).or_default();
        (want.waiting, want.asking) = (Some((token, world.after(HOLD + RETRY))), true);
    }

    /// Every source has been tried. They will be again, after a wait that grows.
    pub(super) fn end_round(&mut self, world: &mut World, hash: BlobHash) {
        self.fetcher.on_vain_round(world.now);
        let backoff = self.fetcher.backoff(world.now);
        let want = self.fetcher.wants.entry(hash).or_default();
        want.next_round.get_or_insert_with(|| world.after(backoff.max(RETRY * (1 + want.rounds.min(5)))));
    }
}

fn hold(bucket: BucketId, reason: Reason) -> Hold {
    Hold { buckets: vec![bucket], package: false, reason }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pace::seconds;

    #[test]
    fn the_backoff_grows_while_nothing_comes_and_is_forgotten_after_a_quiet_time() {
        let mut fetcher = Fetcher::default();
        let mut after_round_at = |time| {
            fetcher.on_vain_round(seconds(time));
            fetcher.backoff(seconds(time)).as_secs()
        };
        assert_eq!([0, 8, 60, 120, 180, 900].map(&mut after_round_at), [0, 2, 15, 20, 20, 0]);
    }
}
