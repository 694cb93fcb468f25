//! The tool, and the options that say how each call of it is made and judged.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use clap::Args;
use files::Files;
use kernels::{Ending, Kernels};
use language::Program;
use model::{BlobHash, Needs};

use super::{Input, program};
use crate::cli::native::{self, NativeArgs};
use crate::cli::problem::{Problem, Result};
use crate::cli::words::parse_duration;

#[derive(Args)]
pub struct ToolArgs {
    /// A program, a script or a WASI module
    pub tool: PathBuf,
    #[command(flatten)]
    pub policy: Policy,
    #[command(flatten)]
    pub native: NativeArgs,
}

/// When a call has failed, and what happens then.
#[derive(Args, Clone, Default)]
pub struct Policy {
    /// Exit statuses that mean success, besides 0; with commas
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub ok_status: Vec<u32>,
    /// Fail a run that takes longer than this, in seconds or like 90m
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub call_timeout: Option<Duration>,
    /// Try a run that failed up to N more times, each with other entropy
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub retries: u16,
}

impl Policy {
    pub fn accepts(&self, ending: &Ending) -> bool {
        matches!(ending, Ending::Exit(status) if *status == 0 || self.ok_status.contains(status))
    }
}

/// A tool that is ready to be called, from any thread.
pub struct Tool {
    path: PathBuf,
    pub policy: Policy,
    /// What a machine must have to make a call.
    pub needs: Needs,
    /// The files that every call finds in its working directory.
    pub common: Vec<(String, Input)>,
    pub(super) program: Program,
    /// The tool as it travels in a job's package.
    pub(super) blob: Bytes,
    pub(super) kernels: Kernels,
}

impl ToolArgs {
    /// What travels with the tool is copied to `files`.
    pub fn load(&self, files: &Files) -> Result<Tool> {
        let mut packer = self.native.packer(files);
        let blob = packer.pack(&self.tool.to_string_lossy(), Path::new("")).map_err(|(problem, help)| {
            if help.is_empty() { Problem::wrong(problem) } else { Problem::wrong(problem).help(help) }
        })?;
        packer.finish()?;
        let program = program::for_a_job(&self.tool, &self.policy)?;
        let kernels = Kernels::load(&program, std::slice::from_ref(&blob), files.clone())?;
        let (path, policy) = (self.tool.clone(), self.policy.clone());
        Ok(Tool { path, policy, needs: kernels.needs(), common: Vec::new(), program, blob, kernels })
    }
}

impl Tool {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// See [`native::prepare_here`].
    pub fn prepare_here(&self) -> Result {
        native::prepare_here(&self.kernels)
    }

    /// A hash of all that the tool brings to a call. Results are kept under it.
    pub fn id(&self) -> BlobHash {
        kernels::kernel_id(&self.blob)
    }
}
