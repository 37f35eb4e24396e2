//! The generator against the relay, on real sockets.

use std::thread;

use super::{
    traffic::{PATH, Reply, request},
    *,
};
use crate::relay;

/// Sends 20 requests through a relay and returns how many replies passed the checks.
fn through_relay(traffic: Traffic) -> Result<usize> {
    let folder = tempfile::tempdir()?;
    let [proxy, function] =
        ["proxy", "function"].map(|name| Address::Unix(folder.path().join(name)));
    let (listener, upstream) = (proxy.listen()?, function.clone());
    thread::spawn(move || relay::serve(listener, upstream));
    let mut load = Load::new(proxy, function.listen()?, traffic, 4)?;
    Ok(load.run(Pace::PerSecond(1000.0), Duration::from_micros(19_500))?.len())
}

#[test]
fn every_shape_of_exchange_completes() {
    let upload = request("POST", PATH, &[], &vec![0; 1 << 20]);
    let shapes = [
        Traffic::get(Reply::sized(128)),
        Traffic::get(Reply::sized(1 << 20)),
        Traffic::get(Reply::chunked(5, 40_000)),
        Traffic::get(Reply::chunked(3, 10).in_pieces(7, Duration::from_micros(50))),
        Traffic::new(vec![request("GET", PATH, &["Connection: close"], &[])], Reply::sized(1)),
        Traffic::new(vec![upload, request("GET", PATH, &[], &[])], Reply::sized(0)),
    ];
    for traffic in shapes {
        assert_eq!(through_relay(traffic).unwrap(), 20);
    }
}

#[test]
fn a_wrong_reply_fails_the_run() {
    let good = || Traffic::get(Reply::sized(128));
    let error = |traffic| through_relay(traffic).unwrap_err().to_string();
    assert_eq!(error(Traffic { status: 201, ..good() }), "got status 200, expected 201");
    assert_eq!(
        error(Traffic { body_length: Some(127), ..good() }),
        "got a body of 128 bytes, expected 127"
    );
}
