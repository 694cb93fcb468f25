//! The node's event loop: events in to the member's state machine, and its actions out to the world.

use std::collections::HashMap;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use config::Settings;
use model::trust::{Rights, Roster, Signature};
use model::{JobId, PeerId};
use parking_lot::Mutex;
use protocol::{Action, Clearance, Command, Event, Member, Refusal, Reply, Token, Trust};
use storage::Store;
use tokio::sync::mpsc;
use tracing::{info, warn};

use super::copies::Copies;
use super::disk::Disk;
use super::given::Account;
use super::handle::Call;
use super::network::{self, AddressBook, Channel, Gate, Network, Purpose, Request, Response};
use super::results::Results;
use super::shelf::Shelf;
use super::steps::Steps;
use super::transfer::Transfers;
use super::{Allowance, Error, Handle, Home, Tap, unix_time};

/// The protocol hands its work on within five seconds.
const STOP_WITHIN: Duration = Duration::from_secs(7);
/// Lets the last responses leave before the connections close.
const FAREWELL: Duration = Duration::from_millis(20);

type OnReply = Box<dyn FnOnce(&mut Host, Result<Reply, Refusal>)>;

pub struct Host {
    pub member: Member,
    pub network: Network,
    pub store: Store,
    pub home: Arc<Home>,
    pub handle: Handle,
    pub name: String,
    pub allowance: Allowance,
    pub low_priority: bool,
    pub steps: Steps,
    pub transfers: Transfers,
    pub disk: Disk,
    pub account: Account,
    pub results: Results,
    pub shelf: Shelf,
    pub copies: Copies,
    /// Clients to wake when a job's state changes.
    pub watchers: Vec<(JobId, Weak<SyncSender<()>>)>,
    pub tap: Option<Arc<dyn Tap>>,
    pub started: u64,
    pub stop_by: Option<Instant>,
    epoch: Instant,
    last_token: Token,
    channels: HashMap<Token, Channel>,
    commands: HashMap<Token, OnReply>,
}

struct Credentials {
    home: Arc<Home>,
    gate: Arc<Mutex<Gate>>,
}

impl Trust for Credentials {
    fn sign(&self, purpose: &str, message: &[u8]) -> Signature {
        self.home.key.sign(purpose, message)
    }

    fn verifies(&self, signature: &Signature, signer: &PeerId, purpose: &str, message: &[u8]) -> bool {
        signature.verifies(signer, purpose, message)
    }

    fn clearance(&self, peer: &PeerId) -> Clearance {
        let gate = self.gate.lock();
        let Ok(standing) = gate.standing(peer) else { return Clearance::default() };
        let site = gate.room.places.get(peer).map_or(0, |place| place.site);
        drop(gate);
        let refused = if self.home.choices.lock().refused.contains(peer) { Rights::SUBMIT } else { Rights::NONE };
        Clearance { rights: standing.rights.without(refused), trusted: !standing.public, site }
    }

    fn may_revoke(&self, sponsor: &PeerId, member: &PeerId) -> bool {
        self.gate.lock().revokers_of(member).contains(sponsor)
    }
}

impl Host {
    pub async fn start(
        home: Arc<Home>,
        (roster, book): (Roster, AddressBook),
        settings: Settings,
        handle: Handle,
    ) -> Result<Self, Error> {
        let store = Store::open(&home.grid_dir(), home.durability)?;
        let (me, name, allowance) = (home.key.id(), settings.name.clone(), Allowance::from(&settings));
        info!("node {me:.12} of grid {:.12}", roster.grid());
        let low_priority = settings.low_priority;
        let network = Network::start(home.key.clone(), settings, roster, book, store.clone()).await?;
        let credentials = Credentials { home: home.clone(), gate: network.gate.clone() };
        let member = Member::new(me, engine::VERSION, Box::new(credentials), fastrand::u64(..));
        let mut host = Self {
            account: Account::open(&home)?,
            member,
            network,
            store,
            home,
            handle,
            name,
            allowance: allowance.clone(),
            low_priority,
            steps: Steps::default(),
            transfers: Transfers::default(),
            disk: Disk::default(),
            results: Results::default(),
            shelf: Shelf::default(),
            copies: Copies::default(),
            watchers: Vec::new(),
            tap: None,
            started: unix_time(),
            stop_by: None,
            epoch: Instant::now(),
            last_token: 0,
            channels: HashMap::new(),
            commands: HashMap::new(),
        };
        host.allow(allowance);
        host.restore_jobs()?;
        Ok(host)
    }

    pub async fn run(&mut self, mut calls: mpsc::Receiver<Call>) {
        while self.stop_by.is_none_or(|end| Instant::now() < end) {
            while let Some(action) = self.member.poll() {
                self.perform(action);
            }
            let tick = self.member.next_deadline().map(|deadline| self.epoch + deadline);
            let chores = [self.tend_disk(), self.results.due, self.transfers.tick_at, self.steps.tick_at];
            let deadline = chores.into_iter().chain([tick, self.stop_by]).flatten().min();
            tokio::select! {
                event = self.network.next() => self.on_network(event),
                Some(call) = calls.recv() => call(self),
                () = sleep_until(deadline) => {
                    if tick.is_some_and(|tick| tick <= Instant::now()) {
                        self.feed(Event::Tick);
                    }
                    self.tend_results();
                    self.tend_transfers();
                    self.tend_steps();
                }
            }
        }
    }

    /// The actions that come of it are performed before the loop next waits.
    pub fn feed(&mut self, event: Event) {
        if let Some(job) = self.member.job_of(&event) {
            self.recall(job);
        }
        self.member.handle(self.clock(), event);
    }

