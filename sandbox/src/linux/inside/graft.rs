//! Puts a tool's files at the paths where they lay on the submitter's machine.
//!
//! This runs inside the new root, so no path or link that a job names can lead to the owner's files.

use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use super::root::{self, LAYERS, SCRATCH};
use crate::Tool;
use crate::linux::{Doing, SPARE_LIBRARIES, is_reserved};

/// Holds the spare libraries that this machine needs.
pub const LIBRARIES: &str = "/sandbox/lib";

/// Returns whether any spare library is in use.
pub fn apply(tool: &Tool) -> io::Result<bool> {
    let mut has_spares = false;
    for (index, layer) in tool.layers.iter().enumerate() {
        let source = |path: &str| PathBuf::from(format!("{LAYERS}/{index}/{path}"));
        for path in &layer.roots {
            place(&source(path), &prepare(Path::new(path))?).doing("place", path)?;
        }
        has_spares |= add_spares(&source(SPARE_LIBRARIES))?;
    }
    for (path, target) in &tool.links {
        link(&prepare(Path::new(path))?, Path::new(target)).doing("link", path)?;
    }
    Ok(has_spares)
}

/// A machine's own copy of a system library suits its other libraries better than the submitter's does.
fn add_spares(spares: &Path) -> io::Result<bool> {
    let Ok(spares) = fs::read_dir(spares) else { return Ok(false) };
    let installed = String::from_utf8_lossy(&fs::read("/etc/ld.so.cache").unwrap_or_default()).into_owned();
    let mut has_spares = false;
    for spare in spares {
        let spare = spare?;
        if !installed.contains(&format!("/{}\0", spare.file_name().display())) {
            place(&spare.path(), &prepare(&Path::new(LIBRARIES).join(spare.file_name()))?)?;
            has_spares = true;
        }
    }
    Ok(has_spares)
}

/// Makes the directories above `path`, and returns it with no link among them.
fn prepare(path: &Path) -> io::Result<PathBuf> {
    let refused = || io::Error::other(format!("the sandbox needs {} for itself", path.display()));
    let mut reached = PathBuf::from("/");
    for part in path.components().filter(|part| *part != Component::RootDir) {
        if !reached.exists() {
            change_parent(&reached, || fs::create_dir(&reached))?;
            // Nothing of the tool's may lie in a directory that is emptied between calls.
            if fs::metadata(&reached)?.dev() == fs::metadata(SCRATCH)?.dev() {
                root::mount_empty(&reached)?;
            }
        }
        let Component::Normal(name) = part else { return Err(refused()) };
        reached = reached.canonicalize()?.join(name);
        if is_reserved(&reached) && !reached.exists() {
            return Err(refused());
        }
    }
    if is_reserved(&reached) { Err(refused()) } else { Ok(reached) }
}

fn place(source: &Path, target: &Path) -> io::Result<()> {
    if target.is_symlink() {
        change_parent(target, || fs::remove_file(target))?;
    }
    if target.exists() {
        return Ok(rustix::mount::mount_bind(source, target)?);
    }
    change_parent(target, || root::mirror(source, target))
}

/// A link gives way to a real file or directory, as where one system has `/lib` and another links it to `/usr/lib`.
fn link(path: &Path, target: &Path) -> io::Result<()> {
    match fs::read_link(path) {
        Ok(present) if present == target => return Ok(()),
        Ok(_) => change_parent(path, || fs::remove_file(path))?,
        Err(_) if path.exists() => return Ok(()),
        Err(_) => {}
    }
    change_parent(path, || symlink(target, path))
}

/// Makes a change in the directory that holds `path`. A read-only directory is first covered by one in memory that
/// has the same entries, because overlay mounts without root need Linux 5.11 and fail above other mounts.
fn change_parent(path: &Path, change: impl Fn() -> io::Result<()>) -> io::Result<()> {
    match (change(), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => {
            let (entries, covered) = (fs::read_dir(parent)?.collect::<io::Result<Vec<_>>>()?, root::hold(parent)?);
            root::mount_empty(parent)?;
            for name in entries.iter().map(fs::DirEntry::file_name) {
                root::mirror(&root::held(&covered).join(&name), &parent.join(&name))?;
            }
            change()
        }
        (outcome, _) => outcome,
    }
}
