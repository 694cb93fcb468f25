//! A worker's side of being attached to a full member: it offers its threads, and takes the steps that it is sent.
//!
//! It holds no view and no lease, writes no record, and talks to that one member alone.

mod tasks;

use std::time::Duration;

use model::trust::Rights;
use model::{JobId, PeerId};

use crate::pace::{RETRY, seconds};
use crate::tiers::{FULL_MEMBERS, attachment_order, full_members};
use crate::world::{Awaited, World};
use crate::{Ask, Capacity, Offer, Response, Token};
pub use tasks::Tasks;

/// A member that has no room, or does not answer, is passed over for this long.
const PASSED_OVER: Duration = seconds(20);
const MOST_FAILURES: u32 = 5;

#[derive(Debug, Default)]
pub struct Attachment {
    pub tasks: Tasks,
    /// The full member that this worker is attached to, or is asking to be.
    member: Option<PeerId>,
    /// The count of comings and goings at which that member was chosen.
    chosen_at: Option<u64>,
    passed_over: Vec<(PeerId, Duration)>,
    /// What the member knows that this worker lends, and when it was told.
    told: Option<(Capacity, Duration)>,
    /// The offer under way.
    asking: Option<(Token, Capacity)>,
    retry_at: Duration,
    failures: u32,
    serial: (u64, u64),
}

impl Attachment {
    pub fn new(start: u64) -> Self {
        Self { serial: (start, 0), ..Self::default() }
    }

    pub fn is_attached_to(&self, peer: &PeerId) -> bool {
        self.member == Some(*peer)
    }

    pub fn on_peer_down(&mut self, world: &mut World, peer: PeerId) {
        if self.member == Some(peer) {
            self.move_to(world, None);
        }
    }

    pub fn advance(&mut self, world: &mut World) {
        if self.passed_over.extract_if(.., |(_, until)| world.due(*until)).count() > 0 {
            self.chosen_at = None;
        }
        if self.chosen_at != Some(world.comings_and_goings) && self.tasks.is_empty() {
            self.chosen_at = Some(world.comings_and_goings);
            let best = self.best_member(world);
            if best != self.member {
                self.move_to(world, best);
            }
        }
        self.tasks.advance(world, self.member);
        self.offer(world);
    }

    /// The member to attach to. None for a machine that is to be a full member itself.
    fn best_member(&self, world: &World) -> Option<PeerId> {
        let is_trusted = world.is_trusted(&world.me);
        if (is_trusted && world.up.len() < FULL_MEMBERS) || !world.has_right(&world.me, Rights::WORK) {
            return None;
        }
        let keepers = || world.up.iter().copied().filter(|peer| world.may_keep(peer));
        let is_full =
            || full_members(keepers().chain(world.may_keep(&world.me).then_some(world.me))).contains(&world.me);
        if is_trusted && (!world.has_two_tiers() || is_full()) {
            return None;
        }
        attachment_order(world.me, keepers()).into_iter().find(|peer| self.passed_over.iter().all(|(it, _)| it != peer))
    }

    fn move_to(&mut self, world: &mut World, member: Option<PeerId>) {
        self.tasks.keep_only(world, |_| false);
        if let Some(old) = std::mem::replace(&mut self.member, member).filter(|old| world.up.contains(old)) {
            // If this is lost, the old member finds out when it next sends a task.
            let farewell = self.next_offer(world, Capacity::default());
            world.ask(JobId::default(), old, Ask::Attach(farewell), Awaited::Nothing);
        }
        (self.told, self.asking, self.retry_at, self.failures) = (None, None, Duration::ZERO, 0);
    }

    fn next_offer(&mut self, world: &World, capacity: Capacity) -> Box<Offer> {
        self.serial.1 += 1;
        let (engine, platform) = (world.engine, world.platform.clone());
        Box::new(Offer { serial: self.serial, capacity, engine, platform, tasks: self.tasks.ids() })
    }

    fn offer(&mut self, world: &mut World) {
        let Some(member) = self.member.filter(|_| self.asking.is_none()) else { return };
        let threads = if world.stopping { 0 } else { world.capacity.threads };
        let capacity = Capacity { threads, own_threads: 0, ..world.capacity };
        let is_due = match (self.told, self.tasks.report_period()) {
            (Some((told, at)), period) if told == capacity => {
                period.is_some_and(|(since, period)| world.due(at.max(since) + period))
            }
            _ => true,
        };
        if is_due && world.due(self.retry_at) {
            let offer = self.next_offer(world, capacity);
            self.asking = Some((world.ask(JobId::default(), member, Ask::Attach(offer), Awaited::Attach), capacity));
            self.tasks.note_offered();
        }
    }

    pub fn on_answer(&mut self, world: &mut World, token: Token, response: Option<Response>) {
        let Some((_, capacity)) = self.asking.take_if(|(asked, _)| *asked == token) else { return };
        match response {
            Some(Response::Wanted(wanted)) => {
                (self.told, self.failures) = (Some((capacity, world.now)), 0);
                self.tasks.drop_unwanted(world, &wanted);
            }
            None if self.failures < MOST_FAILURES => {
                (self.failures, self.retry_at) = (self.failures + 1, world.after(RETRY));
            }
            _ => {
                self.passed_over.extend(self.member.map(|member| (member, world.after(PASSED_OVER))));
                self.move_to(world, None);
                self.chosen_at = None;
            }
        }
    }
}
