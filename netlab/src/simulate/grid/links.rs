//! Who is connected to whom. Privately invited members all meet, and a stranger keeps the few links that the node keeps.

use std::time::Duration;

use protocol::Event;
use protocol::tiers::{VOLUNTEER_LINKS, attachment_order};

use super::keys::index_of;
use super::{Class, Grid, Occurrence};

impl Grid {
    /// Has the machine and its peers look, after a while, at whether they can reach each other.
    pub fn spread_news_of(&mut self, index: usize, after: Duration) {
        let machine = &self.machines[index];
        if machine.class == Class::Stranger {
            return self.relink(index, after);
        }
        let mut strangers = machine.links.clone();
        strangers.extend(&self.short_of_links);
        strangers.into_iter().for_each(|stranger| self.relink(stranger, after));
        for other in self.members.clone().into_iter().filter(|&other| other != index) {
            self.have_both_notice(index, other, after);
        }
    }

    fn have_both_notice(&mut self, one: usize, other: usize, after: Duration) {
        for (observer, observed) in [(one, other), (other, one)] {
            if self.is_up(observer) {
                let time = self.now + after + self.network.links.latency.mul_f64(1.0 + self.rng.f64());
                self.schedule(time, self.machines[observer].life, Occurrence::Notice(observed));
            }
        }
    }

    fn can_meet(&self, one: usize, other: usize) -> bool {
        self.is_up(one) && self.is_up(other) && (self.network.is_open(one, other) || self.network.is_open(other, one))
    }

    /// A stranger keeps the links that work, and replaces the others.
    fn relink(&mut self, stranger: usize, after: Duration) {
        let before = std::mem::take(&mut self.machines[stranger].links);
        let may_keep = |member: &&usize| matches!(self.machines[**member].class, Class::Submitter | Class::Keeper);
        let keepers = self.members.iter().filter(may_keep).filter(|&&member| self.can_meet(stranger, member));
        let order = attachment_order(self.machines[stranger].id, keepers.map(|&member| self.machines[member].id));
        let (kept, others): (Vec<_>, Vec<_>) = order.iter().map(index_of).partition(|member| before.contains(member));
        self.machines[stranger].links = kept.into_iter().chain(others).take(VOLUNTEER_LINKS).collect();
        let now = self.machines[stranger].links.clone();
        let is_short = self.is_up(stranger) && now.len() < VOLUNTEER_LINKS;
        _ = if is_short { self.short_of_links.insert(stranger) } else { self.short_of_links.remove(&stranger) };
        for &member in before.union(&now) {
            let links = &mut self.machines[member].links;
            _ = if now.contains(&member) { links.insert(stranger) } else { links.remove(&stranger) };
            self.have_both_notice(stranger, member, after);
        }
    }

    pub(super) fn notice(&mut self, index: usize, peer: usize) {
        let are_members = [index, peer].iter().all(|&it| self.machines[it].class != Class::Stranger);
        let connected = self.can_meet(index, peer) && (are_members || self.machines[index].links.contains(&peer));
        let (life, id) = (Some(self.machines[peer].life).filter(|_| connected), self.machines[peer].id);
        let believed = self.machines[index].peers.get(&peer).copied();
        if believed == life {
            return;
        }
        if believed.is_some() {
            self.machines[index].peers.remove(&peer);
            self.fail_requests(index, peer);
            self.handle(index, Event::PeerDown(id));
        }
        if let Some(life) = life.filter(|_| self.is_up(index)) {
            self.machines[index].peers.insert(peer, life);
            self.handle(index, Event::PeerUp(id));
        }
    }
}
