//! The files that `--each` and `--with` name on this machine, and the names under which a tool finds them.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::index::INDEX;
use super::results::TYPICAL_FILES;
use super::summary::SUMMARY;

/// Files that a desktop leaves in folders.
const LITTER: [&str; 3] = [".DS_Store", "thumbs.db", "desktop.ini"];
const WILDCARDS: [char; 3] = ['*', '?', '['];
/// As in a shell, a wildcard matches neither a slash nor the dot that hides a file.
const AS_IN_A_SHELL: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
    Glob,
}

/// A file or a folder below a source's root.
#[derive(Clone, Debug)]
pub struct Entry {
    /// From the root on, with `/` between its parts.
    pub name: String,
    pub path: PathBuf,
    pub is_folder: bool,
}

impl Entry {
    pub fn is_hidden(&self) -> bool {
        self.name.rsplit('/').next().is_some_and(|name| name.starts_with('.'))
    }
}

/// What one path or glob names.
#[derive(Debug)]
pub struct Source {
    /// The path or glob, as it was written.
    pub text: String,
    pub kind: Kind,
    /// The folder itself, a file's folder, or a glob's fixed part, as it was written. It is empty or ends in a slash.
    pub root: String,
    /// By name. Only a glob gives folders.
    pub entries: Vec<Entry>,
}

impl Source {
    /// Where the root lies in the tool's working directory: what follows its last `../` or `/./`, and no leading slash.
    pub fn place(&self) -> String {
        let parts: Vec<_> = self.root.split('/').filter(|part| !part.is_empty()).collect();
        let is_cut = |part: &&str| matches!(*part, "." | "..") || cfg!(windows) && part.ends_with(':');
        let kept = &parts[parts.iter().rposition(is_cut).map_or(0, |cut| cut + 1)..];
        kept.iter().map(|part| format!("{part}/")).collect()
    }

    /// The folders below the root that some sweep wrote its results to, each with a slash.
    pub fn results_folders(&self) -> Vec<String> {
        let folders = self.entries.iter().filter_map(|entry| entry.name.strip_suffix(SUMMARY));
        let is_a_sweeps =
            |folder: &&str| folder.ends_with('/') && Path::new(&self.root).join(folder).join(INDEX).exists();
        folders.filter(is_a_sweeps).map(String::from).collect()
    }

    /// Whether the tool would look in vain for the files under the path that was written.
    pub fn is_moved(&self) -> bool {
        self.root.trim_start_matches("./") != self.place()
    }

    /// For a path to these files, or the start of one, the path under which the tool finds them.
    pub fn moved(&self, path: &str) -> Option<String> {
        let path = with_slashes(path);
        let is_root = || (!path.is_empty() && self.root.strip_suffix('/') == Some(&path)).then_some("");
        let rest = path.strip_prefix(&self.root).filter(|_| path != "/").or_else(is_root)?;
        let next = self.entries.get(self.entries.partition_point(|entry| *entry.name < *rest));
        let is_meant = |entry: &Entry| entry.name.starts_with(rest) && (self.root != "/" || entry.name == rest);
        if self.kind != Kind::Folder && !next.is_some_and(is_meant) {
            return None;
        }
        let moved = self.place() + rest;
        Some(match moved.strip_suffix('/') {
            _ if moved.is_empty() => if path.ends_with('/') { "./" } else { "." }.into(),
            Some(folder) if !path.ends_with('/') => folder.into(),
            _ => moved,
        })
    }
}

fn with_slashes(path: &str) -> String {
    if cfg!(windows) { path.replace('\\', "/") } else { path.into() }
}

/// How far a listing goes below its root.
#[derive(Clone, PartialEq, Eq)]
struct Reach {
    root: PathBuf,
    depth: usize,
    enters_hidden_folders: bool,
}

