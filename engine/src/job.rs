//! A job as the engine sees it: a program with its constants and kernels, ready for any thread to take steps of.

mod draft;
mod package;

use std::sync::Arc;

use bytes::Bytes;
use files::Files;
use kernels::Kernels;
use language::ir::Program;

use crate::analysis::Analysis;
use crate::step::Worker;
use crate::{Compiled, Machine};
pub use draft::{Draft, Prepared};
use package::Package;

/// Fixes the bytes and the work count of every step. A job's steps are taken by one version at a time, and an engine
/// reads the packages and buckets of all earlier ones.
pub const VERSION: u32 = 3;

/// Why this host could not take a step. It is never the job's own error: another peer may succeed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Trouble {
    #[error("the step was cancelled")]
    Cancelled,
    #[error("the step needs more memory than this machine lends")]
    OutOfMemory,
    #[error("the job's data is damaged: {0}")]
    Damaged(String),
    /// Such as a missing file or a full disk.
    #[error("{0}")]
    Host(String),
}

impl Trouble {
    pub(crate) fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }
}

/// Cheap to clone, and shared by threads.
#[derive(Clone)]
pub struct Job {
    compiled: Arc<Compiled>,
    pub(crate) analysis: Arc<Analysis>,
    package: Arc<Package>,
    kernels: Kernels,
}

impl Job {
    /// From the blobs of [`model::JobSpec::package`], in that order. `files` holds the files that blobs attach, and takes
    /// those that steps make.
    pub fn load(blobs: &[Bytes], files: Files) -> Result<Self, Trouble> {
        let package = Package::decode(blobs)?;
        let program = language::compile(&package.source_name, &package.source).map_err(Trouble::damaged)?.program;
        let kernels = Kernels::load(&program, &package.kernels, files).map_err(|error| match error {
            kernels::LoadError::Host(why) => Trouble::Host(why),
            unfit => Trouble::damaged(unfit),
        })?;
        let program = Arc::new(program);
        Ok(Self::assemble(Compiled::new(program.clone()), program, package, kernels))
    }

    fn assemble(compiled: Arc<Compiled>, program: Arc<Program>, package: Package, kernels: Kernels) -> Self {
        Self { compiled, analysis: Arc::new(Analysis::new(program)), package: Arc::new(package), kernels }
    }

    /// What [`Job::load`] takes.
    pub fn package(&self) -> Vec<Bytes> {
        self.package.encode()
    }

    pub fn program(&self) -> &Program {
        &self.analysis.program
    }

    pub fn files(&self) -> &Files {
        self.kernels.files()
    }

    /// The same job, for a worker that is to read and write other files.
    pub fn with_files(&self, files: Files) -> Self {
        Self { kernels: self.kernels.clone().with_files(files), ..self.clone() }
    }

    pub fn kernels(&self) -> &Kernels {
        &self.kernels
    }

    /// The rule that a slot of a summary belongs to, and which of its reactants; `None` for the rule's own molecules.
    pub fn slot(&self, slot: model::SlotId) -> Option<(usize, Option<usize>)> {
        self.analysis.sources.get(slot.0 as usize).map(|source| (source.rule, source.reactant))
    }

    /// A worker for this thread.
    pub fn worker(&self) -> Result<Worker, Trouble> {
        let machine = Machine::new(self.compiled.clone());
        machine.set_externs(self.kernels.externs());
        for (index, bytes) in &self.package.constants {
            self.program()
                .constants
                .get(*index)
                .ok_or_else(|| Trouble::damaged("a constant that the program lacks"))?;
            machine.set_constant(
                *index,
                crate::decode_value(bytes, self.program(), self.files()).map_err(Trouble::damaged)?,
            );
        }
        Ok(Worker::new(self.clone(), machine))
    }
}
