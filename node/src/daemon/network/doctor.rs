//! What this node can reach and who can reach it, from round trips made for the purpose.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use model::PeerId;
use model::trust::Distrust;

use super::address::{Scope, is_relayed, scope};
use super::gate::Refusal;
use super::link::label;
use super::{Network, Purpose, Request};
use crate::control::Severity::{Fine, Problem, Warning};
use crate::control::{Finding, Route, Severity};
use crate::daemon::unix_time;

/// Clocks decide only when certificates expire.
const TOLERATED_SKEW_SECONDS: u64 = 300;
const GO_PUBLIC: &str = "On a machine with a public address, run `brownian node --external /ip4/ADDRESS/tcp/7407 \
                         --join TICKET` with port 7407 open: it becomes the grid's bootstrap peer and relay. At home, \
                         forward that port, or pass --upnp.";

const AS_A_VOLUNTEER: &str =
    "This node holds a public ticket, so it connects to two members at most, and needs no open port.";
/// A peer that found no room dials again within five minutes or so.
const TURNING_AWAY_REMEMBERED: Duration = Duration::from_secs(400);

/// Each member that was asked the time, with its round trip and its clock's error once it has answered.
#[derive(Default)]
pub struct Checkup(HashMap<PeerId, Option<(Duration, u64)>>);

impl Checkup {
    pub fn on_time(&mut self, from: PeerId, asked: Instant, time: u64) {
        self.0.insert(from, Some((asked.elapsed(), time.abs_diff(unix_time()))));
    }
}

fn finding(severity: Severity, text: impl Into<String>, advice: &str) -> Finding {
    Finding { severity, text: text.into(), advice: (!advice.is_empty()).then(|| advice.into()) }
}

fn remedy(refusal: Refusal) -> &'static str {
    match refusal {
        Refusal::Distrust(Distrust::Revoked) => {
            "To join as a new member, delete node.key from the data directory and use a new ticket."
        }
        Refusal::Shunned => "That ends within a minute. If it happens again, check this machine's disk and memory.",
        Refusal::Foreign | Refusal::Version(_) => "Run the same version of brownian on every machine.",
        _ => "Check this machine's clock, then ask for a new ticket and run `brownian node --join TICKET`.",
    }
}

impl Network {
    /// Asks every member the time, and dials every bootstrap peer that is not connected.
    pub fn begin_checkup(&mut self) {
        self.checkup.0.clear();
        self.reach.probes.hurry(Instant::now());
        for seed in &mut self.discovery.seeds {
            (seed.backoff, seed.failure) = Default::default();
        }
        self.do_chores_soon();
    }

