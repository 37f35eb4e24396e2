//! Single promises of the scaler, with time moved by hand.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use super::Action::*;
use super::*;
use crate::model::{Failure, Launch, Process, Transport};

pub const IDLE: Duration = Duration::from_secs(2);

pub fn spec(concurrency: u32, max: u32, edit: impl FnOnce(&mut Process)) -> Arc<Spec> {
    let mut process = Process {
        scope: Default::default(),
        launch: Launch {
            command: vec!["server".into()],
            dir: "/".into(),
            env: BTreeMap::new(),
            env_file: None,
            inherit_env: true,
            withheld: Default::default(),
            socket: Transport::FreePort,
            ready: None,
            stop: None,
        },
        min: 0,
        max,
        idle: IDLE,
        start_timeout: Duration::from_secs(60),
        stop_grace: Duration::from_secs(5),
        group: None,
    };
    edit(&mut process);
    let concurrency = NonZeroU32::new(concurrency);
    Arc::new(Spec { process, concurrency })
}

fn plain(concurrency: u32, max: u32) -> Arc<Spec> {
    spec(concurrency, max, |_| {})
}

fn new_release(process: &mut Process) {
    process.launch.command.push("--v2".into());
}

fn in_group(process: &mut Process) {
    process.group = Some("gpu".into());
}

const FIRST: InstanceId = InstanceId(1);
const SECOND: InstanceId = InstanceId(2);
const THIRD: InstanceId = InstanceId(3);

#[derive(Default)]
struct Bench {
    scaler: Scaler,
    ids: InstanceIds,
    now: Tick,
}

impl Bench {
    /// Function `f` with one instance that serves.
    fn serving(spec: Arc<Spec>) -> Self {
        let mut bench = Self::default();
        bench.tell(Event::Defined(spec));
        bench.tell(Event::Demand(1));
        assert_eq!(bench.tell(Event::Ready(FIRST)), [Lend(FIRST), StartEnded]);
        bench
    }

    fn tell(&mut self, event: Event) -> Vec<Action> {
        self.tell_about("f", event)
    }

    fn tell_about(&mut self, function: &str, event: Event) -> Vec<Action> {
        self.scaler.handle(&function.into(), event, self.now);
        self.wait(Duration::ZERO)
    }

    fn wait(&mut self, span: Duration) -> Vec<Action> {
        self.now = self.now + span;
        let actions = self.scaler.poll(self.now, &mut self.ids);
        actions.into_iter().map(|(_, action)| action).collect()
    }

    fn surveyed(&mut self, last_used: Tick, busy: bool) -> Vec<Action> {
        self.tell(Event::Surveyed { instance: FIRST, last_used, busy })
    }
}

fn starts(actions: &[Action]) -> usize {
    actions.iter().filter(|it| matches!(it, Start(..))).count()
}

#[test]
fn a_burst_starts_only_what_it_needs() {
    let mut bench = Bench::default();
    bench.tell(Event::Defined(plain(50, 10)));
    assert_eq!(bench.scaler.next_deadline(), None);
    let started: usize = (1..=100).map(|n| starts(&bench.tell(Event::Demand(n)))).sum();
    assert_eq!(started, 2);
    assert_eq!(starts(&bench.tell(Event::Demand(10_000))), 8);
}

#[test]
fn a_failed_start_fails_waiters_and_backs_off_until_an_edit() {
    let mut bench = Bench::default();
    bench.tell(Event::Defined(plain(0, 1)));
    let failure = Failure::StartFailed;
    let mut pauses = Vec::new();
    for id in (1..=8).map(InstanceId) {
        assert_eq!(starts(&bench.tell(Event::Demand(20))), 1);
        let actions = bench.tell(Event::StartFailed(id, failure));
        assert_eq!(actions, [Stop(id), FailWaiters(failure), StartEnded]);
        bench.tell(Event::Gone(id));
        assert_eq!(bench.tell(Event::Demand(1)), [FailWaiters(failure)]);
        let pause = bench.scaler.next_deadline().unwrap().since(bench.now);
        pauses.push(pause.as_millis());
        if id.0 < 8 {
            assert_eq!(bench.wait(pause), []);
        }
    }
    assert_eq!(pauses, [250, 500, 1000, 2000, 4000, 8000, 10_000, 10_000]);
    bench.tell(Event::Defined(spec(0, 1, new_release)));
    assert_eq!(starts(&bench.tell(Event::Demand(1))), 1);
}

#[test]
fn idleness_counts_from_the_last_exchange_and_the_stop_waits_for_the_loan() {
    let mut bench = Bench::serving(plain(0, 1));
    assert_eq!(bench.wait(IDLE), [Survey(FIRST)]);
    assert_eq!(bench.surveyed(Tick::ZERO, true), []);
    let last_used = bench.now + IDLE / 2;
    assert_eq!(bench.wait(IDLE), [Survey(FIRST)]);
    assert_eq!(bench.surveyed(last_used, false), []);
    assert_eq!(bench.wait(IDLE / 2), [Survey(FIRST)]);
    assert_eq!(bench.surveyed(last_used, false), [Action::Recall(FIRST, super::Recall::Idle)]);
    assert_eq!(bench.tell(Event::Demand(1)), [Lend(FIRST)]);
    assert_eq!(bench.tell(Event::Returned(FIRST)), []);
    bench.tell(Event::Removed);
    assert_eq!(bench.tell(Event::Returned(FIRST)), [Stop(FIRST)]);
}

