//! The command line.
//!
//! Each command is a set of arguments with a `run` method. Those that run a program share one path: `prepare` turns
//! files and options into a draft of a job, `local` or `remote` takes it to an `outcome`, and `report` prints that.

mod calls;
mod check;
mod example;
mod explain;
mod folder;
mod history;
mod jobs;
mod live;
mod local;
mod manual;
pub(crate) mod map;
mod members;
mod native;
mod node;
mod obstacles;
mod outcome;
mod prepare;
mod problem;
mod progress;
mod remote;
mod report;
mod resume;
mod run;
mod saved;
mod scratch;
mod service;
mod status;
mod stream;
mod submit;
mod terminal;
mod volunteer;
mod words;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use config::Dirs;
use model::JobId;

// What the dashboard shows as the commands do.
pub(crate) use self::map::status::{SweepStatus, folder_of};
pub(crate) use self::map::summary::{COLUMNS as SUMMARY_COLUMNS, SUMMARY};
pub(crate) use self::members::{Names, state_of};
pub(crate) use self::progress::{Census, time_left};
pub(crate) use self::status::reasons_to_wait;
use crate::control::Client;
use problem::Result;

const EXIT_STATUSES: &str = "\
Try `brownian example primes --peers 3`.

Exit status: 0 done; 1 a reaction failed or the job was cancelled; 2 the command, program or input is wrong; \
3 a limit was reached; 4 no node is running, or the grid refused.";

/// A volunteer computing grid with no server, programmed in chemical rules.
#[derive(Parser)]
#[command(name = "brownian", version, after_help = EXIT_STATUSES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program on this machine
    Run(run::Run),
    /// Report a program's errors and warnings, and how its rules will spread over a grid
    Check(check::Check),
    /// Say why a program's or a job's rules do not fire
    Explain(explain::Explain),
    /// Run a script, a program or a WebAssembly module once for each row of a table, or each file
    Map(map::Map),
    /// Make the calls of a tool that arrive on standard input, and report each as it finishes; for other programs
    Calls(stream::Calls),
    /// List, run or copy the built-in examples
    Example(example::Example),

    /// Run a node in the foreground; its first start makes a private grid of one
    Node(node::Node),
    /// Print a ticket with which other machines can join this grid
    Invite(members::Invite),
    /// List the other members that are up
    Peers(members::Peers),
    /// List all members, with their rights and credit
    Members(members::Members),
    /// Put a member out of the grid, or withdraw a ticket
    Revoke(members::Revoke),
    /// Run none of a submitter's jobs on this machine
    Refuse(members::Refuse),
    /// Test what this node can reach, and say what to do about it
    Doctor(node::Doctor),

    /// Have a node start at every login, or undo that
    #[command(subcommand)]
    Service(service::Service),
    /// Show or change how much of this machine the node may use, and when
    Config(volunteer::Config),
    /// Stop this machine's work where it stands
    Pause(NodeArgs),
    /// Let this machine work again
    Unpause(NodeArgs),
    /// Open a page that shows this machine and the grid's jobs
    Dashboard(volunteer::Dashboard),
    /// Print the node's figures for Prometheus
    Metrics(NodeArgs),

    /// Hand a job to the local node, and print its id
    Submit(submit::Submit),
    /// Print a job's result
    Result(submit::Fetch),
    /// List the jobs that this node knows of
    Jobs(jobs::Jobs),
    /// Show what this node, or a job, is doing
    Status(status::Status),
    /// Stop a job everywhere, keeping its state
    Cancel(JobArgs),
    /// Go on with a job or a local run from where it stopped
    Resume(resume::Resume),
    /// Delete what this machine keeps of a job or a local run that has ended
    Forget(JobArgs),
    /// Export which peer made which bucket from which
    History(history::History),

    /// Add molecules, or the program's rules, to an open job
    Inject(live::Inject),
    /// Print a job's molecules that match a pattern, as they come and go
    Watch(live::Watch),
    /// Let an open job end once it is inert
    Close(JobArgs),

    /// Print a script with which a shell completes these commands
    Completions(manual::Completions),
    /// Print the manual page
    Man(manual::Man),
}

impl Command {
    fn run(self) -> Result {
        match self {
            Self::Run(command) => command.run(),
            Self::Check(command) => command.run(),
            Self::Explain(command) => command.run(),
            Self::Map(command) => command.run(),
            Self::Calls(command) => command.run(),
            Self::Example(command) => command.run(),
            Self::Node(command) => command.run(),
            Self::Invite(command) => command.run(),
            Self::Peers(command) => command.run(),
            Self::Members(command) => command.run(),
            Self::Revoke(command) => command.run(),
            Self::Refuse(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Service(command) => command.run(),
            Self::Config(command) => command.run(),
            Self::Pause(node) => volunteer::pause(&node),
            Self::Unpause(node) => volunteer::unpause(&node),
            Self::Dashboard(command) => command.run(),
            Self::Metrics(node) => volunteer::print_metrics(&node),
            Self::Completions(command) => command.run(),
            Self::Man(command) => command.run(),
            Self::Submit(command) => command.run(),
            Self::Result(command) => command.run(),
            Self::Jobs(command) => command.run(),
            Self::Status(command) => command.run(),
            Self::Cancel(job) => jobs::cancel(&job),
            Self::Resume(command) => command.run(),
            Self::Forget(job) => jobs::forget(&job),
            Self::History(command) => command.run(),
            Self::Inject(command) => command.run(),
            Self::Watch(command) => command.run(),
            Self::Close(job) => live::close(&job),
        }
    }
}

/// Which node a command is for.
#[derive(Args, Clone)]
struct NodeArgs {
    /// The node's keys, settings, store and control socket [default: this user's data directory]
    #[arg(long, value_name = "DIR", env = "BROWNIAN_DATA_DIR")]
    data_dir: Option<PathBuf>,
}

impl NodeArgs {
    fn dirs(&self) -> Result<Dirs> {
        Ok(Dirs::new(self.data_dir.clone())?)
    }

    fn connect(&self) -> Result<Client> {
        Ok(Client::connect(&self.dirs()?)?)
    }

    /// A command to suggest, for the same node.
    fn suggest(&self, arguments: impl std::fmt::Display) -> String {
        match &self.data_dir {
            Some(dir) => format!("`brownian {arguments} --data-dir {}`", dir.display()),
            None => format!("`brownian {arguments}`"),
        }
    }
}

/// Which job a command is for.
#[derive(Args)]
struct JobArgs {
    /// The job's name, or the start of its id
    job: String,
    #[command(flatten)]
    node: NodeArgs,
}

impl JobArgs {
    fn find(&self) -> Result<(Client, JobId)> {
        let mut client = self.node.connect()?;
        let job = client.find(&self.job)?;
        Ok((client, job))
    }
}

/// Runs the command that the process's arguments give.
pub fn main() -> ExitCode {
    sandbox::serve_if_asked();
    // Even parsing the arguments would touch some.
    crate::huge_pages::allow(false);
    let arguments = Cli::command().get_matches();
    scratch::locate(&arguments);
    let command = Cli::from_arg_matches(&arguments).unwrap_or_else(|error| error.exit()).command;
    crate::huge_pages::allow(matches!(command, Command::Run(_) | Command::Resume(_)));
    let outcome = command.run();
    scratch::clear();
    let Err(problem) = outcome else { return ExitCode::SUCCESS };
    if !problem.text.is_empty() {
        terminal::say(&problem.text);
    }
    ExitCode::from(problem.status as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_are_consistent() {
        Cli::command().debug_assert();
    }
}
