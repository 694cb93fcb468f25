//! `calls`: takes calls of one tool on standard input, and reports each on standard output as it finishes. The Python
//! client is built on it.

use std::collections::{BTreeMap, HashSet};
use std::io::BufRead;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::thread;
use std::time::Duration;

use clap::Args;
use kernels::Ending;
use model::{JobId, JobOptions};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use super::calls::{Answer, GridJob, Input, Request, Threads, Tool, ToolArgs};
use super::folder::{Folder, Name, relative};
use super::local::LocalArgs;
use super::obstacles::Obstacles;
use super::prepare::default_name;
use super::problem::{Problem, Result, Status};
use super::submit::GridArgs;
use super::terminal::{catch_interrupt, is_interrupted, print, start_logs};
use super::{NodeArgs, native, scratch};
use crate::control::{Client, JobState};
use crate::daemon::LocalGrid;

/// Standard input is read no further ahead than this many calls.
const READ_AHEAD: usize = 256;
/// How often a wait for the next call looks whether it should stop.
const GLANCE: Duration = Duration::from_millis(50);
/// A grid is kept this many calls for each of its threads, so that none idles while an outcome travels.
const CALLS_A_THREAD: usize = 2;

#[derive(Args)]
#[command(
    after_help = r#"Example: echo '{"id":1,"arguments":["-d"],"stdin":"a.gz"}' | brownian calls gzip --output out"#
)]
pub struct Calls {
    #[command(flatten)]
    tool: ToolArgs,
    /// The folder in which each call gets ID/stdout, ID/stderr and ID/files
    #[arg(long, value_name = "DIR")]
    output: PathBuf,
    /// When standard input ends, drop the calls that have not finished, so that none outlives the caller
    #[arg(long)]
    cancel_at_end: bool,
    #[command(flatten)]
    local: LocalArgs,
    /// Run on the local node's grid
    #[arg(long, conflicts_with_all = ["threads", "peers"])]
    grid: bool,
    #[command(flatten)]
    on_grid: GridArgs,
    #[command(flatten)]
    node: NodeArgs,
}

/// One line of standard input.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    id: u32,
    #[serde(default)]
    arguments: Vec<String>,
    stdin: Option<PathBuf>,
    /// For each name in the call's working directory, the file to put there.
    #[serde(default)]
    files: BTreeMap<String, PathBuf>,
}

/// What the threads of the command share.
struct Shared {
    folder: Folder,
    scratch: tempfile::TempDir,
    /// The ids of the calls that have been read and not yet reported. A grid may answer a call twice.
    open: Mutex<HashSet<u64>>,
    is_cancelled: AtomicBool,
    has_failures: AtomicBool,
}

impl Calls {
    pub fn run(mut self) -> Result {
        let client = self.grid.then(|| self.node.connect()).transpose()?;
        let folder = Folder::create(&self.output)?;
        self.tool.native.results = Some(self.output.clone());
        let tool = self.tool.load(&scratch::files())?;
        self.on_grid.check(&tool.needs)?;
        let scratch = tempfile::tempdir_in(&self.output).map_err(Problem::file("write in", &self.output))?;
        let (open, is_cancelled, has_failures) = Default::default();
        let shared = Arc::new(Shared { folder, scratch, open, is_cancelled, has_failures });
        catch_interrupt()?;

        let (sender, requests) = sync_channel(READ_AHEAD);
        let (reader, cancels) = (Arc::downgrade(&shared), self.cancel_at_end);
        // Nothing can interrupt a read of standard input, so this thread is never waited for.
        thread::spawn(move || {
            for (number, line) in (1..).zip(std::io::stdin().lock().lines()) {
                let Some(shared) = reader.upgrade() else { return };
                let request = line.map_err(|cause| cause.to_string()).and_then(|line| shared.request(&line));
                let request = request.map_err(|why| Problem::wrong(format!("line {number} of the calls: {why}")));
                drop(shared);
                if request.transpose().is_some_and(|request| sender.send(request).is_err()) {
                    return;
                }
            }
            if let Some(shared) = reader.upgrade().filter(|shared| cancels && !shared.open.lock().is_empty()) {
                shared.is_cancelled.store(true, Relaxed);
            }
        });

        match (client, self.local.peers) {
            (Some(client), _) => self.on_a_grid(&shared, &tool, requests, [client, self.node.connect()?])?,
            (None, Some(peers)) => {
                start_logs("brownian=error");
                let grid = LocalGrid::start_for(peers, &tool.needs)?;
                self.on_a_grid(&shared, &tool, requests, [grid.client()?, grid.client()?])?;
            }
            (None, None) => {
                let count = native::calls_at_once(self.local.threads, &tool.needs);
                print(json!({ "window": count }))?;
                let must_stop = || shared.must_stop();
                let threads = Threads { tool: &tool, count, scratch: shared.scratch.path(), must_stop: &must_stop };
                let shared = &*shared;
                threads
                    .run(std::iter::from_fn(move || shared.next(&requests)), &|answer| shared.report(&tool, answer))?;
            }
        }
        match shared.has_failures.load(Relaxed) {
            _ if is_interrupted() => Err(Problem::new(Status::Interrupted, "the calls were interrupted")),
            true => Err(Problem::rendered(Status::Failed, "")),
            false => Ok(()),
        }
    }

