//! Steering an open job: `inject`, `watch` and `close`.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use clap::Args;
use engine::{Batch, Machine, Trouble, Unattended};
use language::{Query, Value};
use model::{BucketId, JobId, Meta, Role};

use super::explain::for_each_solution;
use super::prepare::halted;
use super::problem::{Problem, Result};
use super::terminal::{print_with, say};
use super::words::count;
use super::{JobArgs, remote};
use crate::control::{self, Client};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Inject {
    #[command(flatten)]
    job: JobArgs,
    /// Items as in a solution, which may use the program's rules, functions and parameters; `-` is standard input
    #[arg(required = true, allow_negative_numbers = true)]
    items: Vec<String>,
}

impl Inject {
    pub fn run(self) -> Result {
        let text = match &self.items[..] {
            [only] if only == "-" => std::io::read_to_string(std::io::stdin()).map_err(Problem::wrong)?,
            items => items.iter().map(|item| item.trim_end_matches(',')).collect::<Vec<_>>().join(", "),
        };
        let (mut client, id) = self.job.find()?;
        let (spec, _) = client.view(id)?;
        let job = remote::load(&mut client, id, &spec)?;
        let items = language::compile_items(job.program(), &text)?;
        let worker = job.worker()?;
        let molecules =
            worker.machine().release(&items, &mut Unattended).map_err(|halt| halted(halt, "items", &text))?;
        let added = count(molecules.len() as u64, "molecule");
        let injection = worker.injection(molecules, fastrand::u64(..));
        client.inject(id, injection.receipt.made, &injection.blobs, &super::scratch::files())?;
        say(format!("added {added}"));
        Ok(())
    }
}

pub fn close(job: &JobArgs) -> Result {
    let (mut client, id) = job.find()?;
    client.close(id)?;
    say(format!("closed; to get the result: {}", job.node.suggest(format!("result {id:.12} --wait"))));
    Ok(())
}

#[derive(Args)]
pub struct Watch {
    #[command(flatten)]
    job: JobArgs,
    /// A reactant's pattern, such as 'Best:_:_'
    #[arg(default_value = "_")]
    pattern: String,
}

impl Watch {
    /// Ends when the job does.
    pub fn run(self) -> Result {
        let (mut client, id) = self.job.find()?;
        let (spec, _) = client.view(id)?;
        let job = remote::load(&mut client, id, &spec)?;
        let query = language::compile_pattern(job.program(), &self.pattern)?;
        let mut watcher = Watcher { id, query, machine: job.worker()?.machine().clone(), matches: HashMap::new() };
        while !client.job(id)?.state.has_ended() {
            let (_, state) = client.view(id)?;
            watcher.catch_up(&mut client, state.live())?;
            std::thread::sleep(WATCH_INTERVAL);
        }
        match client.result(id, true) {
            Ok(result) => watcher.catch_up(&mut client, result.buckets.iter())?,
            Err(control::Error::Refused(why)) => say(format!("note: the last changes may be missing: {why}")),
            Err(error) => return Err(error.into()),
        }
        say(format!("the job has ended: {}", client.job(id)?.state));
        Ok(())
    }
}

struct Watcher {
    id: JobId,
    query: Query,
    machine: Machine,
    /// What has been shown, by bucket. Buckets never change, so each is read once.
    matches: HashMap<BucketId, Vec<Value>>,
}

impl Watcher {
    /// Prints how the matches in these buckets differ from those shown.
    fn catch_up<'a>(&mut self, client: &mut Client, live: impl Iterator<Item = &'a Meta>) -> Result {
        let live: Vec<_> = live.filter(|meta| matches!(meta.role, Role::Free | Role::Inert | Role::Shared)).collect();
        let mut fresh = Vec::new();
        for meta in live.iter().filter(|meta| !self.matches.contains_key(&meta.id)) {
            match client.blob(self.id, meta.hash, &super::scratch::files()) {
                Ok(bytes) => fresh.push((meta.id, self.search(&bytes)?)),
                // It was spent meanwhile. Half a view would show molecules vanishing, so wait for the next.
                Err(control::Error::Refused(_)) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }

        let live: HashSet<_> = live.iter().map(|meta| meta.id).collect();
        let gone = self.matches.extract_if(|id, _| !live.contains(id)).flat_map(|(_, molecules)| molecules);
        let come = fresh.iter().flat_map(|(_, molecules)| molecules).map(|molecule| (molecule.clone(), 1));
        let mut changes: Vec<(Value, isize)> = gone.map(|molecule| (molecule, -1)).chain(come).collect();
        changes.sort_unstable();
        self.matches.extend(fresh);
        print_with(|out| {
            for (sign, direction) in [('-', -1), ('+', 1)] {
                for alike in changes.chunk_by(|a, b| a.0 == b.0) {
                    let change: isize = alike.iter().map(|(_, change)| change).sum();
                    (0..change * direction).try_for_each(|_| writeln!(out, "{sign} {}", alike[0].0))?;
                }
            }
            Ok(())
        })
    }

    /// The matches at any depth, since a sub-solution may or may not have buckets of its own.
    fn search(&self, bytes: &[u8]) -> Result<Vec<Value>> {
        let batch = Batch::decode(bytes, self.machine.program(), &super::scratch::files())
            .map_err(|why| Trouble::Damaged(why.to_string()))?;
        let matcher = self.machine.matcher(&self.query.pattern, self.query.slots);
        let mut is_match = matcher.map_err(|halt| Trouble::Host(halt.to_string()))?;
        let mut found = Vec::new();
        for_each_solution(batch.iter().collect(), |molecules, _| {
            found.extend(molecules.iter().filter(|molecule| is_match(molecule)).cloned())
        });
        Ok(found)
    }
}
