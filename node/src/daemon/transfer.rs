//! Moving blobs between members, in chunks, checked against their hashes.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use model::{Blob, BlobHash, JobId, PeerId};
use protocol::{Event, Token};
use storage::{BucketRecord, Pin};
use tracing::warn;

use super::Host;
use super::network::{CHUNK_BYTES, Channel, Purpose, Request, Response};

/// Chunks of one blob that are asked for ahead.
const WINDOW: u64 = 8;
/// A blob is held in memory whole, as the engine will hold it.
const MAX_BLOB_BYTES: u64 = 4 << 30;

/// Gets the blob, or `None` if it did not come.
type Waiter = Box<dyn FnOnce(&mut Host, Option<Pin>)>;

struct Transfer {
    blob: Blob,
    from: PeerId,
    chunks: BTreeMap<u64, Bytes>,
    waiters: Vec<Waiter>,
}

#[derive(Default)]
pub struct Transfers {
    running: HashMap<Token, Transfer>,
    /// Those that wait until the others leave them memory.
    queued: Vec<(Blob, PeerId, Vec<Waiter>)>,
    searches: HashMap<BlobHash, Vec<Waiter>>,
    /// The protocol's fetches whose jobs still want them.
    wanted: HashMap<Token, JobId>,
    is_checking: bool,
}

impl Transfers {
    pub fn forget(&mut self, job: JobId) {
        self.wanted.retain(|_, wanting| *wanting != job);
    }
}

impl Host {
    pub(super) fn fetch_for_job(&mut self, token: Token, job: JobId, blob: Blob, from: PeerId) {
        self.transfers.wanted.insert(token, job);
        let waiter = move |host: &mut Self, pin: Option<Pin>| {
            let stored =
                host.transfers.wanted.remove(&token).is_some() && pin.is_some() && host.store.hold(job, blob.hash);
            host.feed(Event::Fetched { token, stored });
        };
        self.fetch(blob, from, vec![Box::new(waiter)]);
    }

    /// For a blob whose holders are not known.
    pub(super) fn fetch_from_anyone(&mut self, hash: BlobHash, waiter: Waiter) {
        if let Some(pin) = self.store.pin(hash) {
            return waiter(self, Some(pin));
        }
        if !self.transfers.searches.contains_key(&hash) {
            self.network.locate(hash);
        }
        self.transfers.searches.entry(hash).or_default().push(waiter);
    }

    pub(super) fn on_located(&mut self, hash: BlobHash, found: Option<(PeerId, BucketRecord)>) {
        let waiters = self.transfers.searches.remove(&hash).unwrap_or_default();
        match found {
            Some((from, BucketRecord { size, bytes: Some(bytes) })) => {
                let id = self.token();
                let (blob, chunks) = (Blob { hash, bytes: size }, [(0, bytes)].into());
                self.transfers.running.insert(id, Transfer { blob, from, chunks, waiters });
                self.store_transfer(id);
            }
            Some((from, BucketRecord { size, bytes: None })) => self.fetch(Blob { hash, bytes: size }, from, waiters),
            None => self.wake(waiters, hash),
        }
    }

    fn fetch(&mut self, blob: Blob, from: PeerId, waiters: Vec<Waiter>) {
        // A blob is held twice while its chunks are joined, and steps may have half of the cap.
        let room = self.allowance.memory.map_or(MAX_BLOB_BYTES, |cap| MAX_BLOB_BYTES.min(cap / 4));
        if blob.bytes > room {
            warn!("blob {:?} has {} bytes, and this node has memory to fetch at most {room}", blob.hash, blob.bytes);
        }
        if blob.bytes > room || self.store.pin(blob.hash).is_some() {
            return self.wake(waiters, blob.hash);
        }
        if let Some(same) = self.transfers.running.values_mut().find(|other| (other.blob, other.from) == (blob, from)) {
            return same.waiters.extend(waiters);
        }
        if self.transfers.running.values().fold(blob.bytes, |sum, other| sum.saturating_add(other.blob.bytes)) > room {
            return self.transfers.queued.push((blob, from, waiters));
        }
        let transfer = self.token();
        self.transfers.running.insert(transfer, Transfer { blob, from, chunks: BTreeMap::new(), waiters });
        for index in 0..WINDOW.min(chunk_count(blob)) {
            self.ask_for_chunk(transfer, blob, from, index * CHUNK_BYTES);
        }
    }

