//! A tap on the relay for recorded routes, and what a worker does differently for a replay.
//!
//! The worker only copies bytes. Reading, redacting and storing them is left to another thread.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use http::StatusCode;

use super::call::Call;
use super::connection::Client;
use super::front::{Detour, Planning};
use super::request::Request;
use super::tables::{LiveRoute, Tables};
use crate::fission::forward;
use crate::forwarding::REPLAY;
use crate::http1::{Answer, Direction, Exchange, put_field};
use crate::link::{self, Peer, Share, Spooled};
use crate::model::{Failure, Listener, Route, RouteRecording, Target};
use crate::record::{Origin, RecordId, Tape, Transcript};
use crate::routing::Lookup;

/// Each tape's first size, beyond a request's head. Most exchanges need no more.
const FIRST_BYTES: usize = 512;

pub struct Capture {
    transcript: Box<Transcript>,
    share: Share,
    /// How much more the request's tape and the reply's take. `None` once one has missed a byte.
    room: [Option<usize>; 2],
}

impl Capture {
    fn add(&mut self, direction: Direction, bytes: &[u8]) {
        let (room, tape) = match direction {
            Direction::Request => (&mut self.room[0], &mut self.transcript.request.bytes),
            Direction::Reply => (&mut self.room[1], &mut self.transcript.reply.bytes),
        };
        let Some(left) = *room else { return };
        let kept = &bytes[..bytes.len().min(left)];
        if kept.len() > tape.capacity() - tape.len() {
            let more = kept.len().max(tape.len()).min(left);
            if !self.share.grow(tape.len() + more - tape.capacity()) {
                *room = None;
                return;
            }
            tape.reserve_exact(more);
        }
        tape.extend_from_slice(kept);
        *room = left.checked_sub(bytes.len());
    }
}

impl Request {
    /// These bytes have come from the client, or are on their way to it.
    #[inline]
    pub fn tap(&self, direction: Direction, bytes: &[u8], exchange: &Exchange) {
        if let Some(capture) = &self.capture {
            let mut capture = capture.borrow_mut();
            capture.add(direction, bytes);
            if exchange.is_tunnel() {
                capture.room = [None; 2];
            }
        }
    }

    /// Whether the next bytes must be seen, and so cannot be spliced.
    #[inline]
    pub fn is_tapped(&self, direction: Direction) -> bool {
        let side = usize::from(direction == Direction::Reply);
        self.capture.as_ref().is_some_and(|it| it.borrow().room[side].is_some())
    }
}

