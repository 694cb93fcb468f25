//! A few peers joined by a bag of messages, with a clock that jumps to the next deadline.

use std::collections::BTreeSet;
use std::time::Duration;

use brownian_protocol::capture::{AttemptId, Capture, Output, Policy, Request, Response, Settings, Standing, Want};
use model::{BucketId, PeerId, RuleId};

pub const RULE: RuleId = RuleId(0);

pub fn peer(index: usize) -> PeerId {
    PeerId([index as u8; 32])
}

pub fn bucket(index: u32) -> BucketId {
    BucketId { step: model::ReceiptId::default(), index }
}

pub fn want(index: u32, holders: &[usize]) -> Want {
    Want { bucket: bucket(index), holders: holders.iter().copied().map(peer).collect() }
}

pub fn settings(policy: Policy) -> Settings {
    Settings { policy, ..Settings::default() }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Message {
    Request(Request),
    Response(Response),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Envelope {
    pub from: usize,
    pub to: usize,
    pub message: Message,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub now: Duration,
    pub peers: Vec<Capture>,
    /// Oldest first.
    pub in_flight: Vec<Envelope>,
    /// Every output but `Send`, with the peer that gave it.
    pub events: Vec<(usize, Output)>,
    pub spent: BTreeSet<BucketId>,
    pub absent: BTreeSet<(usize, BucketId)>,
    pub down: BTreeSet<usize>,
}

impl World {
    pub fn new(settings: &[Settings]) -> Self {
        let start = |(index, settings): (usize, &Settings)| Capture::new(peer(index), *settings, index as u64);
        Self {
            now: Duration::ZERO,
            peers: settings.iter().enumerate().map(start).collect(),
            in_flight: Vec::new(),
            events: Vec::new(),
            spent: BTreeSet::new(),
            absent: BTreeSet::new(),
            down: BTreeSet::new(),
        }
    }

    pub fn of(peers: usize, policy: Policy) -> Self {
        Self::new(&vec![settings(policy); peers])
    }

    /// Calls one peer, and collects its outputs.
    pub fn with<T>(&mut self, from: usize, call: impl FnOnce(&mut Capture, Duration) -> T) -> T {
        let value = call(&mut self.peers[from], self.now);
        while let Some(output) = self.peers[from].poll() {
            match output {
                Output::Send { to, request } => {
                    self.in_flight.push(Envelope { from, to: to.0[0].into(), message: Message::Request(request) });
                }
                event => self.events.push((from, event)),
            }
        }
        value
    }

    pub fn begin(&mut self, at: usize, wants: &[Want]) -> AttemptId {
        self.with(at, |capture, now| capture.begin(now, RULE, wants.to_vec()))
    }

    pub fn deliver(&mut self, Envelope { from, to, message }: Envelope) {
        if self.down.contains(&to) {
            return;
        }
        match message {
            Message::Response(response) => {
                self.with(to, |capture, now| capture.on_response(now, peer(from), &response))
            }
            Message::Request(request) => {
                let standing = |id: &BucketId| match (self.spent.contains(id), self.absent.contains(&(to, *id))) {
                    (true, _) => Standing::Spent,
                    (false, true) => Standing::Absent,
                    (false, false) => Standing::Live,
                };
                let response = self.peers[to].on_request(self.now, peer(from), &request, standing);
                let back = |response| Envelope { from: to, to: from, message: Message::Response(response) };
                self.in_flight.extend(response.map(back));
            }
        }
    }

    /// Delivers what is in flight now, but not the messages that this causes.
    pub fn hop(&mut self) {
        for envelope in std::mem::take(&mut self.in_flight) {
            self.deliver(envelope);
        }
    }

    pub fn settle(&mut self) {
        while !self.in_flight.is_empty() {
            self.hop();
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.up().filter_map(|index| self.peers[index].next_deadline()).min()
    }

    pub fn jump_to(&mut self, time: Duration) {
        self.now = time;
        for index in self.up().collect::<Vec<_>>() {
            self.with(index, Capture::tick);
        }
    }

    /// Lets time pass on a network that delivers at once.
    pub fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        self.settle();
        while let Some(deadline) = self.next_deadline().filter(|deadline| *deadline <= end) {
            self.jump_to(deadline);
            self.settle();
        }
        self.now = end;
    }

    /// Makes an attempt and returns how it ended.
    pub fn attempt(&mut self, at: usize, wants: &[Want]) -> (AttemptId, Output) {
        let attempt = self.begin(at, wants);
        self.settle();
        (attempt, self.events.pop().expect("the attempt has ended").1)
    }

    fn up(&self) -> impl Iterator<Item = usize> {
        (0..self.peers.len()).filter(|index| !self.down.contains(index))
    }
}
