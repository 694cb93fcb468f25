//! Who is in the grid: `invite`, `peers`, `members`, `revoke` and `refuse`.

use std::collections::HashMap;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use model::PeerId;
use model::trust::{Distrust, Rights};
use serde_json::{Value, json};

use super::NodeArgs;
use super::problem::Result;
use super::terminal::{print, print_json, print_list, say};
use super::words::{HumanCount, all_of, count, parse_duration, when};
use crate::control::{Client, Machine, MemberInfo, PeerInfo, Route, Terms};

/// What members call themselves.
pub struct Names(HashMap<PeerId, String>);

impl Names {
    pub fn ask(client: &mut Client) -> Result<Self> {
        Ok(Self::of(&client.members()?))
    }

    pub fn of(members: &[MemberInfo]) -> Self {
        Self(members.iter().map(|member| (member.id, member.name.clone())).collect())
    }

    pub fn name(&self, id: PeerId) -> &str {
        self.0.get(&id).map_or("", |name| name)
    }

    /// A line for each thing that holds a job up, with the members that it concerns.
    pub fn obstacles(&self, job: &protocol::JobStatus) -> Vec<String> {
        let mut members = std::collections::BTreeMap::<_, Vec<_>>::new();
        job.obstacles.iter().for_each(|(&id, obstacle)| members.entry(obstacle).or_default().push(id));
        let line = |(obstacle, ids): (_, Vec<PeerId>)| match ids.len() - 1 {
            0 => format!("{}: {obstacle}", self.show(ids[0])),
            more => {
                format!("{}, like {}: {obstacle}", self.show(ids[0]), super::words::count(more as u64, "other member"))
            }
        };
        members.into_iter().map(line).collect()
    }

    /// Anyone can take any name, so the id goes with it.
    pub fn show(&self, id: PeerId) -> String {
        match self.name(id) {
            "" => format!("{id:.8}"),
            name => format!("{name} ({id:.8})"),
        }
    }
}

#[derive(Clone, Copy)]
struct Expiry(Option<Duration>);

fn parse_expiry(text: &str) -> Result<Expiry, String> {
    if text.eq_ignore_ascii_case("never") { Ok(Expiry(None)) } else { parse_duration(text).map(Some).map(Expiry) }
}

#[derive(Args)]
pub struct Invite {
    /// Any of work, submit, keep and invite, with commas [default: work,keep]
    #[arg(long, value_name = "LIST")]
    rights: Option<Rights>,
    /// Add the right to submit jobs
    #[arg(long)]
    submit: bool,
    /// A ticket to publish: anyone who has it may work, untrusted, and nobody may submit
    #[arg(long, conflicts_with_all = ["rights", "submit"])]
    public: bool,
    /// How long the ticket admits machines, like 12h, 30d or never [default: 7d; never if public]
    #[arg(long, value_name = "TIME", value_parser = parse_expiry)]
    expires: Option<Expiry>,
    /// How long from now those machines stay members [default: until they are revoked]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    membership: Option<Duration>,
    /// Leave this grid's addresses out of the ticket
    #[arg(long)]
    no_addresses: bool,
    #[command(flatten)]
    node: NodeArgs,
}

impl Invite {
    pub fn run(self) -> Result {
        let usual = if self.public { Terms::public() } else { Terms::default() };
        let terms = Terms {
            rights: self.rights.unwrap_or(usual.rights) | if self.submit { Rights::SUBMIT } else { Rights::NONE },
            admits_for: self.expires.map_or(usual.admits_for, |expiry| expiry.0),
            member_for: self.membership,
            addresses: !self.no_addresses,
            ..usual
        };
        let invited = self.node.connect()?.invite(terms)?;
        print(&invited.ticket)?;

        let until =
            |time: Option<Duration>| time.map_or("until it is revoked".into(), |time| format!("for {}", span(time)));
        let may = if terms.rights == Rights::NONE { "only relay".into() } else { all_of(terms.rights.names()) };
        say(format!("This ticket admits machines {}. They may {may}.", until(terms.admits_for)));
        if let Some(time) = terms.member_for {
            say(format!("Their membership ends in {}.", span(time)));
        }
        if terms.public {
            say(
                "Anyone who has it will see the programs and data of this grid's jobs. Their work is checked by replay.",
            );
        } else {
            say("Its holders are trusted and see the jobs' data, so pass it on as you would a password.");
        }
        if !terms.public && !terms.rights.contains(Rights::SUBMIT) {
            say("For machines that are to submit jobs too, make a ticket with --submit.");
        }
        say("To use it: `brownian node --join TICKET`");
        say(format!("To withdraw it: {}", self.node.suggest(format!("revoke {:.12}", invited.id))));
        invited.notes.iter().for_each(|note| say(format!("note: {note}")));
        Ok(())
    }
}

