//! Makes calls as a job on a grid, which goes on without this process.

use std::collections::HashSet;

use bytes::Bytes;
use engine::{Batch, Draft, Prepared, Trouble, Unattended, Worker};
use files::Files;
use model::{JobId, JobOptions, JobSpec, Made, PeerId};

use super::threads::{call_of, contents};
use super::{Answer, Input, Request, Tool, program};
use crate::cli::members::Names;
use crate::cli::prepare::halted;
use crate::cli::problem::{Problem, Result};
use crate::control::{Client, JobStatus};

/// Up to this many calls get a bucket each. More are dealt into at most this many buckets, as far as they fit.
const BUCKETS: u64 = 256;
/// A node drops a second of a long call, once, to give each call of its bucket one of its own. So that this costs
/// little, a bucket that is shared is shared by many.
const CALLS_A_SHARED_BUCKET: (u64, u64) = (16, 4096);
/// So many trivial calls take longer than a step's overhead. Buckets grow to that size once there are as many of them.
const CALLS_WORTH_A_STEP: u64 = 64;
/// A worker must fetch all of a bucket's files before it starts.
const BYTES_A_BUCKET: u64 = 4 << 20;
/// Buckets go to the node in batches of about this size, and are not held here for longer.
const BYTES_A_BATCH: usize = 4 << 20;

pub struct GridJob<'a> {
    pub id: JobId,
    pub client: Client,
    tool: &'a Tool,
    /// Makes buckets. There is none until it is needed.
    worker: Option<Worker>,
    names: Names,
    /// The members that have answered so far. A new one may have joined since the names were asked for.
    makers: HashSet<PeerId>,
}

/// Buckets with their blobs.
#[derive(Default)]
struct Buckets {
    made: Vec<Made>,
    blobs: Vec<Bytes>,
}

impl<'a> GridJob<'a> {
    /// A job that was submitted earlier with the same tool. All its answers come again.
    pub fn attach(mut client: Client, tool: &'a Tool, id: JobId) -> Result<Self> {
        let names = Names::ask(&mut client)?;
        Ok(Self { id, client, tool, worker: None, names, makers: HashSet::new() })
    }

    /// Submits about `count` requests. Those whose files cannot be read are answered at once. If `options` say that
    /// the job is open, it takes more with [`GridJob::add`] until it is closed.
    pub fn submit(
        mut client: Client,
        tool: &'a Tool,
        (name, options): (String, JobOptions),
        (requests, count): (impl Iterator<Item = Result<Request>>, u64),
        deliver: &dyn Fn(Answer) -> Result,
    ) -> Result<Self> {
        let (draft, mut requests) = (draft(tool)?, requests.peekable());
        let (worker, per_bucket) = (draft.job().worker()?, calls_a_bucket(count));
        let first = next_buckets(tool, &worker, &mut requests, per_bucket, deliver)?;
        let (stays_open, has_more) = (options.open, requests.peek().is_some());
        let options = JobOptions {
            keep_going: true,
            stream: true,
            open: stays_open || has_more,
            bucket_molecules: Some(per_bucket),
            ..options
        };
        let Prepared { mut spec, mut blobs } = draft.prepare(options, 1);
        spec.first.extend(first.made);
        blobs.extend(first.blobs);
        let package = spec.package.len();
        let id = client.submit(JobSpec { name, ..spec }, &blobs, tool.kernels.files())?;
        forget_files(tool, &blobs[package..]);
        drop(blobs);

        let mut job = Self { worker: Some(worker), ..Self::attach(client, tool, id)? };
        job.add((requests, count), deliver)?;
        if has_more && !stays_open {
            job.client.close(id)?;
        }
        Ok(job)
    }

    /// Adds about `count` requests to an open job, and returns once no crash can lose them.
    pub fn add(
        &mut self,
        (requests, count): (impl Iterator<Item = Result<Request>>, u64),
        deliver: &dyn Fn(Answer) -> Result,
    ) -> Result {
        let worker = self.worker.take().map_or_else(|| Ok::<_, Problem>(draft(self.tool)?.job().worker()?), Ok)?;
        let (worker, mut requests) = (self.worker.insert(worker), requests.peekable());
        while requests.peek().is_some() {
            let Buckets { made, blobs } =
                next_buckets(self.tool, worker, &mut requests, calls_a_bucket(count), deliver)?;
            if !made.is_empty() {
                self.client.inject(self.id, made, &blobs, self.tool.kernels.files())?;
                forget_files(self.tool, &blobs);
            }
        }
        Ok(())
    }

