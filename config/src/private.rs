//! Files and directories that only their owner can read, and the key kept in one.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use crate::Error;

/// Makes `dir`, and closes it to other users if it is new. One that exists may be the user's home, so it is left alone.
pub fn create_dir(dir: &Path) -> Result<(), Error> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    let new: Vec<_> = dir.ancestors().take_while(|dir| !dir.as_os_str().is_empty() && !dir.exists()).collect();
    builder.recursive(true).create(dir).and_then(|()| new.into_iter().try_for_each(sync_name)).map_err(Error::at(dir))
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes the name of `path` survive a power failure. Windows cannot sync a directory: there, the next flush of a file
/// does that.
fn sync_name(path: &Path) -> io::Result<()> {
    if cfg!(windows) { Ok(()) } else { fs::File::open(parent(path))?.sync_all() }
}

/// Moves a file or a directory, for good even if the power fails.
pub fn rename(from: &Path, to: &Path) -> Result<(), Error> {
    fs::rename(from, to).and_then(|()| sync_name(to)).and_then(|()| sync_name(from)).map_err(Error::at(to))
}

/// Takes away any access that other users have to `path`.
#[cfg(unix)]
pub fn restrict(path: &Path) -> Result<(), Error> {
    use std::os::unix::fs::PermissionsExt;
    let mode = fs::metadata(path).map_err(Error::at(path))?.permissions().mode();
    if mode & 0o077 != 0 {
        fs::set_permissions(path, fs::Permissions::from_mode(mode & 0o700)).map_err(Error::at(path))?;
    }
    Ok(())
}

/// Windows gives a file the access of its folder, and a user's own folders are closed to others.
#[cfg(not(unix))]
pub fn restrict(_: &Path) -> Result<(), Error> {
    Ok(())
}

/// Replaces `path` whole or not at all, even if the power fails.
pub fn write(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let write = || {
        // Temporary files are made with mode 0600.
        let mut file = tempfile::NamedTempFile::new_in(parent(path))?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        let file = file.persist(path)?;
        if cfg!(windows) { file.sync_all() } else { sync_name(path) }
    };
    write().map_err(Error::at(path))
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => bytes.map(Some).map_err(Error::at(path)),
    }
}

pub fn random_key() -> Result<[u8; 32], Error> {
    let mut key = [0; 32];
    getrandom::fill(&mut key).map_err(Error::Random)?;
    Ok(key)
}

/// The secret key in `path`, which is made on first use.
pub fn key(path: &Path) -> Result<[u8; 32], Error> {
    let Some(bytes) = read(path)? else {
        let key = random_key()?;
        return write(path, &key).map(|()| key);
    };
    restrict(path)?;
    let problem = "this key is damaged; restore it from a backup, or delete it and join the grid again".into();
    bytes.try_into().map_err(|_| Error::Invalid { path: path.to_owned(), problem })
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_key_is_made_once_kept_private_and_never_replaced() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("node.key");
        let mode = || fs::metadata(&path).unwrap().permissions().mode() & 0o777;
        let first = key(&path).unwrap();
        assert_eq!(mode(), 0o600);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
        assert_eq!(key(&path).unwrap(), first);
        assert_eq!(mode(), 0o600);
        fs::write(&path, b"short").unwrap();
        assert!(key(&path).unwrap_err().to_string().contains("damaged"));
        assert_eq!(fs::read(&path).unwrap(), b"short");
    }
}
