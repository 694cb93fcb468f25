//! WASI preview 1, over a world that is all in memory and the same on every machine.

mod descriptors;
mod files;
mod guest;
mod paths;
mod process;

use std::rc::Rc;

use descriptors::Descriptor;
use files::{File, Scratch};
use guest::{Call, Errno, Fault, Outcome};
use language::Value;
use wasmtime::{Caller, Extern, FuncType, ImportType, Linker, Val, ValType};

use super::Limits;
use super::sandbox::State;

const MODULE: &str = "wasi_snapshot_preview1";
/// All of a command's arguments together.
const MAX_ARGUMENT_BYTES: usize = 16 << 20;
/// How much of the end of standard error is kept.
const COMPLAINT_BYTES: usize = 2000;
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
    ("path_readlink", "iiiiii", |_| Err(Errno::Invalid.into())),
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

/// Defines `import`, and tells whether it is a function of WASI.
pub(super) fn link(linker: &mut Linker<State>, import: &ImportType) -> bool {
    let Some(&(name, parameters, handler)) =
        FUNCTIONS.iter().find(|(name, ..)| import.module() == MODULE && import.name() == *name)
    else {
        return false;
    };
    let parameters = parameters.chars().map(|width| if width == 'I' { ValType::I64 } else { ValType::I32 });
    let ty = FuncType::new(linker.engine(), parameters, (name != "proc_exit").then_some(ValType::I32));
    let serve = move |caller: Caller<'_, State>, arguments: &[Val], results: &mut [Val]| {
        let errno = serve(handler, caller, arguments)?;
        results.fill(Val::I32(errno));
        Ok(())
    };
    linker.func_new(MODULE, name, ty, serve).is_ok()
}

fn serve(handler: Handler, mut caller: Caller<'_, State>, arguments: &[Val]) -> wasmtime::Result<i32> {
    let (memory, state) = match caller.get_export("memory") {
        Some(Extern::Memory(memory)) => memory.data_and_store_mut(&mut caller),
        _ => (&mut [][..], caller.data_mut()),
    };
    let mut call = Call { memory: guest::Memory(memory), arguments, world: &mut state.world, moved: 0 };
    let outcome = handler(&mut call);
    let moved = call.moved;
    state.account.spend(CALL_INSTRUCTIONS + moved as u64 / 2)?;
    state.account.check_room(state.world.printed.len() + state.world.scratch.used_bytes())?;
    match outcome {
        Ok(()) => Ok(0),
        Err(Fault::Errno(errno)) => Ok(errno as i32),
        Err(Fault::Stop(stop)) => Err(stop.into()),
    }
}

/// All that a kernel can see and change.
pub(super) struct World {
    limits: Limits,
    /// Each ends with a zero byte.
    arguments: Vec<u8>,
    input: Rc<File>,
    printed: Vec<u8>,
    complaint: Vec<u8>,
    scratch: Scratch,
    descriptors: Vec<Option<Descriptor>>,
    nanoseconds: u64,
    random_words: i64,
}

impl World {
    pub fn new(name: &str, limits: Limits) -> Self {
        let scratch = Scratch::new(limits);
        let input = scratch.stream(Value::string(""));
        let (arguments, descriptors) = ([name.as_bytes(), &[0]].concat(), descriptors::standard(&input));
        World {
            limits,
            arguments,
            input,
            printed: Vec::new(),
            complaint: Vec::new(),
            scratch,
            descriptors,
            nanoseconds: 0,
            random_words: 0,
        }
    }

    pub fn add_argument(&mut self, argument: &str) -> Result<(), String> {
        if argument.contains('\0') {
            return Err("cannot take an argument that holds a zero byte".into());
        }
        if self.arguments.len() + argument.len() >= MAX_ARGUMENT_BYTES {
            return Err(format!("takes at most {} MiB of arguments", MAX_ARGUMENT_BYTES >> 20));
        }
        self.arguments.extend(argument.bytes().chain([0]));
        Ok(())
    }

    /// `contents` is a String or Bytes.
    pub fn set_input(&mut self, contents: Value) {
        self.input = self.scratch.stream(contents);
        self.descriptors = descriptors::standard(&self.input);
    }

    /// `contents` is a String or Bytes, which is copied only if the kernel changes it.
    pub fn add_file(&mut self, name: &str, contents: Value) -> Result<(), String> {
        self.scratch.give(name, contents).map_err(|why| format!("cannot be given the file {name:?}: {why}"))
    }

    fn complain(&mut self, bytes: &[u8]) {
        self.complaint.extend(&bytes[bytes.len().saturating_sub(COMPLAINT_BYTES)..]);
        self.complaint.drain(..self.complaint.len().saturating_sub(COMPLAINT_BYTES));
    }

    /// The end of standard error, as text that cannot steer a terminal.
    pub fn complaint(&self) -> String {
        let text = String::from_utf8_lossy(&self.complaint).replace("\r\n", "\n");
        let text = text.trim().replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}");
        if self.complaint.len() == COMPLAINT_BYTES { format!("...{text}") } else { text }
    }

    /// What the kernel printed, and the files that it wrote in order of their names.
    pub fn finish(self) -> ([Vec<u8>; 2], Vec<(String, language::value::Data)>) {
        (
            [self.printed, self.complaint],
            self.scratch.into_written().into_iter().map(|(name, bytes)| (name, bytes.into())).collect(),
        )
    }
}
