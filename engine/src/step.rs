//! A step: decode some buckets, react their union, and lay the outcome out in new buckets.
//!
//! Its receipt and bytes are a pure function of the [`Step`] and the inputs. A [`Supervisor`] only chooses the budget
//! and the number of pieces, and the receipt records both.

pub(crate) mod cuts;
mod hand_on;
mod hole;
mod layout;
mod measures;
mod meeting;
mod outputs;
mod pace;
mod partners;
mod read;
mod shared;

use bytes::Bytes;
use kernels::StepTerms;
use model::{Home, JobOptions, Meta, Receipt, Role, RuleId, RuleTally, Step, StepKind, Tally};

use crate::{Batch, Failure, Job, Machine, Options, Reaction, Reactor, Stop, Trouble, VERSION};
use layout::Layout;
use measures::Measures;
pub(crate) use outputs::Outputs;
pub(crate) use pace::Pace;
pub use pace::{Progress, Supervisor, Verdict};
pub use read::Contents;
pub(crate) use shared::FEW_ENOUGH_TO_SHARE;
use shared::Shared;

/// Before any cost is known, a worker gets this many buckets, since a few tiny molecules may be hours of work.
const FIRST_BUCKETS_A_WORKER: u32 = 2;
const MOST_FIRST_BUCKETS: u32 = 1024;
/// How much of a failed reaction's molecule or message a receipt quotes, in characters.
const QUOTED: usize = 2000;

#[derive(Clone)]
pub struct Input {
    pub meta: Meta,
    pub bytes: Bytes,
}

pub struct Outcome {
    pub receipt: Receipt,
    /// One for each bucket made.
    pub blobs: Vec<Bytes>,
    /// The reactions, if [`Options::log`] asks for them.
    pub log: Vec<Reaction>,
}

/// Takes a job's steps on one thread.
pub struct Worker {
    job: Job,
    machine: Machine,
    pub options: Options,
    /// The work between two questions to the supervisor.
    pub slice: u64,
    /// The most reactions in one step.
    pub max_reactions: u64,
    /// How many times longer than usual a unit of work takes, beside encoding. Only a simulator has more than 1.
    pub stretch: u64,
    /// Whether no other machine lends more. A command that outgrows this one then fails, as if at its own limit.
    pub last_resort: bool,
    /// The bytes that one call of a command may write to the disk.
    pub disk_cap: Option<u64>,
}

/// A reactor's state when it has stopped.
pub(crate) struct Reacted {
    pub searched: Batch,
    pub pending: Batch,
    pub inert: bool,
    /// See [`Reactor::searches_by_range_alone`].
    pub is_ranged: bool,
    pub tally: Tally,
    pub failure: Option<model::Failure>,
    pub set_aside: Vec<model::Failure>,
    pub log: Vec<Reaction>,
    /// The rule that was interrupted.
    pub at_work: Option<RuleId>,
}

impl Worker {
    pub(crate) fn new(job: Job, machine: Machine) -> Self {
        Self {
            job,
            machine,
            options: Options::default(),
            slice: 200_000,
            max_reactions: u64::MAX,
            stretch: 1,
            last_resort: false,
            disk_cap: None,
        }
    }

