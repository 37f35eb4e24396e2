//! Decides what becomes of a request whose head has arrived, and accounts for how it ended.

use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use http::StatusCode;

use super::connection::Client;
use super::function::LiveFunction;
use super::tables::LiveRoute;
use super::{Phase, Worker};
use crate::forwarding::{self, Sender};
use crate::http1::{
    Answer, Exchange, Field, FieldSpace, MAX_HEAD_BYTES, ReplyHead, RequestHead, put_field,
};
use crate::link::Incident;
use crate::model::{Address, Failure, Tick};
use crate::routing::{self, Lookup};

/// How much of a request's path the log shows.
const MAX_LOGGED_PATH_BYTES: usize = 256;
/// Room for a usual head and a small body, so that a new connection allocates once.
const FIRST_BUFFER_BYTES: usize = 640;

/// What all of a worker's requests share while they are planned.
#[derive(Default)]
pub struct Front {
    random: fastrand::Rng,
    normal_path: Vec<u8>,
    date: String,
    date_expires: Tick,
}

pub enum Plan {
    /// The request, as far as it has come, waits in `to_function`.
    Invoke(Call),
    /// The reply waits in `to_client`.
    Answered,
    Refuse(Failure),
}

/// What is kept of a request once its head is gone.
#[derive(Default)]
pub struct Request {
    pub arrived: Tick,
    id: Vec<u8>,
    /// The method and the path, for the log.
    line: Vec<u8>,
    /// The value of `Allow`, for a request with the wrong method.
    allow: String,
}

/// A request that is bound for a function.
pub struct Call {
    pub route: Rc<LiveRoute>,
    pub function: Rc<LiveFunction>,
    pub timeout: Duration,
    /// Where `Host` stands in the request, if it is to name whichever instance is chosen.
    pub instance_host: Option<Range<usize>>,
    /// When the reply's head came.
    pub replied: Option<Tick>,
    /// The instance of the last failed attempt.
    pub failed_at: Option<Address>,
}

impl Call {
    #[inline]
    fn new(route: Rc<LiveRoute>, function: Rc<LiveFunction>) -> Self {
        function.stats().in_flight += 1;
        let timeout = function.definition().timeout;
        Self {
            route,
            function,
            timeout,
            instance_host: None,
            replied: None,
            failed_at: None,
        }
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        self.function.stats().in_flight -= 1;
    }
}

impl Request {
    #[inline]
    fn begin(&mut self, worker: &Worker, given_id: Option<&[u8]>) {
        self.arrived = worker.now();
        self.id.clear();
        self.line.clear();
        match given_id {
            Some(id) => self.id.extend_from_slice(id),
            None => {
                let random = &mut worker.front.borrow_mut().random;
                self.id
                    .extend_from_slice(&forwarding::uuid(random.u64(..), random.u64(..)));
            }
        }
    }

    /// Writes the end-to-end fields of the reply to this request.
    #[inline]
    pub fn write_reply_fields(&self, worker: &Worker, head: &ReplyHead, out: &mut Vec<u8>) {
        forwarding::write_reply_fields(head, &self.id, out);
        if head.fields.first("date").is_none() {
            let front = &mut *worker.front.borrow_mut();
            if worker.now() >= front.date_expires {
                front.date = httpdate::fmt_http_date(SystemTime::now());
                front.date_expires = worker.now() + Duration::from_millis(500);
            }
            put_field(out, "Date", front.date.as_bytes());
        }
    }

    fn answer(&self, worker: &Worker, exchange: &mut Exchange, answer: Answer, out: &mut Vec<u8>) {
        if worker.phase.get() != Phase::Serving {
            exchange.make_last();
        }
        exchange.answer(answer, out, |head, out| {
            self.write_reply_fields(worker, head, out)
        });
    }

    fn refuse(
        &self,
        worker: &Worker,
        exchange: &mut Exchange,
        failure: Failure,
        out: &mut Vec<u8>,
    ) {
        let mut fields = vec![Field {
            name: "Content-Type",
            value: b"application/json",
        }];
        match failure {
            Failure::WrongMethod => fields.push(Field {
                name: "Allow",
                value: self.allow.as_bytes(),
            }),
            Failure::QueueFull | Failure::Overloaded => {
                fields.push(Field {
                    name: "Retry-After",
                    value: b"1",
                });
            }
            _ => {}
        }
        let body = forwarding::error_body(failure, &self.id);
        let answer = Answer {
            status: failure.verdict().status,
            fields: &fields,
            body: &body,
        };
        self.answer(worker, exchange, answer, out);
    }
}

/// The reply to a connection that the worker cannot afford to serve.
pub fn refusal_at_the_door(worker: &Worker) -> Vec<u8> {
    let (mut request, mut reply) = (Request::default(), Vec::new());
    request.begin(worker, None);
    request.refuse(
        worker,
        &mut Exchange::unparsed(),
        Failure::Overloaded,
        &mut reply,
    );
    reply
}

