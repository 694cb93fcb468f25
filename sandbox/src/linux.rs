//! The sandbox on Linux.
//!
//! In the caller's process, a `call` takes a `session` from the `site`, which also holds the `cache` of unpacked
//! layers. A session is a `scratch` directory and a child process, which it speaks to over the `wire`. That process is
//! this same executable, running the code of `inside`.

mod advice;
mod archive;
mod cache;
mod call;
mod cpu;
mod inside;
mod pack;
mod scratch;
mod session;
mod site;
mod wire;

use std::io::{self, Read};
use std::path::Path;

use crate::size;
pub use call::{check, prepare, run};
pub use cpu::cpu_time;
pub use inside::serve_if_asked;
pub use pack::pack;
pub use site::{configure, memory_in_use, set_disk, shut_down, trim};

/// The directories of programs and libraries that a command sees.
const SYSTEM: [&str; 9] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/gnu/store"];
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin";
const WORK: &str = "/sandbox/work";
const HOME: &str = "/sandbox/home";
/// Where a layer has the submitter's copies of system libraries, for workers that lack them.
const SPARE_LIBRARIES: &str = "/.libraries";
/// The least disk that a file or directory takes.
const BLOCK: u64 = 4096;

/// Whether the sandbox needs this path for itself, so that no layer may put anything there.
fn is_reserved(path: &Path) -> bool {
    ["/proc", "/sys", "/.sandbox", WORK, HOME].iter().any(|reserved| path.starts_with(reserved))
        || ["/", "/tmp", "/dev", "/dev/shm", "/sandbox"].iter().any(|reserved| path == Path::new(reserved))
}

/// Adds what was being done to an error, which by itself names no file.
trait Doing<T> {
    fn doing(self, verb: &str, path: impl AsRef<Path>) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, verb: &str, path: impl AsRef<Path>) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("cannot {verb} {}: {error}", path.as_ref().display()))
        })
    }
}

/// Is called often during long work. It blocks to pause the work, and fails to end it.
type Poll<'a> = &'a dyn Fn() -> io::Result<()>;

/// A reader that polls before each read.
struct Polled<'a, R>(R, Poll<'a>);

impl<R: Read> Read for Polled<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1().and_then(|()| self.0.read(buffer))
    }
}
