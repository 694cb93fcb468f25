use std::fs;
use std::path::Path;

use libp2p::kad::Record;
use libp2p::kad::store::RecordStore;
use model::{BlobHash, JobId};

use super::*;

mod attached;
mod copies;

const JOB: JobId = JobId([1; 20]);
const OTHER: JobId = JobId([2; 20]);
const LARGE: usize = 100_000;

fn open(dir: &Path) -> (Store, Vec<Vec<u8>>) {
    let store = Store::open(dir, Durability::PowerLoss).unwrap();
    let records = Store::records(&store, b"").unwrap();
    (store, records)
}

fn keep(store: &Store, job: JobId, bytes: &[u8]) -> BlobHash {
    let pin = store.put(BlobHash::of(bytes), bytes, None).unwrap();
    assert!(store.hold(job, pin.hash()));
    pin.hash()
}

fn files(dir: &Path) -> usize {
    fs::read_dir(dir.join("blobs")).unwrap().count()
}

fn size(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| size(&entry.unwrap().path())).sum(),
        Err(_) => fs::metadata(path).unwrap().len(),
    }
}

#[test]
fn what_was_committed_survives_a_restart_and_the_rest_leaves_no_litter() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = open(dir.path());
    let (small, large) = (keep(&store, JOB, b"small"), keep(&store, JOB, &[7; LARGE]));
    store.save(b"kept", b"value".to_vec());
    store.save(b"erased", b"gone".to_vec());
    store.commit(Durability::Crash).unwrap();
    store.erase(b"erased");
    store.commit(Durability::PowerLoss).unwrap();
    keep(&store, JOB, &[8; LARGE]);
    drop(store);

    let (store, records) = open(dir.path());
    assert_eq!((records, store.held_by(JOB).len(), files(dir.path())), (vec![b"value".to_vec()], 2, 1));
    assert_eq!(store.read(large).unwrap(), [7; LARGE][..]);
    let record = |hash| BucketRecord::read(&store.get(&BucketRecord::key(hash)).unwrap()).unwrap().1;
    assert_eq!(record(small), BucketRecord { size: 5, bytes: Some("small".into()) });
    assert_eq!(record(large), BucketRecord { size: LARGE as u64, bytes: None });
}

#[test]
fn bytes_go_with_their_last_holder_or_pin() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = open(dir.path());
    let hash = keep(&store, JOB, &[7; LARGE]);
    keep(&store, OTHER, &[7; LARGE]);
    let left = || store.commit(Durability::Crash).map(|()| (files(dir.path()), store.bytes())).unwrap();
    store.release(JOB, &[hash]);
    assert_eq!(left(), (1, LARGE as u64));
    let pin = store.pin(hash);
    store.release_all(OTHER);
    assert_eq!(left(), (1, LARGE as u64));
    drop(pin);
    assert_eq!(left(), (0, 0));
}

#[test]
fn a_damaged_blob_is_dropped_and_can_be_stored_again() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = open(dir.path());
    for damage in [&[9; LARGE][..], &[7; 10]] {
        let hash = keep(&store, JOB, &[7; LARGE]);
        let _pin = store.pin(hash);
        fs::write(store.path_of(&hash), damage).unwrap();
        assert!(matches!(store.read(hash), Err(Error::Damaged(_))));
        assert!(matches!(store.read(hash), Err(Error::Missing(_))));
        assert_eq!((store.held_by(JOB), store.bytes()), (Vec::new(), 0));
        keep(&store, JOB, &[7; LARGE]);
        store.commit(Durability::Crash).unwrap();
        assert_eq!(store.read(hash).unwrap(), [7; LARGE][..]);
    }
}

