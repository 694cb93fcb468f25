//! Moving blobs and their files between members.
//!
//! A [`Fetch`] brings one blob here, and then the files attached to it. Each of those is a [`download`], which streams
//! to disk in pieces and is checked against its hash. Before anything large, the member that has it is asked for a
//! [`route`]: it names the last member that wanted the same, so copies pass along a chain and it uploads about one.

mod download;
mod route;
mod serve;

use std::collections::{HashMap, HashSet};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use model::{Blob, BlobHash, FileRef, JobId, PeerId};
use protocol::{Event, FetchOutcome, Token};
use storage::{BucketRecord, Pin};

use self::download::Downloads;
use self::route::Route;
use self::serve::Uploads;
use super::Host;
use super::network::{Purpose, Request};

/// Less than this comes straight from the member that has it, which saves a round trip.
const WORTH_A_ROUTE: u64 = 256 << 10;
const TICK: Duration = Duration::from_secs(1);

enum Waiter {
    Job(Token, JobId),
    /// Gets the blob, or `None` if it did not come.
    Client(ClientWaiter),
    /// For a copy of another member's result. It gets the blob, or is dropped.
    Copy(Sender<Pin>),
}

type ClientWaiter = Box<dyn FnOnce(&mut Host, Option<Pin>)>;

struct Fetch {
    /// The member that is said to have the blob.
    origin: PeerId,
    route: Route,
    waiters: Vec<Waiter>,
    /// The blob once it is here, and then each of its files.
    pins: Vec<Pin>,
    files: Vec<FileRef>,
    lacking: HashSet<BlobHash>,
    /// The size of all that had to be fetched, and the bytes that have come.
    bytes: u64,
    received: u64,
    moved_at: Instant,
}

#[derive(Default)]
pub struct Transfers {
    fetches: HashMap<BlobHash, Fetch>,
    downloads: Downloads,
    uploads: Uploads,
    searches: HashMap<BlobHash, Vec<ClientWaiter>>,
    pub tick_at: Option<Instant>,
}

impl Host {
    pub(super) fn fetch_for_job(&mut self, token: Token, job: JobId, blob: Blob, from: PeerId) {
        self.fetch(blob, from, Waiter::Job(token, job));
    }

    pub(super) fn fetch_for_client(&mut self, blob: Blob, from: PeerId, pins: Sender<Pin>) {
        self.fetch(blob, from, Waiter::Client(Box::new(move |_, pin| _ = pin.map(|pin| pins.send(pin).is_ok()))));
    }

    pub(super) fn fetch_for_copy(&mut self, blob: Blob, from: PeerId, pins: Sender<Pin>) {
        self.fetch(blob, from, Waiter::Copy(pins));
    }

    /// For a blob whose holders are not known.
    pub(super) fn fetch_from_anyone(&mut self, hash: BlobHash, waiter: ClientWaiter) {
        if let Some(pin) = self.store.pin(hash) {
            return waiter(self, Some(pin));
        }
        if !self.transfers.searches.contains_key(&hash) {
            self.network.locate(hash);
        }
        self.transfers.searches.entry(hash).or_default().push(waiter);
    }

    pub(super) fn on_located(&mut self, hash: BlobHash, found: Option<(PeerId, BucketRecord)>) {
        for waiter in self.transfers.searches.remove(&hash).unwrap_or_default() {
            match &found {
                Some((from, record)) => self.fetch(Blob { hash, bytes: record.size }, *from, Waiter::Client(waiter)),
                None => waiter(self, None),
            }
        }
    }

    /// Gives up the fetches that only this job wanted.
    pub(super) fn stop_fetching(&mut self, job: JobId) {
        self.dismiss_waiters(|waiter| matches!(waiter, Waiter::Job(_, wanting) if *wanting == job));
    }

    pub(super) fn stop_fetching_copy(&mut self) {
        self.dismiss_waiters(|waiter| matches!(waiter, Waiter::Copy(_)));
    }

    fn dismiss_waiters(&mut self, is_its: impl Fn(&mut Waiter) -> bool + Copy) {
        let fetches = self.transfers.fetches.values_mut();
        let waiters: Vec<_> =
            fetches.flat_map(|fetch| fetch.waiters.extract_if(.., is_its).collect::<Vec<_>>()).collect();
        let unwanted = self.transfers.fetches.iter().filter(|(_, fetch)| fetch.waiters.is_empty());
        for blob in unwanted.map(|(blob, _)| *blob).collect::<Vec<_>>() {
            self.end_fetch(blob, FetchOutcome::Failed);
        }
        waiters.into_iter().for_each(|waiter| self.wake(waiter, None, FetchOutcome::Failed));
    }

