//! The warm path makes no heap allocation: real workers on real sockets, under a counting allocator.

// A global allocator cannot be written without it.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{fs, thread};

use fngate::admission::Slots;
use fngate::lease::token::Claim;
use fngate::lease::{Record, Terms};
use fngate::link::{Change, LeaseOrder, Loan, Order, report_channel};
use fngate::model::{Address, Function, InstanceId, Provider, Renewal, Seat};
use fngate::worker::{self, Io};

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The test's own threads set this, which leaves the workers to be counted.
    static IS_EXEMPT: Cell<bool> = const { Cell::new(false) };
}

struct Counting;

// SAFETY: every call is passed on to `System` unchanged. `realloc` defaults to these two.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(u64::from(!IS_EXEMPT.get()), Ordering::Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const CONFIG: &str = "
functions:
  open: {upstream: '127.0.0.1:1', upstreamIdle: 1m}
  limited: {upstream: '127.0.0.1:1', upstreamIdle: 1m, concurrency: 4}
  own: {run: 'true', scope: lease, upstreamIdle: 1m}
leases: {inUrl: true}
routes:
  /own: own
  GET /users/{id:[0-9]+}: open
  shop.test/api/*: {to: {open: 1, limited: 1}, strip: true}
";

const TOKEN: &str = "0000000000000001.00000000000000000000000000000000";

const REQUESTS: [&str; 5] = [
    "GET /own HTTP/1.1\r\nHost: a\r\nFngate-Lease: 0000000000000001.00000000000000000000000000000000\r\n\r\n",
    "GET /_fngate/l/0000000000000001.00000000000000000000000000000000/own HTTP/1.1\r\nHost: a\r\n\r\n",
    "GET /users/42?full HTTP/1.1\r\nHost: a\r\nAccept: */*\r\n\r\n",
    "POST /api//%61 HTTP/1.1\r\nHost: Shop.test:80\r\nContent-Length: 2\r\n\r\n\r\n",
    "GET /api/chunked HTTP/1.1\r\nHost: shop.test\r\nConnection: keep-alive\r\n\r\n",
];

fn read_head(stream: &mut impl BufRead) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).unwrap() > 0 {}
    head
}

fn serve_function(listener: TcpListener) {
    IS_EXEMPT.set(true);
    for stream in listener.incoming() {
        thread::spawn(move || {
            IS_EXEMPT.set(true);
            let mut stream = BufReader::new(stream.unwrap());
            loop {
                let reply = match read_head(&mut stream) {
                    head if head.is_empty() => return,
                    head if head.contains("/chunked") => {
                        "Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n"
                    }
                    head => {
                        let body = if head.starts_with("POST") { 2 } else { 0 };
                        stream.read_exact(&mut [0; 2][..body]).unwrap();
                        "Content-Length: 5\r\n\r\nhello"
                    }
                };
                stream
                    .get_mut()
                    .write_all(format!("HTTP/1.1 200 OK\r\n{reply}").as_bytes())
                    .unwrap();
            }
        });
    }
}

fn start_gateway(io: Io) -> TcpStream {
    let function = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = Address::Tcp(function.local_addr().unwrap());
    thread::spawn(|| serve_function(function));
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("fngate.yaml"), CONFIG).unwrap();
    let mut config = fngate::config::load(folder.path()).unwrap();

    let (reporter, _reports) = report_channel();
    let workers = worker::start(NonZeroUsize::new(1), io, reporter.clone()).unwrap().workers;
    let Claim { id, digest } = Claim::parse(TOKEN.as_bytes()).unwrap();
    let terms = Terms { digest, renew: Renewal::Explicit, params: None };
    let lease = (id, Record::new(Duration::from_secs(3600), terms));
    for order in [LeaseOrder::Restore(Vec::new(), vec![lease]), LeaseOrder::Reprieve] {
        workers.mailboxes()[0].send(Order::Lease(order));
    }
    config.functions.push(Function {
        name: Seat { function: "own", lease: id, nonce: 0 }.name(),
        provider: Provider::Fixed(Vec::new()),
        ..config.functions[0].clone()
    });
    let mut changes = vec![Change::Settings(config.settings.into())];
    for (function, id) in config.functions.into_iter().zip(1..) {
        let slots = function.concurrency.map(|limit| Arc::new(Slots::new(limit)));
        let loan = Loan::new(
            function.name.clone(),
            InstanceId(id),
            address.clone(),
            slots,
            reporter.clone(),
        );
        changes.extend([Change::PutFunction(function.into()), Change::AddInstance(loan)]);
    }
    changes.extend(config.routes.into_iter().map(|route| Change::PutRoute(route.into())));
    workers.apply(changes);
    let public = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(public.local_addr().unwrap()).unwrap();
    workers.mailboxes()[0].send(Order::Listen(public));
    client
}

fn allocations_during(client: &mut BufReader<TcpStream>, requests: usize) -> u64 {
    let before = ALLOCATIONS.load(Ordering::Relaxed);
    for request in REQUESTS.iter().cycle().take(requests) {
        client.get_mut().write_all(request.as_bytes()).unwrap();
        let head = read_head(client);
        assert!(head.starts_with("HTTP/1.1 200 "), "{head}");
        client.read_exact(&mut [0; 5]).unwrap();
    }
    ALLOCATIONS.load(Ordering::Relaxed) - before
}

/// One test for both drivers, because the count is the whole process's.
#[test]
fn a_warm_invocation_allocates_nothing() {
    IS_EXEMPT.set(true);
    for io in [Io::Uring, Io::Epoll] {
        let mut client = BufReader::new(start_gateway(io));
        assert!(allocations_during(&mut client, 600) > 0, "the cold path is not being counted");
        // Some state is made on first use during the first seconds, and a busy machine can stall a
        // round until its connection goes quiet. An allocation per request would spoil every round.
        let clean_round = (0..100).find(|_| allocations_during(&mut client, 1500) == 0);
        assert!(clean_round.is_some(), "on {io:?}");
    }
}
