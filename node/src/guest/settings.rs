//! Shows and changes a node's settings from outside it, for `brownian config` and the dashboard.

use config::{Dirs, Hours, Key, Settings, SettingsFile};
use serde::Serialize;

use crate::control::{self, Client};

#[derive(Serialize)]
pub struct Entry {
    pub key: &'static str,
    /// `None` while the default holds.
    pub value: Option<String>,
    /// The value in other words, where it could be misread.
    pub meaning: Option<String>,
    pub default: &'static str,
    /// Whether the value is that of an option with which the running node was started.
    pub from_flag: bool,
    pub is_live: bool,
    pub is_switch: bool,
    pub about: &'static str,
}

fn invalid(error: impl ToString) -> control::Error {
    control::Error::Invalid(error.to_string())
}

/// `None` if no node is running.
fn reload(dirs: &Dirs, changed: Vec<String>) -> Result<Option<Vec<(String, String)>>, control::Error> {
    match Client::connect(dirs) {
        Err(control::Error::NoNode(_)) => Ok(None),
        client => client?.reload(changed).map(Some),
    }
}

pub fn meaning(key: &Key, value: &str) -> Option<String> {
    value.parse::<Hours>().ok().filter(|_| key.name == "hours").map(|hours| hours.in_words())
}

pub fn list(dirs: &Dirs) -> Result<Vec<Entry>, control::Error> {
    let file = SettingsFile::open(dirs).map_err(invalid)?;
    Ok(entries(Some(&file), &reload(dirs, Vec::new())?.unwrap_or_default()))
}

/// As [`list`], with as much of a broken file as can be read, and what is wrong with it.
pub fn list_leniently(dirs: &Dirs) -> Result<(Vec<Entry>, Option<String>), control::Error> {
    match Settings::load(dirs) {
        Ok(_) => Ok((list(dirs)?, None)),
        Err(problem) => Ok((entries(SettingsFile::open(dirs).ok().as_ref(), &[]), Some(problem.to_string()))),
    }
}

fn entries(file: Option<&SettingsFile>, flags: &[(String, String)]) -> Vec<Entry> {
    let entries = Key::all().map(|key| {
        let flag = flags.iter().find(|(name, _)| name == key.name).map(|(_, value)| value.clone());
        let (from_flag, value) = (flag.is_some(), flag.or_else(|| file?.get(key)));
        Entry {
            key: key.name,
            from_flag,
            meaning: value.as_ref().and_then(|value| meaning(key, value)),
            value,
            default: key.default,
            is_live: key.is_live(),
            is_switch: key.kind == config::Kind::Switch,
            about: key.about,
        }
    });
    entries.collect()
}

/// Makes all of the changes or none. Returns whether a node is running, which then has them.
pub fn change(dirs: &Dirs, changes: &[(&Key, Option<&str>)]) -> Result<bool, control::Error> {
    let mut file = SettingsFile::open(dirs).map_err(invalid)?;
    changes.iter().try_for_each(|&(key, text)| file.set(key, text)).and_then(|()| file.save()).map_err(invalid)?;
    Ok(reload(dirs, changes.iter().map(|(key, _)| key.name.into()).collect())?.is_some())
}
