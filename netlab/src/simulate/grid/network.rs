//! Links that delay, lose, repeat and reorder messages, and that charge for their real size.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use model::{PeerId, canonical_bytes};
use protocol::{Ask, Event, Gossip, Request, Response, Token};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::keys::index_of;
use super::{Grid, Life, Occurrence};

/// libp2p's time-out and limits.
pub(super) const TIME_OUT: Duration = Duration::from_secs(10);
const MOST_REQUEST_BYTES: usize = 1 << 20;
const MOST_RESPONSE_BYTES: usize = 10 << 20;
const MOST_GOSSIP_BYTES: usize = 64 << 10;
/// Stream set-up, framing, encryption and packet headers; for gossip its signature, topic and ids too.
pub(super) const ENVELOPE_BYTES: usize = 250;
/// The processor time of sending or receiving a message, and of checking a signature.
const MESSAGE_CPU: Duration = Duration::from_micros(100);
const SIGNATURE_CPU: Duration = Duration::from_micros(50);

#[derive(Clone, Copy, Debug, Default)]
pub struct Links {
    pub latency: Duration,
    /// Each way, for each machine. None for links that never queue.
    pub bytes_a_second: Option<u64>,
    /// The shares of messages that are lost, repeated, and held up for long.
    pub loss: f64,
    pub repetition: f64,
    pub delay: f64,
    /// The share of gossip that is lost besides.
    pub gossip_loss: f64,
    /// The share of messages whose bytes are changed at random.
    pub mangling: f64,
    /// Whether messages cross as bytes, which is slower.
    pub encoded: bool,
    /// The bytes by which some blobs are heavier on a link.
    pub ballast: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Port {
    /// When its way out and its way in are next free.
    busy: [Duration; 2],
    /// Sent and received, of all but blobs.
    pub control_bytes: u64,
    pub sent_bytes: u64,
    /// The processor time that messages have taken, and when the one thread that handles them is next free.
    pub cpu: Duration,
    cpu_free_at: Duration,
    /// The bytes a second of its way out, where that is slower than the other links.
    pub uplink: Option<u64>,
}

pub struct Network {
    pub links: Links,
    /// From whom to whom nothing passes.
    pub cuts: BTreeSet<(usize, usize)>,
    pub ports: Vec<Port>,
}

impl Network {
    pub(super) fn new(links: Links) -> Self {
        Self { links, cuts: BTreeSet::new(), ports: Vec::new() }
    }

    pub(super) fn add(&mut self) {
        self.ports.push(Port::default());
    }

    pub(super) fn is_open(&self, from: usize, to: usize) -> bool {
        !self.cuts.contains(&(from, to))
    }

    /// Queues work for a machine's network thread, and returns when it is done.
    fn charge_cpu(&mut self, now: Duration, index: usize, cpu: Duration) -> Duration {
        let port = &mut self.ports[index];
        (port.cpu, port.cpu_free_at) = (port.cpu + cpu, port.cpu_free_at.max(now) + cpu);
        port.cpu_free_at
    }

    /// Queues bytes on one side of a machine's link, and returns when they are through.
    fn occupy(&mut self, now: Duration, index: usize, way: usize, bytes: usize) -> Duration {
        let port = &mut self.ports[index];
        port.sent_bytes += if way == 0 { bytes as u64 } else { 0 };
        let Some(rate) = port.uplink.filter(|_| way == 0).or(self.links.bytes_a_second) else { return now };
        let busy = &mut port.busy[way];
        *busy = (*busy).max(now) + Duration::from_nanos(bytes as u64 * 1_000_000_000 / rate);
        *busy
    }
}

pub(super) fn failure(token: Token) -> Occurrence {
    Occurrence::Answer(token, Event::RequestFailed { token })
}

/// Changes a few bytes, cuts the end off, or makes a small number as large as can be.
pub(super) fn mangle(rng: &mut fastrand::Rng, mut bytes: Vec<u8>) -> Vec<u8> {
    for _ in 0..rng.u32(1..3) {
        let small: Vec<_> = (0..bytes.len()).filter(|&place| bytes[place] < 24).collect();
        let Some(place) = (!bytes.is_empty()).then(|| rng.usize(..bytes.len())) else { break };
        match (rng.u32(..8), rng.choice(small)) {
            (0, _) => bytes.truncate(place),
            (1, Some(place)) => drop(bytes.splice(place..=place, [0x1b, 255, 255, 255, 255, 255, 255, 255, 255])),
            (2, Some(place)) => drop(bytes.splice(place..=place, [0x1a, 255, 255, 255, 255])),
            (3 | 4, Some(place)) => bytes[place] = rng.u8(..24),
            (5, _) => bytes[place] = rng.u8(..),
            _ => bytes[place] ^= 1 << rng.u32(..8),
        }
    }
    bytes
}

impl Grid {
    /// The machine that has an id. One that was made up reaches some machine too.
    pub(super) fn address_of(&self, peer: &PeerId) -> usize {
        index_of(peer) % self.machines.len()
    }

    /// When a message arrives, unless it is lost.
    pub(super) fn arrival(&mut self, from: usize, to: usize, bytes: usize) -> Option<Duration> {
        let links = self.network.links;
        if !self.network.is_open(from, to) {
            self.census.count("messages lost to a partition");
            return None;
        }
        if self.rng.f64() < links.loss {
            self.census.count("messages lost");
            return None;
        }
        // A node resets the stream of a request that has timed out, so its uplink never has more than that to catch up.
        if self.network.ports[from].busy[0] > self.now + TIME_OUT {
            self.census.count("messages that timed out in a queue");
            return None;
        }
        let sent = self.network.occupy(self.now, from, 0, bytes).max(self.network.occupy(self.now, to, 1, bytes));
        let handled = [from, to].map(|index| self.network.charge_cpu(self.now, index, MESSAGE_CPU));
        let mut time =
            handled.into_iter().fold(sent, Duration::max) + links.latency.mul_f64(0.8 + 0.4 * self.rng.f64());
        if self.rng.f64() < links.delay {
            self.census.count("messages held up and overtaken");
            time += Duration::from_secs(6).mul_f64(self.rng.f64().powi(4));
        }
        Some(time)
    }

