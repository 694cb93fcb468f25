//! The shared libraries that programs need, as the system's own loader finds them.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use crate::linux::{Doing, SYSTEM_PATH};

/// The parts of the C library, which work only with the loader that they came with.
const C_LIBRARY: [&str; 9] =
    ["libc", "libm", "libmvec", "libdl", "libpthread", "librt", "libutil", "libresolv", "libanl"];

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Library {
    /// What programs ask for.
    pub name: String,
    pub path: PathBuf,
}

impl Library {
    /// Whether each worker must use its own: the C library, its loader, and the drivers of graphics cards.
    pub fn is_everywhere(&self) -> bool {
        let stem = self.name.split(".so").next().unwrap_or_default();
        C_LIBRARY.contains(&stem) || stem.starts_with("ld-") || stem == "libcuda" || self.name.contains('/')
    }
}

/// Whether a library came from the system's packages, and so may well be on a worker too.
pub fn is_of_distribution(path: &Path) -> bool {
    ["/usr/lib", "/usr/lib64", "/lib", "/lib64"].iter().any(|system| path.starts_with(system))
}

#[derive(Default)]
pub struct Linked {
    pub libraries: BTreeSet<Library>,
    pub missing: Vec<String>,
}

/// Lists the libraries of these files and of those libraries in turn. A static program has none.
pub fn list(files: &[&Path], library_path: &str) -> io::Result<Linked> {
    let mut ldd = Command::new("ldd");
    ldd.args(files).env("LD_LIBRARY_PATH", library_path).env("LC_ALL", "C").env_remove("LD_PRELOAD");
    let search = format!("{SYSTEM_PATH}:{}", std::env::var("PATH").unwrap_or_default());
    let listed = ldd.env("PATH", search).stdin(Stdio::null()).output().doing("run", "ldd")?;
    let mut linked = Linked::default();
    for line in String::from_utf8_lossy(&listed.stdout).lines().filter_map(|line| line.strip_prefix('\t')) {
        let line = line.rsplit_once(" (0x").map_or(line, |(line, _)| line);
        match line.split_once(" => ").unwrap_or((line, line)) {
            (name, "not found") => linked.missing.push(name.into()),
            // A name that is a path, as the loader's is, is used as it stands.
            (path, _) if path.starts_with('/') => {
                _ = linked.libraries.insert(Library { name: path.into(), path: path.into() })
            }
            (name, path) if path.contains('/') || name != path || Path::new(path).is_file() => {
                linked.libraries.insert(Library { name: name.into(), path: std::path::absolute(path)? });
            }
            _ => {}
        }
    }
    Ok(linked)
}

/// Knows the ways of finding a library that are the submitter's machine's, and not written in the program.
pub struct Finder {
    search: Vec<PathBuf>,
    installed: String,
}

impl Finder {
    pub fn new(library_path: &str) -> Self {
        let search = std::env::split_paths(library_path).filter(|_| !library_path.is_empty());
        let installed = String::from_utf8_lossy(&std::fs::read("/etc/ld.so.cache").unwrap_or_default()).into_owned();
        Self {
            search: search.filter_map(|path| std::path::absolute(Path::new(".").join(path)).ok()).collect(),
            installed,
        }
    }

    /// The directory that a worker's `LD_LIBRARY_PATH` must name for this library, with its rank in the search.
    pub fn directory_to_name(&self, library: &Library) -> Option<(usize, PathBuf)> {
        let directory = library.path.parent()?;
        let is_installed = || self.installed.contains(&format!("{}\0", library.path.display()));
        let rank = self
            .search
            .iter()
            .position(|searched| searched == directory)
            .or_else(|| is_installed().then_some(usize::MAX))?;
        Some((rank, directory.into()))
    }
}
