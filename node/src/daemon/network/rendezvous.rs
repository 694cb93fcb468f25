//! Finds members through provider records on somebody else's Kademlia network, such as IPFS's.
//!
//! It runs on a swarm of its own, which listens nowhere and serves nothing, so the grid's swarm still meets only
//! members. It is a polite client: it stores one record, renews it twice a day, and asks ever less often.

use std::io;
use std::time::Duration;

use config::Settings;
use futures::StreamExt;
use libp2p::core::Endpoint;
use libp2p::core::transport::OptionalTransport;
use libp2p::identity::Keypair;
use libp2p::kad::store::MemoryStore;
use libp2p::kad::{self, GetProvidersOk, QueryResult, RecordKey};
use libp2p::swarm::{self, ConnectionId, NetworkBehaviour, SwarmEvent};
use libp2p::{Multiaddr, StreamProtocol, Swarm};
use model::trust::GridId;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};
use tracing::{debug, warn};

use super::address::split_peer;
use super::transport;

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(15 * 60);
/// The multihash code and length of a BLAKE3 digest, since IPFS wants its keys to be multihashes.
const BLAKE3_PREFIX: [u8; 2] = [0x1e, 32];

pub enum Report {
    Found(libp2p::PeerId, Vec<Multiaddr>),
    /// Whether the other network answered the last search.
    Answered(bool),
}

struct Client {
    swarm: Swarm<kad::Behaviour<MemoryStore>>,
    key: RecordKey,
    peers: Vec<Multiaddr>,
    reports: mpsc::Sender<Report>,
}

/// Announces `addresses` as they change, for as long as the runtime lives.
pub fn start(
    key: &Keypair,
    grid: GridId,
    settings: &Settings,
    addresses: watch::Receiver<Vec<Multiaddr>>,
    reports: mpsc::Sender<Report>,
) -> io::Result<()> {
    let me = key.public().to_peer_id();
    let protocol = StreamProtocol::try_from_owned(settings.rendezvous_protocol.clone()).map_err(io::Error::other)?;
    let mut config = kad::Config::new(protocol);
    config.set_periodic_bootstrap_interval(None);
    let mut kademlia = kad::Behaviour::with_config(me, MemoryStore::new(me), config);
    kademlia.set_mode(Some(kad::Mode::Client));
    let transport = transport::open(key, OptionalTransport::none())?;
    let swarm = Swarm::new(transport, kademlia, me, swarm::Config::with_tokio_executor());
    let key = [&BLAKE3_PREFIX[..], &blake3::derive_key("brownian rendezvous 1", &grid.0.0)].concat().into();
    tokio::spawn(Client { swarm, key, peers: settings.rendezvous.clone(), reports }.run(addresses));
    Ok(())
}

impl Client {
    async fn run(mut self, mut addresses: watch::Receiver<Vec<Multiaddr>>) {
        let (mut next, mut pause, mut announced) = (Instant::now(), FIRST_PAUSE, false);
        loop {
            tokio::select! {
                () = sleep_until(next) => {
                    self.search(!announced);
                    next = Instant::now() + pause;
                    pause = (pause * 2).min(LONGEST_PAUSE);
                }
                Ok(()) = addresses.changed() => {
                    for old in self.swarm.external_addresses().cloned().collect::<Vec<_>>() {
                        self.swarm.remove_external_address(&old);
                    }
                    for address in addresses.borrow_and_update().iter() {
                        self.swarm.add_external_address(address.clone());
                    }
                    (next, pause, announced) = (next.min(Instant::now() + FIRST_PAUSE), FIRST_PAUSE, false);
                }
                event = self.swarm.select_next_some() => {
                    if let SwarmEvent::Behaviour(kad::Event::OutboundQueryProgressed { result, stats, step, .. }) = event {
                        announced |= matches!(result, QueryResult::StartProviding(Ok(_))) && stats.num_successes() > 0;
                        if step.last {
                            drop(self.reports.try_send(Report::Answered(stats.num_successes() > 0)));
                        }
                        self.on_result(result);
                    }
                }
            }
        }
    }

    fn search(&mut self, announce: bool) {
        let has_address = self.swarm.external_addresses().next().is_some();
        let kademlia = self.swarm.behaviour_mut();
        for (address, peer) in self.peers.iter().cloned().map(split_peer) {
            peer.map(|peer| kademlia.add_address(&peer, address));
        }
        if announce
            && has_address
            && let Err(error) = kademlia.start_providing(self.key.clone())
        {
            warn!("this node cannot announce itself at the rendezvous: {error}");
        }
        kademlia.get_providers(self.key.clone());
    }

    fn on_result(&mut self, result: QueryResult) {
        let QueryResult::GetProviders(Ok(GetProvidersOk::FoundProviders { providers, .. })) = result else { return };
        for peer in providers {
            // The result names no addresses, but Kademlia offers those in the record to anyone about to dial.
            let (dial, kademlia) = (ConnectionId::new_unchecked(0), self.swarm.behaviour_mut());
            let addresses = kademlia.handle_pending_outbound_connection(dial, Some(peer), &[], Endpoint::Dialer);
            debug!("the rendezvous names {peer} at {addresses:?}");
            drop(self.reports.try_send(Report::Found(peer, addresses.unwrap_or_default())));
        }
    }
}