    pub fn job(&self) -> &Job {
        &self.job
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// Takes a step. `inputs` has the buckets of [`Step::inputs`], in that order; a partner may have another id.
    pub fn step(
        &self,
        step: &Step,
        shared: &Input,
        inputs: &[Input],
        supervisor: &mut dyn Supervisor,
    ) -> Result<Outcome, Trouble> {
        let pace = Pace::of_step(step, inputs, self);
        self.take(step.clone(), shared, inputs, pace, None, supervisor)
    }

    /// Takes a receipt's step again. If its maker was honest, the outcome has the same receipt.
    pub fn replay(
        &self,
        receipt: &Receipt,
        shared: &Input,
        inputs: &[Input],
        supervisor: &mut dyn Supervisor,
    ) -> Result<Outcome, Trouble> {
        let (step, pace) = (&receipt.step, Pace::exact(&receipt.step, self.slice));
        self.take(step.clone(), shared, inputs, pace, Some(step.calls.clone()), supervisor)
    }

    fn take(
        &self,
        mut step: Step,
        shared: &Input,
        inputs: &[Input],
        mut pace: Pace,
        replay: Option<Vec<model::CallRecord>>,
        supervisor: &mut dyn Supervisor,
    ) -> Result<Outcome, Trouble> {
        let named = |(spent, read): &(&[Input], &[Input])| {
            shared.meta.id == step.shared
                && spent.iter().map(|input| &input.meta.id).eq(&step.spent)
                && read.len() == step.plan.read.len()
        };
        let inputs_apart = inputs.split_at_checked(step.spent.len()).filter(named);
        let (spent, read) = inputs_apart.ok_or_else(|| Trouble::damaged("these are not the step's buckets"))?;
        let partners = self.partners(&step, read)?;
        let shared = Shared::new(&self.job.analysis, self.decode(shared)?, &shared.meta.summary);
        let batches = match step.plan.kind {
            StepKind::HandOn => return self.hand_on(step, &shared, spent, supervisor),
            StepKind::Fold => vec![self.fold(spent)?],
            _ => spent.iter().map(|input| self.decode(input)).collect::<Result<_, _>>()?,
        };

        let mut reactor = self.reactor(step.seed, step.keep_going);
        reactor.add(shared.batch());
        if !read.is_empty() {
            reactor.add_inert(partners.molecules.clone());
        }
        // Inert buckets go first: what follows is searched against them, so the one that removes most leads.
        let is_inert = |input: &Input| step.plan.kind != StepKind::Fold && input.meta.is_inert_under(step.version);
        let (mut inert, free): (Vec<_>, Vec<_>) = spent.iter().zip(&batches).partition(|(input, _)| is_inert(input));
        let vigour = |input: &Input| input.meta.marks.as_ref().map(|marks| marks.vigour);
        inert.sort_by_key(|(input, batch)| std::cmp::Reverse((vigour(input), batch.len())));
        inert.into_iter().for_each(|(_, batch)| reactor.add_inert(batch.clone()));
        free.into_iter().for_each(|(_, batch)| reactor.add(batch.clone()));
        let met = (step.plan.kind == StepKind::Meet).then_some(batches);

        let terms = StepTerms { replay, last_resort: self.last_resort, disk_cap: self.disk_cap };
        let drive = || pace.drive(&mut reactor, &mut |reactor| shared.is_changed_in(reactor), supervisor);
        let stop;
        (stop, step.calls) = self.machine.recording_calls(terms, drive);
        let changed = shared.is_changed_in(&mut reactor);
        let mut reacted = Reacted::new(reactor, stop?);
        self.check_room_to_encode(&reacted)?;
        step.budget = (!reacted.inert && reacted.failure.is_none()).then_some(reacted.tally.work);
        step.plan.ways = pace.ways;
        let Some(partners_met) = partners.take_from(&mut reacted, (!changed).then_some(&shared)) else {
            return Ok(self.undo(step, spent, reacted.tally));
        };

        let mut outputs = Outputs::new(&self.job.analysis, &step);
        let measures = Measures::of_step(&self.job.analysis, &step, inputs, &reacted);
        let mut layout = Layout::after_step(&mut outputs, &step.plan, measures);
        layout.searched_together = partners_met;
        let (searched, pending) = (std::mem::take(&mut reacted.searched), std::mem::take(&mut reacted.pending));
        let parts = layout.take_shared(Home::Own, (!changed).then_some(&shared), searched, pending);
        let searched = match met.filter(|_| !changed) {
            Some(batches) => meeting::keep_apart(&mut layout, &step, spent, batches, parts.searched),
            None => parts.searched,
        };
        layout.place(Home::Own, &parts.shared, searched, parts.pending, reacted.inert);
        outputs.add_failures(&reacted.set_aside);

        let receipt = Receipt {
            engine: VERSION,
            step,
            made: outputs.made,
            carried_to: None,
            tally: reacted.tally,
            failure: reacted.failure,
        };
        Ok(Outcome { receipt, blobs: outputs.blobs, log: reacted.log })
    }

    /// The receipt and buckets that add these molecules to a running job.
    pub fn injection(&self, molecules: Batch, nonce: u64) -> Outcome {
        let mut receipt = Receipt::injection(VERSION, nonce, Vec::new());
        let mut outputs = Outputs::new(&self.job.analysis, &receipt.step);
        outputs.add(Home::Own, Role::Free, &molecules, |_| {});
        receipt.made = outputs.made;
        Outcome { receipt, blobs: outputs.blobs, log: Vec::new() }
    }

    pub(crate) fn first_buckets(&self, solution: Batch, options: &JobOptions, workers: u32) -> Outputs<'_> {
        let ways = workers.max(1).saturating_mul(FIRST_BUCKETS_A_WORKER).min(MOST_FIRST_BUCKETS);
        let mut outputs = Outputs::new(&self.job.analysis, &Step::default());
        Layout::at_first(&mut outputs, ways, options.bucket_molecules).place_solution(Home::Own, solution);
        outputs
    }

