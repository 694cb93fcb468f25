//! One run in the thesis's setting: a message takes one tick, a reaction takes no time, and discovery is perfect.

use std::time::Duration;

use anyhow::{Result, ensure};
use model::{BucketId, PeerId, RuleId};
use protocol::capture::{Ask, Capture, Output, Request, Response, Settings, Standing, Want};

use super::program::{Kind, Program};

/// Where a run is cut off, since optimistic capture alone may never end.
pub const TICK_LIMIT: u32 = 1000;
const TICK: Duration = Duration::from_millis(5);
/// The thesis sends messages even for a peer's own molecules, so no attempt is allowed to be quicker than that.
const ROUND_TRIP_TICKS: u32 = 2;

/// How a peer chooses among the molecules that its rule could take.
#[derive(Clone, Copy)]
pub enum Picks {
    Random,
    Dealt,
}

pub struct Experiment {
    pub peers: usize,
    pub program: Program,
    pub settings: Settings,
    pub picks: Picks,
}

/// The state after one tick.
pub struct Sample {
    pub molecules: u64,
    pub messages: u64,
}

#[derive(Default)]
pub struct Outcome {
    pub ended: bool,
    pub samples: Vec<Sample>,
    /// `Reaction` and `GiveUp` messages, which a request-response transport acknowledges with an empty response.
    pub notices: u64,
    pub optimistic: u64,
    pub pessimistic: u64,
    pub aborted: u64,
}

impl Outcome {
    pub fn ticks(&self) -> u64 {
        self.samples.len().saturating_sub(1) as u64
    }

    pub fn messages(&self) -> u64 {
        self.samples.last().map_or(0, |sample| sample.messages)
    }
}

enum Message {
    Request(Request),
    Response(Response),
}

struct Molecule {
    holder: usize,
    spent: bool,
}

struct Peer {
    capture: Capture,
    /// The rule and molecules of the attempt under way.
    trying: Option<(usize, [usize; 2])>,
    ready_at: u32,
}

struct Grid<'a> {
    experiment: &'a Experiment,
    rng: fastrand::Rng,
    tick: u32,
    peers: Vec<Peer>,
    molecules: Vec<Molecule>,
    /// The live molecules of each kind, in order.
    view: Vec<Vec<usize>>,
    /// Sender, receiver and message.
    in_flight: Vec<(usize, usize, Message)>,
    notices: u64,
}

fn peer_id(index: usize) -> PeerId {
    let mut bytes = [0; 32];
    bytes[..2].copy_from_slice(&(index as u16).to_be_bytes());
    PeerId(bytes)
}

fn peer_index(id: PeerId) -> usize {
    u16::from_be_bytes([id.0[0], id.0[1]]).into()
}

fn bucket_id(molecule: usize) -> BucketId {
    BucketId { step: model::ReceiptId::default(), index: molecule as u32 }
}

impl Experiment {
    /// Fails if a molecule is captured twice.
    pub fn run(&self, seed: u64) -> Result<Outcome> {
        let mut grid = Grid::new(self, seed);
        let mut outcome = Outcome::default();
        while !outcome.ended && grid.tick <= TICK_LIMIT {
            grid.deliver()?;
            let rules = grid.rules_with_work();
            outcome.ended = rules.is_empty();
            grid.begin_attempts(&rules)?;
            let messages = grid.peers.iter().map(|peer| peer.capture.counters().messages).sum();
            outcome.samples.push(Sample { molecules: grid.view.iter().map(Vec::len).sum::<usize>() as u64, messages });
            grid.tick += 1;
        }
        outcome.notices = grid.notices;
        for counters in grid.peers.iter().map(|peer| peer.capture.counters()) {
            outcome.optimistic += counters.optimistic;
            outcome.pessimistic += counters.pessimistic;
            outcome.aborted += counters.aborted;
        }
        Ok(outcome)
    }
}

impl<'a> Grid<'a> {
    fn new(experiment: &'a Experiment, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let settings = Settings { message_delay: TICK, ..experiment.settings };
        let start = |index| Capture::new(peer_id(index), settings, rng.u64(..));
        let peers =
            (0..experiment.peers).map(start).map(|capture| Peer { capture, trying: None, ready_at: 0 }).collect();
        let view = vec![Vec::new(); experiment.program.initial.len()];
        let mut grid =
            Self { experiment, rng, tick: 0, peers, molecules: Vec::new(), view, in_flight: Vec::new(), notices: 0 };
        for (kind, count) in experiment.program.initial.iter().enumerate() {
            (0..*count).for_each(|_| grid.place(kind));
        }
        grid
    }

    fn now(&self) -> Duration {
        TICK * self.tick
    }

    fn place(&mut self, kind: Kind) {
        self.view[kind].push(self.molecules.len());
        self.molecules.push(Molecule { holder: self.rng.usize(..self.peers.len()), spent: false });
    }

