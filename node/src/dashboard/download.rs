//! A job's result, its files and its failures, as `brownian result` gives them, and the files of a sweep's folder.
//!
//! That command runs as a process of its own, so a large result takes none of the node's memory.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek};
use std::path::{self, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use model::JobId;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;

use super::api::{Refusal, blocking};
use super::{Site, sweep};
use crate::cli::folder_of;
use crate::control::{Client, Error, JobState};

const CHUNK_BYTES: usize = 64 << 10;
const FILES_LISTED: usize = 100;

/// The page's token, and the job.
type JobPath = Path<(String, String)>;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Text,
    Csv,
    Jsonl,
}

#[derive(Deserialize)]
pub struct Choice {
    #[serde(default)]
    format: Format,
}

#[derive(Deserialize)]
pub struct FileName {
    name: String,
}

impl Site {
    fn find(&self, job: &str) -> Result<JobId, Error> {
        Client::connect(&self.dirs)?.find(job)
    }

    fn run_result(&self, job: JobId, options: [&OsStr; 2], molecules: Stdio) -> Result<Output, Error> {
        let program = self.program.as_ref().ok_or_else(|| io::Error::other("the node cannot find its own program"))?;
        let mut command = Command::new(program);
        command.args(["result", &job.to_string(), "--partial"]).args(options).arg("--data-dir").arg(&self.dirs.data);
        let output = command.env("NO_COLOR", "1").stdin(Stdio::null()).stdout(molecules).output()?;
        if output.status.success() {
            return Ok(output);
        }
        Err(Error::Refused(String::from_utf8_lossy(&output.stderr).into()))
    }

    /// The folder that `result --output` writes.
    fn write_result(&self, job: JobId) -> Result<TempDir, Error> {
        let folder = tempfile::tempdir_in(&self.dirs.data)?;
        self.run_result(job, ["--output".as_ref(), folder.path().as_ref()], Stdio::null())?;
        Ok(folder)
    }
}

/// `kept` is deleted once the file has been sent.
fn send(file: File, name: &str, kept: Option<TempDir>) -> io::Result<Response> {
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".into()),
        (CONTENT_LENGTH, file.metadata()?.len().to_string()),
        (CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{}", utf8_percent_encode(name, NON_ALPHANUMERIC))),
    ];
    let chunks = futures::stream::try_unfold((tokio::fs::File::from_std(file), kept), |(mut file, kept)| async move {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        io::Result::Ok((file.read_buf(&mut chunk).await? > 0).then_some((chunk, (file, kept))))
    });
    Ok((headers, Body::from_stream(chunks)).into_response())
}

pub async fn result(
    State(site): State<Arc<Site>>,
    Path((_, job)): JobPath,
    Query(Choice { format }): Query<Choice>,
) -> Result<Response, Refusal> {
    let (format, extension) = match format {
        Format::Text => ("text", "txt"),
        Format::Csv => ("csv", "csv"),
        Format::Jsonl => ("jsonl", "jsonl"),
    };
    blocking(move || {
        let job = Client::connect(&site.dirs)?.job(site.find(&job)?)?;
        // Written whole first, so that a failure is an error and not a file that is cut short.
        let mut file = tempfile::tempfile_in(&site.dirs.data)?;
        site.run_result(job.id, ["--format", format].map(OsStr::new), file.try_clone()?.into())?;
        file.rewind()?;
        let name = job.name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let partial = if job.state == JobState::Done { "" } else { "-partial" };
        Ok(send(file, &format!("{name:.64}-{:.8}{partial}.{extension}", job.id), None)?)
    })
    .await
}

pub async fn failures(State(site): State<Arc<Site>>, Path((_, job)): JobPath) -> Result<String, Refusal> {
    blocking(move || {
        let output = site.run_result(site.find(&job)?, ["--format", "text"].map(OsStr::new), Stdio::null())?;
        Ok(String::from_utf8_lossy(&output.stderr).into())
    })
    .await
}

pub async fn files(State(site): State<Arc<Site>>, Path((_, job)): JobPath) -> Result<Json<Value>, Refusal> {
    blocking(move || {
        let folder = site.write_result(site.find(&job)?)?;
        let entries = walkdir::WalkDir::new(folder.path()).sort_by_file_name().into_iter().flatten();
        let mut files = entries.filter(|entry| entry.file_type().is_file()).filter_map(|file| {
            let name = file.path().strip_prefix(folder.path()).ok()?.to_str()?;
            Some(json!({ "name": name, "bytes": file.metadata().ok()?.len() }))
        });
        let listed: Vec<_> = files.by_ref().take(FILES_LISTED).collect();
        Ok(Json(json!({ "files": listed, "more": files.count() })))
    })
    .await
}

/// Refuses a name that leads out of the folder, by a link too.
fn within(folder: &path::Path, name: &str) -> Result<PathBuf, Error> {
    let (folder, path) = (folder.canonicalize(), folder.join(name).canonicalize());
    let found = folder.ok().zip(path.ok()).filter(|(folder, path)| path.starts_with(folder) && path.is_file());
    found.map(|(_, path)| path).ok_or_else(|| Error::Invalid(format!("the job's results have no file `{name}`")))
}

pub async fn file(
    State(site): State<Arc<Site>>,
    Path((_, job)): JobPath,
    Query(FileName { name }): Query<FileName>,
) -> Result<Response, Refusal> {
    blocking(move || {
        let job = site.find(&job)?;
        let (folder, kept) = match folder_of(&site.dirs, job) {
            Some(folder) => (folder, None),
            None => site.write_result(job).map(|folder| (folder.path().into(), Some(folder)))?,
        };
        let path = within(&folder, &name)?;
        Ok(send(File::open(&path)?, &path.file_name().unwrap_or_default().to_string_lossy(), kept)?)
    })
    .await
}

pub async fn rows(State(site): State<Arc<Site>>, Path((_, job)): JobPath) -> Result<Json<sweep::Rows>, Refusal> {
    blocking(move || {
        let folder = folder_of(&site.dirs, site.find(&job)?).ok_or(Error::Invalid("that job is no sweep".into()))?;
        sweep::rows(&folder).map(Json).map_err(|error| Error::Refused(format!("cannot read the summary: {error}")))
    })
    .await
}
