//! The request-response protocols: what is said on each, and within which limits.

use std::time::{Duration, Instant};

use bytes::Bytes;
use libp2p::{Multiaddr, StreamProtocol};
use model::BlobHash;
use model::trust::Entries;
use serde::{Deserialize, Serialize};

use crate::control::Presence;

/// A chunk and its framing fit the window with which a yamux stream starts, so each takes one round trip.
pub const CHUNK_BYTES: u64 = 240 * 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "nearly every request is of the large kind")]
pub enum Request {
    Job(protocol::Request),
    Chunk {
        hash: BlobHash,
        offset: u64,
    },
    /// The chunks of this blob did not match its hash, so the copy that they came from should be checked.
    Doubt(BlobHash),
    /// Asks for the roster, unless it has this digest.
    Roster(#[serde(with = "serde_bytes")] [u8; 32]),
    News(Entries),
    Time,
    Presence {
        serial: u64,
        presence: Presence,
    },
    /// Asks to be dialled at this address.
    DialBack(Multiaddr),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Response {
    Job(protocol::Response),
    Chunk(Option<Bytes>),
    Roster(Entries),
    Time(u64),
    DialledBack { arrived: bool },
    Noted,
}

/// Why a request was sent, and so who gets its answer.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Job(protocol::Token),
    Chunk { transfer: u64, offset: u64 },
    Roster,
    Time { asked: Instant },
    Presence,
    Probe,
    Notice,
}

/// Each has streams of its own, so bulk data never keeps a receipt waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    Capture,
    /// Receipts, seals and termination.
    Ledger,
    Blobs,
    Membership,
}

impl Request {
    pub fn lane(&self) -> Lane {
        match self {
            Self::Job(request) if request.is_capture() => Lane::Capture,
            Self::Job(_) => Lane::Ledger,
            Self::Chunk { .. } | Self::Doubt(_) => Lane::Blobs,
            Self::Roster(_) | Self::News(_) | Self::Time | Self::Presence { .. } | Self::DialBack(_) => {
                Lane::Membership
            }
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
            Self::Blobs => (1024, CHUNK_BYTES + 1024),
            Self::Membership => (1 << 20, 12 << 20),
        }
    }

    /// How many requests may be under way to one peer.
    pub fn window(self) -> usize {
        match self {
            Self::Capture | Self::Ledger => 24,
            Self::Blobs => 8,
            Self::Membership => 2,
        }
    }

    pub fn timeout(self) -> Duration {
        Duration::from_secs(match self {
            Self::Capture => 10,
            // A full window at the lowest bandwidth setting, twice over.
            Self::Blobs => 120,
            Self::Ledger | Self::Membership => 30,
        })
    }
}
