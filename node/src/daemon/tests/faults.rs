//! Jobs on nodes whose disks are full or damaged, or that are stopped, paused or refuse the submitter.

use std::fs;
use std::path::PathBuf;

use config::ByteSize;
use engine::{Draft, Input, Job, Unattended};
use model::trust::Rights;
use model::{JobId, JobOptions};

use super::*;
use crate::control::{self, JobState};
use crate::daemon::Allowance;

/// Large buckets that do not compress, and a result that shows any molecule lost or counted twice.
const PROGRAM: &str = "let count = replace Task:i:noise by i in
    let add = replace a::Int, b::Int by a + b in
    < count, add, for i in 1..40000 yield Task:i:hash(i) >";
const RESULT: &str = "800020000";

impl Node {
    fn try_submit(&self) -> Result<JobId, control::Error> {
        let program = language::compile("test.hocl", PROGRAM).unwrap().program;
        let job = Draft::new(program, Vec::new(), Vec::new(), files::Files::temporary(), &mut Unattended)
            .unwrap()
            .prepare(JobOptions::default(), 2);
        self.ask().submit(job.spec, &job.blobs, &files::Files::temporary())
    }

    fn submit(&self) -> JobId {
        self.try_submit().unwrap()
    }

    #[track_caller]
    fn gets_the_result(&self, job: JobId) {
        let mut client = self.ask();
        eventually("the job to end", || client.job(job).unwrap().state.has_ended());
        let (result, files) = (client.result(job, false).unwrap(), files::Files::temporary());
        let package: Vec<_> =
            result.spec.package.iter().map(|blob| client.blob(job, blob.hash, &files).unwrap()).collect();
        let read = |meta: model::Meta| Input { bytes: client.blob(job, meta.hash, &files).unwrap(), meta };
        let buckets: Vec<_> = result.buckets.into_iter().map(read).collect();
        let contents = Job::load(&package, files).unwrap().worker().unwrap().read(&buckets).unwrap();
        let numbers =
            contents.molecules.iter().map(|value| value.to_string()).filter(|text| text.starts_with(char::is_numeric));
        assert_eq!(numbers.collect::<Vec<_>>(), [RESULT]);
    }

    fn files(&self, kind: &str) -> Vec<PathBuf> {
        fs::read_dir(self.dirs.data.join("grid").join(kind)).unwrap().map(|file| file.unwrap().path()).collect()
    }

    fn ruin_database(&mut self) {
        self.stop();
        fs::write(self.dirs.data.join("grid/records/conf"), [0xff; 62]).unwrap();
    }

    fn steps(&self) -> u64 {
        self.ask().status().unwrap().steps
    }
}

/// A submitter that does no work, and a worker that is paused.
fn pair() -> (Node, Node) {
    let a = Node::new("a", 0, None);
    let b = Node::new("b", 1, a.invite(Terms::default()));
    b.ask().pause(true).unwrap();
    a.sees(&["b"]);
    (a, b)
}

#[test]
fn a_job_waits_for_a_paused_worker_and_then_gives_its_disk_back() {
    let (a, mut b) = pair();
    let job = a.submit();
    assert!(a.ask().hand_over(job).unwrap());
    b.start(None);
    b.sees(&["a"]);
    assert!(b.ask().status().unwrap().activity.contains("paused"));
    assert_eq!((b.steps(), a.ask().job(job).unwrap().state), (0, JobState::Running));
    assert!(!a.files("blobs").is_empty() && !b.files("blobs").is_empty());
    b.ask().pause(false).unwrap();
    a.gets_the_result(job);
    eventually("the buckets to be deleted", || a.files("blobs").is_empty() && b.files("blobs").is_empty());
    a.ask().forget(job).unwrap();
    eventually("the result to be deleted", || {
        a.ask().status().unwrap().disk_bytes == 0 && a.files("results").is_empty()
    });
}

