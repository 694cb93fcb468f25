//! `service`: a node that starts at login, or at boot.

mod launchd;
pub mod system;
mod systemd;
mod windows;

use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use clap::{Args, Subcommand, ValueEnum};
use config::{Dirs, Key, Settings, SettingsFile, private};
use model::trust::Ticket;

use super::NodeArgs;
use super::node::read_ticket;
use super::problem::{Problem, Result, Status};
use super::terminal::say;
use crate::daemon::Daemon;

/// What tells a node where its files and its desktop are. A service does not get these from the user's shell.
const VARIABLES: [&str; 5] = ["XDG_DATA_HOME", "XDG_CONFIG_HOME", "DISPLAY", "XAUTHORITY", "WAYLAND_DISPLAY"];

#[derive(Subcommand)]
pub enum Service {
    /// Start a node now, and at every login or boot
    Install {
        /// Join the grid that this ticket is for; `-` reads it from standard input
        #[arg(long, value_name = "TICKET")]
        join: Option<String>,
        /// Set `native`, so that the node runs other members' native programs and scripts, in a sandbox
        #[arg(long)]
        native: bool,
        #[command(flatten)]
        place: Place,
    },
    /// Stop that node and start it no more; its key, settings and results stay
    Uninstall(Place),
    /// What `install --system` runs under the service's account
    #[command(hide = true)]
    Enrol {
        #[arg(long, value_name = "TICKET")]
        join: Option<String>,
        #[arg(long)]
        native: bool,
    },
}

#[derive(Args)]
pub struct Place {
    /// For the whole machine: from boot, under an account of its own. Needs root and systemd
    #[arg(long)]
    system: bool,
    /// The directory that stands for `/` with --system, as when an image is built
    #[arg(long, value_name = "DIR", default_value = "/", hide = true)]
    root: PathBuf,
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
    /// Where the service is described. The file exists for just as long as the service is installed. `home` is the
    /// user's, or `/` for a system service.
    fn file(&self, home: &Path) -> PathBuf;
    fn describe(&self, launch: &Launch, home: &Path) -> Vec<u8>;
    fn start(&self, file: &Path) -> Result;
    fn stop(&self) -> Result;

    /// The ticket is redeemed now, so it is in no file of the service and in no list of processes.
    fn join(&self, _: &Launch, dirs: &Dirs, ticket: Option<&Ticket>, native: bool) -> Result {
        Settings::load(dirs)?;
        Daemon::join(dirs, ticket)?;
        if native { consent_to_native(dirs) } else { Ok(()) }
    }

    /// Called once the file is deleted.
    fn forget(&self) -> Result {
        Ok(())
    }
}

impl Service {
    pub fn run(self) -> Result {
        match self {
            Self::Install { join, native, place } => place.install(join.as_deref(), native),
            Self::Uninstall(place) => place.uninstall(),
            Self::Enrol { join, native } => {
                system::enrol(join.as_deref().map(read_ticket).transpose()?.as_ref(), native)
            }
        }
    }
}

impl Place {
    /// With the directory under which it keeps its file.
    fn manager(&self) -> Result<(&'static dyn Manager, PathBuf)> {
        let manager: &dyn Manager = match (self.manager, env::consts::OS) {
            (Some(Kind::Systemd), _) | (None, "linux") if self.system => {
                return match self.node.data_dir {
                    Some(_) => Err(Problem::wrong("a system service keeps its own data directory, so name none")),
                    None => Ok((&system::SystemUnit, self.root.clone())),
                };
            }
            _ if self.system => {
                let problem = Problem::wrong("--system needs systemd: elsewhere the node could not tell who sits down");
                return Err(problem.help("without it, the node runs while you are logged in"));
            }
            (Some(Kind::Launchd), _) | (None, "macos") => &launchd::Launchd,
            (Some(Kind::Windows), _) | (None, "windows") => &windows::TaskScheduler,
            _ => &systemd::Systemd,
        };
        Ok((manager, env::home_dir().ok_or(config::Error::NoHome)?))
    }

    fn suggest(&self, command: &str) -> String {
        if self.system { format!("`{} {command}`", system::AS_ACCOUNT) } else { self.node.suggest(command) }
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

    fn install(&self, join: Option<&str>, native: bool) -> Result {
        let ((manager, home), dirs, launch) = (self.manager()?, self.node.dirs()?, self.launch()?);
        let (ticket, file) = (join.map(read_ticket).transpose()?, manager.file(&home));
        // An earlier service may be stopped already. If it cannot be stopped, joining says that it runs.
        let was_running = file.exists() && manager.stop().is_ok();
        if let Err(problem) = manager.join(&launch, &dirs, ticket.as_ref(), native) {
            if was_running {
                manager.start(&file)?;
            }
            return Err(problem);
        }
        file.parent().map_or(Ok(()), private::create_dir)?;
        private::write(&file, &manager.describe(&launch, &home))?;
        // systemd warns of a unit that others cannot read, and this one holds no secret.
        #[cfg(unix)]
        if self.system {
            let readable = std::os::unix::fs::PermissionsExt::from_mode(0o644);
            fs::set_permissions(&file, readable).map_err(Problem::file("write", &file))?;
        }
        if let Err(problem) = manager.start(&file) {
            let _ = manager.stop();
            fs::remove_file(&file).map_err(Problem::file("delete", &file))?;
            return Err(problem.help(format!("{} runs the node without a service", self.suggest("node"))));
        }
        let when = if self.system { "boot" } else { "login" };
        say(format!("the node is starting, and will at every {when}; {} describes it", file.display()));
        say(format!("{} says what it is doing", self.suggest("status")));
        Ok(())
    }

    fn uninstall(&self) -> Result {
        let (manager, home) = self.manager()?;
        let file = manager.file(&home);
        if !file.exists() {
            say("no service is installed");
            return Ok(());
        }
        manager.stop()?;
        fs::remove_file(&file).map_err(Problem::file("delete", &file))?;
        manager.forget()?;
        let data = if self.system { system::ACCOUNT_HOME.into() } else { self.node.dirs()?.data };
        say(format!("the service is gone; the node's key and results stay in {}", data.display()));
        Ok(())
    }
}

/// The consent goes in the settings and not in the service, so that `config set native false` withdraws it for good.
fn consent_to_native(dirs: &Dirs) -> Result {
    let mut settings = SettingsFile::open(dirs)?;
    settings.set(Key::find("native").map_err(Problem::wrong)?, Some("true"))?;
    Ok(settings.save()?)
}

fn one_line(path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    text.map(String::from)
        .ok_or_else(|| Problem::wrong(format!("a service cannot name {path:?}: it is not plain text")))
}

fn call(program: &str, arguments: &[&str]) -> Result {
    call_command(Command::new(program).args(arguments).stdin(Stdio::null()))
}

fn call_command(command: &mut Command) -> Result {
    let cause = match command.output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => format!("{} ({})", String::from_utf8_lossy(&output.stderr).trim(), output.status),
        Err(cause) => cause.to_string(),
    };
    let words: Vec<_> = [command.get_program()].into_iter().chain(command.get_args()).collect();
    Err(Problem::new(Status::Refused, format!("`{}` failed: {cause}", words.join(" ".as_ref()).display())))
}

fn xml_text(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