    fn fetch(&mut self, blob: Blob, from: PeerId, waiter: Waiter) {
        let now = Instant::now();
        if let Some(fetch) = self.transfers.fetches.get_mut(&blob.hash) {
            fetch.waiters.push(waiter);
            // A second member is named when the first has stalled.
            if fetch.origin != from && fetch.moved_at + TICK < now {
                (fetch.origin, fetch.route, fetch.moved_at) = (from, Route::default(), now);
                self.redirect(blob.hash);
            }
            return;
        }
        let fetch = Fetch {
            origin: from,
            route: Route::default(),
            waiters: vec![waiter],
            pins: Vec::new(),
            files: Vec::new(),
            lacking: HashSet::new(),
            bytes: 0,
            received: 0,
            moved_at: now,
        };
        self.transfers.fetches.insert(blob.hash, fetch);
        self.transfers.tick_at.get_or_insert(now + TICK);
        match self.store.pin(blob.hash) {
            Some(pin) => self.read_header(pin),
            None => self.start_downloads(blob.hash, &[FileRef { id: blob.hash, size: blob.bytes }], false),
        }
    }

    /// Reserves room for all that the fetch lacks before it asks for any of it.
    fn start_downloads(&mut self, blob: BlobHash, lacking: &[FileRef], are_files: bool) {
        let Some(fetch) = self.transfers.fetches.get_mut(&blob) else { return };
        let bytes = lacking.iter().fold(0u64, |sum, file| sum.saturating_add(file.size));
        fetch.bytes = fetch.bytes.saturating_add(bytes);
        fetch.lacking.extend(lacking.iter().map(|file| file.id));
        let mut downloads = lacking.iter();
        if let Err(error) =
            downloads.try_for_each(|&file| self.transfers.downloads.add(&self.store, file, are_files, blob))
        {
            return self.fail_on_disk(blob, &error);
        }
        match lacking.iter().max_by_key(|file| file.size).filter(|_| bytes >= WORTH_A_ROUTE) {
            Some(largest) => {
                fetch.route = Route::towards(largest.id);
                self.ask_for_route(blob);
            }
            None => self.redirect(blob),
        }
    }

    fn ask_for_route(&mut self, blob: BlobHash) {
        let Some(fetch) = self.transfers.fetches.get(&blob) else { return };
        match fetch.route.question() {
            Some((hash, avoid)) => {
                self.network.request(fetch.origin, Request::Route { hash, avoid }, Purpose::Route(blob))
            }
            None => self.on_route(blob, None),
        }
    }

    /// The origin has named the member to fetch from, or none if that is the origin itself.
    pub(super) fn on_route(&mut self, blob: BlobHash, via: Option<PeerId>) {
        let via = via.filter(|via| *via != self.home.key.id());
        if let Some(fetch) = self.transfers.fetches.get_mut(&blob) {
            fetch.route.follow(via, fetch.received, Instant::now());
            self.redirect(blob);
        }
    }

    /// Has the fetch's downloads take their next pieces from where its route now leads.
    fn redirect(&mut self, blob: BlobHash) {
        let Some(fetch) = self.transfers.fetches.get(&blob) else { return };
        let source = fetch.route.via().unwrap_or(fetch.origin);
        fetch.lacking.iter().for_each(|&hash| self.transfers.downloads.set_source(hash, source));
        self.ask_for_pieces(source);
    }

    /// A member has failed to send a piece that this fetch needs.
    fn on_source_failed(&mut self, blob: BlobHash, source: PeerId) {
        let Some(fetch) = self.transfers.fetches.get_mut(&blob) else { return };
        if fetch.route.via() == Some(source) {
            fetch.route.give_up_via();
            self.ask_for_route(blob);
        } else if fetch.origin == source && fetch.route.via().is_none() && !fetch.route.return_from_trial() {
            self.end_fetch(blob, FetchOutcome::Failed);
        } else if !fetch.route.is_asking() {
            self.redirect(blob);
        }
    }

    /// A download did not match its hash. Only if all of it came from the origin is there nobody left to try.
    fn on_damaged(&mut self, blob: BlobHash, file: FileRef, sender: Option<PeerId>) {
        let Some(fetch) = self.transfers.fetches.get_mut(&blob) else { return };
        if sender == Some(fetch.origin) {
            return self.end_fetch(blob, FetchOutcome::Failed);
        }
        fetch.route = Route::default();
        match self.transfers.downloads.add(&self.store, file, file.id != blob, blob) {
            Ok(()) => self.redirect(blob),
            Err(error) => self.fail_on_disk(blob, &error),
        }
    }

    /// The blob of a fetch, or one of its files, is stored.
    fn on_stored(&mut self, blob: BlobHash, pin: Pin) {
        let Some(fetch) = self.transfers.fetches.get_mut(&blob) else { return };
        fetch.lacking.remove(&pin.hash());
        if pin.hash() == blob {
            return self.read_header(pin);
        }
        fetch.pins.push(pin);
        self.complete_fetch(blob);
    }

