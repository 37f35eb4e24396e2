//! A record shows no secret, whatever surrounds it, and can be exported and sent again. The first
//! byte picks the check, and the second where bodies are cut.

#![no_main]

use std::net::Ipv4Addr;
use std::time::Duration;

use fngate::http1::{FieldSpace, MAX_HEAD_BYTES, RequestHead};
use fngate::model::Recording;
use fngate::record::{Amendments, Origin, Record, RecordId, Replay, Tape, Time, Transcript, har};
use fngate_fuzz::{contains, forward};

/// Even its beginning must not show.
const SECRET: &[u8] = b"ZQZQZQZQZQZQ";

fn tape(bytes: &[u8]) -> Tape {
    Tape { bytes: bytes.to_vec(), is_complete: false }
}

fn record(request: &[u8], reply: &[u8], max_body: usize) -> Option<Record> {
    let transcript = Transcript {
        id: RecordId::new(1, 2),
        time: Time(1_800_000_000_000_000),
        request_id: b"r".into(),
        route: "/*".into(),
        function: "f".into(),
        origin: Origin { client: Ipv4Addr::LOCALHOST.into(), tls: false, internal: false },
        replay_of: None,
        recording: Recording { max_body, ..Recording::default() }.into(),
        request: tape(request),
        reply: tape(reply),
        status: 200,
        failure: None,
        wait: Duration::ZERO,
        total: Duration::ZERO,
    };
    transcript.to_record()
}

/// `input` is a request, then a NUL and its reply.
fn check_exchange(input: &[u8], max_body: usize) -> Option<()> {
    let (request, reply) = input.split_at(input.iter().position(|&byte| byte == 0)?);
    let record = record(request, &reply[1..], max_body)?;
    let json = serde_json::to_vec(&record).unwrap();
    assert_eq!(serde_json::from_slice::<Record>(&json).unwrap(), record);
    assert_eq!(har::entry(&record)["request"]["method"], record.summary.method);

    let method = record.summary.method.clone();
    let replay = Replay::new(record, Amendments { force: true, ..Amendments::default() }).ok()?;
    let (sent, mut space) = (replay.to_bytes(), FieldSpace::default());
    if let Ok(head) = RequestHead::parse(&sent, MAX_HEAD_BYTES, &mut space) {
        assert_eq!(head.unwrap().method, method);
        assert!(forward(&sent).is_some() && forward(&sent[..sent.len() - 1]).is_none());
    }
    replay.judge(&tape(&reply[1..]), 0).ok().map(drop)
}

/// A request with [`SECRET`] amid `noise`, unless the noise would break its syntax.
fn plant(choice: u8, noise: &[u8]) -> Option<Vec<u8>> {
    let (content_type, template) = match choice {
        0 => {
            serde_json::from_slice::<serde_json::Value>(noise).ok()?;
            ("application/json", r#"[~,{"password":"^"},~]"#)
        }
        1 => ("text/event-stream", "data: ~\n\ndata: {\"token\": [\"^\"]}\n\n~"),
        2 => ("application/x-www-form-urlencoded", "a=~&api_key=^&~"),
        3 if contains(noise, b"--b") => return None,
        3 => ("multipart/form-data", "--b\r\n\r\n~\r\n--b\r\nA: b; name=\"pin\"\r\n\r\n^\r\n--b~"),
        _ if !noise.iter().all(u8::is_ascii_graphic) => return None,
        _ => return Some(fill("GET /~?~&key=^&~ HTTP/1.1\r\nHost: a\r\n\r\n", noise)),
    };
    let body = fill(template, noise);
    let fields = format!("Content-Type: {content_type}\r\nContent-Length: {}", body.len());
    Some([format!("POST / HTTP/1.1\r\nHost: a\r\n{fields}\r\n\r\n").into_bytes(), body].concat())
}

fn fill(template: &str, noise: &[u8]) -> Vec<u8> {
    let pieces = template.as_bytes().chunks(1).map(|piece| match piece {
        b"~" => noise,
        b"^" => SECRET,
        _ => piece,
    });
    pieces.flatten().copied().collect()
}

fn check_secret(choice: u8, noise: &[u8], max_body: usize) -> Option<()> {
    let is_shown = |text: &[u8]| contains(text, &SECRET[..2]);
    let request = plant(choice, noise).filter(|_| !is_shown(noise))?;
    let record = record(&request, b"", max_body)?;
    assert!(!is_shown(record.summary.target.as_bytes()), "{record:?}");
    assert!(!is_shown(&record.contents.request.body.0), "{record:?}");
    Some(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, cut, ref input @ ..] = *input else {
        return;
    };
    let max_body = usize::from(cut).pow(2);
    match choice % 8 {
        choice @ ..=4 => check_secret(choice, input, max_body),
        _ => check_exchange(input, max_body),
    };
});
