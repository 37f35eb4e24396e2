//! What the broker has its shell do, and what it hears back.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::admission::Slots;
use crate::fission::executor_api::{CallError, Question};
use crate::model::{Function, FunctionName, InstanceId, Refusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CallId(pub(super) u64);

/// Actions are to be carried out in order.
#[derive(Debug)]
pub enum Action<T> {
    /// Let every worker admit requests to this instance.
    Lend(Offer),
    Recall(FunctionName, InstanceId),
    /// Answer one request. An offer that has slots comes with one taken.
    Answer(T, Result<Offer, Refusal>),
    /// Call the executor, and pass the outcome to [`Broker::answered`](super::Broker::answered).
    Ask {
        call: CallId,
        question: Question,
        function: Arc<Function>,
        request_id: String,
    },
    /// Let the attempt under way end, but begin no other.
    GiveUp(CallId),
    /// Free the executor's slot, then call [`Broker::untapped`](super::Broker::untapped).
    Untap(Arc<Function>, Arc<str>),
    /// This address failed, so its name is worth resolving again.
    Doubt(Place),
}

/// The terms of a loan, whose end goes to [`Broker::returned`](super::Broker::returned).
#[derive(Debug)]
pub struct Offer {
    pub function: FunctionName,
    pub instance: InstanceId,
    pub place: Place,
    pub slots: Option<Arc<Slots>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// As the executor knows it: an address, or the name of a Service.
    pub authority: Arc<str>,
    pub address: SocketAddr,
}

impl From<SocketAddr> for Place {
    fn from(address: SocketAddr) -> Self {
        Self { authority: address.to_string().into(), address }
    }
}

/// How a call for an address ended.
#[derive(Clone, Debug)]
pub enum Outcome {
    Found(Place),
    /// The executor answered 200 with this text, but nothing can be dialled. A slot was taken.
    Unusable(Arc<str>, Refusal),
    /// The executor answered 200 with no text.
    Empty,
    Failed(CallError),
}
