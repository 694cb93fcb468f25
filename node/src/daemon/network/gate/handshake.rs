//! What two nodes say to each other before either is let in.
//!
//! Each first sends an opening: its wire version, and a proof that it knows the grid's id. Only a peer whose proof
//! holds is sent a greeting, which has the node's name and certificate. The opening must keep its form in every later
//! version, so that any two can name each other's.

use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::future::poll_fn;
use futures::{AsyncReadExt, AsyncWriteExt};
use libp2p::core::ConnectedPoint;
use libp2p::core::muxing::{StreamMuxerBox, StreamMuxerExt, SubstreamBox};
use model::PeerId;
use model::trust::{Distrust, GridId, Standing};
use parking_lot::Mutex;

use super::{Gate, Greeting, Refusal};
use crate::daemon::network::address::{member_id, remote_address, site};

/// The version of everything on the wire.
pub const WIRE_VERSION: u32 = protocol::WIRE_VERSION as u32;
/// Has no proof: a node that dials sends its greeting straight after the version, and one that answers may refuse there.
const FIRST_VERSION: u32 = 1;
const MAGIC: &str = "/brownian/";
const MAX_MESSAGE_BYTES: u64 = 8 * 1024;
/// A refusal is lost if the connection closes before it has left.
const LINGER: Duration = Duration::from_secs(1);

pub type Verdict = Result<Greeting, Refusal>;

/// Names both ends, whose keys the encryption has proved, so it is worth nothing between any other two.
pub fn proof(grid: GridId, from: PeerId, to: PeerId) -> [u8; 32] {
    blake3::derive_key("brownian knowledge of a grid 1", [grid.0.0, from.0, to.0].as_flattened())
}

pub fn opening(version: u32, rest: &[u8]) -> Vec<u8> {
    [format!("{MAGIC}{version}\n").as_bytes(), rest].concat()
}

fn split_opening(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let rest = bytes.strip_prefix(MAGIC.as_bytes())?;
    let (version, rest) = rest.split_at(rest.iter().position(|byte| *byte == b'\n')?);
    Some((str::from_utf8(version).ok()?.parse().ok()?, &rest[1..]))
}

pub fn encode(verdict: &Verdict) -> Vec<u8> {
    model::canonical_bytes(verdict)
}

fn decode(bytes: &[u8]) -> Option<Verdict> {
    cbor4ii::serde::from_slice(bytes).ok()
}

/// Lets the connection through if both ends are members. The side that was dialled speaks second, and shows nothing until
/// it has judged the other. In a hole punch both ends dial, so each writes to streams of its own and neither waits.
pub async fn admit(
    gate: Arc<Mutex<Gate>>,
    peer: libp2p::PeerId,
    muxer: StreamMuxerBox,
    endpoint: &ConnectedPoint,
) -> io::Result<(Standing, StreamMuxerBox)> {
    let peer = member_id(&peer).ok_or_else(|| io::Error::other("the peer's key is not ed25519"))?;
    let (dialled_out, site) = (endpoint.is_dialer(), site(&remote_address(endpoint)));
    let mut handshake = Handshake { gate, peer, dialled_out, site, channel: Streams::new(muxer) };
    handshake.exchange_openings().await?;
    let standing = handshake.exchange_greetings().await?;
    Ok((standing, handshake.channel.muxer))
}

struct Handshake {
    gate: Arc<Mutex<Gate>>,
    peer: PeerId,
    dialled_out: bool,
    site: u64,
    channel: Streams,
}

