//! The task that feeds the broker its events and carries out its actions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::Event;
use super::client::Client;
use crate::control::sleep_until;
use crate::fission::executor_api::{CallError, tap_body};
use crate::fission::grants::{
    Action, Broker, CallId, Counters, Offer, Outcome, Policy, TAP_INTERVAL,
};
use crate::fission::settings::ExecutorSettings;
use crate::link::{
    Change, ExecutorReport, Loan, Order, PeerOrder, Reporter, Ticket, Usage, Workers, now,
};
use crate::model::{Address, InstanceId, Tick};

const EVENTS_PER_TURN: usize = 256;
/// A worker serves requests between the parts of a survey.
const LOANS_PER_SURVEY: usize = 256;
const TAPS_PER_CALL: usize = 1000;
/// An executor that is down fails every call, so failures are logged at most this often.
const WARNING_GAP: Duration = Duration::from_secs(1);

pub struct Provider {
    broker: Broker<Ticket>,
    client: Arc<Client>,
    workers: Workers,
    reporter: Reporter,
    events: mpsc::UnboundedSender<Event>,
    counters: watch::Sender<Counters>,
    /// Dropping one ends the retries of its call.
    wanted: HashMap<CallId, oneshot::Sender<()>>,
    surveyed_at: Tick,
    /// Surveys and tap calls.
    taps_under_way: usize,
    tap_errors: u64,
    taps_not_found: u64,
    flushes: Vec<oneshot::Sender<()>>,
    next_warning: Tick,
    unlogged_failures: u64,
}

