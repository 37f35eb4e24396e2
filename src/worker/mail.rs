//! Carries out the orders in a worker's mailbox.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::{Phase, Worker, accept, connection, leases};
use crate::link::{LeaseOrder, MailboxFull, Order, PeerOrder, Reply, WorkerStats};
use crate::model::{Failure, Listener};
use crate::sys::reactor::{self, ReceiveGroup, Receiver, Socket};

const DRAIN_CHECK_GAP: Duration = Duration::from_millis(5);

/// What a worker's tasks leave for its own mail task, which needs no bell.
#[derive(Default)]
pub struct OwnMail {
    orders: RefCell<VecDeque<PeerOrder>>,
    reader: Cell<Option<Waker>>,
}

impl Worker {
    pub fn send(&self, to: usize, order: PeerOrder) {
        if to != self.number {
            return self.workers.mailboxes()[to].send(Order::Peer(order));
        }
        self.mail.orders.borrow_mut().push_back(order);
        if let Some(reader) = self.mail.reader.take() {
            reader.wake();
        }
    }

    /// Sends new work, which a full mailbox refuses.
    pub fn offer(&self, to: usize, order: PeerOrder) -> Result<(), MailboxFull> {
        if to != self.number {
            return self.workers.mailboxes()[to].offer(Order::Peer(order));
        }
        self.send(to, order);
        Ok(())
    }

    pub fn broadcast(&self, order: impl Fn() -> PeerOrder) {
        (0..self.workers.mailboxes().len()).for_each(|to| self.send(to, order()));
    }
}

pub async fn read(worker: &'static Worker, bell: Socket, orders: mpsc::Receiver<Order>) {
    let (mut receiver, uncancelled) = (Receiver::new(bell), ReceiveGroup::default());
    receiver.start(Vec::with_capacity(64), &uncancelled);
    poll_fn(|cx| {
        worker.read_clock();
        let mut has_rung = false;
        while let Poll::Ready(received) = receiver.poll(cx) {
            let Some((Ok(1..), buffer)) = received else {
                return Poll::Ready(());
            };
            receiver.start(buffer, &uncancelled);
            has_rung = true;
        }
        if has_rung {
            worker.mailbox().collect(&orders).for_each(|order| obey(worker, order));
            worker.turns.call_next();
        }
        let next_own = || worker.mail.orders.borrow_mut().pop_front();
        while let Some(order) = next_own() {
            obey_peer(worker, order);
        }
        worker.mail.reader.set(Some(cx.waker().clone()));
        Poll::Pending
    })
    .await;
}

fn obey(worker: &'static Worker, order: Order) {
    // Control may have stopped waiting for an answer, so a failed reply is no error.
    match order {
        Order::Apply(changes) => {
            let mut tables = worker.tables.borrow_mut();
            changes.iter().for_each(|change| tables.apply(worker, change));
        }
        Order::Confirm(reply) => _ = reply.send(()),
        Order::Listen(socket) => {
            worker.spawn_vital(move || accept::listen(worker, socket, Listener::Public))
        }
        Order::ListenInternal(socket) => {
            worker.spawn_vital(move || accept::listen(worker, socket, Listener::Internal))
        }
        Order::ListenPeer(socket) => {
            worker.spawn_vital(move || accept::listen(worker, socket, Listener::Peer))
        }
        Order::Observe(observer) => worker.watchers.add(observer),
        Order::Time(policy) => worker.watchers.server_timing.set(policy),
        Order::Record(spool) => _ = worker.spool.set(spool),
        Order::Survey(instances, reply) => {
            let tables = worker.tables.borrow();
            let usage = |(name, id): &_| Some(tables.function(name)?.instance(*id)?.usage.get());
            _ = reply.send(instances.iter().map(|key| usage(key).unwrap_or_default()).collect());
        }
        Order::Stats(reply) => {
            _ = reply.send(WorkerStats {
                connections: worker.mailbox().connections.load(Ordering::Relaxed) as u64,
                connections_accepted: worker.connections_accepted.get(),
                refusals: worker.refusals.borrow().clone(),
                functions: worker.tables.borrow().stats(),
                router: worker.router_stats.snapshot(worker.now()),
                lease_renewals: worker.leases.renewals(),
                forwarded: worker.leases.forwarded.get(),
            });
        }
        Order::Drain(reply) => {
            enter(worker, Phase::Draining);
            leases::obey(worker, LeaseOrder::Reprieve);
            reactor::spawn(report_drained(worker, reply));
        }
        Order::Cut => enter(worker, Phase::Cut),
        Order::Handover(stage) => worker.enter_handover(stage),
        Order::Resume(it) => {
            connection::resume(worker, it.socket, it.peer, Some(it.received.into()))
        }
        Order::Lease(order) => leases::obey(worker, order),
        Order::Peer(order) => obey_peer(worker, order),
    }
}

fn obey_peer(worker: &'static Worker, order: PeerOrder) {
    let function = |name| worker.tables.borrow().function(name).cloned();
    match order {
        PeerOrder::Serve(socket, peer) => connection::serve(worker, socket, peer),
        PeerOrder::Shed => accept::shed(worker),
        PeerOrder::SetAside(name, id) => {
            if let Some(instance) = function(&name).and_then(|function| function.instance(id)) {
                instance.set_aside(worker.now());
            }
        }
        PeerOrder::Enqueue(_, ticket) if let Err(failure) = worker.check_handover() => {
            worker.answer(ticket, Err(failure));
        }
        PeerOrder::Enqueue(name, ticket) => match function(&name) {
            Some(function) => function.enqueue(ticket),
            None => worker.answer(ticket, Err(Failure::FunctionRemoved)),
        },
        PeerOrder::Withdraw(name, ticket) => _ = function(&name).map(|f| f.withdraw(ticket)),
        PeerOrder::SlotFreed(name) => _ = function(&name).map(|f| f.serve_queue()),
        PeerOrder::Admit(ticket, outcome) => worker.admit(ticket, outcome),
        PeerOrder::Lease(mail) => leases::read_mail(worker, mail),
    }
}

fn enter(worker: &Worker, phase: Phase) {
    if worker.phase.get() != Phase::Cut {
        worker.phase.set(phase);
    }
    worker.alarms.ring_all();
}

/// Waits for every worker's connections, because this one may just have dealt out its last few.
async fn report_drained(worker: &'static Worker, reply: Reply<()>) {
    let mailboxes = worker.workers.mailboxes();
    loop {
        reactor::sleep(DRAIN_CHECK_GAP).await;
        if mailboxes.iter().all(|mailbox| mailbox.connections.load(Ordering::Acquire) == 0) {
            _ = reply.send(());
            return;
        }
    }
}
