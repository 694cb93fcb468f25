//! A job's result and its failures, as `brownian result` prints them.
//!
//! That command runs as a process of its own, so a large result takes none of the node's memory.

use std::io::{self, Seek};
use std::process::{Command, Output, Stdio};
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use model::JobId;
use serde::Deserialize;
use tokio::io::AsyncReadExt;

use super::Site;
use super::api::{Refusal, blocking};
use crate::control::{Client, Error, JobState};

const CHUNK_BYTES: usize = 64 << 10;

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

fn run_result(site: &Site, job: JobId, format: &str, molecules: Stdio) -> Result<Output, Error> {
    let program = site.program.as_ref().ok_or_else(|| io::Error::other("the node cannot find its own program"))?;
    let mut command = Command::new(program);
    command.args(["result", &job.to_string(), "--partial", "--format", format, "--data-dir"]).arg(&site.dirs.data);
    let output = command.env("NO_COLOR", "1").stdin(Stdio::null()).stdout(molecules).output()?;
    if output.status.success() {
        return Ok(output);
    }
    Err(Error::Refused(String::from_utf8_lossy(&output.stderr).into()))
}

pub async fn result(
    State(site): State<Arc<Site>>,
    Path((_, job)): Path<(String, String)>,
    Query(Choice { format }): Query<Choice>,
) -> Result<impl IntoResponse, Refusal> {
    let (format, extension) = match format {
        Format::Text => ("text", "txt"),
        Format::Csv => ("csv", "csv"),
        Format::Jsonl => ("jsonl", "jsonl"),
    };
    let (name, length, file) = blocking(move || {
        let mut client = Client::connect(&site.dirs)?;
        let job = client.find(&job).and_then(|job| client.job(job))?;
        // Written whole first, so that a failure is an error and not a file that is cut short.
        let mut file = tempfile::tempfile_in(&site.dirs.data)?;
        run_result(&site, job.id, format, file.try_clone()?.into())?;
        file.rewind()?;
        let name = job.name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let partial = if job.state == JobState::Done { "" } else { "-partial" };
        Ok((format!("{name:.64}-{:.8}{partial}.{extension}", job.id), file.metadata()?.len(), file))
    })
    .await?;
    let chunks = futures::stream::try_unfold(tokio::fs::File::from_std(file), |mut file| async move {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        io::Result::Ok((file.read_buf(&mut chunk).await? > 0).then_some((chunk, file)))
    });
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".into()),
        (CONTENT_LENGTH, length.to_string()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\"")),
    ];
    Ok((headers, Body::from_stream(chunks)))
}

pub async fn failures(
    State(site): State<Arc<Site>>,
    Path((_, job)): Path<(String, String)>,
) -> Result<String, Refusal> {
    blocking(move || {
        let job = Client::connect(&site.dirs)?.find(&job)?;
        Ok(String::from_utf8_lossy(&run_result(&site, job, "text", Stdio::null())?.stderr).into())
    })
    .await
}