    fn is_repeated(&mut self) -> bool {
        let repeated = self.rng.f64() < self.network.links.repetition;
        self.census.add("messages repeated", repeated.into());
        repeated
    }

    /// The message as it arrives, and its size where that matters.
    fn carry<T: Serialize + DeserializeOwned>(&mut self, message: T) -> (T, usize) {
        let links = self.network.links;
        if !links.encoded && links.bytes_a_second.is_none() {
            return (message, 0);
        }
        let bytes = canonical_bytes(&message);
        if self.rng.f64() < links.mangling {
            for _ in 0..4 {
                let Ok(mangled) = cbor4ii::serde::from_slice(&mangle(&mut self.rng, bytes.clone())) else {
                    self.census.count("mangled messages that were rejected");
                    continue;
                };
                self.census.count("mangled messages that decoded");
                return (mangled, bytes.len());
            }
        }
        let decoded = || cbor4ii::serde::from_slice(&bytes).expect("a message decodes as it was encoded");
        (if links.encoded { decoded() } else { message }, bytes.len())
    }

    pub(super) fn send_control(&mut self, from: usize, to: usize, bytes: usize) -> Option<Duration> {
        [from, to].into_iter().for_each(|end| self.network.ports[end].control_bytes += (bytes + ENVELOPE_BYTES) as u64);
        self.arrival(from, to, bytes + ENVELOPE_BYTES)
    }

    pub fn send_request(&mut self, index: usize, token: Token, to: PeerId, request: Request) {
        let (to, (request, bytes)) = (self.address_of(&to), self.carry(request));
        assert!(bytes <= MOST_REQUEST_BYTES, "a request of {bytes} bytes");
        self.machines[index].outstanding.insert(token, to);
        let from = self.machines[index].life;
        self.schedule(self.now + TIME_OUT, from, failure(token));
        let signatures = match &request.ask {
            Ask::Sync(sync) => 1 + 2 * sync.offers.len() as u32,
            Ask::Done { .. } | Ask::Announce { .. } => 1,
            _ => 0,
        };
        self.network.charge_cpu(self.now, to, SIGNATURE_CPU * signatures);
        let repeated = self.is_repeated().then(|| (None, request.clone()));
        for (token, request) in repeated.into_iter().chain([(Some(token), request)]) {
            if let Some(time) = self.send_control(index, to, bytes) {
                self.schedule(
                    time,
                    self.machines[to].life,
                    Occurrence::Request { from, token, request: Box::new(request) },
                );
            }
        }
    }

    pub(super) fn receive_request(&mut self, index: usize, from: Life, reply_to: Option<Token>, request: Request) {
        let machine = &mut self.machines[index];
        machine.received += 1;
        let token = machine.received;
        machine.unanswered.insert(token, (from, reply_to));
        self.handle(index, Event::Request { token, from: self.machines[from.index].id, request });
    }

    pub(super) fn send_response(&mut self, index: usize, token: Token, response: Response) {
        let (to, token) = self.machines[index].unanswered.remove(&token).expect("a request is answered once");
        let (response, bytes) = self.carry(response);
        assert!(bytes <= MOST_RESPONSE_BYTES, "a response of {bytes} bytes");
        if let Response::Synced { page: Some(page), .. } = &response
            && page.base.as_ref().is_some_and(|part| !part.is_last)
        {
            self.census.count("parts of a base, before its last");
        }
        if let Some((token, time)) = token.zip(self.send_control(index, to.index, bytes)) {
            self.schedule(time, to, Occurrence::Answer(token, Event::Response { token, response }));
        }
    }

    /// A machine that is down, or has restarted, resets the connection.
    pub(super) fn refuse_connection(&mut self, index: usize, to: Life, failure: Occurrence) {
        if let Some(time) = self.arrival(index, to.index, 0).filter(|_| self.rng.bool()) {
            self.schedule(time, to, failure);
        }
    }

    pub(super) fn fail_requests(&mut self, index: usize, peer: usize) {
        let outstanding = self.machines[index].outstanding.iter().filter(|(_, to)| **to == peer);
        for token in outstanding.map(|(&token, _)| token).collect::<Vec<_>>() {
            self.schedule(self.now, self.machines[index].life, failure(token));
        }
        self.fail_fetches(index, peer);
    }

    pub(super) fn publish(&mut self, index: usize, gossip: Gossip) {
        let (gossip, bytes) = self.carry(gossip);
        if bytes > MOST_GOSSIP_BYTES {
            return self.census.count("gossip too large to send");
        }
        let (author, job, gossip) = (self.machines[index].id, gossip.job(), Rc::new(gossip));
        // As on a node, the author sends to every full member of the job, and nobody passes the message on.
        let is_listening = |&to: &usize| to != index && self.machines[to].topics.contains(&job);
        for to in self.members.iter().copied().filter(is_listening).collect::<Vec<_>>() {
            self.network.charge_cpu(self.now, to, SIGNATURE_CPU);
            for _ in 0..=u8::from(self.is_repeated()) {
                if self.rng.f64() < self.network.links.gossip_loss {
                    self.census.count("gossip lost");
                } else if let Some(time) = self.send_control(index, to, bytes) {
                    self.schedule(time, self.machines[to].life, Occurrence::Gossip { author, gossip: gossip.clone() });
                }
            }
        }
    }
}
