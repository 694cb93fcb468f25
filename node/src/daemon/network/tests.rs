//! A real node on loopback, and a bare libp2p client that shows it whatever it likes and then asks for everything.

mod handshake;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use config::{ByteSize, Dirs, Settings};
use futures::StreamExt;
use libp2p::core::transport::OptionalTransport;
use libp2p::identity::Keypair;
use libp2p::multiaddr::Protocol;
use libp2p::request_response::{self, Message, ProtocolSupport, cbor};
use libp2p::swarm::{self, NetworkBehaviour, SwarmEvent};
use libp2p::{Multiaddr, Swarm, Transport, gossipsub, identify, kad, relay};
use model::trust::{Credential, Invitation, Rights, SecretKey, Ticket};
use model::{BlobHash, JobId};
use protocol::capture;
use serde_bytes::ByteBuf;
use storage::{BucketRecord, Durability, Store};
use tempfile::TempDir;

use super::address::{member_id, split_peer};
use super::behaviour::{Behaviour, BehaviourEvent, GridEvent, LanesEvent, NatEvent};
use super::gate::handshake::{Streams, encode, opening, proof};
use super::gate::{Greeting, WIRE_VERSION};
use super::{Lane, PIECE_BYTES, Request, Response, transport};
use crate::control::Terms;
use crate::daemon::tests::{PATIENCE, eventually};
use crate::daemon::{Daemon, unix_time};

const SECRET: &[u8] = b"a bucket that only members may see";
static LARGE: [u8; PIECE_BYTES as usize] = [7; PIECE_BYTES as usize];

fn key(seed: u8) -> SecretKey {
    SecretKey::from_bytes([seed; 32])
}

/// A ticket from the founder of grid number `grid`, who is never up.
fn ticket(grid: u8, rights: Rights, ends: Option<u64>) -> Ticket {
    let founder = Credential::found(key(grid), key(200).id(), 0);
    let terms = Invitation { rights, public: false, admits_until: None, membership_ends: ends };
    Ticket::issue(&key(200), &founder, key(201), terms, 0).unwrap()
}

fn certified(visitor: u8) -> Credential {
    ticket(1, Rights::WORK, None).redeem(key(visitor).id(), 0).unwrap()
}

/// A node that holds two blobs, and relays.
struct Target {
    daemon: Daemon,
    dir: TempDir,
}

impl Target {
    fn settings() -> Settings {
        let mut settings = Settings {
            relay_bandwidth: ByteSize::kb(500),
            volunteer_bandwidth: ByteSize::kb(500),
            ..Settings::loopback(0)
        };
        settings.listen.push("/ip4/127.0.0.1/udp/0/quic-v1".parse().unwrap());
        settings.external.push("/ip4/127.0.0.1/tcp/1".parse().unwrap());
        settings
    }

    fn start(join: Option<Ticket>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let daemon = Daemon::start(&Dirs::within(dir.path().into()), Self::settings(), join).unwrap();
        let store = daemon.handle.ask(|host| Ok(host.store.clone())).unwrap();
        let pins = [SECRET, &LARGE].map(|bytes| store.put(BlobHash::of(bytes), bytes, None).unwrap());
        store.archive(JobId::default(), &(), &pins.each_ref().map(|pin| pin.hash())).unwrap();
        daemon.handle.tell(|host| host.network.subscribe(JobId::default()));
        Self { daemon, dir }
    }

    fn in_grid_one() -> Self {
        Self::start(Some(ticket(1, Rights::WORK, None)))
    }

    fn restart(self) -> Self {
        drop(self.daemon);
        let daemon = Daemon::start(&Dirs::within(self.dir.path().into()), Self::settings(), None).unwrap();
        Self { daemon, dir: self.dir }
    }

    fn address(&self, transport: &str) -> Multiaddr {
        let listening =
            || self.daemon.handle.status().unwrap().addresses.into_iter().skip(1).find(|at| at.contains(transport));
        eventually("a listener", || listening().is_some());
        listening().unwrap().parse().unwrap()
    }

    fn peers(&self) -> usize {
        self.daemon.handle.status().unwrap().peers
    }
}

