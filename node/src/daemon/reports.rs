//! What the node says when it is asked.

use std::sync::atomic::Ordering::Relaxed;

use config::Multiaddr;
use libp2p::multiaddr::Protocol;
use model::trust::Rights;
use model::{JobId, PeerId};
use protocol::{JobStatus, Obstacle, Refusal};

use super::Host;
use super::results::objection;
use super::shelf::{Listing, Whereabouts};
use crate::control::{Finding, MemberInfo, NodeStatus, Objection, Severity};

impl Host {
    pub(super) fn status(&self) -> NodeStatus {
        let (id, choices) = (self.home.key.id(), self.home.choices.lock().clone());
        let gate = self.network.gate.lock();
        let (grid, standing) = (gate.roster.grid(), gate.standing(&id));
        drop(gate);
        let in_full = |address: Multiaddr| address.with(Protocol::P2p(self.network.swarm_id())).to_string();
        NodeStatus {
            id,
            name: self.name.clone(),
            grid,
            standing,
            addresses: self.network.addresses().into_iter().map(in_full).collect(),
            peers: self.network.peers().len(),
            other_versions: self.network.other_versions(),
            activity: self.activity(),
            paused: choices.paused,
            threads: self.capacity().threads as usize,
            running: self.steps.jobs_at_work(),
            refused: choices.refused.into_iter().collect(),
            steps: self.steps.finished,
            reactions: self.steps.reactions,
            bytes_sent: self.network.meter.sent.load(Relaxed),
            bytes_received: self.network.meter.received.load(Relaxed),
            disk_bytes: self.store.bytes(),
            started: self.started,
            given: self.given(),
        }
    }

    fn activity(&self) -> String {
        let gate = self.network.gate.lock();
        let (standing, rebuff) = (gate.standing(&self.home.key.id()), gate.rebuff);
        let has_company = gate.roster.members().nth(1).is_some() || standing.is_ok_and(|own| own.invited_by.is_some());
        drop(gate);
        let why = match (self.steps.jobs_at_work().len(), standing) {
            (1, _) => return "Working on 1 thread.".into(),
            (threads @ 2.., _) => return format!("Working on {threads} threads."),
            _ if self.stop_by.is_some() => "the node is stopping".into(),
            _ if self.home.choices.lock().paused => "it is paused; `brownian unpause` starts it again".into(),
            (_, Err(why)) => format!("it is no longer a member: {why}"),
            _ if let Some(why) = rebuff => format!("the grid refuses it: {why}"),
            _ if self.network.peers().is_empty()
                && let Some(member) = self.network.other_versions().first() =>
            {
                member.describe()
            }
            _ if self.network.peers().is_empty()
                && let Some(why) = self.network.lack_of_room() =>
            {
                format!("{why}; it will try again")
            }
            _ if has_company && self.network.peers().is_empty() => {
                "no other member can be reached; `brownian doctor` says why".into()
            }
            _ if let Some(trouble) = self.disk.trouble() => trouble.into(),
            (_, Ok(standing)) if !standing.rights.contains(Rights::WORK) => "it lacks the right to work".into(),
            _ if let Some(reason) = &self.allowance.reason => reason.text.clone(),
            _ if self.allowance.threads == 0 => "it has no worker threads, so it only holds, keeps and relays".into(),
            _ => match (self.member.own_obstacle(), self.refused_names()) {
                (Some(Obstacle::Refused) | None, Some(names)) => {
                    format!("it refuses the jobs of {names}, and no other job needs it just now")
                }
                (None, _) if let Some(why) = self.network.lack_of_room() => {
                    format!("no job that it hears of needs it, and {why}")
                }
                (obstacle, _) => obstacle.map_or("no job needs it just now".into(), |obstacle| obstacle.to_string()),
            },
        };
        format!("Not working: {why}.")
    }

    fn refused_names(&self) -> Option<String> {
        let refused = self.home.choices.lock().refused.clone();
        (!refused.is_empty()).then(|| self.names(refused))
    }

    fn names(&self, members: impl IntoIterator<Item = PeerId>) -> String {
        members.into_iter().map(|member| self.network.label(member)).collect::<Vec<_>>().join(", ")
    }

    /// As [`objection`], with the members on whose machines a command that was refused here would work.
    pub(super) fn explain(&self, refusal: Refusal, job: JobId, is_cancel: bool) -> Objection {
        let submitter = self.job(job).ok().map(|status| status.submitter);
        let Some(submitter) = submitter.filter(|id| refusal == Refusal::NotSubmitter && *id != self.home.key.id())
        else {
            return objection(refusal);
        };
        let (owner, revokers) = (self.names([submitter]), self.network.gate.lock().revokers_of(&submitter));
        Objection::Refused(if is_cancel && !revokers.is_empty() {
            format!(
                "only {owner}, which submitted the job, can cancel it, or a member above it: {}",
                self.names(revokers)
            )
        } else {
            format!("only {owner}, which submitted the job, can do that")
        })
    }

    pub(super) fn members(&self) -> Vec<MemberInfo> {
        let (mut members, credit) = (self.network.members(), self.member.credit());
        members.iter_mut().for_each(|member| member.credit = credit.get(&member.id).copied().unwrap_or_default());
        members
    }

    pub(super) fn findings(&self) -> Vec<Finding> {
        let advice = Some("Free some space, raise the `disk` setting, or forget old jobs.".into());
        let disk = self.disk.trouble().map(|why| Finding {
            severity: Severity::Problem,
            text: format!("Writing failed: {why}."),
            advice,
        });
        self.network.findings().into_iter().chain(disk).collect()
    }

    /// The oldest first.
    pub(super) fn jobs(&self) -> Vec<Whereabouts> {
        self.listings().into_iter().filter_map(|(job, _)| self.whereabouts(job)).collect()
    }

    pub(super) fn job(&self, job: JobId) -> Result<JobStatus, Objection> {
        self.whereabouts(job).and_then(|found| found.read(&self.store)).ok_or_else(|| objection(Refusal::UnknownJob))
    }
}

/// By its name, or by the start of its id.
pub(super) fn find_job(text: &str, jobs: &[(JobId, Listing)], me: PeerId) -> Result<JobId, Objection> {
    let text = text.trim();
    let prefix = text.to_ascii_lowercase();
    let mut by_id = jobs.iter().filter(|(id, _)| !text.is_empty() && id.to_string().starts_with(&prefix));
    // A whole name is a surer sign than the start of an id, and this node's own jobs come before others'.
    let named = jobs.iter().filter(|(_, job)| *job.name == *text && text.parse::<JobId>().is_err());
    match (named.max_by_key(|(_, job)| job.submitter == me), by_id.next(), by_id.count()) {
        (Some(job), ..) | (None, Some(job), 0) => Ok(job.0),
        (None, Some(_), more) => {
            Err(Objection::Invalid(format!("`{text}` fits {} jobs; give more of the id", more + 1)))
        }
        (None, None, _) => {
            Err(Objection::Invalid(format!("this node knows no job `{text}`; `brownian jobs` lists them")))
        }
    }
}
