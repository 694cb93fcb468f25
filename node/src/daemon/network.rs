//! The swarm, and all that keeps this node in touch with its grid.
//!
//! [`Network`] is the swarm's one owner. It finds the privately invited members, keeps a connection to each, and shares
//! the roster with them. A holder of a public ticket, called a volunteer here, keeps only a few (see [`attachment`]).
//! To the rest of the daemon it is a stream of [`Event`]s about authenticated members.

mod address;
mod address_book;
#[cfg(windows)]
mod any_port;
mod attachment;
mod behaviour;
mod codec;
mod conduct;
mod discovery;
mod dns;
mod doctor;
mod exchange;
mod filters;
mod gate;
mod gossip;
mod link;
mod membership;
mod meter;
mod outbox;
mod presence;
mod probe;
mod reach;
mod rendezvous;
mod room;
mod survey;
#[cfg(test)]
mod tests;
mod transport;
mod volunteers;
mod wire;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use config::Settings;
use futures::StreamExt;
use libp2p::core::transport::OptionalTransport;
use libp2p::core::upgrade::Version;
use libp2p::identity::Keypair;
use libp2p::swarm::{self, SwarmEvent};
use libp2p::{Swarm, identify, mdns, ping, relay};
use model::trust::{Roster, SecretKey};
use model::{BlobHash, PeerId};
use parking_lot::Mutex;
use storage::{BucketRecord, Store};
use tokio::sync::{mpsc, watch};
use tracing::debug;

pub use self::address::swarm_id;
pub use self::address_book::AddressBook;
use self::behaviour::{AccessEvent, Behaviour, BehaviourEvent, GridEvent, LanesEvent, NatEvent};
pub use self::exchange::Channel;
pub use self::gate::Gate;
pub use self::meter::Meter;
pub use self::room::allow_open_files;
pub use self::volunteers::Volunteer;
use self::wire::Lane;
pub use self::wire::{PIECE_BYTES, PIECES_AT_ONCE, Piece, Purpose, Request, Response};
use super::Error;

/// Chores are done at least this often.
const CHORE_PERIOD: Duration = Duration::from_secs(1);
/// And, so that a burst of news costs one round of them, at most this often.
const CHORE_GAP: Duration = Duration::from_millis(10);

pub enum Event {
    /// Also when the rights of a member that is up change.
    Up(PeerId),
    Down(PeerId),
    Request {
        from: PeerId,
        request: Request,
        channel: Channel,
    },
    /// Every request ends in one of these, with no response if it failed.
    Answer {
        purpose: Purpose,
        response: Option<Response>,
    },
    Gossip {
        author: PeerId,
        gossip: protocol::Gossip,
    },
    /// The end of a search through Kademlia, with a member that has the blob.
    Located {
        hash: BlobHash,
        found: Option<(PeerId, BucketRecord)>,
    },
    /// The roster or the address book has changed, and should be saved.
    Learned,
    /// It is time to call [`Network::set_presence`] again.
    PresenceWanted,
}

pub struct Network {
    swarm: Swarm<Behaviour>,
    key: SecretKey,
    settings: Settings,
    pub gate: Arc<Mutex<Gate>>,
    pub meter: Arc<Meter>,
    pub book: AddressBook,
    links: HashMap<PeerId, link::Link>,
    outbox: outbox::Outbox,
    discovery: discovery::Discovery,
    attachment: attachment::Attachment,
    reach: reach::Reach,
    presence: presence::OwnPresence,
    subscriptions: gossip::Subscriptions,
    checkup: doctor::Checkup,
    surveys: survey::Surveys,
    events: VecDeque<Event>,
    /// Requests that failed at once. They are reported with the next chores, so a caller that retries does not spin.
    unsent: Vec<Purpose>,
    next_chores: Instant,
    membership_chores: membership::Chores,
    volunteers_unsaved_since: Option<Instant>,
    rendezvous: mpsc::Receiver<rendezvous::Report>,
    announced: watch::Sender<Vec<libp2p::Multiaddr>>,
}

