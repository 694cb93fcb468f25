//! Gathers what a program needs on the submitter's machine into a [`Tool`].

mod libraries;
mod listing;
mod packs;
mod program;
mod python;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use files::Files;

use self::libraries::Library;
use self::listing::{Gathered, Plan, text};
use self::program::Kind;
use super::site::{DEFAULT_CACHE_BYTES, Site};
use super::{HOME, SYSTEM, SYSTEM_PATH, WORK};
use crate::{Environment, Packed, Tool, Unfit};

/// The variables by which numerical libraries choose their number of threads.
const THREAD_COUNTS: [&str; 11] = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "JULIA_NUM_THREADS",
    "GOMAXPROCS",
    "MC_CORES",
];
/// Linux follows no more `#!` lines than this.
const MAX_INTERPRETERS: usize = 4;

impl From<io::Error> for Unfit {
    fn from(error: io::Error) -> Self {
        unfit(format!("cannot be packed: {error}"), "")
    }
}

fn unfit(problem: impl Into<String>, help: impl Into<String>) -> Unfit {
    Unfit { problem: problem.into(), help: help.into() }
}

fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|system| path.starts_with(system))
}

/// Packs the file `name`, which is relative to `base`, into `files`. If there is no such file and the name has no
/// directory, it is a program of the environment or of each worker's system.
pub fn pack(name: &str, base: &Path, environment: &Environment, files: &Files) -> Result<Packed, Unfit> {
    let site = Site::get().map_err(io::Error::other)?;
    let left_out = site.settings.private.iter().chain([&site.settings.folder]).chain(&environment.excluded);
    let given =
        |name: &str| environment.variables.iter().rfind(|(given, _)| given == name).map(|(_, value)| value.clone());
    let library_path = given("LD_LIBRARY_PATH").or_else(|| std::env::var("LD_LIBRARY_PATH").ok()).unwrap_or_default();
    let mut packer = Packer {
        plan: Plan::new(left_out.filter_map(|path| path.canonicalize().ok()).collect()),
        packs: packs::Packs { cache: super::cache::Cache(site.settings.folder.join("packed")), files, library_path },
        tool: Tool { memory: environment.memory, cores: environment.cores.unwrap_or(1), ..Tool::default() },
        variables: BTreeMap::new(),
        bins: Vec::new(),
        libraries: BTreeSet::new(),
        digests: Vec::new(),
        notes: Vec::new(),
    };
    packer.packs.cache.trim(DEFAULT_CACHE_BYTES);
    environment.directories.iter().try_for_each(|directory| packer.add_environment(directory))?;
    packer.add_program(name, base)?;
    packer.add_libraries()?;
    packer.finish(environment)
}

struct Packer<'a> {
    plan: Plan,
    packs: packs::Packs<'a>,
    tool: Tool,
    variables: BTreeMap<String, String>,
    /// The environments' directories of programs.
    bins: Vec<PathBuf>,
    /// What the files so far are linked to.
    libraries: BTreeSet<Library>,
    digests: Vec<[u64; 2]>,
    notes: Vec<String>,
}