impl Client<'_> {
    /// `None` until the whole head has arrived.
    #[inline]
    pub fn plan_request(&mut self) -> Option<(Exchange, Plan)> {
        let mut space = FieldSpace::default();
        let head = match RequestHead::parse(self.wire.received(), MAX_HEAD_BYTES, &mut space) {
            Ok(head) => head?,
            Err(failure) => return Some(self.plan_refusal(failure)),
        };
        let worker = self.worker;
        let sender = Sender {
            address: &self.peer_text,
            trusted: worker.settings.borrow().trusts(self.peer),
        };
        let given_id = sender
            .trusted
            .then(|| forwarding::given_request_id(head.fields, "x-request-id"));
        let request = &mut self.request;
        request.begin(worker, given_id.flatten());
        let path = head.path.as_bytes();
        request.line.reserve(64);
        request.line.extend_from_slice(head.method.as_bytes());
        request.line.push(b' ');
        request
            .line
            .extend_from_slice(&path[..path.len().min(MAX_LOGGED_PATH_BYTES)]);

        self.to_client.reset().reserve(FIRST_BUFFER_BYTES);
        let out = self.to_function.reset();
        out.reserve(FIRST_BUFFER_BYTES);
        let routed = (head.path != "*").then(|| route(worker, &head, sender, request, out));
        let mut exchange = Exchange::new(&head);
        let head_len = head.len;
        self.wire.consume(head_len);
        // The body's first bytes leave together with the head.
        match exchange.relay_request(self.wire.received(), out) {
            Ok(taken) => self.wire.consume(taken),
            Err(failure) => return Some((exchange, Plan::Refuse(failure))),
        }
        let plan = match routed {
            Some(Ok(call)) => Plan::Invoke(call),
            Some(Err(failure)) => Plan::Refuse(failure),
            // `OPTIONS *` asks about the server itself.
            None => {
                self.answer_ok(&mut exchange);
                Plan::Answered
            }
        };
        Some((exchange, plan))
    }

    /// For a head that could not be read.
    pub fn plan_refusal(&mut self, failure: Failure) -> (Exchange, Plan) {
        self.request.begin(self.worker, None);
        self.to_client.reset();
        (Exchange::unparsed(), Plan::Refuse(failure))
    }

    pub fn answer_ok(&mut self, exchange: &mut Exchange) {
        let answer = Answer {
            status: StatusCode::OK,
            fields: &[],
            body: b"",
        };
        self.request
            .answer(self.worker, exchange, answer, self.to_client.buffer());
    }

    /// Counts the request and, if it failed, logs that and tells the client. Returns the failure
    /// if it is too late for that.
    #[inline]
    pub fn conclude(
        &mut self,
        exchange: &mut Exchange,
        call: Option<&Call>,
        outcome: Result<(), Failure>,
    ) -> Result<(), Failure> {
        let failure = outcome.err();
        if let Some(call) = call {
            let status = exchange
                .status()
                .or(failure.map(|it| it.verdict().status.as_u16()));
            let mut stats = call.function.stats();
            stats.statuses.add(status.unwrap_or_default(), 1);
            stats.latency.observe(
                call.replied
                    .unwrap_or(self.worker.now())
                    .since(self.request.arrived),
            );
        }
        failure.map_or(Ok(()), |failure| self.fail(exchange, call, failure))
    }

    #[cold]
    fn fail(
        &mut self,
        exchange: &mut Exchange,
        call: Option<&Call>,
        failure: Failure,
    ) -> Result<(), Failure> {
        match call {
            Some(call) => call.function.stats().failures.add(failure, 1),
            None => self.worker.refusals.borrow_mut().add(failure, 1),
        }
        self.worker.reporter.incident(|| Incident {
            failure,
            request_id: String::from_utf8_lossy(&self.request.id).into_owned(),
            request: String::from_utf8_lossy(&self.request.line).into_owned(),
            route: call.map(|call| call.route.definition.key.clone()),
            function: call.map(|call| call.function.definition().name.clone()),
            address: call.and_then(|call| call.failed_at.clone()),
        });
        if failure == Failure::ClientLeft || exchange.status().is_some() {
            return Err(failure);
        }
        if failure.verdict().status == StatusCode::BAD_REQUEST {
            exchange.make_last();
        }
        self.request
            .refuse(self.worker, exchange, failure, self.to_client.buffer());
        Ok(())
    }
}

/// Finds the request's function, and writes the head that it is to receive.
#[inline]
fn route(
    worker: &Worker,
    head: &RequestHead,
    sender: Sender,
    request: &mut Request,
    out: &mut Vec<u8>,
) -> Result<Call, Failure> {
    let (tables, front) = (worker.tables.borrow(), &mut *worker.front.borrow_mut());
    let raw_path = head.path.as_bytes();
    let path =
        routing::normalize(raw_path, &mut front.normal_path).map_err(|_| Failure::BadPath)?;
    let route = match tables.routes.lookup(head.method, head.host, path) {
        Lookup::Found(route) => route,
        Lookup::NotFound => return Err(Failure::NoRoute),
        Lookup::WrongMethod => {
            request.allow = tables.routes.allowed_methods(head.host, path);
            return Err(Failure::WrongMethod);
        }
    };
    let definition = &route.definition;
    let chosen = match definition.targets.as_slice() {
        [_] => 0,
        targets => routing::pick_weighted(targets.iter().map(|t| t.weight), front.random.u64(..)),
    };
    let path = routing::strip_segments(raw_path, definition.strip);
    let host = head.write(path, out, |out| {
        forwarding::write_request_fields(head, sender, &request.id, out)
    });
    let mut call = Call::new(route.clone(), route.functions[chosen].clone());
    call.instance_host = host.is_empty().then_some(host);
    Ok(call)
}
