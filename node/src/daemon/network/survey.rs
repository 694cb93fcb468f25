//! Questions that other threads put to members, and whose answers they wait for.

use std::collections::HashMap;
use std::sync::mpsc::Sender;

use libp2p::kad::{self, GetRecordOk, GetRecordResult};
use model::PeerId;
use model::trust::{Rights, Standing};

use super::address::member_id;
use super::{Network, Purpose, Request, Response};
use crate::daemon::unix_time;

/// Each sender is dropped when its question has ended, with or without an answer.
#[derive(Default)]
pub struct Surveys {
    last: u64,
    requests: HashMap<u64, (PeerId, Sender<(PeerId, Response)>)>,
    pub searches: HashMap<kad::QueryId, Sender<(PeerId, Vec<u8>)>>,
}

impl Surveys {
    pub fn on_outcome(&mut self, number: u64, response: Option<Response>) {
        if let Some(((from, answers), response)) = self.requests.remove(&number).zip(response) {
            _ = answers.send((from, response));
        }
    }
}

pub fn may_keep(standing: &Standing) -> bool {
    standing.rights.contains(Rights::KEEP)
}

impl Network {
    pub fn survey(&mut self, to: PeerId, request: Request, answers: Sender<(PeerId, Response)>) {
        self.surveys.last += 1;
        self.surveys.requests.insert(self.surveys.last, (to, answers));
        self.request(to, request, Purpose::Survey(self.surveys.last));
    }

    /// Sends each value that Kademlia finds under the key, with the member that has it.
    pub fn find_records(&mut self, key: kad::RecordKey, found: Sender<(PeerId, Vec<u8>)>) {
        let query = self.swarm.behaviour_mut().grid.kademlia.get_record(key);
        self.surveys.searches.insert(query, found);
    }

    pub(super) fn on_records(&mut self, query: kad::QueryId, result: GetRecordResult, is_last: bool) {
        if let Ok(GetRecordOk::FoundRecord(kad::PeerRecord { peer: Some(peer), record })) = result
            && let Some((holder, found)) = member_id(&peer).zip(self.surveys.searches.get(&query))
            && found.send((holder, record.value)).is_err()
        {
            self.finish_query(query);
        }
        if is_last {
            self.surveys.searches.remove(&query);
        }
    }

    /// The other members that may keep, up or not.
    pub fn keepers(&self) -> Vec<PeerId> {
        let (roster, me, now) = (&self.gate.lock().roster, self.key.id(), unix_time());
        roster
            .members()
            .filter(|peer| *peer != me && roster.standing(peer, now).is_ok_and(|it| may_keep(&it)))
            .collect()
    }

    pub fn keepers_up(&self) -> Vec<PeerId> {
        self.links.iter().filter(|(_, link)| may_keep(&link.standing)).map(|(peer, _)| *peer).collect()
    }
}
