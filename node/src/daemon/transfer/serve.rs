//! Giving pieces to other members, also of what is still arriving here, and naming whom they should follow.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use model::trust::Rights;
use model::{BlobHash, PeerId};

use crate::daemon::Host;
use crate::daemon::network::{Channel, PIECE_BYTES, Piece, Response};

/// A member that waits for a piece which has not arrived here is told so after this long, and asks again.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const MOST_FOLLOWERS: usize = 1024;
/// How many files' chains are remembered, and how many members of each.
const MOST_CHAINS: usize = 4096;
const LONGEST_CHAIN: usize = 256;

#[derive(Default)]
pub struct Uploads {
    /// The members that have asked for a route to each file, in the order of their first asking.
    chains: HashMap<BlobHash, Vec<PeerId>>,
    /// Requests for pieces that are still on their way here.
    followers: Vec<(PeerId, Piece, Channel, Instant)>,
    is_checking: bool,
}

impl Host {
    /// Names the nearest member before the asker in the file's chain. Nobody follows a later member, so no circle forms.
    pub(in crate::daemon) fn serve_route(&mut self, asker: PeerId, hash: BlobHash, avoid: &[PeerId], channel: Channel) {
        // A stranger has no link to other members, and could hold up or spoil the copies of all who followed it.
        if !self.is_trusted_to(&asker, Rights::NONE) {
            return self.network.respond(channel, Response::Route(None));
        }
        let chains = &mut self.transfers.uploads.chains;
        if chains.len() == MOST_CHAINS {
            chains.clear();
        }
        let chain = chains.entry(hash).or_default();
        let place = chain.iter().position(|&peer| peer == asker).unwrap_or(chain.len());
        let via = chain[..place].iter().rev().copied().find(|peer| !avoid.contains(peer) && self.network.is_up(peer));
        if place == chain.len() && place < LONGEST_CHAIN {
            chain.push(asker);
        }
        self.network.respond(channel, Response::Route(via));
    }

    /// Pieces go out unchecked. The receiver checks the whole, and says so if it is wrong.
    pub(in crate::daemon) fn serve_piece(&mut self, asker: PeerId, piece: Piece, channel: Channel) {
        let range = piece.offset..piece.offset.saturating_add(piece.length.min(PIECE_BYTES));
        if self.tap.as_ref().is_some_and(|tap| !tap.serves(piece.hash)) {
            return self.network.respond(channel, Response::Absent);
        }
        if self.store.read_small(piece.hash).is_some() {
            let read = self.store.read_range(piece.hash, range);
            return self.network.respond(channel, read.map_or(Response::Absent, Response::Piece));
        }
        let followers = &mut self.transfers.uploads.followers;
        let is_on_its_way = self.transfers.downloads.written(&piece.hash).is_some_and(|written| written < range.end);
        if is_on_its_way && followers.len() < MOST_FOLLOWERS {
            return followers.push((asker, piece, channel, Instant::now()));
        }
        let (store, sees_copies) = (self.store.clone(), self.is_trusted_to(&asker, Rights::NONE));
        self.handle.offload(
            move || match store.read_piece(piece.hash, range.clone()) {
                Err(storage::Error::Missing(_)) if sees_copies => store.read_copy_piece(piece.hash, range),
                read => read,
            },
            |host, read| {
                let read = read.inspect_err(|error| host.on_read_error(error));
                host.network.respond(channel, read.map_or(Response::Absent, Response::Piece));
            },
        );
    }

    /// Serves the requests that waited for a download, now that it has moved on or ended.
    pub(super) fn answer_followers(&mut self, hash: BlobHash) {
        let written = self.transfers.downloads.written(&hash).unwrap_or(u64::MAX);
        let is_due = |(_, piece, ..): &mut (_, Piece, _, _)| {
            piece.hash == hash && piece.offset.saturating_add(piece.length) <= written
        };
        for (asker, piece, channel, _) in self.transfers.uploads.followers.extract_if(.., is_due).collect::<Vec<_>>() {
            self.serve_piece(asker, piece, channel);
        }
    }

    pub(super) fn dismiss_followers(&mut self, now: Instant) {
        let rate = self.transfers.downloads.rate;
        for (_, _, channel, _) in
            self.transfers.uploads.followers.extract_if(.., |(.., since)| *since + LONGEST_WAIT <= now)
        {
            self.network.respond(channel, Response::Coming { rate });
        }
    }

    /// One at a time, since any member can ask and a check reads the whole blob.
    pub(in crate::daemon) fn check_blob(&mut self, hash: BlobHash) {
        if !std::mem::replace(&mut self.transfers.uploads.is_checking, true) {
            let store = self.store.clone();
            self.handle.offload(
                move || {
                    store.verify_copies(hash);
                    store.verify(hash).err()
                },
                |host, error| {
                    host.transfers.uploads.is_checking = false;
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
