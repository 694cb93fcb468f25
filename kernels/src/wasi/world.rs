//! All that a kernel can see and change.

use std::cell::LazyCell;
use std::collections::VecDeque;
use std::rc::Rc;

use language::value::Data;

use super::descriptors::{self, Descriptor};
use super::file::{File, Space, Use};
use super::tree::Tree;
use crate::account::Stop;
use crate::{Call, Context, Ending, ExternError, Outcome, Wanted};

/// All of a command's arguments together.
const MAX_ARGUMENT_BYTES: usize = 16 << 20;
/// How much of the start of standard error is kept, and how much of its end.
const LOG_START_BYTES: u64 = 64 << 20;
const LOG_END_BYTES: usize = 32 << 10;
/// How much of each output is kept when a call has written past its limit.
const RUNAWAY_BYTES: u64 = 1 << 20;
/// The clock starts in the 2³⁰ seconds from this one on: from 2001 to 2035, so a 32-bit `time_t` holds it.
const EARLIEST_SECOND: u64 = 1_000_000_000;

/// What stands in for chance. Hashing a call's inputs takes time, so it waits until the kernel asks.
pub(super) struct Chance {
    pub entropy: blake3::OutputReader,
    /// In nanoseconds since 1970.
    pub clock_start: u64,
}

impl Chance {
    fn of(call: &Call) -> Self {
        let (mut entropy, mut word) = (blake3::Hasher::new().update(&call.seed()).finalize_xof(), [0; 8]);
        entropy.fill(&mut word);
        let clock_start = EARLIEST_SECOND * 1_000_000_000 + u64::from_le_bytes(word) % (1_000_000_000 << 30);
        Chance { entropy, clock_start }
    }
}

pub(crate) struct World {
    /// Each ends with a zero byte.
    pub(super) arguments: Vec<u8>,
    pub(super) space: Rc<Space>,
    pub(super) tree: Tree,
    pub(super) input: Rc<File>,
    pub(super) descriptors: Vec<Option<Descriptor>>,
    pub(super) chance: LazyCell<Chance, Box<dyn FnOnce() -> Chance>>,
    /// How long the call has run, by its own clock.
    pub(super) nanoseconds: u64,
    wanted: Wanted,
    printed: Rc<File>,
    printed_limit: u64,
    log: Log,
}

/// Standard error, which never fails a call: a long one loses its middle.
struct Log {
    start: Rc<File>,
    start_limit: u64,
    left_out: u64,
    end: VecDeque<u8>,
}

impl Log {
    fn write(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        let (early, late) = bytes.split_at((self.start_limit - self.start.len()).min(bytes.len() as u64) as usize);
        self.start.write(self.start.len(), early)?;
        let kept = &late[late.len().saturating_sub(LOG_END_BYTES)..];
        self.end.extend(kept);
        let dropped = self.end.drain(..self.end.len().saturating_sub(LOG_END_BYTES)).len();
        self.left_out += (late.len() - kept.len() + dropped) as u64;
        Ok(())
    }

    fn finish(mut self) -> Result<Data, Stop> {
        if self.left_out > 0 {
            self.start.write(self.start.len(), format!("\n[{} bytes are left out]\n", self.left_out).as_bytes())?;
        }
        self.start.write(self.start.len(), self.end.make_contiguous())?;
        self.start.finish(u64::MAX)
    }
}

impl World {
    pub fn new(name: &str, call: Call, context: &Context) -> Result<Self, ExternError> {
        let Context { files, limits, wanted, .. } = *context;
        if call.arguments.iter().any(|argument| argument.contains('\0')) {
            return Err(ExternError::Failed("cannot take an argument that holds a zero byte".into()));
        }
        let words = [name].into_iter().chain(call.arguments.iter().map(String::as_str));
        let arguments: Vec<_> = words.flat_map(|word| word.bytes().chain([0])).collect();
        if arguments.len() > MAX_ARGUMENT_BYTES {
            return Err(ExternError::Failed(format!("takes at most {} MiB of arguments", MAX_ARGUMENT_BYTES >> 20)));
        }
        let space = Space::new(files, limits.file_bytes);
        let (mut tree, input) = (Tree::new(&space, limits.files), File::given(&space, call.stdin.clone()));
        // Files are numbered in the order of their names, since their order in the call must not show.
        let mut given: Vec<_> = call.files.iter().collect();
        given.sort_by_key(|(name, _)| name);
        for (name, contents) in given {
            let refused = |why| ExternError::Failed(format!("cannot be given the file {name:?}: {why}"));
            tree.give(name, contents.clone()).map_err(refused)?;
        }
        let (printed, start_limit) =
            if wanted == Wanted::Outcome { (Use::Stream, LOG_START_BYTES) } else { (Use::Text, 0) };
        Ok(World {
            arguments,
            descriptors: descriptors::standard(&input, tree.root),
            tree,
            input,
            chance: LazyCell::new(Box::new(move || Chance::of(&call))),
            nanoseconds: 0,
            wanted,
            printed: File::empty(&space, printed),
            printed_limit: limits.printed_bytes,
            log: Log { start: File::empty(&space, Use::Stream), start_limit, left_out: 0, end: VecDeque::new() },
            space,
        })
    }

    pub(super) fn print(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        if self.printed.len() + bytes.len() as u64 > self.printed_limit {
            return Err(Stop::too_much_output(self.printed_limit, "printed output"));
        }
        self.printed.write(self.printed.len(), bytes).map(drop)
    }

    pub(super) fn log(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        self.log.write(bytes)
    }

    /// What the call leaves. `is_runaway` says that it was stopped for writing too much.
    pub fn finish(self, mut ending: Ending, is_runaway: bool) -> Result<Outcome, Stop> {
        let most = if is_runaway { RUNAWAY_BYTES } else { u64::MAX };
        let wants_files = self.wanted == Wanted::Outcome || self.wanted == Wanted::Files && ending == Ending::Exit(0);
        let written = match wants_files.then(|| self.tree.written()).transpose() {
            Err(Stop::Limit(limit)) => {
                ending = Ending::Limit(limit);
                Vec::new()
            }
            written => written?.unwrap_or_default(),
        };
        let written = written.into_iter().map(|(name, file)| Ok((name, file.finish(most)?)));
        let written = written.collect::<Result<_, Stop>>()?;
        let (stdout, stderr) = (self.printed.finish(most)?, self.log.finish()?);
        Ok(Outcome { ending, stdout, stderr, written, elapsed: Default::default() })
    }
}
