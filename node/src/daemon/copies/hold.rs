//! A holder's part: taking copies of other members' results, and showing them to those who may see them.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use model::trust::Rights;
use model::{JobId, PeerId};
use protocol::JobStatus;
use tracing::debug;

use super::{Agent, Answer, Ask, FETCHES_AT_ONCE, Parcel, Record};
use crate::daemon::Host;
use crate::daemon::network::{Channel, Response};

/// The submitter hears that a copy is still under way after this long, and asks again later.
const LONGEST_SILENCE: Duration = Duration::from_secs(2);
const RECORDS_IN_A_PAGE: usize = 4096;
pub const STATUSES_IN_A_PAGE: usize = 8;

/// The one copy that is being made.
pub struct Incoming {
    record: Record,
    /// The submitter's request, until it is answered.
    offer: Option<(Channel, Instant)>,
    is_given_up: bool,
    withdrawal: Option<Record>,
}

/// Whose results a member may see: everybody's if it may submit, and otherwise its own.
#[derive(Clone, Copy)]
struct Reader {
    id: PeerId,
    sees_all: bool,
}

impl Host {
    pub(in crate::daemon) fn on_copy_request(&mut self, from: PeerId, ask: Ask, channel: Channel) {
        let reader = Reader { id: from, sees_all: self.is_trusted_to(&from, Rights::SUBMIT) };
        let is_own = |job| self.job(job).is_ok_and(|job| job.submitter == self.home.key.id() && job.state.has_ended());
        match ask {
            _ if !self.is_trusted_to(&from, Rights::NONE) => self.answer_copy_request(channel, Answer::Declined),
            Ask::Keep(record) => self.on_offer(from, record, channel),
            Ask::Parcel(job) if is_own(job) && (reader.sees_all || self.is_trusted_to(&from, Rights::KEEP)) => {
                self.collect(job, |host, collected| {
                    host.answer_off_thread(channel, |agent| {
                        let (result, _pins) = collected.ok()?;
                        agent.pack(&result).map(Answer::Parcel)
                    });
                });
            }
            Ask::Parcel(job) => self.answer_off_thread(channel, move |agent| {
                agent.record_for(reader, job)?;
                agent.store.open_copy(job);
                agent.store.copy_parcel(job).map(Answer::Parcel)
            }),
            Ask::Records { jobs, only_mine } => {
                let reader = Reader { sees_all: reader.sees_all && !only_mine, ..reader };
                self.answer_off_thread(channel, move |agent| Some(agent.page_of_records(reader, jobs)));
            }
            Ask::Statuses(jobs) => self.answer_off_thread(channel, move |agent| {
                let shown =
                    jobs.into_iter().take(STATUSES_IN_A_PAGE).filter(|&job| agent.record_for(reader, job).is_some());
                Some(Answer::Statuses(shown.filter_map(|job| agent.own_status(job)).collect()))
            }),
        }
    }

    fn answer_copy_request(&mut self, channel: Channel, answer: Answer) {
        self.network.respond(channel, Response::Copies(answer));
    }

    fn answer_off_thread(&self, channel: Channel, answer: impl FnOnce(Agent) -> Option<Answer> + Send + 'static) {
        let agent = self.copy_agent();
        self.handle.offload(
            move || answer(agent),
            |host, answer| host.answer_copy_request(channel, answer.unwrap_or(Answer::Declined)),
        );
    }

    fn on_offer(&mut self, from: PeerId, record: Record, channel: Channel) {
        if record.submitter != from || !record.is_genuine() {
            return self.answer_copy_request(channel, Answer::Declined);
        }
        if record.is_withdrawal() {
            let is_its =
                |incoming: &&mut Incoming| (incoming.record.job, incoming.record.submitter) == (record.job, from);
            if let Some(incoming) = self.copies.incoming.as_mut().filter(is_its) {
                incoming.withdrawal = Some(record.clone());
                self.give_up_copy();
            }
            return self.answer_off_thread(channel, move |agent| agent.apply_withdrawal(&record));
        }
        if !self.is_trusted_to(&self.home.key.id(), Rights::KEEP)
            || !self.is_trusted_to(&from, Rights::SUBMIT)
            || self.home.choices.lock().refused.contains(&from)
            || self.copies.failed.take_if(|job| *job == record.job).is_some()
        {
            return self.answer_copy_request(channel, Answer::Declined);
        }
        if self.copies.incoming.is_some() {
            return self.answer_copy_request(channel, Answer::Busy);
        }
        let (agent, offer) = (self.copy_agent(), Some((channel, Instant::now())));
        self.copies.incoming = Some(Incoming { record: record.clone(), offer, is_given_up: false, withdrawal: None });
        self.handle.offload(move || agent.take_copy(&record).is_some(), Self::on_copy_ended);
    }

