//! A node's figures, in the text format that Prometheus reads.

use std::io;

use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::control::{Client, Error};

pub fn gather(client: &mut Client) -> Result<String, Error> {
    let (node, jobs) = (client.status()?, client.jobs()?);
    let mut registry = Registry::with_prefix("brownian");
    let level = |value: u64| i64::try_from(value).unwrap_or(i64::MAX);
    for (name, help, value) in [
        ("peers", "Other members that are up", node.peers as u64),
        ("paused", "Whether the owner has paused the node", node.paused.into()),
        ("threads_lent", "Threads that other members' jobs may use now", node.threads as u64),
        ("threads_working", "Threads that are in a step", node.running.len() as u64),
        ("disk_bytes", "Jobs' data on disk", node.disk_bytes),
        ("start_time_seconds", "When the node started, since 1970", node.started),
    ] {
        registry.register(name, help, ConstGauge::new(level(value)));
    }
    for (name, help, value) in [
        ("steps", "Steps finished here", node.steps),
        ("reactions", "Reactions in those steps", node.reactions),
        ("given_cpu_seconds", "Processor time given to jobs, over all starts", node.given.cpu_ms / 1000),
        ("sent_bytes", "Sent to other members", node.bytes_sent),
        ("received_bytes", "Received from other members", node.bytes_received),
    ] {
        registry.register(name, help, ConstCounter::new(value));
    }

    type Labels = Vec<(&'static str, String)>;
    let [states, molecules, at_work]: [Family<Labels, Gauge>; 3] = Default::default();
    let [reactions, failures]: [Family<Labels, Counter>; 2] = Default::default();
    for job in jobs {
        states.get_or_create(&vec![("state", job.state.to_string())]).inc();
        // Series for jobs that have ended would only pile up.
        if !job.state.has_ended() {
            let labels = vec![("id", format!("{:.12}", job.id)), ("name", job.name)];
            molecules.get_or_create(&labels).set(level(job.molecules));
            at_work.get_or_create(&labels).set(job.peers_at_work.into());
            reactions.get_or_create(&labels).inc_by(job.tally.reactions());
            failures.get_or_create(&labels).inc_by(job.tally.failures);
        }
    }
    registry.register("jobs", "Jobs that the node knows of", states);
    registry.register("job_molecules", "Molecules in a job's solution", molecules);
    registry.register("job_peers_at_work", "Members that are in a step of a job", at_work);
    registry.register("job_reactions", "A job's reactions on all members", reactions);
    registry.register("job_failures", "A job's reactions that failed and were set aside", failures);

    let mut out = String::new();
    text::encode(&mut out, &registry).map_err(io::Error::other)?;
    Ok(out)
}
