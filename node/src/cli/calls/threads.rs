//! Makes calls on this machine's threads. Each thread takes the next call when it is free, so a slow one holds up no other.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use files::Files;
use kernels::{Call, ExternError, Meter, Poll};
use language::value::{Data, INLINE_BYTES};
use parking_lot::Mutex;

use super::{Answer, Input, Request, Tool, program};
use crate::cli::problem::{Problem, Result};

/// Small files are read into memory only if they come to no more than this.
const MOST_READ_BYTES: u64 = 4 << 20;

pub struct Threads<'a> {
    pub tool: &'a Tool,
    pub count: usize,
    /// Where large outputs lie until they are delivered.
    pub scratch: &'a Path,
    /// Asked about once a millisecond. Once it says so, the calls under way are dropped.
    pub must_stop: &'a (dyn Fn() -> bool + Sync),
}

struct Stopper<'a>(&'a dyn Fn() -> bool);

impl Meter for Stopper<'_> {
    fn spend(&mut self, _work: u64) -> Poll {
        if (self.0)() { Poll::Abandon } else { Poll::Continue }
    }
}

impl Threads<'_> {
    /// Returns when `requests` has ended and all are answered, or at a stop or an error. `requests` may block.
    pub fn run(
        &self,
        requests: impl Iterator<Item = Result<Request>> + Send,
        deliver: &(dyn Fn(Answer) -> Result + Sync),
    ) -> Result {
        let (requests, has_failed) = (Mutex::new(requests.fuse()), AtomicBool::new(false));
        let must_stop = || has_failed.load(Relaxed) || (self.must_stop)();
        let work = || {
            let next = std::iter::from_fn(|| if must_stop() { None } else { requests.lock().next() });
            kernels::with_stack_for_commands(|| self.work(next, deliver, &must_stop))
                .inspect_err(|_| has_failed.store(true, Relaxed))
        };
        thread::scope(|scope| {
            let start = |_| thread::Builder::new().name("calls".into()).spawn_scoped(scope, work);
            let threads = (0..self.count).map(start).collect::<Result<Vec<_>, _>>();
            let threads = threads.inspect_err(|_| has_failed.store(true, Relaxed));
            let threads = threads.map_err(|cause| Problem::wrong(format!("cannot start a thread: {cause}")))?;
            threads.into_iter().try_for_each(|thread| thread.join().unwrap_or_else(|it| std::panic::resume_unwind(it)))
        })
    }

    fn work(
        &self,
        requests: impl Iterator<Item = Result<Request>>,
        deliver: &dyn Fn(Answer) -> Result,
        must_stop: &dyn Fn() -> bool,
    ) -> Result {
        let common = contents(&self.tool.common, reader(&self.tool.common)).map_err(Problem::wrong)?;
        // Those that are in memory now cannot change.
        let on_disk = self.tool.common.iter().zip(&common).filter(|(_, (_, data))| data.stored().is_some());
        let on_disk: Vec<_> = on_disk.map(|((_, input), _)| input).collect();
        let machine = sysinfo::System::host_name().unwrap_or_else(|_| "local".into());
        for request in requests {
            let (request, outputs) = (request?, Files::temporary_in(self.scratch));
            let mut answer = Answer { machine: machine.clone(), ..Answer::not_started(request.id, String::new()) };
            match call_of(&request, reader(&request.files)) {
                Ok(mut call) => {
                    call.files.extend(common.iter().cloned());
                    if !self.attempt(call, request.repeat, &outputs, must_stop, &mut answer) {
                        break;
                    }
                }
                Err(why) => answer.outcome = Err(why),
            }
            let own = request.stdin.iter().chain(request.files.iter().map(|(_, input)| input));
            if let Err(why) = own.chain(on_disk.iter().copied()).try_for_each(Input::check) {
                answer.outcome = Err(why);
            }
            deliver(answer)?;
        }
        Ok(())
    }

    /// Fills in the answer, unless the call was dropped.
    fn attempt(
        &self,
        mut call: Call,
        repeat: u32,
        outputs: &Files,
        stop: &dyn Fn() -> bool,
        answer: &mut Answer,
    ) -> bool {
        let policy = &self.tool.policy;
        call.timeout = policy.call_timeout;
        loop {
            answer.attempts += 1;
            call.repeat = program::repeat_of_attempt(repeat, answer.attempts);
            answer.outcome = match self.tool.kernels.run(0, &call, outputs, &mut Stopper(stop)) {
                Ok(outcome) => Ok(outcome),
                Err(ExternError::Abandoned) => return false,
                Err(ExternError::Failed(why)) => Err(format!("the tool {why}")),
                Err(ExternError::OutOfMemory) => Err("this machine has too little memory for it".into()),
                Err(ExternError::Host(why)) => Err(why),
            };
            let has_failed = answer.outcome.as_ref().is_ok_and(|outcome| !policy.accepts(&outcome.ending));
            if !has_failed || answer.attempts > policy.retries.into() {
                return true;
            }
        }
    }
}

fn reader(files: &[(String, Input)]) -> fn(&Input) -> Result<Data, String> {
    let small = files.iter().map(|(_, input)| input.size()).filter(|&size| size <= INLINE_BYTES as u64);
    if small.sum::<u64>() <= MOST_READ_BYTES { Input::data } else { Input::data_on_disk }
}

pub(super) fn contents(
    files: &[(String, Input)],
    read: impl Fn(&Input) -> Result<Data, String>,
) -> Result<Vec<(String, Data)>, String> {
    files.iter().map(|(name, input)| Ok((name.clone(), read(input)?))).collect()
}

/// The request's first attempt, with its own files alone.
pub(super) fn call_of(request: &Request, read: impl Fn(&Input) -> Result<Data, String>) -> Result<Call, String> {
    Ok(Call {
        arguments: request.arguments.clone(),
        stdin: request.stdin.as_ref().map(&read).transpose()?.unwrap_or_default(),
        files: contents(&request.files, read)?,
        repeat: request.repeat.into(),
        timeout: None,
    })
}