    fn on_copy_ended(&mut self, is_kept: bool) {
        let Some(Incoming { record, offer, withdrawal, .. }) = self.copies.incoming.take() else { return };
        if let Some(withdrawal) = withdrawal {
            let agent = self.copy_agent();
            self.handle.offload(move || agent.apply_withdrawal(&withdrawal), |_, _| {});
        }
        match offer {
            Some((channel, _)) => {
                self.answer_copy_request(channel, if is_kept { Answer::Kept } else { Answer::Declined })
            }
            None => self.copies.failed = (!is_kept).then_some(record.job),
        }
    }

    pub(super) fn answer_slow_offer(&mut self) {
        let incoming = self.copies.incoming.as_mut();
        if let Some((channel, _)) =
            incoming.and_then(|it| it.offer.take_if(|(_, since)| since.elapsed() > LONGEST_SILENCE))
        {
            self.answer_copy_request(channel, Answer::Busy);
        }
    }

    /// Ends the copy that is being made, if there is one, since its downloads take room that a job may need.
    pub(in crate::daemon) fn give_up_copy(&mut self) {
        if self.copies.incoming.as_mut().is_some_and(|incoming| !std::mem::replace(&mut incoming.is_given_up, true)) {
            self.stop_fetching_copy();
        }
    }
}

impl Agent {
    fn record_for(&self, reader: Reader, job: JobId) -> Option<Record> {
        self.own_record(job).filter(|record| reader.sees_all || record.submitter == reader.id)
    }

    pub(super) fn own_status(&self, job: JobId) -> Option<JobStatus> {
        Some(self.store.copy_parcel::<Parcel>(job)?.open(job)?.status)
    }

    fn page_of_records(&self, reader: Reader, wanted: RangeInclusive<JobId>) -> Answer {
        let jobs = if wanted.start() == wanted.end() { vec![*wanted.start()] } else { self.store.copied_jobs() };
        let mut records =
            jobs.into_iter().filter(|job| wanted.contains(job)).filter_map(|job| self.record_for(reader, job));
        Answer::Records(records.by_ref().take(RECORDS_IN_A_PAGE).collect(), records.next().map(|record| record.job))
    }

    fn apply_withdrawal(&self, withdrawal: &Record) -> Option<Answer> {
        self.own_record(withdrawal.job).filter(|held| held.submitter == withdrawal.submitter)?;
        self.store.withdraw_copy(withdrawal.job, withdrawal.encode()).ok().map(|()| Answer::Kept)
    }

    /// Fetches the offered result from its submitter, unless it is here already or does not fit.
    fn take_copy(&self, offered: &Record) -> Option<()> {
        let (job, from) = (offered.job, offered.submitter);
        if self.own_record(job).is_some_and(|held| held.submitter == from && held.revision >= offered.revision) {
            return Some(());
        }
        if offered.has_expired() || !self.store.has_room_for_copy(offered.bytes) {
            return None;
        }
        let Answer::Parcel(parcel) = self.ask(from, Ask::Parcel(job))? else { return None };
        let result = parcel.open(job).filter(|result| result.spec.submitter == from)?;
        let note = |error: &storage::Error| debug!("no copy of job {job:.12} is kept: {error}");
        let copy = self.store.begin_copy(job).inspect_err(note).ok()?;
        for blobs in parcel.lacking(&result).chunks(FETCHES_AT_ONCE) {
            let pins = self.fetch(blobs, move |host, blob, pins| {
                if host.copies.incoming.as_ref().is_some_and(|incoming| !incoming.is_given_up) {
                    host.fetch_for_copy(blob, from, pins);
                }
            })?;
            pins.iter().try_for_each(|pin| copy.add(pin)).inspect_err(note).ok()?;
        }
        copy.finish(parcel.record.encode(), &parcel).inspect_err(note).ok()
    }
}
