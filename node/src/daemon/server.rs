//! The node's end of the control socket: a thread for each client.

mod finished;
mod kept;
mod presences;
mod volunteers;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};
use std::{io, thread};

use bytes::Bytes;
use files::Files;
use model::{BlobHash, JobId, JobSpec, Made, PeerId};
use protocol::{Command, Refusal, Reply};
use serde::Serialize;
use storage::{Pin, Store};
use tracing::{debug, warn};

use super::results::objection;
use super::{Frontend, Handle, Host};
use crate::control::{Finding, Objection, Request, Update, frame, socket};

const PROGRESS_PERIOD: Duration = Duration::from_millis(100);
const CHECKUP_TIME: Duration = Duration::from_secs(5);

/// Dropping it closes the socket.
pub struct Server {
    data_dir: PathBuf,
    closed: Arc<AtomicBool>,
}

impl Server {
    pub fn start(
        data_dir: PathBuf,
        handle: Handle,
        store: Store,
        frontend: Option<Arc<dyn Frontend>>,
    ) -> io::Result<Self> {
        let (listener, closed) = (socket::listen(&data_dir)?, Arc::new(AtomicBool::new(false)));
        let server = Self { data_dir, closed: closed.clone() };
        thread::Builder::new().name("control".into()).spawn(move || {
            for stream in listener.incoming().take_while(|_| !closed.load(SeqCst)) {
                let started = stream.and_then(|stream| {
                    let session = Session {
                        stream,
                        handle: handle.clone(),
                        store: store.clone(),
                        frontend: frontend.clone(),
                        pins: Vec::new(),
                        told: Default::default(),
                        last_blob: None,
                    };
                    thread::Builder::new().name("client".into()).spawn(|| session.serve())
                });
                if let Err(error) = started {
                    warn!("cannot take a command: {error}");
                    thread::sleep(PROGRESS_PERIOD);
                }
            }
        })?;
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.closed.store(true, SeqCst);
        // Wakes the thread that accepts.
        drop(socket::connect(&self.data_dir));
        socket::remove(&self.data_dir);
    }
}

struct Session {
    stream: socket::Stream,
    handle: Handle,
    store: Store,
    frontend: Option<Arc<dyn Frontend>>,
    /// The last result that the client asked for.
    pins: Vec<Pin>,
    /// The last blob that it asked for, whose files it may be reading.
    last_blob: Option<Pin>,
    told: finished::Told,
}

