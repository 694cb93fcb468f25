//! Whom the keeper brings into a job: as many as it can use, the least loaded first.

use std::collections::BTreeMap;
use std::time::Duration;

use model::trust::Rights;
use model::{Demand, PeerId, Role};

use super::Job;
use crate::pace::{HEARTBEAT, SILENCE, millis, seconds};
use crate::tiers::{FULL_MEMBERS, MOST_ATTACHED, full_members};
use crate::world::{Awaited, World};
use crate::{Ask, Entry, Lending, Obstacle, Response, Seat, Statement};

/// The keeper and two who could take over.
const KEEPERS: usize = 3;
/// A job that has lasted this long is worth more members than it has tasks, and others who could keep it.
const ESTABLISHED: Duration = millis(100);
/// How much of the ledger one member serves to newcomers at a time.
const JOINING_BYTES: usize = 700_000;
const INVITATION: Duration = seconds(3);
/// The most threads that one member is counted for, with the workers attached to it.
const MOST_THREADS: u32 = 64 * MOST_ATTACHED as u32;
/// A member that newcomers displace from the full members stays in its jobs, as long as those have fewer than this.
const MOST_SEATS: usize = FULL_MEMBERS * 3 / 2;
const DECLINED: Duration = seconds(30);

#[derive(Debug, Default)]
pub struct Seating {
    /// The submitter wants to leave, so others must be able to keep the job at once.
    pub wants_keepers: bool,
    changes: BTreeMap<PeerId, Option<Seat>>,
    /// When each seated member was last heard from.
    heard: BTreeMap<PeerId, Duration>,
    /// Until when a peer is not invited again, and whether it is expected until then.
    invited: BTreeMap<PeerId, (Duration, bool)>,
    reserve: u32,
    recruit_at: Duration,
    recruited_with: (u64, u64),
    roll_call_at: Duration,
    /// The steps in the ledger, and since when.
    progress: (u64, Duration),
}

/// Those who are seated or expected.
#[derive(Default)]
struct Headcount {
    threads: u32,
    keepers: usize,
    expected: usize,
}

impl Seating {
    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// Gives up keeping.
    pub fn release(mut self, world: &mut World) {
        for peer in std::mem::take(&mut self.heard).keys() {
            let lender = world.lenders.entry(*peer).or_default();
            lender.jobs = lender.jobs.saturating_sub(1);
        }
    }
}

impl Job {
    /// Notes what a member lends, or that it is leaving.
    pub(super) fn seat(&mut self, world: &mut World, peer: PeerId, lending: Option<Lending>) {
        let keeps = self.may_keep(world, &peer);
        let works = keeps || world.has_right(&peer, Rights::WORK);
        let Some(keeper) = self.role.keeper_mut() else { return };
        let seating = &mut keeper.seating;
        let lending = lending.map(|lending| if works { lending } else { Lending::default() });
        let seat =
            lending.map(|Lending { threads, memory }| Seat { threads: threads.min(MOST_THREADS), keeps, memory });
        let lender = world.lenders.entry(peer).or_default();
        lender.threads = seat.map(|seat| seat.threads);
        if seat.is_none() {
            seating.invited.insert(peer, (world.now + INVITATION * 2, false));
        } else if seating.heard.insert(peer, world.now).is_none() {
            lender.jobs += 1;
        }
        if self.ledger.projection().seats.get(&peer).copied() == seat {
            seating.changes.remove(&peer);
        } else {
            seating.changes.insert(peer, seat);
        }
    }

    pub(super) fn unseat(&mut self, peer: PeerId) {
        if let Some(keeper) = self.role.keeper_mut() {
            keeper.seating.invited.remove(&peer);
            keeper.seating.changes.remove(&peer);
            if self.ledger.projection().seats.contains_key(&peer) {
                keeper.seating.changes.insert(peer, None);
            }
        }
    }

    pub(super) fn welcome(&mut self, peer: PeerId) {
        if let Some(keeper) = self.role.keeper_mut() {
            keeper.seating.invited.remove(&peer);
        }
    }

    pub(super) fn note_presence(&mut self, world: &World, peer: PeerId) {
        if let Some(heard) = self.role.keeper_mut().and_then(|keeper| keeper.seating.heard.get_mut(&peer)) {
            *heard = world.now;
        }
    }