    /// Whether every round trip has ended.
    pub fn continue_checkup(&mut self) -> bool {
        for peer in self.links.keys().copied().filter(|peer| !self.checkup.0.contains_key(peer)).collect::<Vec<_>>() {
            self.checkup.0.insert(peer, None);
            self.request(peer, Request::Time, Purpose::Time { asked: Instant::now() });
        }
        let connected = |peer: Option<_>| peer.is_some_and(|peer| self.swarm.is_connected(&peer));
        self.checkup.0.values().all(Option::is_some)
            && (self.is_volunteer() && !self.links.is_empty()
                || self.discovery.seeds.iter().all(|seed| seed.failure.is_some() || connected(seed.peer)))
    }

    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = vec![self.judge_membership()];
        if findings[0].severity == Problem {
            // All else follows from that.
            return findings;
        }
        findings.extend(self.other_versions().iter().map(|member| {
            let advice = "Members work together only on one wire version. Upgrade the older brownian and restart its node; \
                          its keys, jobs and results stay.";
            finding(Problem, format!("{}.", member.describe()), advice)
        }));
        findings.extend(self.judge_room());
        findings.extend(self.judge_bootstrap());
        findings.extend(self.judge_members());
        findings.push(if self.is_volunteer() { finding(Fine, AS_A_VOLUNTEER, "") } else { self.judge_reach() });
        if let Some(failure) = self.reach.upnp_failure {
            findings.push(finding(
                Warning,
                format!("UPnP failed: {failure}."),
                "Turn UPnP on in the router, or forward the port.",
            ));
        }
        findings.extend(self.discovery.rendezvous_answers.map(|answers| match answers {
            true => finding(Fine, "The rendezvous network answers.", ""),
            false => finding(
                Warning,
                "The rendezvous network does not answer.",
                "Check `rendezvous` and `rendezvous-protocol`.",
            ),
        }));
        findings
    }

    fn judge_membership(&self) -> Finding {
        let gate = self.gate.lock();

        match (gate.standing(&self.key.id()), gate.rebuff) {
            (Err(why), _) => {
                finding(Problem, format!("This node is no longer a member: {why}."), remedy(Refusal::Distrust(why)))
            }
            (_, Some(why)) => finding(Problem, format!("The grid refuses this node: {why}."), remedy(why)),
            (Ok(standing), _) if standing.confirm_by.is_some() && !standing.public => finding(
                Warning,
                "This node's inviter has not confirmed it, so it stays a member only as long as its ticket lasts.",
                "Have the node that made the ticket come online before then.",
            ),
            (Ok(standing), _) => {
                finding(Fine, format!("This node is a member, with the rights {}.", standing.rights), "")
            }
        }
    }

    /// Says which members have no room for this node. A volunteer that has a link does not mind.
    pub fn lack_of_room(&self) -> Option<String> {
        let full: Vec<_> = self.gate.lock().full_members.keys().copied().collect();
        let first = full.first().filter(|_| self.links.is_empty() || !self.is_volunteer())?;
        Some(match full.len() - 1 {
            0 => format!("{} has no room for another connection", self.label(*first)),
            more => format!("{} and {more} more have no room for another connection", self.label(*first)),
        })
    }

    fn judge_room(&self) -> Vec<Finding> {
        let severity = if self.links.is_empty() { Problem } else { Warning };
        let advice = match self.is_volunteer() {
            true => {
                "This node keeps trying, at least every few minutes. The grid takes more volunteers once more of its members may keep."
            }
            false => "Raise `max-peers` there. This node keeps trying, at least every few minutes.",
        };
        let mut findings = Vec::from_iter(self.lack_of_room().map(|why| finding(severity, format!("{why}."), advice)));
        let room = &self.gate.lock().room;
        let [members, volunteers] =
            room.turned_away.map(|at| at.is_some_and(|at| at.elapsed() < TURNING_AWAY_REMEMBERED));
        if members {
            let text = format!("This node has turned members away, because `max-peers` is {}.", room.max_peers);
            findings.push(finding(Warning, text, "Raise `max-peers`, and restart the node."));
        }
        if volunteers {
            let text =
                format!("This node has turned volunteers away, because it has room for {}.", room.volunteer_places());
            let advice = "Run more members that may keep, each with a hard limit of at least 2048 open files.";
            findings.push(finding(Warning, text, advice));
        }
        findings
    }

    fn judge_bootstrap(&self) -> impl Iterator<Item = Finding> {
        // A volunteer leaves its bootstrap peers once it has a link.
        let is_needed = self.links.is_empty() || !self.is_volunteer();
        self.discovery.seeds.iter().filter(move |seed| is_needed && seed.rest.is_none()).map(|seed| {
            let address = &seed.addresses[0];
            if seed.peer.is_some_and(|peer| self.swarm.is_connected(&peer)) {
                return finding(Fine, format!("The bootstrap peer at {address} is connected."), "");
            }
            let why = seed.failure.as_deref().unwrap_or("no answer");
            let advice = match why {
                _ if why.contains("wire version") => remedy(Refusal::Foreign),
                _ if why.ends_with(&Refusal::Volunteer.to_string()) => "Name a privately invited member instead.",
                _ => "Check that it is running at that address, and that no firewall drops the port.",
            };
            let severity = if self.links.is_empty() { Problem } else { Warning };
            finding(severity, format!("The bootstrap peer at {address} cannot be reached: {why}."), advice)
        })
    }

    fn judge_members(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for peer in self.peers() {
            let name = label(peer.id, &peer.name);
            let Some(&Some((round_trip, skew))) = self.checkup.0.get(&peer.id) else {
                let text = format!("{name} is connected but does not answer.");
                findings.push(finding(Warning, text, "It may be asleep or overloaded; its work goes to others."));
                continue;
            };
            let (how, advice) = match peer.route {
                Route::Direct => ("directly", ""),
                Route::Punched => ("through a punched hole", ""),
                Route::Relayed => {
                    ("through a relay", "That is slower. To go direct, forward a port at either end, or pass --upnp.")
                }
            };
            findings.push(finding(
                Fine,
                format!("{name} answers {how} in {:.1} ms.", round_trip.as_secs_f64() * 1e3),
                advice,
            ));
            if skew > TOLERATED_SKEW_SECONDS {
                let text = format!(
                    "The clock of {name} is {skew} s off this one, so the two disagree on when tickets expire."
                );
                findings.push(finding(Warning, text, "Set the wrong one."));
            }
        }
        if findings.is_empty() && self.other_versions().is_empty() && self.lack_of_room().is_none() {
            findings.push(
                match self.members().iter().filter(|member| !member.is_me && member.lapsed.is_none()).count() {
                    0 => finding(
                        Warning,
                        "This node is its grid's only member.",
                        "`brownian invite` prints a ticket for others.",
                    ),
                    _ => finding(
                        Problem,
                        "No other member can be reached.",
                        "Start one, or name one that is up with --bootstrap.",
                    ),
                },
            );
        }
        findings
    }

    fn judge_reach(&self) -> Finding {
        let addresses = self.addresses();
        let failed = self.reach.probes.failed();
        if let Some(public) = self.reach.public.first() {
            let dialled = self
                .links
                .values()
                .flat_map(|link| link.connections.values())
                .any(|connection| !connection.dialled_out);
            let proof = if dialled || !self.settings.external.contains(public) {
                ""
            } else {
                ", by its settings; nobody has dialled it yet"
            };
            let relay = if self.settings.relay { " It relays for other members." } else { "" };
            finding(Fine, format!("This node is public at {public}{proof}.{relay}"), "")
        } else if let Some(circuit) = addresses.iter().find(|address| is_relayed(address)) {
            finding(
                Fine,
                format!("This node is not known to be public, so members reach it through the relay at {circuit}."),
                "",
            )
        } else if addresses.iter().all(|address| scope(address) <= Scope::Machine) {
            finding(
                Warning,
                "This node listens only on loopback, so no other machine can dial it.",
                "Leave out --listen.",
            )
        } else if let Some(address) = failed {
            let text = format!(
                "A member's dial to {address} did not arrive: this node is behind a NAT or firewall, and has no relay."
            );
            finding(Warning, text, GO_PUBLIC)
        } else {
            finding(
                Warning,
                "Nothing shows that machines outside this network can dial this node, and it has no relay.",
                GO_PUBLIC,
            )
        }
    }
}