#[test]
fn the_budget_refuses_until_something_is_released() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = open(dir.path());
    store.set_budget(Some(LARGE as u64 + 10));
    keep(&store, JOB, &[7; LARGE]);
    assert!(store.put(BlobHash::of(&[8; LARGE]), &[8; LARGE], None).is_err_and(|error| error.is_lack_of_space()));
    store.release_all(JOB);
    keep(&store, JOB, &[8; LARGE]);
    assert_eq!(files(dir.path()), 1);
}

#[test]
fn results_outlive_a_database_that_will_not_open() {
    let ruin: [fn(&Path); 3] = [
        |records| fs::write(records.join("conf"), [0xff; 62]).unwrap(),
        |records| fs::write(records.join("db"), vec![0x5a; 1 << 20]).unwrap(),
        |records| fs::remove_dir_all(records).and_then(|()| fs::write(records, "a file")).unwrap(),
    ];
    for ruin in ruin {
        let dir = tempfile::tempdir().unwrap();
        let (store, _) = open(dir.path());
        let blobs = [keep(&store, JOB, b"small"), keep(&store, JOB, &[7; LARGE])];
        store.archive(JOB, &"the result", &blobs).unwrap();
        store.close().unwrap();
        ruin(&dir.path().join("records"));

        let (store, _) = open(dir.path());
        store.commit(Durability::Crash).unwrap();
        assert_eq!(store.archived::<String>(JOB).unwrap(), "the result");
        assert_eq!(blobs.map(|hash| store.read(hash).unwrap().len()), [5, LARGE]);
        store.forget(JOB);
        store.commit(Durability::Crash).unwrap();
        assert_eq!((files(dir.path()), store.bytes()), (0, 0));
    }
}

#[test]
fn the_database_gives_its_space_back() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = open(dir.path());
    let keys = || (0..4000u32).map(u32::to_le_bytes);
    keys().for_each(|key| store.save(&key, vec![1; 2000]));
    store.commit(Durability::Crash).unwrap();
    keys().skip(1).for_each(|key| store.erase(&key));
    store.commit(Durability::Crash).unwrap();
    store.compact();
    assert!(size(dir.path()) < 2 << 20, "{} bytes are left", size(dir.path()));
    store.save(b"later", vec![2]);
    store.close().unwrap();
    assert_eq!(open(dir.path()).1.len(), 2);
}

#[test]
fn a_compaction_that_was_cut_short_loses_nothing() {
    // The state before the first rename, between the two, and before the old copy is deleted.
    for (whole, partial) in [("records", "records.new"), ("records.new", "records.old"), ("records", "records.old")] {
        let dir = tempfile::tempdir().unwrap();
        let (store, _) = open(dir.path());
        store.save(b"kept", b"value".to_vec());
        store.close().unwrap();
        fs::rename(dir.path().join("records"), dir.path().join(whole)).unwrap();
        fs::create_dir(dir.path().join(partial)).unwrap();
        assert_eq!(open(dir.path()).1, [b"value"], "with the records in {whole}");
        assert!(!dir.path().join("records.old").exists());
    }
}

#[test]
fn a_newer_store_is_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("version"), b"brownian\x03").unwrap();
    assert!(matches!(Store::open(dir.path(), Durability::PowerLoss), Err(Error::Newer(_))));
}

#[test]
fn kademlia_can_put_only_bytes_that_match_their_key() {
    let dir = tempfile::tempdir().unwrap();
    let (mut store, _) = open(dir.path());
    let value = model::canonical_bytes(&BucketRecord { size: 4, bytes: Some("true".into()) });
    let [good, bad] =
        [&b"true"[..], b"lie"].map(|bytes| Record::new(BucketRecord::key(BlobHash::of(bytes)), value.clone()));
    assert!(RecordStore::put(&mut store, bad).is_err());
    RecordStore::put(&mut store, good.clone()).unwrap();
    assert_eq!(
        RecordStore::records(&store).map(|record| record.into_owned()).collect::<Vec<_>>(),
        std::slice::from_ref(&good)
    );
    store.remove(&good.key);
    assert_eq!(store.get(&good.key), None);
}
