//! Where a node's files are.

use std::path::PathBuf;

use crate::Error;

const SETTINGS: &str = "settings.toml";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dirs {
    /// Holds the node's key, store and control socket.
    pub data: PathBuf,
    pub settings_file: PathBuf,
}

impl Dirs {
    /// Everything under `data_dir` if one is named, and otherwise in the platform's usual places.
    pub fn new(data_dir: Option<PathBuf>) -> Result<Self, Error> {
        if let Some(data) = data_dir {
            return Ok(Self::within(data));
        }
        let platform = directories::ProjectDirs::from("", "", "brownian").ok_or(Error::NoHome)?;
        Ok(Self { data: platform.data_local_dir().into(), settings_file: platform.config_dir().join(SETTINGS) })
    }

    pub fn within(data: PathBuf) -> Self {
        Self { settings_file: data.join(SETTINGS), data }
    }
}