    /// Waits a moment for calls to finish, and hands over their answers. Once the status says that the job has ended,
    /// none is left. An answer may come more than once.
    pub fn poll(&mut self, deliver: &dyn Fn(Answer) -> Result) -> Result<JobStatus> {
        let finished = self.client.finished(self.id)?;
        let known = self.makers.len();
        self.makers.extend(finished.buckets.iter().filter_map(|(_, maker)| *maker));
        if self.makers.len() > known {
            self.names = Names::ask(&mut self.client)?;
        }
        for (hash, maker) in finished.buckets {
            let machine = maker.map(|maker| self.names.show(maker)).unwrap_or_default();
            let outputs = Files::temporary_in(self.tool.kernels.files().directory());
            let molecules = Batch::decode(&self.client.blob(self.id, hash, &outputs)?, &self.tool.program, &outputs);
            let molecules = molecules.map_err(|why| Trouble::Damaged(why.to_string()))?;
            molecules.iter().filter_map(|molecule| program::answer(&molecule, &machine)).try_for_each(deliver)?;
        }
        Ok(finished.status)
    }
}

fn calls_a_bucket(count: u64) -> u64 {
    let (fewest, most) = CALLS_A_SHARED_BUCKET;
    let worth_a_step = count.div_ceil(CALLS_WORTH_A_STEP).min(CALLS_WORTH_A_STEP);
    if count <= BUCKETS { 1 } else { count.div_ceil(BUCKETS).max(worth_a_step).clamp(fewest, most) }
}

/// The job with its rule and the common files, and no call yet.
fn draft(tool: &Tool) -> Result<Draft> {
    let (program, files) = (tool.program.clone(), tool.kernels.files());
    let common = contents(&tool.common, |input| input.data_in(files)).map_err(Problem::wrong)?;
    let place = program.constants.iter().position(|constant| *constant.name == *program::COMMON);
    let given = place.map(|place| (place, program::file_list(common))).into_iter().collect();
    Draft::new(program, given, vec![tool.blob.clone()], files.clone(), &mut Unattended)
        .map_err(|halt| halted(halt, program::SOURCE_NAME, &tool.program.source))
}

/// The next batch.
fn next_buckets(
    tool: &Tool,
    worker: &Worker,
    requests: &mut std::iter::Peekable<impl Iterator<Item = Result<Request>>>,
    per_bucket: u64,
    deliver: &dyn Fn(Answer) -> Result,
) -> Result<Buckets> {
    let (mut buckets, mut batch_bytes) = (Buckets::default(), 0);
    while requests.peek().is_some() && batch_bytes < BYTES_A_BATCH && buckets.made.len() < BUCKETS as usize {
        let (mut molecules, mut bytes) = (Vec::new(), 0);
        while (molecules.len() as u64) < per_bucket && bytes < BYTES_A_BUCKET {
            let Some(request) = requests.next().transpose()? else { break };
            let inputs = request.stdin.iter().chain(request.files.iter().map(|(_, input)| input));
            bytes += inputs.map(Input::size).chain(request.arguments.iter().map(|it| it.len() as u64)).sum::<u64>();
            match call_of(&request, |input| input.data_in(tool.kernels.files())) {
                Ok(call) => molecules.push(program::waiting(request.id, call)),
                Err(why) => deliver(Answer::not_started(request.id, why))?,
            }
        }
        if !molecules.is_empty() {
            let injection = worker.injection(molecules.into_iter().collect(), 0);
            batch_bytes += injection.blobs.iter().map(Bytes::len).sum::<usize>();
            buckets.made.extend(injection.receipt.made);
            buckets.blobs.extend(injection.blobs);
        }
    }
    Ok(buckets)
}

/// Deletes this process's copies of the files that the node now has.
fn forget_files(tool: &Tool, blobs: &[Bytes]) {
    // A copy that stays goes with its directory.
    blobs.iter().flat_map(|blob| model::attached_files(blob)).for_each(|file| _ = tool.kernels.files().remove(&file));
}
