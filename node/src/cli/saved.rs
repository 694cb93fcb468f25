//! Local runs that stopped short, kept in the data directory for `resume` and `result`.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use engine::{Batch, Contents, Job};
use files::Files;
use model::{Failure, FileRef, JobOptions, RuleId, Tally};
use protocol::{JobState, Traffic};
use serde::{Deserialize, Serialize};

use super::outcome::Outcome;
use super::problem::{Problem, Result};
use super::{JobArgs, NodeArgs, scratch};

const FOLDER: &str = "runs";
const PREFIX: &str = "run-";
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
/// The versions of the record and of the engine, with which a file starts. An engine reads what earlier ones saved.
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

impl Record {
    fn files(&self) -> impl Iterator<Item = FileRef> {
        self.package.iter().chain([&self.molecules]).flat_map(|blob| model::attached_files(blob))
    }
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
            let _ = Self { path }.delete();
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
        let (kept, wanted) = (self.files(), record.files().collect::<HashSet<_>>());
        let unwritten = |error| Problem::file("write", kept.directory())(error);
        let keep = |file| kept.share_from(outcome.job.files(), file).and_then(|()| kept.sync(file));
        wanted.iter().try_for_each(keep).map_err(unwritten)?;
        config::private::write(&self.path, &bytes)?;
        let mut outdated = kept.list().map_err(unwritten)?.into_iter().filter(|file| !wanted.contains(file));
        outdated.try_for_each(|file| kept.remove(&file)).map_err(unwritten)?;
        Ok(self.path.file_name().unwrap_or_default().to_string_lossy().into())
    }

    pub fn load(&self) -> Result<(Outcome, JobOptions)> {
        let bytes = fs::read(&self.path).map_err(Problem::file("read", &self.path))?;
        let unreadable = |why: &str| Problem::wrong(format!("{} {why}", self.path.display()));
        let record = (1..=engine::VERSION)
            .find_map(|engine| bytes.strip_prefix(&model::canonical_bytes(&[VERSIONS[0], engine])[..]));
        let record = record.ok_or_else(|| unreadable("was not saved by this version of brownian"))?;
        let record: Record = cbor4ii::serde::from_slice(record).map_err(|_| unreadable("is damaged"))?;
        let (kept, files) = (self.files(), scratch::files());
        let shared = record.files().try_for_each(|file| files.share_from(&kept, &file));
        shared.map_err(Problem::file("read", kept.directory()))?;
        let job = Job::load(&record.package, files)?;
        let molecules =
            Batch::decode(&record.molecules, job.program(), job.files()).map_err(|_| unreadable("is damaged"))?;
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

    /// The stored files that the run names, in a folder beside it.
    fn files(&self) -> Files {
        Files::at(self.path.with_extension("files"))
    }

    pub fn delete(self) -> Result {
        fs::remove_file(&self.path).map_err(Problem::file("delete", &self.path))?;
        let files = self.files();
        let folder = files.directory();
        if folder.exists() { fs::remove_dir_all(folder).map_err(Problem::file("delete", folder)) } else { Ok(()) }
    }
}