    fn ask_for_chunk(&mut self, transfer: Token, blob: Blob, from: PeerId, offset: u64) {
        self.network.request(from, Request::Chunk { hash: blob.hash, offset }, Purpose::Chunk { transfer, offset });
    }

    pub(super) fn on_chunk(&mut self, id: Token, offset: u64, chunk: Option<Bytes>) {
        let Some(transfer) = self.transfers.running.get_mut(&id) else { return };
        let (blob, from) = (transfer.blob, transfer.from);
        let Some(chunk) = chunk.filter(|chunk| chunk.len() as u64 == CHUNK_BYTES.min(blob.bytes - offset)) else {
            return self.end_transfer(id);
        };
        transfer.chunks.insert(offset, chunk);
        if transfer.chunks.len() as u64 == chunk_count(blob) {
            self.store_transfer(id);
        } else if offset + WINDOW * CHUNK_BYTES < blob.bytes {
            self.ask_for_chunk(id, blob, from, offset + WINDOW * CHUNK_BYTES);
        }
    }

    fn store_transfer(&mut self, id: Token) {
        let Some(transfer) = self.transfers.running.get_mut(&id) else { return };
        let (hash, from, store) = (transfer.blob.hash, transfer.from, self.store.clone());
        let chunks: Vec<_> = std::mem::take(&mut transfer.chunks).into_values().collect();
        let check_and_store = move || {
            let bytes = chunks.concat();
            (BlobHash::of(&bytes) == hash).then(|| store.put(hash, &bytes))
        };
        self.handle.offload(check_and_store, move |host, stored| {
            match &stored {
                Some(Ok(_pin)) => {}
                Some(Err(error)) => host.on_disk_error(error),
                None => {
                    host.network.request(from, Request::Doubt(hash), Purpose::Notice);
                    host.network.offend(from, &format!("sent a damaged copy of blob {hash:?}"));
                }
            }
            host.end_transfer(id);
        });
    }

    fn end_transfer(&mut self, id: Token) {
        if let Some(transfer) = self.transfers.running.remove(&id) {
            self.wake(transfer.waiters, transfer.blob.hash);
            for (blob, from, waiters) in std::mem::take(&mut self.transfers.queued) {
                self.fetch(blob, from, waiters);
            }
        }
    }

    fn wake(&mut self, waiters: Vec<Waiter>, hash: BlobHash) {
        for waiter in waiters {
            waiter(self, self.store.pin(hash));
        }
    }

    /// Chunks go out unchecked. The receiver checks the whole, and says so if it is wrong.
    pub(super) fn serve_chunk(&mut self, hash: BlobHash, offset: u64, channel: Channel) {
        if self.tap.as_ref().is_some_and(|tap| !tap.serves(hash)) {
            return self.network.respond(channel, Response::Chunk(None));
        }
        if let Some(bytes) = self.store.read_small(hash).filter(|_| offset == 0) {
            return self.network.respond(channel, Response::Chunk(Some(bytes)));
        }
        let store = self.store.clone();
        let read = move || store.read_range(hash, offset..offset.saturating_add(CHUNK_BYTES));
        self.handle.offload(read, |host, chunk| {
            let chunk = chunk.inspect_err(|error| host.on_read_error(error)).ok();
            host.network.respond(channel, Response::Chunk(chunk));
        });
    }

    /// One at a time, since any member can ask and a check reads the whole blob.
    pub(super) fn check_blob(&mut self, hash: BlobHash) {
        if !std::mem::replace(&mut self.transfers.is_checking, true) {
            let store = self.store.clone();
            self.handle.offload(
                move || store.read(hash).err(),
                |host, error| {
                    host.transfers.is_checking = false;
                    error.inspect(|error| host.on_read_error(error));
                },
            );
        }
    }

    /// A peer may well ask for a blob that was never here.
    fn on_read_error(&mut self, error: &storage::Error) {
        if !matches!(error, storage::Error::Missing(_)) {
            self.on_disk_error(error);
        }
    }
}

fn chunk_count(blob: Blob) -> u64 {
    blob.bytes.div_ceil(CHUNK_BYTES).max(1)
}