/// Exact, since rounding would misstate a term.
fn span(time: Duration) -> String {
    match (time.as_secs() / 86_400, time.as_secs() % 86_400) {
        (days @ 1.., 0) => count(days, "day"),
        _ => humantime::format_duration(time).to_string(),
    }
}

#[derive(Args)]
pub struct Peers {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    node: NodeArgs,
}

/// The cells for cores, memory, platform and version.
fn machine_cells(machine: Option<&Machine>) -> [String; 4] {
    machine.map_or_else(Default::default, |Machine { cores, memory, platform, version }| {
        [cores.to_string(), ByteSize(*memory).to_string(), platform.clone(), version.clone()]
    })
}

fn with_machine(mut member: Value, machine: Option<&Machine>) -> Value {
    member["cores"] = json!(machine.map(|machine| machine.cores));
    member["memory"] = json!(machine.map(|machine| machine.memory));
    member["platform"] = json!(machine.map(|machine| &machine.platform));
    member["version"] = json!(machine.map(|machine| &machine.version));
    member
}

impl Peers {
    pub fn run(self) -> Result {
        let mut client = self.node.connect()?;
        let (peers, other_versions) = (client.peers()?, client.status()?.other_versions);
        let state = |peer: &PeerInfo| peer.presence.as_ref().map_or("up".into(), |it| it.activity.to_string());
        if self.json {
            let peers = peers.iter().map(|peer| {
                let fields = json!({
                    "id": peer.id.to_string(),
                    "name": peer.name,
                    "state": state(peer),
                    "rights": peer.rights.names().collect::<Vec<_>>(),
                    "addresses": peer.addresses,
                    "route": peer.route,
                    "round_trip_ms": peer.round_trip_ms,
                });
                with_machine(fields, peer.presence.as_ref().map(|presence| &presence.machine))
            });
            let others = other_versions.iter().map(|member| {
                let fields = json!({
                    "id": member.id.to_string(),
                    "name": member.name,
                    "state": "other version",
                    "wire_version": member.wire_version,
                    "rights": [],
                    "addresses": [],
                    "route": null,
                    "round_trip_ms": null,
                });
                with_machine(fields, None)
            });
            return print_json(&peers.chain(others).collect::<Vec<_>>());
        }
        let rows = peers.iter().map(|peer| {
            let route = match peer.route {
                Route::Direct => "direct",
                Route::Punched => "punched",
                Route::Relayed => "relayed",
            };
            let round_trip = peer.round_trip_ms.map_or_else(String::new, |ms| format!("{ms:.1} ms"));
            let (id, address) = (format!("{:.12}", peer.id), peer.addresses.first().cloned().unwrap_or_default());
            let [cores, memory, platform, version] = machine_cells(peer.presence.as_ref().map(|it| &it.machine));
            let (name, rights) = (peer.name.clone(), peer.rights.to_string());
            [id, name, rights, state(peer), cores, memory, platform, version, route.into(), round_trip, address]
        });
        let others = other_versions.iter().map(|member| {
            let mut row: [String; 11] = Default::default();
            (row[0], row[1]) = (format!("{:.12}", member.id), member.name.clone());
            (row[3], row[7]) = ("other version".into(), format!("wire {}", member.wire_version));
            row
        });
        let alone = "no other member is up; `brownian invite` adds machines, and `brownian doctor` looks for trouble";
        let header = [
            "ID",
            "NAME",
            "RIGHTS",
            "STATE",
            "CORES",
            "MEMORY",
            "PLATFORM",
            "VERSION",
            "ROUTE",
            "ROUND TRIP",
            "ADDRESS",
        ];
        print_list(header, rows.chain(others).collect(), alone)?;
        other_versions.iter().for_each(|member| say(format!("warning: {}", member.describe())));
        Ok(())
    }
}