impl Planning<'_> {
    /// Begins the capture of a recorded call, and adds the fields that mark one or a replay.
    #[inline]
    pub fn mark(&mut self, call: &Call, peer: Peer, raw_head: &[u8]) {
        let is_recorded = match call.route.definition.record {
            RouteRecording::AsFunction => {
                call.function.definition().record.is_some() && !call.route.definition.probe
            }
            RouteRecording::Never => false,
            RouteRecording::Always(_) => true,
        };
        if is_recorded || self.request.is_replay {
            self.mark_slowly(call, peer, is_recorded.then_some(raw_head));
        }
    }

    #[inline(never)]
    fn mark_slowly(&mut self, call: &Call, peer: Peer, raw_head: Option<&[u8]>) {
        let replay_of = self.replay_order().map(|(id, _)| id);
        let capture = raw_head.and_then(|head| self.capture(call, peer, head, replay_of));
        let is_fissions = self.request.router.is_some();
        // The blank line that ends the head.
        self.out.truncate(self.out.len() - 2);
        if let Some(id) = replay_of {
            put_field(self.out, REPLAY, id.as_str().as_bytes());
        }
        if is_fissions {
            forward::write_marks(
                capture.as_ref().map(|it| it.transcript.id.as_str()),
                replay_of.is_some(),
                self.out,
            );
        }
        self.out.extend_from_slice(b"\r\n");
        self.request.capture = capture.map(|it| Box::new(RefCell::new(it)));
    }

    fn capture(
        &self,
        call: &Call,
        peer: Peer,
        raw_head: &[u8],
        replay_of: Option<RecordId>,
    ) -> Option<Capture> {
        let (worker, route, function) = (
            self.worker,
            &call.route.definition,
            call.route.targets[call.target].function.definition(),
        );
        let recording = match &route.record {
            RouteRecording::Always(recording) => recording.clone(),
            _ => function.record.clone()?,
        };
        let bytes = size_of::<Transcript>() + raw_head.len() + 2 * FIRST_BYTES;
        let share = worker.spool.get()?.admit(bytes)?;
        let tape = |head: &[u8]| {
            let mut bytes = Vec::with_capacity(head.len() + FIRST_BYTES);
            bytes.extend_from_slice(head);
            Tape { bytes, is_complete: false }
        };
        Some(Capture {
            share,
            room: [Some(Tape::limit(&recording)); 2],
            transcript: Box::new(Transcript {
                id: RecordId::new(worker.random(), worker.random()),
                time: link::wall_time(self.request.arrived, worker.now()).into(),
                request_id: self.request.id().to_vec(),
                route: route.key.clone(),
                function: function.name.clone(),
                origin: Origin {
                    client: peer.address,
                    tls: self.sender.uses_tls,
                    internal: peer.listener == Listener::Internal,
                },
                replay_of,
                recording,
                request: tape(raw_head),
                reply: tape(&[]),
                status: 0,
                failure: None,
                wait: Default::default(),
                total: Default::default(),
            }),
        })
    }

    /// For a replay to another function: the same route, with that function as its target.
    #[inline]
    pub fn redirect(&self, route: &LiveRoute) -> Result<Option<Rc<LiveRoute>>, Detour> {
        let Some((_, Some(name))) = self.replay_order() else {
            return Ok(None);
        };
        let redirected = self.worker.tables.borrow().redirected(&route.definition, name);
        let unknown = || Answer::new(StatusCode::NOT_FOUND).with(REPLAY, "no such function");
        Ok(Some(redirected.ok_or_else(unknown)?))
    }

    /// The record that is replayed, and the function that is to take the route's place.
    #[inline]
    fn replay_order(&self) -> Option<(RecordId, Option<&str>)> {
        if !self.request.is_replay {
            return None;
        }
        let mut words = str::from_utf8(self.head.fields.first(REPLAY)?).ok()?.split(' ');
        Some((RecordId::parse(words.next()?.as_bytes())?, words.next()))
    }
}

impl Tables {
    #[cold]
    fn redirected(&self, route: &Route, name: &str) -> Option<Rc<LiveRoute>> {
        let mut route = route.clone();
        match (&mut route.trigger, &route.targets[0].callee) {
            // The internal listener's routes know what to tell each function, version and alias.
            (Some(trigger), Some(callee)) => {
                let (namespace, name) = name.split_once('/').unwrap_or((&callee.namespace, name));
                let path = match namespace {
                    "default" => format!("/fission-function/{name}"),
                    _ => format!("/fission-function/{namespace}/{name}"),
                };
                let Lookup::Found(found) = self.internal.lookup("GET", "", path.as_bytes()) else {
                    return None;
                };
                let found = Some(&found.definition).filter(|it| it.key.ends_with(&path))?;
                Arc::make_mut(trigger).split_by = found.trigger.as_ref()?.split_by.clone();
                route.targets = found.targets.clone();
            }
            _ => route.targets = vec![Target { function: name.into(), weight: 1, callee: None }],
        }
        self.look_up_targets(&Arc::new(route))
    }
}

impl Client<'_> {
    /// Hands a finished capture on.
    #[inline]
    pub fn spool(
        &mut self,
        exchange: &Exchange,
        call: &Call,
        status: u16,
        failure: Option<Failure>,
    ) {
        let Some(capture) = self.request.capture.take() else {
            return;
        };
        let mut capture = capture.into_inner();
        if !exchange.is_done(Direction::Request) {
            // A call that failed early has passed on no more, but the rest may have come.
            capture.add(Direction::Request, self.wire.received());
        }
        let Capture { mut transcript, share, room } = capture;
        let (arrived, now) = (self.request.arrived, self.worker.now());
        transcript.reply.is_complete = room[1].is_some() && exchange.is_done(Direction::Reply);
        (transcript.status, transcript.failure) = (status, failure);
        transcript.wait = call.replied.unwrap_or(now).since(arrived);
        transcript.total = now.since(arrived);
        if let Some(spool) = self.worker.spool.get() {
            spool.send(Spooled::Transcript(transcript, share));
        }
    }
}
