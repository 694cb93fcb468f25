//! The root directory of a sandbox: the system read-only, the call's scratch directories, and nothing else.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};

use super::USER;
use crate::linux::wire::Setup;
use crate::linux::{Doing, HOME, SYSTEM, WORK, scratch};

/// Only the first process, which has capabilities, can enter this directory.
const OWN: &str = "/.sandbox";
/// The scratch directory, without what is mounted within it.
pub const SCRATCH: &str = "/.sandbox/scratch";
pub const LAYERS: &str = "/.sandbox/layers";
/// Where each of the scratch directory's [`scratch::FRESH`] directories appears.
const WRITABLE: [&str; 4] = [WORK, HOME, "/tmp", "/dev/shm"];
/// Any directory would do to build the new root on.
const NEW_ROOT: &str = "/tmp";

const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
/// What the system's programs read outside of [`SYSTEM`]. The rest of `/etc` tells of the owner.
const SYSTEM_DATA: &str = "/sys/devices/system/cpu /sys/devices/system/node /var/lib/texmf /var/lib/ghostscript \
    /var/cache/fontconfig /etc/alternatives /etc/ld.so.cache /etc/ld.so.conf /etc/ld.so.conf.d /etc/os-release \
    /etc/debian_version /etc/fonts /etc/R /etc/perl /etc/texmf /etc/ghostscript /etc/papersize /etc/mime.types \
    /etc/magic /etc/protocols /etc/services /etc/terminfo /etc/locale.alias /etc/matplotlibrc /etc/openmpi \
    /etc/ssl/certs /etc/ssl/openssl.cnf /etc/crypto-policies /etc/flexiblasrc /etc/flexiblasrc.d";
/// The same, for the entries of `/etc` whose names end in a version.
const VERSIONED_DATA: [&str; 4] = ["python", "java", "ImageMagick", "octave"];

/// The caller's directories that the sandbox mounts.
pub struct Sources {
    scratch: OwnedFd,
    trees: Vec<OwnedFd>,
}

impl Sources {
    pub fn open(setup: &Setup) -> io::Result<Self> {
        let trees = setup.trees.iter().map(|tree| hold(tree)).collect::<io::Result<_>>()?;
        Ok(Self { scratch: hold(&setup.scratch)?, trees })
    }
}

/// Holds a directory, so that [`held`] reaches it even after something is mounted over it.
pub fn hold(path: &Path) -> io::Result<OwnedFd> {
    rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).doing("open", path)
}

pub fn held(directory: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}/.", directory.as_raw_fd()).into()
}