#[derive(Args)]
pub struct Members {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    node: NodeArgs,
}

pub fn state_of(member: &MemberInfo) -> &'static str {
    match member.lapsed {
        Some(Distrust::Revoked) => "revoked",
        Some(_) => "lapsed",
        None if member.credit.banned => "banned",
        None if member.is_me => "this node",
        None if member.up => "up",
        None if member.other_version => "other version",
        None => "away",
    }
}

impl Members {
    pub fn run(self) -> Result {
        let members = self.node.connect()?.all_members()?;
        if self.json {
            let members = members.iter().map(|member| {
                let fields = json!({
                    "id": member.id.to_string(),
                    "name": member.name,
                    "rights": member.standing.rights.names().collect::<Vec<_>>(),
                    "public": member.standing.public,
                    "state": state_of(member),
                    "activity": member.activity.map(|activity| activity.to_string()),
                    "expires": member.standing.expires,
                    "invited_by": member.standing.invited_by.map(|id| id.to_string()),
                    "ticket": member.ticket.map(|id| id.to_string()),
                    "last_seen": member.last_seen,
                    "steps": member.credit.steps,
                    "cpu_seconds": member.credit.cpu_millis as f64 / 1000.0,
                    "work": member.credit.work,
                    "credit": member.credit.checked_work,
                    "banned": member.credit.banned,
                });
                with_machine(fields, member.machine.as_ref())
            });
            return print_json(&members.collect::<Vec<_>>());
        }
        let rows = members.iter().map(|member| {
            let rights = member.standing.rights.to_string() + if member.standing.public { " (public)" } else { "" };
            let state = match (state_of(member), member.activity, member.last_seen) {
                ("away", _, Some(seen)) => format!("gone, seen {}", when(seen)),
                ("up", Some(activity), _) => activity.to_string(),
                ("this node", Some(activity), _) => format!("{activity} (this node)"),
                (state, ..) => state.into(),
            };
            let expires = member.standing.expires.map_or("never".into(), when);
            let [work, credit] = [member.credit.work, member.credit.checked_work].map(|it| HumanCount(it).to_string());
            let [cores, memory, platform, version] = machine_cells(member.machine.as_ref());
            let (id, name) = (format!("{:.12}", member.id), member.name.clone());
            [id, name, rights, state, cores, memory, platform, version, expires, work, credit]
        });
        let header =
            ["ID", "NAME", "RIGHTS", "STATE", "CORES", "MEMORY", "PLATFORM", "VERSION", "EXPIRES", "WORK", "CREDIT"];
        print_list(header, rows.collect(), "no members")
    }
}

#[derive(Args)]
pub struct Revoke {
    /// A member's name or the start of its id; or a ticket or its id
    whom: String,
    #[command(flatten)]
    node: NodeArgs,
}

impl Revoke {
    pub fn run(self) -> Result {
        let mut client = self.node.connect()?;
        let names = Names::ask(&mut client)?;
        let revoked = client.revoke(&self.whom)?;
        if !revoked.members.is_empty() {
            say(format!("revoked {}", all_of(revoked.members.iter().map(|&id| names.show(id)))));
        }
        if let Some(ticket) = revoked.ticket {
            say(format!("ticket {ticket:.12} admits no more machines; `brownian invite` makes another"));
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Refuse {
    /// The submitter's name, or the start of its id, as `brownian jobs` shows it
    submitter: String,
    /// Run that submitter's jobs again
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    node: NodeArgs,
}

impl Refuse {
    pub fn run(self) -> Result {
        let mut client = self.node.connect()?;
        let submitter = client.refuse(&self.submitter, !self.undo)?;
        let name = Names::ask(&mut client)?.show(submitter);
        say(format!("this machine {} the jobs of {name}", if self.undo { "runs" } else { "no longer runs" }));
        Ok(())
    }
}
