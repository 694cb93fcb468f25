//! The submitter's part: placing copies of its results, replacing those that are lost, and withdrawing them.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use libp2p::kad::KBucketKey;
use model::trust::Rights;
use model::{JobId, PeerId};
use storage::Durability;
use tracing::warn;

use super::record::Revision;
use super::{ANY_ANSWER, Agent, Answer, Ask, COPIES, KEPT_FOR, Parcel, QUICK_ANSWER, Record, all_jobs};
use crate::control::JobResult;
use crate::daemon::network::swarm_id;
use crate::daemon::{Host, unix_time};

/// A sweep's command forgets its job as soon as the rows are in their folder, and then no copy is needed.
const SWEEP_DELAY: Duration = Duration::from_secs(30);
/// Members that come up together cost one review.
const AFTER_ARRIVAL: Duration = Duration::from_secs(1);
/// A member that is only restarting has not lost its copies.
const AFTER_DEPARTURE: Duration = Duration::from_secs(600);
const BETWEEN_REVIEWS: Duration = Duration::from_secs(3600);
/// However often members come and go, reviews take at most one part in so many of the time.
const REVIEW_SHARE: u32 = 20;

#[derive(Default)]
pub struct Publisher {
    /// Results to place, each with the time for that.
    waiting: HashMap<JobId, Instant>,
    /// When to compare what members hold with what they should. `None` until the first review.
    review_at: Option<Instant>,
    rests_until: Option<Instant>,
    is_running: bool,
}

/// The members in the order of Kademlia's distance from the job's id.
fn nearest(job: JobId, mut members: Vec<PeerId>) -> Vec<PeerId> {
    let key = KBucketKey::new(storage::result_key(job));
    members.sort_by_cached_key(|member| swarm_id(member).map(|id| key.distance(&KBucketKey::from(id))));
    members
}

impl Host {
    pub(in crate::daemon) fn publish_result(&mut self, result: &JobResult) {
        if result.status.state.has_ended() && !self.network.keepers_up().is_empty() {
            let delay = if result.spec.options.stream { SWEEP_DELAY } else { Duration::ZERO };
            self.copies.publisher.waiting.insert(result.status.id, Instant::now() + delay);
        }
    }

    /// A member that comes may have room for copies, or have slept through a withdrawal. One that goes takes its copies.
    pub(in crate::daemon) fn review_copies_after(&mut self, peer: PeerId, is_up: bool) {
        if self.is_trusted_to(&peer, Rights::KEEP) {
            let due = Instant::now() + if is_up { AFTER_ARRIVAL } else { AFTER_DEPARTURE };
            self.copies.publisher.review_at = self.copies.publisher.review_at.map(|sooner| sooner.min(due));
        }
    }

    /// Called about once a second.
    pub(in crate::daemon) fn tend_copies(&mut self) {
        self.answer_slow_offer();
        let (now, publisher) = (Instant::now(), &mut self.copies.publisher);
        // A throw-away grid outlives no disk.
        if publisher.is_running || self.home.durability == Durability::None {
            return;
        }
        let is_review_due = publisher.review_at.max(publisher.rests_until).is_none_or(|due| due <= now);
        let due: Vec<_> = publisher.waiting.extract_if(|_, due| *due <= now).map(|(job, _)| job).collect();
        if due.is_empty() && !is_review_due {
            return;
        }
        publisher.is_running = true;
        if is_review_due {
            publisher.review_at = Some(now + BETWEEN_REVIEWS);
        }
        let agent = self.copy_agent();
        let work = move || {
            let short = if is_review_due { agent.review() } else { Vec::new() };
            let rest = now.elapsed() * REVIEW_SHARE;
            let unplaced: Vec<_> =
                due.into_iter().chain(short).filter(|&job| agent.place(job) == Some(false)).collect();
            (unplaced, is_review_due.then(|| Instant::now() + rest))
        };
        self.handle.offload(work, |host, (unplaced, rests_until)| {
            let publisher = &mut host.copies.publisher;
            (publisher.is_running, publisher.rests_until) = (false, rests_until.or(publisher.rests_until));
            publisher.waiting.extend(unplaced.into_iter().map(|job| (job, Instant::now())));
        });
    }

