//! The interpreter and the standard library of a virtual environment, both of which lie outside it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::listing::{Gathered, Plan};
use crate::linux::Doing;

pub const CONFIGURATION: &str = "pyvenv.cfg";

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Whether a file is called `python`, `python3` or `python3.13t`, say. So is the directory of a standard library.
pub fn is_interpreter(path: &Path) -> bool {
    let version = file_name(path).strip_prefix("python").or(file_name(path).strip_prefix("pypy"));
    version.is_some_and(|version| version.chars().all(|letter| letter.is_ascii_digit() || ".t".contains(letter)))
}

fn named_for_python(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> = paths.filter(|path| is_interpreter(path)).collect();
    paths.sort();
    paths
}

pub fn gather_interpreter(plan: &mut Plan, environment: &Path) -> io::Result<Gathered> {
    let configuration = fs::read_to_string(environment.join(CONFIGURATION))?;
    let setting = |name: &str| {
        let pairs = configuration.lines().filter_map(|line| line.split_once('='));
        pairs.into_iter().find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
    };
    let mut gathered = Gathered::default();
    // Python looks for its library above the directory that the configuration names, and above its own file.
    let mut bins: Vec<_> = setting("home").and_then(|home| plan.trace(Path::new(home)).ok()).into_iter().collect();
    for link in named_for_python(&environment.join("bin")) {
        let real = plan.trace(&link).doing("find the interpreter behind", &link)?;
        if !plan.is_sent(&real) {
            plan.add_file(&mut gathered, &real)?;
        }
        bins.extend(real.parent().map(Path::to_owned));
    }

    let has_system_packages = setting("include-system-site-packages") == Some("true");
    for version in named_for_python(&environment.join("lib")).iter().map(|library| file_name(library)) {
        let prefixes = bins.iter().filter_map(|bin| bin.parent());
        let Some(prefix) = prefixes
            .into_iter()
            .find(|prefix| ["lib", "lib64"].iter().any(|lib| prefix.join(lib).join(version).join("os.py").exists()))
        else {
            continue;
        };
        let mut directories = vec![prefix.join("lib").join(version), prefix.join("lib64").join(version)];
        if has_system_packages {
            // Debian and Fedora keep packages in these too.
            directories.extend(
                ["lib/python3".into(), format!("local/lib/{version}"), format!("local/lib64/{version}")]
                    .map(|path| prefix.join(path)),
            );
        }
        for directory in directories.iter().filter(|directory| directory.is_dir()) {
            let root = plan.trace(directory)?;
            // Python's own tests, its static library and the modules compiled for `-O` are most of its size.
            let is_wanted = |path: &Path| match file_name(path) {
                "site-packages" | "dist-packages" if path.parent() == Some(&root) => has_system_packages,
                "test" => path.parent() != Some(&root),
                name => {
                    !((name.starts_with("libpython") && name.ends_with(".a"))
                        || (name.contains(".opt-") && name.ends_with(".pyc")))
                }
            };
            if !plan.is_sent(&root) {
                plan.add_tree(&mut gathered, &root, is_wanted)?;
            }
        }
    }
    Ok(gathered)
}