/// It shows `credential`, if it has one, and goes on whatever the answer.
fn client<B: NetworkBehaviour>(
    seed: u8,
    credential: Option<Credential>,
    behaviour: impl FnOnce(&Keypair, relay::client::Behaviour) -> B,
) -> Swarm<B> {
    let keypair = Keypair::ed25519_from_bytes([seed; 32]).unwrap();
    let me = keypair.public().to_peer_id();
    let (circuit_transport, circuits) = relay::client::new(me);
    let open = transport::open(&keypair, OptionalTransport::some(circuit_transport)).unwrap();
    let transport = open.and_then(move |(peer, muxer), _| async move {
        let mut streams = Streams::new(muxer);
        if let Some(credential) = credential {
            let proof = proof(credential.grid(), key(seed).id(), member_id(&peer).unwrap());
            streams.say(&opening(WIRE_VERSION, &proof)).await?;
            streams.hear().await?;
            streams.say(&encode(&Ok(Greeting { credential, name: String::new(), incarnation: 0 }))).await?;
            streams.hear().await?;
        }
        std::io::Result::Ok((peer, streams.muxer))
    });
    Swarm::new(transport.boxed(), behaviour(&keypair, circuits), me, swarm::Config::with_tokio_executor())
}

fn visitor(seed: u8, credential: Option<Credential>) -> (Swarm<Behaviour>, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path(), Durability::None).unwrap();
    (
        client(seed, credential, |key, circuits| Behaviour::new(key, &Settings::loopback(0), store, circuits).unwrap()),
        dir,
    )
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await.expect("the visit ends") })
}

const EVERYTHING: [&str; 7] = ["bucket", "capture", "gossip", "identify", "record", "relay", "roster"];

/// What a visitor has got by the time that it has everything or is hung up on.
fn loot(address: Multiaddr, seed: u8, credential: Option<Credential>) -> Vec<&'static str> {
    block_on(async {
        let (mut swarm, _dir) = visitor(seed, credential);
        let (hash, mut loot) = (BlobHash::of(SECRET), BTreeSet::new());
        swarm.dial(address.clone()).unwrap();
        while loot.len() < EVERYTHING.len() {
            let event = match swarm.select_next_some().await {
                SwarmEvent::ConnectionEstablished { peer_id, .. } => {
                    swarm.listen_on(address.clone().with(Protocol::P2pCircuit)).unwrap();
                    let ask = swarm.behaviour_mut();
                    ask.lanes.capture.send_request(&peer_id, Ok(Request::Job(fetch())));
                    ask.lanes.blobs.send_request(
                        &peer_id,
                        Ok(Request::Piece(super::Piece { hash, offset: 0, length: PIECE_BYTES })),
                    );
                    ask.lanes.membership.send_request(&peer_id, Ok(Request::Roster([0; 32])));
                    ask.grid.kademlia.add_address(&peer_id, address.clone());
                    ask.grid.kademlia.get_record(BucketRecord::key(hash));
                    continue;
                }
                SwarmEvent::ConnectionClosed { .. } | SwarmEvent::OutgoingConnectionError { .. } => break,
                SwarmEvent::Behaviour(event) => event,
                _ => continue,
            };
            loot.extend(prize(event));
        }
        loot.into_iter().collect()
    })
}

fn prize(event: BehaviourEvent) -> Option<&'static str> {
    use request_response::Event::Message as Received;
    Some(match event {
        BehaviourEvent::Lanes(LanesEvent::Capture(Received { message: Message::Response { .. }, .. })) => "capture",
        BehaviourEvent::Lanes(LanesEvent::Membership(Received { message: Message::Response { .. }, .. })) => "roster",
        BehaviourEvent::Lanes(LanesEvent::Blobs(Received {
            message: Message::Response { response: Response::Piece(bytes), .. },
            ..
        })) if bytes == SECRET => "bucket",
        BehaviourEvent::Grid(GridEvent::Gossip(gossipsub::Event::Subscribed { .. })) => "gossip",
        BehaviourEvent::Grid(GridEvent::Identify(identify::Event::Received { .. })) => "identify",
        BehaviourEvent::Nat(NatEvent::Circuits(relay::client::Event::ReservationReqAccepted { .. })) => "relay",
        BehaviourEvent::Grid(GridEvent::Kademlia(kad::Event::OutboundQueryProgressed {
            result: kad::QueryResult::GetRecord(Ok(kad::GetRecordOk::FoundRecord(found))),
            ..
        })) if BucketRecord::read(&found.record)?.1.bytes? == SECRET => "record",
        _ => return None,
    })
}