    pub(super) fn on_unanswered_announcement(&mut self, world: &mut World, peer: PeerId, response: Option<Response>) {
        // One that only notes it did not have the job, and is joining.
        if matches!(response, Some(Response::Noted)) {
            return;
        }
        self.unseat(peer);
        if let Some(keeper) = self.role.keeper_mut() {
            let wait = if response.is_some() { DECLINED } else { HEARTBEAT };
            keeper.seating.invited.insert(peer, (world.now + wait, false));
        }
    }

    pub(super) fn write_seats(&mut self, world: &mut World) {
        let Some(keeper) = self.role.keeper_mut().filter(|_| !self.seal.authority.last) else { return };
        let changes: Vec<_> = std::mem::take(&mut keeper.seating.changes).into_iter().collect();
        if !changes.is_empty() {
            self.ledger.append(&Entry::new(self.id, world.me, Statement::Seats(changes), &*world.trust));
        }
    }

    pub(super) fn reserve(&self) -> u32 {
        self.role.keeper().map_or(0, |keeper| keeper.seating.reserve)
    }

    pub(super) fn announce_takeover(&mut self, world: &mut World) {
        let others: Vec<_> = self.companions(world).map(|(peer, _)| peer).collect();
        others.into_iter().for_each(|peer| self.announce(world, peer));
    }

    pub(super) fn manage_seating(&mut self, world: &mut World) {
        self.seat(world, world.me, self.lending(world));
        self.write_seats(world);
        self.call_roll(world);
        if !world.stopping || self.companions(world).all(|(_, seat)| !seat.keeps) {
            self.recruit(world);
        }
    }

    /// Asks after the members that have been quiet, and unseats those that are gone.
    fn call_roll(&mut self, world: &mut World) {
        let quiet = self.longest_step() * 2 + SILENCE;
        let Some(keeper) = self.role.keeper_mut().filter(|keeper| world.due(keeper.seating.roll_call_at)) else {
            return;
        };
        keeper.seating.roll_call_at = world.after(HEARTBEAT);
        let (mut gone, mut asked) = (Vec::new(), Vec::new());
        for peer in self.ledger.projection().seats.keys().filter(|&&peer| peer != world.me) {
            let heard = keeper.seating.heard.entry(*peer).or_insert_with(|| {
                world.lenders.entry(*peer).or_default().jobs += 1;
                world.now
            });
            if !world.up.contains(peer) {
                gone.push(*peer);
            } else if *heard + quiet <= world.now {
                *heard = world.now;
                asked.push(*peer);
            }
        }
        gone.into_iter().for_each(|peer| self.unseat(peer));
        asked.into_iter().for_each(|peer| self.announce(world, peer));
    }

    fn recruit(&mut self, world: &mut World) {
        let age = self.age(world);
        let Some(keeper) = self.role.keeper_mut() else { return };
        let (seating, projection) = (&mut keeper.seating, self.ledger.projection());
        let circumstances = (self.ledger.revision() + u64::from(seating.wants_keepers), world.comings_and_goings);
        let eager = age < HEARTBEAT && circumstances != seating.recruited_with;
        if !eager && !world.due(seating.recruit_at) {
            return;
        }
        seating.recruited_with = circumstances;
        let steps = projection.state.tally().steps.saturating_add(1);
        if seating.progress.0 != steps {
            seating.progress = (steps, world.now);
        }
        seating.recruit_at = world.after((age / 32).clamp(ESTABLISHED / 2, HEARTBEAT));
        let seat_of =
            |peer: &PeerId| seating.changes.get(peer).copied().unwrap_or_else(|| projection.seats.get(peer).copied());
        let (mut count, mut candidates) = (Headcount::default(), Vec::new());
        let members = || world.up.iter().filter(|peer| world.is_trusted(peer)).chain([&world.me]);
        let full = world.has_two_tiers().then(|| full_members(members().copied().filter(|peer| world.may_keep(peer))));
        for peer in members() {
            let lender = world.lenders.get(peer).copied().unwrap_or_default();
            let rights = world.trust.clearance(peer);
            let likely = Seat {
                threads: if rights.rights.contains(Rights::WORK) { lender.threads.unwrap_or(1) } else { 0 },
                keeps: rights.trusted && rights.rights.contains(Rights::KEEP),
                memory: 0,
            };
            let seat = match (seat_of(peer), seating.invited.get(peer).filter(|(until, _)| world.now < *until)) {
                (Some(seat), _) if world.is_reachable(peer) => seat,
                (None, Some((_, true))) if world.is_reachable(peer) => {
                    count.expected += 1;
                    likely
                }
                (None, None) if *peer != world.me && projection.seats.len() < MOST_SEATS => {
                    let is_admitted = full.as_ref().is_none_or(|full| full.contains(peer));
                    let keen = is_admitted && (rights.rights.contains(Rights::WORK) || likely.keeps);
                    candidates.extend(keen.then_some((*peer, likely, lender.jobs)));
                    continue;
                }
                _ => continue,
            };
            count.threads = count.threads.saturating_add(seat.threads);
            count.keepers += usize::from(seat.keeps);
        }
        seating.reserve = candidates.iter().filter(|(_, seat, _)| seat.threads > 0).count() as u32;
        if !candidates.is_empty() {
            self.invite(world, candidates, count);
        }
    }

