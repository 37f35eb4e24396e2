use http::StatusCode;

use super::fixtures::{Shape, function, pod, slice};
use super::lookups::*;
use super::rig::{Rig, SHARED_LOOKUP_TIMEOUT};
use super::*;
use crate::fission::executor_api::{CallError, Question};
use crate::model::ExecutorKind::{Deployment, Pool, StrictPool};
use crate::model::Failure;

const SECOND: Duration = Duration::from_secs(1);

/// One function, `f`, with the slice index on.
fn rig(shape: Shape, pods: &[u8], endpoint_lb: bool) -> Rig {
    let mut rig = Rig::new(endpoint_lb);
    rig.act(|broker, now| broker.start_indexing(now));
    rig.list(pods);
    rig.put(shape);
    rig
}

fn pool(requests_per_pod: u32) -> Shape {
    Shape { requests_per_pod, ..Shape::of(Pool) }
}

fn service() -> Outcome {
    Outcome::Found(Place { authority: "f.ns".into(), address: pod(200) })
}

fn refused(status: u16) -> Outcome {
    Outcome::Failed(CallError::Refused {
        status: StatusCode::from_u16(status).unwrap(),
        text: String::new(),
        retry_after: None,
    })
}

impl Rig {
    fn put(&mut self, shape: Shape) {
        self.act(|broker, now| broker.put(function("f", shape), now));
    }

    fn list(&mut self, pods: &[u8]) {
        self.act(|broker, now| broker.set_slice("s".into(), slice("f", pods), now));
    }

    fn answer_first(&mut self, outcome: Outcome) {
        self.answer(*self.calls.keys().next().unwrap(), outcome);
    }

    fn grant_first(&mut self, number: u8) {
        self.answer_first(Outcome::Found(pod(number).into()));
    }

    fn questions(&self) -> Vec<Question> {
        self.calls.values().map(|(question, _)| *question).collect()
    }

    fn lent_places(&self) -> Vec<&str> {
        self.lent.values().map(|it| &*it.place.authority).collect()
    }

    fn first_lent(&self) -> InstanceId {
        *self.lent.keys().next().unwrap()
    }

    fn failure(&self, ticket: u32) -> Option<Failure> {
        Some(self.answers.get(&ticket)?.as_ref().err()?.failure)
    }

    fn tap(&mut self, used: &[InstanceId]) -> Vec<String> {
        let taps = self.act(|broker, now| broker.tap(used, now));
        taps.iter().map(|(_, place)| place.to_string()).collect()
    }
}

#[test]
fn a_grant_counts_on_its_pod_even_if_no_slice_listed_it_yet() {
    let mut rig = rig(pool(1), &[], false);
    let ticket = rig.lookup("f");
    assert_eq!(rig.questions(), [Question::Slot]);
    rig.grant_first(1);
    rig.list(&[1]);
    assert!(rig.claim("f").is_none());
    rig.finish(ticket);
    assert!(rig.claim("f").is_some());
    assert_eq!((rig.untaps.len(), rig.broker.counters().misses), (1, 1));
}

#[test]
fn a_pod_s_count_survives_slice_updates_and_a_new_limit() {
    let mut rig = rig(pool(1), &[1], false);
    let _busy = rig.claim("f").unwrap();
    rig.list(&[]);
    rig.list(&[1]);
    assert!(rig.claim("f").is_none());
    rig.put(pool(2));
    assert!(rig.claim("f").is_some() && rig.claim("f").is_none());
}

#[test]
fn a_dual_stack_pod_is_one_pod() {
    let mut rig = rig(pool(1), &[1], false);
    let mut second = slice("f", &[1]).unwrap();
    second.endpoints[0].pod.as_mut().unwrap().1 = "[fd00::1]:8888".parse().unwrap();
    rig.act(|broker, now| broker.set_slice("t".into(), Some(second), now));
    assert_eq!(rig.lent_places(), ["10.0.0.1:8888"]);
}

