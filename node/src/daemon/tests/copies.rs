//! Results that the grid keeps for their submitter.

use std::fs;

use config::ByteSize;
use engine::{Draft, Unattended};
use model::trust::Rights;
use model::{BlobHash, JobId, JobOptions};

use super::*;
use crate::daemon::copies::{Answer, Ask};
use crate::daemon::network::{Piece, Request, Response};

/// Its result is too large to travel in one parcel.
const PROGRAM: &str = "< (replace Task:i by Done:i:hash(i)), for i in 1..4000 yield Task:i >";

impl Node {
    fn finish_a_job(&self) -> JobId {
        let (program, files) = (language::compile("test.hocl", PROGRAM).unwrap().program, files::Files::temporary());
        let draft = Draft::new(program, Vec::new(), Vec::new(), files.clone(), &mut Unattended).unwrap();
        let job = draft.prepare(JobOptions::default(), 1);
        let job = self.ask().submit(model::JobSpec { name: "kept".into(), ..job.spec }, &job.blobs, &files).unwrap();
        self.ask().wait(job, |_| {}).unwrap();
        job
    }

    fn result(&self, job: JobId) -> Option<Vec<bytes::Bytes>> {
        let (mut client, files) = (self.ask(), files::Files::temporary());
        let result = client.result(job, false).ok()?;
        result.buckets.iter().map(|meta| client.blob(job, meta.hash, &files).ok()).collect()
    }

    fn holds(&self, job: JobId) -> bool {
        self.dirs.data.join(format!("grid/copies/{job}/parcel")).exists()
    }

    fn lose_all_but_the_key(&mut self, ticket: Option<Ticket>) {
        self.stop();
        fs::remove_dir_all(self.dirs.data.join("grid")).unwrap();
        self.start(ticket);
    }

    fn put(&self, to: &Node, request: Request) -> Response {
        let (handle, to) = (&self.daemon.as_ref().unwrap().handle, to.daemon.as_ref().unwrap().id());
        handle.survey(vec![(to, request)], PATIENCE).pop().unwrap().1
    }
}

/// A submitter that works alone, a member that keeps, and a result that both have.
fn kept_result() -> (Node, Node, JobId, Vec<bytes::Bytes>) {
    let a = Node::new("a", 1, None);
    let job = a.finish_a_job();
    let b = Node::new("b", 0, a.invite(Terms::default()));
    eventually("a copy", || b.holds(job));
    let result = a.result(job).unwrap();
    (a, b, job, result)
}

#[test]
fn a_submitter_that_has_lost_all_but_its_key_gets_its_result_back_and_keeps_it() {
    let (mut a, mut b, job, result) = kept_result();
    let ticket = a.invite(Terms { admits_for: Some(Duration::ZERO), ..Terms::public() });
    b.start(None);
    a.lose_all_but_the_key(ticket);
    a.sees(&["b"]);
    assert!(a.ask().jobs().unwrap().is_empty());
    eventually("the job to be listed", || a.ask().kept_jobs().unwrap().iter().map(|job| job.id).eq([job]));
    for name in ["kept", &job.to_string(), &job.to_string()[..8]] {
        eventually("the job to be found", || a.ask().find(name).is_ok_and(|found| found == job));
    }
    eventually("the result", || a.result(job).as_ref() == Some(&result));
    eventually("the result to be the node's own again", || a.ask().jobs().unwrap().len() == 1);
    b.stop();
    assert_eq!(a.result(job), Some(result));
}

#[test]
fn only_those_who_may_submit_get_a_colleagues_result() {
    let (mut a, b, job, result) = kept_result();
    let [colleague, worker, stranger] = [
        ("colleague", Terms { rights: Rights::SUBMIT, ..Terms::default() }),
        ("worker", Terms { rights: Rights::WORK, ..Terms::default() }),
        ("stranger", Terms::public()),
    ]
    .map(|(name, terms)| Node::new(name, 0, a.invite(terms)));
    b.sees(&["a", "colleague", "stranger", "worker"]);
    a.stop();
    eventually("the colleague to get the result", || colleague.result(job).as_ref() == Some(&result));
    assert!(colleague.ask().forget(job).is_err());
    for node in [&worker, &stranger] {
        assert!(node.result(job).is_none() && node.ask().kept_jobs().unwrap().is_empty() && !node.holds(job));
        assert!(matches!(node.put(&b, Request::Copies(Ask::Parcel(job))), Response::Copies(Answer::Declined)));
    }
    let largest = BlobHash::of(result.iter().max_by_key(|bytes| bytes.len()).unwrap());
    let piece = || Request::Piece(Piece { hash: largest, offset: 0, length: 1 });
    assert!(matches!(colleague.put(&b, piece()), Response::Piece(_)));
    eventually("the copy alone to have the bucket", || matches!(stranger.put(&b, piece()), Response::Absent));
}

#[test]
fn forgetting_reaches_a_holder_that_was_away_and_needs_only_the_key() {
    let (mut a, mut b, job, _) = kept_result();
    let c = Node::new("c", 0, a.invite(Terms::default()));
    eventually("a second copy", || c.holds(job));
    b.stop();
    a.lose_all_but_the_key(a.invite(Terms::default()));
    eventually("the job to be forgotten", || a.ask().forget(job).is_ok());
    eventually("the copy to go", || !c.holds(job));
    a.start(None);
    assert!(b.holds(job));
    b.start(None);
    eventually("the sleeper's copy to go", || !b.holds(job));
    assert!(a.result(job).is_none() && a.ask().kept_jobs().unwrap().is_empty());
}

#[test]
fn two_members_with_room_keep_a_result_and_a_holder_that_may_submit_reads_its_own_copy() {
    let mut a = Node::new("a", 1, None);
    let terms = Terms { rights: Rights::KEEP | Rights::SUBMIT, ..Terms::default() };
    let mut keepers = ["b", "c", "d", "e"].map(|name| Node::new(name, 0, a.invite(terms)));
    keepers[0].settings.disk = Some(ByteSize::kb(20));
    keepers[0].start(None);
    a.sees(&["b", "c", "d", "e"]);
    let job = a.finish_a_job();
    let result = a.result(job);
    eventually("two copies", || keepers.iter().filter(|node| node.holds(job)).count() == 2);
    assert!(!keepers[0].holds(job));
    a.stop();
    let holder = keepers.into_iter().filter(|node| node.holds(job)).last().unwrap();
    assert_eq!(holder.result(job), result);
}
