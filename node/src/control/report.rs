//! What a node says about itself, its grid and its jobs. Times of day are seconds since the Unix epoch.

use model::trust::{Distrust, GridId, Rights, Standing};
use model::{JobId, JobSpec, Meta, PeerId};
use protocol::{Contribution, JobStatus};
use serde::{Deserialize, Serialize};

use super::{Activity, Machine, Presence};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub id: PeerId,
    pub name: String,
    pub grid: GridId,
    /// This node's own membership, or why it has lapsed.
    pub standing: Result<Standing, Distrust>,
    /// Multiaddresses at which others can dial it.
    pub addresses: Vec<String>,
    /// How many other members are up.
    pub peers: usize,
    pub other_versions: Vec<OtherVersion>,
    /// Why the node is or is not working, as a sentence.
    pub activity: String,
    pub paused: bool,
    /// How many worker threads may run.
    pub threads: usize,
    /// The job of each step that is running here.
    pub running: Vec<JobId>,
    /// Submitters whose jobs this machine does not run.
    pub refused: Vec<PeerId>,
    /// What it has done since it started.
    pub steps: u64,
    pub reactions: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub disk_bytes: u64,
    pub started: u64,
    pub given: Given,
}

/// What a machine has done for jobs, over all its starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Given {
    /// Processor time, on all cores together.
    pub cpu_ms: u64,
    /// In finished steps.
    pub reactions: u64,
    pub steps: u64,
    /// When the counting began.
    pub since: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Route {
    Direct,
    /// Direct, through a hole punched in a NAT or firewall.
    Punched,
    Relayed,
}

/// A member that is up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerInfo {
    pub id: PeerId,
    pub name: String,
    pub rights: Rights,
    /// The address in use comes first.
    pub addresses: Vec<String>,
    pub route: Route,
    pub round_trip_ms: Option<f64>,
    /// `None` until it has come, and on a node that holds a public ticket.
    pub presence: Option<Presence>,
}

/// A member that is up, but cannot work with this node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OtherVersion {
    pub id: PeerId,
    pub name: String,
    pub wire_version: u32,
}

/// A member that this node has heard of, itself included.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberInfo {
    pub id: PeerId,
    pub name: String,
    /// What its certificate says.
    pub standing: Standing,
    /// Why that no longer holds.
    pub lapsed: Option<Distrust>,
    /// The id of the ticket that it came by.
    pub ticket: Option<PeerId>,
    pub is_me: bool,
    /// Whether this node may revoke it, and so cancel its jobs.
    pub may_revoke: bool,
    pub up: bool,
    /// Known for members that are up, unless this node holds a public ticket.
    pub activity: Option<Activity>,
    /// As it last described itself.
    pub machine: Option<Machine>,
    /// It was heard lately, but speaks another wire version.
    pub other_version: bool,
    pub last_seen: Option<u64>,
    /// Its work in the jobs that this node has seen.
    pub credit: Contribution,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invited {
    pub ticket: String,
    /// What `revoke` takes to withdraw the ticket.
    pub id: PeerId,
    /// What may keep the ticket from working, as sentences.
    pub notes: Vec<String>,
}

/// Addresses of the dashboard. Both are secrets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Links {
    pub page: String,
    /// Leads to the page, the first time that it is used.
    pub once: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Revoked {
    /// The member named, and those whom it invited.
    pub members: Vec<PeerId>,
    /// A ticket that no longer admits anyone: the one named, or the private one that the member came by.
    pub ticket: Option<PeerId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Fine,
    Warning,
    Problem,
}

/// One line of `doctor`'s report.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    pub text: String,
    /// What to do about it.
    pub advice: Option<String>,
}

/// A job's solution. The node holds these buckets, and the spec's package, until the client hangs up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobResult {
    pub status: JobStatus,
    pub spec: JobSpec,
    pub buckets: Vec<Meta>,
}
