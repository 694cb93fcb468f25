//! Jobs' gossip, over gossipsub.
//!
//! Jobs share a fixed set of topics. gossipsub takes at most 100 topics from a peer, and never frees a topic's scores,
//! so a topic for each job would fail on a busy grid and leak on an old one.

use std::collections::BTreeSet;
use std::time::Duration;

use libp2p::gossipsub::{self, IdentTopic, MessageAcceptance, TopicHash};
use libp2p::identity::Keypair;
use model::JobId;
use protocol::Gossip;
use tracing::debug;

use super::address::member_id;
use super::{Event, Network};

const TOPICS: u8 = 64;
const FEW_SUBSCRIBERS: usize = 64;
/// How often gossipsub tends its mesh and its scores. Authors send to every subscriber, so neither is urgent, and each
/// time wakes the node.
const UPKEEP: Duration = Duration::from_secs(5);

/// The jobs whose gossip this node wants.
pub type Subscriptions = BTreeSet<JobId>;

fn topic_number(job: JobId) -> u8 {
    job.0[0] % TOPICS
}

fn topic(job: JobId) -> IdentTopic {
    IdentTopic::new(topic_number(job).to_string())
}

pub fn behaviour(key: &Keypair) -> Result<gossipsub::Behaviour, String> {
    let config = gossipsub::ConfigBuilder::default()
        .protocol_id_prefix("/brownian/gossip")
        .validation_mode(gossipsub::ValidationMode::Strict)
        .validate_messages()
        .flood_publish(true)
        .heartbeat_interval(UPKEEP)
        .history_length(2)
        .history_gossip(1)
        // A member pulls what it has missed from the ledger, so gossip about gossip would only wake it.
        .gossip_lazy(0)
        .gossip_factor(0.0)
        .idontwant_message_size_threshold(16 << 10)
        .connection_handler_queue_len(1024)
        .build()
        .map_err(|error| error.to_string())?;
    let mut gossip = gossipsub::Behaviour::new(gossipsub::MessageAuthenticity::Signed(key.clone()), config)?;
    let topics = (0..TOPICS).map(|number| (IdentTopic::new(number.to_string()).hash(), topic_scores())).collect();
    // A whole lab can sit behind one address.
    let scores = gossipsub::PeerScoreParams {
        topics,
        decay_interval: UPKEEP,
        ip_colocation_factor_weight: 0.0,
        ..Default::default()
    };
    gossip.with_peer_score(scores, gossipsub::PeerScoreThresholds::default())?;
    Ok(gossip)
}

/// A topic may be quiet for hours, so only invalid messages count against a peer.
fn topic_scores() -> gossipsub::TopicScoreParams {
    gossipsub::TopicScoreParams {
        time_in_mesh_weight: 0.0,
        first_message_deliveries_weight: 0.0,
        mesh_message_deliveries_weight: 0.0,
        mesh_failure_penalty_weight: 0.0,
        invalid_message_deliveries_weight: -20.0,
        invalid_message_deliveries_decay: 0.77,
        ..Default::default()
    }
}

impl Network {
    pub fn subscribe(&mut self, job: JobId) {
        self.subscriptions.insert(job);
        if let Err(error) = self.swarm.behaviour_mut().grid.gossip.inner.subscribe(&topic(job)) {
            debug!("no gossip for job {job:?}: {error}");
        }
    }

    pub fn unsubscribe(&mut self, job: JobId) {
        self.subscriptions.remove(&job);
        if !self.subscriptions.iter().any(|other| topic_number(*other) == topic_number(job)) {
            self.swarm.behaviour_mut().grid.gossip.inner.unsubscribe(&topic(job));
        }
    }

    /// Gossip is only a hint, so it may go unheard.
    pub fn publish(&mut self, gossip: &Gossip) {
        let topic = topic(gossip.job()).hash();
        // Publishing signs the message before it looks for listeners.
        if self.subscribers(&topic).next().is_some()
            && let Err(error) = self.swarm.behaviour_mut().grid.gossip.inner.publish(topic, gossip.encode())
        {
            debug!("gossip was not sent: {error}");
        }
    }

    pub(super) fn on_gossip(&mut self, event: gossipsub::Event) {
        let gossipsub::Event::Message { propagation_source, message_id, message } = event else { return };
        let gossip = Gossip::decode(&message.data).ok().filter(|gossip| topic(gossip.job()).hash() == message.topic);
        let author =
            message.source.as_ref().and_then(member_id).filter(|author| self.gate.lock().standing(author).is_ok());
        let verdict = match (self.police(&propagation_source), gossip, author) {
            (Some(_), Some(gossip), Some(author)) => {
                if self.subscriptions.contains(&gossip.job()) {
                    self.events.push_back(Event::Gossip { author, gossip });
                }
                // Few subscribers are all connected to the author, which sent to each. Every copy passed on would cost
                // another signature check, and a member that was not connected pulls what it missed.
                let reached_all = message.source == Some(propagation_source)
                    && self.subscribers(&message.topic).nth(FEW_SUBSCRIBERS).is_none();
                if reached_all { MessageAcceptance::Ignore } else { MessageAcceptance::Accept }
            }
            (Some(from), None, _) => {
                self.offend(from, "sent malformed gossip");
                MessageAcceptance::Reject
            }
            // Whoever passed it on may know a member that this node has yet to hear of.
            _ => MessageAcceptance::Ignore,
        };
        let gossip = &mut self.swarm.behaviour_mut().grid.gossip.inner;
        gossip.report_message_validation_result(&message_id, &propagation_source, verdict);
    }

    fn subscribers(&self, topic: &TopicHash) -> impl Iterator<Item = &libp2p::PeerId> {
        let peers = self.swarm.behaviour().grid.gossip.inner.all_peers();
        peers.filter(move |(_, topics)| topics.contains(&topic)).map(|(peer, _)| peer)
    }
}
