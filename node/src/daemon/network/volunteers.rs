//! What a member knows of volunteers. It meets only those that link to it, passes nothing about them on, and asks the
//! other members for theirs only when its user lists or revokes members.

use std::time::{Duration, Instant};

use model::trust::{Credential, Entries};
use serde::{Deserialize, Serialize};

use super::address_book::Contact;
use super::gate::{Greeting, printable};
use super::membership::fits;
use super::{Event, Network};
use crate::control::MemberInfo;
use crate::daemon::unix_time;

/// A volunteer shows its credential again when it returns, so little is lost if the node is killed before this.
const SAVE_DELAY: Duration = Duration::from_secs(30);
const MOST_REMEMBERED: usize = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Volunteer {
    pub info: MemberInfo,
    credential: Credential,
}

impl Network {
    /// Notes a volunteer without a word to anyone, and leaves the saving for later.
    pub(super) fn remember_volunteer(&mut self, Greeting { credential, name, .. }: Greeting, seen: Option<u64>) {
        let (peer, volunteers) = (credential.subject(), &mut self.book.volunteers);
        let away = volunteers.iter().filter(|(peer, _)| !self.links.contains_key(peer));
        if volunteers.len() >= MOST_REMEMBERED
            && let Some((&stalest, _)) = away.min_by_key(|(_, contact)| contact.seen)
        {
            volunteers.remove(&stalest);
        }
        let machine = volunteers.remove(&peer).and_then(|contact| contact.machine);
        volunteers.insert(peer, Contact { name, seen, machine, ..Contact::default() });
        self.book.contacts.remove(&peer);
        self.gate.lock().roster.merge(Entries { credentials: vec![credential], revocations: Vec::new() });
        self.volunteers_unsaved_since.get_or_insert_with(Instant::now);
    }

    pub(super) fn save_volunteers(&mut self, now: Instant) {
        if self.volunteers_unsaved_since.take_if(|since| now > *since + SAVE_DELAY).is_some() {
            self.events.push_back(Event::Learned);
        }
    }

    pub(super) fn volunteers(&self) -> Vec<Volunteer> {
        let (members, gate) = (self.members(), self.gate.lock());
        let public = members.into_iter().filter(|member| member.standing.public);
        public.filter_map(|info| Some(Volunteer { credential: gate.credential(&info.id)?.clone(), info })).collect()
    }

    /// Takes in those of other members' volunteers that `text` could mean, as if they had connected.
    pub fn meet_volunteers(&mut self, volunteers: Vec<Volunteer>, text: &str) {
        for Volunteer { info, credential } in volunteers.into_iter().filter(|it| fits(&it.info, text.trim())) {
            let mut gate = self.gate.lock();
            let is_genuine =
                gate.roster.judge(&info.id, &credential, unix_time()).is_ok_and(|standing| standing.public);
            if is_genuine && gate.credential(&info.id).is_none() {
                let greeting = Greeting { credential, name: printable(&info.name), incarnation: 0 };
                // The roster may be full.
                gate.admitted.insert(info.id, (greeting.clone(), Instant::now()));
                drop(gate);
                self.remember_volunteer(greeting, info.last_seen);
            }
        }
    }

    /// Keeps volunteers out of the address book, and on a volunteer out of the roster too. An earlier version had them
    /// in both.
    pub(super) fn set_volunteers_apart(&mut self) {
        let mut gate = self.gate.lock();
        let is_public =
            |peer: &_, _: &mut _| gate.credential(peer).is_some_and(|credential| credential.claims().public);
        let volunteers: Vec<_> = self.book.contacts.extract_if(is_public).collect();
        if gate.is_volunteer() {
            gate.roster.forget_volunteers(self.key.id());
        } else {
            let without_addresses = |(peer, contact)| (peer, Contact { addresses: Vec::new(), ..contact });
            self.book.volunteers.extend(volunteers.into_iter().map(without_addresses));
        }
    }
}