#[test]
fn damaged_buckets_are_replaced_from_the_other_copy() {
    for victim in 0..2 {
        let (a, b) = pair();
        let job = a.submit();
        assert!(a.ask().hand_over(job).unwrap());
        for file in [&a, &b][victim].files("blobs") {
            let mut bytes = fs::read(&file).unwrap();
            bytes[100] ^= 1;
            fs::write(file, bytes).unwrap();
        }
        let _c = (victim == 0).then(|| Node::new("c", 1, a.invite(Terms::default())));
        b.ask().pause(victim == 0).unwrap();
        a.gets_the_result(job);
    }
}

#[test]
fn a_full_disk_costs_no_result() {
    let (a, mut b) = pair();
    b.settings.disk = Some(ByteSize::kb(20));
    b.start(None);
    b.ask().pause(false).unwrap();
    let job = a.submit();
    eventually("b to say that it is full", || b.ask().status().unwrap().activity.contains("the disk is full"));
    b.daemon.as_ref().unwrap().handle().allow(Allowance { disk: None, ..Allowance::from(&b.settings) });
    a.gets_the_result(job);

    eventually("the first job's buckets to go", || a.files("blobs").is_empty());
    a.daemon.as_ref().unwrap().handle().allow(Allowance { disk: Some(0), ..Allowance::from(&a.settings) });
    assert!(a.try_submit().unwrap_err().to_string().contains("`disk` setting"));
    a.gets_the_result(job);
}

#[test]
fn a_store_that_will_not_open_costs_neither_a_running_job_nor_a_result() {
    let mut a = Node::new("a", 0, None);
    let job = a.submit();
    eventually("the submission to be archived", || {
        a.files("results").iter().any(|file| file.ends_with(job.to_string()))
    });
    a.ruin_database();
    a.settings.threads = 1;
    a.start(None);
    a.gets_the_result(job);
    let is_archived = move |host: &mut super::super::Host| Ok(host.has_final_result(job));
    eventually("the result to be archived", || a.daemon.as_ref().unwrap().handle.ask(is_archived).unwrap());
    a.ruin_database();
    a.start(None);
    assert_eq!(a.ask().find(&job.to_string()[..6]).unwrap(), job);
    a.gets_the_result(job);
    assert_eq!(a.steps(), 0);
}

#[test]
fn a_job_goes_on_when_its_submitter_is_told_to_stop() {
    let (mut a, b) = pair();
    let job = a.submit();
    assert!(a.ask().hand_over(job).unwrap());
    let daemon = a.daemon.take().unwrap();
    daemon.stopper().stop();
    daemon.wait();
    b.ask().pause(false).unwrap();
    eventually("b to finish alone", || b.ask().job(job).unwrap().state == JobState::Done);
    a.start(None);
    a.gets_the_result(job);
}

#[test]
fn a_worker_may_not_submit_and_may_refuse_a_submitter() {
    let (a, b) = pair();
    assert!(b.try_submit().unwrap_err().to_string().contains("may not submit"));
    b.ask().refuse("a", true).unwrap();
    b.ask().pause(false).unwrap();
    let job = a.submit();
    let _c = Node::new("c", 1, a.invite(Terms { rights: Rights::WORK, ..Terms::default() }));
    a.gets_the_result(job);
    assert_eq!((b.steps(), b.ask().jobs().unwrap().len()), (0, 0));
    eventually("the refused submission to be deleted", || b.files("blobs").is_empty());
}

#[test]
fn a_keeper_with_no_threads_checks_an_open_grids_work() {
    let a = Node::new("a", 0, None);
    let b = Node::new("b", 1, a.invite(Terms::public()));
    a.gets_the_result(a.submit());
    let volunteer = a.ask().members().unwrap().into_iter().find(|member| member.name == "b").unwrap();
    assert!(volunteer.standing.public && volunteer.credit.checked_work > 0 && b.steps() > 0, "{volunteer:?}");
}
