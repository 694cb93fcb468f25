//! One member's copy of a job's ledger: the sealed chain, and the view that adds the receipts heard since.
//!
//! The chain is a base and entries that each applied in turn, so its projection is a state that the program can reach, whoever
//! wrote it. Nothing else in the crate changes a projection.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use model::{BucketId, Made, Meta, Partner, PeerId, Position, Receipt, ReceiptId, State};

use crate::base::EncodedBase;
use crate::pace::seconds;
use crate::{Entry, EntryId, Projection, Snapshot, Statement};

/// How long a receipt that does not apply waits for those that it builds on.
const ORPHAN_LIFE: Duration = seconds(10);
const MOST_ORPHANS: usize = 1024;

/// A step that no seal has taken in yet.
#[derive(Clone, Debug)]
pub struct Pending {
    pub entry: Arc<Entry>,
    /// Copied from the entry, since every event has these lists searched.
    pub maker: PeerId,
    receipt: ReceiptId,
    /// When it was heard, or last offered to the keeper.
    pub since: Duration,
    pub acknowledged: bool,
    /// How often the keeper has turned it down although it had all that the step builds on.
    pub refusals: u8,
}

#[derive(Debug)]
pub struct Ledger {
    base: Arc<Snapshot>,
    /// Made when a member first pulls the base, and kept for its other parts.
    encoded_base: OnceLock<EncodedBase>,
    /// Each entry with the position after it.
    log: VecDeque<(Arc<Entry>, Position)>,
    head: Snapshot,
    view: State,
    /// Applied to the view, in this order.
    pending: Vec<Pending>,
    orphans: Vec<Pending>,
    /// The entries of the log that hold a receipt.
    receipts: HashMap<ReceiptId, Arc<Entry>, foldhash::fast::RandomState>,
    /// Counts changes to the view or the projection.
    revision: u64,
}

impl Ledger {
    pub fn new(base: Arc<Snapshot>) -> Self {
        Self {
            head: (*base).clone(),
            view: base.projection.state.clone(),
            base,
            encoded_base: OnceLock::new(),
            log: VecDeque::new(),
            pending: Vec::new(),
            orphans: Vec::new(),
            receipts: HashMap::default(),
            revision: 0,
        }
    }

    pub fn base(&self) -> &Arc<Snapshot> {
        &self.base
    }

    pub fn encoded_base(&self) -> &EncodedBase {
        self.encoded_base.get_or_init(|| EncodedBase::new(&self.base))
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.head
    }

    pub fn head(&self) -> Position {
        self.head.position
    }

    pub fn projection(&self) -> &Projection {
        &self.head.projection
    }