    /// Delivers the last tick's messages in random order.
    fn deliver(&mut self) -> Result<()> {
        let now = self.now();
        let mut arriving = std::mem::take(&mut self.in_flight);
        self.rng.shuffle(&mut arriving);
        for (from, to, message) in arriving {
            let capture = &mut self.peers[to].capture;
            match message {
                Message::Request(request) => {
                    let spent = |id: &BucketId| self.molecules[id.index as usize].spent;
                    let standing = |id: &BucketId| if spent(id) { Standing::Spent } else { Standing::Live };
                    let response = capture.on_request(now, peer_id(from), &request, standing);
                    self.in_flight.extend(response.map(|response| (to, from, Message::Response(response))));
                }
                Message::Response(response) => capture.on_response(now, peer_id(from), &response),
            }
            self.drain(to)?;
        }
        for index in 0..self.peers.len() {
            self.peers[index].capture.tick(now);
            self.drain(index)?;
        }
        for live in &mut self.view {
            live.retain(|molecule| !self.molecules[*molecule].spent);
        }
        Ok(())
    }

    fn drain(&mut self, index: usize) -> Result<()> {
        let now = self.now();
        while let Some(output) = self.peers[index].capture.poll() {
            match output {
                Output::Send { to, request } => {
                    self.notices += u64::from(matches!(request.ask, Ask::Reaction | Ask::GiveUp));
                    self.in_flight.push((index, peer_index(to), Message::Request(request)));
                }
                Output::Captured { attempt, .. } => {
                    self.peers[index].capture.react(now, attempt);
                    self.react(index)?;
                }
                Output::Aborted { .. } => self.peers[index].trying = None,
                Output::Lost { .. } => {}
            }
        }
        Ok(())
    }

    fn react(&mut self, index: usize) -> Result<()> {
        let Some((rule, reactants)) = self.peers[index].trying.take() else { return Ok(()) };
        for molecule in reactants {
            let was_spent = std::mem::replace(&mut self.molecules[molecule].spent, true);
            ensure!(!was_spent, "molecule {molecule} was captured twice, at tick {}", self.tick);
        }
        for kind in self.experiment.program.rules[rule].makes {
            self.place(*kind);
        }
        Ok(())
    }

    /// How many reactions of a rule could happen at once.
    fn reactions_possible(&self, rule: usize) -> usize {
        let [first, second] = self.experiment.program.rules[rule].takes;
        if first == second { self.view[first].len() / 2 } else { self.view[first].len().min(self.view[second].len()) }
    }

    fn rules_with_work(&self) -> Vec<RuleId> {
        let rules = 0..self.experiment.program.rules.len();
        rules.filter(|rule| self.reactions_possible(*rule) > 0).map(|rule| RuleId(rule as u32)).collect()
    }

    fn begin_attempts(&mut self, rules: &[RuleId]) -> Result<()> {
        let now = self.now();
        for index in 0..self.peers.len() {
            let peer = &mut self.peers[index];
            if peer.trying.is_some() || self.tick < peer.ready_at || peer.capture.is_dormant(now) {
                continue;
            }
            let Some(rule) = peer.capture.choose_rule(rules) else { continue };
            let Some(reactants) = self.pick(index, rule.0 as usize) else { continue };
            if reactants.iter().any(|molecule| self.molecules[*molecule].spent) {
                continue;
            }
            let want = |molecule| Want { bucket: bucket_id(molecule), holders: vec![self.holder_of(molecule)] };
            let wants = reactants.map(want).into();
            let peer = &mut self.peers[index];
            peer.trying = Some((rule.0 as usize, reactants));
            peer.ready_at = self.tick + ROUND_TRIP_TICKS;
            peer.capture.begin(now, rule, wants);
            self.drain(index)?;
        }
        Ok(())
    }

    fn holder_of(&self, molecule: usize) -> PeerId {
        peer_id(self.molecules[molecule].holder)
    }

    fn pick(&mut self, rank: usize, rule: usize) -> Option<[usize; 2]> {
        let kinds = self.experiment.program.rules[rule].takes;
        let (firsts, seconds) = (&self.view[kinds[0]], &self.view[kinds[1]]);
        let same_kind = kinds[0] == kinds[1];
        let (first, second) = match self.experiment.picks {
            Picks::Random => {
                let first = self.rng.usize(..firsts.len());
                let skip = if same_kind { self.rng.usize(1..seconds.len()) } else { self.rng.usize(..seconds.len()) };
                (first, (first + skip) % seconds.len())
            }
            Picks::Dealt => {
                let round = (self.tick / ROUND_TRIP_TICKS).into();
                let pair = protocol::deal::hand(self.reactions_possible(rule), self.peers.len(), rank, round).next()?;
                if same_kind { (2 * pair, 2 * pair + 1) } else { (pair, pair) }
            }
        };
        Some([firsts[first], seconds[second]])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_program_runs_to_inertia_with_either_kind_of_picks() {
        for picks in [Picks::Random, Picks::Dealt] {
            // The circle halves its molecules each time round, and stops with one left.
            for ((name, program), reactions) in Program::with_several_rules(96).into_iter().zip([96, 96, 93, 96]) {
                let outcome = Experiment { peers: 10, program, settings: Settings::default(), picks }.run(1).unwrap();
                assert!(outcome.ended, "{name}");
                assert_eq!(outcome.optimistic + outcome.pessimistic, reactions, "{name}");
            }
        }
    }
}
