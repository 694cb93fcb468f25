//! An open grid in which a third of the workers cheat, each in its own way.

use anyhow::{Context, Result, ensure};

use super::job::Job;
use super::network::{Host, Link};
use super::node::{Node, meet};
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
    let (_, hosts) = Link::with_hosts((1 + HONEST + LIARS) as u8)?;
    let (honest_hosts, liar_hosts) = hosts[1..].split_at(HONEST);
    let founder = Node::new(lab, &hosts[0], 0).with(&["--no-mdns"]).found()?;
    let ticket = founder.ask(&["invite", "--public"])?;
    let mut honest = vec![founder];
    for host in honest_hosts {
        honest.push(Node::new(lab, host, 1).with(&["--no-mdns"]).join(&ticket)?);
    }
    meet(&honest)?;

    for (checking, options) in [("all", &["--verify", "all"][..]), ("default", &[])] {
        for lies in LIES.chunks(LIARS) {
            let start = |((lie, _), host): (&(&str, bool), &Host)| start_liar(lab, host, lie, checking, &ticket);
            let liars: Vec<_> = lies.iter().zip(liar_hosts).map(start).collect::<Result<_>>()?;
            run_with_liars(lab, &job, options, &honest, &liars)?;
            check_bans(&honest, liars.iter().zip(lies).map(|(liar, (_, forges))| (liar, *forges)))?;
            lab.say("every forger is banned, and no honest worker");
        }
    }
    Ok(())
}

fn start_liar<'a>(lab: &'a Lab, host: &Host, lie: &str, checking: &str, ticket: &str) -> Result<Node<'a>> {
    let program = std::env::current_exe()?.with_file_name("netlab-liar");
    ensure!(program.is_file(), "{} is missing: run `cargo build --release`", program.display());
    let mut liar = Node::plain(lab, host);
    liar.name = format!("{lie}-{checking}");
    let mut command = liar.command_of(&program);
    command.args([lie, "--join", ticket, "--name", &liar.name, "--listen", &liar.multiaddr()]);
    liar.launch(command.arg("--confess").arg(liar.home().join("lied")))?;
    Ok(liar)
}

/// The honest workers rest until every liar has had its turn, so that none is left out by chance.
fn run_with_liars(lab: &Lab, job: &Job, options: &[&str], honest: &[Node], liars: &[Node]) -> Result<()> {
    let (founder, workers) = honest.split_first().context("no founder")?;
    let tell_workers = |command| workers.iter().try_for_each(|worker| worker.ask(&[command]).map(drop));
    for liar in liars {
        wait_until(&format!("{} to join", liar.name), || {
            Ok(founder.list("peers")?.iter().any(|peer| peer["name"] == liar.name.as_str()))
        })?;
    }
    tell_workers("pause")?;
    let id = job.submit(founder, options)?;
    for liar in liars {
        wait_until(&format!("{} to cheat", liar.name), || Ok(liar.home().join("lied").exists()))?;
    }
    lab.say(format!("have cheated: {}", liars.iter().map(|liar| liar.name.as_str()).collect::<Vec<_>>().join(", ")));
    tell_workers("unpause")?;
    job.finish(lab, founder, &id).map(drop)
}

fn check_bans<'a>(honest: &[Node], liars: impl Iterator<Item = (&'a Node<'a>, bool)>) -> Result<()> {
    let members = honest[0].list("members")?;
    let is_banned = |node: &Node| {
        let member = members.iter().find(|member| member["name"] == node.name.as_str());
        member.and_then(|member| member["banned"].as_bool()).with_context(|| format!("{} is no member", node.name))
    };
    for (liar, forges) in liars {
        ensure!(!forges || is_banned(liar)?, "{} was not banned", liar.name);
    }
    for worker in &honest[1..] {
        ensure!(!is_banned(worker)?, "{} is honest, but was banned", worker.name);
    }
    Ok(())
}
