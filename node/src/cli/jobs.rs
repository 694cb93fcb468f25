//! `jobs`, `cancel` and `forget`.

use clap::Args;
use serde_json::json;

use super::members::Names;
use super::problem::Result;
use super::report::captures_json;
use super::saved::Saved;
use super::terminal::{print_json, print_list, say};
use super::words::{HumanCount, when};
use super::{JobArgs, NodeArgs};
use crate::control::JobStatus;

#[derive(Args)]
pub struct Jobs {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    node: NodeArgs,
}

impl Jobs {
    pub fn run(self) -> Result {
        let mut client = self.node.connect()?;
        let (mut jobs, names) = ([client.jobs()?, client.kept_jobs()?].concat(), Names::ask(&mut client)?);
        jobs.sort_by_key(|job| (job.submitted, job.nonce));
        if self.json {
            return print_json(&jobs.iter().map(|job| job_json(job, &names)).collect::<Vec<_>>());
        }
        let rows = jobs.into_iter().map(|job| {
            let (id, owner) = (format!("{:.12}", job.id), names.show(job.submitter));
            let reactions = HumanCount(job.tally.reactions()).to_string();
            [id, job.name, owner, job.state.to_string(), when(job.submitted), reactions]
        });
        print_list(["ID", "NAME", "OWNER", "STATE", "SUBMITTED", "REACTIONS"], rows.collect(), "no jobs")
    }
}

pub fn job_json(job: &JobStatus, names: &Names) -> serde_json::Value {
    let peers = job.peers.iter().map(|(&id, share)| {
        json!({
            "id": id.to_string(),
            "name": names.name(id),
            "reactions": share.reactions,
            "steps": share.steps,
            "work": share.work,
            "seconds": share.millis as f64 / 1000.0,
            "cpu_seconds": share.cpu_millis as f64 / 1000.0,
            "checked_steps": share.checked_steps,
            "checked_work": share.checked_work,
            "banned": share.banned,
        })
    });
    json!({
        "id": job.id.to_string(),
        "name": job.name,
        "owner": job.submitter.to_string(),
        "owner_name": names.name(job.submitter),
        "submitted": job.submitted,
        "state": job.state,
        "open": job.open,
        "priority": job.priority,
        "failure": job.failure.as_ref().map(|failure| &failure.message),
        "failures": job.tally.failures,
        "reactions": job.tally.reactions(),
        "steps": job.tally.steps,
        "molecules": job.molecules,
        "buckets": job.buckets,
        "keeper": job.keeper.map(|id| id.to_string()),
        "term": job.term,
        "handed_over": job.handed_over,
        "checks_due": job.checks_due,
        "peers_at_work": job.peers_at_work,
        "obstacles": names.obstacles(job),
        "peers": peers.collect::<Vec<_>>(),
        "captures": captures_json(&job.traffic),
        "bytes_sent": job.traffic.bytes,
    })
}

pub fn cancel(job: &JobArgs) -> Result {
    let (mut client, id) = job.find()?;
    let submitter = client.job(id)?.submitter;
    client.cancel(id)?;
    say(if submitter == client.status()?.id {
        format!("cancelled; {} goes on from here", job.node.suggest(format!("resume {id:.12}")))
    } else {
        format!("cancelled; {}, which submitted it, can resume it", Names::ask(&mut client)?.show(submitter))
    });
    Ok(())
}

pub fn forget(job: &JobArgs) -> Result {
    if let Some(saved) = Saved::find(job) {
        return saved.delete();
    }
    let (mut client, id) = job.find()?;
    Ok(client.forget(id)?)
}
