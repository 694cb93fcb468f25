//! WASI preview 1, over a world that is the call's own and the same on every machine.

mod descriptors;
mod disk;
mod file;
mod guest;
mod paths;
mod process;
mod tree;
mod world;

use guest::{Call, Errno, Fault, Outcome};
use wasmtime::{Caller, Extern, FuncType, Linker, Val, ValType};
pub(super) use world::World;

use super::sandbox::State;

const MODULE: &str = "wasi_snapshot_preview1";
/// What a call of the host counts as, besides the bytes that it moves.
const CALL_INSTRUCTIONS: u64 = 500;

type Handler = fn(&mut Call) -> Outcome;

/// Each function with its parameters: `i` has 32 bits and `I` has 64.
const FUNCTIONS: [(&str, &str, Handler); 46] = [
    ("args_get", "ii", process::args_get),
    ("args_sizes_get", "ii", process::args_sizes_get),
    ("clock_res_get", "ii", process::clock_res_get),
    ("clock_time_get", "iIi", process::clock_time_get),
    ("environ_get", "ii", |_| Ok(())),
    ("environ_sizes_get", "ii", process::environ_sizes_get),
    ("fd_advise", "iIIi", descriptors::check),
    ("fd_allocate", "iII", descriptors::allocate),
    ("fd_close", "i", descriptors::close),
    ("fd_datasync", "i", descriptors::check),
    ("fd_fdstat_get", "ii", descriptors::fdstat_get),
    ("fd_fdstat_set_flags", "ii", descriptors::set_flags),
    ("fd_fdstat_set_rights", "iII", descriptors::check),
    ("fd_filestat_get", "ii", descriptors::filestat_get),
    ("fd_filestat_set_size", "iI", descriptors::set_size),
    ("fd_filestat_set_times", "iIIi", descriptors::check),
    ("fd_pread", "iiiIi", descriptors::pread),
    ("fd_prestat_dir_name", "iii", descriptors::prestat_dir_name),
    ("fd_prestat_get", "ii", descriptors::prestat_get),
    ("fd_pwrite", "iiiIi", descriptors::pwrite),
    ("fd_read", "iiii", descriptors::read),
    ("fd_readdir", "iiiIi", paths::readdir),
    ("fd_renumber", "ii", descriptors::renumber),
    ("fd_seek", "iIii", descriptors::seek),
    ("fd_sync", "i", descriptors::check),
    ("fd_tell", "ii", descriptors::tell),
    ("fd_write", "iiii", descriptors::write),
    ("path_create_directory", "iii", paths::create_directory),
    ("path_filestat_get", "iiiii", paths::filestat_get),
    ("path_filestat_set_times", "iiiiIIi", paths::set_times),
    ("path_link", "iiiiiii", unsupported),
    ("path_open", "iiiiiIIii", paths::open),
    ("path_readlink", "iiiiii", paths::readlink),
    ("path_remove_directory", "iii", paths::remove_directory),
    ("path_rename", "iiiiii", paths::rename),
    ("path_symlink", "iiiii", unsupported),
    ("path_unlink_file", "iii", paths::unlink_file),
    ("poll_oneoff", "iiii", process::poll_oneoff),
    ("proc_exit", "i", process::exit),
    ("proc_raise", "i", unsupported),
    ("random_get", "ii", process::random_get),
    ("sched_yield", "", |_| Ok(())),
    ("sock_accept", "iii", unsupported),
    ("sock_recv", "iiiiii", unsupported),
    ("sock_send", "iiiii", unsupported),
    ("sock_shutdown", "ii", unsupported),
];

fn unsupported(_: &mut Call) -> Outcome {
    Err(Errno::Unsupported.into())
}

/// Whether an import is a function of WASI, with its right type.
pub(super) fn has(module: &str, name: &str, ty: &wasmparser::FuncType) -> bool {
    use wasmparser::ValType::{I32, I64};
    let is_it = |(known, widths, _): &(&str, &str, Handler)| {
        *known == name
            && widths.chars().map(|width| if width == 'I' { I64 } else { I32 }).eq(ty.params().iter().copied())
    };
    module == MODULE && FUNCTIONS.iter().any(is_it) && ty.results() == (name != "proc_exit").then_some(I32).as_slice()
}

/// Defines the function of WASI that has this name.
pub(super) fn link(linker: &mut Linker<State>, name: &str) -> wasmtime::Result<()> {
    let Some(&(name, parameters, handler)) = FUNCTIONS.iter().find(|(known, ..)| *known == name) else { return Ok(()) };
    let parameters = parameters.chars().map(|width| if width == 'I' { ValType::I64 } else { ValType::I32 });
    let ty = FuncType::new(linker.engine(), parameters, (name != "proc_exit").then_some(ValType::I32));
    let serve = move |caller: Caller<'_, State>, arguments: &[Val], results: &mut [Val]| {
        let errno = serve(handler, caller, arguments)?;
        results.fill(Val::I32(errno));
        Ok(())
    };
    linker.func_new(MODULE, name, ty, serve).map(drop)
}

fn serve(handler: Handler, mut caller: Caller<'_, State>, arguments: &[Val]) -> wasmtime::Result<i32> {
    let (memory, state) = match caller.get_export("memory") {
        Some(Extern::Memory(memory)) => memory.data_and_store_mut(&mut caller),
        _ => (&mut [][..], caller.data_mut()),
    };
    let mut call = Call { memory: guest::Memory(memory), arguments, world: &mut state.world, moved: 0 };
    let outcome = handler(&mut call);
    let moved = call.moved;
    let errno = match outcome {
        Ok(()) => 0,
        Err(Fault::Errno(errno)) => errno as i32,
        Err(Fault::Stop(stop)) => return Err(stop.into()),
    };
    state.account.spend(CALL_INSTRUCTIONS + moved / 2)?;
    state.account.check_room(state.world.space.memory_bytes.get(), state.world.space.disk_bytes.get())?;
    Ok(errno)
}
