//! Copies of other members' results.

use bytes::Bytes;

use super::*;

/// Keeps a copy with one large blob, which the store itself then lets go of.
fn copy(store: &Store, job: JobId) -> BlobHash {
    let bytes = [job.0[0]; LARGE];
    let (new, pin) = (store.begin_copy(job).unwrap(), store.put(BlobHash::of(&bytes), &bytes, None).unwrap());
    new.add(&pin).unwrap();
    new.finish(Bytes::from("record"), &"parcel").unwrap();
    drop(pin);
    store.commit(Durability::Crash).unwrap();
    BlobHash::of(&bytes)
}

#[test]
fn a_copy_survives_a_restart_outside_the_index_and_an_unfinished_one_does_not() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = open(dir.path());
    let hash = copy(&store, JOB);
    let (bytes, unfinished) = (store.bytes(), store.begin_copy(OTHER).unwrap());
    unfinished.add(&store.put(BlobHash::of(b"small"), b"small", None).unwrap()).unwrap();
    store.close().unwrap();

    let (store, _) = open(dir.path());
    assert_eq!((store.copied_jobs(), store.bytes(), store.0.index.lock().blobs.len()), (vec![JOB], bytes, 0));
    assert_eq!(RecordStore::get(&store, &result_key(JOB)).unwrap().value, b"record");
    assert_eq!(store.copy_parcel::<String>(JOB).unwrap(), "parcel");
    assert!(store.read_piece(hash, 0..2).is_err());
    store.open_copy(JOB);
    assert_eq!(store.read_copy_piece(hash, 0..2).unwrap(), [1, 1][..]);
}

#[test]
fn copies_take_half_of_the_room_and_give_it_up_to_a_job() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = open(dir.path());
    store.set_budget(Some(5 * LARGE as u64));
    let third = JobId([3; 20]);
    store.withdraw_copy(third, Bytes::from("withdrawn")).unwrap();
    for job in [JOB, OTHER] {
        assert!(store.has_room_for_copy(LARGE as u64));
        copy(&store, job);
    }
    assert!(!store.has_room_for_copy(LARGE as u64));
    assert_eq!(store.room(), Some(5 * LARGE as u64));
    keep(&store, JOB, &[9; 3 * LARGE]);
    assert_eq!(store.copied_jobs(), [OTHER, third]);
    keep(&store, JOB, &[8; 2 * LARGE]);
    assert_eq!((store.copied_jobs(), store.bytes()), (vec![third], 5 * LARGE as u64));
}

#[test]
fn a_damaged_copy_is_dropped_when_it_is_read() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = open(dir.path());
    let hashes = [JOB, OTHER].map(|job| {
        let hash = copy(&store, job);
        fs::write(dir.path().join(format!("copies/{job}/{hash}")), [0; LARGE]).unwrap();
        hash
    });
    assert!(matches!(store.put_from_copy(JOB, hashes[0]), Err(Error::Damaged(_))));
    store.open_copy(OTHER);
    store.verify_copies(hashes[1]);
    assert_eq!((store.copied_jobs(), store.bytes()), (vec![], 0));
}
