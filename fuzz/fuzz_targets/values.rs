//! The small parsers. The first byte picks one, and each check returns early on a refusal.

#![no_main]

use std::time::Duration;

use fngate::control::kubernetes::ListReader;
use fngate::control::otlp;
use fngate::cors::Grant;
use fngate::fission::executor_api::Location;
use fngate::fission::settings::{Flags, Settings, go_duration};
use fngate::fission::{self, path};
use fngate::forwarding::{self, Sender};
use fngate::http1::{FieldSpace, MAX_HEAD_BYTES, ReplyHead, RequestHead};
use fngate::lease::api::Wish;
use fngate::lease::ownership::Table;
use fngate::lease::peer::Envelope;
use fngate::lease::token::{self, Claim};
use fngate::model::{LeaseSettings, Rewrite, Seat, Secret, parse_size};
use fngate::record::{Search, Time, parse_time};
use fngate::sys::procfs::Stat;
use fngate::trace::Span;
use fngate::{lease, yuanrong};
use fngate_fuzz::contains;

type Check = fn(&[u8]) -> Option<()>;

/// Kept inputs pick by place, so new checks go last.
const CHECKS: [Check; 12] = [
    request_fields,
    reply_fields,
    lease_token,
    lease_wish,
    peer_envelope,
    stored_records,
    scalars,
    fission_path,
    variables_and_flags,
    kubernetes_list,
    pat_request,
    process_name,
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((&choice, input)) = input.split_first() {
        CHECKS.get(usize::from(choice.wrapping_sub(b'a'))).and_then(|check| check(input));
    }
});

/// A stranger cannot speak for the gateway, and the function continues the gateway's span.
fn request_fields(input: &[u8]) -> Option<()> {
    let (mut space, mut out) = (FieldSpace::default(), Vec::new());
    let head = RequestHead::parse(input, MAX_HEAD_BYTES, &mut space).ok()??;
    let span = Span::begin(head.fields, || 7);
    let sender = Sender { address: b"192.0.2.1", trusted: false, uses_tls: false };
    head.write(head.path.as_bytes(), &mut out, |out| {
        forwarding::write_request_fields(&head, sender, b"id", Some(&span), &[], out);
    });
    let mut space = FieldSpace::default();
    let fields = RequestHead::parse(&out, usize::MAX, &mut space).ok()??.fields;
    assert!(fields.all("x-forwarded-for").eq([sender.address]));
    assert!(fields.all("x-request-id").eq([b"id"]));
    assert_eq!(fields.first("fngate-lease").or(fields.first(forwarding::REPLAY)), None);
    assert_eq!(fields.all("traceparent").count(), 1);
    assert_eq!(Span::begin(fields, || 8), Span { id: 8, parent: 7, ..span });
    Some(())
}

/// Behind Fission's router, a body has a type, its own or a sniffed one.
fn reply_fields(input: &[u8]) -> Option<()> {
    let (mut space, mut out) = (FieldSpace::default(), Vec::new());
    let head = ReplyHead::parse(input, &mut space).ok()?.filter(|head| head.status != 101)?;
    fission::reply::write_fields(&head, b"id", &Grant::default(), &mut out);
    let out = out.to_ascii_lowercase();
    let is_typed = contains(&out, b"content-type: ") || contains(&out, b"content-encoding: ");
    assert!(is_typed || head.opening().is_empty());
    Some(())
}

/// No token is left after redaction, and a token has one spelling.
fn lease_token(input: &[u8]) -> Option<()> {
    assert!(token::redact(input).windows(token::LENGTH).all(|it| Claim::parse(it).is_none()));
    let claim = Claim::parse(input)?;
    assert_eq!(token::redact(input), format!("{}.", claim.id).as_bytes());
    Some(())
}

/// A client gets no more than the config allows.
fn lease_wish(input: &[u8]) -> Option<()> {
    let settings = LeaseSettings { params: vec!["repo".into()], ..LeaseSettings::default() };
    let wish = Wish::parse(input, &settings).ok()?;
    assert!((LeaseSettings::MIN_TTL..=settings.max_ttl).contains(&wish.ttl));
    assert!(wish.params?.iter().all(|(name, value)| name == "repo" && !value.contains('\0')));
    Some(())
}

/// It opens only with the secret, and can be passed on.
fn peer_envelope(input: &[u8]) -> Option<()> {
    let (secret, mut out) = (Secret::new("s"), Vec::new());
    let (envelope, client) = Envelope::open(input, &secret)?;
    assert_eq!(Envelope::open(input, &Secret::new("t")), None);
    envelope.write(&secret, &mut out);
    let value = &out["Proxy-Authorization: ".len()..out.len() - "\r\n".len()];
    assert_eq!(Envelope::open(value, &secret), Some((envelope, client)));
    Some(())
}