impl Handshake {
    async fn exchange_openings(&mut self) -> io::Result<()> {
        let (grid, me) = self.gate.lock().identity();
        let own = opening(WIRE_VERSION, &proof(grid, me, self.peer));
        if self.dialled_out {
            self.channel.say(&own).await?;
        }
        let heard = self.channel.hear().await?;
        let to_strangers = opening(WIRE_VERSION, &[]);
        let Some((version, rest)) = split_opening(&heard) else {
            return self.refuse(Refusal::Foreign, &to_strangers).await;
        };
        // `blake3::Hash` compares in constant time.
        let knows_grid =
            rest.first_chunk().is_some_and(|shown| blake3::Hash::from(proof(grid, self.peer, me)) == *shown);
        match version {
            WIRE_VERSION if !knows_grid => self.refuse(Refusal::Distrust(Distrust::OtherGrid), &to_strangers).await,
            WIRE_VERSION if self.dialled_out => Ok(()),
            WIRE_VERSION => self.channel.say(&own).await,
            FIRST_VERSION => {
                let greeting = decode(rest).and_then(Result::ok);
                let is_member = self.gate.lock().note_other_version(self.peer, version, greeting.as_ref(), false);
                // In these words that version tells its own user what is wrong, or keeps quiet about a stranger.
                let why = if is_member { Refusal::Foreign } else { Refusal::Distrust(Distrust::OtherGrid) };
                self.refuse(Refusal::Version(version), &opening(version, &encode(&Err(why)))).await
            }
            _ => {
                self.gate.lock().note_other_version(self.peer, version, None, knows_grid);
                self.refuse(Refusal::Version(version), if knows_grid { &own } else { &to_strangers }).await
            }
        }
    }

    async fn exchange_greetings(&mut self) -> io::Result<Standing> {
        let own = encode(&Ok(self.gate.lock().greeting.clone()));
        if self.dialled_out {
            self.channel.say(&own).await?;
        }
        let verdict = match decode(&self.channel.hear().await?) {
            Some(Ok(theirs)) => self.gate.lock().judge(self.peer, theirs, self.site, self.dialled_out),
            Some(Err(refusal)) => {
                self.gate.lock().note_rebuff(self.peer, refusal);
                if refusal == Refusal::Full
                    && let Ok(Ok(referrals)) = self.channel.hear().await.map(|bytes| cbor4ii::serde::from_slice(&bytes))
                {
                    self.gate.lock().referrals_heard = referrals;
                }
                return Err(io::Error::other(format!("it refused this node: {refusal}")));
            }
            None => Err(Refusal::Foreign),
        };
        match verdict {
            Ok(standing) if self.dialled_out => Ok(standing),
            Ok(standing) => self.channel.say(&own).await.map(|()| standing),
            Err(refusal) => self.refuse(refusal, &encode(&Err(refusal))).await,
        }
    }

    /// Always fails. A peer that dialled is sent `answer` first.
    async fn refuse<T>(&mut self, refusal: Refusal, answer: &[u8]) -> io::Result<T> {
        self.gate.lock().log_refusal(self.peer, refusal);
        if !self.dialled_out {
            self.channel.say(answer).await?;
            if refusal == Refusal::Full {
                let referrals = model::canonical_bytes(&self.gate.lock().referrals);
                self.channel.say(&referrals).await?;
            }
            let hung_up = driving(&mut self.channel.muxer, std::future::pending::<io::Result<()>>());
            drop(tokio::time::timeout(LINGER, hung_up).await);
        }
        Err(io::Error::other(refusal))
    }
}

/// Carries each message on a stream of its own.
pub struct Streams {
    pub muxer: StreamMuxerBox,
    /// Dropping a stream could reset it before its bytes have left.
    sent: Vec<SubstreamBox>,
}

impl Streams {
    pub fn new(muxer: StreamMuxerBox) -> Self {
        Self { muxer, sent: Vec::new() }
    }

    pub async fn say(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut stream = poll_fn(|cx| self.muxer.poll_outbound_unpin(cx)).await?;
        driving(&mut self.muxer, async {
            stream.write_all(bytes).await?;
            stream.close().await
        })
        .await?;
        self.sent.push(stream);
        Ok(())
    }

    pub async fn hear(&mut self) -> io::Result<Vec<u8>> {
        let mut stream = poll_fn(|cx| self.muxer.poll_inbound_unpin(cx)).await?;
        driving(&mut self.muxer, async {
            let mut bytes = Vec::new();
            (&mut stream).take(MAX_MESSAGE_BYTES).read_to_end(&mut bytes).await?;
            stream.close().await?;
            Ok(bytes)
        })
        .await
    }
}

/// A stream moves only while its muxer is polled.
async fn driving<T>(muxer: &mut StreamMuxerBox, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let mut work = std::pin::pin!(work);
    poll_fn(|cx| {
        let connection = muxer.poll_unpin(cx);
        match (work.as_mut().poll(cx), connection) {
            (Poll::Pending, Poll::Ready(Err(error))) => Poll::Ready(Err(error)),
            (outcome, _) => outcome,
        }
    })
    .await
}
