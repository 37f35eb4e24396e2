//! Decides what becomes of a request whose head has arrived.

use std::borrow::Cow;

use http::StatusCode;

use super::Worker;
use super::call::Call;
use super::connection::Client;
use super::gather::Gathering;
use super::leases::{ApiCall, LeaseUse};
use super::request::Request;
use super::tables::LiveRoute;
use crate::auth::Guard;
use crate::cors::Preflight;
use crate::forwarding::{self, Sender};
use crate::http1::{Answer, Direction, Exchange, FieldSpace, MAX_HEAD_BYTES, RequestHead};
use crate::link::Peer;
use crate::model::{Failure, Listener};
use crate::routing::{self, Lookup};

/// The Fission router takes longer heads.
const MAX_ROUTER_HEAD_BYTES: usize = 1024 * 1024;

/// With a call, the request as far as it has come waits in `to_function`.
pub type Plan = Result<Call, Detour>;

/// What happens to a request in place of a call.
pub enum Detour {
    Answer(Answer),
    Refuse(Failure),
    /// The decision needs the whole body: plan again once it has come.
    Gather(Gathering),
    Lease(ApiCall),
    /// The decision needs the newest word on who owns a lease: plan again once it has come.
    Locate,
}

impl From<Failure> for Detour {
    fn from(failure: Failure) -> Self {
        Self::Refuse(failure)
    }
}

impl From<Answer> for Detour {
    fn from(answer: Answer) -> Self {
        Self::Answer(answer)
    }
}

/// A request that is being decided.
pub struct Planning<'a> {
    pub worker: &'static Worker,
    pub head: &'a RequestHead<'a>,
    /// What has arrived after the head.
    pub rest: &'a [u8],
    pub sender: Sender<'a>,
    pub request: &'a mut Request,
    /// For the head that the function is to receive.
    pub out: &'a mut Vec<u8>,
}

impl Worker {
    #[inline]
    pub fn max_head_bytes(&self) -> usize {
        if self.tables.borrow().router.is_some() { MAX_ROUTER_HEAD_BYTES } else { MAX_HEAD_BYTES }
    }
}

impl Client<'_> {
    /// `None` until the whole head has arrived.
    #[inline]
    pub fn plan_request(&mut self) -> Option<(Exchange, Plan)> {
        let (worker, input, mut space) = (self.worker, self.wire.received(), FieldSpace::default());
        let head = match RequestHead::parse(input, worker.max_head_bytes(), &mut space) {
            Ok(head) => head?,
            Err(failure) => return Some(self.plan_refusal(failure)),
        };
        // A request that had to be gathered is here for the second time.
        let arrived = if self.gathered.is_some() { self.request.arrived } else { worker.now() };
        self.request.begin(arrived, head.method, head.path);
        self.request.is_replay = self.peer.is_replay;
        let out = self.to_function.buffer();
        let trusted = worker.settings.borrow().trusts(self.peer.address);
        let mut planning = Planning {
            worker,
            head: &head,
            rest: &input[head.len..],
            sender: Sender {
                address: &self.peer_text,
                trusted,
                uses_tls: self.wire.is_encrypted() || self.peer.is_bridged,
            },
            request: &mut self.request,
            out,
        };
        let client = match self.peer.listener {
            Listener::Peer => planning.open_envelope(),
            Listener::Public | Listener::Internal => Ok(self.peer.address),
        };
        let mut plan = client.map_err(Detour::from).and_then(|address| {
            planning.prepare_for_watchers(address);
            let plan = planning.decide(self.peer.listener);
            if let Ok(call) = &plan {
                planning.mark(call, Peer { address, ..self.peer }, &input[..head.len]);
            }
            plan
        });
        self.request.located = None;
        let mut exchange = Exchange::new(&head);
        if self.peer.is_bridged {
            exchange.make_last();
        }
        if self.request.router.is_some() {
            exchange.behave_like_go(&head);
        }
        if !matches!(plan, Err(Detour::Gather(_) | Detour::Locate)) {
            let head_len = head.len;
            self.wire.consume(head_len);
            // The body's first bytes leave together with the head.
            match exchange.relay_request(self.wire.received(), out) {
                Ok(taken) => {
                    let body = &self.wire.received()[..taken];
                    self.request.tap(Direction::Request, body, &exchange);
                    self.wire.consume(taken);
                    self.request.bytes_taken = head_len + taken;
                }
                Err(failure) => plan = Err(failure.into()),
            }
        }
        Some((exchange, plan))
    }

    /// For a head that could not be read.
    pub fn plan_refusal(&mut self, failure: Failure) -> (Exchange, Plan) {
        self.request.begin(self.worker.now(), "", "");
        self.request.identify(self.worker, None);
        (Exchange::unparsed(), Err(failure.into()))
    }
}

