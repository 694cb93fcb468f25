//! Grids of real node processes on loopback.

use std::ops::Deref;

use rustix::process::Signal;
use serde_json::Value;

use crate::user::{Process, SQUARES, User, eventually};

/// A user whose node is in the default place, so no command needs `--data-dir`. `job.hocl` is [`SQUARES`].
pub struct Node {
    process: Option<Process>,
    user: User,
    threads: usize,
    /// Port 0 until the first start has chosen one.
    pub address: String,
}

impl Deref for Node {
    type Target = User;

    fn deref(&self) -> &User {
        &self.user
    }
}

impl Node {
    pub fn new(threads: usize, options: &str) -> Self {
        let address = "/ip4/127.0.0.1/tcp/0".into();
        let mut node = Self { process: None, user: User::with(SQUARES), threads, address };
        node.boot(options);
        let status = node.ask("status --json");
        node.address = status["addresses"][0].as_str().unwrap().split("/p2p/").next().unwrap().into();
        node
    }

    pub fn boot(&mut self, options: &str) {
        // At the lowest priority, a worker would get no time beside the other tests.
        let (threads, address) = (self.threads, &self.address);
        let line =
            format!("node --always --normal-priority --no-mdns --threads {threads} --listen {address} {options}");
        let mut process = self.user.start(&line);
        eventually("a node to start", || {
            assert!(!process.has_ended(), "the node stopped");
            self.user.run("peers").status == Some(0)
        });
        self.process = Some(process);
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Checks that a node that was told to stop does so cleanly.
    pub fn wait_to_stop(&mut self) {
        self.process.take().unwrap().wait().exits(0);
    }

    #[cfg(target_os = "linux")]
    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().unwrap().signal(signal);
    }

    /// The answer to a command that prints JSON.
    #[track_caller]
    pub fn ask(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(line)).unwrap()
    }

    pub fn peers(&self) -> usize {
        self.ask("peers --json").as_array().unwrap().len()
    }

    #[track_caller]
    pub fn submit(&self, arguments: &str) -> String {
        self.ok(&format!("submit {arguments}")).trim().into()
    }

    pub fn job(&self, job: &str) -> Value {
        self.ask(&format!("status {job} --json"))
    }

    pub fn wait_for_reactions(&self, job: &str, at_least: u64) {
        eventually("the job to get going", || self.job(job)["reactions"].as_u64().unwrap() >= at_least);
    }

    /// A new member, which has met this one.
    pub fn invite(&self, terms: &str, name: &str) -> Node {
        let ticket = self.ok(&format!("invite {terms}"));
        let node = Node::new(1, &format!("--name {name} --join {ticket}"));
        eventually("the new member to meet its inviter", || self.ok("peers").contains(name) && node.peers() > 0);
        node
    }
}

/// A submitter that does no work, and workers of one thread each.
pub struct Grid {
    pub submitter: Node,
    pub workers: Vec<Node>,
}

impl Grid {
    pub fn new(size: usize) -> Self {
        let submitter = Node::new(0, "--name submitter");
        let workers: Vec<_> = (0..size).map(|number| submitter.invite("", &format!("worker{number}"))).collect();
        eventually("all nodes to meet", || workers.iter().all(|worker| worker.peers() == size));
        Self { submitter, workers }
    }
}
