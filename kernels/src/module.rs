//! Modules, compiled once a process.

use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use wasmparser::WasmFeatures;
use wasmtime::{Config, Engine, InstancePre, Linker, Module};

use super::instrument::{self, Instrumented};
use super::sandbox::State;
use super::{MAX_MODULE_BYTES, Unfit, wasi};

/// How many modules stay compiled when no job uses them.
const CACHED_MODULES: usize = 16;

/// What gives the same bytes on every machine, and needs no garbage collector.
const FEATURES: WasmFeatures = WasmFeatures::WASM2
    .union(WasmFeatures::TAIL_CALL)
    .union(WasmFeatures::EXTENDED_CONST)
    .difference(WasmFeatures::GC_TYPES);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flavour {
    Function,
    Command,
}

impl Flavour {
    /// The native stack that a call may use. A function's fits what threads have free, so calling it maps no memory.
    pub fn stack_bytes(self) -> usize {
        if self == Flavour::Command { 16 << 20 } else { 512 << 10 }
    }

    fn engine(self) -> Result<&'static Engine, Unfit> {
        static ENGINES: LazyLock<[Result<Engine, String>; 2]> =
            LazyLock::new(|| [Flavour::Function, Flavour::Command].map(Flavour::new_engine));
        ENGINES[self as usize].as_ref().map_err(|why| Unfit::new("cannot be compiled on this machine", why))
    }

    fn new_engine(self) -> Result<Engine, String> {
        let mut config = Config::new();
        config.wasm_features(WasmFeatures::all().difference(FEATURES), false).wasm_branch_hinting(true);
        config.max_wasm_stack(self.stack_bytes()).async_stack_size(self.stack_bytes());
        config.wasm_backtrace_max_frames(None).generate_address_map(false);
        Engine::new(&config).map_err(|error| error.to_string())
    }
}

pub(super) struct Compiled {
    pub flavour: Flavour,
    pub linked: InstancePre<State>,
    /// The exported functions that change nothing in their instance.
    pub pure_exports: Vec<String>,
}

/// What stands for the module at `path` in a job's package.
pub fn module_blob(path: &std::path::Path, _: &files::Files) -> std::io::Result<bytes::Bytes> {
    std::fs::read(path).map(Into::into)
}

type Entry = Arc<OnceLock<Result<Arc<Compiled>, Unfit>>>;

/// Threads that ask for a module at the same time wait for one compilation.
pub(super) fn compiled(bytes: &[u8], _: &files::Files, flavour: Flavour) -> Result<Arc<Compiled>, Unfit> {
    /// The one used last comes last.
    static CACHE: Mutex<Vec<((blake3::Hash, Flavour), Entry)>> = Mutex::new(Vec::new());
    let key = (blake3::hash(bytes), flavour);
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
    entry.get_or_init(|| compile(bytes, flavour).map(Arc::new)).clone()
}

fn compile(bytes: &[u8], flavour: Flavour) -> Result<Compiled, Unfit> {
    check_kind(bytes)?;
    let invalid = |error: &dyn std::fmt::Display| {
        let help = "a kernel is a 32-bit module with no threads, exceptions or relaxed SIMD; if it is one, copy the file again";
        Unfit::new(format!("is not a module that can run here: {error:#}"), help)
    };
    let engine = flavour.engine()?;
    // Validating first keeps the module's own code from naming what is added to it.
    Module::validate(engine, bytes).map_err(|error| invalid(&error))?;
    let Instrumented { bytes, pure_exports } = instrument::rewrite(bytes).map_err(|error| invalid(&error))?;
    let module = Module::from_binary(engine, &bytes).map_err(|error| invalid(&error))?;
    let mut linker = Linker::new(engine);
    linker.allow_shadowing(true);
    for import in module.imports() {
        if !wasi::link(&mut linker, &import) {
            let help =
                "a kernel can import only WASI preview 1; link everything else into it, with `--target=wasm32-wasi`";
            return Err(Unfit::new(
                format!("imports `{}` from `{}`", import.name().escape_debug(), import.module().escape_debug()),
                help,
            ));
        }
    }
    Ok(Compiled { flavour, linked: linker.instantiate_pre(&module).map_err(|error| invalid(&error))?, pure_exports })
}

fn check_kind(bytes: &[u8]) -> Result<(), Unfit> {
    if bytes.len() > MAX_MODULE_BYTES {
        return Err(Unfit::new(
            format!("is larger than {} MiB", MAX_MODULE_BYTES >> 20),
            "strip it, and pass its data as an input",
        ));
    }
    if wasmparser::Parser::is_component(bytes) {
        return Err(Unfit::new(
            "is a WebAssembly component",
            "build it for WASI preview 1: the target `wasm32-wasip1`",
        ));
    }
    if !wasmparser::Parser::is_core_wasm(bytes) {
        let help = "compile the source to WebAssembly, as in `clang --target=wasm32-wasi -O2 tool.c -o tool.wasm`";
        return Err(Unfit::new("is not a WebAssembly module", help));
    }
    Ok(())
}
