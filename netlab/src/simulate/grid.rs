//! A grid of production members in simulated time. It is their host: network, disks, clocks and worker threads.

mod disk;
mod keys;
mod links;
mod machine;
mod network;
mod steps;
mod transfer;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use model::{JobId, PeerId};
use protocol::{Action, Event, Gossip, Request, Token};

use super::census::Census;
use super::journal::Journal;
use super::programs::Workload;
pub use keys::{Class, Keys, index_of};
pub use machine::{Life, Machine};
pub use network::{Links, Port};
use network::{Network, failure};
pub use steps::Lie;
use transfer::Piece;

/// Something that is due at a machine.
enum Occurrence {
    Event(Event),
    Tick(Duration),
    Request {
        from: Life,
        token: Option<Token>,
        request: Box<Request>,
    },
    Gossip {
        author: PeerId,
        gossip: Rc<Gossip>,
    },
    AskedForPiece {
        from: Life,
        piece: Piece,
    },
    /// A piece of a blob, or with no bytes its failure. Only the first for a piece counts.
    Piece(Piece, Option<Bytes>),
    /// Time to tell the member how far a step has come.
    Working(Token),
    /// A response or a failure, of which only the first for a token counts.
    Answer(Token, Event),
    Flush {
        token: Token,
        writes: u64,
    },
    Step {
        token: Token,
        revision: u32,
    },
    /// Tells the machine whether a peer is up, as it then is.
    Notice(usize),
}

pub struct Grid {
    pub now: Duration,
    pub rng: fastrand::Rng,
    pub machines: Vec<Machine>,
    pub network: Network,
    pub workloads: BTreeMap<JobId, Rc<Workload>>,
    /// None where only speed is measured.
    pub journal: Option<Journal>,
    pub census: Census,
    /// What the machines' users have been told.
    pub told: Vec<(usize, Action)>,
    /// Nanoseconds for a unit of work at speed 1.
    pub work_nanos: f64,
    /// Whether half the steps that are told to wrap up are stopped outright, though a meeting then leaves no mark.
    pub hasty: bool,
    /// The share of steps that kill their machine, on machines that lend a thread.
    pub deadly_steps: f64,
    /// The machines that have crashed of themselves.
    pub fallen: Vec<usize>,
    /// Whether all liars tell the same lie about the same step, as copies of one modified program do.
    pub collusion: bool,
    /// The machines that follow the ledger. The rest attach to one of them.
    members: Vec<usize>,
    /// The volunteers that look for another member to attach to.
    short_of_links: BTreeSet<usize>,
    queue: BinaryHeap<Reverse<(Duration, u64, usize)>>,
    due: Vec<Option<(Life, Occurrence)>>,
    vacant: Vec<usize>,
    scheduled: u64,
}

impl Grid {
    pub fn new(seed: u64, links: Links, work_nanos: f64) -> Self {
        Self {
            now: Duration::ZERO,
            rng: fastrand::Rng::with_seed(seed),
            machines: Vec::new(),
            network: Network::new(links),
            workloads: BTreeMap::new(),
            journal: None,
            census: Census::default(),
            told: Vec::new(),
            work_nanos,
            hasty: false,
            deadly_steps: 0.0,
            fallen: Vec::new(),
            collusion: false,
            members: Vec::new(),
            short_of_links: BTreeSet::new(),
            queue: BinaryHeap::new(),
            due: Vec::new(),
            vacant: Vec::new(),
            scheduled: 0,
        }
    }

    /// Runs until then, or until a user is told something, a machine falls, or very much has happened.
    pub fn run_until(&mut self, end: Duration) {
        let enough = self.census.events + 500_000;
        while self.told.is_empty() && self.fallen.is_empty() && self.census.events < enough {
            let Some(&Reverse((time, _, place))) = self.queue.peek().filter(|Reverse((time, ..))| *time <= end) else {
                self.now = self.now.max(end);
                return;
            };
            self.queue.pop();
            self.vacant.push(place);
            self.now = time;
            if let Some((life, occurrence)) = self.due[place].take() {
                self.occur(life, occurrence);
            }
        }
    }