/// Lists folders. It follows links, but none that leads back up, and it never enters the sweep's results.
pub struct Finder {
    /// The results folder's canonical path.
    results: Option<PathBuf>,
    /// Row after row of a sample sheet has a glob in the same folder, which is then read once.
    last: Option<(Reach, Vec<Entry>)>,
}

impl Finder {
    pub fn new(results: &Path) -> Self {
        Self { results: fs::canonicalize(results).ok(), last: None }
    }

    /// A path that exists is never read as a glob. `-` is standard input.
    pub fn find(&mut self, written: &str) -> Result<Source, String> {
        let text = with_slashes(written);
        let found = match fs::metadata(&text) {
            Ok(found) if found.is_dir() => {
                let root = format!("{}/", text.trim_end_matches('/'));
                self.files_in(Path::new(&root)).map(|entries| (Kind::Folder, root, entries))
            }
            Err(_) if text.contains(WILDCARDS) => self.glob(&text).map(|(root, entries)| (Kind::Glob, root, entries)),
            Err(cause) if text != "-" => Err(cause),
            _ => {
                let (root, name) = text.split_at(text.rfind('/').map_or(0, |slash| slash + 1));
                Ok((Kind::File, root.into(), vec![Entry { name: name.into(), path: written.into(), is_folder: false }]))
            }
        };
        match found {
            Ok((Kind::Glob, _, entries)) if entries.is_empty() => Err(format!("no file matches {written}")),
            Ok((kind, root, entries)) => Ok(Source { text: written.into(), kind, root, entries }),
            Err(cause) => Err(format!("cannot read {written}: {cause}")),
        }
    }

    /// The files in a folder, at any depth. Hidden ones belong to a folder that is given by its name, as a data set's
    /// do; in `.` they are more likely to be the user's settings and secrets.
    pub fn files_in(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        self.refuse_results(folder, |_| true)?;
        let mut entries = self.list(&Reach { root: folder.into(), depth: usize::MAX, enters_hidden_folders: false })?;
        let is_named = !std::env::current_dir()?.starts_with(fs::canonicalize(folder)?);
        entries.retain(|entry| !entry.is_folder && (is_named || !entry.is_hidden()));
        Ok(entries)
    }

    fn glob(&mut self, text: &str) -> io::Result<(String, Vec<Entry>)> {
        // A folder that exists is part of the root, even with a bracket in its name.
        let is_fixed = |folder: &&str| !folder.contains(WILDCARDS) || Path::new(folder).is_dir();
        let folders = text.match_indices('/').map(|(slash, _)| &text[..=slash]);
        let root = folders.rev().find(is_fixed).unwrap_or_default();
        let wild = text[root.len()..].trim_end_matches('/');
        let pattern = Pattern::new(wild).map_err(io::Error::other)?;
        let is_match = |name: &str| pattern.matches_with(name, AS_IN_A_SHELL);

        let reach = Reach {
            root: Path::new(if root.is_empty() { "." } else { root }).into(),
            depth: if wild.contains("**") { usize::MAX } else { wild.split('/').count() },
            enters_hidden_folders: wild.split('/').any(|part| part.starts_with('.')),
        };
        self.refuse_results(&reach.root, is_match)?;
        let listing = match self.last.take().filter(|(last, _)| *last == reach) {
            Some((_, listing)) => listing,
            None => self.list(&reach)?,
        };
        let listing = &self.last.insert((reach, listing)).1;
        let start = &wild[..wild.find(WILDCARDS).unwrap_or(wild.len())];
        let candidates = listing[listing.partition_point(|entry| *entry.name < *start)..].iter();
        let matches =
            candidates.take_while(|entry| entry.name.starts_with(start)).filter(|entry| is_match(&entry.name));
        Ok((root.into(), matches.filter(|entry| entry.is_folder || !text.ends_with('/')).cloned().collect()))
    }