impl Packer<'_> {
    fn add_layer(&mut self, gathered: Gathered, needs_libraries: bool) -> io::Result<()> {
        if !gathered.listing.is_empty() {
            let (layer, found) = self.packs.make(&gathered, needs_libraries)?;
            self.tool.layers.push(layer);
            self.tool.processor = self.tool.processor.take().or(found.processor);
            self.libraries.extend(found.libraries);
            self.digests.extend(Some(found.digest).filter(|digest| *digest != [0; 2]));
            self.plan.note_sent(gathered);
        }
        Ok(())
    }

    fn add_environment(&mut self, directory: &Path) -> Result<(), Unfit> {
        let help = "`--env` takes a conda prefix, a virtual environment or another directory";
        let refuse = |why: &dyn std::fmt::Display| {
            unfit(format!("cannot have the environment {}: {why}", directory.display()), help)
        };
        let root = self.plan.trace(directory).map_err(|error| refuse(&error))?;
        if !root.is_dir() {
            return Err(refuse(&"it is not a directory"));
        }
        let mut gathered = Gathered::default();
        self.plan.add_tree(&mut gathered, &root, |_| true).map_err(|error| refuse(&error))?;
        // Conda's packages bring all their libraries.
        let is_conda = root.join("conda-meta").is_dir();
        self.add_layer(gathered, !is_conda)?;
        if is_conda {
            self.variables.entry("CONDA_PREFIX".into()).or_insert(text(&root)?);
        }
        if root.join(python::CONFIGURATION).is_file() {
            let interpreter = python::gather_interpreter(&mut self.plan, &root).map_err(|error| refuse(&error))?;
            self.add_layer(interpreter, true)?;
            self.variables.entry("VIRTUAL_ENV".into()).or_insert(text(&root)?);
        }
        self.bins.push(root.join("bin"));
        Ok(())
    }

    fn find_in_environment(&self, name: &str) -> Option<PathBuf> {
        self.bins.iter().map(|bin| bin.join(name)).find(|path| path.is_file())
    }

    fn add_program(&mut self, name: &str, base: &Path) -> Result<(), Unfit> {
        let path = std::path::absolute(base.join(name))?;
        if name.contains('/') || path.is_file() {
            self.tool.program = text(&path)?;
            return self.add_file(&path, 0);
        }
        self.tool.program = name.into();
        match self.find_in_environment(name) {
            Some(path) => self.add_file(&path, 0),
            None => self.rely_on_system(name),
        }
    }

    /// Leaves a program to the workers, and says so if that is unlikely to be what the submitter means.
    fn rely_on_system(&mut self, name: &str) -> Result<(), Unfit> {
        let find = |search: &OsStr| std::env::split_paths(search).map(|bin| bin.join(name)).find(|path| path.is_file());
        let usual = find(&std::env::var_os("PATH").unwrap_or_default());
        let own = usual.filter(|path| !is_system(path));
        let advice = |path: &Path| match program::environment_of(path) {
            Some(prefix) => format!("add `--env {}`", prefix.display()),
            None => format!("name it by its path, {}", path.display()),
        };
        match (find(SYSTEM_PATH.as_ref()), own) {
            (Some(_), None) => {}
            (Some(_), Some(own)) => {
                self.notes.push(format!("`{name}` will be each machine's own; to send yours, {}", advice(&own)))
            }
            (None, Some(own)) => {
                return Err(unfit(
                    format!("needs {}, which is no program of the system", own.display()),
                    format!("to send it, {}", advice(&own)),
                ));
            }
            (None, None) if program::is_file_name(name) => {
                return Err(unfit("cannot be read: there is no such file", ""));
            }
            (None, None) => self
                .notes
                .push(format!("`{name}` is not a file or a program here, so only machines that have it can run it")),
        }
        Ok(())
    }

    /// Adds a program, or the interpreter of one, with what that needs in turn.
    fn add_file(&mut self, path: &Path, depth: usize) -> Result<(), Unfit> {
        let real = self.plan.trace(path).map_err(|error| unfit(format!("cannot be read: {error}"), ""))?;
        let kind = program::inspect(&real)?;
        if !self.plan.is_sent(&real) {
            if let Some(prefix) = program::environment_of(path).filter(|_| depth > 0 || python::is_interpreter(&real)) {
                let subject = if depth > 0 { format!("needs {}, which ", path.display()) } else { String::new() };
                let (problem, prefix) = (subject + "cannot run without its environment", prefix.canonicalize()?);
                return Err(unfit(problem, format!("add `--env {}`", prefix.display())));
            }
            let mut gathered = Gathered::default();
            self.plan.add_file(&mut gathered, &real)?;
            self.add_layer(gathered, false)?;
        }
        match kind {
            Kind::Compiled { processor } => {
                let linked = libraries::list(&[&real], &self.packs.library_path)?;
                if let Some(missing) = linked.missing.first() {
                    let help = "set LD_LIBRARY_PATH so that the program runs here, and the library will travel with it";
                    return Err(unfit(format!("needs the library {missing}, which cannot be found"), help));
                }
                self.tool.is_dynamic |= depth == 0 && !linked.libraries.is_empty();
                self.tool.processor = Some(processor.into());
                self.libraries.extend(linked.libraries);
                Ok(())
            }
            Kind::Script { .. } if depth >= MAX_INTERPRETERS => Err(unfit("has interpreters that name each other", "")),
            Kind::Script { interpreter } => self.add_interpreter(&interpreter, depth + 1),
        }
    }

    fn add_interpreter(&mut self, name: &str, depth: usize) -> Result<(), Unfit> {
        self.tool.interpreters.push(name.into());
        if python::is_interpreter(Path::new(name)) {
            // Python looks for a script's own modules beside the script, and a call's files are elsewhere.
            self.variables.insert("PYTHONPATH".into(), WORK.into());
        }
        match self.find_in_environment(name).filter(|_| !name.contains('/')) {
            Some(path) => self.add_file(&path, depth),
            None if !name.contains('/') => self.rely_on_system(name),
            None if is_system(Path::new(name)) => Ok(()),
            None if Path::new(name).is_absolute() && Path::new(name).exists() => self.add_file(Path::new(name), depth),
            None => Err(unfit(format!("names the interpreter {name}, which does not exist"), "correct its first line")),
        }
    }

    /// A library of the submitter's own goes where it lay. One of the submitter's system goes as a spare.
    fn add_libraries(&mut self) -> io::Result<()> {
        let (mut gathered, mut search) = (Gathered::default(), Vec::new());
        let finder = libraries::Finder::new(&self.packs.library_path);
        for library in std::mem::take(&mut self.libraries) {
            let Ok(real) = library.path.canonicalize() else { continue };
            if !self.plan.is_sent(&real) && libraries::is_of_distribution(&real) {
                if !library.is_everywhere() {
                    gathered.add_spare(&library.name, &real)?;
                }
                continue;
            }
            self.plan.trace(&library.path)?;
            if !self.plan.is_sent(&real) {
                self.plan.add_file(&mut gathered, &real)?;
            }
            search.extend(finder.directory_to_name(&library));
        }
        search.sort();
        search.dedup();
        if !search.is_empty() {
            let directories = search.iter().map(|(_, directory)| text(directory)).collect::<io::Result<Vec<_>>>()?;
            self.variables.insert("LD_LIBRARY_PATH".into(), directories.join(":"));
        }
        self.add_layer(gathered, false)
    }

    fn finish(mut self, environment: &Environment) -> Result<Packed, Unfit> {
        let bins =
            self.bins.iter().map(|bin| text(bin)).chain([Ok(SYSTEM_PATH.into())]).collect::<io::Result<Vec<_>>>()?;
        let (path, cores) = (bins.join(":"), self.tool.cores.to_string());
        let usual = [
            ("PATH", &*path),
            ("HOME", HOME),
            ("PWD", WORK),
            ("TMPDIR", "/tmp"),
            ("USER", "brownian"),
            ("LANG", "C.UTF-8"),
        ];
        let usual = usual.into_iter().chain(THREAD_COUNTS.map(|name| (name, &*cores)));
        self.variables
            .extend(usual.map(|(name, value)| (name.into(), value.into())).chain(environment.variables.clone()));
        self.notes.extend(self.plan.stray_links());
        let name = self.tool.program.rsplit('/').next();
        self.tool.id = model::BlobHash::of(&model::canonical_bytes(&(name, &self.digests, &environment.variables)));
        let tool = Tool { variables: self.variables.into_iter().collect(), links: self.plan.links()?, ..self.tool };
        Ok(Packed { tool, notes: self.notes })
    }
}