    /// The buckets of a solution that has reacted in one piece so far.
    pub(crate) fn hand_over(&self, searched: Batch, pending: Batch, ways: u32, so_far: &Tally) -> Outputs<'_> {
        let plan = model::Plan { ways, ..model::Plan::default() };
        let mut outputs = Outputs::new(&self.job.analysis, &Step::default());
        let mut layout =
            Layout::after_step(&mut outputs, &plan, Measures::of_pairs(&self.job.analysis.profile, so_far));
        let parts = layout.take_shared(Home::Own, None, searched, pending);
        layout.place(Home::Own, &parts.shared, parts.searched, parts.pending, false);
        outputs
    }

    pub(crate) fn reactor(&self, seed: u64, keep_going: bool) -> Reactor {
        Reactor::new(&self.machine, seed, Options { keep_going, ..self.options.clone() })
    }

    /// A unit of weight takes a word, and is held up to four times while it is encoded.
    pub(crate) fn check_room_to_encode(&self, reacted: &Reacted) -> Result<(), Trouble> {
        let weight = || reacted.searched.boxed_weight().saturating_add(reacted.pending.boxed_weight());
        if self.options.memory_cap.is_some_and(|cap| weight() > cap as u64 / 32) {
            return Err(Trouble::OutOfMemory);
        }
        Ok(())
    }

    fn decode(&self, input: &Input) -> Result<Batch, Trouble> {
        Batch::decode(&input.bytes, self.job.program(), self.job.files()).map_err(Trouble::damaged)
    }

    fn fold(&self, spent: &[Input]) -> Result<Batch, Trouble> {
        let (placeholder, inside) = spent.split_first().ok_or_else(|| Trouble::damaged("a fold spends nothing"))?;
        let mut molecules = Batch::default();
        for input in inside {
            molecules.append(self.decode(input)?);
        }
        hole::fill(&self.decode(placeholder)?, molecules, true)
    }
}

impl Reacted {
    pub fn new(mut reactor: Reactor, stop: Stop) -> Self {
        let set_aside: Vec<_> = reactor.take_failures().iter().map(quote).collect();
        let rules = (0..).map(RuleId).zip(reactor.tallies()).map(|(rule, tally)| RuleTally {
            rule,
            reactions: tally.reactions,
            work: tally.work,
            well_typed: tally.right_types,
            mistyped: tally.wrong_types,
        });
        let rules = rules.filter(|tally| *tally != RuleTally { rule: tally.rule, ..RuleTally::default() }).collect();
        let tally = Tally { steps: 1, work: reactor.work(), failures: set_aside.len() as u64, rules };
        let at_work = reactor.interrupted().map(|rule| RuleId(rule as u32));
        let (log, is_ranged) = (reactor.take_log(), reactor.searches_by_range_alone());
        let (searched, pending) = reactor.finish();
        let failure = if let Stop::Failed(failure) = &stop { Some(quote(failure)) } else { None };
        Self {
            searched,
            pending,
            inert: matches!(stop, Stop::Inert),
            is_ranged,
            tally,
            failure,
            set_aside,
            log,
            at_work,
        }
    }
}

fn quote(failure: &Failure) -> model::Failure {
    let short = |text: &dyn std::fmt::Display| {
        // A value with shared parts may print at any length, so the printing stops when this is full.
        let mut start = std::io::Cursor::new([0; 4 * (QUOTED + 1)]);
        let _ = std::io::Write::write_fmt(&mut start, format_args!("{text}"));
        let text = String::from_utf8_lossy(&start.get_ref()[..start.position() as usize]).into_owned();
        text.char_indices().nth(QUOTED).map_or_else(|| text.clone(), |(end, _)| format!("{}…", &text[..end]))
    };
    model::Failure {
        rule: RuleId(failure.rule.unwrap_or_default() as u32),
        span: (failure.span.start as u32, failure.span.end as u32),
        message: short(&failure.message),
        molecules: failure.molecules.iter().map(|molecule| short(molecule)).collect(),
    }
}
