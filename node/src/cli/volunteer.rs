//! `config`, `pause`, `unpause`, `dashboard` and `metrics`.

use std::io::IsTerminal;

use clap::builder::{PossibleValue, TypedValueParser};
use clap::{Args, Subcommand};
use config::Key;

use super::NodeArgs;
use super::problem::{Problem, Result};
use super::terminal::{print, print_json, print_list, print_with, say};
use crate::dashboard::metrics;
use crate::guest::settings::{self, Entry};

#[derive(Args)]
#[command(mut_arg("data_dir", |argument| argument.global(true)))]
pub struct Config {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    node: NodeArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Print one setting
    Get(KeyArgs),
    /// Change a setting, as in `brownian config set memory 4 GB`
    Set {
        #[command(flatten)]
        key: KeyArgs,
        /// The new value
        #[arg(required = true, allow_negative_numbers = true)]
        value: Vec<String>,
    },
    /// Go back to a setting's default
    Unset(KeyArgs),
}

#[derive(Args)]
struct KeyArgs {
    /// One of those that `brownian config` lists
    #[arg(value_parser = KeyParser, hide_possible_values = true)]
    key: &'static Key,
}

/// Takes a key however it is typed, and tells the shell's completion of them all.
#[derive(Clone)]
struct KeyParser;

impl TypedValueParser for KeyParser {
    type Value = &'static Key;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        typed: &std::ffi::OsStr,
    ) -> Result<Self::Value, clap::Error> {
        Key::find.parse_ref(command, argument, typed)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(Key::all().map(|key| PossibleValue::new(key.name))))
    }
}

impl Config {
    pub fn run(self) -> Result {
        match self.action {
            Some(_) if self.json => Err(Problem::wrong("--json is only for the list of all settings")),
            None if self.json => print_json(&settings::list(&self.node.dirs()?)?),
            None => {
                let dirs = self.node.dirs()?;
                let rows = settings::list(&dirs)?.into_iter().map(|entry| {
                    let from = match entry {
                        Entry { from_flag: true, .. } => "flag",
                        Entry { value: Some(_), .. } => "file",
                        _ => "default",
                    };
                    [entry.key, entry.value.as_deref().unwrap_or(entry.default), from, entry.about].map(String::from)
                });
                print_list(["KEY", "VALUE", "FROM", "MEANING"], rows.collect(), "")?;
                say(format!("\n`brownian config set KEY VALUE` changes {}", dirs.settings_file.display()));
                Ok(())
            }
            Some(Action::Get(KeyArgs { key })) => {
                let entry = settings::list(&self.node.dirs()?)?.into_iter().find(|entry| entry.key == key.name);
                print(entry.and_then(|entry| entry.value).as_deref().unwrap_or(key.default))
            }
            Some(Action::Set { key, value }) => key.change(&self.node, Some(&value.join(" "))),
            Some(Action::Unset(key)) => key.change(&self.node, None),
        }
    }
}

impl KeyArgs {
    fn change(&self, node: &NodeArgs, text: Option<&str>) -> Result {
        let is_running = settings::change(&node.dirs()?, &[(self.key, text)])?;
        let when = if is_running && self.key.is_live() { "from now on" } else { "from the node's next start" };
        let meaning = text.and_then(|text| settings::meaning(self.key, text));
        say(format!("{}: {}, {when}", self.key.name, meaning.as_deref().or(text).unwrap_or(self.key.default)));
        Ok(())
    }
}

pub fn pause(node: &NodeArgs) -> Result {
    node.connect()?.pause(true)?;
    say(format!("paused, also across restarts, until {}", node.suggest("unpause")));
    Ok(())
}

pub fn unpause(node: &NodeArgs) -> Result {
    let mut client = node.connect()?;
    client.pause(false)?;
    say(format!("unpaused. {}", client.status()?.activity));
    Ok(())
}

#[derive(Args)]
pub struct Dashboard {
    /// Only print the address
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    node: NodeArgs,
}

impl Dashboard {
    pub fn run(self) -> Result {
        let links = self.node.connect()?.dashboard()?;
        print(&links.page)?;
        say("whoever has this address on this machine can steer the node, until it restarts");
        // Other users can read a browser's arguments, so it gets a link that works once.
        if !self.no_open
            && std::io::stdout().is_terminal()
            && let Err(cause) = open::that_detached(&links.once)
        {
            say(format!("note: cannot start a browser ({cause}); open the address yourself"));
        }
        Ok(())
    }
}

pub fn print_metrics(node: &NodeArgs) -> Result {
    let text = metrics::gather(&mut node.connect()?).map_err(Problem::from)?;
    print_with(|out| out.write_all(text.as_bytes()))
}
