//! `status`: what the node, or one job, is doing.

use std::collections::BTreeSet;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::Args;
use model::{JobId, RuleId};
use serde_json::json;

use super::jobs::job_json;
use super::map::status::{SweepStatus, folder_of};
use super::members::Names;
use super::problem::Result;
use super::progress::Census;
use super::terminal::{print_json, print_table};
use super::words::{HumanCount, all_of, count, when};
use super::{NodeArgs, remote};
use crate::control::{Client, JobState, JobStatus};

#[derive(Args)]
pub struct Status {
    /// A job's name, or the start of its id [default: show the node]
    job: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    node: NodeArgs,
}

/// Labelled lines. A label with several texts stands beside the first, and one with none is left out.
#[derive(Default)]
struct Sheet(Vec<[String; 2]>);

impl Sheet {
    fn add(&mut self, label: &str, texts: impl IntoIterator<Item = String>) {
        let labels = [label].into_iter().chain(std::iter::repeat(""));
        self.0.extend(labels.zip(texts).map(|(label, text)| [label.into(), text]));
    }
}

impl Status {
    pub fn run(self) -> Result {
        let mut client = self.node.connect()?;
        let names = Names::ask(&mut client)?;
        match &self.job {
            None => self.show_node(&mut client, &names),
            Some(job) => {
                let id = client.find(job)?;
                let job = client.job(id)?;
                let (sweep, folder) = (SweepStatus::ask(&mut client, &job), folder_of(&self.node.dirs()?, id));
                if !self.json {
                    return show_job(&mut client, &job, &names, sweep, folder);
                }
                let mut json = job_json(&job, &names);
                json["sweep"] = json!(sweep.map(|sweep| sweep.json(&names)));
                print_json(&json)
            }
        }
    }

    fn show_node(&self, client: &mut Client, names: &Names) -> Result {
        let node = client.status()?;
        if self.json {
            return print_json(&json!({
                "id": node.id.to_string(),
                "name": node.name,
                "grid": node.grid.to_string(),
                "rights": node.standing.iter().flat_map(|standing| standing.rights.names()).collect::<Vec<_>>(),
                "activity": node.activity,
                "paused": node.paused,
                "threads": node.threads,
                "addresses": node.addresses,
                "peers": node.peers,
                "running": node.running.iter().map(JobId::to_string).collect::<Vec<_>>(),
                "refused": node.refused.iter().map(ToString::to_string).collect::<Vec<_>>(),
                "started": node.started,
                "steps": node.steps,
                "reactions": node.reactions,
                "given": node.given,
                "bytes_sent": node.bytes_sent,
                "bytes_received": node.bytes_received,
                "disk_bytes": node.disk_bytes,
            }));
        }
        let here: BTreeSet<_> = node.running.iter().collect();
        let running = client.jobs()?.into_iter().filter(|job| here.contains(&job.id));
        let rights = node.standing.map_or_else(|lapsed| format!("none: {lapsed}"), |it| it.rights.to_string());
        let [sent, received, disk] = [node.bytes_sent, node.bytes_received, node.disk_bytes].map(ByteSize);

        let mut sheet = Sheet::default();
        sheet.add("node", [format!("{}, started {}", names.show(node.id), when(node.started))]);
        sheet.add("activity", [node.activity]);
        sheet.add(
            "running",
            running.map(|job| format!("{} ({:.12}) for {}", job.name, job.id, names.show(job.submitter))),
        );
        sheet.add("refuses", node.refused.iter().map(|&id| names.show(id)));
        sheet.add("grid", [format!("{}, with {} up", node.grid, count(node.peers as u64, "other member"))]);
        sheet.add("rights", [rights]);
        sheet.add("addresses", node.addresses);
        let work = |reactions, steps| format!("{} in {}", count(reactions, "reaction"), count(steps, "step"));
        sheet.add("done", [format!("{} since it started", work(node.reactions, node.steps))]);
        let (seconds, in_all) = (node.given.cpu_ms as f64 / 1000.0, work(node.given.reactions, node.given.steps));
        sheet.add("given", [format!("{seconds:.1} s of CPU time and {in_all}, over all its starts")]);
        sheet.add("data", [format!("{sent} sent, {received} received, {disk} on disk")]);
        print_table(sheet.0)
    }
}

