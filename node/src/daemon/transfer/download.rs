//! Asking for the pieces of blobs and files, within a window for each member, and writing them in order.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use bytes::Bytes;
use model::{BlobHash, FileRef, PeerId};
use protocol::Window;
use storage::{Pin, Store};

use crate::daemon::Host;
use crate::daemon::network::{PIECE_BYTES, PIECES_AT_ONCE, Piece, Purpose, Request, Response};

/// No piece is asked for further than this beyond what is on disk, which bounds the memory that pieces wait in.
const MOST_AHEAD: u64 = 4 << 20;
/// A member that has sent nothing for this long, and for four times as long as its last piece took, has stalled.
const SILENCE: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Downloads {
    all: HashMap<BlobHash, Download>,
    flows: HashMap<PeerId, Flow>,
    /// The bytes that have come since then, and the bytes a second before then.
    measured: Option<Instant>,
    received: u64,
    pub rate: u64,
}

struct Download {
    size: u64,
    /// The blobs whose fetches need it.
    owners: Vec<BlobHash>,
    source: Option<PeerId>,
    /// The start and end of each stretch that has not been asked for.
    unasked: BTreeMap<u64, u64>,
    /// The pieces that wait to be written, by offset.
    pieces: BTreeMap<u64, Bytes>,
    written: u64,
    /// None while another thread writes to it.
    writer: Option<storage::Download>,
    /// Tells its pieces from those asked for by an earlier download of the same bytes.
    started: Instant,
    senders: BTreeSet<PeerId>,
    is_resumed: bool,
}

/// What is being fetched from one member.
#[derive(Default)]
struct Flow {
    window: Window,
    asked_bytes: u64,
    asked_pieces: usize,
    /// The downloads with something to ask for, by size: a small bucket never waits behind a large file.
    ready: BTreeSet<(u64, BlobHash)>,
    /// When the member last answered, and how long that took.
    answered: Option<(Instant, Duration)>,
}

enum Written {
    Partly(Box<storage::Download>),
    /// With no pin if the bytes do not match the hash.
    Wholly(Option<Pin>),
}

impl Downloads {
    /// Starts a download for the fetch of `owner`, or shares one that is under way.
    pub fn add(&mut self, store: &Store, file: FileRef, as_file: bool, owner: BlobHash) -> Result<(), storage::Error> {
        if let Some(download) = self.all.get_mut(&file.id) {
            download.owners.extend((!download.owners.contains(&owner)).then_some(owner));
            return Ok(());
        }
        let writer = store.download(file, as_file)?;
        let written = writer.written();
        let download = Download {
            size: file.size,
            owners: vec![owner],
            source: None,
            unasked: [(written, file.size)].into(),
            pieces: BTreeMap::new(),
            written,
            writer: Some(writer),
            started: Instant::now(),
            senders: BTreeSet::new(),
            is_resumed: written > 0,
        };
        self.all.insert(file.id, download);
        Ok(())
    }

    /// A download that no fetch needs is dropped, once no other thread writes to it. What has come stays on disk.
    pub fn disown(&mut self, hash: BlobHash, owner: BlobHash) {
        let Some(download) = self.all.get_mut(&hash) else { return };
        download.owners.retain(|other| *other != owner);
        if download.owners.is_empty() && download.writer.is_some() {
            self.all.remove(&hash);
        }
    }

    pub fn set_source(&mut self, hash: BlobHash, source: PeerId) {
        if let Some(download) = self.all.get_mut(&hash) {
            download.source = Some(source);
            self.flows.entry(source).or_default().ready.insert((download.size, hash));
        }
    }

    /// How much of a download is on disk.
    pub fn written(&self, hash: &BlobHash) -> Option<u64> {
        self.all.get(hash).map(|download| download.written)
    }

    /// Whether a member that has been asked for pieces since `since` may still be expected to send them.
    pub fn is_answering(&self, source: &PeerId, since: Instant, now: Instant) -> bool {
        let (at, took) = self.flows.get(source).and_then(|flow| flow.answered).unwrap_or((since, Duration::ZERO));
        now < at.max(since) + SILENCE + took * 4
    }

    pub fn measure_rate(&mut self, now: Instant) {
        let seconds = self.measured.replace(now).map_or(1.0, |then| (now - then).as_secs_f64());
        self.rate = (self.rate + (std::mem::take(&mut self.received) as f64 / seconds) as u64) / 2;
    }

    /// The next piece to ask a member for, if its window has room.
    fn next_piece(&mut self, source: PeerId) -> Option<Piece> {
        let flow = self.flows.get_mut(&source).filter(|flow| flow.asked_pieces < PIECES_AT_ONCE)?;
        loop {
            let (_, hash) = *flow.ready.first()?;
            let download = self.all.get_mut(&hash).filter(|it| it.source == Some(source) && !it.owners.is_empty());
            let Some((download, (offset, end))) = download.and_then(|download| {
                let (&offset, &end) = download.unasked.first_key_value()?;
                (offset < download.written + MOST_AHEAD).then_some((download, (offset, end)))
            }) else {
                flow.ready.pop_first();
                continue;
            };
            let window = flow.window.bytes();
            let length = (end - offset).min(PIECE_BYTES).min(if end - offset <= window { window } else { window / 2 });
            if flow.asked_bytes + length > window {
                return None;
            }
            download.unasked.pop_first();
            download.unasked.extend((offset + length < end).then_some((offset + length, end)));
            (flow.asked_bytes, flow.asked_pieces) = (flow.asked_bytes + length, flow.asked_pieces + 1);
            return Some(Piece { hash, offset, length });
        }
    }
}

