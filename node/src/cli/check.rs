//! `check`: a program's errors and warnings, and how it will spread.

use std::path::PathBuf;

use clap::Args;

use super::outcome::rule_and_place;
use super::prepare::{Source, render};
use super::problem::Result;
use super::terminal::{print, say};

#[derive(Args)]
pub struct Check {
    /// The .hocl file
    program: PathBuf,
    /// The job will be open, so do not warn of molecules that only `inject` could bring
    #[arg(long)]
    open: bool,
    #[command(flatten)]
    native: super::native::NativeArgs,
}

impl Check {
    pub fn run(self) -> Result {
        let Source { program, .. } = Source::read(&self.program, self.open, &self.native)?;
        language::float_sums(&program).iter().for_each(|note| say(render(&program, note) + "\n"));
        if program.rules.is_empty() {
            say("the program has no rule, so all of its work is done on one thread");
        }
        let spreads = engine::explain_spread(&program);
        spreads
            .iter()
            .try_for_each(|spread| print(format!("{}\n  {}", rule_and_place(&program, spread.rule), spread.text)))
    }
}