fn fetch() -> protocol::Request {
    let ask = capture::Ask::Fetch(vec![model::BucketId::default()]);
    let fetch = capture::Request {
        attempt: capture::AttemptId(1),
        serial: 0,
        rule: Default::default(),
        rate: None,
        steps: 0,
        ask,
    };
    protocol::Request { version: protocol::WIRE_VERSION, job: JobId::default(), ask: protocol::Ask::Capture(fetch) }
}

#[test]
fn only_a_member_gets_anything_from_any_protocol() {
    let target = Target::in_grid_one();
    let me = key(10).id();
    let mut forged = model::canonical_bytes(&certified(10));
    *forged.last_mut().unwrap() ^= 1;
    let outsiders = [
        ("no", None),
        ("a stolen", Some(certified(11))),
        ("a forged", Some(cbor4ii::serde::from_slice(&forged).unwrap())),
        ("an expired", ticket(1, Rights::ALL, Some(unix_time() - 1)).redeem(me, 0).ok()),
        ("a rightless", ticket(1, Rights::NONE, None).redeem(me, 0).ok()),
        ("another grid's", ticket(2, Rights::ALL, None).redeem(me, 0).ok()),
    ];
    for (member, transport) in [(20, "tcp"), (21, "quic")] {
        for (kind, credential) in &outsiders {
            assert_eq!(
                loot(target.address(transport), 10, credential.clone()),
                [""; 0],
                "with {kind} certificate over {transport}"
            );
        }
        assert_eq!(loot(target.address(transport), member, Some(certified(member))), EVERYTHING, "over {transport}");
    }
}

#[test]
fn a_revoked_member_gets_nothing_even_after_a_restart() {
    let target = Target::start(None);
    let mut control = target.daemon.client().unwrap();
    let ticket: Ticket = control.invite(Terms::default()).unwrap().ticket.parse().unwrap();
    let credential = |seed| ticket.redeem(key(seed).id(), unix_time()).ok();
    assert_eq!(loot(target.address("tcp"), 10, credential(10)), EVERYTHING);
    assert_eq!(control.revoke(&key(10).id().to_string()[..8]).unwrap().members, [key(10).id()]);
    let target = target.restart();
    assert_eq!(loot(target.address("tcp"), 10, credential(10)), [""; 0]);
    assert_eq!(loot(target.address("tcp"), 11, credential(11)), [""; 0], "the same ticket, under a new key");
}

#[test]
fn a_member_gets_a_record_through_kademlia_after_its_holder_restarts() {
    let target = Target::in_grid_one().restart();
    target.daemon.handle.tell(|host| host.network.subscribe(JobId::default()));
    assert_eq!(loot(target.address("tcp"), 10, Some(certified(10))), EVERYTHING);

    let dir = tempfile::tempdir().unwrap();
    let settings = Settings { bootstrap: vec![split_peer(target.address("tcp")).0], ..Settings::loopback(0) };
    let other = Daemon::start(&Dirs::within(dir.path().into()), settings, Some(ticket(1, Rights::WORK, None))).unwrap();
    for bytes in [SECRET, &LARGE] {
        let fetch = || other.client().unwrap().blob(JobId::default(), BlobHash::of(bytes), &files::Files::temporary());
        eventually("the blob to be found", || fetch().is_ok_and(|found| found == bytes));
    }
}

/// Sends the same request over and over, and returns when it is hung up on.
fn pester<T: serde::Serialize + serde::de::DeserializeOwned + Clone + Send + 'static>(
    target: &Target,
    seed: u8,
    lane: Lane,
    request: T,
) {
    let address = target.address("tcp");
    block_on(async {
        let protocols = [(lane.protocol(), ProtocolSupport::Outbound)];
        let mut swarm = client(seed, Some(certified(seed)), |_, _| {
            cbor::Behaviour::<T, Response>::new(protocols, Default::default())
        });
        swarm.dial(address).unwrap();
        loop {
            match swarm.select_next_some().await {
                SwarmEvent::ConnectionEstablished { peer_id: peer, .. }
                | SwarmEvent::Behaviour(request_response::Event::OutboundFailure { peer, .. }) => {
                    swarm.behaviour_mut().send_request(&peer, request.clone());
                }
                SwarmEvent::ConnectionClosed { .. } | SwarmEvent::OutgoingConnectionError { .. } => break,
                SwarmEvent::Behaviour(_) => panic!("nonsense was answered"),
                _ => {}
            }
        }
    });
}