impl Provider {
    pub fn new(
        settings: &ExecutorSettings,
        workers: Workers,
        reporter: Reporter,
        events: mpsc::UnboundedSender<Event>,
        counters: watch::Sender<Counters>,
    ) -> Self {
        Self {
            broker: Broker::new(Policy {
                endpoint_lb: settings.endpoint_lb,
                shared_lookup_timeout: settings.shared_lookup_timeout,
            }),
            client: Arc::new(Client::new(settings)),
            workers,
            reporter,
            events,
            counters,
            wanted: HashMap::new(),
            surveyed_at: now(),
            taps_under_way: 0,
            tap_errors: 0,
            taps_not_found: 0,
            flushes: Vec::new(),
            next_warning: Tick::ZERO,
            unlogged_failures: 0,
        }
    }

    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Event>) {
        let mut surveys = interval_at(Instant::now() + TAP_INTERVAL, TAP_INTERVAL);
        surveys.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut events = Vec::new();
        loop {
            tokio::select! {
                _ = inbox.recv_many(&mut events, EVENTS_PER_TURN) => {}
                _ = surveys.tick() => self.survey(),
                () = sleep_until(self.broker.next_deadline()) => {}
            }
            let now = now();
            events.drain(..).for_each(|event| self.handle(event, now));
            self.broker.advance(now);
            self.act();
            if !self.flushes.is_empty() && self.taps_under_way == 0 && self.broker.is_square() {
                self.flushes.clear();
            }
        }
    }

    fn handle(&mut self, event: Event, now: Tick) {
        let broker = &mut self.broker;
        match event {
            Event::Put(function) => broker.put(function, now),
            Event::Remove(function) => broker.remove(&function, now),
            Event::Report(function, report) => match report {
                ExecutorReport::Lookup { ticket, request_id } => {
                    broker.lookup(&function, ticket, request_id, now)
                }
                ExecutorReport::Abandoned(ticket) => broker.abandon(ticket, now),
                ExecutorReport::Unreachable(instance) => broker.unreachable(instance, now),
                ExecutorReport::TimedOut(instance) => broker.timed_out(instance, now),
            },
            Event::Returned(instance) => broker.returned(instance, now),
            Event::StartIndexing => broker.start_indexing(now),
            Event::Slice(name, slice) => broker.set_slice(name, slice, now),
            Event::Answered(call, outcome) => {
                self.wanted.remove(&call);
                match &outcome {
                    Outcome::Failed(error) => self.warn("no instance for a request", error, now),
                    Outcome::Unusable(_, refusal) => {
                        let cause = refusal.cause.as_ref().map_or("", |it| &it.text);
                        self.warn("no instance for a request", cause, now);
                    }
                    _ => {}
                }
                self.broker.answered(call, outcome, now);
            }
            Event::Surveyed(used) => self.tap(&used, now),
            Event::Tapped(outcome) => self.note_tap(outcome, now),
            Event::Untapped(outcome) => {
                broker.untapped();
                if let Err(error) = outcome {
                    self.warn("an untap failed, so a pod may count as busy", error, now);
                }
            }
            Event::Confirm(reply) => {
                self.act();
                _ = reply.send(());
            }
            Event::Flush(reply) => {
                broker.close(now);
                self.survey();
                self.flushes.push(reply);
            }
        }
    }

    fn act(&mut self) {
        let mut changes = Vec::new();
        while let Some(action) = self.broker.poll_action() {
            match action {
                Action::Lend(offer) => changes.push(Change::AddInstance(self.loan(offer))),
                Action::Recall(function, id) => changes.push(Change::RemoveInstance(function, id)),
                Action::Answer(ticket, answer) => {
                    self.apply(&mut changes);
                    let answer = PeerOrder::Admit(ticket, answer.map(|offer| self.loan(offer)));
                    self.workers.mailboxes()[ticket.worker].send(Order::Peer(answer));
                }
                Action::Ask { call, question, function, request_id } => {
                    let (wanted, unwanted) = oneshot::channel();
                    self.wanted.insert(call, wanted);
                    let client = self.client.clone();
                    self.spawn(async move {
                        let outcome = client.ask(question, &function, &request_id, unwanted);
                        Event::Answered(call, outcome.await)
                    });
                }
                Action::GiveUp(call) => _ = self.wanted.remove(&call),
                Action::Untap(function, authority) => {
                    let client = self.client.clone();
                    self.spawn(async move {
                        Event::Untapped(client.untap(&function, &authority).await)
                    });
                }
                Action::Doubt(place) => self.client.doubt(&place),
            }
        }
        self.apply(&mut changes);
        let mut counters = self.broker.counters();
        (counters.tap_errors, counters.taps_not_found) = (self.tap_errors, self.taps_not_found);
        self.counters.send_replace(counters);
    }

    fn apply(&self, changes: &mut Vec<Change>) {
        if !changes.is_empty() {
            self.workers.apply(std::mem::take(changes));
        }
    }

    fn loan(&self, offer: Offer) -> Arc<Loan> {
        Loan::named(
            &offer.place.authority,
            offer.function,
            offer.instance,
            Address::Tcp(offer.place.address),
            offer.slots,
            self.reporter.clone(),
        )
    }

    /// Asks the workers which shared loans they have used since they were last asked.
    fn survey(&mut self) {
        let since = std::mem::replace(&mut self.surveyed_at, now());
        let (loans, workers) = (Vec::from_iter(self.broker.shared_loans()), self.workers.clone());
        let was_used = move |usage: &Usage| usage.in_flight > 0 || usage.last_used >= since;
        self.taps_under_way += 1;
        self.spawn(async move {
            let mut used = Vec::new();
            for part in loans.chunks(LOANS_PER_SURVEY) {
                let asked: Arc<[_]> = part.into();
                for usages in workers.ask(|it| Order::Survey(asked.clone(), it)).await {
                    let busy = part.iter().zip(&usages).filter(|(_, it)| was_used(it));
                    used.extend(busy.map(|((_, instance), _)| *instance));
                }
            }
            Event::Surveyed(used)
        });
    }

    fn tap(&mut self, used: &[InstanceId], now: Tick) {
        self.taps_under_way -= 1;
        for part in self.broker.tap(used, now).chunks(TAPS_PER_CALL) {
            let (client, part) = (self.client.clone(), part.to_vec());
            self.taps_under_way += 1;
            self.spawn(async move {
                let body = tap_body(part.iter().map(|(function, at)| (&**function, &**at)));
                Event::Tapped(client.tap(body).await)
            });
        }
    }

    fn note_tap(&mut self, outcome: Result<(), CallError>, now: Tick) {
        self.taps_under_way -= 1;
        match outcome {
            Ok(()) => {}
            // Some pod has gone. The others were tapped all the same.
            Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => self.taps_not_found += 1,
            Err(error) => {
                self.tap_errors += 1;
                self.warn("a tap failed, so pods in use may be reaped", error, now);
            }
        }
    }

    fn warn(&mut self, what: &str, why: impl std::fmt::Display, now: Tick) {
        if now < self.next_warning {
            return self.unlogged_failures += 1;
        }
        self.next_warning = now + WARNING_GAP;
        match std::mem::take(&mut self.unlogged_failures) {
            0 => tracing::warn!("{what}: {why}"),
            more => tracing::warn!("{what}: {why} ({more} earlier failures not shown)"),
        }
    }

    fn spawn(&self, work: impl Future<Output = Event> + Send + 'static) {
        let events = self.events.clone();
        tokio::spawn(async move { _ = events.send(work.await) });
    }
}
