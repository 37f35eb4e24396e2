//! One worker's unused connections to one address.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::Worker;
use super::wire::Wire;
use crate::model::Tick;

#[derive(Default)]
pub struct Pool {
    /// With the time when each expires, the oldest first.
    connections: RefCell<VecDeque<(Tick, Box<Wire>)>>,
    is_watched: Cell<bool>,
}

impl Pool {
    /// The most recently used connection that the function has not closed. For a request that
    /// can be repeated, one that it has closed just now may pass.
    #[inline]
    pub fn take(&self, now: Tick, is_repeatable: bool) -> Option<Box<Wire>> {
        let mut connections = self.connections.borrow_mut();
        while let Some((expires, mut wire)) = connections.pop_back() {
            if now < expires && wire.is_silent(is_repeatable) {
                return Some(wire);
            }
        }
        None
    }

    #[inline]
    pub fn put(self: &Rc<Self>, worker: &Worker, wire: Box<Wire>, idle: Duration) {
        if idle.is_zero() {
            return;
        }
        let expires = worker.now() + idle;
        self.connections.borrow_mut().push_back((expires, wire));
        worker.alarms.expect(expires);
        if !self.is_watched.replace(true) {
            worker.spares.watch_pool(self.clone());
        }
    }

    /// Closes expired connections. Returns when the next expires, if any is left.
    pub fn expire(&self, now: Tick) -> Option<Tick> {
        let mut connections = self.connections.borrow_mut();
        let expired = connections.iter().take_while(|(expires, _)| *expires <= now).count();
        connections.drain(..expired);
        if expired > 0 && connections.is_empty() {
            connections.shrink_to_fit();
        }
        self.is_watched.set(!connections.is_empty());
        connections.front().map(|(expires, _)| *expires)
    }

    pub fn close_all(&self) {
        self.connections.take();
    }
}
