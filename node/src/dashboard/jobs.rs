//! The jobs that the page lists, each with how far it is and what holds it up.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant, SystemTime};

use config::Dirs;
use files::Files;
use language::Program;
use model::{JobId, PeerId, State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::sweep;
use crate::cli::{Census, Names, SweepStatus, reasons_to_wait, time_left};
use crate::control::{Client, Error, JobState, JobStatus, MemberInfo, NodeStatus};

/// Following a job's progress copies its state, so only this many of the latest jobs are followed.
const FOLLOWED: usize = 24;
const MANY_JOBS: usize = 500;
/// The time left is judged from this much of a job's past.
const HISTORY: Duration = Duration::from_secs(30);
/// A job on which nobody has worked for this long has stalled, even if no member says why.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
pub struct Selection {
    #[serde(default)]
    search: String,
    /// How many of the jobs that ended last to list, beside all that have not ended.
    ended: Option<usize>,
}

/// What the dashboard has seen of each job.
#[derive(Default)]
pub struct Watch {
    jobs: Vec<JobStatus>,
    list_again: Option<Instant>,
    live: HashMap<JobId, Live>,
    /// In seconds since 1970. A job's status does not say when it ended.
    last_seen_live: HashMap<JobId, u64>,
}

struct Live {
    worked: (Instant, u64),
    stocks: Option<Stocks>,
}

/// How a job's tagged molecules have fallen.
struct Stocks {
    program: Program,
    /// The most of each tag that there has been.
    peaks: HashMap<String, u64>,
    history: VecDeque<(Duration, Census)>,
}

impl Stocks {
    fn load(client: &mut Client, job: JobId) -> Option<Self> {
        let (spec, _) = client.view(job).ok()?;
        let manifest = client.blob(job, spec.package.first()?.hash, &Files::temporary()).ok()?;
        let program = engine::Job::program_in(&manifest).ok()?;
        let first = Census::of(&program, &State::new(&spec).ok()?);
        let peaks = first.tags().map(|(tag, count)| (tag.into(), count)).collect();
        Some(Self { program, peaks, history: VecDeque::new() })
    }

    /// The share of the most plentiful tag that is used up. Nothing is known of the job's later phases.
    fn progress(&mut self, state: &State, age: Duration) -> Option<Value> {
        let census = Census::of(&self.program, state);
        for (tag, count) in census.tags() {
            let peak = self.peaks.entry(tag.into()).or_default();
            *peak = count.max(*peak);
        }
        self.history.retain(|(at, _)| *at < age && age - *at < HISTORY);
        self.history.push_back((age, census));
        let (_, census) = self.history.back()?;
        let falling = self.peaks.iter().filter(|&(tag, &peak)| peak > 1 && census.with_tag(tag) < peak);
        let (tag, &total) = falling.max_by_key(|&(tag, peak)| (peak, tag))?;
        let stocks: Vec<_> = self.history.iter().map(|(at, census)| (*at, census.with_tag(tag))).collect();
        Some(progress(tag, total, total - census.with_tag(tag), 0, time_left(&stocks)))
    }
}

fn progress(unit: &str, total: u64, finished: u64, failed: u64, left: Option<Duration>) -> Value {
    let left_ms = left.map(|time| time.as_secs_f64() * 1000.0);
    json!({ "unit": unit, "total": total, "finished": finished, "failed": failed, "leftMs": left_ms })
}

impl Watch {
    /// The jobs, those that have not ended first, and how many more there are.
    pub fn list(
        &mut self,
        (client, dirs): (&mut Client, &Dirs),
        (node, members): (&NodeStatus, &[MemberInfo]),
        selection: &Selection,
    ) -> Result<(Vec<Value>, usize), Error> {
        let names = &Names::of(members);
        let revocable = members.iter().filter(|member| member.may_revoke).map(|member| member.id).collect();
        let jobs = self.fetch(client)?;
        let (mut ended, mut live): (Vec<_>, Vec<_>) = jobs.iter().rev().partition(|job| job.state.has_ended());
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        self.last_seen_live.extend(live.iter().map(|job| (job.id, now)));
        self.live.retain(|id, _| live.iter().any(|job| job.id == *id));

        let words: Vec<_> = selection.search.split_whitespace().map(str::to_lowercase).collect();
        let fits = |job: &&JobStatus| {
            let text = format!("{} {} {}", job.name, names.show(job.submitter), job.state).to_lowercase();
            words.iter().all(|word| text.contains(word) || job.id.to_string().starts_with(word))
        };
        live.retain(fits);
        ended.retain(fits);
        ended.sort_by_key(|job| {
            let seen = self.last_seen_live.get(&job.id).map_or(0, |seen| seen + 1);
            std::cmp::Reverse(job.submitted.saturating_add(job.age_ms / 1000).max(seen))
        });
        let more = ended.split_off(selection.ended.unwrap_or(usize::MAX).min(ended.len())).len();

        let listed = live.iter().chain(&ended).enumerate().map(|(place, job)| {
            let mut fields = describe(job, node, names, &revocable);
            fields["sweep"] = json!(sweep::describe(dirs, job.id));
            if !job.state.has_ended() {
                self.follow(client, job, place < FOLLOWED, &mut fields);
            }
            fields
        });
        let listed = listed.collect();
        self.jobs = jobs;
        Ok((listed, more))
    }

    /// Listing every job reads those that have ended from disk. Once that is slow it is done more seldom, and in between
    /// only the jobs that have not ended are asked for.
    fn fetch(&mut self, client: &mut Client) -> Result<Vec<JobStatus>, Error> {
        let (mut jobs, started) = (std::mem::take(&mut self.jobs), Instant::now());
        if jobs.len() < MANY_JOBS || self.list_again.is_none_or(|time| time <= started) {
            jobs = client.jobs()?;
            self.list_again = Some(started + started.elapsed() * 20);
        } else {
            for job in jobs.iter_mut().filter(|job| !job.state.has_ended()) {
                _ = client.job(job.id).map(|status| *job = status);
            }
        }
        Ok(jobs)
    }

    fn follow(&mut self, client: &mut Client, job: &JobStatus, with_progress: bool, fields: &mut Value) {
        let now = (Instant::now(), job.tally.steps);
        let live = self.live.entry(job.id).or_insert(Live { worked: now, stocks: None });
        if job.peers_at_work > 0 || job.tally.steps != live.worked.1 || job.state != JobState::Running {
            live.worked = now;
        } else if job.threads == 0 || !job.obstacles.is_empty() || live.worked.0.elapsed() > PATIENCE {
            fields["state"] = "stalled".into();
        }
        if !with_progress {
            live.stocks = None;
        } else if let Some(rows) = SweepStatus::ask(client, job) {
            fields["progress"] = progress("rows", rows.rows, rows.done + rows.failed, rows.failed, rows.time_left);
        } else if let Ok((_, state)) = client.view(job.id) {
            live.stocks = live.stocks.take().or_else(|| Stocks::load(client, job.id));
            let age = Duration::from_millis(job.age_ms);
            fields["progress"] = json!(live.stocks.as_mut().and_then(|stocks| stocks.progress(&state, age)));
        }
        if fields["state"] == "stalled" && fields["progress"].is_object() {
            fields["progress"]["leftMs"] = Value::Null;
        }
    }
}

fn describe(job: &JobStatus, node: &NodeStatus, names: &Names, revocable: &HashSet<PeerId>) -> Value {
    let shares = job.peers.iter().map(|(id, share)| json!({ "id": id.to_string(), "reactions": share.reactions }));
    let order = match job.state {
        JobState::Done | JobState::Failed => None,
        state if state.has_ended() => (job.submitter == node.id).then_some("resume"),
        _ => (job.submitter == node.id || revocable.contains(&job.submitter)).then_some("cancel"),
    };
    json!({
        "id": job.id.to_string(),
        "name": job.name,
        "owner": job.submitter.to_string(),
        "state": job.state.to_string(),
        "ended": job.state.has_ended(),
        "submitted": job.submitted,
        "ageMs": job.age_ms,
        "reactions": job.tally.reactions(),
        "molecules": job.molecules,
        "peersAtWork": job.peers_at_work,
        "failure": job.failure.as_ref().map(|failure| &failure.message),
        "failures": job.tally.failures,
        "why": if job.state.has_ended() { Vec::new() } else { reasons_to_wait(job, names) },
        "progress": null,
        "order": order,
        "shares": shares.collect::<Vec<_>>(),
    })
}