impl Session {
    fn serve(mut self) {
        loop {
            let request = match frame::read(&mut self.stream) {
                Ok(request) => request,
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    let why = "the node runs another version of brownian; restart it";
                    return drop(self.reply::<()>(Err(refused(why))));
                }
                Err(_) => return,
            };
            if let Err(error) = self.dispatch(request) {
                return debug!("a client has gone: {error}");
            }
        }
    }

    fn dispatch(&mut self, request: Request) -> io::Result<()> {
        let unknown = || objection(Refusal::UnknownJob);
        match request {
            Request::Status => self.answer(|host| Ok(host.status())),
            Request::Peers => self.refresh_presences().answer(|host| Ok(host.network.peers())),
            Request::Members => self.refresh_presences().answer(|host| Ok(host.members())),
            Request::AllMembers => {
                let members = self.refresh_presences().all_members();
                self.reply(members)
            }
            Request::Invite(terms) => self.answer(move |host| host.network.invite(terms)),
            Request::Revoke(whom) => self.reply(self.revoke(whom)),
            Request::Refuse { submitter, refuse } => self.reply(self.refuse(submitter, refuse)),
            Request::Doctor => self.reply(self.doctor()),
            Request::Pause(paused) => self.reply(self.pause(paused)),
            Request::Reload(changed) => {
                self.reply(self.frontend().and_then(|frontend| frontend.reload(&changed).map_err(Objection::Invalid)))
            }
            Request::Dashboard => {
                self.reply(self.frontend().and_then(|frontend| frontend.dashboard().map_err(refused)))
            }
            Request::Jobs => {
                let jobs = self.handle.ask(|host| Ok(host.jobs()));
                self.reply(
                    jobs.map(|jobs| jobs.into_iter().filter_map(|job| job.read(&self.store)).collect::<Vec<_>>()),
                )
            }
            Request::KeptJobs => self.reply(self.kept_jobs()),
            Request::Find(text) => self.reply(self.find(&text)),
            Request::Job(job) => self.reply(self.job(job)),
            Request::View(job) => self.answer(move |host| {
                host.recall(job);
                let spec = host.member.spec(job).map(Arc::unwrap_or_clone).ok_or_else(unknown)?;
                Ok((spec, host.member.state(job).cloned().ok_or_else(|| objection(Refusal::Ended))?))
            }),
            Request::History(job) => self.answer(move |host| {
                host.recall(job);
                host.member.history(job).ok_or_else(unknown)
            }),
            Request::Finished(job) => {
                let finished = self.finished(job);
                self.reply(finished)
            }
            Request::StepsUnderWay(job) => self.answer(move |host| Ok(host.member.steps_under_way(job))),
            Request::Submit { spec, blobs, files } => {
                let blobs = self.receive(blobs, &Files::at(files))?;
                self.reply(blobs.and_then(|blobs| self.submit(*spec, blobs)))
            }
            Request::Inject { job, buckets, blobs, files } => {
                let blobs = self.receive(blobs, &Files::at(files))?;
                self.reply(blobs.and_then(|blobs| self.inject(job, buckets, blobs)))
            }
            Request::HandOver(job) => {
                let reply = self.command(Command::HandOver(job));
                self.reply(reply.map(|reply| matches!(reply, Reply::HandedOver(true))))
            }
            Request::Wait(job) => self.wait(job),
            Request::Result { job, partial } => {
                let result = self.result(job, partial);
                self.reply(result)
            }
            Request::Blob(_, hash) => match self.blob(hash) {
                Ok(bytes) => {
                    self.reply(Ok(std::path::absolute(self.store.files().directory())?))?;
                    frame::write_bytes(&mut self.stream, &bytes)
                }
                Err(objection) => self.reply::<()>(Err(objection)),
            },
            Request::Cancel(job) => self.reply(self.command(Command::Cancel(job)).map(drop)),
            Request::Resume(job, limits) => self.reply(self.command(Command::Resume(job, limits)).map(drop)),
            Request::Close(job) => self.reply(self.command(Command::Close(job)).map(drop)),
            Request::Forget(job) => self.reply(self.forget(job)),
        }
    }

    fn frontend(&self) -> Result<&dyn Frontend, Objection> {
        self.frontend.as_deref().ok_or_else(|| refused("this node was not started by `brownian node`"))
    }

    fn reply<T: Serialize>(&self, reply: Result<T, Objection>) -> io::Result<()> {
        frame::write(&mut &self.stream, &reply)
    }

    fn answer<T: Serialize + Send + 'static>(
        &self,
        question: impl FnOnce(&mut Host) -> Result<T, Objection> + Send + 'static,
    ) -> io::Result<()> {
        self.reply(self.handle.ask(question))
    }

    fn command(&self, command: Command) -> Result<Reply, Objection> {
        let (job, is_cancel) = (command.job(), matches!(command, Command::Cancel(_)));
        self.handle.ask_later(move |host, answer| {
            host.command(command, move |host, reply| {
                _ = answer.send(reply.map_err(|why| host.explain(why, job, is_cancel)))
            })
        })
    }

    /// Reads every blob even after one has failed, so that the client gets to hear why.
    fn receive(&mut self, count: usize, files: &Files) -> io::Result<Result<Vec<Pin>, Objection>> {
        let mut pins = Ok(Vec::new());
        for _ in 0..count {
            let bytes = frame::read_bytes(&mut self.stream)?;
            pins = pins.and_then(|mut pins: Vec<Pin>| {
                pins.push(self.store.put(BlobHash::of(&bytes), &bytes, Some(files))?);
                Ok(pins)
            });
        }
        Ok(pins.map_err(|error| self.disk_failed(error)))
    }

    fn disk_failed(&self, error: storage::Error) -> Objection {
        let objection = refused(format!("the node's store failed: {error}"));
        self.handle.tell(move |host| host.on_disk_error(&error));
        objection
    }

    fn submit(&self, spec: JobSpec, blobs: Vec<Pin>) -> Result<JobId, Objection> {
        self.handle.ask_later(|host, answer| host.submit(spec, blobs, move |job| _ = answer.send(job)))
    }

    fn inject(&self, job: JobId, buckets: Vec<Made>, blobs: Vec<Pin>) -> Result<(), Objection> {
        self.handle.ask_later(move |host, answer| match host.job(job) {
            Ok(status) if status.open && !status.state.has_ended() => {
                blobs.iter().for_each(|pin| _ = host.store.hold(job, pin.hash()));
                host.command(Command::Inject(job, buckets), move |_, reply| {
                    _ = answer.send(reply.map(drop).map_err(objection))
                });
            }
            status => _ = answer.send(status.and(Err(objection(Refusal::NotOpen)))),
        })
    }

    /// A channel that is signalled when the job's state changes, for as long as both its ends are kept.
    fn watch(&self, job: JobId) -> (Arc<SyncSender<()>>, Receiver<()>) {
        let (wake, woken) = sync_channel(1);
        let wake = Arc::new(wake);
        let watcher = (job, Arc::downgrade(&wake));
        self.handle.tell(|host| {
            host.watchers.retain(|(_, wake)| wake.strong_count() > 0);
            host.watchers.push(watcher);
        });
        (wake, woken)
    }

    fn wait(&self, job: JobId) -> io::Result<()> {
        let (_wake, woken) = self.watch(job);
        loop {
            match self.job(job) {
                Ok(status) if !status.state.has_ended() => self.reply(Ok(Update::Progress(status)))?,
                outcome => return self.reply(outcome.map(Update::Final)),
            }
            _ = woken.recv_timeout(PROGRESS_PERIOD);
        }
    }

    fn blob(&mut self, hash: BlobHash) -> Result<Bytes, Objection> {
        self.last_blob = self.store.pin(hash);
        match self.store.read_whole(hash) {
            Ok(bytes) => return Ok(bytes),
            Err(storage::Error::Missing(_)) => {}
            Err(error) => drop(self.disk_failed(error)),
        }
        let absent = move || refused(format!("no member that is up has blob {hash:?}"));
        let pin = self.handle.ask_later(move |host, answer| {
            host.fetch_from_anyone(hash, Box::new(move |_, pin| _ = answer.send(pin.ok_or_else(absent))));
        })?;
        self.last_blob = Some(pin);
        self.store.read(hash).map_err(|error| self.disk_failed(error))
    }

    fn refuse(&self, submitter: String, refuse: bool) -> Result<PeerId, Objection> {
        self.choose(move |host| {
            let submitter = host.network.find_member(&submitter)?.id;
            let refused = &mut host.home.choices.lock().refused;
            _ = if refuse { refused.insert(submitter) } else { refused.remove(&submitter) };
            Ok(submitter)
        })
    }

    fn pause(&self, paused: bool) -> Result<(), Objection> {
        self.choose(move |host| {
            host.home.choices.lock().paused = paused;
            Ok(())
        })
    }

    /// Changes the owner's choices, which take effect at once and last across restarts.
    fn choose<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Host) -> Result<T, Objection> + Send + 'static,
    ) -> Result<T, Objection> {
        let (outcome, home) = self.handle.ask(|host| {
            let outcome = change(host)?;
            host.apply_allowance();
            Ok((outcome, host.home.clone()))
        })?;
        home.save_choices().map(|()| outcome).map_err(|error| self.disk_failed(error))
    }

    fn doctor(&self) -> Result<Vec<Finding>, Objection> {
        let end = Instant::now() + CHECKUP_TIME;
        self.handle.tell(|host| host.network.begin_checkup());
        while !self.handle.ask(|host| Ok(host.network.continue_checkup()))? && Instant::now() < end {
            thread::sleep(PROGRESS_PERIOD / 5);
        }
        let findings = self.handle.ask(|host| Ok(host.findings()))?;
        Ok([findings, self.frontend.as_ref().map(|frontend| frontend.findings()).unwrap_or_default()].concat())
    }
}

fn refused(why: impl Into<String>) -> Objection {
    Objection::Refused(why.into())
}
