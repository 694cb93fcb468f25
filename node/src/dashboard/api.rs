//! What the page asks of the node. `page/common.js` describes the answers' types.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use config::Key;
use serde_json::{Value, json};

use super::{Site, metrics};
use crate::control::{Client, Error, JobStatus, MemberInfo, PeerInfo};
use crate::guest::{memory, settings};

/// The page shows every job that has not ended, and this many of the latest that have.
const ENDED_JOBS: usize = 50;

pub struct Refusal(StatusCode, String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::Refused(_) => StatusCode::CONFLICT,
            Error::NoNode(_) | Error::Io(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Refusal> {
    Ok(tokio::task::spawn_blocking(work).await.map_err(|error| Error::Io(error.into()))??)
}

pub async fn state(State(site): State<Arc<Site>>) -> Result<Json<Value>, Refusal> {
    blocking(move || describe(&mut Client::connect(&site.dirs)?)).await.map(Json)
}

pub async fn pause(State(site): State<Arc<Site>>, Json(paused): Json<bool>) -> Result<(), Refusal> {
    blocking(move || Client::connect(&site.dirs)?.pause(paused)).await
}

pub async fn settings(State(site): State<Arc<Site>>) -> Result<Json<Vec<settings::Entry>>, Refusal> {
    let (entries, _) = blocking(move || settings::list_leniently(&site.dirs)).await?;
    Ok(Json(entries.into_iter().filter(|entry| entry.is_live).collect()))
}

/// An empty text brings the default back.
pub async fn change_settings(
    State(site): State<Arc<Site>>,
    Json(changes): Json<BTreeMap<String, String>>,
) -> Result<(), Refusal> {
    let find = |name: &str| match Key::find(name)? {
        key if key.is_live() => Ok(key),
        key => Err(format!("{} can be changed only with `brownian config`", key.name)),
    };
    blocking(move || {
        let changes: Result<Vec<_>, _> =
            changes.iter().map(|(name, text)| Ok((find(name)?, Some(&text[..])))).collect();
        settings::change(&site.dirs, &changes.map_err(Error::Invalid)?).map(drop)
    })
    .await
}

pub async fn metrics(State(site): State<Arc<Site>>) -> Result<impl IntoResponse, Refusal> {
    let text = blocking(move || metrics::gather(&mut Client::connect(&site.dirs)?)).await?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

fn describe(client: &mut Client) -> Result<Value, Error> {
    let (node, peers, members) = (client.status()?, client.peers()?, client.members()?);
    let (ended, live): (Vec<_>, Vec<_>) = client.jobs()?.into_iter().rev().partition(|job| job.state.has_ended());
    Ok(json!({
        "node": {
            "id": node.id.to_string(),
            "name": node.name,
            "activity": node.activity,
            "paused": node.paused,
            "threads": node.threads,
            "running": node.running.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "reactions": node.reactions,
            "steps": node.steps,
            "sent": node.bytes_sent,
            "received": node.bytes_received,
            "disk": node.disk_bytes,
            "memory": memory::Watch::default().resident(),
        },
        "members": members.iter().map(|member| describe_member(member, &peers)).collect::<Vec<_>>(),
        "jobs": live.iter().chain(ended.iter().take(ENDED_JOBS)).map(describe_job).collect::<Vec<_>>(),
    }))
}

fn describe_member(member: &MemberInfo, peers: &[PeerInfo]) -> Value {
    let peer = peers.iter().find(|peer| peer.id == member.id);
    json!({
        "id": member.id.to_string(),
        "name": member.name,
        "up": member.up || member.is_me,
        "route": peer.map(|peer| peer.route),
        "roundTripMs": peer.and_then(|peer| peer.round_trip_ms),
        "reactions": member.credit.reactions,
        "millis": member.credit.millis,
        "banned": member.credit.banned,
    })
}

fn describe_job(job: &JobStatus) -> Value {
    let shares = job.peers.iter().map(|(id, share)| json!({ "id": id.to_string(), "reactions": share.reactions }));
    json!({
        "id": job.id.to_string(),
        "name": job.name,
        "owner": job.submitter.to_string(),
        "state": job.state.to_string(),
        "ended": job.state.has_ended(),
        "ageMs": job.age_ms,
        "reactions": job.tally.reactions(),
        "molecules": job.molecules,
        "peersAtWork": job.peers_at_work,
        "failure": job.failure.as_ref().map(|failure| &failure.message),
        "failures": job.tally.failures,
        "trouble": job.obstacles.values().next().map(ToString::to_string),
        "shares": shares.collect::<Vec<_>>(),
    })
}
