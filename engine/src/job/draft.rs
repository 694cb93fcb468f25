//! A job on its submitter's machine, before it runs there or goes to a grid.

use std::sync::Arc;

use bytes::Bytes;
use files::Files;
use kernels::{Kernels, LoadError};
use language::ir::{Definition, Program};
use language::value::Value;
use model::{Blob, JobOptions, JobSpec};

use super::{Job, Package, Trouble, VERSION};
use crate::analysis::constants_used_by_rules;
use crate::step::Worker;
use crate::{Batch, Compiled, Halt, Host, Machine, Reaction};

pub struct Draft {
    pub(crate) worker: Worker,
    pub(crate) solution: Batch,
    pub(crate) trace: Option<Box<Trace>>,
}

type Trace = dyn FnMut(&Reaction);

/// A job that is ready to submit.
pub struct Prepared {
    /// The submitter fills in its name, owner, time and nonce.
    pub spec: JobSpec,
    /// The package, then the first buckets.
    pub blobs: Vec<Bytes>,
}

impl Draft {
    /// Evaluates the constants and the first solution. `given` has the inputs and the parameters that are overridden,
    /// by their place among the constants; `kernels` has a module for each `extern`. `files` holds the stored files
    /// that either names, and takes those that the job makes.
    pub fn new(
        program: Program,
        given: Vec<(usize, Value)>,
        kernels: Vec<Bytes>,
        files: Files,
        host: &mut dyn Host,
    ) -> Result<Self, Halt> {
        let loaded = Kernels::load(&program, &kernels, files).map_err(|error| match error {
            LoadError::Host(why) => Halt::Host(why),
            LoadError::Unfit(mut unfit) => {
                let language::Diagnostic { span, message, .. } = unfit.errors.remove(0);
                Halt::Failed(crate::Failure { rule: None, span, message, molecules: Vec::new() })
            }
        })?;
        let program = Arc::new(program);
        let compiled = Compiled::new(program.clone());
        let machine = Machine::new(compiled.clone());
        machine.set_externs(loaded.externs());
        for (index, value) in given {
            machine.set_constant(index, value);
        }
        let used = constants_used_by_rules(&program);
        let mut constants = Vec::new();
        for (index, constant) in program.constants.iter().enumerate() {
            let value = machine.constant(index, host)?;
            // Injected molecules may name any parameter.
            if used.contains(&index) || matches!(constant.definition, Definition::Param(_)) {
                constants.push((index, crate::encode_value(&value).into()));
            }
        }
        let solution = machine.first_solution(host)?;
        // An input that only the first solution read may be as large as that solution.
        let is_packed = |index: &usize| constants.iter().any(|(packed, _)| packed == index);
        (0..program.constants.len()).filter(|index| !is_packed(index)).for_each(|index| machine.drop_constant(index));
        let package =
            Package { source_name: program.source_name.clone(), source: program.source.clone(), constants, kernels };
        Ok(Self {
            worker: Worker::new(Job::assemble(compiled, program, package, loaded), machine),
            solution,
            trace: None,
        })
    }

    /// A job that goes on from the molecules at which an earlier run of it stopped.
    pub fn resume(job: &Job, solution: Batch) -> Result<Self, Trouble> {
        Ok(Self { worker: job.worker()?, solution, trace: None })
    }

    /// Makes [`Draft::run`] tell of every reaction, in order, and so use one thread.
    pub fn trace(&mut self, trace: impl FnMut(&Reaction) + 'static) {
        self.trace = Some(Box::new(trace));
    }

    /// Makes [`Draft::run`] stop where a step, or the buckets together, would take more than about so many bytes.
    pub fn limit_memory(&mut self, bytes: usize) {
        self.worker.options.memory_cap = Some(bytes);
    }

    pub fn job(&self) -> &Job {
        self.worker.job()
    }

    /// Cuts the first solution into buckets for so many worker threads.
    pub fn prepare(&self, options: JobOptions, workers: u32) -> Prepared {
        let options = JobOptions { needs: self.job().kernels().needs(), ..options };
        let first = self.worker.first_buckets(self.solution.clone(), &options, workers);
        let mut blobs = self.job().package();
        let package = blobs.iter().map(|bytes| Blob::of(bytes)).collect();
        blobs.extend(first.blobs);
        let profile = self.job().analysis.profile.clone();
        let spec = JobSpec { engine: VERSION, options, package, profile, first: first.made, ..JobSpec::default() };
        Prepared { spec, blobs }
    }
}
