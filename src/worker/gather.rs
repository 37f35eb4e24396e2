//! Waits for a whole request, for the few decisions that depend on its body.
//!
//! The bytes stay where they arrived, so the second planning sees a request like any other.

use std::borrow::Cow;
use std::future::poll_fn;
use std::task::Poll;

use super::Worker;
use super::connection::{CLIENT_PATIENCE, Client};
use super::outgoing::Outgoing;
use crate::http1::{Body, Exchange, Framing, RequestHead};
use crate::model::Failure;

/// What all workers together may hold of such requests. Past it, a request gets 503.
const TOTAL_BUDGET_BYTES: usize = 256 * 1024 * 1024;
/// The allowance for the head, and for chunk framing, on top of the body's limit.
const FRAMING_BYTES: usize = 2 * 1024 * 1024;

const KEPT_BUFFER_BYTES: usize = 256 * 1024;

/// A body that has not all come yet.
pub struct Gathering {
    body: Body,
    /// How much of the connection's input has been read into `body`, the head included.
    read: usize,
    limit: usize,
}

/// The part of a worker's budget that one request holds.
pub struct Charge {
    worker: &'static Worker,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.worker.gathered_bytes.update(|total| total - self.bytes);
    }
}

impl Gathering {
    /// The body in `rest`, which follows `head`, or what is needed to wait for it.
    pub fn look<'a>(
        head: &RequestHead,
        rest: &'a [u8],
        limit: usize,
    ) -> Result<Result<Cow<'a, [u8]>, Self>, Failure> {
        let mut body = Body::new(head.framing, Framing::UntilClose);
        let mut decoded = Vec::new();
        let read = match head.framing {
            Framing::Length(length) if length > limit as u64 => return Err(Failure::BodyTooLarge),
            Framing::Length(length) if length <= rest.len() as u64 => {
                return Ok(Ok(rest[..length as usize].into()));
            }
            _ => body.relay(rest, &mut decoded).map_err(|_| Failure::BadRequestBody)?,
        };
        if decoded.len() > limit {
            return Err(Failure::BodyTooLarge);
        }
        Ok(if body.is_done() {
            Ok(decoded.into())
        } else {
            Err(Self { body, read: head.len + read, limit })
        })
    }
}

impl Client<'_> {
    /// The request has ended. If it was a large one, the buffers that held it go too.
    #[inline]
    pub fn release_gathered(&mut self) {
        if self.gathered.take().is_some_and(|charge| charge.bytes > KEPT_BUFFER_BYTES) {
            self.wire.rest();
            self.to_function = Outgoing::new(self.worker);
        }
    }

    /// Hold the charge for as long as the request is in memory.
    pub async fn gather(
        &mut self,
        exchange: &mut Exchange,
        gathering: &mut Gathering,
    ) -> Result<Charge, Failure> {
        let worker = self.worker;
        let most = gathering.limit + FRAMING_BYTES;
        let budget = most.max(TOTAL_BUDGET_BYTES / worker.workers.mailboxes().len());
        let mut charge = Charge { worker, bytes: 0 };
        self.to_function.reset();
        exchange.grant_continue(self.to_client.buffer());
        if !self.flush(CLIENT_PATIENCE, false).await {
            return Err(Failure::ClientLeft);
        }
        poll_fn(|cx| {
            while let Poll::Ready(received) = self.wire.poll_receive(cx) {
                received.map_err(|_| Failure::ClientLeft)?;
                let input = self.wire.received();
                worker.gathered_bytes.update(|total| total + input.len() - charge.bytes);
                charge.bytes = input.len();
                let read =
                    gathering.body.relay(&input[gathering.read..], self.to_function.buffer());
                self.to_function.reset();
                gathering.read += read.map_err(|_| Failure::BadRequestBody)?;
                if gathering.body.is_done() {
                    return Poll::Ready(Ok(()));
                } else if input.len() > most {
                    return Poll::Ready(Err(Failure::BodyTooLarge));
                } else if worker.gathered_bytes.get() > budget {
                    return Poll::Ready(Err(Failure::Overloaded));
                }
            }
            self.poll_until(self.wire.moved_at + CLIENT_PATIENCE)
                .map(|()| Err(Failure::ClientStalled))
        })
        .await?;
        Ok(charge)
    }
}