    /// This node's results, but for those that wait to be placed.
    fn results_to_review(&self) -> Vec<(JobId, Revision)> {
        let archived = self.shelf.0.iter().filter_map(|(job, listing)| Some((*job, listing.archived?)));
        let ended =
            archived.filter(|(job, (state, _))| state.has_ended() && !self.copies.publisher.waiting.contains_key(job));
        ended.map(|(job, (state, steps))| (job, Revision::of(state, steps))).collect()
    }

    /// Whether another member may have a copy of one of this node's results.
    pub(in crate::daemon) fn may_be_copied(&self, job: JobId) -> bool {
        self.shelf.archived(job).is_some_and(|(state, _)| state.has_ended()) && !self.network.keepers().is_empty()
    }
}

impl Agent {
    /// `None` if the time for which the grid keeps the result has passed.
    fn expiry(&self, job: JobId) -> Option<u64> {
        let ended = self.store.archived_at(job).unwrap_or_else(SystemTime::now);
        Some((ended + KEPT_FOR).duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs()).filter(|end| *end > unix_time())
    }

    pub(super) fn pack(&self, result: &JobResult) -> Option<Parcel> {
        Parcel::pack(result, &self.store, &self.home.key, self.expiry(result.status.id)?)
    }

    /// Offers a result to the nearest members until enough have it. False if one of them has yet to say.
    fn place(&self, job: JobId) -> Option<bool> {
        let keepers = Some(self.keepers_up()).filter(|keepers| !keepers.is_empty())?;
        let result = self.store.archived::<JobResult>(job).filter(|result| result.status.state.has_ended())?;
        let record = self.pack(&result)?.record;
        let (mut keepers, mut wanted, mut is_settled) = (nearest(job, keepers).into_iter(), COPIES, true);
        loop {
            let offers: Vec<_> = keepers.by_ref().take(wanted).map(|peer| (peer, Ask::Keep(record.clone()))).collect();
            if offers.is_empty() {
                return Some(is_settled);
            }
            for (_, answer) in self.survey(offers, ANY_ANSWER) {
                wanted -= usize::from(matches!(answer, Answer::Kept | Answer::Busy));
                is_settled &= !matches!(answer, Answer::Busy);
            }
        }
    }

    /// Deletes what has expired here, repeats the withdrawals that members have missed, and returns the results that
    /// have too few copies on the members that are up.
    fn review(&self) -> Vec<JobId> {
        let mut withdrawals = HashMap::new();
        for job in self.store.copied_jobs() {
            match self.own_record(job) {
                Some(record) if record.submitter == self.me() => _ = withdrawals.insert(job, record),
                Some(_) => {}
                None => self.store.drop_copy(job),
            }
        }
        let mut results = self.handle.ask(|host| Ok(host.results_to_review())).unwrap_or_default();
        let keepers = self.keepers_up().len();
        if keepers == 0 || (results.is_empty() && withdrawals.is_empty()) {
            return Vec::new();
        }
        let mut held = HashMap::<_, Vec<_>>::new();
        for (holder, record) in self.catalogue(all_jobs(), true, ANY_ANSWER) {
            held.entry(record.job).or_default().push(record.revision);
            if let Some(withdrawal) = withdrawals.get(&record.job).filter(|_| !record.is_withdrawal()) {
                self.ask(holder, Ask::Keep(withdrawal.clone()));
            }
        }
        results.retain(|(job, revision)| {
            let copies = held.get(job).into_iter().flatten().filter(|held| *held >= revision).count();
            copies < COPIES.min(keepers) && self.expiry(*job).is_some()
        });
        results.into_iter().map(|(job, _)| job).collect()
    }

    /// Has the members that are up delete their copies. The others do so when this node next meets them.
    pub fn withdraw(&self, job: JobId) {
        let record = Record::withdrawal(job, &self.home.key);
        if let Err(error) = self.store.withdraw_copy(job, record.encode()) {
            warn!("members that are away will keep job {job:.12} until it expires: {error}");
        }
        self.survey(self.keepers_up().into_iter().map(|peer| (peer, Ask::Keep(record.clone()))), QUICK_ANSWER);
    }
}
