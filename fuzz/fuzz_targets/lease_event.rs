//! No event of openYuanrong's frontend asks for more than one TTL, and a snapshot that can be read
//! can be written back.

#![no_main]

use std::time::Duration;

use fngate::model::Tick;
use fngate::yuanrong::event::Event;
use fngate::yuanrong::snapshot::Snapshot;
use fngate::yuanrong::{MAX_ID_BYTES, Origin};

const TTL: Duration = Duration::from_secs(300);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(event) = Event::read(input) {
        let call = event.into_call(1, TTL, Tick::ZERO, 1_767_225_600);
        assert!((1..=MAX_ID_BYTES).contains(&call.id.len()));
        let latest = Tick::ZERO + TTL;
        assert!(matches!(call.origin, Origin::Event { deadline, .. } if deadline <= latest));
    }
    if let Ok(snapshot) = Snapshot::read(input) {
        let ids: Vec<_> = snapshot.into_ids().collect();
        let written = Snapshot::default().rewrite(ids.iter().cloned());
        assert!(Snapshot::read(&written).unwrap().into_ids().eq(ids));
    }
});
