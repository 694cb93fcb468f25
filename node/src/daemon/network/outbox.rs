//! Back-pressure. libp2p fails a request that finds no free stream, so requests wait here for their turn.

use std::collections::{HashMap, VecDeque};

use libp2p::request_response::OutboundRequestId;
use model::PeerId;

use super::behaviour::Behaviour;
use super::wire::{Lane, Purpose, Request};

/// A peer that is this far behind has stopped answering.
const MAX_WAITING: usize = 4096;

#[derive(Default)]
struct Queue {
    sent: usize,
    waiting: VecDeque<(Request, Purpose)>,
}

#[derive(Default)]
pub struct Outbox {
    queues: HashMap<(PeerId, Lane), Queue>,
    sent: HashMap<(Lane, OutboundRequestId), (PeerId, Purpose)>,
}

impl Outbox {
    /// Gives the purpose back if the peer's queue is full.
    pub fn push(&mut self, to: PeerId, request: Request, purpose: Purpose) -> Result<(), Purpose> {
        let queue = self.queues.entry((to, request.lane())).or_default();
        if queue.waiting.len() >= MAX_WAITING {
            return Err(purpose);
        }
        queue.waiting.push_back((request, purpose));
        Ok(())
    }

    /// Sends as many waiting requests as the lane's window allows.
    pub fn pump(&mut self, behaviour: &mut Behaviour, to: PeerId, swarm_id: &libp2p::PeerId, lane: Lane) {
        let Some(queue) = self.queues.get_mut(&(to, lane)) else { return };
        while queue.sent < lane.window()
            && let Some((request, purpose)) = queue.waiting.pop_front()
        {
            queue.sent += 1;
            self.sent.insert((lane, behaviour.lane(lane).send_request(swarm_id, Ok(request))), (to, purpose));
        }
    }

    /// Ends a request, answered or not. `None` if it was abandoned.
    pub fn finish(&mut self, lane: Lane, id: OutboundRequestId) -> Option<(PeerId, Purpose)> {
        let (peer, purpose) = self.sent.remove(&(lane, id))?;
        self.queues.get_mut(&(peer, lane))?.sent -= 1;
        Some((peer, purpose))
    }

    /// Gives up every request to `peer`.
    pub fn abandon(&mut self, peer: PeerId) -> Vec<Purpose> {
        let sent = self.sent.extract_if(|_, (to, _)| *to == peer).map(|(_, (_, purpose))| purpose);
        let queues = self.queues.extract_if(|(to, _), _| *to == peer);
        sent.chain(queues.flat_map(|(_, queue)| queue.waiting).map(|(_, purpose)| purpose)).collect()
    }
}