    /// Feeds an open job through one client while another thread follows it through the second. The job is this
    /// command's alone, so it is cancelled and forgotten however the command ends.
    fn on_a_grid(
        &self,
        shared: &Shared,
        tool: &Tool,
        requests: Receiver<Result<Request>>,
        [feeder, follower]: [Client; 2],
    ) -> Result {
        let report = |answer| shared.report(tool, answer);
        let name = self.on_grid.name.clone().unwrap_or_else(|| default_name(&self.tool.tool));
        let options = self.on_grid.options(JobOptions { open: true, ..JobOptions::default() });
        let mut job = GridJob::submit(feeder, tool, (name, options), (std::iter::empty(), 0), &report)?;
        let id = job.id;
        let ended = thread::scope(|scope| {
            let following = scope.spawn(|| {
                let followed = shared.follow(tool, follower, id);
                shared.is_cancelled.store(true, Relaxed);
                followed
            });
            let fed = std::iter::from_fn(|| shared.next(&requests)).try_for_each(|first| {
                let ready: Vec<_> = std::iter::once(first).chain(requests.try_iter().take(READ_AHEAD - 1)).collect();
                job.add((ready.into_iter(), 1), &report)
            });
            let fed = fed.and_then(|()| if shared.must_stop() { Ok(()) } else { Ok(job.client.close(id)?) });
            shared.is_cancelled.fetch_or(fed.is_err(), Relaxed);
            match following.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))? {
                None | Some(JobState::Done) => fed,
                Some(state) => Err(Problem::new(Status::Failed, format!("the job is {state}"))),
            }
        });
        // Cancelling fails only if the job has ended.
        _ = job.client.cancel(id);
        ended.and(job.client.forget(id).map_err(Problem::from))
    }
}

impl Shared {
    fn must_stop(&self) -> bool {
        self.is_cancelled.load(Relaxed) || is_interrupted()
    }

    /// `None` for an empty line.
    fn request(&self, line: &str) -> Result<Option<Request>, String> {
        if line.trim().is_empty() {
            return Ok(None);
        }
        let Line { id, arguments, stdin, files } = serde_json::from_str(line).map_err(|error| error.to_string())?;
        if !self.open.lock().insert(id.into()) {
            return Err(format!("another call has the id {id}"));
        }
        let read = |path: &Path| match path == "-" {
            true => Err("standard input holds the calls, and cannot be a call's file too".into()),
            false => Input::of_path(path, self.scratch.path())
                .map_err(|why| format!("cannot read {}: {why}", path.display())),
        };
        let files = files.iter().map(|(name, path)| Ok((relative(name)?, read(path)?)));
        let files = files.collect::<Result<_, String>>()?;
        Ok(Some(Request {
            id: id.into(),
            repeat: id,
            arguments,
            stdin: stdin.as_deref().map(read).transpose()?,
            files,
        }))
    }

    /// Waits for the next call. `None` once there are no more, or the command must stop.
    fn next(&self, requests: &Receiver<Result<Request>>) -> Option<Result<Request>> {
        while !self.must_stop() {
            match requests.recv_timeout(GLANCE) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return received.ok(),
            }
        }
        None
    }

    /// Reports the job's answers, and gives the state in which it ended, unless the command must stop first.
    fn follow(&self, tool: &Tool, client: Client, id: JobId) -> Result<Option<JobState>> {
        let (mut job, mut obstacles) = (GridJob::attach(client, tool, id)?, Obstacles::new());
        let mut window = CALLS_A_THREAD;
        print(json!({ "window": window }))?;
        while !self.must_stop() {
            let status = job.poll(&|answer| self.report(tool, answer))?;
            if status.state.has_ended() {
                return Ok(Some(status.state));
            }
            obstacles.mention(&mut job.client, &status);
            let wanted = CALLS_A_THREAD * (status.threads as usize / tool.needs.cores.max(1) as usize).max(1);
            if std::mem::replace(&mut window, wanted) != wanted {
                print(json!({ "window": window }))?;
            }
        }
        Ok(None)
    }

    /// Writes what a call left, and then says that it has finished.
    fn report(&self, tool: &Tool, Answer { id, outcome, attempts, machine }: Answer) -> Result {
        if !self.open.lock().remove(&id) {
            return Ok(());
        }
        let is_ok = outcome.as_ref().is_ok_and(|outcome| tool.policy.accepts(&outcome.ending));
        self.has_failures.fetch_or(!is_ok, Relaxed);
        let mut event = json!({ "id": id, "ok": is_ok, "exit": null, "attempts": attempts, "machine": machine });
        match outcome {
            Err(why) => event["ending"] = why.into(),
            Ok(outcome) => {
                if let Ending::Exit(status) = outcome.ending {
                    event["exit"] = status.into();
                }
                event["ending"] = format!("the tool {}", outcome.ending).into();
                event["seconds"] = outcome.elapsed.as_secs_f64().into();
                let printed = [("stdout".into(), outcome.stdout), ("stderr".into(), outcome.stderr)];
                let written = outcome.written.into_iter().map(|(name, data)| (format!("files/{name}"), data));
                let files = printed
                    .into_iter()
                    .chain(written)
                    .map(|(name, data)| (Name::escaped(&format!("{id}/{name}")), data));
                self.folder.write_all(&files.collect::<Vec<_>>(), false)?;
            }
        }
        print(event)
    }
}