/// What can be read from a store can be written back.
fn stored_records(input: &[u8]) -> Option<()> {
    if let Ok(record) = lease::Record::decode(input) {
        let mut out = Vec::new();
        record.encode(&mut out);
        assert_eq!(lease::Record::decode(&out), Ok(record));
    }
    if let Some(record) = yuanrong::record::Record::decode(input, 1) {
        assert_eq!(yuanrong::record::Record::decode(&record.encode(), 2), Some(record));
    }
    let table = Table::decode(input).ok()?;
    assert_eq!(Table::decode(&table.encode()), Ok(table));
    Some(())
}

/// Each value, written plainly, reads as itself.
fn scalars(input: &[u8]) -> Option<()> {
    let (text, now) = (str::from_utf8(input).ok()?, Time(1_800_000_000_000_000));
    if let Ok(size) = parse_size(text) {
        assert_eq!(parse_size(&format!("{size}B")), Ok(size));
    }
    if let Some(time) = go_duration(text).filter(|time| *time < Duration::from_secs(1 << 20)) {
        assert_eq!(go_duration(&format!("{}ns", time.as_nanos())), Some(time));
    }
    if let Ok(time) = parse_time(text, now) {
        assert_eq!(parse_time(&time.to_string(), now), Ok(time));
    }
    if let Some(seat) = Seat::parse(text) {
        assert_eq!(Seat::parse(&seat.name()), Some(seat));
    }
    if let Some(location) = Location::parse(text) {
        let plain = match &location {
            Location::Address(address) => address.to_string(),
            Location::Name(host, port) => format!("{host}:{port}"),
        };
        assert_eq!(Location::parse(&plain), Some(location));
    }
    assert!((1..=Search::MAX_LIMIT).contains(&Search::parse(text, now).ok()?.limit));
    Some(())
}

/// Cutting a prefix from the path as it was sent cuts as much from the path as it was matched.
fn fission_path(input: &[u8]) -> Option<()> {
    let (mut whole, mut rest) = (Vec::new(), Vec::new());
    let matched = path::matched(input, false, &mut whole).ok()?;
    let count = matched.len() / 2;
    let cut = path::rewrite(input, Rewrite::Cut(count), false);
    let (seen, expected) = (path::matched(cut, false, &mut rest).unwrap(), &matched[count..]);
    // The head's writer puts back an opening slash that was escaped.
    assert!(seen == expected || Some(seen) == expected.strip_prefix(b"/"));
    Some(())
}

/// Each line is `NAME=value`, and also an argument.
fn variables_and_flags(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    let variable = |name: &str| {
        text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
    };
    if let Ok(flags) = Flags::parse(text.lines().map(str::to_owned)) {
        assert!(flags.public_port > 0 && flags.public_port != flags.internal_port);
    }
    if let (Some(export), _) = otlp::Settings::read(&variable, otlp::Defaults::STANDARD) {
        assert!(matches!(export.url.scheme_str(), Some("http" | "https")));
        assert!((1..=export.queue).contains(&export.batch));
    }
    let router = Settings::read(&|name| variable(name).map(String::into_bytes), None).ok()?;
    assert!(router.cluster.writes_per_second > 0 && !router.cluster.own_namespace.is_empty());
    Some(())
}

/// A list has the objects that a JSON parser finds in it, however it is split.
fn kubernetes_list(input: &[u8]) -> Option<()> {
    let (&piece, items) = input.split_first()?;
    let list = [br#"{"items":"#, items, b"}"].concat();
    let (mut reader, mut found) = (ListReader::new(usize::MAX), Vec::new());
    let fed = list.chunks(usize::from(piece) + 1).try_for_each(|piece| {
        let objects = reader.feed(piece).ok()?;
        found.extend(objects.iter().map(|object| serde_json::from_str(object.get()).ok()));
        Some(())
    });
    let expected: Vec<serde_json::Map<_, _>> = serde_json::from_slice(items).ok()?;
    assert_eq!(fed.map(|()| found), Some(expected.into_iter().map(Some).collect()));
    Some(())
}

/// A Pat's name cannot change the meaning of the URL that it goes into.
fn pat_request(input: &[u8]) -> Option<()> {
    let name = yuanrong::pat::Request::read(str::from_utf8(input).ok()?).ok()?.name().ok()?;
    for part in [name.namespace, name.name] {
        assert!(!part.starts_with('.') && !part.is_empty() && !part.contains(['/', '?', '#', '%']));
    }
    Some(())
}

/// A process chooses its own name, and cannot pass for another by it.
fn process_name(input: &[u8]) -> Option<()> {
    let line = [b"7 (", input, b") S 1 7 5 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 99 0 0\n"].concat();
    let stat = Stat::parse(&line).unwrap();
    let ids = [Some(stat.pid), stat.session].map(|pid| pid.unwrap().as_raw_nonzero().get());
    assert_eq!((ids, stat.start_time), ([7, 5], 99));
    Some(())
}
