//! Plans one request on a worker that has no thread and no socket, for `fngate explain`.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use super::Worker;
use super::front::{Detour, Planning};
use super::request::Request;
use crate::fission::own::OwnRoute;
use crate::forwarding::Sender;
use crate::http1::{Answer, FieldSpace, RequestHead};
use crate::link::{self, Change, Workers};
use crate::model::{Failure, Listener, Route};
use crate::routing::Outcome;
use crate::{fission, routing};

pub struct Rehearsal(&'static Worker);

/// What the gateway would do with a request.
pub enum Fate {
    Call {
        route: Arc<Route>,
        /// Which of the route's targets was drawn.
        target: usize,
        /// What the function would receive.
        head: Vec<u8>,
    },
    Answer(Answer),
    /// The decision needs a body.
    NeedsBody,
    /// The request is for one of the gateway's own APIs.
    OwnApi,
}

/// What stands for the address of an instance, which is chosen later.
const INSTANCE: &[u8] = b"<instance>";

impl Rehearsal {
    pub fn new(changes: impl IntoIterator<Item = Change>) -> io::Result<Self> {
        let worker = Worker::new(0, Workers::new(1)?.0, link::report_channel().0);
        for change in changes {
            worker.tables.borrow_mut().apply(worker, &change);
        }
        Ok(Self(worker))
    }

    /// As for a client on this machine. Fails if `head` is no valid request.
    pub fn plan(&self, head: &[u8], listener: Listener) -> Result<Fate, Failure> {
        let (worker, mut space) = (self.0, FieldSpace::default());
        let head = RequestHead::parse(head, worker.max_head_bytes(), &mut space)?;
        let head = head.ok_or(Failure::MalformedRequest)?;
        let (mut request, mut out) = (Request::default(), Vec::new());
        request.begin(worker.now(), head.method, head.path);
        let trusted = worker.settings.borrow().trusts(Ipv4Addr::LOCALHOST.into());
        let mut planning = Planning {
            worker,
            head: &head,
            rest: &[],
            sender: Sender {
                address: b"127.0.0.1",
                trusted,
                uses_tls: worker.settings.borrow().tls.is_some(),
            },
            request: &mut request,
            out: &mut out,
        };
        Ok(match planning.decide(listener) {
            Ok(call) => {
                if let Some(place) = call.instance_host.clone() {
                    out.splice(place, INSTANCE.iter().copied());
                }
                Fate::Call { route: call.route.definition.clone(), target: call.target, head: out }
            }
            Err(Detour::Answer(answer)) => Fate::Answer(answer),
            Err(Detour::Refuse(failure)) => Fate::Answer(request.word_failure(failure, None)),
            Err(Detour::Gather(_)) => Fate::NeedsBody,
            Err(_) => Fate::OwnApi,
        })
    }

    /// Every route that takes this host and raw path, in order of precedence.
    pub fn candidates(
        &self,
        listener: Listener,
        (method, host, path): (&str, &str, &str),
    ) -> Vec<(Arc<Route>, Outcome)> {
        let tables = self.0.tables.borrow();
        let (mut scratch, mut other_scratch) = (Vec::new(), Vec::new());
        let native = routing::normalize(path.as_bytes(), &mut scratch).ok();
        let fission = tables.router.as_ref().and_then(|router| {
            let is_encoded = router.settings.matches_encoded_path;
            let path =
                fission::path::matched(path.as_bytes(), is_encoded, &mut other_scratch).ok()?;
            let own = OwnRoute::at(path, &router.settings).filter(|&own| own != OwnRoute::Root);
            (own.is_none() || listener == Listener::Internal).then_some(path)
        });
        let searches = match listener {
            Listener::Public | Listener::Peer => {
                vec![(&tables.routes, native), (&tables.triggers, fission)]
            }
            Listener::Internal => vec![(&tables.internal, fission)],
        };
        let mut all = Vec::new();
        for (table, path) in searches {
            // A path that one table knows never reaches the next, whatever its method.
            let is_shadowed = !all.is_empty();
            let found = path.map(|path| table.candidates(method, host, path));
            all.extend(found.into_iter().flatten().map(|it| match it.outcome {
                Outcome::Wins if is_shadowed => (it.value.definition.clone(), Outcome::Outranked),
                outcome => (it.value.definition.clone(), outcome),
            }));
        }
        all
    }
}