#[test]
fn a_member_that_sends_nonsense_is_cut_off_and_others_are_still_served() {
    let target = Target::in_grid_one();
    pester(&target, 10, Lane::Ledger, "no such request".to_owned());
    pester(&target, 11, Lane::Ledger, 7);
    pester(
        &target,
        12,
        Lane::Blobs,
        [("Doubt".to_owned(), ByteBuf::from(vec![0; 100_000]))]
            .into_iter()
            .collect::<std::collections::BTreeMap<_, _>>(),
    );
    pester(&target, 13, Lane::Capture, Request::Time);
    for seed in 10..=13 {
        assert_eq!(loot(target.address("tcp"), seed, Some(certified(seed))), [""; 0], "visitor {seed}");
    }
    eventually("all to have gone", || target.peers() == 0);
    assert_eq!(loot(target.address("tcp"), 14, Some(certified(14))), EVERYTHING);
}

#[test]
fn the_relay_carries_bulk_data_within_its_cap() {
    let (relay, holder) = (Target::in_grid_one(), Target::in_grid_one());
    let circuit = relay.address("tcp").with(Protocol::P2pCircuit);
    let (listen_on, holder_id) = (circuit.clone(), split_peer(holder.address("tcp")).1.unwrap());
    holder.daemon.handle.tell(|host| _ = host.network.swarm.listen_on(listen_on));
    holder.address("p2p-circuit");
    is_slowed(circuit.with(Protocol::P2p(holder_id)), certified(10));
}

#[test]
fn a_volunteer_gets_bulk_data_within_its_cap() {
    let target = Target::start(None);
    let ticket: Ticket = target.daemon.client().unwrap().invite(Terms::public()).unwrap().ticket.parse().unwrap();
    is_slowed(target.address("quic"), ticket.redeem(key(10).id(), unix_time()).unwrap());
}

fn is_slowed(address: Multiaddr, credential: Credential) {
    let holder_id = split_peer(address.clone()).1.unwrap();
    let took = block_on(async {
        let (mut swarm, _dir) = visitor(10, Some(credential));
        let (start, addresses) = (Instant::now(), vec![address]);
        for _ in 0..4 {
            let request = Request::Piece(super::Piece { hash: BlobHash::of(&LARGE), offset: 0, length: PIECE_BYTES });
            swarm.behaviour_mut().lanes.blobs.send_request_with_addresses(&holder_id, Ok(request), addresses.clone());
        }
        let chunks = swarm.filter_map(|event| async {
            match event {
                SwarmEvent::Behaviour(BehaviourEvent::Lanes(LanesEvent::Blobs(request_response::Event::Message {
                    message: Message::Response { response: Response::Piece(chunk), .. },
                    ..
                }))) => Some(chunk),
                _ => None,
            }
        });
        assert!(chunks.take(4).all(|chunk| async move { chunk == LARGE[..] }).await);
        start.elapsed()
    });
    // Load can only make it slower: 983 kB at 500 kB a second.
    assert!(took > Duration::from_millis(1700), "it took {took:?}");
}

#[test]
fn a_member_that_floods_is_cut_off() {
    let (target, flooder) = (Target::in_grid_one(), Target::in_grid_one());
    let (address, peer) = (target.address("tcp"), split_peer(flooder.address("tcp")).1.unwrap());
    flooder.daemon.handle.tell(|host| _ = host.network.swarm.dial(address));
    eventually("the two to meet", || target.peers() == 1);
    // No loopback client is sure to outrun the limit on a busy machine, so the messages are counted in place.
    let flood =
        move |host: &mut crate::daemon::Host| Ok((0..1_000_000).filter_map(|_| host.network.police(&peer)).count());
    assert!(target.daemon.handle.ask(flood).unwrap() < 1_000_000);
    eventually("the flooder to be told", || flooder.daemon.handle.status().unwrap().activity.contains("misbehaved"));
    assert_eq!(target.peers(), 0);
}