    fn read_header(&mut self, pin: Pin) {
        if self.store.read_small(pin.hash()).is_some() {
            let files = self.store.unattached_files(&pin);
            return self.on_header(pin, files);
        }
        let store = self.store.clone();
        self.handle
            .offload(move || (store.unattached_files(&pin), pin), |host, (files, pin)| host.on_header(pin, files));
    }

    fn on_header(&mut self, pin: Pin, files: Result<Vec<FileRef>, storage::Error>) {
        let blob = pin.hash();
        let Some(fetch) = self.transfers.fetches.get_mut(&blob).filter(|fetch| fetch.pins.is_empty()) else { return };
        fetch.files = match files {
            Ok(files) => files,
            Err(error) => return self.fail_on_disk(blob, &error),
        };
        fetch.pins.push(pin);
        let mut lacking = fetch.files.clone();
        lacking.retain(|file| self.store.pin_file(file).map(|pin| fetch.pins.push(pin)).is_none());
        if lacking.is_empty() {
            return self.complete_fetch(blob);
        }
        self.start_downloads(blob, &lacking, true);
        self.report_fetch(blob);
    }

    fn complete_fetch(&mut self, blob: BlobHash) {
        let Some(fetch) = self.transfers.fetches.get(&blob).filter(|fetch| fetch.lacking.is_empty()) else { return };
        match fetch.pins.first().map(|pin| self.store.attach(pin, &fetch.files)) {
            Some(Ok(())) => self.end_fetch(blob, FetchOutcome::Stored),
            _ => self.end_fetch(blob, FetchOutcome::Failed),
        }
    }

    fn fail_on_disk(&mut self, blob: BlobHash, error: &storage::Error) {
        self.end_fetch(blob, if error.is_lack_of_space() { FetchOutcome::NoRoom } else { FetchOutcome::Failed });
        self.on_disk_error(error);
    }

    fn end_fetch(&mut self, blob: BlobHash, outcome: FetchOutcome) {
        let Some(fetch) = self.transfers.fetches.remove(&blob) else { return };
        for hash in fetch.lacking {
            self.transfers.downloads.disown(hash, blob);
            self.answer_followers(hash);
        }
        for waiter in fetch.waiters {
            self.wake(waiter, self.store.pin(blob).filter(|_| outcome == FetchOutcome::Stored), outcome);
        }
        self.watch_room();
    }

    fn wake(&mut self, waiter: Waiter, pin: Option<Pin>, outcome: FetchOutcome) {
        let (token, job) = match waiter {
            Waiter::Job(token, job) => (token, job),
            Waiter::Client(waiter) => return waiter(self, pin),
            Waiter::Copy(pins) => return pin.into_iter().for_each(|pin| _ = pins.send(pin)),
        };
        let pin = pin.filter(|pin| self.store.hold(job, pin.hash()));
        if let (Some(pin), Some(spec)) = (&pin, self.member.spec(job)) {
            // What a submitter sent is what its next job is likely to send again.
            let first = spec.first.iter().map(|made| made.description.hash);
            if spec.package.iter().map(|blob| blob.hash).chain(first).any(|hash| hash == pin.hash()) {
                self.store.cache_files(pin);
            }
        }
        let outcome = if outcome == FetchOutcome::Stored && pin.is_none() { FetchOutcome::Failed } else { outcome };
        self.feed(Event::Fetched { token, outcome });
    }

    /// Tells the jobs that wait for a fetch that it is getting on.
    fn report_fetch(&mut self, blob: BlobHash) {
        let Some(fetch) = self.transfers.fetches.get(&blob) else { return };
        let token = |waiter: &Waiter| if let Waiter::Job(token, _) = waiter { Some(*token) } else { None };
        let bytes = fetch.bytes;
        for token in fetch.waiters.iter().filter_map(token).collect::<Vec<_>>() {
            self.feed(Event::Fetching { token, bytes });
        }
    }

    pub(super) fn tend_transfers(&mut self) {
        let now = Instant::now();
        if self.transfers.tick_at.take_if(|due| *due <= now).is_none() {
            return;
        }
        self.transfers.downloads.measure_rate(now);
        self.dismiss_followers(now);
        for blob in self.transfers.fetches.keys().copied().collect::<Vec<_>>() {
            let Some(fetch) = self.transfers.fetches.get_mut(&blob) else { continue };
            let source = fetch.route.via().unwrap_or(fetch.origin);
            // A fetch that follows another member has its origin to fall back on, so it has not stalled.
            if source != fetch.origin || self.transfers.downloads.is_answering(&source, fetch.moved_at, now) {
                match fetch.route.review(fetch.received, now) {
                    route::Change::None => {}
                    route::Change::Ask => self.ask_for_route(blob),
                    route::Change::Return => self.redirect(blob),
                }
                self.report_fetch(blob);
            }
        }
        if !self.transfers.fetches.is_empty() {
            self.transfers.tick_at = Some(now + TICK);
        }
    }
}