    /// The time as the member counts it.
    pub fn clock(&self) -> Duration {
        self.epoch.elapsed()
    }

    pub fn command(&mut self, command: Command, on_reply: impl FnOnce(&mut Self, Result<Reply, Refusal>) + 'static) {
        let token = self.token();
        self.commands.insert(token, Box::new(on_reply));
        self.feed(Event::Command { token, command });
    }

    pub fn token(&mut self) -> Token {
        self.last_token += 1;
        self.last_token
    }

    fn on_network(&mut self, event: network::Event) {
        match event {
            network::Event::Up(peer) => {
                self.review_copies_after(peer, true);
                self.feed(Event::PeerUp(peer));
            }
            network::Event::Down(peer) => {
                self.review_copies_after(peer, false);
                self.feed(Event::PeerDown(peer));
            }
            network::Event::Request { from, request: Request::Job(request), channel } => {
                let token = self.token();
                self.channels.insert(token, channel);
                self.feed(Event::Request { token, from, request });
            }
            network::Event::Request { from, request: Request::Piece(piece), channel } => {
                self.serve_piece(from, piece, channel)
            }
            network::Event::Request { from, request: Request::Copies(ask), channel } => {
                self.on_copy_request(from, ask, channel)
            }
            network::Event::Request { from, request: Request::Route { hash, avoid }, channel } => {
                self.serve_route(from, hash, &avoid, channel);
            }
            network::Event::Request { request, channel, .. } => {
                if let Request::Doubt(hash) = request {
                    self.check_blob(hash);
                }
                self.network.respond(channel, Response::Noted);
            }
            network::Event::Answer { purpose: Purpose::Job(token), response } => self.feed(match response {
                Some(Response::Job(response)) => Event::Response { token, response },
                _ => Event::RequestFailed { token },
            }),
            network::Event::Answer { purpose: Purpose::Piece { piece, source, asked }, response } => {
                self.on_piece(piece, source, asked, response);
            }
            network::Event::Answer { purpose: Purpose::Route(blob), response } => {
                self.on_route(blob, if let Some(Response::Route(via)) = response { via } else { None });
            }
            network::Event::Answer { .. } => {}
            network::Event::Gossip { author, gossip } => self.feed(Event::Gossip { author, gossip }),
            network::Event::Located { hash, found } => self.on_located(hash, found),
            network::Event::PresenceWanted => {
                self.count_time_given();
                self.report_presence();
                self.tend_copies();
            }
            network::Event::Learned => self.disk.save_membership_soon(),
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Request { token, to, request } => {
                self.network.request(to, Request::Job(request), Purpose::Job(token))
            }
            Action::Respond { token, response } => {
                if let Some(channel) = self.channels.remove(&token) {
                    self.network.respond(channel, Response::Job(response));
                }
            }
            Action::Publish(gossip) => self.network.publish(&gossip),
            Action::Subscribe(job) => self.network.subscribe(job),
            Action::Unsubscribe(job) => self.network.unsubscribe(job),
            Action::Run { token, assignment } => self.start_step(token, *assignment),
            Action::WrapUp { token, ways } => self.wrap_up_step(token, ways),
            Action::Cancel { token } => self.steps.cancel(token),
            Action::Fetch { token, job, blob, from } => self.fetch_for_job(token, job, blob, from),
            Action::Release { job, blobs } => self.store.release(job, &blobs),
            Action::ReleaseAll(job) => {
                self.steps.cancel_all(job);
                self.steps.forget(job);
                self.stop_fetching(job);
                self.store.release_all(job);
                self.disk.compact_later();
            }
            Action::Persist(record) => self.store.save(&record.key().to_bytes(), record.encode()),
            Action::Erase(key) => self.store.erase(&key.to_bytes()),
            Action::Flush { token } => self.disk.flush(token),
            Action::Reply { token, reply } => {
                if let Some(on_reply) = self.commands.remove(&token) {
                    on_reply(self, reply);
                }
            }
            Action::Changed { job, state } => {
                let watchers = self.watchers.iter().filter(|(watched, _)| *watched == job);
                watchers.filter_map(|(_, wake)| wake.upgrade()).for_each(|wake| _ = wake.try_send(()));
                self.results.review(job);
                if state.has_ended() {
                    self.steps.forget(job);
                    self.disk.compact_later();
                } else {
                    info!("job {job:.12} is {state}");
                }
            }
            Action::Banned(peer) => warn!("{peer:.12} signed a false receipt; its work is refused from now on"),
            Action::Stopped => self.stop_by = Some(Instant::now() + FAREWELL),
        }
    }

    pub fn stop(&mut self) {
        if self.stop_by.is_some() {
            return self.halt();
        }
        info!("stopping, once the work in hand is handed on");
        self.stop_by = Some(Instant::now() + STOP_WITHIN);
        self.end_steps_soon();
        self.feed(Event::Stop);
    }

    pub fn halt(&mut self) {
        self.stop_by = Some(Instant::now());
    }

    pub fn shut_down(mut self) {
        self.close_account();
        drop(self.steps);
        if self.home.durability != storage::Durability::None {
            let saved = self.home.save_roster(&self.network.gate).and(self.home.save_book(&self.network.book));
            if let Err(error) = saved.and(self.store.close()) {
                warn!("not everything could be saved: {error}");
            }
        }
    }
}

async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        None => std::future::pending().await,
        // The timer would round this up to the next millisecond.
        Some(deadline) if deadline <= Instant::now() => tokio::task::yield_now().await,
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
    }
}
