//! The granting side: who contends for each bucket, who has it, and until when.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use model::{BucketId, PeerId};

use super::{Ask, AttemptId, Refusal, Request, Settings, Verdict};

/// Past this many attempts of one peer, ended ones are not remembered. That costs at most a hold that must expire.
const MAX_REMEMBERED: usize = 4096;

/// What the holder's own view and store say about a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// There is a copy here, and no receipt in the view spends it.
    Live,
    /// It is live, but a member other than the asker is running a step on it, perhaps without a lease.
    InUse,
    /// A receipt in the view spends it.
    Spent,
    /// There is no copy here.
    Absent,
}

type Claimant = (PeerId, AttemptId);

/// One attempt's dealings with this holder.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Claim {
    stage: Stage,
    steps: u64,
    buckets: BTreeSet<BucketId>,
    expires: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Stage {
    Open,
    /// Keeps its buckets, as `Removed`, while the receipt is on its way.
    Reacted,
    /// Holds nothing. It is remembered so that a request which its `GiveUp` overtook takes no new hold.
    Ended,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Account {
    claims: BTreeMap<AttemptId, Claim>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Contest {
    /// In the total order that all holders share: fewest steps, then lowest peer id.
    queries: BTreeSet<(u64, Claimant)>,
    owner: Option<Claimant>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Holder {
    me: PeerId,
    settings: Settings,
    accounts: BTreeMap<PeerId, Account>,
    contests: BTreeMap<BucketId, Contest>,
    expiries: BTreeSet<(Duration, Claimant)>,
}

impl Holder {
    pub fn new(me: PeerId, settings: &Settings) -> Self {
        Self {
            me,
            settings: *settings,
            accounts: BTreeMap::new(),
            contests: BTreeMap::new(),
            expiries: BTreeSet::new(),
        }
    }

    pub fn serve(
        &mut self,
        now: Duration,
        from: PeerId,
        request: &Request,
        standing: &dyn Fn(&BucketId) -> Standing,
    ) -> Option<Verdict> {
        self.expire(now);
        let claimant = (from, request.attempt);
        let buckets = match &request.ask {
            Ask::Query(buckets) | Ask::Commit(buckets) | Ask::Fetch(buckets) | Ask::Renew(buckets) => buckets,
            Ask::Reaction | Ask::GiveUp => {
                self.close(now, claimant, request.ask == Ask::Reaction);
                return None;
            }
        };
        let (absent, present): (Vec<_>, Vec<_>) = buckets.iter().partition(|id| standing(id) == Standing::Absent);
        if let Some(refusal) = self.refusal(claimant, request, &present, standing) {
            self.close(now, claimant, false);
            return Some(Verdict::Refused(refusal));
        }
        if !present.is_empty() {
            self.grant(now, claimant, request, &present);
        }
        Some(Verdict::Granted { absent })
    }

    pub fn expire(&mut self, now: Duration) {
        while let Some(&(_, claimant)) = self.expiries.first().filter(|(time, _)| *time <= now) {
            self.remove(claimant);
        }
    }

    pub fn next_expiry(&self) -> Option<Duration> {
        self.expiries.first().map(|(time, _)| *time)
    }

    pub fn is_held(&self, now: Duration, bucket: &BucketId) -> bool {
        self.owner(bucket).is_some_and(|(_, claim)| now < claim.expires)
    }

    pub fn restore(&mut self, bucket: &BucketId) {
        if let Some((claimant, claim)) = self.owner(bucket)
            && claim.stage == Stage::Reacted
        {
            self.remove(claimant);
        }
    }

    pub fn forget(&mut self, peer: &PeerId) {
        let attempts = self.accounts.get(peer).into_iter().flat_map(|account| account.claims.keys().copied());
        attempts.collect::<Vec<_>>().into_iter().for_each(|attempt| self.remove((*peer, attempt)));
    }

    fn refusal(
        &self,
        claimant: Claimant,
        request: &Request,
        buckets: &[BucketId],
        standing: &dyn Fn(&BucketId) -> Standing,
    ) -> Option<Refusal> {
        let select = |test: &dyn Fn(&BucketId) -> bool| {
            Some(buckets.iter().copied().filter(test).collect::<Vec<_>>()).filter(|found| !found.is_empty())
        };
        let reacted = |id: &BucketId| self.owner(id).is_some_and(|(_, claim)| claim.stage == Stage::Reacted);
        if let Some(removed) = select(&|id| standing(id) == Standing::Spent || reacted(id)) {
            return Some(Refusal::Removed(removed));
        }
        let over = self.claim(claimant).is_some_and(|claim| claim.stage != Stage::Open);
        let is_in_use = |id: &BucketId| standing(id) == Standing::InUse && self.owner(id).is_none();
        select(&|id| over || is_in_use(id) || !self.is_available(id, claimant, request)).map(Refusal::Taken)
    }

    fn is_available(&self, bucket: &BucketId, claimant: Claimant, request: &Request) -> bool {
        let Some(contest) = self.contests.get(bucket) else { return true };
        match (contest.owner, &request.ask) {
            (Some(owner), _) => owner == claimant,
            (None, Ask::Commit(_)) => contest.queries.first().is_none_or(|best| *best >= (request.steps, claimant)),
            (None, Ask::Fetch(_)) => contest.queries.iter().all(|(_, contender)| *contender == claimant),
            (None, _) => true,
        }
    }

    fn grant(&mut self, now: Duration, claimant: Claimant, request: &Request, buckets: &[BucketId]) {
        let lifetime = match request.ask {
            Ask::Fetch(_) | Ask::Renew(_) => self.settings.lease,
            _ => self.settings.short_hold(),
        };
        let account = self.accounts.entry(claimant.0).or_default();
        let fresh = Claim { stage: Stage::Open, steps: request.steps, buckets: BTreeSet::new(), expires: now };
        let claim = account.claims.entry(claimant.1).or_insert(fresh);
        for bucket in buckets {
            claim.buckets.insert(*bucket);
            let contest = self.contests.entry(*bucket).or_default();
            if matches!(request.ask, Ask::Query(_)) {
                contest.queries.insert((claim.steps, claimant));
            } else {
                contest.owner = Some(claimant);
            }
        }
        // A late copy of a `Query` must not shorten the lease that followed it.
        self.expiries.remove(&(claim.expires, claimant));
        claim.expires = claim.expires.max(now + lifetime);
        self.expiries.insert((claim.expires, claimant));
    }

    /// Ends an attempt here. If it reacted, it keeps the buckets that it owned, and only those.
    fn close(&mut self, now: Duration, claimant: Claimant, reacted: bool) {
        let claim = self.claim(claimant);
        if claim.is_some_and(|claim| claim.stage != Stage::Open) {
            return;
        }
        let owned = |id: &&BucketId| reacted && self.owner(id).is_some_and(|(owner, _)| owner == claimant);
        let buckets: BTreeSet<_> = claim.iter().flat_map(|claim| &claim.buckets).filter(owned).copied().collect();
        self.remove(claimant);
        let remembered = self.accounts.get(&claimant.0).map_or(0, |account| account.claims.len());
        // Calls to oneself are never overtaken, and one's own receipts are in the view at once.
        if claimant.0 == self.me || (buckets.is_empty() && remembered >= MAX_REMEMBERED) {
            return;
        }
        for bucket in &buckets {
            self.contests.entry(*bucket).or_default().owner = Some(claimant);
        }
        let stage = if buckets.is_empty() { Stage::Ended } else { Stage::Reacted };
        let expires = now + self.settings.short_hold();
        let account = self.accounts.entry(claimant.0).or_default();
        account.claims.insert(claimant.1, Claim { stage, steps: 0, buckets, expires });
        self.expiries.insert((expires, claimant));
    }

    fn remove(&mut self, claimant: Claimant) {
        let Some(account) = self.accounts.get_mut(&claimant.0) else { return };
        let Some(claim) = account.claims.remove(&claimant.1) else { return };
        if account.claims.is_empty() {
            self.accounts.remove(&claimant.0);
        }
        self.expiries.remove(&(claim.expires, claimant));
        for bucket in &claim.buckets {
            let Some(contest) = self.contests.get_mut(bucket) else { continue };
            contest.queries.remove(&(claim.steps, claimant));
            contest.owner.take_if(|owner| *owner == claimant);
            if *contest == Contest::default() {
                self.contests.remove(bucket);
            }
        }
    }

    fn claim(&self, (peer, attempt): Claimant) -> Option<&Claim> {
        self.accounts.get(&peer)?.claims.get(&attempt)
    }

    fn owner(&self, bucket: &BucketId) -> Option<(Claimant, &Claim)> {
        let owner = self.contests.get(bucket)?.owner?;
        Some((owner, self.claim(owner)?))
    }
}
