//! Messages to a worker.

use std::net::{IpAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::{
    Handover, LeaseMail, LeaseOrder, Loan, Observer, Parcel, ServerTiming, Spool, Usage,
    WorkerStats,
};
use crate::model::{
    Failure, Function, FunctionName, InstanceId, LeaseId, Listener, Refusal, Route, RouteKey,
    Router, Settings,
};

/// Where a worker sends its answer to a question from control.
pub type Reply<T> = oneshot::Sender<T>;

#[derive(Debug)]
pub enum Order {
    /// Apply these in order, with no request in between.
    Apply(Arc<[Change]>),
    /// Answer once every earlier order has been carried out.
    Confirm(Reply<()>),
    /// Accept connections here, and deal them out among all workers.
    Listen(TcpListener),
    /// The same for Fission's internal listener.
    ListenInternal(TcpListener),
    /// The same for the listener that other replicas call.
    ListenPeer(TcpListener),
    /// From now on, also tell this observer of the requests that it is interested in.
    Observe(Observer),
    Time(ServerTiming),
    /// From now on, capture the exchanges that are to be recorded.
    Record(Spool),
    /// Tell how these instances have been used, in the same order.
    Survey(Arc<[(FunctionName, InstanceId)]>, Reply<Vec<Usage>>),
    Stats(Reply<WorkerStats>),
    /// Close the listeners and idle connections. Answer when the last exchange has ended.
    Drain(Reply<()>),
    /// Cut every exchange that is still in flight, which ends a drain.
    Cut,
    Handover(Handover),
    /// Serve this connection of a predecessor. It has been counted in the mailbox.
    Resume(Parcel),
    Lease(LeaseOrder),
    Peer(PeerOrder),
}

/// One edit of the workers' tables.
#[derive(Debug)]
pub enum Change {
    Settings(Arc<Settings>),
    Router(Option<Arc<Router>>),
    /// Adds a function, or replaces its definition and keeps its instances and its queue.
    PutFunction(Arc<Function>),
    /// Drops its instances too, and fails the requests that wait for it.
    RemoveFunction(FunctionName),
    /// The route's functions must have been put before.
    PutRoute(Arc<Route>),
    RemoveRoute(RouteKey),
    AddInstance(Arc<Loan>),
    /// No new request goes to it. Its loan returns when those in flight have ended.
    RemoveInstance(FunctionName, InstanceId),
    /// Requests that wait for this function are waiting for a start, so `timeout` does not run.
    StartBegan(FunctionName),
    /// No start is under way any more, whatever came of it.
    StartEnded(FunctionName),
    /// No instance is coming: fail the requests that wait now.
    FailWaiters(FunctionName, Failure),
    /// The functions at which the lease has lost its instance, and has not been told yet.
    Losses(LeaseId, Vec<FunctionName>),
    /// Drops any pass for this lease.
    EndLease(LeaseId),
}

/// What workers ask of each other.
#[derive(Debug)]
pub enum PeerOrder {
    /// Serve this accepted connection.
    Serve(OwnedFd, Peer),
    /// Descriptors are short: close some idle connections.
    Shed,
    /// This instance refused a connection: prefer the others for a while.
    SetAside(FunctionName, InstanceId),
    /// To the owner of the function's queue: this request found no free slot.
    Enqueue(FunctionName, Ticket),
    /// To the same owner: it no longer waits.
    Withdraw(FunctionName, Ticket),
    /// To the same owner: a slot was freed for the queue.
    SlotFreed(FunctionName),
    /// To the ticket's worker, also from control. A loan that has slots comes with one claimed.
    Admit(Ticket, Result<Arc<Loan>, Refusal>),
    Lease(LeaseMail),
}

/// Where a connection came from, and what it came to.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Peer {
    pub address: IpAddr,
    pub listener: Listener,
    /// A predecessor has its TLS session, and passes on the plain bytes of one request.
    pub is_bridged: bool,
    /// Control has made this connection itself, to send a record again.
    #[serde(default)]
    pub is_replay: bool,
}

/// Names one wait of one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    pub worker: usize,
    pub number: u64,
}
