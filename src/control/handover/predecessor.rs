//! The gateway that hands over, as the one that takes over sees it.

use std::io;
use std::sync::atomic::Ordering;

use tokio::sync::mpsc;

use super::channel::{Channel, Frame, Message};
use super::inheritance;
use crate::control::outbox::Outstanding;
use crate::link::{Deadline, LeaseMail, Order, Parcel, PeerOrder, Workers, now};
use crate::model::LeaseId;

pub struct Predecessor {
    channel: Channel,
    /// The leases that its open requests renew.
    held: Vec<LeaseId>,
}

/// What a predecessor knew, and neither the store nor the instances' records say.
pub struct Bequest {
    pub deadlines: Vec<Deadline>,
    pub loans: Vec<Outstanding>,
}

impl Predecessor {
    /// `None` if this gateway has none. Call it once every listener is bound.
    pub fn find() -> io::Result<Option<Self>> {
        let mut inherited = inheritance::descriptors();
        inherited.unclaimed.clear();
        let channel = inherited.predecessor.take().map(Channel::new).transpose()?;
        Ok(channel.map(|channel| Self { channel, held: Vec::new() }))
    }

    /// Returns when the store is closed: by the predecessor, or by its death.
    pub async fn ask_for_store(&mut self) {
        self.channel.send(Message::Validated);
        self.channel.receive().await;
    }

    /// `None` if the predecessor has died, which makes this a start after a crash.
    pub async fn take_over(&mut self) -> Option<Bequest> {
        self.channel.send(Message::Ready);
        let mut deadlines = Vec::<Deadline>::new();
        loop {
            let frame = self.channel.receive().await?;
            deadlines.extend(frame.deadlines());
            if let Message::Go(loans) = frame.message {
                self.held.extend(deadlines.iter().filter(|it| it.is_held).map(|it| it.id));
                return Some(Bequest { deadlines, loans });
            }
        }
    }

    /// Takes its connections, and tells `loans` what it still holds, until it has gone.
    pub async fn outlive(
        mut self,
        workers: Workers,
        loans: mpsc::UnboundedSender<Vec<Outstanding>>,
    ) {
        let mailboxes = workers.mailboxes();
        while let Some(Frame { message, descriptor, bytes }) = self.channel.receive().await {
            let least_busy =
                mailboxes.iter().min_by_key(|it| it.connections.load(Ordering::Relaxed));
            match (message, descriptor.zip(least_busy)) {
                (Message::Connection(peer), Some((socket, mailbox))) => {
                    mailbox.connections.fetch_add(1, Ordering::Relaxed);
                    mailbox.send(Order::Resume(Parcel { socket, peer, received: bytes }));
                }
                (Message::Loans(outstanding), _) => _ = loans.send(outstanding),
                _ => {}
            }
        }
        let _ = loans.send(Vec::new());
        for id in self.held {
            workers.owner_of(id).send(Order::Peer(PeerOrder::Lease(LeaseMail::Release(id, now()))));
        }
    }
}
