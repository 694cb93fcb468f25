//! A kernel's directories. Paths are followed name by name, with the errors that Linux gives.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::rc::Rc;

use foldhash::HashMap;
use language::value::Data;

use super::file::{File, Space};
use super::guest::{Errno, Outcome};
use crate::account::Stop;

const MAX_PATH_BYTES: usize = 4096;
const MAX_NAME_BYTES: usize = 255;
const TMP: &str = "tmp";

#[derive(Clone)]
pub(super) enum Node {
    File(Rc<File>),
    /// Its inode number.
    Directory(u64),
}

struct Directory {
    parent: u64,
    entries: BTreeMap<String, Node>,
}

/// Where a path leads, whether or not anything is there.
pub(super) struct Place {
    directory: u64,
    /// May be `.` or `..`.
    name: String,
    /// Whether the path ends with a slash.
    pub must_be_directory: bool,
}

impl Place {
    fn is_dots(&self) -> bool {
        matches!(&*self.name, "." | "..")
    }
}

pub(super) struct Tree {
    space: Rc<Space>,
    directories: HashMap<u64, Directory>,
    pub root: u64,
    /// An empty directory that stands for `/tmp` while the root has nothing of that name, and takes the name when
    /// something is put in it. The working directory is the root, and a tool may want a `tmp` of its own there.
    spare_tmp: u64,
    /// The path of each file that was given, by inode number.
    given: HashMap<u64, String>,
    /// How many more files and directories there may be, and the limit that this comes from.
    room: usize,
    limit: usize,
}

impl Tree {
    pub fn new(space: &Rc<Space>, limit: usize) -> Self {
        let (root, (directories, given)) = (space.new_inode(), Default::default());
        let mut tree = Tree { space: space.clone(), directories, root, spare_tmp: 0, given, room: limit, limit };
        tree.directories.insert(root, Directory { parent: root, entries: BTreeMap::new() });
        tree.spare_tmp = tree.new_directory(root);
        tree
    }

    fn new_directory(&mut self, parent: u64) -> u64 {
        let inode = self.space.new_inode();
        self.directories.insert(inode, Directory { parent, entries: BTreeMap::new() });
        inode
    }

    /// A directory that has been removed may still be open.
    fn directory(&self, inode: u64) -> Result<&Directory, Errno> {
        self.directories.get(&inode).ok_or(Errno::NotFound)
    }

    fn entries_mut(&mut self, inode: u64) -> &mut BTreeMap<String, Node> {
        &mut self.directories.get_mut(&inode).expect("the directory was just looked at").entries
    }

