use std::io::Write;
use std::net::Ipv4Addr;
use std::time::Duration;

use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

const NO_CONTENT: &str = "HTTP/1.1 204 No Content||";
const JWT: &str = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhIn0.c2lnbmF0dXJl";
const LEASE: &str = "0123456789abcdef.00112233445566778899aabbccddeeff";

/// `|` stands for a line break.
fn wire(text: &str) -> Vec<u8> {
    text.replace('|', "\r\n").into_bytes()
}

fn tape(bytes: Vec<u8>) -> Tape {
    Tape { bytes, is_complete: false }
}

fn record_under(recording: Recording, request: Vec<u8>, reply: Vec<u8>) -> Record {
    let transcript = Transcript {
        id: RecordId::new(1, 2),
        time: Time(1_800_000_000_000_000),
        request_id: b"r".into(),
        route: "trigger:shop/cart/*".into(),
        function: "shop/cart:v2".into(),
        origin: Origin { client: Ipv4Addr::LOCALHOST.into(), tls: true, internal: false },
        replay_of: None,
        recording: recording.into(),
        request: tape(request),
        reply: tape(reply),
        status: 404,
        failure: None,
        wait: Duration::from_millis(1),
        total: Duration::from_millis(3),
    };
    transcript.to_record().unwrap()
}

fn record(request: &str, reply: &str) -> Record {
    record_under(Recording::default(), wire(request), wire(reply))
}

fn post(headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!("POST / HTTP/1.1|Host: h|{headers}|Content-Length: {}||", body.len());
    [&wire(&head), body].concat()
}

fn posted(headers: &str, body: &[u8]) -> Record {
    record_under(Recording::default(), post(headers, body), wire(NO_CONTENT))
}

