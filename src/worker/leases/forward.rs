//! Requests under a lease that another replica owns.
//!
//! Such a request goes there as it came, on the ordinary request path: each peer is a function with
//! one fixed instance and a pool. The owner routes it, guards it and counts it as its own. What a
//! peer has sent is never passed on again.

use std::cell::OnceCell;
use std::future::poll_fn;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::ApiCall;
use super::calls::STORE_PATIENCE;
use crate::forwarding::Sender;
use crate::http1::put_field;
use crate::lease::peer::Envelope;
use crate::link::{LeaseReport, Loan, Report};
use crate::model::{
    Address, Failure, Function, InstanceId, LeaseId, Place, Placement, Provider, Route,
    RouteRecording, Target,
};
use crate::routing::{Lookup, parse_native};
use crate::worker::Worker;
use crate::worker::call::Call;
use crate::worker::connection::Client;
use crate::worker::front::{Detour, Planning};
use crate::worker::function::LiveFunction;
use crate::worker::redial::was_never_sent;
use crate::worker::tables::{LiveRoute, LiveTarget};

/// For what needs no write. It is short, so that the client of an owner that hangs is trying
/// again by the time that its lease is adopted.
const ANSWER_PATIENCE: Duration = Duration::from_secs(2);
/// For an invocation of a route that only the owner's config has.
const UNKNOWN_ROUTE_PATIENCE: Duration = Duration::from_secs(180);
const POOL_IDLE: Duration = Duration::from_secs(30);

/// What a call to another replica is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errand {
    LeaseApi,
    Invocation,
}

/// One worker's view of the replicas.
pub struct Replicas {
    pub placement: Arc<Placement>,
    /// One for each of the placement's, made at the first call.
    peers: Vec<OnceCell<Rc<LiveRoute>>>,
}

impl Errand {
    /// How the client is told that the call failed.
    pub fn blame(self, failure: Failure) -> Failure {
        let was_unanswered = matches!(failure, Failure::ClosedBeforeReply | Failure::ReplyTimeout);
        match was_never_sent(failure) || (was_unanswered && self == Self::LeaseApi) {
            true => Failure::OwnerUnavailable,
            false => failure,
        }
    }
}

impl Replicas {
    /// Keeps the pools of the peers that stay.
    pub fn new(placement: Arc<Placement>, previous: Option<&Self>) -> Self {
        let kept = |address| {
            let mut addresses = previous?.placement.peers.iter();
            Some(previous?.peers[addresses.position(|it| it == address)?].clone())
        };
        let peers = placement.peers.iter();
        Self { peers: peers.map(|it| kept(it).unwrap_or_default()).collect(), placement }
    }
}

impl Worker {
    /// Without replicas, all is here.
    #[inline]
    pub(super) fn place_of(&self, id: LeaseId) -> Place {
        let replicas = self.leases.replicas.borrow();
        (replicas.as_ref()).map_or(Place::Here, |it| it.placement.of(id.partition()))
    }
}

