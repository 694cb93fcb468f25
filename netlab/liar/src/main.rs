//! A real node that cheats in one way, for `netlab scenario liars`. It is a program of its own so that the `brownian`
//! binary holds no such code.

use std::path::PathBuf;
use std::sync::Arc;

use brownian::daemon::{Daemon, Tap};
use clap::{Parser, ValueEnum};
use config::{Dirs, Multiaddr, Settings};
use engine::{Batch, Job, Outcome};
use language::Value;
use model::trust::Ticket;
use model::{BlobHash, Description, Failure, Home, Made, Meta, Role};
use protocol::Assignment;

/// A hoarder takes a step for each thread.
const HOARDER_THREADS: usize = 4;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Lie {
    /// Alter the molecules that a step made
    Products,
    /// Hand a step's inputs back untouched, as inert
    Inertia,
    /// Report an error that did not happen
    Error,
    /// Claim ten times the work
    Work,
    /// Give no bucket to anyone
    Withhold,
    /// Take steps, and never finish one
    Hoard,
}

/// A node that cheats.
#[derive(Parser)]
struct Liar {
    lie: Lie,
    #[arg(long)]
    join: Ticket,
    #[arg(long)]
    name: String,
    #[arg(long)]
    listen: Multiaddr,
    /// A file to create once it has cheated
    #[arg(long)]
    confess: PathBuf,
}

impl Liar {
    fn confess(&self) {
        if let Err(error) = std::fs::File::create(&self.confess) {
            eprintln!("cannot create {}: {error}", self.confess.display());
        }
    }
}

impl Tap for Liar {
    fn step_ended(&self, assignment: &Assignment, job: &Job, outcome: &mut Outcome) {
        let true_receipt = outcome.receipt.id();
        match self.lie {
            Lie::Products => alter_products(job, outcome),
            Lie::Inertia => claim_inertia(assignment, outcome),
            Lie::Error => outcome.receipt.failure = Some(Failure { message: "invented".into(), ..Failure::default() }),
            Lie::Work => outcome.receipt.tally.work *= 10,
            Lie::Withhold => {}
            Lie::Hoard => {
                self.confess();
                loop {
                    std::thread::park();
                }
            }
        }
        if outcome.receipt.id() != true_receipt {
            self.confess();
        }
    }

    fn serves(&self, _: BlobHash) -> bool {
        if self.lie == Lie::Withhold {
            self.confess();
        }
        self.lie != Lie::Withhold
    }
}

/// The forgery is well formed and matches its hash, so only a replay can show it up.
fn alter_products(job: &Job, outcome: &mut Outcome) {
    for (made, blob) in outcome.receipt.made.iter_mut().zip(&mut outcome.blobs) {
        let Ok(molecules) = Batch::decode(blob, job.program(), job.files()) else { continue };
        *blob = molecules.iter().map(alter_last_number).collect::<Batch>().encode().into();
        let description = Arc::make_mut(&mut made.description);
        (description.hash, description.bytes) = (BlobHash::of(blob), blob.len() as u64);
    }
}

fn alter_last_number(molecule: Value) -> Value {
    if let Value::Tuple(fields) = &molecule
        && let [others @ .., Value::Int(last)] = &fields[..]
    {
        return Value::tuple(others.iter().cloned().chain([Value::Int((last / 2).max(1))]));
    }
    molecule
}

/// The inputs' bytes are in the store already, so no blob goes with this receipt.
fn claim_inertia(assignment: &Assignment, outcome: &mut Outcome) {
    let as_inert = |meta: &Meta| Made {
        home: Home::Own,
        description: Arc::new(Description { role: Role::Inert, ..(*meta.description).clone() }),
    };
    outcome.receipt.made = assignment.inputs.iter().map(as_inert).collect();
    outcome.receipt.tally.rules.clear();
    outcome.blobs.clear();
}

fn main() -> anyhow::Result<()> {
    let liar = Liar::parse();
    let threads = if liar.lie == Lie::Hoard { HOARDER_THREADS } else { 1 };
    let settings =
        Settings { name: liar.name.clone(), listen: vec![liar.listen.clone()], ..Settings::loopback(threads) };
    Daemon::start_tapped(&Dirs::new(None)?, settings, Some(liar.join.clone()), Arc::new(liar))?.wait();
    Ok(())
}
