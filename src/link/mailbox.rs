//! A worker's mailbox: a lock-free queue, and a socket that wakes the worker to read it.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use tokio::sync::oneshot;

use super::doorbell::Doorbell;
use super::{Change, LeaseOrder, Order, Reply};
use crate::model::LeaseId;

/// With this many orders unread, a mailbox refuses new work.
const MAX_UNREAD_ORDERS: usize = 65_536;

#[derive(Debug)]
pub struct Mailbox {
    orders: mpsc::Sender<Order>,
    unread: AtomicUsize,
    bell: UnixStream,
    doorbell: Doorbell,
    /// The client connections that the worker holds or has been dealt.
    pub connections: AtomicUsize,
}

/// The reading side of a [`Mailbox`].
#[derive(Debug)]
pub struct Inbox {
    pub orders: mpsc::Receiver<Order>,
    /// Readable when there is mail.
    pub bell: UnixStream,
}

/// The mailbox was full, and the order was dropped.
#[derive(Debug)]
pub struct MailboxFull;

impl Mailbox {
    /// For orders that must arrive, such as the release of a slot.
    pub fn send(&self, order: Order) {
        self.unread.fetch_add(1, Ordering::Relaxed);
        // A worker stops reading only when the process is about to exit.
        let _ = self.orders.send(order);
        self.ring();
    }

    /// For new work.
    pub fn offer(&self, order: Order) -> Result<(), MailboxFull> {
        if self.unread.load(Ordering::Relaxed) >= MAX_UNREAD_ORDERS {
            return Err(MailboxFull);
        }
        self.send(order);
        Ok(())
    }

    pub fn ring(&self) {
        if self.doorbell.press() {
            // A full socket already holds a ring.
            let _ = (&self.bell).write(&[0]);
        }
    }

    /// The orders that have arrived. Whoever sends one that this misses also rings the bell.
    pub fn collect<'a>(&'a self, orders: &'a mpsc::Receiver<Order>) -> impl Iterator<Item = Order> {
        self.doorbell.answer();
        let unread = self.unread.load(Ordering::Relaxed);
        orders.try_iter().take(unread).inspect(|_| {
            self.unread.fetch_sub(1, Ordering::Relaxed);
        })
    }
}

/// The mailboxes of all workers, in the order of their numbers.
#[derive(Clone, Debug)]
pub struct Workers(Arc<[Mailbox]>);

impl Workers {
    pub fn new(count: usize) -> io::Result<(Self, Vec<Inbox>)> {
        let (mut mailboxes, mut inboxes) = (Vec::new(), Vec::new());
        for _ in 0..count {
            let (sender, receiver) = mpsc::channel();
            let (rope, bell) = UnixStream::pair()?;
            rope.set_nonblocking(true)?;
            bell.set_nonblocking(true)?;
            mailboxes.push(Mailbox {
                orders: sender,
                unread: AtomicUsize::new(0),
                bell: rope,
                doorbell: Doorbell::default(),
                connections: AtomicUsize::new(0),
            });
            inboxes.push(Inbox { orders: receiver, bell });
        }
        Ok((Self(mailboxes.into()), inboxes))
    }

    pub fn mailboxes(&self) -> &[Mailbox] {
        &self.0
    }

    pub fn owner_of(&self, lease: LeaseId) -> &Mailbox {
        &self.0[lease.partition().worker(self.0.len())]
    }

    /// Sends each owner one order about those of `items` that concern its leases, if any do.
    pub fn deal<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        lease: impl Fn(&T) -> LeaseId,
        order: impl Fn(Vec<T>) -> LeaseOrder,
    ) {
        let mut shares: Vec<_> = self.0.iter().map(|_| Vec::new()).collect();
        for item in items {
            shares[lease(&item).partition().worker(self.0.len())].push(item);
        }
        for (mailbox, share) in self.0.iter().zip(shares).filter(|(_, it)| !it.is_empty()) {
            mailbox.send(Order::Lease(order(share)));
        }
    }

    pub fn apply(&self, changes: Vec<Change>) {
        let changes: Arc<[Change]> = changes.into();
        self.tell(|| Order::Apply(changes.clone()));
    }

    pub fn tell(&self, order: impl Fn() -> Order) {
        self.0.iter().for_each(|mailbox| mailbox.send(order()));
    }

    /// Puts a question to every worker at once. The future gathers their answers.
    pub fn ask<T, Q>(&self, question: Q) -> impl Future<Output = Vec<T>> + use<T, Q>
    where
        Q: Fn(Reply<T>) -> Order,
    {
        let mut pending = Vec::new();
        for mailbox in self.0.iter() {
            let (reply, answer) = oneshot::channel();
            mailbox.send(question(reply));
            pending.push(answer);
        }
        async move {
            let mut answers = Vec::new();
            for answer in pending {
                answers.extend(answer.await);
            }
            answers
        }
    }
}