fn kept(content_type: &str, body: &str) -> String {
    let record = posted(&format!("Content-Type: {content_type}"), &wire(body));
    String::from_utf8(record.contents.request.body.0).unwrap().replace("\r\n", "|")
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn reply(headers: &str, body: &str) -> Reply {
    let text = format!("HTTP/1.1 200 OK|{headers}Content-Length: {}||{body}", body.len());
    Reply::read(&tape(wire(&text)), "GET", 32).unwrap()
}

#[test]
fn the_stored_form_is_that_of_its_version() {
    let record = record("GET /a HTTP/1.1|Host: h|A: b||", "HTTP/1.1 200 OK|Content-Length: 1||x");
    let stored = postcard::to_stdvec(&(&record.summary, &record.contents)).unwrap();
    let expected = concat!(
        r"$00000000-0000-4001-8000-000000000002\x80\x80\xe2\xc4\xf2\xa2\x99\x03\x01r",
        r"\x13trigger:shop/cart/*\x0cshop/cart:v2\x03GET\x02/a\x94\x03\x00\xe8\x07\xb8\x17\x01\x00",
        r"\x00\x7f\x00\x00\x01\x01\x00\x01h\x01\x01A\x01b\x00\x00\x00\x00\x00",
        r"\x01\xc8\x01\x02OK\x00\x01x\x00\x01\x01\x00\x00\x80\x80@\x00\x00",
    );
    assert_eq!((FORMAT_VERSION, &*stored.escape_ascii().to_string()), (1, expected));
    assert_eq!(postcard::from_bytes(&stored), Ok((record.summary, record.contents)));
}

#[test]
fn credentials_go_by_name_and_lookalikes_stay() {
    let secret = "Authorization Cookie x-api-key X_API_KEY Apikey X-Auth-Token Fngate-Lease X-Fission-Auth-Timestamp X-Hub-Signature-256 X-Amz-Security-Token";
    let harmless = "Idempotency-Key Sec-WebSocket-Key Author Key Access-Control-Allow-Credentials X-RateLimit-Remaining-Tokens";
    for (names, expected) in [(secret, REDACTED), (harmless, "v")] {
        for name in names.split(' ') {
            let request = posted(&format!("{name}: v"), b"").contents.request;
            assert_eq!(request.header(name), Some(expected.as_bytes()), "{name}");
        }
    }
}

#[test]
fn urls_lose_their_secrets_wherever_they_stand() {
    let escaped = LEASE.replace('.', "%2E");
    let record = record(
        &format!(
            "GET /_fngate/l/{LEASE}/{escaped}?q=1&api%5Fkey=a&pageToken=b&x={JWT}&key HTTP/1.1|Host: h|Referer: https://u:pw@h/?code=c||"
        ),
        "HTTP/1.1 302 Found|Location: /#state=s&access_token=t|Content-Length: 0||",
    );
    assert_eq!(
        record.summary.target,
        "/_fngate/l/0123456789abcdef.[redacted]/[redacted]?q=1&api%5Fkey=[redacted]&pageToken=b&x=[redacted]&key"
    );
    assert_eq!(
        record.contents.request.headers[0].text(),
        "https://u:[redacted]@h/?code=[redacted]"
    );
    assert_eq!(
        record.contents.reply.unwrap().message.headers[0].text(),
        "/#state=s&access_token=[redacted]"
    );
}

#[test]
fn bodies_lose_their_secrets_and_no_other_byte() {
    let form = "application/x-www-form-urlencoded";
    let part =
        |name, value| format!("--b|Content-Disposition: form-data; name=\"{name}\"||{value}|");
    let multipart = format!("{}{}--b--|", part("password", "@"), part("user", "ann"));
    for (content_type, body, secret) in [
        (form, "user=ann&user%5Bpassword%5D=@&x", "a+b"),
        (
            form,
            r#"{ "n":1.10, "u": {"Pass\u0077ord" : "@"}, "max_tokens": 9, "code": 1}"#,
            r#"a\"b"#,
        ),
        ("text/event-stream", "data: \"\n\ndata: {\"token\":\"@\",\"secret\":null}\n\n", "t"),
        ("multipart/form-data; boundary=b", &multipart, "a|b"),
        ("text/plain", "it is @.", JWT),
        (form, "next=@", &format!("%2F_fngate%2Fl%2F{LEASE}%2Fa")),
        ("application/json", r#"{"a":"line\n@"}"#, JWT),
        ("text/plain", "-----BEGIN PRIVATE KEY-----@-----END PRIVATE KEY-----", &"AB|".repeat(16)),
    ] {
        assert_eq!(kept(content_type, &body.replace('@', secret)), body.replace('@', REDACTED));
    }
    assert_eq!(
        kept(
            "application/json",
            r#"{"pin":1234,"credentials":{"a":["}"]},"b":1,"password":"cut sh"#
        ),
        r#"{"pin":"[redacted]","credentials":"[redacted]","b":1,"password":"[redacted]""#
    );
}

#[test]
fn a_format_inside_a_value_loses_its_secrets_and_no_other_byte() {
    let (json, form) = ("application/json", "application/x-www-form-urlencoded");
    let multipart = "--b|Content-Disposition: form-data; name=meta||{\"pin\":\"@\"}|--b--|";
    for (content_type, body) in [
        (json, r#"{"arguments":"{\"a\": \"\u00e9\/\",\n \"password\": \"@\"}","b":1}"#),
        (json, r#"["{\u0022body\u0022:\"{\\\"token\\\":\\\"@\\\"}\"}"]"#),
        (json, r#""{\"token\":\"@\"}""#),
        (json, r#"{"url":"https:\/\/h\/a?b=1\u0026X-Amz-Signature=@\u0026c"}"#),
        (json, r#"{"body":"user=ann&password=@"}"#),
        (json, r#"{"error":"GET /a?key=@ said {\"secret\":\"@\"}, see https://h#token=@ too"}"#),
        (json, r#"{"code":"sorted(a, key=len)","image":"AAAA==","hint":"a password= is due"}"#),
        (form, "payload=%7B%22password%22%3A+%22@%22%7D&x=%7B%7D"),
        (form, "next=%2Fcb%3Faccess_token%3D@%26a%3Db&x=%2F%3Fa%3Db"),
        ("multipart/form-data; boundary=b", multipart),
    ] {
        assert_eq!(kept(content_type, &body.replace('@', "s3")), body.replace('@', REDACTED));
    }
    let request = posted(r#"X-Context: {"session":"s3"}"#, b"").contents.request;
    assert_eq!(request.headers[0].text(), r#"{"session":"[redacted]"}"#);
    let endless = "a=".repeat(100_000);
    assert_eq!(kept(form, &endless), endless);
}

#[test]
fn a_replay_fills_in_a_nested_value_with_its_escapes() {
    let body = |token: &str| json!({"body": json!({"token": token}).to_string()}).to_string();
    let amendments = Amendments { set: [("token".into(), "a\"b".into())].into(), ..<_>::default() };
    let replay = Replay::new(posted("A: b", body("t").as_bytes()), amendments).unwrap();
    assert!(replay.to_bytes().ends_with(body("a\"b").as_bytes()));
}

#[test]
fn an_echoed_secret_goes_too() {
    let record = record(
        "GET / HTTP/1.1|Host: h|Authorization: Bearer s3cr3t-value||",
        "HTTP/1.1 401 No|X-Why: s3cr3t-value|Content-Length: 16||bad s3cr3t-value",
    );
    let message = record.contents.reply.unwrap().message;
    assert_eq!((&*message.headers[0].text(), &*message.body.0), (REDACTED, &b"bad [redacted]"[..]));
}

#[test]
fn names_can_be_added_and_excused() {
    let recording = Recording {
        redact: vec!["SSN".into()],
        keep: vec!["cookie".into()],
        ..Recording::default()
    };
    let request = record_under(recording, post("Cookie: a=b", br#"{"ssn":"1"}"#), Vec::new())
        .contents
        .request;
    assert_eq!(
        (&*request.headers[0].text(), &*request.body.0),
        ("a=b", &br#"{"ssn":"[redacted]"}"#[..])
    );
}

#[test]
fn an_encoding_hides_no_secret() {
    let request = |coding: &str, body: &[u8]| {
        posted(&format!("Content-Encoding: {coding}"), body).contents.request
    };
    let clean = request("gzip", &gzip("{}"));
    assert_eq!((&clean.body.0, &*clean.content()), (&gzip("{}"), &b"{}"[..]));
    let secret = request("gzip", &gzip(r#"{"token":"t"}"#));
    assert_eq!((&*secret.body.0, secret.headers.len()), (&br#"{"token":"[redacted]"}"#[..], 0));
    let bomb = request("gzip", &gzip(&" ".repeat(2 << 20)));
    assert_eq!((bomb.extent, bomb.body.0.len()), (Extent::Cut, 1 << 20));
    let twice = request("identity|Content-Encoding: gzip", &gzip(r#"{"token":"t"}"#));
    for opaque in [request("br", b"x"), request("gzip", b"x"), twice] {
        assert_eq!((opaque.extent, opaque.body.0.len()), (Extent::Withheld, 0));
    }
}

#[test]
fn a_replay_waits_for_what_was_redacted() {
    let record =
        record_under(Recording::default(), post("Cookie: c|A: 1", br#"{"token":"t"}"#), Vec::new());
    let replay = |json: &str| {
        Replay::new(record.clone(), serde_json::from_str(json).unwrap()).map(|it| it.to_bytes())
    };
    assert_eq!(replay("{}"), Err(ReplayError::Redacted("body")));
    assert_eq!(replay(r#"{"set":{"a":""}}"#), Err(ReplayError::NothingToSet("a".into())));
    assert_eq!(
        replay(r#"{"headers":[{"name":"B","value":"1\r\nC: 2"}]}"#),
        Err(ReplayError::BadHeader("B".into()))
    );
    let sent = format!(
        r#"POST / HTTP/1.1|Host: h|A: 1|Fngate-Replay: {} g|Connection: close, upgrade|Content-Length: 15||{{"token":"a\""}}"#,
        record.summary.id
    );
    assert_eq!(replay(r#"{"to":"g","set":{"token":"a\""}}"#), Ok(wire(&sent)));
}

#[test]
fn a_diff_shows_what_matters() {
    let old = reply("Date: 1|A: 1|", r#"{"a":1,"b":2}"#);
    assert!(Diff::between(Some(&old), &reply("date: 2|a: 1|", r#"{"a":1,"b":2}"#)).same);
    let diff = Diff::between(Some(&old), &reply("", r#"{"a":1,"b":3}"#));
    assert_eq!((diff.same, &*diff.headers[0].name, diff.headers.len()), (false, "a", 1));
    assert!(diff.body.unwrap().lines.unwrap().contains("\n-  \"b\": 2\n+  \"b\": 3\n"));
    let long = |end| reply("", &format!("{}{end}", "x".repeat(32)));
    let cut = Diff::between(Some(&long("a")), &long("b"));
    assert!(cut.same && cut.partial);
    let binary = Diff::between(Some(&reply("", "a\0b")), &reply("", "a\0c")).body.unwrap();
    assert_eq!((binary.first_difference, binary.lines), (2, None));
}

#[test]
fn a_reply_that_breaks_off_is_not_the_same_as_a_whole_one() {
    let chunked = |chunks: &str| {
        let text = format!("HTTP/1.1 200 OK|Transfer-Encoding: chunked||{chunks}");
        Reply::read(&tape(wire(&text)), "GET", 32).unwrap()
    };
    let whole = chunked("2|ab|0||");
    for broken in ["", "1|a|", "2|ab|"].map(chunked) {
        assert!(!Diff::between(Some(&whole), &broken).same);
        assert!(Diff::between(Some(&broken), &whole).same);
    }
}

#[test]
fn filters_all_have_to_hold() {
    let summary = record("GET / HTTP/1.1|Host: h||", NO_CONTENT).summary;
    let search = |query| Search::parse(query, Time(summary.time.0 + 90_000_000));
    for query in [
        "",
        "function=cart&route=shop/cart",
        "function=shop/cart:v2",
        "status=200,4xx",
        "since=2m&until=1m",
        "since=2027-01-15&until=2027-01-15T09:00:00%2B01:00",
    ] {
        assert!(search(query).unwrap().filter.admits(&summary), "{query}");
    }
    for query in [
        "function=car",
        "function=cart&route=shop",
        "status=400-403",
        "since=1m",
        "until=2027-01-15T07:59:59",
    ] {
        assert!(!search(query).unwrap().filter.admits(&summary), "{query}");
    }
    for query in ["status=5", "status=500-400", "since=today", "limit=0", "after=x", "fn=a"] {
        assert!(search(query).is_err(), "{query}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), ..ProptestConfig::default() })]

    #[test]
    fn no_cut_of_json_shows_a_secret(noise in ".{0,12}", nesting in 0..4, cut in 0_usize..200) {
        let body = json!({"a": noise, "password": [noise, "¶¶"], "z": noise}).to_string().replace('¶', "ZQ");
        let body = (0..nesting).fold(body, |inner, _| json!({"inner": inner}).to_string());
        let recording = Recording { max_body: cut, ..Recording::default() };
        let request = record_under(recording, post("A: b", body.as_bytes()), Vec::new()).contents.request;
        prop_assert!(noise.contains('¶') || !String::from_utf8_lossy(&request.body.0).contains("ZQ"));
        prop_assert_eq!(request.extent == Extent::Whole, body.len() <= cut);
    }

    #[test]
    fn any_body_makes_a_record_that_survives_json(
        kind in "application/json|multipart/form-data|application/x-www-form-urlencoded",
        body in prop::string::bytes_regex(r#"(?-u)("pin"|\\"pin\\"|%22|/\?|name=pin|pin=|--b|\r\n|[":=&{}\[\]\\ 1\n\xff]){0,32}"#).unwrap(),
    ) {
        let record = posted(&format!("Content-Type: {kind}"), &body);
        let json = serde_json::to_string(&record).unwrap();
        prop_assert_eq!(serde_json::from_str::<Record>(&json).unwrap(), record);
    }
}
