//! What is kept of a request once its head is gone, and the replies that the gateway words for it.

use std::cell::RefCell;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use smallvec::SmallVec;

use super::call::Call;
use super::capture::Capture;
use super::router::RouterRequest;
use super::{Phase, Worker};
use crate::cors::Grant;
use crate::fission::errors::Circumstances;
use crate::http1::{Answer, Direction, Exchange, ReplyHead, put_field};
use crate::lease::token;
use crate::link::Waits;
use crate::model::{Failure, Refusal, Tick};
use crate::trace::Span;
use crate::{fission, forwarding};

/// How much of a request's path the log shows.
const MAX_LOGGED_PATH_BYTES: usize = 256;

/// One per connection, reused for each of its requests.
#[derive(Default)]
pub struct Request {
    pub arrived: Tick,
    /// How much of the wire's input it was planned from, while that can still be put back.
    pub bytes_taken: usize,
    id: SmallVec<[u8; 40]>,
    /// The method and the path, for the log.
    line: SmallVec<[u8; 48]>,
    pub span: Span,
    pub waits: Waits,
    /// Its reply is to have `Server-Timing`.
    pub wants_timing: bool,
    /// The client that a trusted proxy named. Only while someone observes.
    pub spoken_for: Option<IpAddr>,
    pub cors: Grant,
    /// The value of `Allow`, for a request with the wrong method.
    pub allowed_methods: String,
    /// What a refusal tells the client beside its reason.
    pub explanation: String,
    /// The page that called the lease API, if one did and may.
    pub lease_origin: Vec<u8>,
    /// Another replica has passed it on.
    pub is_from_peer: bool,
    /// For a request that is planned again: whether the placement is now newer than it is.
    pub located: Option<bool>,
    /// Only for a request that is served in Fission's dialect.
    pub router: Option<RouterRequest>,
    /// Only for a request that is being recorded.
    pub capture: Option<Box<RefCell<Capture>>>,
    pub is_replay: bool,
}

/// The wall clock, read twice a second at most.
#[derive(Default)]
pub struct Calendar {
    date: String,
    /// What to add to a tick to get Unix time, in microseconds.
    offset: i64,
    expires: Tick,
}

impl Calendar {
    #[inline]
    fn at(&mut self, now: Tick) -> &Self {
        if now >= self.expires {
            let time = SystemTime::now().max(SystemTime::UNIX_EPOCH);
            let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            self.date.clear();
            let _ =
                std::fmt::write(&mut self.date, format_args!("{}", httpdate::HttpDate::from(time)));
            self.offset = since_epoch.as_micros() as i64 - now.as_micros() as i64;
            self.expires = now + Duration::from_millis(500);
        }
        self
    }
}

impl Worker {
    pub fn unix_seconds(&self) -> i64 {
        (self.now().as_micros() as i64 + self.calendar.borrow_mut().at(self.now()).offset)
            / 1_000_000
    }

    /// Not for secrets.
    #[inline]
    pub fn random(&self) -> u64 {
        self.random.borrow_mut().u64(..)
    }
}

impl Request {
    #[inline]
    pub fn begin(&mut self, arrived: Tick, method: &str, path: &str) {
        self.arrived = arrived;
        self.id.clear();
        self.span = Span::default();
        self.waits = Waits::default();
        self.wants_timing = false;
        self.spoken_for = None;
        self.cors.clear();
        self.router = None;
        self.capture = None;
        self.explanation.clear();
        self.lease_origin.clear();
        self.is_from_peer = false;
        self.describe(method, path.as_bytes());
    }

    #[inline]
    pub fn describe(&mut self, method: &str, path: &[u8]) {
        self.line.clear();
        self.line.extend_from_slice(&method.as_bytes()[..method.len().min(32)]);
        self.line.push(b' ');
        self.line.extend_from_slice(&path[..path.len().min(MAX_LOGGED_PATH_BYTES)]);
    }

    #[inline]
    pub fn identify(&mut self, worker: &Worker, given_id: Option<&[u8]>) {
        self.id.clear();
        match given_id {
            Some(id) => self.id.extend_from_slice(id),
            None => self.id.extend_from_slice(&forwarding::uuid(worker.random(), worker.random())),
        }
    }

    #[inline]
    pub fn id(&self) -> &[u8] {
        &self.id
    }

    pub fn id_text(&self) -> String {
        String::from_utf8_lossy(&self.id).into_owned()
    }

    pub fn line_text(&self) -> String {
        String::from_utf8_lossy(&token::redact(self.line.trim_ascii())).into_owned()
    }

    /// Writes the end-to-end fields of the reply to this request.
    #[inline]
    pub fn write_reply_fields(&self, worker: &Worker, head: &ReplyHead, out: &mut Vec<u8>) {
        match self.router {
            None => forwarding::write_reply_fields(head, &self.id, &self.cors, out),
            Some(_) => fission::reply::write_fields(head, &self.id, &self.cors, out),
        }
        if self.wants_timing && !matches!(head.status, 100 | 102..200) {
            self.write_server_timing(worker, out);
        }
        if head.status >= 200 && head.fields.first("date").is_none() {
            put_field(out, "Date", worker.calendar.borrow_mut().at(worker.now()).date.as_bytes());
        }
    }

    pub fn answer(
        &self,
        worker: &Worker,
        exchange: &mut Exchange,
        answer: &Answer,
        out: &mut Vec<u8>,
    ) {
        if worker.phase.get() != Phase::Serving {
            exchange.make_last();
        }
        let start = out.len();
        exchange.answer(answer, out, |head, out| {
            self.write_reply_fields(worker, head, out);
            if !self.lease_origin.is_empty() {
                put_field(out, "Access-Control-Allow-Origin", &self.lease_origin);
                put_field(out, "Vary", b"Origin");
            }
        });
        self.tap(Direction::Reply, &out[start..], exchange);
    }

    pub fn word_failure(&self, failure: Failure, call: Option<&Call>) -> Answer {
        if let Some(router) = &self.router {
            let refusal = Refusal { failure, cause: call.and_then(|call| call.cause.clone()) };
            let circumstances = Circumstances {
                request_id: &self.id,
                trace_id: self.span.trace_id,
                asks_for_cause: router.asks_for_cause,
                time_limit: call.and_then(|call| call.time_limit),
            };
            return fission::errors::answer(&refusal, &router.live.settings, circumstances);
        }
        let answer = Answer::json(
            failure.verdict().status,
            forwarding::error_body(failure, &self.id, &self.explanation),
        );
        match failure {
            Failure::WrongMethod => answer.with("Allow", self.allowed_methods.as_str()),
            Failure::QueueFull
            | Failure::Overloaded
            | Failure::TooManyLeases
            | Failure::OwnerUnavailable
            | Failure::StoreDown => answer.with("Retry-After", "1"),
            Failure::KeyRefused
            | Failure::NoCredentials
            | Failure::BadCredentials
            | Failure::TokenOutOfTime => answer.with("WWW-Authenticate", "Bearer"),
            _ if answer.status == 401 => answer.with("WWW-Authenticate", "Fngate-Lease"),
            _ => answer,
        }
    }
}

/// The reply to a connection that the worker cannot afford to serve.
pub fn refusal_at_the_door(worker: &Worker) -> Vec<u8> {
    let (mut request, mut reply) = (Request::default(), Vec::new());
    request.identify(worker, None);
    let answer = request.word_failure(Failure::Overloaded, None);
    request.answer(worker, &mut Exchange::unparsed(), &answer, &mut reply);
    reply
}
