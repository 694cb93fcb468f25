//! Writes files whose names a job chose, and never outside one directory or over a file unasked.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use language::value::Data;
use model::BlobHash;

use super::problem::{Problem, Result};

/// Names that open a device on Windows, whatever their directory and extension.
const DEVICES: [&str; 6] = ["con", "prn", "aux", "nul", "conin$", "conout$"];

/// The longest name of one file or directory that common file systems take.
pub const MAX_NAME_BYTES: usize = 255;

/// A relative path that stays inside its directory on every platform.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(String);

impl Name {
    pub fn new(name: &str) -> Result<Self, String> {
        let parts: Vec<_> = name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        let fault = if name.starts_with('/') || parts.contains(&"..") {
            "it leads out of the folder"
        } else if parts.is_empty() {
            "it is empty"
        } else if name.contains(|c: char| c.is_control() || c == '\\') {
            "it has a backslash or a control character"
        } else if cfg!(windows) && parts.iter().any(|part| is_special_on_windows(part)) {
            "Windows gives it a special meaning"
        } else {
            return Ok(Self(parts.join("/")));
        };
        Err(format!("{name:?} cannot be a file's name: {fault}"))
    }

    /// The name itself or, where some platform could not take it, one like it with `%XX` for the offending bytes.
    pub fn escaped(name: &str) -> Self {
        let escape = |part: &str| {
            if part.len() <= MAX_NAME_BYTES && Self::new(part).is_ok() {
                return part.to_owned();
            }
            let keeps_dots = part != ".." && !(cfg!(windows) && is_special_on_windows(part));
            let is_plain =
                |byte: u8| byte.is_ascii_alphanumeric() || b"-_ ".contains(&byte) || byte == b'.' && keeps_dots;
            let spell = |byte: u8| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") };
            let mut escaped: String = part.bytes().map(spell).collect();
            if escaped.len() > MAX_NAME_BYTES || Self::new(&escaped).is_err() {
                escaped.truncate(MAX_NAME_BYTES - 17);
                escaped += &format!("~{:.16}", BlobHash::of(part.as_bytes()));
            }
            escaped
        };
        let parts: Vec<_> = name.split('/').filter(|part| !matches!(*part, "" | ".")).map(escape).collect();
        Self(if parts.is_empty() { "%".into() } else { parts.join("/") })
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn is_special_on_windows(part: &str) -> bool {
    let stem = part.split('.').next().unwrap_or(part).trim_end().to_lowercase();
    let port = stem.strip_prefix("com").or(stem.strip_prefix("lpt"));
    part.contains(':')
        || part.ends_with(['.', ' '])
        || DEVICES.contains(&&*stem)
        || port.is_some_and(|number| number.chars().count() == 1 && number.starts_with(char::is_numeric))
}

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
        let mut wanted = HashMap::new();
        let mut missing = Vec::new();
        for (name, contents) in files {
            match wanted.insert(name.as_str(), contents.id()) {
                Some(twin) if twin == contents.id() => continue,
                Some(_) => return Err(Problem::wrong(format!("the result has two different files named {}", name.0))),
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
        move |cause| Problem::file("write", &self.root.join(&name.0))(cause)
    }

    /// The file's path, if each directory on the way is a real one or is absent.
    pub fn reach(&self, name: &Name, make_directories: bool) -> io::Result<PathBuf> {
        for (end, _) in name.0.match_indices('/') {
            let directory = self.root.join(&name.0[..end]);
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
        Ok(self.root.join(&name.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_inside_the_folder() {
        for name in ["../x", "a/../../x", "/etc/x", "", ".", "./", "..\\x", "a\0b", "a\nb"] {
            assert!(Name::new(name).is_err(), "{name:?}");
        }
        assert_eq!(Name::new("./a//b..c").unwrap().as_str(), "a/b..c");
    }

    #[test]
    fn any_name_can_be_escaped() {
        assert_eq!(Name::escaped("é/a\\b\n.txt").as_str(), "é/a%5Cb%0A.txt");
        assert_eq!(Name::escaped("/../x").as_str(), "%2E%2E/x");
        let [one, other] = ["1", "2"].map(|end| Name::escaped(&("é".repeat(200) + end)));
        assert!(one != other && one.as_str().len() == MAX_NAME_BYTES);
    }

    #[test]
    fn drives_streams_and_devices_are_special_on_windows() {
        assert!(["C:", "a:b", "NUL", "con.txt", "COM1.csv", ".. ", "a."].into_iter().all(is_special_on_windows));
        assert!(!["console.txt", "com.txt", "coma", "com10"].into_iter().any(is_special_on_windows));
    }
}