pub fn mount_empty(path: &Path) -> io::Result<()> {
    mount::mount("tmpfs", path, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=755").doing("mount", path)
}

/// Makes `source` appear at `target`, where nothing is yet. A symbolic link is copied.
pub fn mirror(source: &Path, target: &Path) -> io::Result<()> {
    let kind = fs::symlink_metadata(source)?.file_type();
    if kind.is_symlink() {
        return symlink(fs::read_link(source)?, target);
    }
    if kind.is_dir() { fs::create_dir(target) } else { fs::write(target, "") }?;
    mount::mount_bind_recursive(source, target).doing("mount", target)
}

/// Makes the new root and moves into it. The owner's files are out of reach from then on.
pub fn build(sources: Sources, setup: &Setup) -> io::Result<()> {
    rustix::process::umask(Mode::from_raw_mode(0o022));
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).doing("detach", "/")?;
    mount_empty(Path::new(NEW_ROOT))?;
    let new = |path: &Path| {
        let new = Path::new(NEW_ROOT).join(path.strip_prefix("/").unwrap_or(path));
        new.parent().map_or(Ok(()), fs::create_dir_all).map(|()| new)
    };
    let at = |path: &str| new(Path::new(path));

    for path in system_paths().filter(|path| path.symlink_metadata().is_ok()) {
        mirror(&path, &new(&path)?)?;
    }
    for private in setup.private.iter().filter(|path| SYSTEM.iter().any(|system| path.starts_with(system))) {
        let private = Path::new(NEW_ROOT).join(private.strip_prefix("/").unwrap_or(private));
        if private.is_dir() {
            mount_empty(&private)?;
        }
    }
    fs::DirBuilder::new().mode(0o000).create(at(OWN)?)?;
    mirror(&held(&sources.scratch), &at(SCRATCH)?)?;
    for (name, path) in scratch::FRESH.iter().zip(WRITABLE) {
        mirror(&held(&sources.scratch).join(name), &at(path)?)?;
    }
    for (index, tree) in sources.trees.iter().enumerate() {
        mirror(&held(tree), &at(&format!("{LAYERS}/{index}"))?)?;
    }
    for (path, text) in [
        ("/etc/passwd", &*format!("brownian:x:{USER}:{USER}::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")),
        ("/etc/group", &format!("brownian:x:{USER}:\nnogroup:x:65534:\n")),
        ("/etc/hosts", "127.0.0.1 localhost sandbox\n::1 localhost\n"),
        ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n"),
        ("/etc/timezone", "Etc/UTC\n"),
    ] {
        fs::write(at(path)?, text)?;
    }
    for (path, target) in [
        ("/dev/fd", "/proc/self/fd"),
        ("/dev/stdin", "/proc/self/fd/0"),
        ("/dev/stdout", "/proc/self/fd/1"),
        ("/dev/stderr", "/proc/self/fd/2"),
        ("/dev/ptmx", "pts/ptmx"),
        ("/etc/localtime", "/usr/share/zoneinfo/Etc/UTC"),
        ("/var/tmp", "/tmp"),
    ] {
        symlink(target, at(path)?)?;
    }
    for (kind, path, options) in [("proc", "/proc", c"hidepid=2"), ("devpts", "/dev/pts", c"ptmxmode=666,max=16")] {
        fs::create_dir(at(path)?)?;
        mount::mount(kind, at(path)?, kind, MountFlags::NOSUID | MountFlags::NOEXEC, options).doing("mount", path)?;
    }
    // The list of the owner's keys is in no namespace.
    if Path::new("/proc/keys").exists() {
        mount::mount_bind("/dev/null", at("/proc/keys")?).doing("hide", "/proc/keys")?;
    }

    drop(sources);
    std::env::set_current_dir(NEW_ROOT)?;
    rustix::process::pivot_root(".", ".").doing("enter", "the new root")?;
    mount::unmount(".", UnmountFlags::DETACH).doing("detach", "the old root")?;
    std::env::set_current_dir(WORK)
}

fn system_paths() -> impl Iterator<Item = PathBuf> {
    let is_versioned = |entry: &fs::DirEntry| {
        VERSIONED_DATA.iter().any(|start| entry.file_name().to_string_lossy().starts_with(start))
    };
    let versioned = fs::read_dir("/etc").into_iter().flatten().flatten().filter(is_versioned).map(|entry| entry.path());
    SYSTEM.into_iter().chain(DEVICES).chain(SYSTEM_DATA.split_whitespace()).map(PathBuf::from).chain(versioned)
}

/// Makes every mount read-only, but for the scratch directories and, unless `is_final`, the root.
pub fn protect(is_final: bool) -> io::Result<()> {
    for line in fs::read("/proc/self/mountinfo")?.split(|&byte| byte == b'\n') {
        let mut fields = line.split(|&byte| byte == b' ').skip(4);
        let (Some(path), Some(options)) = (fields.next().map(unescape), fields.next()) else { continue };
        let has = |option: &str| options.split(|&byte| byte == b',').any(|given| given == option.as_bytes());
        if has("ro")
            || WRITABLE.iter().any(|writable| path == Path::new(writable))
            || (!is_final && path == Path::new("/"))
        {
            continue;
        }
        // The kernel refuses to lift a restriction that came with the mount.
        let mut flags = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID;
        flags.set(MountFlags::NODEV, has("nodev"));
        flags.set(MountFlags::NOEXEC, has("noexec"));
        match mount::mount_remount(&path, flags, "") {
            // A mount that lies beneath another, or in a closed directory, is out of a command's reach too.
            Ok(()) | Err(Errno::NOENT | Errno::ACCESS | Errno::INVAL) => {}
            Err(error) => return Err(error).doing("protect", path),
        }
    }
    Ok(())
}

/// The kernel lists a space, a tab, a line's end or a backslash as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.push(digits.iter().fold(0, |byte, digit| (byte << 3) | (digit & 7)));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}
