//! A `brownian node` process on a host, driven through the command line as a user's script would.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::network::Host;
use super::sandbox::{Lab, Process, execute};
use super::wait_until;

/// The port that a node listens on by default.
pub const PORT: u16 = 7407;

pub struct Node<'a> {
    lab: &'a Lab,
    pub host: Host,
    pub name: String,
    /// The options of every start.
    options: Vec<String>,
    process: Option<Process>,
}

impl<'a> Node<'a> {
    /// A node with default settings, and a home directory of its own in which to keep its data.
    pub fn plain(lab: &'a Lab, host: &Host) -> Self {
        Self { lab, host: host.clone(), name: host.name.clone(), options: Vec::new(), process: None }
    }

    /// A node that works on so many threads whether or not the machine is idle.
    pub fn new(lab: &'a Lab, host: &Host, threads: usize) -> Self {
        Self::plain(lab, host).with(&[
            "--always",
            "--normal-priority",
            "--name",
            &host.name,
            "--threads",
            &threads.to_string(),
        ])
    }

    pub fn with(mut self, options: &[&str]) -> Self {
        self.options.extend(options.iter().map(|option| option.to_string()));
        self
    }

    /// Gives the node a home and a log apart from those of the host's nodes in other rounds.
    pub fn in_round(self, round: &str) -> Self {
        Self { name: format!("{round}-{}", self.name), ..self }
    }

    /// Starts the first node of a new grid.
    pub fn found(mut self) -> Result<Self> {
        self.start(&[]).map(|()| self)
    }

    pub fn join(mut self, ticket: &str) -> Result<Self> {
        self.start(&["--join", ticket]).map(|()| self)
    }

    pub fn start(&mut self, extra: &[&str]) -> Result<()> {
        self.launch(self.command(&["node"]).args(&self.options).args(extra))
    }

    /// Starts the node's process, and waits until it answers.
    pub fn launch(&mut self, command: &mut Command) -> Result<()> {
        let mut process = self.lab.spawn(&self.name, command)?;
        wait_until(&format!("{} to start", self.name), || match process.0.try_wait()? {
            Some(status) => bail!("{} ended at its start: {status}", self.name),
            None => Ok(self.ask(&["peers"]).is_ok()),
        })?;
        self.process = Some(process);
        Ok(())
    }

    /// As `kill -9`. Fails if the node had died by itself.
    pub fn kill(&mut self) -> Result<()> {
        match self.process.take().context("the node is not up")?.0.try_wait()? {
            Some(status) => bail!("{} had ended by itself: {status}", self.name),
            None => Ok(()),
        }
    }

    pub fn is_up(&self) -> bool {
        self.process.is_some()
    }

    pub fn home(&self) -> PathBuf {
        self.lab.file(&self.name)
    }

    pub fn multiaddr(&self) -> String {
        format!("/ip{}/{}/tcp/{PORT}", if self.host.address.is_ipv6() { 6 } else { 4 }, self.host.address)
    }

    /// A program on this node's host, with nothing of the caller's environment but its path and log level.
    pub fn command_of(&self, program: &Path) -> Command {
        let mut command = self.host.command(program);
        let kept = std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "BROWNIAN_LOG");
        command.env_clear().envs(kept).env("HOME", self.home());
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.command_of(&self.lab.brownian);
        command.args(arguments);
        command
    }

    pub fn ask(&self, arguments: &[&str]) -> Result<String> {
        execute(&mut self.command(arguments))
    }

    /// The array that `peers`, `members` or `jobs` prints.
    pub fn list(&self, what: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_str(&self.ask(&[what, "--json"])?)?)
    }

    pub fn sees(&self, peers: usize) -> Result<bool> {
        Ok(self.list("peers")?.len() == peers)
    }
}

/// Waits until each of these nodes lists exactly as many peers as there are others among them.
pub fn meet(nodes: &[Node]) -> Result<()> {
    let others = nodes.len() - 1;
    nodes.iter().try_for_each(|node| wait_until(&format!("{} to list {others} peers", node.name), || node.sees(others)))
}

/// A grid without mDNS whose nodes have all met. The first is its founder, and does no work.
pub fn grid<'a>(lab: &'a Lab, hosts: &[Host]) -> Result<Vec<Node<'a>>> {
    let mut nodes = vec![Node::new(lab, &hosts[0], 0).with(&["--no-mdns"]).found()?];
    let ticket = nodes[0].ask(&["invite"])?;
    for host in &hosts[1..] {
        nodes.push(Node::new(lab, host, 1).with(&["--no-mdns"]).join(&ticket)?);
    }
    meet(&nodes)?;
    lab.say(format!("{} nodes have met", nodes.len()));
    Ok(nodes)
}
