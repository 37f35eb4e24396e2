use super::*;
use crate::http1::MAX_HEAD_BYTES;

/// What the function and the client receive, with `|` for CRLF.
#[derive(Debug, PartialEq)]
struct Seen {
    request: String,
    reply: String,
    client_persists: bool,
    upstream_persists: bool,
}

fn wire(text: &str) -> Vec<u8> {
    text.replace('|', "\r\n").into_bytes()
}

fn text(wire: &[u8]) -> String {
    String::from_utf8_lossy(wire).replace("\r\n", "|")
}

fn copy_fields(fields: Fields, out: &mut Vec<u8>) {
    fields.iter().for_each(|field| put_field(out, field.name, field.value));
}

/// Offers `input` in pieces of `piece` bytes, keeping what is not taken, as a socket's reader does.
fn feed(
    input: &[u8],
    piece: usize,
    mut take: impl FnMut(&[u8]) -> Result<usize, Failure>,
) -> Result<(), Failure> {
    let mut unread = Vec::new();
    for piece in input.chunks(piece) {
        unread.extend_from_slice(piece);
        let taken = take(&unread)?;
        unread.drain(..taken);
    }
    Ok(())
}

/// Runs one exchange, after which the function closes its connection.
fn run_in_pieces(request: &str, reply: &str, piece: usize) -> Result<Seen, Failure> {
    let request = wire(request);
    let (mut to_function, mut to_client) = (Vec::new(), Vec::new());
    let mut space = FieldSpace::default();
    let head = RequestHead::parse(&request, MAX_HEAD_BYTES, &mut space)?.expect("a whole head");
    head.write(head.path.as_bytes(), &mut to_function, |out| copy_fields(head.fields, out));
    let mut exchange = Exchange::new(&head);
    feed(&request[head.len..], piece, |input| exchange.relay_request(input, &mut to_function))?;
    feed(&wire(reply), piece, |input| {
        exchange.relay_reply(input, &mut to_client, |head, out| copy_fields(head.fields, out))
    })?;
    let upstream_persists = exchange.upstream_persists();
    exchange.close(Direction::Reply, &mut to_client)?;
    Ok(Seen {
        request: text(&to_function),
        reply: text(&to_client),
        client_persists: exchange.client_persists(),
        upstream_persists,
    })
}

/// The outcome must not depend on how the bytes were split.
fn run(request: &str, reply: &str) -> Result<Seen, Failure> {
    let whole = run_in_pieces(request, reply, usize::MAX);
    for piece in [1, 2, 3, 7, 64] {
        assert_eq!(run_in_pieces(request, reply, piece), whole, "in pieces of {piece}");
    }
    whole
}

const GET: &str = "GET / HTTP/1.1|Host: a||";
const OK: &str = "HTTP/1.1 200 OK|Content-Length: 2||ok";

#[test]
fn hop_fields_stay_on_their_hop() {
    let seen = run(
        "GET /f?q HTTP/1.1|Host: a|Connection: close, X-Hop, Host|x-hop: 1|Keep-Alive: 5|TE: gzip|X-End: 2||",
        "HTTP/1.1 200 OK|Connection: X-Hop|X-Hop: 1|Proxy-Authenticate: x|X-End : 2|Content-Length: 0||",
    )
    .unwrap();
    assert_eq!(seen.request, "GET /f?q HTTP/1.1|Host: a|X-End: 2||");
    assert_eq!(seen.reply, "HTTP/1.1 200 OK|X-End: 2|Content-Length: 0|Connection: close||");
    assert!(seen.upstream_persists && !seen.client_persists);
}

#[test]
fn chunks_are_rewritten_and_trailers_kept() {
    let seen = run(
        "POST / HTTP/1.1|Host: a|Transfer-Encoding: Chunked||00A ;x=\"y\"|0123456789|0|Sum: 1|Content-Length: 9||NEXT",
        "HTTP/1.1 200 OK|Transfer-Encoding: chunked||2|hi|0|Sum: 2||",
    )
    .unwrap();
    assert_eq!(
        seen.request,
        "POST / HTTP/1.1|Host: a|Transfer-Encoding: chunked||a|0123456789|0|Sum: 1||"
    );
    assert_eq!(seen.reply, "HTTP/1.1 200 OK|Transfer-Encoding: chunked||2|hi|0|Sum: 2||");
    assert!(seen.upstream_persists && seen.client_persists);
}

