//! Where this command keeps stored files while it runs: a folder of its own in the data directory.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use config::{Dirs, Settings};
use files::Files;

const FOLDER: &str = "scratch";
/// Compiled kernels outlast the command, beside that folder.
const COMPILED: &str = "compiled";

static DIRS: OnceLock<Dirs> = OnceLock::new();
/// The folders that this command had to make to hold its own, innermost first.
static MADE: OnceLock<Vec<PathBuf>> = OnceLock::new();
/// With the open file whose lock tells other commands that the folder is in use.
static SCRATCH: OnceLock<(Files, Option<File>)> = OnceLock::new();

/// Takes note of `--data-dir`, at whatever depth of subcommand it was given.
pub fn locate(arguments: &clap::ArgMatches) {
    let levels = std::iter::successors(Some(arguments), |level| level.subcommand().map(|(_, inner)| inner));
    let named = levels.filter_map(|level| level.try_get_one::<PathBuf>("data_dir").ok()?.cloned()).last();
    if let Ok(dirs) = Dirs::new(named.and_then(|data| std::path::absolute(data).ok())) {
        DIRS.get_or_init(|| dirs);
    }
    kernels::keep_compiled_modules_in(|| private_folder(COMPILED));
}

fn private_folder(name: &str) -> Option<PathBuf> {
    Some(DIRS.get()?.data.join(name)).filter(|folder| config::private::create_dir(folder).is_ok())
}

/// The stored files of every value that this command holds.
pub fn files() -> Files {
    // Without a data directory that can be written, as on a cluster's read-only home, a local run still works.
    let prepare = || {
        let ((files, lock), dirs) = (claim().unwrap_or_else(|| (Files::temporary(), None)), DIRS.get());
        let place = dirs.filter(|_| lock.is_some()).map_or(files.directory(), |dirs| &dirs.data);
        super::native::set_up(place.join("local-sandbox"), dirs, false);
        (files, lock)
    };
    SCRATCH.get_or_init(prepare).0.clone()
}

/// The bytes that this command may hold in memory, by the `memory` setting.
pub fn memory() -> Result<u64, config::Error> {
    let settings = DIRS.get().map(Settings::load).transpose()?;
    Ok(settings.and_then(|settings| settings.memory).map_or_else(crate::guest::default_memory, |cap| cap.as_u64()))
}

fn claim() -> Option<(Files, Option<File>)> {
    let wanted = DIRS.get()?.data.join(FOLDER);
    MADE.get_or_init(|| wanted.ancestors().take_while(|folder| !folder.exists()).map(PathBuf::from).collect());
    let root = private_folder(FOLDER)?;
    let (lock, path) = tempfile::Builder::new().prefix("").suffix(".new").tempfile_in(&root).ok()?.keep().ok()?;
    // The lock file gets its name once it is locked, so that no other command takes it for a dead one's.
    lock.lock().and_then(|()| fs::rename(&path, path.with_extension("lock"))).ok()?;
    for entry in fs::read_dir(&root).ok()?.flatten().map(|entry| entry.path()) {
        if entry.extension() == Some("lock".as_ref()) && File::open(&entry).is_ok_and(|file| file.try_lock().is_ok()) {
            remove(&entry.with_extension(""));
        }
    }
    Some((Files::at(path.with_extension("")), Some(lock)))
}

fn remove(folder: &Path) {
    // What cannot be deleted now keeps its lock file, so the next command tries again.
    if fs::remove_dir_all(folder).is_ok() || !folder.exists() {
        let _ = fs::remove_file(folder.with_extension("lock"));
    }
}

/// Deletes the folder. That of a command that was killed is deleted by the next one.
pub fn clear() {
    sandbox::shut_down();
    SCRATCH.get().into_iter().for_each(|(files, _)| remove(files.directory()));
    // This stops at the first folder that anything else has been put in.
    let _ = MADE.get().into_iter().flatten().try_for_each(fs::remove_dir);
}
