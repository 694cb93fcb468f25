//! `service`: a node that starts at login.

mod launchd;
mod systemd;
mod windows;

use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use clap::{Args, Subcommand, ValueEnum};
use config::{Settings, private};

use super::NodeArgs;
use super::node::read_ticket;
use super::problem::{Problem, Result, Status};
use super::terminal::say;
use crate::daemon::Daemon;

/// What tells a node where its files and its desktop are. A service does not get these from the user's shell.
const VARIABLES: [&str; 5] = ["XDG_DATA_HOME", "XDG_CONFIG_HOME", "DISPLAY", "XAUTHORITY", "WAYLAND_DISPLAY"];

#[derive(Subcommand)]
pub enum Service {
    /// Start a node now and at every login
    Install {
        /// Join the grid that this ticket is for; `-` reads it from standard input
        #[arg(long, value_name = "TICKET")]
        join: Option<String>,
        #[command(flatten)]
        place: Place,
    },
    /// Stop that node and start it no more; its key, settings and results stay
    Uninstall(Place),
}

#[derive(Args)]
pub struct Place {
    /// What starts programs at login [default: this platform's]
    #[arg(long, value_enum)]
    manager: Option<Kind>,
    #[command(flatten)]
    node: NodeArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Systemd,
    Launchd,
    Windows,
}

/// How to start the node.
struct Launch {
    program: String,
    arguments: Vec<String>,
    variables: Vec<(&'static str, String)>,
}

trait Manager {
    /// Where the service is described. The file exists for just as long as the service is installed.
    fn file(&self, home: &Path) -> PathBuf;
    fn describe(&self, launch: &Launch, home: &Path) -> Vec<u8>;
    fn start(&self, file: &Path) -> Result;
    fn stop(&self) -> Result;

    /// Called once the file is deleted.
    fn forget(&self) -> Result {
        Ok(())
    }
}

impl Service {
    pub fn run(self) -> Result {
        let home = env::home_dir().ok_or(config::Error::NoHome)?;
        match self {
            Self::Install { join, place } => place.install(join.as_deref(), &home),
            Self::Uninstall(place) => place.uninstall(&home),
        }
    }
}

impl Place {
    fn manager(&self) -> &'static dyn Manager {
        match (self.manager, env::consts::OS) {
            (Some(Kind::Launchd), _) | (None, "macos") => &launchd::Launchd,
            (Some(Kind::Windows), _) | (None, "windows") => &windows::TaskScheduler,
            _ => &systemd::Systemd,
        }
    }

    fn launch(&self) -> Result<Launch> {
        let program = env::current_exe().map_err(|cause| Problem::wrong(format!("cannot find myself: {cause}")))?;
        let mut arguments = vec!["node".into()];
        if let Some(dir) = &self.node.data_dir {
            let dir = path::absolute(dir).map_err(Problem::file("find", dir))?;
            arguments.extend(["--data-dir".into(), one_line(&dir)?]);
        }
        let variables = VARIABLES.into_iter().filter_map(|name| Some((name, env::var_os(name)?)));
        let variables = variables.map(|(name, value)| Ok((name, one_line(value.as_ref())?))).collect::<Result<_>>()?;
        Ok(Launch { program: one_line(&program)?, arguments, variables })
    }

    fn install(&self, join: Option<&str>, home: &Path) -> Result {
        let (manager, dirs, launch) = (self.manager(), self.node.dirs()?, self.launch()?);
        let (ticket, file) = (join.map(read_ticket).transpose()?, manager.file(home));
        Settings::load(&dirs)?;
        // An earlier service may be stopped already. If it cannot be stopped, joining says that it runs.
        let was_running = file.exists() && manager.stop().is_ok();
        // The ticket is redeemed now, so it is in no file of the service and in no list of processes.
        if let Err(error) = Daemon::join(&dirs, ticket.as_ref()) {
            if was_running {
                manager.start(&file)?;
            }
            return Err(error.into());
        }
        file.parent().map_or(Ok(()), private::create_dir)?;
        private::write(&file, &manager.describe(&launch, home))?;
        if let Err(problem) = manager.start(&file) {
            let _ = manager.stop();
            fs::remove_file(&file).map_err(Problem::file("delete", &file))?;
            return Err(problem.help(format!("{} runs the node without a service", self.node.suggest("node"))));
        }
        say(format!("the node is starting, and will at every login; {} describes it", file.display()));
        say(format!("{} says what it is doing", self.node.suggest("status")));
        Ok(())
    }

    fn uninstall(&self, home: &Path) -> Result {
        let manager = self.manager();
        let file = manager.file(home);
        if !file.exists() {
            say("no service is installed");
            return Ok(());
        }
        manager.stop()?;
        fs::remove_file(&file).map_err(Problem::file("delete", &file))?;
        manager.forget()?;
        say(format!("the service is gone; the node's key and results stay in {}", self.node.dirs()?.data.display()));
        Ok(())
    }
}

fn one_line(path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    text.map(String::from)
        .ok_or_else(|| Problem::wrong(format!("a service cannot name {path:?}: it is not plain text")))
}

fn call(program: &str, arguments: &[&str]) -> Result {
    let cause = match Command::new(program).args(arguments).stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => format!("{} ({})", String::from_utf8_lossy(&output.stderr).trim(), output.status),
        Err(cause) => cause.to_string(),
    };
    Err(Problem::new(Status::Refused, format!("`{program} {}` failed: {cause}", arguments.join(" "))))
}

fn xml_text(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