#[test]
fn a_request_that_could_be_read_two_ways_is_refused() {
    for (fields, failure) in [
        ("Content-Length: 1|Transfer-Encoding: chunked", Failure::AmbiguousFraming),
        ("Content-Length: 1|Content-Length: 2", Failure::AmbiguousFraming),
        ("Content-Length: +1", Failure::AmbiguousFraming),
        ("Content-Length: 1, 1", Failure::AmbiguousFraming),
        ("Content-Length: 99999999999999999999", Failure::AmbiguousFraming),
        ("Transfer-Encoding: chunked, gzip", Failure::AmbiguousFraming),
        ("Transfer-Encoding: chunked|Transfer-Encoding: chunked", Failure::AmbiguousFraming),
        ("Transfer-Encoding: identity", Failure::AmbiguousFraming),
        ("Transfer-Encoding: ", Failure::AmbiguousFraming),
        ("Transfer-Encoding: gzip, chunked", Failure::UnsupportedCoding),
        ("Transfer-Encoding : chunked", Failure::MalformedRequest),
        ("X: 1| folded", Failure::MalformedRequest),
        ("Host: b", Failure::MalformedRequest),
        ("Expect: more", Failure::UnsupportedExpectation),
    ] {
        assert_eq!(
            run(&format!("POST / HTTP/1.1|Host: a|{fields}||"), OK),
            Err(failure),
            "{fields}"
        );
    }
    let old_chunked = "POST / HTTP/1.0|Transfer-Encoding: chunked||";
    assert_eq!(run(old_chunked, OK), Err(Failure::AmbiguousFraming));
}

#[test]
fn loose_chunk_framing_is_refused() {
    for body in [
        "1\nx|0||",
        "1|x\n0||",
        "1|xx|0||",
        "|",
        "-1|",
        "0x1|",
        "1 1|",
        "1;\0|",
        "1\r|",
        "0|\n",
        "10000000000000000|",
    ] {
        let request = format!("POST / HTTP/1.1|Host: a|Transfer-Encoding: chunked||{body}");
        assert_eq!(run(&request, OK), Err(Failure::BadRequestBody), "{body:?}");
    }
}

#[test]
fn an_absolute_target_names_the_host() {
    let seen = run("GET HTTP://b:80?x=/ HTTP/1.1|Host: a||", OK).unwrap();
    assert_eq!(seen.request, "GET /?x=/ HTTP/1.1|Host: b:80||");
    for target in ["ftp://b/", "http://user@b/", "http:///", "b/", "*", "/a#b"] {
        let request = format!("GET {target} HTTP/1.1|Host: a||");
        assert_eq!(run(&request, OK), Err(Failure::MalformedRequest), "{target}");
    }
}

#[test]
fn a_head_may_have_any_number_of_fields_but_not_any_size() {
    let many = format!("GET / HTTP/1.1|Host: a|{}|", "X: 1|".repeat(5000));
    assert_eq!(run(&many, OK).unwrap().request, many);
    let large = format!("GET / HTTP/1.1|Host: a|X: {}||", "x".repeat(MAX_HEAD_BYTES));
    assert_eq!(run(&large, OK), Err(Failure::HeadTooLarge));
    let long_reply = format!("HTTP/1.1 200 OK|X: {}|Content-Length: 0||", "x".repeat(2000));
    assert_eq!(run(GET, &long_reply).unwrap().reply, long_reply);
}

