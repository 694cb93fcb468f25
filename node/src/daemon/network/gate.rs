//! The membership handshake. It runs on every connection after encryption and before the swarm hears of it, so a
//! non-member reaches no protocol at all: not Identify, Kademlia, gossip or the relay.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::future::poll_fn;
use futures::{AsyncReadExt, AsyncWriteExt};
use libp2p::core::muxing::{StreamMuxerBox, StreamMuxerExt, SubstreamBox};
use model::PeerId;
use model::trust::{Credential, Distrust, Rights, Roster, Standing};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::{debug, info, warn};

use super::address::member_id;
use crate::daemon::unix_time;

/// Opens each side's first stream. The number is the version of everything on the wire.
const MAGIC: &[u8] = b"/brownian/1\n";
const MAX_GREETING_BYTES: u64 = 8 * 1024;
const MAX_NAME_CHARACTERS: usize = 64;
/// A refusal is lost if the connection closes before it has left.
const LINGER: Duration = Duration::from_secs(1);
const MAX_REFUSALS_LOGGED: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub credential: Credential,
    pub name: String,
    /// Differs after a restart, which tells others that their old connections to this node are dead.
    pub incarnation: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Distrust(Distrust),
    #[error("it speaks another protocol, or another version of this one")]
    Foreign,
    #[error("its certificate gives no right to work, submit or keep")]
    NoRights,
    #[error("it misbehaved a moment ago")]
    Shunned,
}

/// What the handshakes share with the swarm's owner.
pub struct Gate {
    pub roster: Roster,
    pub greeting: Greeting,
    /// The latest greeting of each admitted peer, and when it came.
    pub admitted: HashMap<PeerId, (Greeting, Instant)>,
    /// Peers that are turned away until then.
    pub shunned: HashMap<PeerId, Instant>,
    /// Why a member last turned this node away.
    pub rebuff: Option<Refusal>,
    logged: HashMap<PeerId, Refusal>,
}

impl Gate {
    /// `None` if the roster has no credential for `me`.
    pub fn new(roster: Roster, me: PeerId, name: &str) -> Option<Self> {
        let credential = roster.credential(&me, unix_time())?.clone();
        let greeting = Greeting { credential, name: name.into(), incarnation: fastrand::u64(..) };
        let (admitted, shunned, logged) = Default::default();
        Some(Self { roster, greeting, admitted, shunned, rebuff: None, logged })
    }

    /// The standing of any member, whether or not the roster had room for it.
    pub fn standing(&self, peer: &PeerId) -> Result<Standing, Distrust> {
        match self.admitted.get(peer) {
            Some((greeting, _)) => self.roster.standing_with(&greeting.credential, unix_time()),
            None => self.roster.standing(peer, unix_time()),
        }
    }

    fn judge(&mut self, peer: PeerId, mut greeting: Greeting) -> Result<Standing, Refusal> {
        if self.shunned.get(&peer).is_some_and(|&until| Instant::now() < until) {
            return Err(Refusal::Shunned);
        }
        let standing = self.roster.judge(&peer, &greeting.credential, unix_time()).map_err(Refusal::Distrust)?;
        if Rights::INVITE.contains(standing.rights) {
            return Err(Refusal::NoRights);
        }
        // Names end up on terminals.
        greeting.name = greeting.name.chars().filter(|c| !c.is_control()).take(MAX_NAME_CHARACTERS).collect();
        self.admitted.insert(peer, (greeting, Instant::now()));
        Ok(standing)
    }

    fn log_refusal(&mut self, peer: PeerId, refusal: Refusal) {
        if self.logged.len() < MAX_REFUSALS_LOGGED && self.logged.insert(peer, refusal) != Some(refusal) {
            info!("refused {peer:.12}: {refusal}");
        } else {
            debug!("refused {peer}: {refusal}");
        }
    }

    fn note_rebuff(&mut self, peer: PeerId, refusal: Refusal) {
        // Nodes of other grids on the same network are no news.
        if refusal != Refusal::Distrust(Distrust::OtherGrid) && self.rebuff.replace(refusal) != Some(refusal) {
            warn!("{peer:.12} refused this node: {refusal}");
        }
    }
}

/// Lets the connection through if both ends are members. The side that was dialled shows nothing until it has judged
/// the other. In a hole punch both ends dial, so each writes to a stream of its own and neither waits for a turn.
pub async fn admit(
    gate: Arc<Mutex<Gate>>,
    peer: libp2p::PeerId,
    mut muxer: StreamMuxerBox,
    dialled_out: bool,
) -> io::Result<(Standing, StreamMuxerBox)> {
    let peer = member_id(&peer).ok_or_else(|| io::Error::other("the peer's key is not ed25519"))?;
    let greeting = Ok(gate.lock().greeting.clone());
    let mut streams = Vec::new();
    if dialled_out {
        streams.push(say(&mut muxer, &greeting).await?);
    }
    let verdict = match hear(&mut muxer).await? {
        Some(Ok(theirs)) => gate.lock().judge(peer, theirs),
        Some(Err(refusal)) => {
            gate.lock().note_rebuff(peer, refusal);
            return Err(io::Error::other(format!("it refused this node: {refusal}")));
        }
        None => Err(Refusal::Foreign),
    };
    let standing = match verdict {
        Ok(standing) => standing,
        Err(refusal) => {
            gate.lock().log_refusal(peer, refusal);
            if !dialled_out {
                streams.push(say(&mut muxer, &Err(refusal)).await?);
                let hung_up = driving(&mut muxer, std::future::pending::<io::Result<()>>());
                drop(tokio::time::timeout(LINGER, hung_up).await);
            }
            return Err(io::Error::other(refusal));
        }
    };
    if !dialled_out {
        say(&mut muxer, &greeting).await?;
    }
    Ok((standing, muxer))
}

pub(super) async fn say(muxer: &mut StreamMuxerBox, message: &Result<Greeting, Refusal>) -> io::Result<SubstreamBox> {
    let bytes = cbor4ii::serde::to_vec(MAGIC.to_vec(), message).map_err(io::Error::other)?;
    let mut stream = poll_fn(|cx| muxer.poll_outbound_unpin(cx)).await?;
    driving(muxer, async {
        stream.write_all(&bytes).await?;
        stream.close().await
    })
    .await?;
    Ok(stream)
}

/// `None` if what the peer says is no greeting.
pub(super) async fn hear(muxer: &mut StreamMuxerBox) -> io::Result<Option<Result<Greeting, Refusal>>> {
    let mut stream = poll_fn(|cx| muxer.poll_inbound_unpin(cx)).await?;
    driving(muxer, async {
        let mut magic = [0; MAGIC.len()];
        stream.read_exact(&mut magic).await?;
        if magic != MAGIC {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        (&mut stream).take(MAX_GREETING_BYTES).read_to_end(&mut bytes).await?;
        stream.close().await?;
        Ok(cbor4ii::serde::from_slice(&bytes).ok())
    })
    .await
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
