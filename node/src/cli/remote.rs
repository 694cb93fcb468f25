//! Takes a job through a node.

use std::time::Duration;

use engine::{Batch, Contents, Draft, Input, Job, Prepared};
use model::{JobId, JobOptions, JobSpec};

use super::obstacles::Obstacles;
use super::outcome::Outcome;
use super::problem::{Result, Status};
use super::progress::{Census, Progress};
use super::terminal::{catch_interrupt, is_interrupted, say};
use crate::control::{Client, JobState};

pub fn submit(client: &mut Client, draft: &Draft, options: JobOptions, name: String) -> Result<JobId> {
    let node = client.status()?;
    let Prepared { spec, blobs } = draft.prepare(options, (node.threads + node.peers).max(1) as u32);
    Ok(client.submit(JobSpec { name, ..spec }, &blobs, draft.job().files())?)
}

/// A job's program and constants, from the node.
pub fn load(client: &mut Client, id: JobId, spec: &JobSpec) -> Result<Job> {
    let package = spec.package.iter().map(|blob| client.blob(id, blob.hash, &super::scratch::files()));
    Ok(Job::load(&package.collect::<Result<Vec<_>, _>>()?, super::scratch::files())?)
}

/// Shows progress until the job has ended. `spare` is a second connection, which `interrupted` gets at Ctrl-C.
pub fn wait(client: &mut Client, mut spare: Client, id: JobId, interrupted: impl FnOnce(&mut Client)) -> Result {
    catch_interrupt()?;
    let mut interrupted = Some(interrupted);
    let mut progress = Progress::new();
    let (mut job, mut obstacles) = (None, Obstacles::new());
    client.wait(id, |status| {
        if let Some(interrupted) = interrupted.take_if(|_| is_interrupted()) {
            progress.hide();
            interrupted(&mut spare);
        }
        obstacles.mention(&mut spare, status);
        // The job may end, or be forgotten, between the two requests; the next update then says so.
        if progress.is_due()
            && let Ok((spec, state)) = spare.view(id)
        {
            job = job.take().or_else(|| load(&mut spare, id, &spec).ok());
            progress
                .show(status.tally.reactions(), job.as_ref().map(|job| (status, Census::of(job.program(), &state))));
        }
    })?;
    Ok(())
}

/// The outcome of a job that has ended, or with `partial` of any. `job` saves loading it again.
pub fn collect(client: &mut Client, id: JobId, job: Option<Job>, partial: bool) -> Result<Outcome> {
    let result = client.result(id, true)?;
    let status = result.status;
    let job = job.map_or_else(|| load(client, id, &result.spec), Ok)?;
    let mut contents = Contents { molecules: Batch::default(), failures: Vec::new() };
    if partial || status.state == JobState::Done {
        let inputs =
            result.buckets.into_iter().map(|meta| Ok(Input { bytes: client.blob(id, meta.hash, job.files())?, meta }));
        contents = job.worker()?.read(&inputs.collect::<Result<Vec<_>>>()?)?;
    }
    let at_work = match status.state {
        // A result that came from another member has no state to look at.
        JobState::OutOfReactions | JobState::OutOfTime => {
            client.view(id).map_or(Vec::new(), |(_, state)| state.rules_at_work())
        }
        _ => Vec::new(),
    };
    Ok(Outcome {
        job,
        state: status.state,
        failure: status.failure,
        tally: status.tally,
        at_work,
        peers: status.peers.iter().map(|(peer, share)| (peer.to_string(), share.reactions)).collect(),
        traffic: status.traffic,
        elapsed: Duration::from_millis(status.age_ms),
        contents,
    })
}

/// Waits for a job that goes on if the user stops waiting; the process then ends with `farewell`.
pub fn wait_or_leave(client: &mut Client, spare: Client, id: JobId, farewell: String) -> Result {
    wait(client, spare, id, |_| {
        say(farewell);
        std::process::exit(Status::Interrupted as i32);
    })
}