impl<'a> Planning<'a> {
    #[inline]
    pub fn decide(&mut self, listener: Listener) -> Plan {
        let tables = self.worker.tables.borrow();
        match (listener, &tables.router) {
            // `OPTIONS *` asks about the server itself.
            _ if self.head.path == "*" => {
                self.request.identify(self.worker, None);
                Err(Answer::new(StatusCode::OK).into())
            }
            (Listener::Internal, Some(router)) => self.internal(router, &tables.internal),
            (Listener::Internal, None) => Err(Failure::NoRoute.into()),
            (Listener::Peer, _) => self.native(),
            (Listener::Public, Some(router))
                if tables.routes.is_empty() && self.worker.settings.borrow().leases.is_none() =>
            {
                self.public(router, &tables.triggers)
            }
            (Listener::Public, router) => match (self.native(), router) {
                (Err(Detour::Refuse(Failure::NoRoute)), Some(router)) => {
                    self.public(router, &tables.triggers)
                }
                (decided, _) => decided,
            },
        }
    }

    /// A route of `fngate.yaml`.
    #[inline]
    fn native(&mut self) -> Plan {
        let Self { worker, head, sender, .. } = *self;
        let given_id =
            sender.trusted.then(|| forwarding::given_request_id(head.fields, "x-request-id"));
        if !self.request.is_from_peer {
            self.request.identify(worker, given_id.flatten());
        }
        let span = self.join_trace();

        let (tables, mut scratch) = (worker.tables.borrow(), worker.path_scratch.borrow_mut());
        let mut raw_path = head.path.as_bytes();
        let mut path = routing::normalize(raw_path, &mut scratch).map_err(|_| Failure::BadPath)?;
        let claimed = match self.read_lease(path) {
            Err(Detour::Lease(call)) => return self.place_lease_call(call),
            claimed => claimed?,
        };
        if claimed.segments > 0 {
            raw_path = routing::strip_segments(raw_path, claimed.segments);
            path = match routing::strip_segments(path, claimed.segments) {
                [] => b"/",
                rest => rest,
            };
            self.request.describe(head.method, path);
        }
        if let Some(claim) = claimed.claim
            && let Some(forwarded) = self.place_invocation(claim.id, path)?
        {
            return Ok(forwarded);
        }
        // A preflight is about the route of the request that would follow.
        if let Some(preflight) = Preflight::of(head)
            && let Lookup::Found(route) = tables.routes.lookup(preflight.method, head.host, path)
            && let Some(cors) = &route.definition.cors
        {
            return Err(preflight.answer_as_asked(cors).ok_or(Failure::OriginRefused)?.into());
        }
        let route = match tables.routes.lookup(head.method, head.host, path) {
            Lookup::Found(route) => route,
            Lookup::NotFound => return Err(Failure::NoRoute.into()),
            Lookup::WrongMethod => {
                self.request.allowed_methods = tables.routes.allowed_methods(head.host, path);
                return Err(Failure::WrongMethod.into());
            }
        };
        // A server that decodes more than we do would serve a path that another route guards.
        if tables.has_had_guards
            && let Some(lax) = routing::lax_reading(path)
            && let Lookup::Found(other) = tables.routes.lookup(head.method, head.host, &lax)
            && other.definition.auth.is_some()
            && other.definition.auth != route.definition.auth
        {
            return Err(Failure::BadPath.into());
        }
        let withheld = self.check_access(route)?;
        let redirected = self.redirect(route)?;
        let route = redirected.as_ref().unwrap_or(route);
        let mut call = Call::new(route.clone(), route.draw_target(worker));
        // A probe is no use of a lease, and never reaches an instance that is a lease's own.
        if !route.definition.probe {
            if claimed.claim.is_none() && call.function.definition().has_seats() {
                return Err(Failure::TokenMissing.into());
            }
            call.lease = claimed.claim.map(LeaseUse::new);
        }
        let path = routing::strip_segments(raw_path, route.definition.strip);
        let host = head.write(path, self.out, |out| {
            forwarding::write_request_fields(
                head,
                sender,
                self.request.id(),
                span.as_ref(),
                withheld,
                out,
            );
        });
        call.instance_host = host.is_empty().then_some(host);
        Ok(call)
    }

    /// Returns the fields that the function must not see.
    #[inline]
    fn check_access(&mut self, route: &LiveRoute) -> Result<&'static [&'static str], Failure> {
        // First, so that a page can also read why it was refused.
        if let Some(cors) = &route.definition.cors {
            self.request.cors.decide_alone(cors, self.head);
        }
        let Some(auth) = &route.definition.auth else {
            return Ok(&[]);
        };
        let guard = route.guard.get_or_init(|| Box::new(Guard::new(auth).into()));
        guard.borrow_mut().admit(self.head.fields, self.worker.unix_seconds())
    }

    /// The request's whole body, if it has come and is no longer than `limit`.
    pub fn whole_body(&self, limit: usize) -> Result<Cow<'a, [u8]>, Detour> {
        Gathering::look(self.head, self.rest, limit)?.map_err(Detour::Gather)
    }
}
