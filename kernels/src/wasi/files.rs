//! The scratch directory.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use language::Value;

use super::guest::{Errno, Outcome};
use crate::Limits;
use crate::sandbox::Stop;

const MAX_PATH_BYTES: usize = 1024;

/// What the files that a kernel wrote take up together.
struct Space {
    limit: usize,
    used: Cell<usize>,
    files_made: Cell<u64>,
}

pub(super) struct File {
    space: Rc<Space>,
    /// Tells files apart.
    pub inode: u64,
    /// What it held when it was given: a String or Bytes.
    given: Value,
    /// What it holds once it has been changed.
    written: RefCell<Option<Vec<u8>>>,
}

impl File {
    fn given(&self) -> &[u8] {
        match &self.given {
            Value::String(text) => text.as_bytes(),
            Value::Bytes(bytes) => bytes,
            _ => &[],
        }
    }

    pub fn len(&self) -> usize {
        self.written.borrow().as_ref().map_or(self.given().len(), Vec::len)
    }

    /// Fills `buffer` as far as the file goes, and gives that count.
    pub fn read(&self, position: u64, buffer: &mut [u8]) -> usize {
        let written = self.written.borrow();
        let rest = written
            .as_deref()
            .unwrap_or(self.given())
            .get(position.try_into().unwrap_or(usize::MAX)..)
            .unwrap_or_default();
        let count = rest.len().min(buffer.len());
        buffer[..count].copy_from_slice(&rest[..count]);
        count
    }

    /// Gives how many bytes that added.
    pub fn resize(&self, length: u64) -> Outcome<usize> {
        let Space { limit, used, .. } = &*self.space;
        let mut written = self.written.borrow_mut();
        let before = written.as_ref().map_or(0, Vec::len);
        let length = usize::try_from(length).ok().filter(|length| *length <= limit - (used.get() - before));
        let length = length.ok_or_else(|| Stop::size_limit(*limit, "written files"))?;
        let bytes = written.get_or_insert_with(|| self.given()[..length.min(self.given().len())].to_vec());
        bytes.resize(length, 0);
        if length < before {
            bytes.shrink_to_fit();
        }
        used.set(used.get() - before + length);
        Ok(length.saturating_sub(before))
    }

    /// Gives how many bytes the file grew by.
    pub fn write(&self, position: u64, bytes: &[u8]) -> Outcome<usize> {
        let grown = self.resize(position.saturating_add(bytes.len() as u64).max(self.len() as u64))?;
        if let Some(written) = &mut *self.written.borrow_mut() {
            written[position as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        Ok(grown)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        self.space.used.update(|used| used - self.written.get_mut().as_ref().map_or(0, Vec::len));
    }
}

#[derive(Clone)]
pub(super) enum Node {
    File(Rc<File>),
    Directory,
}

/// Files and directories by their paths, which have `/` between their parts. The root's is empty.
pub(super) struct Scratch {
    /// By the path of the directory, and then by name.
    nodes: BTreeMap<(String, String), Node>,
    most_nodes: usize,
    files_limit: usize,
    space: Rc<Space>,
}

fn key(path: &str) -> (String, String) {
    let (directory, name) = path.rsplit_once('/').unwrap_or(("", path));
    (directory.into(), name.into())
}

fn joined(directory: &str, name: &str) -> String {
    if directory.is_empty() { name.into() } else { format!("{directory}/{name}") }
}

/// The path that `relative` leads to from `directory`.
pub(super) fn resolve(directory: &str, relative: &str) -> Result<String, Errno> {
    if directory.len() + relative.len() > MAX_PATH_BYTES {
        return Err(Errno::NameTooLong);
    }
    if relative.starts_with('/') {
        return Err(Errno::OutsideDirectory);
    }
    let mut parts = Vec::new();
    for part in directory.split('/').chain(relative.split('/')) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop().ok_or(Errno::OutsideDirectory)?,
            _ => parts.push(part),
        }
    }
    Ok(parts.join("/"))
}

impl Scratch {
    pub fn new(limits: Limits) -> Self {
        let space = Rc::new(Space { limit: limits.file_bytes, used: 0.into(), files_made: 0.into() });
        Scratch { nodes: BTreeMap::new(), most_nodes: limits.files, files_limit: limits.files, space }
    }

    pub fn used_bytes(&self) -> usize {
        self.space.used.get()
    }

    /// A file that is in no directory.
    pub fn stream(&self, given: Value) -> Rc<File> {
        self.space.files_made.update(|count| count + 1);
        Rc::new(File { space: self.space.clone(), inode: self.space.files_made.get(), given, written: None.into() })
    }