fn show_job(
    client: &mut Client,
    job: &JobStatus,
    names: &Names,
    sweep: Option<SweepStatus>,
    folder: Option<PathBuf>,
) -> Result {
    let mut sheet = Sheet::default();
    sheet.add("job", [format!("{} ({})", job.name, job.id)]);
    sheet.add("owner", [format!("{}, submitted {}", names.show(job.submitter), when(job.submitted))]);
    sheet.add("state", [job.state.to_string()]);
    sheet.add("failure", job.failure.iter().map(|failure| failure.message.clone()));
    sheet.add("set aside", (job.tally.failures > 0).then(|| count(job.tally.failures, "failed reaction")));
    sheet.add("rows", sweep.as_ref().map(SweepStatus::describe));
    sheet.add("running", sweep.iter().flat_map(|sweep| &sweep.running).map(|running| running.describe(names)));
    sheet.add("results", folder.map(|folder| folder.display().to_string()));
    if !job.state.has_ended() {
        if sweep.is_none() {
            let (spec, state) = client.view(job.id)?;
            let census = Census::of(remote::load(client, job.id, &spec)?.program(), &state).describe();
            sheet.add("solution", [format!("{census} in {}, {}", count(job.buckets, "bucket"), ByteSize(job.bytes))]);
        }
        sheet.add(
            "at work",
            [format!(
                "{}; the job has {}",
                count(job.peers_at_work.into(), "machine"),
                count(job.members.into(), "member")
            )],
        );
        sheet.add("why", reasons_to_wait(job, names));
        sheet.add("keeper", job.keeper.map(|keeper| names.show(keeper)));
        let safety = if job.handed_over { "may leave" } else { "must stay: no other member holds all of the job" };
        sheet.add("submitter", [safety.into()]);
    }
    sheet.add("reactions", [format!("{} in {}", HumanCount(job.tally.reactions()), count(job.tally.steps, "step"))]);
    let rules = job.tally.rules.iter();
    sheet.add("rules", rules.map(|rule| format!("{}: {}", name_of(job, rule.rule), HumanCount(rule.reactions))));
    let peers = job.peers.iter().map(|(&id, share)| {
        let (reactions, seconds) = (count(share.reactions, "reaction"), share.cpu_millis as f64 / 1000.0);
        let banned = if share.banned { ", banned for a false receipt" } else { "" };
        format!("{}: {reactions} in {seconds:.1} s of CPU time{banned}", names.show(id))
    });
    sheet.add("peers", peers);
    print_table(sheet.0)
}

fn name_of(job: &JobStatus, rule: RuleId) -> &str {
    job.rule_names.get(rule.0 as usize).map_or("_", |name| name)
}

/// What holds a job up, a line for each cause.
pub fn reasons_to_wait(job: &JobStatus, names: &Names) -> Vec<String> {
    let obstacles = names.obstacles(job);
    let why = if obstacles.is_empty() || job.state == JobState::Waiting { why_few_work(job) } else { None };
    why.into_iter().chain(obstacles).collect()
}

/// Why at most one machine is busy, if that is so.
fn why_few_work(job: &JobStatus) -> Option<String> {
    let gathering = all_of(job.gathering_rules.iter().map(|&rule| format!("`{}`", name_of(job, rule))));
    Some(match job.state {
        JobState::Waiting => "the job is inert, and waits for `brownian inject` or `brownian close`".into(),
        _ if job.peers_at_work > 1 => return None,
        _ if job.threads == 0 => "no member lends it a thread now; `brownian status` on a machine says why".into(),
        _ if job.members <= 1 => "no other member is up; `brownian invite` adds machines".into(),
        _ if job.threads == 1 => "only one member lends it a thread now".into(),
        _ if !gathering.is_empty() => {
            format!("all that {gathering} can match must lie on one machine; reactants that share a key would spread")
        }
        _ if job.free_buckets <= 1 => {
            "its work lies in one bucket: each reaction waits for the last, or moving molecules would cost more \
             than it saves"
                .into()
        }
        _ => "the other members are busy with other jobs, or are still fetching this one".into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_worker_is_explained_by_the_first_cause_that_holds() {
        let lone = JobStatus { peers_at_work: 1, members: 3, threads: 3, free_buckets: 1, ..JobStatus::default() };
        let why = |job: JobStatus| why_few_work(&job).unwrap_or_default();
        assert_eq!(why(JobStatus { peers_at_work: 2, ..lone.clone() }), "");
        assert!(why(JobStatus { members: 1, ..lone.clone() }).contains("no other member"));
        let gathers = JobStatus { gathering_rules: vec![RuleId(0)], rule_names: vec!["trio".into()], ..lone.clone() };
        assert!(why(gathers).contains("`trio`"));
        assert!(why(lone).contains("one bucket"));
    }
}
