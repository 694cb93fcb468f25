//! Local runs that stopped short, kept in the data directory for `resume` and `result`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use engine::{Batch, Contents, Job};
use model::{Failure, JobOptions, RuleId, Tally};
use protocol::{JobState, Traffic};
use serde::{Deserialize, Serialize};

use super::outcome::Outcome;
use super::problem::{Problem, Result};
use super::{JobArgs, NodeArgs};

const FOLDER: &str = "runs";
const PREFIX: &str = "run-";
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
/// The versions of the record and of the molecules' encoding, with which a file starts.
const VERSIONS: [u32; 2] = [1, engine::VERSION];

#[derive(Serialize, Deserialize)]
struct Record {
    options: JobOptions,
    package: Vec<Bytes>,
    state: JobState,
    failure: Option<Failure>,
    tally: Tally,
    at_work: Vec<RuleId>,
    elapsed: Duration,
    molecules: Bytes,
    set_aside: Vec<Failure>,
}

pub struct Saved {
    path: PathBuf,
}

fn is_name(name: &str) -> bool {
    name.strip_prefix(PREFIX).is_some_and(|id| id.len() == 8 && id.chars().all(|c| c.is_ascii_hexdigit()))
}

/// Each saved run, with the time at which it stopped.
fn all_in(folder: &Path) -> impl Iterator<Item = (SystemTime, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let runs = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_name));
    runs.filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())))
}

impl Saved {
    /// A place for one more. Those that have lain too long are deleted.
    pub fn new(node: &NodeArgs) -> Result<Self> {
        let folder = node.dirs()?.data.join(FOLDER);
        config::private::create_dir(&folder)?;
        for (_, path) in all_in(&folder).filter(|(time, _)| time.elapsed().is_ok_and(|age| age > KEPT_FOR)) {
            // Another run may be clearing up too.
            let _ = fs::remove_file(path);
        }
        Ok(Self { path: folder.join(format!("{PREFIX}{:08x}", fastrand::u32(..))) })
    }

    pub fn find(job: &JobArgs) -> Option<Self> {
        let path = job.node.dirs().ok()?.data.join(FOLDER).join(&job.job);
        (is_name(&job.job) && path.exists()).then_some(Self { path })
    }

    pub fn latest(node: &NodeArgs) -> Result<Self> {
        let latest = all_in(&node.dirs()?.data.join(FOLDER)).max().map(|(_, path)| Self { path });
        latest.ok_or_else(|| Problem::wrong("no local run is saved").help("to resume a job on a grid, name it"))
    }

    /// Returns the name that it goes by.
    pub fn store(&self, outcome: &Outcome, options: &JobOptions) -> Result<String> {
        let record = Record {
            options: options.clone(),
            package: outcome.job.package(),
            state: outcome.state,
            failure: outcome.failure.clone(),
            tally: outcome.tally.clone(),
            at_work: outcome.at_work.clone(),
            elapsed: outcome.elapsed,
            molecules: outcome.contents.molecules.encode().into(),
            set_aside: outcome.contents.failures.clone(),
        };
        let bytes = cbor4ii::serde::to_vec(model::canonical_bytes(&VERSIONS), &record).map_err(Problem::wrong)?;
        config::private::write(&self.path, &bytes)?;
        Ok(self.path.file_name().unwrap_or_default().to_string_lossy().into())
    }

    pub fn load(&self) -> Result<(Outcome, JobOptions)> {
        let bytes = fs::read(&self.path).map_err(Problem::file("read", &self.path))?;
        let unreadable = |why: &str| Problem::wrong(format!("{} {why}", self.path.display()));
        let record = bytes.strip_prefix(&model::canonical_bytes(&VERSIONS)[..]);
        let record = record.ok_or_else(|| unreadable("was not saved by this version of brownian"))?;
        let record: Record = cbor4ii::serde::from_slice(record).map_err(|_| unreadable("is damaged"))?;
        let job = Job::load(&record.package)?;
        let molecules = Batch::decode(&record.molecules, job.program()).map_err(|_| unreadable("is damaged"))?;
        let outcome = Outcome {
            job,
            state: record.state,
            failure: record.failure,
            peers: vec![("local".into(), record.tally.reactions())],
            tally: record.tally,
            at_work: record.at_work,
            traffic: Traffic::default(),
            elapsed: record.elapsed,
            contents: Contents { molecules, failures: record.set_aside },
        };
        Ok((outcome, record.options))
    }

    pub fn delete(self) -> Result {
        fs::remove_file(&self.path).map_err(Problem::file("delete", &self.path))
    }
}
