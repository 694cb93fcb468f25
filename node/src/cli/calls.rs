//! Calls of one tool, fed in as [`Request`]s and given back as [`Answer`]s in the order in which they finish.
//!
//! They run on this machine's `threads` or as a `job` on a grid. Neither holds more than a few of them in memory.

mod input;
mod job;
pub mod program;
mod threads;
mod tool;

use kernels::Outcome;
use serde::{Deserialize, Serialize};

pub use input::Input;
pub use job::GridJob;
pub use threads::Threads;
pub use tool::{Policy, Tool, ToolArgs};

/// What one call is given, besides the files that the [`Tool`] gives to all.
#[derive(Default, Serialize, Deserialize)]
pub struct Request {
    /// The caller's own number for it, which the tool does not see.
    pub id: u64,
    /// Tells apart calls that are otherwise equal, so that each has its own entropy.
    pub repeat: u32,
    pub arguments: Vec<String>,
    pub stdin: Option<Input>,
    pub files: Vec<(String, Input)>,
}

/// Its large outputs lie in files that last only until the function that is handed the answer returns.
pub struct Answer {
    pub id: u64,
    /// That of the last attempt, or why the tool could not be started.
    pub outcome: Result<Outcome, String>,
    pub attempts: u32,
    pub machine: String,
}

impl Answer {
    pub fn not_started(id: u64, why: String) -> Self {
        Self { id, outcome: Err(why), attempts: 0, machine: String::new() }
    }
}
