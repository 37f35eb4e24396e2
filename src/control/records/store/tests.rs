use std::net::Ipv4Addr;
use std::sync::Arc;

use tempfile::TempDir;

use super::*;
use crate::record::{Origin, RecordId, Tape, Transcript};

const DAY: u64 = 86_400_000_000;
const WEEK: Retention = Retention { space: 64 << 20, age: Duration::from_micros(7 * DAY) };

fn open(folder: &TempDir, retention: Retention) -> Store {
    Store::new(folder.path().join("records.redb"), retention)
}

fn add(store: &mut Store, day: u64, body_bytes: usize) {
    let head = format!("POST /{day} HTTP/1.1\r\nHost: h\r\nContent-Length: {body_bytes}\r\n\r\n");
    let transcript = Transcript {
        id: RecordId::new(day, 0),
        time: Time(day * DAY),
        request_id: Vec::new(),
        route: "/*".into(),
        function: "f".into(),
        origin: Origin { client: Ipv4Addr::LOCALHOST.into(), tls: false, internal: false },
        replay_of: None,
        recording: Arc::default(),
        request: Tape { bytes: (head + &" ".repeat(body_bytes)).into(), is_complete: true },
        reply: Tape::default(),
        status: 499,
        failure: None,
        wait: Duration::ZERO,
        total: Duration::ZERO,
    };
    let record = Encoded::new(&transcript.to_record().unwrap()).unwrap();
    store.write(&[record], transcript.time).unwrap();
}

fn count(store: &mut Store, day: u64) -> usize {
    let everything = Search::parse("", Time(day * DAY)).unwrap();
    store.search(&everything, Time(day * DAY)).unwrap().0.len()
}

#[test]
fn records_expire_although_the_clock_was_once_far_ahead() {
    let folder = TempDir::new().unwrap();
    let mut store = open(&folder, WEEK);
    for day in [5000, 100, 106, 108] {
        add(&mut store, day, 0);
    }
    assert_eq!(count(&mut store, 108), 2);
}

#[test]
fn the_file_shrinks_with_the_space_and_goes_with_its_last_record() {
    let folder = TempDir::new().unwrap();
    let mut store = open(&folder, WEEK);
    (0..40).for_each(|_| add(&mut store, 100, 200_000));
    store.close();

    let mut store = open(&folder, Retention { space: 1 << 20, ..WEEK });
    store.sweep(Time(101 * DAY)).unwrap();
    let size = fs::metadata(&store.file.path).unwrap().len();
    assert!(size < 3 << 20, "{size}");
    assert_eq!(count(&mut store, 101), 3);

    store.sweep(Time(107 * DAY)).unwrap();
    assert!(!store.exists());
    add(&mut store, 108, 0);
    assert_eq!(count(&mut store, 108), 1);
}

#[test]
fn a_file_that_could_not_be_opened_once_is_tried_again() {
    let folder = TempDir::new().unwrap();
    let mut store = open(&folder, WEEK);
    add(&mut store, 100, 0);
    store.close();
    let (path, aside) = (store.file.path, folder.path().join("aside"));
    fs::rename(&path, &aside).unwrap();
    // Nobody can open a socket as a file, not even root.
    std::os::unix::net::UnixListener::bind(&path).unwrap();

    let mut store = open(&folder, WEEK);
    assert!(store.sweep(Time(100 * DAY)).is_err());
    fs::rename(&aside, &path).unwrap();
    assert_eq!(count(&mut store, 100), 1);
}
