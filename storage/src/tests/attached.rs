//! Files that are attached to blobs: how they arrive, stay and give way.

use ::files::Files;
use model::FileRef;

use super::*;

/// Stores a blob with one attached file, all of whose bytes are `byte`.
fn keep_with_file(store: &Store, job: JobId, byte: u8) -> Result<(Pin, FileRef), Error> {
    let source = Files::temporary();
    let file = source.import_from(&[byte; LARGE][..]).unwrap();
    let blob = model::attach_files(&[file], b"body".into());
    let pin = store.put(BlobHash::of(&blob), &blob, Some(&source))?;
    store.hold(job, pin.hash());
    Ok((pin, file))
}

#[test]
fn a_file_lives_as_long_as_its_blob_and_a_result_keeps_both() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = open(dir.path());
    let (pin, file) = keep_with_file(&store, JOB, 1).unwrap();
    store.archive(JOB, &"the result", &[pin.hash()]).unwrap();
    store.release_all(JOB);
    store.close().unwrap();
    fs::remove_dir_all(dir.path().join("records")).unwrap();

    let (store, _) = open(dir.path());
    store.commit(Durability::Crash).unwrap();
    assert!(store.read_whole(pin.hash()).is_ok() && store.files().contains(&file));
    store.forget(JOB);
    store.commit(Durability::Crash).unwrap();
    assert_eq!((files(dir.path()), store.bytes()), (0, 0));
}

#[test]
fn cached_files_outlast_their_job_and_a_restart_and_the_oldest_gives_way() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = open(dir.path());
    let cache = |store: &Store, byte| {
        let (pin, file) = keep_with_file(store, JOB, byte).unwrap();
        store.cache_files(&pin);
        store.release_all(JOB);
        file
    };
    let oldest = cache(&store, 1);
    store.close().unwrap();

    let (store, _) = open(dir.path());
    store.set_budget(Some(LARGE as u64 * 5 / 2));
    let newer = cache(&store, 2);
    assert!(store.files().contains(&oldest) && store.room() == Some(LARGE as u64 * 5 / 2));
    let (_, needed) = keep_with_file(&store, OTHER, 3).unwrap();
    assert_eq!([oldest, newer, needed].map(|file| store.files().contains(&file)), [false, true, true]);
    keep_with_file(&store, OTHER, 4).unwrap();
    assert!(keep_with_file(&store, OTHER, 5).is_err_and(|error| error.is_lack_of_space()));
}

#[test]
fn a_blob_is_lost_with_a_file_that_was_damaged_or_deleted() {
    let damages: [fn(&Path); 2] = [|path| fs::write(path, [9; LARGE]).unwrap(), |path| fs::remove_file(path).unwrap()];
    for damage in damages {
        let dir = tempfile::tempdir().unwrap();
        let (store, _) = open(dir.path());
        let (pin, file) = keep_with_file(&store, JOB, 1).unwrap();
        store.close().unwrap();
        damage(&store.files().path(&file));

        let (store, _) = open(dir.path());
        store.commit(Durability::Crash).unwrap();
        assert!(store.read_whole(pin.hash()).is_err());
        assert_eq!((store.held_by(JOB), store.bytes()), (Vec::new(), 0));
    }
}

#[test]
fn a_download_reserves_its_room_and_goes_on_after_a_restart() {
    let (dir, bytes) = (tempfile::tempdir().unwrap(), (0..=250).cycle().take(LARGE).collect::<Vec<u8>>());
    let file = FileRef { id: BlobHash::of(&bytes), size: LARGE as u64 };
    let (store, _) = open(dir.path());
    store.set_budget(Some(LARGE as u64));
    let mut download = store.download(file, true).unwrap();
    assert!(store.put(BlobHash::of(b"more"), b"more", None).is_err_and(|error| error.is_lack_of_space()));
    download.append(&bytes[..777]).unwrap();
    assert_eq!(store.read_piece(file.id, 700..777).unwrap(), bytes[700..777]);
    store.close().unwrap();

    let (store, _) = open(dir.path());
    let mut download = store.download(file, true).unwrap();
    assert_eq!(download.written(), 777);
    download.append(&bytes[777..]).unwrap();
    let pin = download.finish().unwrap().unwrap();
    assert_eq!(store.read(pin.hash()).unwrap(), bytes);
}

#[test]
fn a_download_of_the_wrong_bytes_leaves_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = open(dir.path());
    let file = FileRef { id: BlobHash::of(&[1; LARGE]), size: LARGE as u64 };
    let mut download = store.download(file, true).unwrap();
    download.append(&[2; LARGE]).unwrap();
    assert!(download.finish().unwrap().is_none());
    assert_eq!((store.download(file, true).unwrap().written(), store.bytes()), (0, 0));
}