    fn invite(
        &mut self,
        world: &mut World,
        mut candidates: Vec<(PeerId, Seat, u32)>,
        Headcount { mut threads, mut keepers, expected }: Headcount,
    ) {
        let established = self.age(world) >= ESTABLISHED;
        // Those who are in may all be stragglers, so one more comes each time a stall doubles.
        let stall = self
            .role
            .keeper()
            .filter(|_| !self.ledger.projection().state.is_inert())
            .map_or(Duration::ZERO, |keeper| world.now - keeper.seating.progress.1);
        let relief = (1 + stall.as_millis() / (self.longest_step() * 3).as_millis()).ilog2();
        // Any member that is not in yet may be the one that has the memory.
        let seeks_memory = self.ledger.projection().obstacles.values().any(|it| matches!(it, Obstacle::OutOfMemory(_)));
        // Nothing tells how many workers are attached to a member that is not in yet.
        let has_workers = world.pool.workers().next().is_some() && established;
        let wanted = if seeks_memory || has_workers {
            u32::MAX
        } else {
            self.threads_wanted(threads + self.reserve(), established)
        };
        let wanted = wanted.saturating_add(relief);
        let wants_keepers = established || self.role.keeper().is_some_and(|keeper| keeper.seating.wants_keepers);
        let mut sources: Vec<_> = self.companions(world).filter(|(_, seat)| seat.keeps).map(|(peer, _)| peer).collect();
        world.rng.shuffle(&mut candidates);
        candidates.sort_by_key(|(peer, seat, jobs)| (!world.is_reachable(peer), seat.threads == 0, *jobs));
        // Each newcomer pulls the ledger, so no more are on their way in than those already in can serve.
        let logged = self.ledger.head().length - self.ledger.base().position.length;
        let bytes = 200 * (self.spec.first.len() + self.ledger.base().projection.places.len() + logged as usize * 4);
        let each = (JOINING_BYTES / bytes.max(1)).clamp(2, FULL_MEMBERS);
        let mut wave = (each * sources.len().max(1)).saturating_sub(expected);
        // When the ledger is large, newcomers pull it from other members, to spare the keeper's link.
        if each == FULL_MEMBERS {
            sources.clear();
        }
        world.rng.shuffle(&mut sources);
        let mut sources = sources.into_iter().cycle();
        self.seal_now(world);
        for (peer, seat, _) in candidates {
            if wave == 0 || !(threads < wanted || (seat.keeps && wants_keepers && keepers < KEEPERS)) {
                continue;
            }
            (wave, threads, keepers) = (wave - 1, threads + seat.threads, keepers + usize::from(seat.keeps));
            let via = sources.next();
            world.ask(self.id, peer, Ask::Announce { seal: Box::new(self.seal), via }, Awaited::Announce);
            if let Some(keeper) = self.role.keeper_mut() {
                keeper.seating.invited.insert(peer, (world.now + INVITATION, true));
            }
        }
    }

    fn threads_wanted(&self, could_have: u32, established: bool) -> u32 {
        let (projection, options) = (self.ledger.projection(), &self.spec.options);
        let tasks = projection.state.tasks(&Demand::new(could_have, could_have, options), |_| true).len();
        let free = projection.state.live().filter(|meta| meta.role == Role::Free).count();
        // Even an inert job needs a worker, to make a lost bucket again or to take an injection.
        let steps = u32::try_from(tasks.max(free).max(1)).unwrap_or(u32::MAX);
        steps.saturating_mul(options.redundancy.max(1)).saturating_mul(if established { 2 } else { 1 })
    }
}
