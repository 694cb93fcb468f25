//! Blobs on their way: in pieces, within the node's own window for each peer, and going on from where they broke off.
//!
//! A node that is asked for a large blob may send the asker on to another that has it. That is not modelled, so every
//! copy here costs its source's link.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use model::{Blob, BlobHash, JobId, PeerId};
use protocol::{Event, FetchOutcome, Token, Window};

use super::network::{ENVELOPE_BYTES, TIME_OUT};
use super::{Grid, Lie, Life, Occurrence};

const REPORT_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Transfers {
    fetches: BTreeMap<Token, Fetch>,
    flows: BTreeMap<usize, Flow>,
    /// The bytes that have come of each blob that is not whole yet.
    partial: BTreeMap<BlobHash, u64>,
}

impl Transfers {
    pub fn are_under_way(&self) -> bool {
        !self.fetches.is_empty()
    }
}

struct Fetch {
    job: JobId,
    blob: Blob,
    source: usize,
    /// The piece that has been asked for, and when.
    piece: Option<(Piece, Duration)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Piece {
    token: Token,
    job: JobId,
    hash: BlobHash,
    offset: u64,
    length: u64,
}

/// What one machine is fetching from one other.
#[derive(Default)]
struct Flow {
    window: Window,
    asked: u64,
    waiting: VecDeque<Token>,
    reported_at: Duration,
}

impl Grid {
    /// A blob's size on a link. A quarter of the blobs carry ballast, which stands for the files of real ones.
    fn weight(&self, blob: Blob) -> u64 {
        blob.bytes.saturating_add(if blob.hash.0[0] < 64 { self.network.links.ballast } else { 0 })
    }

    pub(super) fn start_fetch(&mut self, index: usize, token: Token, job: JobId, blob: Blob, source: PeerId) {
        let (source, machine) = (self.address_of(&source), &mut self.machines[index]);
        if !machine.disk.has_room_for(blob) {
            let (life, refusal) = (machine.life, Event::Fetched { token, outcome: FetchOutcome::NoRoom });
            self.census.count("fetches without room");
            return self.schedule(self.now, life, Occurrence::Event(refusal));
        }
        machine.transfers.fetches.insert(token, Fetch { job, blob, source, piece: None });
        machine.transfers.flows.entry(source).or_default().waiting.push_back(token);
        self.ask_for_pieces(index, source);
    }

    fn ask_for_pieces(&mut self, index: usize, source: usize) {
        loop {
            let Transfers { fetches, flows, partial } = &mut self.machines[index].transfers;
            let flow = flows.entry(source).or_default();
            let room = flow.window.bytes().saturating_sub(flow.asked);
            let Some(token) = flow.waiting.pop_front_if(|_| room > flow.window.bytes() / 4) else { return };
            let Some(&Fetch { job, blob, .. }) = fetches.get(&token) else { continue };
            let offset = partial.get(&blob.hash).copied().unwrap_or(0);
            let length = room.min(self.weight(blob).saturating_sub(offset));
            let (piece, machine) = (Piece { token, job, hash: blob.hash, offset, length }, &mut self.machines[index]);
            machine.transfers.fetches.entry(token).and_modify(|fetch| fetch.piece = Some((piece, self.now)));
            machine.transfers.flows.entry(source).or_default().asked += length;
            let from = machine.life;
            self.schedule(self.now + TIME_OUT, from, Occurrence::Piece(piece, None));
            if let Some(time) = self.send_control(index, source, 64) {
                self.schedule(time, self.machines[source].life, Occurrence::AskedForPiece { from, piece });
            }
        }
    }

    pub(super) fn serve_piece(&mut self, index: usize, to: Life, piece: Piece) {
        let machine = &mut self.machines[index];
        let damaged = machine.disk.damaged.contains(&piece.hash);
        let bytes = machine.disk.read(piece.job, piece.hash).filter(|_| machine.lie != Some(Lie::WithholdsData));
        let length = if bytes.is_some() { piece.length as usize } else { 0 };
        if let Some(time) = self.arrival(index, to.index, ENVELOPE_BYTES + length) {
            self.schedule(time, to, Occurrence::Piece(piece, bytes));
        }
        if damaged {
            self.handle(index, Event::BlobLost(piece.hash));
        }
    }

    /// A piece has come, with the whole blob for when it is the last, or has failed.
    pub(super) fn receive_piece(&mut self, index: usize, piece: Piece, bytes: Option<Bytes>) {
        let (token, Transfers { fetches, flows, partial }) = (piece.token, &mut self.machines[index].transfers);
        let Some(fetch) = fetches.get_mut(&token) else { return };
        let Some((_, asked_at)) = fetch.piece.take_if(|(awaited, _)| *awaited == piece) else { return };
        let (source, blob, flow) = (fetch.source, fetch.blob, flows.entry(fetch.source).or_default());
        flow.asked -= piece.length;
        let Some(bytes) = bytes else { return self.end_fetch(index, token, FetchOutcome::Failed) };
        flow.window.on_piece(piece.length, self.now - asked_at);
        let received = partial.entry(piece.hash).or_default();
        *received = (*received).max(piece.offset + piece.length);
        if *received >= self.weight(blob) {
            self.machines[index].transfers.partial.remove(&piece.hash);
            let outcome =
                if self.store(index, piece.job, [bytes]) { FetchOutcome::Stored } else { FetchOutcome::NoRoom };
            self.end_fetch(index, token, outcome);
        } else {
            self.census.count("pieces of large blobs");
            self.machines[index].transfers.flows.entry(source).or_default().waiting.push_front(token);
            self.ask_for_pieces(index, source);
        }
        self.report_fetches(index, source);
    }

    fn report_fetches(&mut self, index: usize, source: usize) {
        let Transfers { fetches, flows, .. } = &mut self.machines[index].transfers;
        let Some(flow) = flows.get_mut(&source).filter(|flow| flow.reported_at + REPORT_PERIOD <= self.now) else {
            return;
        };
        flow.reported_at = self.now;
        let under_way = fetches.iter().filter(|(_, fetch)| fetch.source == source);
        for (token, blob) in under_way.map(|(&token, fetch)| (token, fetch.blob)).collect::<Vec<_>>() {
            self.handle(index, Event::Fetching { token, bytes: self.weight(blob) });
        }
    }

    fn end_fetch(&mut self, index: usize, token: Token, outcome: FetchOutcome) {
        if let Some(fetch) = self.machines[index].transfers.fetches.remove(&token) {
            self.ask_for_pieces(index, fetch.source);
            self.handle(index, Event::Fetched { token, outcome });
        }
    }

    /// The connection to a peer has closed.
    pub(super) fn fail_fetches(&mut self, index: usize, peer: usize) {
        let under_way = self.machines[index].transfers.fetches.values().filter(|fetch| fetch.source == peer);
        for (piece, _) in under_way.filter_map(|fetch| fetch.piece).collect::<Vec<_>>() {
            self.schedule(self.now, self.machines[index].life, Occurrence::Piece(piece, None));
        }
    }

    /// Stores all of the blobs or none, and tells the member if the disk is running low.
    pub fn store(&mut self, index: usize, job: JobId, blobs: impl IntoIterator<Item = Bytes>) -> bool {
        let machine = &mut self.machines[index];
        let stored = machine.disk.store(job, blobs.into_iter().collect());
        if machine.disk.is_low() {
            let life = machine.life;
            self.schedule(self.now, life, Occurrence::Event(Event::DiskLow));
        }
        stored
    }
}