impl Planning<'_> {
    /// For a request on the peer listener: takes the word of a replica on who sent it.
    #[inline]
    pub fn open_envelope(&mut self) -> Result<IpAddr, Failure> {
        let replicas = self.worker.leases.replicas.borrow();
        let shown = self.head.proxy_authorization.zip(replicas.as_ref());
        let opened = shown.and_then(|(value, it)| Envelope::open(value, &it.placement.secret));
        let Some((envelope, client)) = opened else {
            self.request.identify(self.worker, None);
            return Err(Failure::NoReplica);
        };
        self.sender = Sender {
            address: envelope.client,
            trusted: self.worker.settings.borrow().trusts(client),
            uses_tls: envelope.uses_tls,
        };
        self.request.identify(self.worker, Some(envelope.request_id));
        self.request.is_from_peer = true;
        self.request.spoken_for = Some(client);
        Ok(client)
    }

    /// Sends the call to its owner, if that is another replica.
    #[inline]
    pub fn place_lease_call(&mut self, call: ApiCall) -> Result<Call, Detour> {
        let worker = self.worker;
        let write_patience = STORE_PATIENCE + ANSWER_PATIENCE;
        let (place, patience) = match &call {
            ApiCall::Renew(claim) => (worker.place_of(claim.id), ANSWER_PATIENCE),
            ApiCall::Delete(claim) => (worker.place_of(claim.id), write_patience),
            ApiCall::Create(_) => {
                let replicas = worker.leases.replicas.borrow();
                let placement = replicas.as_ref().map(|it| &it.placement);
                let homeless = placement.filter(|it| it.homes[worker.number].is_none());
                (homeless.map_or(Place::Here, |it| it.overflow), write_patience)
            }
        };
        self.forward(place, Errand::LeaseApi, patience)?.ok_or(Detour::Lease(call))
    }

    /// `None` if the invocation is to be served here. `path` is normalised.
    #[inline]
    pub fn place_invocation(&mut self, id: LeaseId, path: &[u8]) -> Result<Option<Call>, Detour> {
        let place = self.worker.place_of(id);
        if place == Place::Here {
            return Ok(None);
        }
        let (tables, head) = (self.worker.tables.borrow(), self.head);
        // The owner keeps the function's limits. This one is for an owner that hangs.
        let patience = match tables.routes.lookup(head.method, head.host, path) {
            Lookup::Found(route) => route.targets.iter().map(longest_silence).max(),
            // Fission's triggers know nothing of leases.
            Lookup::NotFound if tables.router.is_some() => return Ok(None),
            Lookup::NotFound | Lookup::WrongMethod => None,
        };
        let patience = patience.unwrap_or(UNKNOWN_ROUTE_PATIENCE);
        self.forward(place, Errand::Invocation, patience)
    }

    #[inline]
    fn forward(
        &mut self,
        place: Place,
        errand: Errand,
        patience: Duration,
    ) -> Result<Option<Call>, Detour> {
        let Self { worker, head, .. } = *self;
        let replicas = worker.leases.replicas.borrow();
        let (index, replicas) = match (place, &*replicas, self.request.located) {
            (Place::Here, ..) | (Place::Vacant, _, Some(true)) => return Ok(None),
            // A replica that joined a moment ago may have created the lease.
            (Place::Vacant, _, None) => return Err(Detour::Locate),
            (Place::Peer(index), Some(replicas), _)
                if !self.request.is_from_peer && !self.request.is_replay =>
            {
                (usize::from(index), replicas)
            }
            _ => return Err(Failure::OwnerUnavailable.into()),
        };
        let placement = &replicas.placement;
        let route = replicas.peers[index].get_or_init(|| route_to(worker, placement.peers[index]));
        let span = worker.watchers.is_tracing().then_some(self.request.span);
        head.write(head.path.as_bytes(), self.out, |out| {
            for field in head.fields.iter() {
                if !span.is_some_and(|span| span.replaces(field.name)) {
                    put_field(out, field.name, field.value);
                }
            }
            span.inspect(|span| span.write(out));
            let envelope = Envelope {
                client: self.sender.address,
                uses_tls: self.sender.uses_tls,
                request_id: self.request.id(),
            };
            envelope.write(&placement.secret, out);
        });
        // The owner knows better where the time went.
        self.request.wants_timing = false;
        worker.leases.forwarded.update(|count| count + 1);
        let mut call = Call::new(route.clone(), 0);
        (call.timeout, call.errand) = (patience, Some(errand));
        Ok(Some(call))
    }
}

impl Client<'_> {
    /// Waits until the placement is newer than the request, which is then planned again.
    pub async fn locate(&mut self) {
        let worker = self.worker;
        let mut stub = pin!(worker.leases.tickets.issue(worker));
        let question = LeaseReport::Locate(stub.ticket);
        worker.reporter.send(Report::Lease(question));
        let deadline = worker.now() + ANSWER_PATIENCE;
        let answered = poll_fn(|cx| match stub.as_mut().poll(cx) {
            Poll::Ready(outcome) => Poll::Ready(outcome.is_ok()),
            Poll::Pending => self.poll_until(deadline).map(|()| false),
        });
        self.request.located = Some(answered.await);
    }
}

/// A wait for a slot, a start, and a wait for the reply.
#[inline]
fn longest_silence(target: &LiveTarget) -> Duration {
    let function = target.function.definition();
    let start = match &function.provider {
        Provider::Process(process) => process.start_timeout,
        _ => Duration::ZERO,
    };
    let waits = function.timeout.saturating_mul(2).saturating_add(start);
    waits.saturating_add(ANSWER_PATIENCE)
}

/// It is in no table, so no request finds it by its pattern.
fn route_to(worker: &'static Worker, peer: SocketAddr) -> Rc<LiveRoute> {
    let name: Arc<str> = format!("replica {peer}").into();
    let definition = Function {
        name: name.clone(),
        provider: Provider::Fixed(Vec::new()),
        concurrency: None,
        queue: 0,
        record: None,
        timeout: ANSWER_PATIENCE,
        upstream_idle: POOL_IDLE.min(worker.settings.borrow().client_idle / 2),
    };
    let function = Rc::new(LiveFunction::new(worker, definition.into()));
    let (instance, lender) = (InstanceId(u64::MAX), worker.reporter.clone());
    let address = Address::Tcp(peer);
    function.add_instance(Loan::new(name.clone(), instance, address, None, lender));
    let route = Route {
        key: name.clone(),
        pattern: parse_native("/*").expect("a valid pattern"),
        targets: vec![Target { function: name, weight: 1, callee: None }],
        strip: 0,
        probe: false,
        auth: None,
        cors: None,
        record: RouteRecording::Never,
        trigger: None,
    };
    let prepared = OnceCell::new();
    Rc::new(LiveRoute {
        definition: route.into(),
        targets: [LiveTarget { function, prepared }].into(),
        guard: OnceCell::new(),
    })
}