#[test]
fn bodiless_replies_end_at_their_head() {
    let head = "HEAD / HTTP/1.1|Host: a||";
    for (request, reply, expected) in [
        (head, "HTTP/1.1 200 OK|Content-Length: 100||", "HTTP/1.1 200 OK|Content-Length: 100||"),
        (head, "HTTP/1.1 200 OK|Transfer-Encoding: chunked||", "HTTP/1.1 200 OK||"),
        (GET, "HTTP/1.1 304 Same|Transfer-Encoding: chunked||", "HTTP/1.1 304 Same||"),
        (GET, "HTTP/1.1 204 None|Content-Length: 0||", "HTTP/1.1 204 None||"),
    ] {
        let seen = run(request, reply).unwrap();
        assert_eq!(seen.reply, expected);
        assert!(seen.client_persists && seen.upstream_persists);
    }
}

#[test]
fn each_side_gets_a_framing_that_it_knows() {
    let until_close = run_in_pieces(GET, "HTTP/1.0 200 OK||hello", usize::MAX).unwrap();
    assert_eq!(until_close.reply, "HTTP/1.1 200 OK|Transfer-Encoding: chunked||5|hello|0||");
    assert!(until_close.client_persists && !until_close.upstream_persists);

    let old_client = "GET / HTTP/1.0|Connection: keep-alive||";
    let chunked = "HTTP/1.1 103 Hints||HTTP/1.1 200 OK|Transfer-Encoding: chunked||2|hi|0|Sum: 1||";
    assert_eq!(run(old_client, chunked).unwrap().reply, "HTTP/1.1 200 OK|Connection: close||hi");
    let kept = "HTTP/1.1 200 OK|Content-Length: 2|Connection: keep-alive||ok";
    assert_eq!(run(old_client, OK).unwrap().reply, kept);
}

#[test]
fn a_cut_or_broken_reply_fails() {
    for (reply, failure) in [
        ("", Failure::ClosedBeforeReply),
        ("HTTP/1.1 200 OK|Content-Le", Failure::ClosedBeforeReply),
        ("HTTP/1.1 200 OK|Content-Length: 3||ok", Failure::ReplyCut),
        ("HTTP/1.1 200 OK|Transfer-Encoding: chunked||2|ok|0|", Failure::ReplyCut),
        ("HTTP/1.1 200 OK|Transfer-Encoding: chunked|Content-Length: 1||", Failure::BadReply),
        ("HTTP/1.1 101 Switching|Connection: upgrade|Upgrade: websocket||", Failure::BadReply),
        ("hello||", Failure::BadReply),
    ] {
        assert_eq!(run(GET, reply), Err(failure), "{reply}");
    }
}

#[test]
fn continue_is_passed_on_once_and_only_if_asked_for() {
    let reply = format!("HTTP/1.1 100 Go||HTTP/1.1 100 Go||HTTP/1.1 103 Hints|Link: x||{OK}");
    let asking = "PUT / HTTP/1.1|Host: a|Expect: 100-continue|Content-Length: 4||";
    let hints = "HTTP/1.1 103 Hints|Link: x||";
    assert_eq!(run(asking, &reply).unwrap().reply, format!("HTTP/1.1 100 Continue||{hints}{OK}"));
    assert_eq!(run(GET, &reply).unwrap().reply, format!("{hints}{OK}"));
    assert!(!run(asking, OK).unwrap().client_persists);
}

#[test]
fn an_early_refusal_ends_both_connections() {
    let seen = run(
        "POST / HTTP/1.1|Host: a|Content-Length: 9||abc",
        "HTTP/1.1 413 No|Content-Length: 0||",
    )
    .unwrap();
    assert!(!seen.client_persists && !seen.upstream_persists);
}

#[test]
fn an_upgrade_opens_a_tunnel_but_never_to_http2() {
    let upgrade = |to| format!("GET / HTTP/1.1|Host: a|Connection: Upgrade|Upgrade: {to}||");
    let accepted = "HTTP/1.1 101 Switching|Upgrade: websocket|Connection: Upgrade||frames";
    let seen = run(&upgrade("websocket"), accepted).unwrap();
    assert_eq!((seen.request, seen.reply), (upgrade("websocket"), accepted.to_owned()));
    assert_eq!(run(&upgrade("h2c"), OK).unwrap().request, GET);
}