    pub fn view(&self) -> &State {
        &self.view
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn pending(&self) -> &[Pending] {
        &self.pending
    }

    pub fn pending_mut(&mut self) -> &mut [Pending] {
        &mut self.pending
    }

    pub fn position_at(&self, length: u64) -> Option<Position> {
        match usize::try_from(length.checked_sub(self.base.position.length)?).ok()? {
            0 => Some(self.base.position),
            count => self.log.get(count - 1).map(|&(_, position)| position),
        }
    }

    pub fn contains(&self, position: Position) -> bool {
        self.position_at(position.length) == Some(position)
    }

    /// The entries of the log after this length of the chain.
    pub fn entries_after(&self, length: u64) -> impl Iterator<Item = &Arc<Entry>> + Clone {
        let skipped = length.saturating_sub(self.base.position.length).min(self.log.len() as u64);
        self.log.range(skipped as usize..).map(|(entry, _)| entry)
    }

    /// Each entry of the log, with the positions before and after it.
    pub fn chain(&self) -> impl DoubleEndedIterator<Item = (Position, &Arc<Entry>, Position)> {
        let before = |place: usize| place.checked_sub(1).map_or(self.base.position, |earlier| self.log[earlier].1);
        self.log.iter().enumerate().map(move |(place, (entry, after))| (before(place), entry, *after))
    }

    pub fn unsealed(&self, id: EntryId) -> Option<&Arc<Entry>> {
        self.pending.iter().chain(&self.orphans).map(|pending| &pending.entry).find(|entry| entry.id() == id)
    }

    pub fn is_sealed(&self, receipt: ReceiptId) -> bool {
        self.receipts.contains_key(&receipt)
    }

    /// The entry that holds a receipt of the log or the view.
    pub fn entry_of(&self, receipt: ReceiptId) -> Option<&Arc<Entry>> {
        let pending = || self.pending.iter().find(|pending| pending.receipt == receipt).map(|pending| &pending.entry);
        self.receipts.get(&receipt).or_else(pending)
    }

    /// A bucket that has been live at any time since the base.
    pub fn meta(&self, bucket: BucketId) -> Option<Meta> {
        let live = [&self.view, &self.head.projection.state, &self.base.projection.state]
            .into_iter()
            .find_map(|s| s.get(bucket));
        live.cloned().or_else(|| State::meta_made_by(bucket, self.entry_of(bucket.step)?.receipt()?.1))
    }

    /// The bucket that a step read or, if the step that made that one turned out void, the first that is like it.
    pub fn partner(&self, partner: &Partner, version: u32) -> Option<Meta> {
        let made = self.entries_after(0).filter_map(|entry| entry.receipt());
        let made = made.flat_map(|(id, receipt)| State::metas_made_by(id, receipt));
        let mut known =
            self.meta(partner.bucket).into_iter().chain(self.base.projection.state.live().cloned()).chain(made);
        known.find(|meta| partner.is(meta, version))
    }

    /// Who is said to have a bucket, its maker first.
    pub fn places(&self, bucket: BucketId) -> &[PeerId] {
        let made = || self.entry_of(bucket.step)?.report().map(|report| &report.places);
        let places =
            self.head.projection.places.get(&bucket).or_else(made).or_else(|| self.base.projection.places.get(&bucket));
        places.map_or(&[], |places| places)
    }

    /// Adds an entry to the chain, if it applies.
    pub fn append(&mut self, entry: &Arc<Entry>) -> bool {
        let on_chain = match entry.statement() {
            Statement::Checkpoint(position) => self.contains(*position),
            Statement::Audit(receipt) => self.is_sealed(*receipt),
            _ => true,
        };
        let spoils_a_read = entry.receipt().is_some_and(|(_, receipt)| self.changes_a_partner(receipt));
        if !on_chain || !self.head.apply(entry) {
            return false;
        }
        self.log.push_back((entry.clone(), self.head.position));
        self.revision += 1;
        if let Some((id, receipt)) = entry.receipt() {
            self.receipts.insert(id, entry.clone());
            let same = |pending: &Pending| pending.receipt == id;
            self.orphans.retain(|orphan| !same(orphan));
            // Receipts that apply together commute, so the view need be made again only after a conflict.
            match self.pending.iter().position(same) {
                Some(place) => drop(self.pending.remove(place)),
                None if self.view.apply(id, receipt).is_ok() => self.adopt_orphans(),
                None => self.make_view(),
            }
            // But where a hand-on's buckets land depends on the order, and so does whether a partner could be read.
            if !receipt.step.plan.carried.is_empty() || spoils_a_read {
                self.make_view();
            }
        } else if matches!(
            entry.statement(),
            Statement::Order(..) | Statement::Refuted { .. } | Statement::Banned(_) | Statement::Engine(_)
        ) {
            self.make_view();
        }
        true
    }

    /// Whether a receipt that is not sealed yet spends a bucket that a pending step read, and does not make it again.
    fn changes_a_partner(&self, receipt: &Receipt) -> bool {
        let spent = receipt.step.spent.iter().filter_map(|&id| Partner::of(self.head.projection.state.get(id)?));
        let remade = |partner: &Partner| {
            let lineage = |made: &Made| made.description.marks.as_ref().map(|marks| marks.lineage);
            let same = |made: &Made| made.description.hash == partner.hash && lineage(made) == Some(partner.lineage);
            !receipt.writes_shared() && receipt.made.iter().any(same)
        };
        let pending = self.pending.iter().filter_map(|pending| pending.entry.receipt());
        let read = pending.flat_map(|(_, receipt)| &receipt.step.plan.read);
        spent.filter(|gone| !remade(gone)).any(|gone| read.clone().any(|partner| partner.lineage == gone.lineage))
    }

    /// Adds a step to the view, now or once it applies. Returns whether it is in the view.
    pub fn hear(&mut self, now: Duration, entry: &Arc<Entry>) -> bool {
        let Some((id, _)) = entry.receipt().filter(|_| entry.report().is_some()) else { return false };
        if self.entry_of(id).is_some() {
            return true;
        }
        let applied = self.take_in(Pending {
            entry: entry.clone(),
            maker: entry.signer(),
            receipt: id,
            since: now,
            acknowledged: false,
            refusals: 0,
        });
        if applied {
            self.revision += 1;
            self.adopt_orphans();
        } else {
            let mut excess = self.orphans.len().saturating_sub(MOST_ORPHANS);
            self.orphans.retain(|orphan| {
                let over = excess > 0;
                excess = excess.saturating_sub(1);
                !over && now < orphan.since + ORPHAN_LIFE
            });
        }
        applied
    }

    /// Drops unsealed steps, with all that was built on them.
    pub fn retain_unsealed(&mut self, keep: impl Fn(&Pending) -> bool) {
        let before = self.pending.len();
        self.pending.retain(&keep);
        self.orphans.retain(&keep);
        if self.pending.len() != before {
            self.make_view();
        }
    }

    /// Moves to another chain. The steps of the old one stay in the view wherever they still apply.
    pub fn switch(
        &mut self,
        now: Duration,
        base: Arc<Snapshot>,
        entries: &[Arc<Entry>],
        salvage: impl Fn(&Entry) -> bool,
    ) {
        let old = std::mem::replace(self, Self::new(base));
        self.revision = old.revision + 1;
        for entry in entries {
            self.append(entry);
        }
        let unsealed = old.pending.into_iter().chain(old.orphans).map(|pending| pending.entry);
        for entry in old.log.into_iter().map(|(entry, _)| entry).chain(unsealed).filter(|entry| salvage(entry)) {
            if self.hear(now, &entry) {
                continue;
            }
            // They come in causal order, so one that does not apply now is void.
            self.orphans.clear();
        }
    }

    /// Rewrites the chain without a false receipt, its maker's other unchecked ones, and all that was built on them.
    pub fn strike(&mut self, now: Duration, receipt: ReceiptId, liar: Option<PeerId>) {
        let doubted = &self.head.projection.checks.doubted;
        let stands = |entry: &&Arc<Entry>| match (entry.statement(), entry.receipt()) {
            (Statement::Step(_), Some((id, _))) => {
                id != receipt && !(Some(entry.maker()) == liar && doubted.contains(&id))
            }
            // A limit may have been reached by false counts, and will be noticed again if it was not.
            (Statement::Halt(_), _) => false,
            _ => true,
        };
        let entries: Vec<_> = self.entries_after(0).filter(stands).cloned().collect();
        self.switch(now, self.base.clone(), &entries, |_| false);
    }

    /// Moves the base forward, and returns the entries left behind.
    pub fn prune(&mut self, to: Position) -> Vec<Arc<Entry>> {
        if to.length <= self.base.position.length || !self.contains(to) {
            return Vec::new();
        }
        let count = (to.length - self.base.position.length) as usize;
        let pruned: Vec<_> = self.log.drain(..count).map(|(entry, _)| entry).collect();
        self.encoded_base.take();
        let base = Arc::make_mut(&mut self.base);
        for entry in &pruned {
            base.apply(entry);
            if let Some((id, _)) = entry.receipt() {
                self.receipts.remove(&id);
            }
        }
        pruned
    }

    fn take_in(&mut self, pending: Pending) -> bool {
        let Some((id, receipt)) = pending.entry.receipt() else { return false };
        if self.head.projection.bars(&pending.entry.maker(), id, receipt) {
            return false;
        }
        let applied = self.view.apply(id, receipt).is_ok();
        if applied { &mut self.pending } else { &mut self.orphans }.push(pending);
        applied
    }

    fn adopt_orphans(&mut self) {
        while !self.orphans.is_empty() {
            let before = self.pending.len();
            for orphan in std::mem::take(&mut self.orphans) {
                self.take_in(orphan);
            }
            if self.pending.len() == before {
                return;
            }
        }
    }

    fn make_view(&mut self) {
        self.view = self.head.projection.state.clone();
        self.revision += 1;
        for pending in std::mem::take(&mut self.pending) {
            self.take_in(pending);
        }
        self.adopt_orphans();
    }
}
