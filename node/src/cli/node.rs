//! `node` and `doctor`.

use std::io::{self, IsTerminal, Read};
use std::sync::Arc;

use clap::Args;
use config::{Multiaddr, Settings, parse_address};
use model::trust::Ticket;

use super::NodeArgs;
use super::problem::{Problem, Result, Status};
use super::terminal::{on_interrupt, print, print_json, say, start_logs};
use crate::control::{Finding, Links, Severity};
use crate::daemon::{Daemon, Frontend};
use crate::dashboard::Dashboard;
use crate::guest::{Flags, Guest};

const MAX_TICKET_BYTES: u64 = 1 << 20;

/// Each option overrides the settings file, for this start only.
#[derive(Args)]
pub struct Node {
    /// Join the grid that this ticket is for, now and on later starts; `-` reads it from standard input
    #[arg(long, value_name = "TICKET")]
    join: Option<String>,
    /// What other members see beside this node's id
    #[arg(long)]
    name: Option<String>,
    /// Worker threads; with 0 the node only holds, keeps and relays [default: one a core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Work whether or not the machine is idle
    #[arg(long)]
    always: bool,
    /// Run other members' native programs and scripts, in a sandbox
    #[arg(long)]
    native: bool,
    /// Compete with other programs for the processor, and do not just take what they leave
    #[arg(long)]
    normal_priority: bool,
    /// Where to listen; may be repeated [default: every interface, TCP and QUIC, port 7407 if it is free]
    #[arg(long, value_name = "MULTIADDR", value_parser = parse_address)]
    listen: Vec<Multiaddr>,
    /// A member to dial; may be repeated
    #[arg(long, value_name = "MULTIADDR", value_parser = parse_address)]
    bootstrap: Vec<Multiaddr>,
    /// Where the internet reaches this node, which makes it a bootstrap peer and relay; may be repeated
    #[arg(long, value_name = "MULTIADDR", value_parser = parse_address)]
    external: Vec<Multiaddr>,
    /// A bootstrap peer of another Kademlia network, through which to find members; may be repeated
    #[arg(long, value_name = "MULTIADDR", value_parser = parse_address)]
    rendezvous: Vec<Multiaddr>,
    /// Do not look for members on the local network
    #[arg(long)]
    no_mdns: bool,
    /// Leave relayed connections relayed
    #[arg(long)]
    no_hole_punching: bool,
    /// Carry no traffic between other members
    #[arg(long)]
    no_relay: bool,
    /// Ask the router to forward this node's ports
    #[arg(long)]
    upnp: bool,
    #[command(flatten)]
    node: NodeArgs,
}

/// A ticket is a secret, so it is not left to the argument parser, which would echo a damaged one.
pub fn read_ticket(argument: &str) -> Result<Ticket> {
    let mut text = String::new();
    if argument != "-" {
        text += argument;
    } else if io::stdin().is_terminal() {
        say("paste the ticket:");
        io::stdin().read_line(&mut text).map_err(Problem::wrong)?;
    } else {
        io::stdin().take(MAX_TICKET_BYTES).read_to_string(&mut text).map_err(Problem::wrong)?;
    }
    text.parse().map_err(Problem::wrong)
}

struct Attendant {
    guest: Arc<Guest>,
    dashboard: Dashboard,
}

impl Frontend for Attendant {
    fn reload(&self, changed: &[String]) -> Result<Vec<(String, String)>, String> {
        self.guest.reload(changed).map_err(|error| error.to_string())
    }

    fn findings(&self) -> Vec<Finding> {
        vec![self.guest.examine_sandbox()]
    }

    fn dashboard(&self) -> Result<Links, String> {
        self.dashboard.open().map_err(|error| error.to_string())
    }
}

impl Node {
    pub fn run(self) -> Result {
        let ticket = self.join.as_deref().map(read_ticket).transpose()?;
        let dirs = self.node.dirs()?;
        let file = Settings::load(&dirs)?;
        let guest = Guest::new(
            dirs.clone(),
            file.clone(),
            Flags { threads: self.threads, always: self.always, native: self.native },
        );
        let (port, settings) = (file.dashboard_port, self.overlay(file));
        settings.validate().map_err(Problem::wrong)?;
        crate::guest::memory::give_back_promptly();
        super::native::set_up(dirs.data.join("sandbox"), Some(&dirs), settings.low_priority);
        start_logs("warn,brownian=info,libp2p=error");
        let attendant = Arc::new(Attendant { guest, dashboard: Dashboard::new(dirs.clone(), port) });
        let daemon = Daemon::start_attended(&dirs, settings, ticket, attendant.clone())?;
        attendant.guest.steer(daemon.handle()).map_err(Problem::wrong)?;
        if port.is_some() {
            attendant.dashboard.open().map_err(Problem::wrong)?;
        }
        let stopper = daemon.stopper();
        on_interrupt(move || stopper.stop())?;
        daemon.wait();
        Ok(())
    }

    fn overlay(self, file: Settings) -> Settings {
        let or = |flags: Vec<Multiaddr>, file| if flags.is_empty() { file } else { flags };
        Settings {
            name: self.name.unwrap_or(file.name),
            threads: self.threads.unwrap_or(file.threads),
            always: self.always || file.always,
            native: self.native || file.native,
            low_priority: file.low_priority && !self.normal_priority,
            listen: or(self.listen, file.listen),
            bootstrap: [self.bootstrap, file.bootstrap].concat(),
            external: or(self.external, file.external),
            rendezvous: or(self.rendezvous, file.rendezvous),
            mdns: file.mdns && !self.no_mdns,
            hole_punching: file.hole_punching && !self.no_hole_punching,
            relay: file.relay && !self.no_relay,
            upnp: self.upnp || file.upnp,
            ..file
        }
    }
}

#[derive(Args)]
pub struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Only print the AppArmor profile with which Ubuntu lets PROGRAM make sandboxes [default: this program]
    #[arg(long, value_name = "PROGRAM", conflicts_with = "json")]
    apparmor: Option<Option<std::path::PathBuf>>,
    #[command(flatten)]
    node: NodeArgs,
}

impl Doctor {
    pub fn run(self) -> Result {
        if let Some(program) = self.apparmor {
            return print(super::native::apparmor_profile(program)?);
        }
        let findings = self.node.connect()?.doctor()?;
        if self.json {
            print_json(&findings)?;
        } else {
            for finding in &findings {
                let label = match finding.severity {
                    Severity::Fine => "ok",
                    Severity::Warning => "warning",
                    Severity::Problem => "problem",
                };
                print(format!("{label:8} {}", finding.text))?;
                finding.advice.iter().try_for_each(|advice| print(format!("{:8} {advice}", "")))?;
            }
        }
        let is_cut_off = findings.iter().any(|finding| finding.severity == Severity::Problem);
        if is_cut_off { Err(Problem::rendered(Status::Refused, "")) } else { Ok(()) }
    }
}
