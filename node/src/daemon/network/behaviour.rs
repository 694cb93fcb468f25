//! The libp2p protocols that a member speaks, and their limits.

use std::io;
use std::num::NonZero;
use std::time::Duration;

use config::Settings;
use libp2p::connection_limits::{self, ConnectionLimits};
use libp2p::identity::Keypair;
use libp2p::request_response::{self, ProtocolSupport};
use libp2p::swarm::NetworkBehaviour;
use libp2p::swarm::behaviour::toggle::Toggle;
use libp2p::{StreamProtocol, dcutr, gossipsub, identify, kad, mdns, ping, relay, upnp};
use protocol::tiers::{MOST_ATTACHED, VOLUNTEER_LINKS};
use storage::Store;
use tracing::warn;

use super::codec::Codec;
use super::filters::{DialFilter, PeerFilter};
use super::gossip;
use super::wire::Lane;

pub const KADEMLIA: StreamProtocol = StreamProtocol::new("/brownian/kad/1");
/// Both transports may connect from both ends at once, beside a relayed connection and a reachability probe.
const CONNECTIONS_PER_PEER: u32 = 8;
const PENDING_CONNECTIONS: u32 = 256;
const PING_PERIOD: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(5);

pub type Exchange = request_response::Behaviour<Codec>;

/// In groups, because libp2p nests one level deeper for each field, and walks every level whenever a connection wakes.
#[derive(NetworkBehaviour)]
pub struct Behaviour {
    pub access: Access,
    pub lanes: Lanes,
    pub grid: Grid,
    pub nat: Nat,
}

/// How others get in.
#[derive(NetworkBehaviour)]
pub struct Access {
    pub limits: connection_limits::Behaviour,
    pub dials: DialFilter,
    pub mdns: Toggle<mdns::tokio::Behaviour>,
    pub upnp: Toggle<upnp::tokio::Behaviour>,
}

#[derive(NetworkBehaviour)]
pub struct Lanes {
    pub capture: Exchange,
    pub ledger: Exchange,
    pub blobs: Exchange,
    pub membership: Exchange,
}

/// How members learn of each other, and of what happens.
#[derive(NetworkBehaviour)]
pub struct Grid {
    pub ping: ping::Behaviour,
    pub identify: identify::Behaviour,
    pub kademlia: kad::Behaviour<Store>,
    /// Only among privately invited members.
    pub gossip: PeerFilter<gossipsub::Behaviour>,
}

/// How members behind routers are reached.
#[derive(NetworkBehaviour)]
pub struct Nat {
    pub relay: relay::Behaviour,
    pub circuits: relay::client::Behaviour,
    pub hole_punching: Toggle<dcutr::Behaviour>,
}

impl Behaviour {
    pub fn new(
        key: &Keypair,
        settings: &Settings,
        store: Store,
        circuits: relay::client::Behaviour,
    ) -> io::Result<Self> {
        let me = key.public().to_peer_id();
        let limits = ConnectionLimits::default()
            .with_max_pending_incoming(Some(PENDING_CONNECTIONS))
            .with_max_pending_outgoing(Some(PENDING_CONNECTIONS))
            .with_max_established_per_peer(Some(CONNECTIONS_PER_PEER));
        let identify = identify::Config::new("/brownian/1".into(), key.public())
            // The version is part of a node's presence, which holders of a public ticket do not get.
            .with_agent_version("brownian".into())
            .with_push_listen_addr_updates(true)
            .with_cache_size(0);
        let mdns = settings.mdns.then(|| mdns::tokio::Behaviour::new(mdns::Config::default(), me)).and_then(|mdns| {
            mdns.inspect_err(|error| warn!("members on the local network will not be found by mDNS: {error}")).ok()
        });
        Ok(Self {
            access: Access {
                limits: connection_limits::Behaviour::new(limits),
                dials: DialFilter::default(),
                mdns: mdns.into(),
                upnp: settings.upnp.then(Default::default).into(),
            },
            lanes: Lanes {
                capture: exchange(Lane::Capture),
                ledger: exchange(Lane::Ledger),
                blobs: exchange(Lane::Blobs),
                membership: exchange(Lane::Membership),
            },
            grid: Grid {
                ping: ping::Behaviour::new(ping::Config::new().with_interval(PING_PERIOD).with_timeout(PING_TIMEOUT)),
                identify: identify::Behaviour::new(identify),
                kademlia: kademlia(me, store),
                gossip: PeerFilter::new(gossip::behaviour(key).map_err(io::Error::other)?),
            },
            nat: Nat {
                relay: relay(me, settings),
                circuits,
                hole_punching: settings.hole_punching.then(|| dcutr::Behaviour::new(me)).into(),
            },
        })
    }

    pub fn lane(&mut self, lane: Lane) -> &mut Exchange {
        match lane {
            Lane::Capture => &mut self.lanes.capture,
            Lane::Ledger => &mut self.lanes.ledger,
            Lane::Blobs => &mut self.lanes.blobs,
            Lane::Membership => &mut self.lanes.membership,
        }
    }
}

fn exchange(lane: Lane) -> Exchange {
    let config = request_response::Config::default()
        .with_request_timeout(lane.timeout())
        // Both directions share this limit, and a stream can outlive its request at one end.
        .with_max_concurrent_streams(3 * lane.window());
    Exchange::with_codec(Codec::new(lane), [(lane.protocol(), ProtocolSupport::Full)], config)
}

fn kademlia(me: libp2p::PeerId, store: Store) -> kad::Behaviour<Store> {
    let mut config = kad::Config::new(KADEMLIA);
    // A bucket lives exactly as long as its job needs it, and only the job's protocol decides where copies go.
    config.set_record_ttl(None).set_replication_interval(None).set_publication_interval(None);
    config.set_provider_publication_interval(None).set_caching(kad::Caching::Disabled);
    config.set_periodic_bootstrap_interval(None);
    config.set_record_filtering(kad::StoreInserts::FilterBoth);
    config.set_query_timeout(Duration::from_secs(15)).set_parallelism(const { NonZero::new(8).unwrap() });
    let mut kademlia = kad::Behaviour::with_config(me, store, config);
    kademlia.set_mode(Some(kad::Mode::Server));
    kademlia
}

/// Circuits carry job data, so they last and have no quota; the meter caps their rate.
fn relay(me: libp2p::PeerId, settings: &Settings) -> relay::Behaviour {
    // Volunteers reach a member that is behind a router through its relay.
    let volunteers = MOST_ATTACHED * VOLUNTEER_LINKS;
    let config = relay::Config {
        max_reservations: settings.max_peers,
        reservation_rate_limiters: Vec::new(),
        max_circuits: settings.max_peers.saturating_mul(16).saturating_add(volunteers),
        max_circuits_per_peer: settings.max_peers.saturating_add(volunteers),
        max_circuit_duration: Duration::from_secs(7 * 24 * 3600),
        max_circuit_bytes: 0,
        circuit_src_rate_limiters: Vec::new(),
        ..Default::default()
    };
    let config = config.circuit_src_per_peer(const { NonZero::new(512).unwrap() }, Duration::from_millis(100));
    let mut relay = relay::Behaviour::new(me, config);
    relay.set_status(Some(relay::Status::Disable));
    relay
}
