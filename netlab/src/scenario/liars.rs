//! An open grid in which a third of the workers cheat, each in its own way.

use anyhow::{Context, Result, ensure};

use super::job::Job;
use super::network::{Host, Link};
use super::node::Node;
use super::sandbox::Lab;
use super::wait_until;

/// Each lie of `netlab-liar`, and whether it leaves a false receipt, for which its signer must be banned.
const LIES: [(&str, bool); 6] =
    [("products", true), ("inertia", true), ("withhold", false), ("error", true), ("work", true), ("hoard", false)];
/// Three liars at a time keep the grid small enough for two cores.
const LIARS: usize = 3;
const HONEST: usize = 2 * LIARS;

pub fn run(lab: &Lab) -> Result<()> {
    let job = Job::lasting(lab, 2.0)?;
    let (_, hosts) = Link::with_hosts((1 + LIARS + HONEST) as u8)?;
    let modes = [("default", &[][..]), ("sample", &["--verify", "sample"]), ("all", &["--verify", "all"])];
    for (checking, options) in modes {
        for (group, lies) in LIES.chunks(LIARS).enumerate() {
            Round { lab, hosts: &hosts, name: format!("{checking}-{group}"), lies }.run(&job, options)?;
        }
    }
    Ok(())
}

/// One job on a new grid.
struct Round<'a> {
    lab: &'a Lab,
    hosts: &'a [Host],
    name: String,
    lies: &'a [(&'a str, bool)],
}

impl<'a> Round<'a> {
    /// The honest workers join once every liar has had its turn, so that none is left out by chance.
    fn run(&self, job: &Job, options: &[&str]) -> Result<()> {
        let (liar_hosts, honest_hosts) = self.hosts[1..].split_at(LIARS);
        let founder = self.node(&self.hosts[0], 0).found()?;
        let ticket = founder.ask(&["invite", "--public"])?;
        let liars = self.lies.iter().zip(liar_hosts).map(|((lie, _), host)| self.start_liar(host, lie, &ticket));
        let liars: Vec<_> = liars.collect::<Result<_>>()?;
        wait_until("the liars to join", || founder.sees(LIARS))?;

        let id = job.submit(&founder, options)?;
        // Under the default, a second machine has every output too, so a withholder may never be asked for one.
        let is_sure_to_cheat = |(_, (lie, _)): &(&Node, &(&str, bool))| *lie != "withhold" || !options.is_empty();
        let mut lies = Vec::new();
        for (liar, (lie, _)) in liars.iter().zip(self.lies).filter(is_sure_to_cheat) {
            lies.push(*lie);
            wait_until(&format!("the liar `{lie}` to cheat"), || Ok(liar.home().join("lied").exists()))?;
        }
        self.lab.say(format!("round {}: have cheated: {}", self.name, lies.join(", ")));
        let honest: Vec<_> = honest_hosts.iter().map(|host| self.node(host, 1).join(&ticket)).collect::<Result<_>>()?;
        job.finish(self.lab, &founder, &id)?;

        let members = founder.list("members")?;
        let is_banned = |node: &Node| {
            let member = members.iter().find(|member| member["name"] == node.host.name.as_str());
            member.and_then(|member| member["banned"].as_bool()).with_context(|| format!("{} is no member", node.name))
        };
        for (liar, (lie, forges)) in liars.iter().zip(self.lies) {
            ensure!(!forges || is_banned(liar)?, "the liar `{lie}` was not banned");
        }
        for worker in &honest {
            ensure!(!is_banned(worker)?, "{} is honest, but was banned", worker.name);
        }
        self.lab.say("every forger is banned, and no honest worker");
        Ok(())
    }

    fn node(&self, host: &Host, threads: usize) -> Node<'a> {
        Node::new(self.lab, host, threads).with(&["--no-mdns"]).in_round(&self.name)
    }

    fn start_liar(&self, host: &Host, lie: &str, ticket: &str) -> Result<Node<'a>> {
        let program = std::env::current_exe()?.with_file_name("netlab-liar");
        ensure!(program.is_file(), "{} is missing: run `cargo build --release`", program.display());
        let mut liar = Node::plain(self.lab, host).in_round(&self.name);
        let mut command = liar.command_of(&program);
        command.args([lie, "--join", ticket, "--name", &host.name, "--listen", &liar.multiaddr()]);
        liar.launch(command.arg("--confess").arg(liar.home().join("lied")))?;
        Ok(liar)
    }
}