#[test]
fn a_strict_function_asks_for_every_request() {
    let mut rig = rig(Shape::of(StrictPool), &[1], false);
    let tickets = Vec::from_iter((0..=MAX_CALLS_PER_FUNCTION).map(|_| rig.lookup("f")));
    assert!(rig.lent.is_empty());
    assert_eq!(rig.questions(), [Question::Slot; MAX_CALLS_PER_FUNCTION]);
    tickets.iter().for_each(|_| rig.grant_first(1));
    tickets.iter().for_each(|&ticket| rig.finish(ticket));
    assert_eq!(rig.untaps.len(), tickets.len());
}

#[test]
fn saturated_requests_share_the_slots_of_a_new_pod() {
    let mut rig = rig(pool(3), &[1], false);
    while rig.claim("f").is_some() {}
    let tickets = [(); 4].map(|()| rig.lookup("f"));
    assert_eq!(rig.questions(), [Question::NewPod { ready: 1 }; 2]);
    rig.grant_first(2);
    assert_eq!(rig.answers.len(), 3);
    rig.grant_first(3);
    tickets.into_iter().for_each(|ticket| rig.finish(ticket));
    assert_eq!(rig.untaps.len(), 2);
    assert_eq!(rig.tap(&[]), ["10.0.0.2:8888"]);
}

#[test]
fn a_burst_asks_for_few_pods_at_once_and_takes_slots_that_come_free() {
    let mut rig = rig(pool(1), &[1], false);
    let busy = rig.claim("f").unwrap();
    let waiting = MAX_NEW_PODS_PER_FUNCTION + MAX_PARKED_PER_FUNCTION;
    let last = (0..=waiting).map(|_| rig.lookup("f")).max().unwrap();
    assert_eq!(rig.calls.len(), MAX_NEW_PODS_PER_FUNCTION);
    assert_eq!(rig.failure(last), Some(Failure::CapacityExceeded));
    _ = busy.release();
    rig.pass(SECOND);
    assert!(rig.answers[&(MAX_NEW_PODS_PER_FUNCTION as u32 + 1)].is_ok());
    rig.answer_first(refused(429));
    assert_eq!(rig.broker.waiters.len(), MAX_NEW_PODS_PER_FUNCTION - 1);
    assert_eq!(rig.failure(last - 1), Some(Failure::CapacityExceeded));
}

#[test]
fn an_old_executor_is_asked_the_old_way() {
    let mut rig = rig(pool(1), &[1], false);
    let _busy = rig.claim("f");
    let ticket = rig.lookup("f");
    rig.answer_first(refused(404));
    assert_eq!(rig.questions(), [Question::Slot]);
    rig.answer_first(refused(404));
    assert_eq!(rig.failure(ticket), Some(Failure::ExecutorFailed));
    let counters = rig.broker.counters();
    let reasons = Vec::from_iter(counters.fallbacks().filter(|(_, count)| *count > 0));
    assert_eq!(reasons, [("capacity_unsupported", 1), ("all_busy", 1)]);
}

#[test]
fn a_slot_that_comes_after_the_function_s_timeout_is_given_back() {
    let mut rig = rig(pool(1), &[], false);
    let ticket = rig.lookup("f");
    rig.pass(59 * SECOND);
    assert_eq!(rig.failure(ticket), None);
    rig.pass(SECOND);
    assert_eq!(rig.failure(ticket), Some(Failure::ExecutorFailed));
    assert_eq!(rig.given_up.len(), 1);
    rig.grant_first(1);
    assert_eq!(rig.untaps.len(), 1);
}

#[test]
fn quarantine_lasts_30_seconds_or_until_a_slice_event() {
    let mut rig = rig(pool(1), &[1], false);
    let quarantine = |rig: &mut Rig| {
        let instance = rig.first_lent();
        rig.act(|broker, now| broker.unreachable(instance, now));
        rig.act(|broker, now| broker.unreachable(instance, now));
    };
    quarantine(&mut rig);
    rig.pass(29 * SECOND);
    assert!(rig.lent.is_empty());
    rig.pass(SECOND);
    quarantine(&mut rig);
    rig.list(&[1]);
    assert_eq!((rig.lent.len(), rig.broker.counters().quarantines), (1, 2));
}

