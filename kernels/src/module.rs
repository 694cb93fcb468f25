//! Modules, compiled once a process, and kept on disk for the next one.

use std::borrow::Cow;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::{fs, io};

use bytes::Bytes;
use files::Files;
use model::BlobHash;
use wasmparser::WasmFeatures;
use wasmtime::{Cache, CacheConfig, Config, Engine, InstancePre, Linker, Module};

use super::fitness::{self, FEATURES, Offer};
use super::instrument::{self, Instrumented};
use super::sandbox::State;
use super::{MAX_MODULE_BYTES, Unfit, wasi};

/// How many modules stay compiled when no job uses them.
const CACHED_MODULES: usize = 16;
/// A larger module travels as a stored file.
const INLINE_MODULE_BYTES: u64 = 4 << 20;
/// A smaller module compiles about as fast as it loads.
const LEAST_KEPT_BYTES: usize = 16 << 10;
/// Past this size the modules on disk that were used longest ago are deleted.
const KEPT_BYTES: u64 = 512 << 20;
/// How many frames of a crash are looked at. A recursion may fill most of them with one name.
const FRAMES: usize = 64;

static KEPT_IN: OnceLock<fn() -> Option<PathBuf>> = OnceLock::new();

/// Has this process keep compiled modules on disk. `directory` is called when there is one to keep, and gives an
/// absolute path. What lies there is run as machine code, so only this user may be able to write to it.
pub fn keep_compiled_modules_in(directory: fn() -> Option<PathBuf>) {
    KEPT_IN.get_or_init(|| directory);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flavour {
    Function,
    Command,
}

impl Flavour {
    /// The stack that a call may use, as the instrumented code counts it. A function's fits what threads have free, so
    /// calling it maps no memory.
    pub fn stack_bytes(self) -> usize {
        if self == Flavour::Command { 128 << 20 } else { 4 << 20 }
    }

    /// The count is generous to begin with, and this margin is for frames that it still underrates.
    pub fn native_stack_bytes(self) -> usize {
        self.stack_bytes() + self.stack_bytes() / 2
    }

    fn engine(self, keeps: bool) -> Result<&'static Engine, Unfit> {
        static ENGINES: [[OnceLock<Result<Engine, String>>; 2]; 2] = [const { [const { OnceLock::new() }; 2] }; 2];
        let engine = ENGINES[self as usize][usize::from(keeps)].get_or_init(|| self.new_engine(keeps));
        engine.as_ref().map_err(|why| Unfit::of_host(format!("cannot be compiled on this machine: {why}")))
    }

    fn new_engine(self, keeps: bool) -> Result<Engine, String> {
        let mut config = Config::new();
        config.wasm_features(WasmFeatures::all().difference(FEATURES), false).wasm_features(FEATURES, true);
        config.max_wasm_stack(self.native_stack_bytes()).async_stack_size(self.native_stack_bytes());
        config.wasm_backtrace_max_frames(NonZeroUsize::new(FRAMES)).generate_address_map(false);
        config
            .wasm_branch_hinting(true)
            .cache(KEPT_IN.get().filter(|_| keeps).and_then(|directory| cache(&directory()?)));
        Engine::new(&config).map_err(|error| error.to_string())
    }
}

/// `None` if the directory cannot be made, which only costs time.
fn cache(directory: &Path) -> Option<Cache> {
    let mut config = CacheConfig::new();
    config.with_directory(directory).with_files_total_size_soft_limit(KEPT_BYTES);
    // Compressing a module again, harder, would take a core for longer than compiling it did.
    config.with_optimized_compression_usage_counter_threshold(u64::MAX);
    Cache::new(config).ok()
}

pub(super) struct Compiled {
    pub flavour: Flavour,
    pub linked: InstancePre<State>,
    pub offer: Offer,
    /// The exported functions that change nothing in their instance.
    pub pure_exports: Vec<String>,
}

/// What stands for the module at `path` in a job's package: its bytes, or a header that attaches it as a stored file.
pub fn module_blob(path: &Path, files: &Files) -> io::Result<Bytes> {
    match fs::metadata(path)?.len() {
        size if size > MAX_MODULE_BYTES => {
            Err(io::Error::other(too_large().problem.replace("is larger", "it is larger")))
        }
        size if size > INLINE_MODULE_BYTES => Ok(model::attach_files(&[files.import(path)?], Vec::new()).into()),
        _ => fs::read(path).map(Bytes::from),
    }
}

fn too_large() -> Unfit {
    let problem = format!("is larger than the {} MiB that a module may have", MAX_MODULE_BYTES >> 20);
    Unfit::new(problem, "strip it, and pass its data as an input")
}

fn module_bytes<'a>(blob: &'a [u8], files: &Files) -> Result<Cow<'a, [u8]>, Unfit> {
    match model::attached_files(blob)[..] {
        [file] if file.size > MAX_MODULE_BYTES => Err(too_large()),
        [file] => match fs::read(files.path(&file)) {
            Ok(bytes) if BlobHash::of(&bytes) == file.id => Ok(bytes.into()),
            Ok(_) => Err(Unfit::of_host("is damaged on this machine's disk")),
            Err(error) => Err(Unfit::of_host(format!("cannot be read: {error}"))),
        },
        _ if blob.len() as u64 > MAX_MODULE_BYTES => Err(too_large()),
        _ => Ok(blob.into()),
    }
}

/// Compiles a module once `check` has found that it offers what is wanted, and gives what `check` gave. Threads that
/// ask for a module at the same time wait for one compilation.
pub(super) fn compiled<T>(
    blob: &[u8],
    files: &Files,
    flavour: Flavour,
    check: impl FnOnce(&Offer) -> Result<T, Unfit>,
) -> Result<(Arc<Compiled>, T), Unfit> {
    type Entry = Arc<Mutex<Option<Arc<Compiled>>>>;
    /// The one used last comes last.
    static CACHE: Mutex<Vec<((BlobHash, Flavour), Entry)>> = Mutex::new(Vec::new());
    let key = (BlobHash::of(blob), flavour);
    let entry = {
        let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        let entry =
            cache.iter().position(|(known, _)| *known == key).map_or_else(Entry::default, |at| cache.remove(at).1);
        if cache.len() >= CACHED_MODULES {
            cache.remove(0);
        }
        cache.push((key, entry.clone()));
        entry
    };
    let mut entry = entry.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(module) = &*entry {
        return Ok((module.clone(), check(&module.offer)?));
    }
    let bytes = module_bytes(blob, files)?;
    // Validating first also keeps the module's own code from naming what instrumenting adds to it.
    let offer = fitness::examine(&bytes)?;
    let checked = check(&offer)?;
    Ok((entry.insert(Arc::new(compile(bytes, offer, flavour)?)).clone(), checked))
}

fn compile(original: Cow<[u8]>, offer: Offer, flavour: Flavour) -> Result<Compiled, Unfit> {
    let engine = flavour.engine(original.len() >= LEAST_KEPT_BYTES)?;
    let Instrumented { bytes, pure_exports } = instrument::rewrite(&original).map_err(fitness::invalid)?;
    drop(original);
    let module = Module::from_binary(engine, &bytes).map_err(fitness::invalid)?;
    let mut linker = Linker::new(engine);
    linker.allow_shadowing(true);
    module.imports().try_for_each(|import| wasi::link(&mut linker, import.name())).map_err(fitness::invalid)?;
    Ok(Compiled { flavour, linked: linker.instantiate_pre(&module).map_err(fitness::invalid)?, offer, pure_exports })
}
