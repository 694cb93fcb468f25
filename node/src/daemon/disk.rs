//! When changes go to disk, and what happens when they cannot.

use std::mem::take;
use std::time::{Duration, Instant};

use protocol::{Event, Token};
use storage::Durability;
use tracing::warn;

use super::Host;

/// What a crash can cost. A bucket that is spent sooner never reaches the database.
const COMMIT_DELAY: Duration = Duration::from_millis(250);
const SAVE_DELAY: Duration = Duration::from_millis(100);
const COMPACTION_DELAY: Duration = Duration::from_secs(2);
/// Long enough for the sandboxes of a job that has ended to let go of its environment.
const SHARING_DELAY: Duration = Duration::from_secs(4);
const RETRY_DELAY: Duration = Duration::from_secs(2);
const BETWEEN_COMPLAINTS: Duration = Duration::from_secs(30);

/// Something done on the blocking pool, one at a time, some while after it is asked for.
#[derive(Default)]
struct Chore {
    due: Option<Instant>,
    is_running: bool,
}

impl Chore {
    fn schedule(&mut self, delay: Duration) {
        let due = Instant::now() + delay;
        self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
    }

    fn begin(&mut self) -> bool {
        let begins = self.next().is_some_and(|due| due <= Instant::now());
        if begins {
            *self = Self { due: None, is_running: true };
        }
        begins
    }

    fn next(&self) -> Option<Instant> {
        self.due.filter(|_| !self.is_running)
    }
}

#[derive(Default)]
pub struct Disk {
    commit: Chore,
    save: Chore,
    compaction: Chore,
    sharing: Chore,
    /// What unpacked environments take of the `disk` setting.
    unpacked: u64,
    /// Whether the store has refused something for lack of room, since environments were last evicted.
    is_short: bool,
    /// Those that the next commit answers, all at once.
    flushes: Vec<Token>,
    /// The last failure that was logged.
    complaint: Option<(Instant, String)>,
}

impl Disk {
    pub fn flush(&mut self, token: Token) {
        self.flushes.push(token);
        self.commit.due = Some(Instant::now());
    }

    pub fn save_membership_soon(&mut self) {
        self.save.schedule(SAVE_DELAY);
    }

    pub fn compact_later(&mut self) {
        self.compaction.schedule(COMPACTION_DELAY);
    }

    /// What went wrong with the disk, if something did lately.
    pub fn trouble(&self) -> Option<&str> {
        self.complaint.as_ref().filter(|(at, _)| at.elapsed() < BETWEEN_COMPLAINTS).map(|(_, text)| text.as_str())
    }
}

impl Host {
    /// Starts the chores that are due, and says when the next one is.
    pub(super) fn tend_disk(&mut self) -> Option<Instant> {
        if self.disk.commit.due.is_none() && self.store.has_changes() {
            self.disk.commit.schedule(COMMIT_DELAY);
        }
        if self.disk.commit.begin() {
            let (store, flushes) = (self.store.clone(), take(&mut self.disk.flushes));
            let durability = if flushes.is_empty() { Durability::Crash } else { Durability::PowerLoss };
            self.handle.offload(move || store.commit(durability), |host, outcome| host.on_commit(outcome, flushes));
        }
        if self.disk.save.begin() {
            let (home, gate, book) = (self.home.clone(), self.network.gate.clone(), self.network.book.clone());
            self.handle.offload(move || home.save_roster(&gate).and(home.save_book(&book)), Self::on_save);
        }
        if self.disk.compaction.begin() {
            let store = self.store.clone();
            self.handle.offload(
                move || store.compact(),
                |host, ()| {
                    host.disk.compaction.is_running = false;
                    // The allocator returns memory only as it is used, which an idle node hardly does.
                    mimalloc::collect(true);
                },
            );
        }
        if self.disk.sharing.begin() {
            // Environments that no job uses give way before the store runs short.
            let kept =
                if take(&mut self.disk.is_short) { 0 } else { self.room_beside_store().unwrap_or(u64::MAX) / 4 * 3 };
            self.handle.offload(move || sandbox::trim(kept), Self::on_trim);
        }
        let Disk { commit, save, compaction, sharing, .. } = &self.disk;
        [commit, save, compaction, sharing].into_iter().filter_map(Chore::next).min()
    }

    /// Divides the `disk` setting between the store and native commands, and has what those take counted again soon.
    pub(super) fn share_disk(&mut self, delay: Duration) {
        self.store.set_budget(self.allowance.disk.map(|disk| disk.saturating_sub(self.disk.unpacked)));
        if let Some(room) = self.room_beside_store() {
            sandbox::set_disk(room);
            self.disk.sharing.schedule(delay);
        }
    }

    /// What the files that the store needs leave of the `disk` setting.
    fn room_beside_store(&self) -> Option<u64> {
        Some((self.store.room()? + self.disk.unpacked).min(self.allowance.disk?))
    }

    fn on_trim(&mut self, unpacked: u64) {
        self.disk.sharing.is_running = false;
        if std::mem::replace(&mut self.disk.unpacked, unpacked) != unpacked {
            self.share_disk(SHARING_DELAY);
            let store = self.store.clone();
            self.handle.offload(move || store.clear_room(), |_, ()| {});
        }
    }

    fn on_commit(&mut self, outcome: Result<(), storage::Error>, flushes: Vec<Token>) {
        self.disk.commit.is_running = false;
        if let Err(error) = &outcome {
            self.disk.commit.schedule(RETRY_DELAY);
            self.on_disk_error(error);
        }
        for token in flushes {
            self.feed(Event::Flushed { token, durable: outcome.is_ok() });
        }
    }

    fn on_save(&mut self, outcome: Result<(), storage::Error>) {
        self.disk.save.is_running = false;
        if let Err(error) = outcome {
            self.disk.save.schedule(RETRY_DELAY);
            self.on_disk_error(&error);
        }
    }

    /// Has the jobs make room while a few more steps' outputs still fit.
    pub(super) fn watch_room(&mut self) {
        self.share_disk(SHARING_DELAY);
        if self.store.room().zip(self.allowance.disk).is_some_and(|(free, disk)| protocol::is_disk_low(free, disk)) {
            self.give_up_copy();
            self.feed(Event::DiskLow);
        }
    }

    pub(super) fn on_disk_error(&mut self, error: &storage::Error) {
        self.store.take_lost().into_iter().for_each(|hash| self.feed(Event::BlobLost(hash)));
        match *error {
            storage::Error::Missing(hash) | storage::Error::Damaged(hash) => self.feed(Event::BlobLost(hash)),
            _ => {
                if self.disk.trouble().is_none() {
                    let what = if error.is_lack_of_space() { "the disk is full" } else { "the disk is failing" };
                    warn!("{what} ({error}); work that cannot be stored here goes to other members");
                    self.disk.complaint = Some((Instant::now(), format!("{what} ({error})")));
                }
                if error.is_lack_of_space() {
                    self.disk.is_short = true;
                    self.give_up_copy();
                    self.share_disk(Duration::ZERO);
                    self.feed(Event::DiskLow);
                }
            }
        }
    }
}