    /// Adds a file with the directories that lead to it.
    pub fn give(&mut self, name: &str, contents: Data) -> Result<(), &'static str> {
        const OUTSIDE: &str = "its name must be a path inside the scratch directory";
        const IN_THE_WAY: &str = "another file has that name, or is in its way";
        if name.len() > MAX_PATH_BYTES {
            return Err("its name is too long");
        }
        let mut parts = Vec::new();
        for part in name.split('/').filter(|part| !matches!(*part, "" | ".")) {
            if part == ".." { _ = parts.pop().ok_or(OUTSIDE)? } else { parts.push(part) }
        }
        let (last, leading) = parts.split_last().filter(|_| !name.starts_with('/')).ok_or(OUTSIDE)?;
        let mut at = self.root;
        for part in leading {
            at = match self.entries_mut(at).get(*part) {
                Some(Node::Directory(inner)) => *inner,
                Some(Node::File(_)) => return Err(IN_THE_WAY),
                None => {
                    let inner = self.new_directory(at);
                    self.entries_mut(at).insert((*part).into(), Node::Directory(inner));
                    inner
                }
            };
        }
        let file = File::given(&self.space, contents);
        self.given.insert(file.inode, parts.join("/"));
        self.entries_mut(at).insert((*last).into(), Node::File(file)).map_or(Ok(()), |_| Err(IN_THE_WAY))
    }

    /// Follows all but the last name of `path` from the directory `from`.
    pub fn place(&self, from: u64, path: &str) -> Result<Place, Errno> {
        if path.len() > MAX_PATH_BYTES {
            return Err(Errno::NameTooLong);
        }
        if path.is_empty() || path.contains('\0') {
            return Err(Errno::NotFound);
        }
        let mut directory = if path.starts_with('/') { self.root } else { from };
        let mut names = path.split('/').filter(|name| !name.is_empty());
        let name = names.next_back().unwrap_or(".").into();
        for name in names {
            let Node::Directory(inner) = self.look_up(directory, name)? else { return Err(Errno::NotDirectory) };
            directory = inner;
        }
        Ok(Place { directory, name, must_be_directory: path.ends_with('/') })
    }

    fn look_up(&self, inode: u64, name: &str) -> Result<Node, Errno> {
        let directory = self.directory(inode)?;
        match (directory.entries.get(name), name) {
            (Some(node), _) => Ok(node.clone()),
            (_, ".") => Ok(Node::Directory(inode)),
            (_, "..") => Ok(Node::Directory(directory.parent)),
            (_, TMP) if inode == self.root => Ok(Node::Directory(self.spare_tmp)),
            _ => Err(Errno::NotFound),
        }
    }

    pub fn get(&self, place: &Place) -> Result<Node, Errno> {
        match self.look_up(place.directory, &place.name)? {
            Node::File(_) if place.must_be_directory => Err(Errno::NotDirectory),
            node => Ok(node),
        }
    }

    /// What is in the way of a new file or directory at `place`, which the spare `/tmp` is not.
    pub fn occupant(&self, place: &Place) -> Result<Node, Errno> {
        match self.get(place)? {
            Node::Directory(inode) if inode == self.spare_tmp && !place.is_dots() => Err(Errno::NotFound),
            node => Ok(node),
        }
    }

    /// The names in a directory after `name`, in order. With no `name`, `.` and `..` come first.
    pub fn entries<'a>(&'a self, inode: u64, name: &str) -> impl Iterator<Item = (&'a str, Node)> + use<'a> {
        let directory = self.directories.get(&inode);
        let (seen, after) = match name {
            "" => (0, ""),
            "." => (1, ""),
            _ => (2, if name == ".." { "" } else { name }),
        };
        let dots = directory.map(|directory| [(".", inode), ("..", directory.parent)]).into_iter().flatten();
        let own =
            directory.map(|directory| directory.entries.range::<str, _>((Bound::Excluded(after), Bound::Unbounded)));
        let own = own.into_iter().flatten().map(|(name, node)| (&**name, node.clone()));
        dots.skip(seen).map(|(name, inode)| (name, Node::Directory(inode))).chain(own)
    }

    /// Checks that a name can be added at `place`, and puts the spare `/tmp` in the tree if that is where it is.
    fn prepare(&mut self, place: &Place) -> Result<(), Errno> {
        self.directory(place.directory)?;
        if place.name.len() > MAX_NAME_BYTES {
            return Err(Errno::NameTooLong);
        }
        if place.directory == self.spare_tmp {
            let (root, tmp) = (self.root, Node::Directory(self.spare_tmp));
            if self.entries_mut(root).contains_key(TMP) {
                return Err(Errno::NotFound);
            }
            self.entries_mut(root).insert(TMP.into(), tmp);
            self.spare_tmp = self.new_directory(root);
        }
        Ok(())
    }

    /// Makes a directory, unless a `file` is given.
    pub fn create(&mut self, place: Place, file: Option<Rc<File>>) -> Outcome {
        if self.occupant(&place).err() != Some(Errno::NotFound) {
            return Err(Errno::Exists.into());
        }
        self.prepare(&place)?;
        self.room = self.room.checked_sub(1).ok_or_else(|| Stop::Limit(format!("{} files", self.limit)))?;
        let node = file.map_or_else(|| Node::Directory(self.new_directory(place.directory)), Node::File);
        self.entries_mut(place.directory).insert(place.name, node);
        Ok(())
    }

    pub fn remove(&mut self, place: &Place, is_directory: bool) -> Result<(), Errno> {
        match (self.occupant(place)?, is_directory) {
            (Node::File(_), true) => return Err(Errno::NotDirectory),
            (Node::Directory(_), false) => return Err(Errno::IsDirectory),
            (Node::Directory(_), true) if place.is_dots() => return Err(Errno::Invalid),
            (Node::Directory(inode), true) if !self.directory(inode)?.entries.is_empty() => {
                return Err(Errno::NotEmpty);
            }
            (Node::Directory(inode), true) => _ = self.directories.remove(&inode),
            (Node::File(_), false) => {}
        }
        self.entries_mut(place.directory).remove(&place.name);
        self.room += 1;
        Ok(())
    }

    /// Gives how many directories it looked at.
    pub fn rename(&mut self, from: &Place, to: Place) -> Result<usize, Errno> {
        let node = self.occupant(from)?;
        if from.is_dots() || to.is_dots() {
            return Err(Errno::Invalid);
        }
        if (from.directory, &from.name) == (to.directory, &to.name) {
            return Ok(0);
        }
        let (mut above, mut depth) = (to.directory, 0);
        match node {
            Node::File(_) if to.must_be_directory => return Err(Errno::NotDirectory),
            Node::File(_) => {}
            Node::Directory(moved) => {
                while above != self.root {
                    if above == moved {
                        return Err(Errno::Invalid);
                    }
                    (above, depth) = (self.directory(above)?.parent, depth + 1);
                }
            }
        }
        self.prepare(&to)?;
        match self.remove(&to, matches!(node, Node::Directory(_))) {
            Ok(()) | Err(Errno::NotFound) => {}
            Err(errno) => return Err(errno),
        }
        if let Node::Directory(moved) = node {
            self.directories.entry(moved).and_modify(|moved| moved.parent = to.directory);
        }
        self.entries_mut(from.directory).remove(&from.name);
        self.entries_mut(to.directory).insert(to.name, node);
        Ok(depth)
    }

    /// The files that were made, changed or moved, in order of their paths.
    pub fn written(&self) -> Result<Vec<(String, Rc<File>)>, Stop> {
        let (mut written, mut pending) = (Vec::new(), vec![(String::new(), self.root)]);
        while let Some((prefix, directory)) = pending.pop() {
            for (name, node) in self.entries(directory, "..") {
                let path = prefix.clone() + name;
                match node {
                    _ if path.len() > MAX_PATH_BYTES => {
                        return Err(Stop::Limit(format!("{MAX_PATH_BYTES} bytes in a path")));
                    }
                    Node::Directory(inner) => pending.push((path + "/", inner)),
                    Node::File(file) if !file.is_changed() && self.given.get(&file.inode) == Some(&path) => {}
                    Node::File(file) => written.push((path, file)),
                }
            }
        }
        written.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(written)
    }
}