impl Host {
    pub(super) fn ask_for_pieces(&mut self, source: PeerId) {
        while let Some(piece) = self.transfers.downloads.next_piece(source) {
            self.network.request(
                source,
                Request::Piece(piece),
                Purpose::Piece { piece, source, asked: Instant::now() },
            );
        }
    }

    pub(in crate::daemon) fn on_piece(
        &mut self,
        piece: Piece,
        source: PeerId,
        asked: Instant,
        answer: Option<Response>,
    ) {
        let (now, downloads) = (Instant::now(), &mut self.transfers.downloads);
        let flow = downloads.flows.entry(source).or_default();
        (flow.asked_bytes, flow.asked_pieces) = (flow.asked_bytes - piece.length, flow.asked_pieces - 1);
        flow.answered = answer.as_ref().map(|_| (now, now - asked));
        let Some(download) = downloads.all.get_mut(&piece.hash).filter(|download| download.started <= asked) else {
            return self.ask_for_pieces(source);
        };
        let owners = download.owners.clone();
        match answer {
            Some(Response::Piece(bytes)) if bytes.len() as u64 == piece.length => {
                flow.window.on_piece(piece.length, now - asked);
                downloads.received += piece.length;
                download.senders.insert(source);
                download.pieces.insert(piece.offset, bytes);
                for owner in owners {
                    self.transfers.fetches.entry(owner).and_modify(|fetch| {
                        (fetch.received, fetch.moved_at) = (fetch.received + piece.length, now);
                    });
                }
                self.write_pieces(piece.hash);
            }
            answer => {
                download.unasked.insert(piece.offset, piece.offset + piece.length);
                let next =
                    download.source.filter(|next| *next != source || matches!(answer, Some(Response::Coming { .. })));
                download.source = None;
                next.inspect(|&next| downloads.set_source(piece.hash, next));
                for owner in owners {
                    match (&answer, self.transfers.fetches.get_mut(&owner)) {
                        (Some(Response::Coming { rate }), Some(fetch)) if fetch.route.via() == Some(source) => {
                            fetch.route.upstream_rate = *rate;
                        }
                        _ => self.on_source_failed(owner, source),
                    }
                }
                next.inspect(|&next| self.ask_for_pieces(next));
            }
        }
        self.ask_for_pieces(source);
    }

    /// Has another thread write the pieces that follow on from what is on disk.
    fn write_pieces(&mut self, hash: BlobHash) {
        let Some(download) = self.transfers.downloads.all.get_mut(&hash) else { return };
        let Some(mut writer) = download.writer.take_if(|_| download.pieces.contains_key(&download.written)) else {
            return;
        };
        let (mut end, mut batch, size) = (download.written, Vec::new(), download.size);
        while let Some(bytes) = download.pieces.remove(&end) {
            end += bytes.len() as u64;
            batch.push(bytes);
        }
        let write = move || {
            batch.iter().try_for_each(|bytes| writer.append(bytes))?;
            if end < size { Ok(Written::Partly(writer.into())) } else { writer.finish().map(Written::Wholly) }
        };
        self.handle.offload(write, move |host, written| host.on_written(hash, written));
    }

    fn on_written(&mut self, hash: BlobHash, written: Result<Written, storage::Error>) {
        let Some(mut download) = self.transfers.downloads.all.remove(&hash) else { return };
        match written {
            Ok(Written::Partly(_)) if download.owners.is_empty() => {}
            Ok(Written::Partly(writer)) => {
                let source = download.source;
                (download.written, download.writer) = (writer.written(), Some(*writer));
                self.transfers.downloads.all.insert(hash, download);
                self.write_pieces(hash);
                if let Some(source) = source {
                    self.transfers.downloads.set_source(hash, source);
                    self.ask_for_pieces(source);
                }
            }
            Ok(Written::Wholly(Some(_pin))) => {
                for owner in download.owners {
                    match self.store.pin(hash) {
                        Some(pin) => self.on_stored(owner, pin),
                        None => self.fail_on_disk(owner, &storage::Error::Missing(hash)),
                    }
                }
            }
            Ok(Written::Wholly(None)) => self.on_mismatch(hash, download),
            Err(error) => download.owners.into_iter().for_each(|owner| self.fail_on_disk(owner, &error)),
        }
        self.answer_followers(hash);
    }

    fn on_mismatch(&mut self, hash: BlobHash, download: Download) {
        for &sender in &download.senders {
            self.network.request(sender, Request::Doubt(hash), Purpose::Notice);
        }
        let only_sender =
            download.senders.first().copied().filter(|_| download.senders.len() == 1 && !download.is_resumed);
        // A member that is followed passes pieces on before it can check them, so only an origin is blamed.
        let is_origin = |sender: &PeerId| self.transfers.fetches.values().any(|fetch| fetch.origin == *sender);
        if let Some(sender) = only_sender.filter(is_origin) {
            self.network.offend(sender, &format!("sent a damaged copy of blob {hash:?}"));
        }
        let file = FileRef { id: hash, size: download.size };
        download.owners.into_iter().for_each(|owner| self.on_damaged(owner, file, only_sender));
    }
}