#[test]
fn min_is_kept_without_timers_and_restored_after_a_crash() {
    let mut bench = Bench::serving(spec(0, 1, |it| it.min = 1));
    assert_eq!(bench.scaler.next_deadline(), None);
    assert_eq!(starts(&bench.tell(Event::Broke(FIRST))), 1);
}

#[test]
fn only_an_edit_of_the_launch_replaces_and_that_is_one_swap() {
    let mut bench = Bench::serving(plain(0, 1));
    assert_eq!(bench.tell(Event::Defined(spec(0, 1, |it| it.idle *= 2))), []);
    let next = spec(0, 1, new_release);
    assert_eq!(bench.tell(Event::Defined(next.clone())), [Start(SECOND, next)]);
    let swap = [Lend(SECOND), Action::Recall(FIRST, super::Recall::Outdated), Replaced(Ok(()))];
    assert_eq!(bench.tell(Event::Ready(SECOND)), swap);
}

#[test]
fn a_replacement_that_fails_in_part_keeps_every_old_instance() {
    let mut bench = Bench::serving(plain(1, 2));
    bench.tell(Event::Demand(1));
    bench.tell(Event::Ready(SECOND));
    assert_eq!(starts(&bench.tell(Event::Restart)), 2);
    assert_eq!(bench.tell(Event::Ready(THIRD)), []);
    let fourth = InstanceId(4);
    let actions = bench.tell(Event::StartFailed(fourth, Failure::StartTimeout));
    assert_eq!(actions, [Stop(fourth), Stop(THIRD), Replaced(Err(fourth))]);
}

#[test]
fn on_a_fixed_port_the_old_instance_goes_first() {
    let mut bench = Bench::serving(spec(0, 1, |it| it.launch.socket = Transport::FixedPort(80)));
    assert_eq!(bench.tell(Event::Restart), [Action::Recall(FIRST, super::Recall::Outdated)]);
    assert_eq!(bench.tell(Event::Returned(FIRST)), [Stop(FIRST)]);
    assert_eq!(starts(&bench.tell(Event::Gone(FIRST))), 1);
}

#[test]
fn members_of_a_group_run_in_the_order_in_which_they_asked() {
    let member = spec(0, 1, in_group);
    let mut bench = Bench::serving(member.clone());
    for name in ["a", "z"] {
        bench.tell_about(name, Event::Defined(member.clone()));
    }
    assert_eq!(bench.tell_about("z", Event::Demand(1)), [AwaitBacklog]);
    assert_eq!(bench.tell_about("a", Event::Demand(1)), []);
    assert_eq!(bench.tell(Event::BacklogServed), [Action::Recall(FIRST, super::Recall::TurnOver)]);
    assert_eq!(bench.tell(Event::Demand(1)), []);

    let mut running = "f";
    for (id, next) in [(FIRST, "z"), (SECOND, "a"), (THIRD, "f")] {
        assert_eq!(bench.tell_about(running, Event::Returned(id)), [Stop(id)]);
        assert_eq!(starts(&bench.tell_about(running, Event::Gone(id))), 1);
        let (started, _) = bench.scaler.instances(next).next().expect("its turn");
        bench.tell_about(next, Event::Ready(started));
        bench.tell_about(next, Event::BacklogServed);
        running = next;
    }
}

#[test]
fn a_member_in_line_is_excused_while_another_starts_but_not_while_it_serves() {
    let mut bench = Bench::default();
    for name in ["f", "next", "asleep"] {
        bench.tell_about(name, Event::Defined(spec(0, 1, in_group)));
    }
    bench.tell(Event::Demand(1));
    assert_eq!(bench.tell_about("next", Event::Demand(1)), [StartBegan]);
    assert_eq!(
        bench.tell(Event::Ready(FIRST)),
        [Lend(FIRST), AwaitBacklog, StartEnded, StartEnded]
    );
}

#[test]
fn what_a_crash_left_counts_towards_min_and_holds_its_group() {
    let mut bench = Bench::default();
    let mut before_the_first_poll =
        |function: &str, event| bench.scaler.handle(&function.into(), event, Tick::ZERO);
    before_the_first_poll(
        "f",
        Event::Defined(spec(0, 1, |it| (it.min, it.group) = (1, Some("gpu".into())))),
    );
    before_the_first_poll("kept", Event::Defined(spec(0, 1, |it| it.min = 1)));
    let (stray, adopted) = (InstanceId(70), InstanceId(71));
    before_the_first_poll(
        "gone",
        Event::Found { borrowed: false, instance: stray, wanted: false, group: Some("gpu".into()) },
    );
    before_the_first_poll(
        "kept",
        Event::Found { borrowed: false, instance: adopted, wanted: true, group: None },
    );
    assert_eq!(bench.wait(Duration::ZERO), [StartBegan, Stop(stray)]);
    assert_eq!(starts(&bench.tell_about("gone", Event::Gone(stray))), 1);
}
