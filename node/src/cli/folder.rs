//! Writes files whose names a job chose, and never outside one directory or over a file unasked.

mod name;

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use language::value::Data;

pub use self::name::{MAX_NAME_BYTES, Name, keep_apart, relative};
use super::problem::{Problem, Result};

pub struct Folder {
    pub root: PathBuf,
}

impl Folder {
    pub fn create(root: &Path) -> Result<Self> {
        fs::create_dir_all(root).map_err(Problem::file("make the folder", root))?;
        Ok(Self { root: root.into() })
    }

    /// Writes all the files or, if one of them is in another's way, none. A file that is there already with the same
    /// contents is in nobody's way.
    pub fn write_all(&self, files: &[(Name, Data)], overwrite: bool) -> Result {
        let mut files: Vec<_> = files.iter().map(|(name, contents)| (name.clone(), contents)).collect();
        keep_apart(files.iter_mut().map(|(name, _)| name));
        let mut wanted = HashMap::new();
        let mut missing = Vec::new();
        for (name, contents) in &files {
            match wanted.insert(name.as_str(), contents.id()) {
                Some(twin) if twin == contents.id() => continue,
                Some(_) => {
                    return Err(Problem::wrong(format!("the result has two different files named {}", name.as_str())));
                }
                None => {}
            }
            let path = self.reach(name, false).map_err(self.cannot_write(name))?;
            let present = fs::symlink_metadata(&path).ok();
            let is_same = |old: &fs::Metadata| {
                old.is_file()
                    && old.len() == contents.len()
                    && files::identify(&path).is_ok_and(|old| old.id == contents.id())
            };
            match present {
                Some(old) if is_same(&old) => {}
                Some(_) if !overwrite => {
                    let problem = format!("{} exists, so nothing was written; name another folder", path.display());
                    return Err(Problem::wrong(problem));
                }
                _ => missing.push((name, contents, present.is_some())),
            }
        }
        for (name, contents, is_present) in missing {
            let fill = |file: &mut fs::File| contents.write_to(file);
            let written = if is_present { self.replace(name, fill) } else { self.write_new(name, fill) };
            written.map_err(self.cannot_write(name))?;
        }
        Ok(())
    }

    /// Fails on anything that has this name already, a link included.
    pub fn write_new(&self, name: &Name, fill: impl FnOnce(&mut fs::File) -> io::Result<()>) -> io::Result<()> {
        let path = self.reach(name, true)?;
        let written = fill(&mut fs::File::create_new(&path)?);
        // Half a file would pass for a whole one, and be in the way of the next attempt.
        written.inspect_err(|_| drop(fs::remove_file(&path)))
    }

    /// Replaces the file whole or not at all. A link is replaced, not followed.
    fn replace(&self, name: &Name, fill: impl FnOnce(&mut fs::File) -> io::Result<()>) -> io::Result<()> {
        let path = self.reach(name, true)?;
        let mut file = tempfile::Builder::new().make_in(&self.root, |path| fs::File::create_new(path))?;
        fill(file.as_file_mut())?;
        file.persist(&path).map(drop).map_err(io::Error::from)
    }

    /// For `map_err`.
    fn cannot_write(&self, name: &Name) -> impl Fn(io::Error) -> Problem {
        move |cause| Problem::file("write", &self.root.join(name.as_str()))(cause)
    }

    /// The file's path, if each directory on the way is a real one or is absent.
    pub fn reach(&self, name: &Name, make_directories: bool) -> io::Result<PathBuf> {
        for (end, _) in name.as_str().match_indices('/') {
            let directory = self.root.join(&name.as_str()[..end]);
            match fs::symlink_metadata(&directory) {
                Ok(found) if found.is_dir() => {}
                Ok(_) => {
                    let problem = format!("{} is a file or a link", directory.display());
                    return Err(io::Error::new(io::ErrorKind::NotADirectory, problem));
                }
                Err(_) if make_directories => fs::create_dir(&directory)?,
                Err(_) => break,
            }
        }
        Ok(self.root.join(name.as_str()))
    }
}
