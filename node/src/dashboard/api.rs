//! What the page asks of the node. `page/node.js` describes the answers' types.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use config::{Key, SettingsFile};
use model::trust::Rights;
use serde::Deserialize;
use serde_json::{Value, json};

use super::jobs::Selection;
use super::{Site, metrics};
use crate::cli::state_of;
use crate::control::{Client, Error, Limits, MemberInfo, NodeStatus, OtherVersion, PeerInfo};
use crate::guest::{memory, settings};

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

pub async fn state(State(site): State<Arc<Site>>, Query(jobs): Query<Selection>) -> Result<Json<Value>, Refusal> {
    blocking(move || describe(&site, &jobs)).await.map(Json)
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    Cancel,
    Resume,
}

pub async fn order(
    State(site): State<Arc<Site>>,
    Path((_, job)): Path<(String, String)>,
    Json(order): Json<Order>,
) -> Result<(), Refusal> {
    blocking(move || {
        let mut client = Client::connect(&site.dirs)?;
        let job = client.find(&job)?;
        match order {
            Order::Cancel => client.cancel(job),
            Order::Resume => client.resume(job, Limits::default()),
        }
    })
    .await
}

#[derive(Deserialize)]
pub struct Refuse {
    submitter: String,
    refuse: bool,
}

pub async fn refuse(State(site): State<Arc<Site>>, Json(choice): Json<Refuse>) -> Result<(), Refusal> {
    blocking(move || Client::connect(&site.dirs)?.refuse(&choice.submitter, choice.refuse).map(drop)).await
}

pub async fn pause(State(site): State<Arc<Site>>, Json(paused): Json<bool>) -> Result<(), Refusal> {
    blocking(move || Client::connect(&site.dirs)?.pause(paused)).await
}

pub async fn settings(State(site): State<Arc<Site>>) -> Result<Json<Value>, Refusal> {
    let (mut entries, problem) = blocking(move || settings::list_leniently(&site.dirs)).await?;
    entries.retain(|entry| entry.is_live);
    Ok(Json(json!({ "settings": entries, "problem": problem })))
}

/// An empty text brings the default back. Answers with what is wrong with each value, and saves only if nothing is.
pub async fn change_settings(
    State(site): State<Arc<Site>>,
    Json(changes): Json<BTreeMap<String, String>>,
) -> Result<Json<BTreeMap<&'static str, String>>, Refusal> {
    let find = |name: &str| match Key::find(name)? {
        key if key.is_live() => Ok(key),
        key => Err(format!("{} can be changed only with `brownian config`", key.name)),
    };
    blocking(move || {
        let changes: Result<Vec<_>, _> =
            changes.iter().map(|(name, text)| Ok((find(name)?, Some(&text[..])))).collect();
        let changes = changes.map_err(Error::Invalid)?;
        let mut trial = SettingsFile::open(&site.dirs).map_err(|error| Error::Invalid(error.to_string()))?;
        let problems =
            changes.iter().filter_map(|&(key, text)| Some((key.name, trial.set(key, text).err()?.to_string())));
        let problems: BTreeMap<_, _> = problems.collect();
        if problems.is_empty() {
            settings::change(&site.dirs, &changes)?;
        }
        Ok(Json(problems))
    })
    .await
}

pub async fn metrics(State(site): State<Arc<Site>>) -> Result<impl IntoResponse, Refusal> {
    let text = blocking(move || metrics::gather(&mut Client::connect(&site.dirs)?)).await?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

fn describe(site: &Site, selection: &Selection) -> Result<Value, Error> {
    let client = &mut Client::connect(&site.dirs)?;
    let (node, peers, members) = (client.status()?, client.peers()?, client.members()?);
    let (jobs, more_jobs) = site.watch.lock().list((client, &site.dirs), (&node, &members), selection)?;
    let unlisted = node.other_versions.iter().filter(|other| members.iter().all(|member| member.id != other.id));
    let members =
        members.iter().map(|member| describe_member(member, &peers, &node)).chain(unlisted.map(describe_unlisted));
    Ok(json!({
        "node": {
            "id": node.id.to_string(),
            "activity": node.activity,
            "paused": node.paused,
            "running": node.running.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "reactions": node.reactions,
            "sent": node.bytes_sent,
            "received": node.bytes_received,
            "disk": node.disk_bytes,
            "memory": memory::Watch::default().resident(),
            "given": node.given,
        },
        "members": members.collect::<Vec<_>>(),
        "jobs": jobs,
        "moreJobs": more_jobs,
    }))
}

fn describe_member(member: &MemberInfo, peers: &[PeerInfo], node: &NodeStatus) -> Value {
    let peer = peers.iter().find(|peer| peer.id == member.id);
    let state = match (state_of(member), member.activity) {
        ("up" | "this node", Some(activity)) => activity.to_string(),
        ("this node", None) => "up".into(),
        ("away", _) => "gone".into(),
        (state, _) => state.into(),
    };
    json!({
        "id": member.id.to_string(),
        "name": member.name,
        "up": member.up,
        "state": state,
        "lastSeen": member.last_seen,
        "machine": member.machine,
        "route": peer.map(|peer| peer.route),
        "roundTripMs": peer.and_then(|peer| peer.round_trip_ms),
        "reactions": member.credit.reactions,
        "cpuMs": member.credit.cpu_millis,
        "submits": member.lapsed.is_none() && member.standing.rights.contains(Rights::SUBMIT),
        "refused": node.refused.contains(&member.id),
    })
}

/// A member of another version whose certificate this node has never had.
fn describe_unlisted(member: &OtherVersion) -> Value {
    json!({ "id": member.id.to_string(), "name": member.name, "up": false, "state": "other version" })
}
