//! Lists the files of each layer, and the symbolic links on the way to them.

use std::collections::{BTreeMap, HashSet};
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use walkdir::WalkDir;

use super::is_system;
use crate::linux::archive::{Listing, Source};
use crate::linux::{Doing, SPARE_LIBRARIES, is_reserved};

const MAX_FILES: usize = 1_000_000;

pub fn text(path: &Path) -> io::Result<String> {
    path.to_str().map(String::from).ok_or_else(|| io::Error::other(format!("the path {} is not UTF-8", path.display())))
}

/// The files of one layer.
#[derive(Default)]
pub struct Gathered {
    pub roots: Vec<String>,
    pub listing: Listing,
}

impl Gathered {
    fn add(&mut self, at: &Path, source: &Path) -> io::Result<()> {
        self.listing.extend(at.ancestors().filter(|above| above.parent().is_some()).map(|above| (above.into(), None)));
        let file = fs::metadata(source).doing("read", source)?;
        self.listing.insert(at.into(), file.is_file().then(|| Source { path: source.into(), file }));
        Ok(())
    }

    pub fn add_spare(&mut self, name: &str, library: &Path) -> io::Result<()> {
        self.add(&Path::new(SPARE_LIBRARIES).join(name), library)
    }
}

/// What all the layers of a tool hold so far.
pub struct Plan {
    left_out: Vec<PathBuf>,
    sent: HashSet<PathBuf>,
    /// The links that lead to what is sent, with their targets.
    links: BTreeMap<PathBuf, PathBuf>,
    /// The links within what is sent, whose targets travel only if they are sent for another reason.
    inner_links: Vec<PathBuf>,
}

impl Plan {
    pub fn new(left_out: Vec<PathBuf>) -> Self {
        Self { left_out, sent: HashSet::new(), links: BTreeMap::new(), inner_links: Vec::new() }
    }

    /// Resolves a path, and records the links on the way, so that the same path leads to the same file on a worker.
    pub fn trace(&mut self, path: &Path) -> io::Result<PathBuf> {
        // This also fails for links that go round in a circle.
        let real = path.canonicalize()?;
        let mut reached = PathBuf::new();
        for part in std::path::absolute(path)?.components() {
            let next = reached.join(part);
            match fs::read_link(&next) {
                Ok(target) => {
                    reached = self.trace(&reached.join(&target))?;
                    self.links.insert(next, target);
                }
                Err(_) if part == Component::ParentDir => _ = reached.pop(),
                Err(_) => reached = next,
            }
        }
        Ok(real)
    }

    /// `path` has no link in it.
    pub fn add_file(&self, gathered: &mut Gathered, path: &Path) -> io::Result<()> {
        if is_reserved(path) {
            return Err(io::Error::other(format!("the sandbox has a {} of its own", path.display())));
        }
        if !gathered.listing.contains_key(path) {
            gathered.roots.push(text(path)?);
        }
        gathered.add(path, path)
    }

    /// Adds a directory with all that `is_wanted` in it. Links stay links, so nothing outside it travels by surprise.
    pub fn add_tree(
        &mut self,
        gathered: &mut Gathered,
        root: &Path,
        is_wanted: impl Fn(&Path) -> bool,
    ) -> io::Result<()> {
        if self.left_out.iter().any(|path| path == root) {
            return Err(io::Error::other("it holds a node's key or the job's own results"));
        }
        self.add_file(gathered, root)?;
        let is_wanted = |path: &Path| is_wanted(path) && !self.left_out.iter().any(|left_out| left_out == path);
        for entry in WalkDir::new(root).min_depth(1).into_iter().filter_entry(|entry| is_wanted(entry.path())) {
            let entry = entry?;
            let (kind, path) = (entry.file_type(), entry.path().to_owned());
            if kind.is_symlink() {
                self.inner_links.push(path.clone());
            }
            if kind.is_dir() {
                gathered.listing.insert(path, None);
            } else if kind.is_file() || kind.is_symlink() {
                gathered.listing.insert(path.clone(), Some(Source { file: entry.metadata()?, path }));
            }
            if gathered.listing.len() > MAX_FILES {
                return Err(io::Error::other(format!("it has more than {MAX_FILES} files")));
            }
        }
        Ok(())
    }

    pub fn note_sent(&mut self, gathered: Gathered) {
        let is_brought = |path: &PathBuf| gathered.roots.iter().any(|root| path.starts_with(root));
        self.sent.extend(gathered.listing.into_keys().filter(is_brought));
    }

    pub fn is_sent(&self, path: &Path) -> bool {
        self.sent.contains(path)
    }

    pub fn links(&self) -> io::Result<Vec<(String, String)>> {
        let needed = self.links.iter().filter(|(link, _)| !self.is_sent(link) && !is_reserved(link));
        needed.map(|(link, target)| Ok((text(link)?, text(target)?))).collect()
    }

    /// A note on the links that work here and will lead nowhere on a worker.
    pub fn stray_links(&self) -> Option<String> {
        let targets = self.inner_links.iter().filter_map(|link| Some((link, link.canonicalize().ok()?)));
        let is_there = |target: &Path| {
            self.is_sent(target) || is_system(target) || target.starts_with("/etc") || target.starts_with("/dev")
        };
        let strays: Vec<_> = targets.filter(|(_, target)| !is_there(target)).collect();
        let (link, target) = strays.iter().min()?;
        let others =
            if strays.len() > 1 { format!(" (the first of {} such links)", strays.len()) } else { String::new() };
        Some(format!(
            "{} leads out of the environment, to {}, which travels only with an `--env` of its own{others}",
            link.display(),
            target.display()
        ))
    }
}
