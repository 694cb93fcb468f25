//! The request-response protocols: what is said on each, and within which limits.

use std::time::{Duration, Instant};

use bytes::Bytes;
use libp2p::{Multiaddr, StreamProtocol};
use model::trust::Entries;
use model::{BlobHash, PeerId};
use serde::{Deserialize, Serialize};

use super::Volunteer;
use crate::control::Presence;
use crate::daemon::copies;

/// The largest piece. With its framing it fits the window with which a yamux stream starts, so it takes one round trip.
pub const PIECE_BYTES: u64 = 240 * 1024;
/// How many pieces may be asked of one member at a time.
pub const PIECES_AT_ONCE: usize = 16;

/// A stretch of a blob or a file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Piece {
    pub hash: BlobHash,
    pub offset: u64,
    pub length: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "nearly every request is of the large kind")]
pub enum Request {
    Job(protocol::Request),
    Piece(Piece),
    /// Asks which other member, if any, to fetch this from.
    Route {
        hash: BlobHash,
        avoid: Vec<PeerId>,
    },
    /// The pieces of this blob did not match its hash, so the copy that they came from should be checked.
    Doubt(BlobHash),
    /// Asks for the roster, unless it has this digest.
    Roster(#[serde(with = "serde_bytes")] [u8; 32]),
    News(Entries),
    Volunteers,
    Time,
    Presence {
        serial: u64,
        presence: Presence,
    },
    AskPresence,
    /// Asks to be dialled at this address.
    DialBack(Multiaddr),
    Copies(copies::Ask),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Response {
    Job(protocol::Response),
    Piece(Bytes),
    /// The piece is still on its way to the member asked, which is fetching so many bytes a second.
    Coming {
        rate: u64,
    },
    Absent,
    Route(Option<PeerId>),
    Roster(Entries),
    Volunteers(Vec<Volunteer>),
    Time(u64),
    /// With its serial number.
    Presence(u64, Presence),
    DialledBack {
        arrived: bool,
    },
    Noted,
    Copies(copies::Answer),
}

/// Why a request was sent, and so who gets its answer.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Job(protocol::Token),
    Piece {
        piece: Piece,
        source: PeerId,
        asked: Instant,
    },
    /// For the fetch of this blob.
    Route(BlobHash),
    Roster,
    Time {
        asked: Instant,
    },
    Presence,
    Probe,
    Notice,
    /// A thread waits for the answer under this number.
    Survey(u64),
}

/// Each has streams of its own, so bulk data never keeps a receipt waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    Capture,
    /// Receipts, seals, termination and the records of results.
    Ledger,
    Blobs,
    Membership,
}

impl Request {
    pub fn lane(&self) -> Lane {
        match self {
            Self::Job(request) if request.is_capture() => Lane::Capture,
            Self::Job(_) | Self::Copies(_) => Lane::Ledger,
            Self::Piece(_) | Self::Route { .. } | Self::Doubt(_) => Lane::Blobs,
            Self::Roster(_)
            | Self::News(_)
            | Self::Volunteers
            | Self::Time
            | Self::Presence { .. }
            | Self::AskPresence
            | Self::DialBack(_) => Lane::Membership,
        }
    }
}

impl Lane {
    pub fn protocol(self) -> StreamProtocol {
        StreamProtocol::new(match self {
            Self::Capture => "/brownian/capture/1",
            Self::Ledger => "/brownian/ledger/1",
            Self::Blobs => "/brownian/blobs/1",
            Self::Membership => "/brownian/membership/1",
        })
    }

    /// The largest request and response, in bytes.
    pub fn size_limits(self) -> (u64, u64) {
        match self {
            Self::Capture => (1 << 20, 1 << 20),
            Self::Ledger => (2 << 20, 12 << 20),
            Self::Blobs => (1024, PIECE_BYTES + 1024),
            Self::Membership => (1 << 20, 12 << 20),
        }
    }

    /// How many requests may be under way to one peer.
    pub fn window(self) -> usize {
        match self {
            Self::Capture | Self::Ledger => 24,
            // Some more than for pieces, so that a question about a route never waits behind them.
            Self::Blobs => PIECES_AT_ONCE + 4,
            Self::Membership => 2,
        }
    }

    pub fn timeout(self) -> Duration {
        Duration::from_secs(match self {
            Self::Capture => 10,
            // A window that was right for a fast link can meet the lowest bandwidth setting.
            Self::Blobs => 120,
            Self::Ledger | Self::Membership => 30,
        })
    }
}
