//! Tells from its first bytes how a file runs.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{python, unfit};
use crate::Unfit;

/// Linux reads no more of a `#!` line than this.
const START_BYTES: u64 = 256;
/// The endings of scripts, with the interpreter that each would name.
const SCRIPTS: [(&str, &str); 7] = [
    ("sh", "sh"),
    ("py", "python3"),
    ("r", "Rscript"),
    ("pl", "perl"),
    ("jl", "julia"),
    ("rb", "ruby"),
    ("js", "node"),
];

pub enum Kind {
    Compiled {
        processor: &'static str,
    },
    /// The interpreter is a path, or a name to find on `PATH`.
    Script {
        interpreter: String,
    },
}

fn read_start(path: &Path) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    File::open(path)?.take(START_BYTES).read_to_end(&mut start).map(|_| start)
}

/// The processor of a 64-bit ELF program or library, among those that the sandbox runs on.
fn processor(start: &[u8]) -> Option<&'static str> {
    match (start.strip_prefix(b"\x7fELF\x02\x01")?.get(10..14))? {
        [2 | 3, 0, 62, 0] => Some("x86_64"),
        [2 | 3, 0, 183, 0] => Some("aarch64"),
        [2 | 3, 0, 243, 0] => Some("riscv64"),
        _ => None,
    }
}

pub fn processor_of(path: &Path) -> Option<&'static str> {
    processor(&read_start(path).ok()?)
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Whether a name is that of a file, and hardly that of an installed program.
pub fn is_file_name(name: &str) -> bool {
    let extension = extension(Path::new(name));
    name.is_empty() || extension == "wasm" || SCRIPTS.iter().any(|(ending, _)| *ending == extension)
}

pub fn inspect(path: &Path) -> Result<Kind, Unfit> {
    let unreadable = |error: io::Error| unfit(format!("cannot be read: {error}"), "");
    let file = fs::metadata(path).map_err(unreadable)?;
    if !file.is_file() {
        return Err(unfit("is not a file", ""));
    }
    let start = read_start(path).map_err(unreadable)?;
    if let Some(processor) = processor(&start) {
        return Ok(Kind::Compiled { processor });
    }
    let line = String::from_utf8_lossy(start.split(|&byte| byte == b'\n').next().unwrap_or_default());
    let usual = SCRIPTS.iter().find(|(ending, _)| *ending == extension(path)).map(|(_, interpreter)| *interpreter);
    let is_executable = file.mode() & 0o111 != 0;
    match line.strip_prefix("#!") {
        Some(line) if line.ends_with('\r') => Err(unfit(
            "has Windows line ends, so Linux cannot read its `#!` line",
            "save it with Unix line ends, or run `dos2unix` on it",
        )),
        Some(line) => interpreter(line).ok_or_else(|| unfit("has a `#!` line that names no interpreter", "")),
        None if line.starts_with("\u{feff}#!") => Err(unfit(
            "has a byte order mark before its `#!` line",
            "save it as UTF-8 without one, or run `dos2unix` on it",
        )),
        None if start.contains(&0) => {
            Err(unfit("is neither a WebAssembly module, a 64-bit Linux program nor a script", ""))
        }
        None if is_executable && usual.is_none_or(|usual| usual == "sh") => {
            Ok(Kind::Script { interpreter: "/bin/sh".into() })
        }
        None => Err(unfit(
            "is not a WebAssembly module or a program, and has no `#!` line to say what runs it",
            format!("if it is a script, make its first line `#!/usr/bin/env {}`", usual.unwrap_or("sh")),
        )),
    }
}

/// Looks past `env` and its options, to the program that it runs.
fn interpreter(line: &str) -> Option<Kind> {
    let mut words = line.split_whitespace();
    let mut interpreter = words.next()?;
    if interpreter.ends_with("/env") {
        while let Some(word) = words.next() {
            if ["-u", "-C"].contains(&word) {
                words.next();
            } else if !word.starts_with('-') && !word.contains('=') {
                interpreter = word;
                break;
            }
        }
    }
    Some(Kind::Script { interpreter: interpreter.into() })
}

/// The conda prefix, virtual environment or Python installation whose `bin` holds this program.
pub fn environment_of(program: &Path) -> Option<PathBuf> {
    let prefix = program.parent().filter(|bin| bin.ends_with("bin"))?.parent()?;
    let is_marked = ["conda-meta", python::CONFIGURATION].iter().any(|mark| prefix.join(mark).exists());
    let is_python = python::is_interpreter(program) && prefix.join("lib").is_dir() && !super::is_system(program);
    (is_marked || is_python).then(|| prefix.into())
}
