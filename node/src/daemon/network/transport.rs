//! TCP, QUIC and relayed connections, all behind the gate.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use libp2p::core::muxing::StreamMuxerBox;
use libp2p::core::transport::timeout::TransportTimeout;
use libp2p::core::transport::{Boxed, OptionalTransport};
use libp2p::core::upgrade::Version;
use libp2p::identity::Keypair;
use libp2p::{Transport, noise, quic, relay, tcp, yamux};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::dns::Resolving;
use super::gate::{self, Gate};
use super::meter::{Meter, MeteredMuxer};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub type Connections = Boxed<(libp2p::PeerId, StreamMuxerBox)>;

/// Encrypted and multiplexed connections to any libp2p peer, by number or by name.
pub fn open(key: &Keypair, circuits: OptionalTransport<relay::client::Transport>) -> io::Result<Connections> {
    let direct = tcp::tokio::Transport::new(tcp::Config::new().nodelay(true));
    #[cfg(windows)]
    let direct = super::any_port::AnyPort(direct);
    let streams = circuits
        .or_transport(direct)
        .upgrade(Version::V1Lazy)
        .authenticate(noise::Config::new(key).map_err(io::Error::other)?)
        .multiplex(yamux::Config::default())
        .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)));
    let packets =
        quic::tokio::Transport::new(quic::Config::new(key)).map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)));
    let both = streams.or_transport(packets).map(|either, _| either.into_inner()).boxed();
    Ok(TransportTimeout::new(Resolving::new(both), HANDSHAKE_TIMEOUT).boxed())
}

/// Lets only members through, and meters them.
pub fn gated(open: Connections, gate: Arc<Mutex<Gate>>, meter: Arc<Meter>) -> Connections {
    open.and_then(move |(peer, muxer), endpoint| async move {
        let (standing, inner) = timeout(HANDSHAKE_TIMEOUT, gate::admit(gate, peer, muxer, &endpoint)).await??;
        let volunteer = standing.public.then(|| meter.volunteer(peer));
        // A relayed connection runs inside a stream that is metered already.
        let muxer =
            if endpoint.is_relayed() { inner } else { StreamMuxerBox::new(MeteredMuxer { inner, meter, volunteer }) };
        io::Result::Ok((peer, muxer))
    })
    .boxed()
}
