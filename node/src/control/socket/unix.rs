//! The control channel as a Unix socket in the data directory.

use std::fs;
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
pub use std::os::unix::net::{UnixListener as Listener, UnixStream as Stream};
use std::path::Path;

/// The socket has a private directory of its own, so it is never open to others, even for an instant.
const DIR: &str = "control";
const NAME: &str = "socket";

/// The caller must hold the data directory's lock, because a socket that is there already is taken to be stale.
pub fn listen(data_dir: &Path) -> io::Result<Listener> {
    let dir = data_dir.join(DIR);
    config::private::create_dir(&dir).and_then(|()| config::private::restrict(&dir)).map_err(io::Error::other)?;
    remove(data_dir);
    let listener = by_short_path(&dir, |path| Listener::bind(path))?;
    fs::set_permissions(dir.join(NAME), fs::Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub fn connect(data_dir: &Path) -> io::Result<Stream> {
    by_short_path(&data_dir.join(DIR), |path| Stream::connect(path))
}

pub fn remove(data_dir: &Path) {
    // If one stays behind, binding says so.
    drop(fs::remove_file(data_dir.join(DIR).join(NAME)));
}

/// Reaches a socket whose path is too long for a socket address through a link that lasts just for the call.
fn by_short_path<T>(dir: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    /// The least room for a path in a socket address, among the BSDs and Linux.
    const MAX_PATH_BYTES: usize = 103;
    let path = dir.join(NAME);
    if path.as_os_str().len() <= MAX_PATH_BYTES {
        return open(&path);
    }
    // Not the user's temporary directory, whose path may be long too.
    let shortcut = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir_in("/tmp")?;
    let link = shortcut.path().join(DIR);
    symlink(std::path::absolute(dir)?, &link)?;
    open(&link.join(NAME))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_socket_is_private_however_long_its_path() {
        let root = tempfile::tempdir().unwrap();
        for data_dir in [root.path().join("short"), root.path().join("long".repeat(50))] {
            drop(listen(&data_dir).unwrap());
            assert_eq!(connect(&data_dir).unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
            let listener = listen(&data_dir).unwrap();
            let _client = connect(&data_dir).unwrap();
            listener.accept().unwrap();
            let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
            assert_eq!((mode(&data_dir.join(DIR)), mode(&data_dir.join(DIR).join(NAME))), (0o700, 0o600));
        }
    }
}
