//! `completions` and `man`.

use std::path::PathBuf;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::Cli;
use super::problem::{Problem, Result};
use super::terminal::print_with;

#[derive(Args)]
pub struct Completions {
    /// The shell that is to read the script
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result {
        // The generator panics if it cannot write, as when a pipe is closed.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "brownian", &mut script);
        print_with(|out| out.write_all(&script))
    }
}

#[derive(Args)]
pub struct Man {
    /// Write that page, and one for each command, into this folder
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
}

impl Man {
    pub fn run(self) -> Result {
        let Some(dir) = self.output else {
            return print_with(|out| clap_mangen::Man::new(Cli::command()).render(out));
        };
        let written = std::fs::create_dir_all(&dir).and_then(|()| clap_mangen::generate_to(Cli::command(), &dir));
        written.map_err(Problem::file("write", &dir))
    }
}