    /// Adds a file with the directories that lead to it.
    pub fn give(&mut self, name: &str, contents: Value) -> Result<(), &'static str> {
        let path = match resolve("", name) {
            Ok(path) if !path.is_empty() => path,
            Err(Errno::NameTooLong) => return Err("its name is too long"),
            _ => return Err("its name must be a path inside the scratch directory"),
        };
        let before = self.nodes.len();
        let is_blocked = path
            .match_indices('/')
            .any(|(end, _)| matches!(self.nodes.entry(key(&path[..end])).or_insert(Node::Directory), Node::File(_)));
        if is_blocked || self.nodes.insert(key(&path), Node::File(self.stream(contents))).is_some() {
            return Err("another file has that name, or is in its way");
        }
        self.most_nodes += self.nodes.len() - before;
        Ok(())
    }

    pub fn get(&self, path: &str) -> Result<Node, Errno> {
        if path.is_empty() { Ok(Node::Directory) } else { self.nodes.get(&key(path)).cloned().ok_or(Errno::NotFound) }
    }

    /// The names in `directory` after `name`, in order.
    pub fn entries<'a>(
        &'a self,
        directory: &'a str,
        after: &str,
    ) -> impl Iterator<Item = (&'a str, &'a Node)> + use<'a> {
        let later =
            self.nodes.range((std::ops::Bound::Excluded((directory.into(), after.into())), std::ops::Bound::Unbounded));
        later.take_while(move |((parent, _), _)| parent == directory).map(|((_, name), node)| (&**name, node))
    }

    fn check_parent(&self, path: &str) -> Result<(), Errno> {
        if let Node::File(_) = self.get(&key(path).0)? { Err(Errno::NotDirectory) } else { Ok(()) }
    }

    pub fn create(&mut self, path: &str, node: Node) -> Outcome {
        if self.get(path).is_ok() {
            return Err(Errno::Exists.into());
        }
        self.check_parent(path)?;
        if self.nodes.len() >= self.most_nodes {
            return Err(Stop::Limit(format!("{} files", self.files_limit)).into());
        }
        self.nodes.insert(key(path), node);
        Ok(())
    }

    pub fn remove(&mut self, path: &str, is_directory: bool) -> Result<(), Errno> {
        match (self.get(path)?, is_directory) {
            (Node::File(_), true) => Err(Errno::NotDirectory),
            (Node::Directory, false) => Err(Errno::IsDirectory),
            (Node::Directory, true) if self.entries(path, "").next().is_some() => Err(Errno::NotEmpty),
            _ => self.nodes.remove(&key(path)).map(drop).ok_or(Errno::Invalid),
        }
    }

    /// Gives how many bytes of paths and contents that moved. A file under a new name counts as written.
    pub fn rename(&mut self, from: &str, to: &str) -> Outcome<usize> {
        let node = self.get(from)?;
        if from == to {
            return Ok(0);
        }
        if from.is_empty() || to.starts_with(&format!("{from}/")) {
            return Err(Errno::Invalid.into());
        }
        self.check_parent(to)?;
        match self.remove(to, matches!(node, Node::Directory)) {
            Ok(()) | Err(Errno::NotFound) => {}
            Err(errno) => return Err(errno.into()),
        }
        let (mut pending, mut moved) = (vec![(from.to_owned(), to.to_owned())], 0);
        while let Some((from, to)) = pending.pop() {
            if to.len() > MAX_PATH_BYTES {
                return Err(Stop::Limit(format!("{MAX_PATH_BYTES} bytes in a path")).into());
            }
            pending.extend(self.entries(&from, "").map(|(name, _)| (joined(&from, name), joined(&to, name))));
            let node = self.nodes.remove(&key(&from)).ok_or(Errno::NotFound)?;
            moved += MAX_PATH_BYTES + if let Node::File(file) = &node { file.resize(file.len() as u64)? } else { 0 };
            self.nodes.insert(key(&to), node);
        }
        Ok(moved)
    }

    /// The files that were made or changed, in order of their paths.
    pub fn into_written(self) -> Vec<(String, Vec<u8>)> {
        let written = |((directory, name), node): ((String, String), Node)| match node {
            Node::File(file) => Some((joined(&directory, &name), file.written.take()?)),
            Node::Directory => None,
        };
        let mut files: Vec<_> = self.nodes.into_iter().filter_map(written).collect();
        files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        files
    }
}