    fn schedule(&mut self, time: Duration, at: Life, occurrence: Occurrence) {
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.due.push(None);
            self.due.len() - 1
        });
        self.due[place] = Some((at, occurrence));
        self.scheduled += 1;
        self.queue.push(Reverse((time.max(self.now), self.scheduled, place)));
    }

    fn occur(&mut self, life: Life, occurrence: Occurrence) {
        let (index, machine) = (life.index, &mut self.machines[life.index]);
        if machine.life != life || machine.member.is_none() {
            match occurrence {
                Occurrence::Request { from, token: Some(token), .. } => {
                    self.refuse_connection(index, from, failure(token))
                }
                Occurrence::AskedForPiece { from, piece } => {
                    self.refuse_connection(index, from, Occurrence::Piece(piece, None))
                }
                _ => {}
            }
            return;
        }
        if machine.frozen_until > self.now {
            let thaw = machine.frozen_until;
            return self.schedule(thaw, life, occurrence);
        }
        match occurrence {
            Occurrence::Event(event) => self.handle(index, event),
            Occurrence::Tick(deadline) if machine.alarm == Some(deadline) => {
                machine.alarm = None;
                self.handle(index, Event::Tick);
            }
            Occurrence::Tick(_) => {}
            Occurrence::Request { from, token, request } => self.receive_request(index, from, token, *request),
            Occurrence::Gossip { author, gossip } if machine.topics.contains(&gossip.job()) => {
                self.count_rejections(index, &gossip);
                self.handle(index, Event::Gossip { author, gossip: (*gossip).clone() })
            }
            Occurrence::Gossip { .. } => {}
            Occurrence::AskedForPiece { from, piece } => self.serve_piece(index, from, piece),
            Occurrence::Piece(piece, bytes) => self.receive_piece(index, piece, bytes),
            Occurrence::Working(token) => self.report_work(index, token),
            Occurrence::Answer(token, event) if machine.outstanding.remove(&token).is_some() => {
                self.handle(index, event)
            }
            Occurrence::Answer(..) => {}
            Occurrence::Flush { .. } if machine.flushes_left == Some(0) => {
                self.census.count("crashes in a flush");
                self.fallen.push(index);
                self.crash(index);
            }
            Occurrence::Flush { token, writes } => {
                machine.flushes_left = machine.flushes_left.map(|flushes| flushes - 1);
                let durable = machine.disk.flush(writes);
                self.handle(index, Event::Flushed { token, durable });
            }
            Occurrence::Step { token, revision } => self.reach_step(index, token, revision),
            Occurrence::Notice(peer) => self.notice(index, peer),
        }
    }

    /// Counts why the steps in this gossip do not apply to the state that a member has sealed.
    fn count_rejections(&mut self, index: usize, gossip: &Gossip) {
        let (Gossip::Work { job, steps, .. }, Some(_)) = (gossip, &self.journal) else { return };
        let Some(state) = self.machines[index].member.as_ref().and_then(|member| member.state(*job)) else { return };
        let rejections = steps.iter().filter_map(|entry| state.check(entry.receipt()?.1).err());
        rejections.for_each(|rejection| self.census.count(super::guards::reason(rejection)));
    }

    /// Gives a running machine an event now, and performs what follows.
    pub fn handle(&mut self, index: usize, event: Event) {
        let job = self.machines[index].member.as_ref().and_then(|member| member.job_of(&event));
        if let Some(job) = job.filter(|_| self.journal.is_some() && self.census.events.is_multiple_of(2)) {
            self.reload(index, job);
        }
        let machine = &mut self.machines[index];
        let now = machine.clock(self.now);
        let Some(member) = &mut machine.member else { return };
        tracing::trace!("{:.4} #{index} <- {event:?}", self.now.as_secs_f64());
        let _span = tracing::info_span!("at", t = self.now.as_secs_f32(), machine = index).entered();
        member.handle(now, event);
        self.census.events += 1;
        self.perform_all(index);
    }

    fn perform_all(&mut self, index: usize) {
        if let (Some(journal), Some(member)) = (&mut self.journal, &self.machines[index].member) {
            self.workloads.keys().for_each(|&job| journal.copy_chain(member, job));
        }
        while let Some(action) = self.machines[index].member.as_mut().and_then(|member| member.poll()) {
            let machine = &mut self.machines[index];
            if machine.crash_after == Some(0) {
                self.census.count("crashes between two actions");
                self.fallen.push(index);
                return self.crash(index);
            }
            machine.crash_after = machine.crash_after.map(|actions| actions - 1);
            tracing::trace!("{:.4} #{index} -> {action:?}", self.now.as_secs_f64());
            self.perform(index, action);
        }
        let machine = &mut self.machines[index];
        let deadline = machine.member.as_ref().and_then(|member| member.next_deadline());
        // An alarm that is too early is harmless, and cheaper than moving it at every event.
        if let Some(deadline) = deadline.filter(|&deadline| machine.alarm.is_none_or(|alarm| deadline < alarm)) {
            machine.alarm = Some(deadline);
            let (time, life) = (machine.true_time(deadline), machine.life);
            self.schedule(time, life, Occurrence::Tick(deadline));
        }
    }

    fn perform(&mut self, index: usize, action: Action) {
        let machine = &mut self.machines[index];
        match action {
            Action::Request { token, to, request } => self.send_request(index, token, to, request),
            Action::Respond { token, response } => self.send_response(index, token, response),
            Action::Publish(gossip) => self.publish(index, gossip),
            Action::Subscribe(job) => drop(machine.topics.insert(job)),
            Action::Unsubscribe(job) => drop(machine.topics.remove(&job)),
            Action::Run { token, assignment } => self.start_step(index, token, *assignment),
            Action::WrapUp { token, ways } => self.wrap_up_step(index, token, ways),
            Action::Cancel { token } => self.cancel_step(index, token),
            Action::Fetch { token, job, blob, from } => self.start_fetch(index, token, job, blob, from),
            Action::Release { job, blobs } => blobs.into_iter().for_each(|hash| machine.disk.release(job, hash)),
            Action::ReleaseAll(job) => machine.disk.release_all(job),
            Action::Persist(record) => {
                if let Some(journal) = &mut self.journal {
                    journal.note_record(&record);
                }
                // Records cost much memory, and matter only where machines start again.
                if self.journal.is_some() || self.deadly_steps > 0.0 {
                    machine.disk.write(record.key(), Some(record));
                }
            }
            Action::Erase(key) => machine.disk.write(key, None),
            Action::Flush { token } => {
                let (life, writes) = (machine.life, machine.disk.writes());
                machine.flushed_at =
                    machine.flushed_at.max(self.now) + Duration::from_micros(self.rng.u64(200..20_000));
                let time = machine.flushed_at;
                self.schedule(time, life, Occurrence::Flush { token, writes });
            }
            Action::Stopped => {
                machine.disk.flush(u64::MAX);
                self.fallen.push(index);
                self.crash(index);
            }
            Action::Changed { job, state } => {
                if let (Some(journal), Some(member)) = (&mut self.journal, &machine.member) {
                    journal.note_announcement(member, job, state);
                }
                self.told.push((index, action));
            }
            Action::Reply { .. } | Action::Banned(_) => self.told.push((index, action)),
        }
    }
}
