//! Requests, responses and record searches, and the policing of what comes in.

use std::time::{Duration, Instant};

use libp2p::kad::{self, GetRecordOk, QueryResult};
use libp2p::request_response::{self, Message, ResponseChannel};
use model::{BlobHash, PeerId};
use storage::BucketRecord;
use tracing::{debug, warn};

use super::address::member_id;
use super::codec;
use super::{Event, Lane, Network, Purpose, Request, Response};

const SHUNNED_FOR: Duration = Duration::from_secs(60);

/// Where the response to a request goes.
pub struct Channel(Lane, ResponseChannel<Response>);

impl Network {
    pub fn request(&mut self, to: PeerId, request: Request, purpose: Purpose) {
        let lane = request.lane();
        if self.links.contains_key(&to) && self.outbox.push(to, request, purpose).is_ok() {
            self.pump(to, lane);
        } else {
            self.unsent.push(purpose);
            self.do_chores_soon();
        }
    }

    pub fn is_up(&self, peer: &PeerId) -> bool {
        self.links.contains_key(peer)
    }

    pub fn respond(&mut self, Channel(lane, channel): Channel, response: Response) {
        if self.swarm.behaviour_mut().lane(lane).send_response(channel, response).is_err() {
            debug!("a response came too late");
        }
    }

    fn pump(&mut self, to: PeerId, lane: Lane) {
        if let Some(link) = self.links.get(&to) {
            self.outbox.pump(self.swarm.behaviour_mut(), to, &link.swarm_id, lane);
        }
    }

    pub(super) fn on_exchange(&mut self, lane: Lane, event: request_response::Event<codec::Received, Response>) {
        use request_response::Event::{Message as Received, OutboundFailure as Failed};
        match event {
            Received { peer, message: Message::Request { request, channel, .. }, .. } => {
                let Some(from) = self.police(&peer) else { return };
                match (request, Channel(lane, channel)) {
                    (Err(nonsense), _) => self.offend(from, &nonsense.to_string()),
                    (Ok(request), channel) if lane == Lane::Membership => {
                        self.on_membership_request(from, request, channel)
                    }
                    (Ok(request), channel) => self.events.push_back(Event::Request { from, request, channel }),
                }
            }
            Received { message: Message::Response { request_id, response }, .. } => {
                self.on_answer(lane, request_id, Some(response));
            }
            Failed { peer, request_id, error, .. } => {
                debug!("a {lane:?} request to {peer} failed: {error}");
                self.on_answer(lane, request_id, None);
            }
            _ => {}
        }
    }

    fn on_answer(&mut self, lane: Lane, id: request_response::OutboundRequestId, response: Option<Response>) {
        let Some((from, purpose)) = self.outbox.finish(lane, id) else { return };
        self.pump(from, lane);
        match (purpose, response) {
            (Purpose::Roster, Some(Response::Roster(entries))) => self.merge(entries),
            (Purpose::Time { asked }, Some(Response::Time(time))) => self.checkup.on_time(from, asked, time),
            (Purpose::Presence, None) => _ = self.links.get_mut(&from).map(|link| link.presences.sent = None),
            (purpose, response) => self.on_outcome(purpose, response),
        }
    }

    /// Ends a request, even one that was never sent.
    pub(super) fn on_outcome(&mut self, purpose: Purpose, response: Option<Response>) {
        if let Purpose::Survey(number) = purpose {
            return self.surveys.on_outcome(number, response);
        }
        if let Purpose::Probe = purpose {
            let arrived = if let Some(Response::DialledBack { arrived }) = response { Some(arrived) } else { None };
            self.reach.probes.on_outcome(arrived, Instant::now());
            return self.do_chores_soon();
        }
        self.events.push_back(Event::Answer { purpose, response });
    }

    /// The member behind a message, if it is still welcome and within its rate.
    pub(super) fn police(&mut self, peer: &libp2p::PeerId) -> Option<PeerId> {
        let from = self.member_of(peer)?;
        if self.links.get_mut(&from)?.conduct.may_send(Instant::now()) {
            return Some(from);
        }
        self.offend(from, "is flooding this node");
        None
    }

    /// Logs an offence, and turns the member away for a while if it has made too many.
    pub fn offend(&mut self, peer: PeerId, what: &str) {
        let Some(link) = self.links.get_mut(&peer) else { return };
        if link.conduct.may_offend(Instant::now()) {
            warn!("{peer:.12} {what}; that message is ignored");
        } else {
            warn!("{peer:.12} {what} again; it is cut off for {} s", SHUNNED_FOR.as_secs());
            self.gate.lock().shunned.insert(peer, Instant::now() + SHUNNED_FOR);
            self.cut(peer);
        }
    }

    /// Asks Kademlia who has a blob. Ends in [`Event::Located`].
    pub fn locate(&mut self, hash: BlobHash) {
        let query = self.swarm.behaviour_mut().grid.kademlia.get_record(BucketRecord::key(hash));
        self.discovery.searches.insert(query, hash);
    }

    pub(super) fn on_kademlia(&mut self, event: kad::Event) {
        let kad::Event::OutboundQueryProgressed { id, result, step, .. } = event else { return };
        let result = match result {
            QueryResult::GetRecord(result) if self.surveys.searches.contains_key(&id) => {
                return self.on_records(id, result, step.last);
            }
            QueryResult::GetRecord(result) => result,
            // Kademlia would go on to refresh every bucket of its routing table.
            QueryResult::Bootstrap(_) => return self.finish_query(id),
            QueryResult::GetClosestPeers(_) => return self.on_lookup_ended(id),
            _ => return,
        };
        let found = match result {
            Ok(GetRecordOk::FoundRecord(kad::PeerRecord { peer: Some(peer), record })) => {
                member_id(&peer).zip(BucketRecord::read(&record))
            }
            _ => None,
        };
        let found = found.filter(|(_, (hash, _))| self.discovery.searches.get(&id) == Some(hash));
        if (found.is_some() || step.last)
            && let Some(hash) = self.discovery.searches.remove(&id)
        {
            self.finish_query(id);
            self.events.push_back(Event::Located { hash, found: found.map(|(peer, (_, record))| (peer, record)) });
        }
    }

    pub(super) fn finish_query(&mut self, id: kad::QueryId) {
        if let Some(mut query) = self.swarm.behaviour_mut().grid.kademlia.query_mut(&id) {
            query.finish();
        }
    }
}