impl Network {
    /// Returns once the node is listening.
    pub async fn start(
        key: SecretKey,
        settings: Settings,
        roster: Roster,
        book: AddressBook,
        store: Store,
    ) -> Result<Self, Error> {
        let keypair = Keypair::ed25519_from_bytes(key.to_bytes()).map_err(std::io::Error::other)?;
        let me = keypair.public().to_peer_id();
        let grid = roster.grid();
        let gate = Arc::new(Mutex::new(Gate::new(roster, key.id(), &settings).ok_or(Error::NoCredential)?));
        let meter = Arc::new(Meter::new(&settings));

        let (circuit_transport, circuits) = relay::client::new(me);
        let open = transport::open(&keypair, OptionalTransport::some(circuit_transport))?;
        let mut behaviour = Behaviour::new(&keypair, &settings, store, circuits)?;
        let tiers = gate.clone();
        behaviour.grid.gossip.excludes = Box::new(move |peer| {
            let gate = tiers.lock();
            gate.is_volunteer()
                || !address::member_id(peer).is_some_and(|peer| gate.standing(&peer).is_ok_and(|it| !it.public))
        });
        // Connections to members are kept until a ping fails.
        let config = swarm::Config::with_tokio_executor().with_idle_connection_timeout(Duration::from_secs(1 << 30));
        // Members speak the same protocols, so a request need not wait a round trip to hear that its own is known.
        let config = config.with_substream_upgrade_protocol_override(Version::V1Lazy);
        let swarm = Swarm::new(transport::gated(open, gate.clone(), meter.clone()), behaviour, me, config);

        let ((reports, rendezvous), (announced, addresses)) = (mpsc::channel(64), watch::channel(Vec::new()));
        if !settings.rendezvous.is_empty() {
            rendezvous::start(&keypair, grid, &settings, addresses, reports)?;
        }
        let mut network = Self {
            discovery: discovery::Discovery::new(settings.bootstrap.iter().chain(&book.ticket), me),
            swarm,
            key,
            settings,
            gate,
            meter,
            book,
            links: HashMap::new(),
            outbox: Default::default(),
            attachment: Default::default(),
            reach: Default::default(),
            presence: Default::default(),
            subscriptions: Default::default(),
            checkup: Default::default(),
            surveys: Default::default(),
            events: VecDeque::new(),
            unsent: Vec::new(),
            next_chores: Instant::now(),
            membership_chores: Default::default(),
            volunteers_unsaved_since: None,
            rendezvous,
            announced,
        };
        network.set_volunteers_apart();
        network.listen().await?;
        Ok(network)
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Event {
        loop {
            if let Some(event) = self.events.pop_front() {
                return event;
            }
            tokio::select! {
                event = self.swarm.select_next_some() => self.on_swarm_event(event),
                () = tokio::time::sleep_until(self.next_chores.into()) => self.do_chores(),
                Some(report) = self.rendezvous.recv() => self.on_rendezvous(report),
            }
        }
    }

    fn do_chores(&mut self) {
        let now = Instant::now();
        std::mem::take(&mut self.unsent).into_iter().for_each(|purpose| self.on_outcome(purpose, None));
        self.tend_membership(now);
        self.prune_connections(now);
        self.tend_presence(now);
        self.hear_refusals(now);
        let next_dial = if self.is_volunteer() {
            self.tend_attachment(now)
        } else {
            self.swarm.behaviour_mut().access.dials.only = None;
            self.tend_probes(now);
            self.reserve_relays(now);
            self.discover(now)
        };
        self.next_chores = next_dial.unwrap_or(now + CHORE_PERIOD).clamp(now + CHORE_GAP, now + CHORE_PERIOD);
    }

    /// Whether this node holds a public ticket and no other.
    fn is_volunteer(&self) -> bool {
        self.gate.lock().is_volunteer()
    }

    fn do_chores_soon(&mut self) {
        self.next_chores = self.next_chores.min(Instant::now() + CHORE_GAP);
    }

    fn on_swarm_event(&mut self, event: SwarmEvent<BehaviourEvent>) {
        match event {
            SwarmEvent::Behaviour(event) => self.on_behaviour_event(event),
            SwarmEvent::ConnectionEstablished { peer_id, connection_id, endpoint, .. } => {
                self.discovery.on_dial_ended(connection_id, Ok(peer_id));
                self.on_dial_back_ended(connection_id, true);
                self.on_connected(peer_id, connection_id, &endpoint);
                self.end_attempt(address::member_id(&peer_id));
            }
            SwarmEvent::ConnectionClosed { peer_id, connection_id, cause, .. } => {
                debug!("a connection to {peer_id} closed: {cause:?}");
                self.on_closed(peer_id, connection_id);
            }
            SwarmEvent::OutgoingConnectionError { connection_id, error, peer_id } => {
                peer_id.as_ref().and_then(address::member_id).into_iter().for_each(|peer| self.on_dial_failed(peer));
                debug!("a dial failed: {error}");
                self.discovery.on_dial_ended(connection_id, Err(&error));
                self.on_dial_back_ended(connection_id, false);
            }
            other => self.on_address_event(other),
        }
    }

    fn on_behaviour_event(&mut self, event: BehaviourEvent) {
        use BehaviourEvent::{Access, Grid, Lanes, Nat};
        match event {
            Lanes(LanesEvent::Capture(event)) => self.on_exchange(Lane::Capture, event),
            Lanes(LanesEvent::Ledger(event)) => self.on_exchange(Lane::Ledger, event),
            Lanes(LanesEvent::Blobs(event)) => self.on_exchange(Lane::Blobs, event),
            Lanes(LanesEvent::Membership(event)) => self.on_exchange(Lane::Membership, event),
            Grid(GridEvent::Gossip(event)) => self.on_gossip(event),
            Grid(GridEvent::Kademlia(event)) => self.on_kademlia(event),
            Grid(GridEvent::Identify(identify::Event::Received { peer_id, connection_id, info })) => {
                self.on_identified(peer_id, connection_id, info);
            }
            Grid(GridEvent::Ping(ping::Event { peer, connection, result })) => self.on_ping(peer, connection, result),
            Access(AccessEvent::Mdns(mdns::Event::Discovered(found))) => {
                found.into_iter().for_each(|(peer, address)| self.hear_of(peer, vec![address]));
            }
            Access(AccessEvent::Upnp(event)) => self.reach.on_upnp(event),
            Nat(NatEvent::HolePunching(event)) => debug!("{event:?}"),
            Nat(NatEvent::Relay(event)) => debug!("{event:?}"),
            _ => {}
        }
    }
}