#[test]
fn gossip_is_heard_for_each_of_a_thousand_jobs() {
    let job = |number: u32| JobId(*blake3::hash(&number.to_le_bytes()).as_bytes().first_chunk().unwrap());
    block_on(async {
        let (mut networks, mut dirs) = (Vec::<super::Network>::new(), Vec::new());
        for seed in [10, 11] {
            let mut roster = model::trust::Roster::new(certified(seed).grid());
            roster.merge(model::trust::Entries { credentials: vec![certified(seed)], revocations: Vec::new() });
            let bootstrap = networks.iter().flat_map(|network| network.addresses()).collect();
            let settings = Settings { bootstrap, ..Settings::loopback(0) };
            dirs.push(tempfile::tempdir().unwrap());
            let store = Store::open(dirs[networks.len()].path(), Durability::None).unwrap();
            let mut network =
                super::Network::start(key(seed), settings, roster, Default::default(), store).await.unwrap();
            // Jobs that have ended must not take a shared topic away with them.
            (0..1500).for_each(|number| network.subscribe(job(number)));
            (1000..1500).for_each(|number| network.unsubscribe(job(number)));
            networks.push(network);
        }
        let [speaker, listener] = &mut networks[..] else { unreachable!() };
        let mut unheard: BTreeSet<_> = (0..1000).map(job).collect();
        let mut rounds = tokio::time::interval(Duration::from_millis(100));
        while !unheard.is_empty() {
            tokio::select! {
                _ = speaker.next() => {}
                event = listener.next() => if let super::Event::Gossip { gossip, .. } = event {
                    assert_ne!(gossip.job(), job(1000));
                    unheard.remove(&gossip.job());
                },
                _ = rounds.tick() => for &job in [&job(1000)].into_iter().chain(unheard.iter().take(100)) {
                    speaker.publish(&protocol::Gossip::Work { job, steps: Vec::new(), claims: Vec::new() });
                },
            }
        }
    });
}

/// Only Linux has more than one loopback address.
#[cfg(target_os = "linux")]
#[test]
fn a_member_is_dialled_back_only_at_its_own_host() {
    let target = Target::in_grid_one();
    let address = target.address("tcp");
    block_on(async {
        let (mut swarm, _dir) = visitor(10, Some(certified(10)));
        let third_party = std::net::TcpListener::bind("127.0.0.2:0").unwrap();
        let elsewhere = format!("/ip4/127.0.0.2/tcp/{}", third_party.local_addr().unwrap().port());
        let request = Request::DialBack(elsewhere.parse().unwrap());
        let peer = split_peer(address.clone()).1.unwrap();
        swarm.behaviour_mut().lanes.membership.send_request_with_addresses(&peer, Ok(request), vec![address]);
        loop {
            if let SwarmEvent::Behaviour(BehaviourEvent::Lanes(LanesEvent::Membership(
                request_response::Event::Message { message: Message::Response { response, .. }, .. },
            ))) = swarm.select_next_some().await
            {
                break assert!(matches!(response, Response::Noted), "{response:?}");
            }
        }
        third_party.set_nonblocking(true).unwrap();
        assert!(third_party.accept().is_err());
    });
}

impl super::Network {
    /// The peers in the address book and in Kademlia's routing table.
    pub fn dialable(&mut self) -> BTreeSet<model::PeerId> {
        let booked = self.book.contacts.iter().filter(|(_, contact)| !contact.addresses.is_empty());
        let mut peers: BTreeSet<_> = booked.map(|(peer, _)| *peer).collect();
        for bucket in self.swarm.behaviour_mut().grid.kademlia.kbuckets() {
            peers.extend(bucket.iter().filter_map(|entry| member_id(entry.node.key.preimage())));
        }
        peers
    }
}

#[test]
fn a_volunteer_is_told_of_no_gossip() {
    let target = Target::start(None);
    let ticket: Ticket = target.daemon.client().unwrap().invite(Terms::public()).unwrap().ticket.parse().unwrap();
    let address = target.address("tcp");
    block_on(async {
        let (mut swarm, _dir) = visitor(10, ticket.redeem(key(10).id(), unix_time()).ok());
        swarm.dial(address).unwrap();
        loop {
            if let SwarmEvent::Behaviour(BehaviourEvent::Grid(GridEvent::Gossip(event))) =
                swarm.select_next_some().await
            {
                break assert!(matches!(event, gossipsub::Event::GossipsubNotSupported { .. }), "{event:?}");
            }
        }
    });
}