    /// A sweep that read its own results would find more of them each time.
    fn refuse_results(&self, root: &Path, is_wanted: impl Fn(&str) -> bool) -> io::Result<()> {
        if self.results == Some(fs::canonicalize(root)?) && TYPICAL_FILES.into_iter().any(is_wanted) {
            return Err(io::Error::other("this sweep's results go there; name another folder for them with --output"));
        }
        Ok(())
    }

    fn list(&self, reach: &Reach) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        self.walk(reach, &reach.root, "", &mut vec![fs::canonicalize(&reach.root)?], &mut entries)?;
        entries.sort_by(|a, b| (&a.name, &a.path).cmp(&(&b.name, &b.path)));
        Ok(entries)
    }

    /// `above` has the canonical path of each folder from the root down to this one.
    fn walk(
        &self,
        reach: &Reach,
        folder: &Path,
        prefix: &str,
        above: &mut Vec<PathBuf>,
        entries: &mut Vec<Entry>,
    ) -> io::Result<()> {
        let in_folder = |cause: io::Error| io::Error::new(cause.kind(), format!("{}: {cause}", folder.display()));
        for found in fs::read_dir(folder).map_err(in_folder)? {
            let found = found.map_err(in_folder)?;
            let (path, kind) = (found.path(), found.file_type()?);
            let name = format!("{prefix}{}", found.file_name().to_string_lossy());
            // A link that leads nowhere counts as a file, so that reading it says what is wrong.
            let kind = if kind.is_symlink() { fs::metadata(&path).map_or(kind, |it| it.file_type()) } else { kind };
            let entry = Entry { name, path, is_folder: kind.is_dir() };
            if !entry.is_folder {
                let is_litter = LITTER.iter().any(|litter| found.file_name().eq_ignore_ascii_case(litter));
                entries.extend(((kind.is_file() || kind.is_symlink()) && !is_litter).then_some(entry));
                continue;
            }
            let real = fs::canonicalize(&entry.path)?;
            let leads_up = above.iter().any(|folder| folder.starts_with(&real));
            if leads_up || self.results.as_ref() == Some(&real) {
                continue;
            }
            if above.len() < reach.depth && (reach.enters_hidden_folders || !entry.is_hidden()) {
                above.push(real);
                self.walk(reach, &entry.path, &format!("{}/", entry.name), above, entries)?;
                above.pop();
            }
            entries.push(entry);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(kind: Kind, root: &str) -> Source {
        let entries = vec![Entry { name: "genome.fa".into(), path: PathBuf::new(), is_folder: false }];
        Source { text: String::new(), kind, root: root.into(), entries }
    }

    #[test]
    fn a_path_is_kept_as_far_as_it_lies_inside_the_working_directory() {
        for (root, place, is_moved) in [
            ("", "", false),
            ("./data/ref/", "data/ref/", false),
            ("/data/ref/", "data/ref/", true),
            ("../../ref/", "ref/", true),
            ("data/./ref/", "ref/", true),
            ("data/./", "", true),
        ] {
            let source = source(Kind::Folder, root);
            assert_eq!((&*source.place(), source.is_moved()), (place, is_moved), "{root}");
        }
    }

    #[test]
    fn only_paths_to_a_moved_file_are_changed() {
        let moved = |kind, root, path| source(kind, root).moved(path);
        assert_eq!(moved(Kind::File, "../ref/", "../ref/genome.fa").unwrap(), "ref/genome.fa");
        assert_eq!(moved(Kind::Glob, "/ref/", "/ref/genome").unwrap(), "ref/genome");
        assert_eq!(moved(Kind::Folder, "/ref/", "/ref").unwrap(), "ref");
        assert_eq!(moved(Kind::Folder, "../", "..").unwrap(), ".");
        assert_eq!(moved(Kind::File, "/tmp/", "/tmp/scratch"), None);
        assert_eq!(moved(Kind::Folder, "/ref/", "/reference"), None);
        assert_eq!(
            [moved(Kind::File, "/", "/g"), moved(Kind::File, "/", "/"), moved(Kind::File, "/", "")],
            [None, None, None]
        );
    }
}