#[test]
fn three_connect_timeouts_within_30_seconds_quarantine() {
    let mut rig = rig(pool(1), &[1], false);
    let instance = rig.first_lent();
    for (pause, stays) in [(0, true), (20, true), (11, true), (1, true), (1, false)] {
        rig.pass(pause * SECOND);
        rig.act(|broker, now| broker.timed_out(instance, now));
        assert_eq!(rig.lent.contains_key(&instance), stays);
    }
}

#[test]
fn a_service_is_looked_up_once_and_kept_for_at_most_a_minute() {
    let mut rig = rig(Shape::of(Deployment), &[1], false);
    let tickets = [(); 3].map(|()| rig.lookup("f"));
    rig.act(|broker, now| broker.abandon(tickets[0], now));
    assert_eq!((rig.calls.len(), rig.given_up.len()), (1, 0));
    rig.answer_first(service());
    tickets[1..].iter().for_each(|&ticket| rig.finish(ticket));
    rig.pass(54 * SECOND);
    rig.tap(&[]);
    assert_eq!(rig.lent_places(), ["f.ns"]);
    rig.pass(TAP_INTERVAL);
    assert_eq!(rig.tap(&[rig.first_lent()]), ["f.ns"]);
    assert!(rig.lent.is_empty() && rig.untaps.is_empty());
}

#[test]
fn those_who_share_a_lookup_wait_less_and_do_not_share_its_failure() {
    let mut rig = rig(Shape::of(Deployment), &[1], false);
    let (first, impatient) = (rig.lookup("f"), rig.lookup("f"));
    rig.pass(SHARED_LOOKUP_TIMEOUT);
    let late = rig.lookup("f");
    rig.answer_first(refused(429));
    assert_eq!(rig.failure(impatient), Some(Failure::ExecutorFailed));
    assert_eq!(rig.failure(first), Some(Failure::CapacityExceeded));
    assert_eq!(rig.failure(late), Some(Failure::NoAddress));
}

#[test]
fn a_service_is_dropped_when_it_refuses_or_its_function_changes() {
    let shape = Shape::of(Deployment);
    let mut rig = rig(shape, &[1], false);
    rig.lookup("f");
    rig.answer_first(service());
    let refusing = rig.first_lent();
    rig.act(|broker, now| broker.unreachable(refusing, now));
    rig.lookup("f");
    rig.answer_first(service());
    rig.act(|broker, now| broker.unreachable(refusing, now));
    rig.put(Shape { resource_version: 2, ..shape });
    assert_eq!(rig.lent.len(), 1);
    rig.put(Shape { generation: 2, ..shape });
    assert!(rig.lent.is_empty());
}

#[test]
fn a_deployment_with_no_ready_pod_asks_until_it_has_one() {
    let mut rig = rig(Shape::of(Deployment), &[], false);
    for _ in 0..2 {
        rig.lookup("f");
        rig.answer_first(service());
        assert!(rig.lent.is_empty());
    }
    rig.list(&[1]);
    assert_eq!(rig.lent_places(), ["f.ns"]);
}

#[test]
fn endpoint_balancing_dials_pods_and_taps_the_service() {
    let mut rig = rig(Shape::of(Deployment), &[1], true);
    assert!(rig.lent.is_empty());
    rig.lookup("f");
    rig.answer_first(service());
    assert_eq!(rig.lent_places(), ["10.0.0.1:8888"]);
    let instance = rig.first_lent();
    assert!(rig.lent[&instance].slots.is_none());
    assert_eq!(rig.tap(&[instance]), ["f.ns"]);
    rig.act(|broker, now| broker.unreachable(instance, now));
    rig.lookup("f");
    rig.answer_first(service());
    assert_eq!(rig.lent_places(), ["f.ns"]);
}

#[test]
fn a_pod_is_tapped_for_as_long_as_a_call_lasts() {
    let mut rig = rig(pool(1), &[1], false);
    let delisted = rig.first_lent();
    rig.list(&[]);
    let ticket = rig.lookup("f");
    rig.grant_first(2);
    assert_eq!(rig.tap(&[]), ["10.0.0.1:8888"]);
    rig.act(|broker, now| broker.returned(delisted, now));
    rig.pass(TAP_INTERVAL);
    assert_eq!(rig.tap(&[]), ["10.0.0.2:8888"]);
    rig.finish(ticket);
    assert!(rig.tap(&[]).is_empty());
}
