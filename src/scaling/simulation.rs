//! The scaler in a world of random requests, edits, crashes and delays.
//!
//! Invariants are checked at every action. Then the faults end, and every request must be answered
//! and every spare instance stopped. A failure names its seed, which replays it exactly.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::tests::{IDLE, spec};
use super::*;
use crate::model::{Failure, Transport};

const FUNCTIONS: [&str; 4] = ["a", "b", "c", "d"];
const STEP: Duration = Duration::from_millis(20);

struct Server {
    function: FunctionName,
    spec: Arc<Spec>,
    is_ready: bool,
    is_stopping: bool,
    is_lent: bool,
    /// Recalled loans that requests in flight still hold.
    held_loans: u32,
    requests_end_at: Vec<Tick>,
    last_used: Tick,
}

/// A function as the workers see it.
#[derive(Default)]
struct Queue {
    spec: Option<Arc<Spec>>,
    arrivals: VecDeque<Tick>,
    loans: u64,
    reported: Option<usize>,
    backlog_before: Option<Tick>,
    start_announced: bool,
    restart_is_owed: bool,
}

struct World {
    rng: Rng,
    now: Tick,
    has_faults: bool,
    scaler: Scaler,
    ids: InstanceIds,
    queues: BTreeMap<FunctionName, Queue>,
    servers: BTreeMap<InstanceId, Server>,
    /// From the workers, in order, each with the loans that its sender had seen.
    reports: VecDeque<(FunctionName, Event, u64)>,
    /// From the processes, each at its own time.
    news: Vec<(Tick, FunctionName, Event)>,
    served: usize,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut world = Self {
            rng: Rng::with_seed(seed),
            now: Tick::ZERO,
            has_faults: true,
            scaler: Scaler::default(),
            ids: InstanceIds::default(),
            queues: FUNCTIONS.map(|name| (name.into(), Queue::default())).into(),
            servers: BTreeMap::new(),
            reports: VecDeque::new(),
            news: Vec::new(),
            served: 0,
        };
        FUNCTIONS.iter().for_each(|&name| world.redefine(&name.into()));
        world
    }

    fn redefine(&mut self, function: &FunctionName) {
        let rng = &mut self.rng;
        let (concurrency, has_port) = (rng.u32(0..3), rng.u8(..5) == 0);
        let max = if concurrency == 0 || has_port { 1 } else { rng.u32(1..4) };
        let spec = spec(concurrency, max, |process| {
            process.min = u32::from(rng.u8(..4) == 0);
            process.group =
                [None, None, Some("x"), Some("x"), Some("y")][rng.usize(..5)].map(Arc::from);
            process.launch.command.push(rng.u8(..2).to_string());
            if has_port {
                process.launch.socket = Transport::FixedPort(80);
            }
        });
        let queue = self.queue(function);
        (queue.spec, queue.reported) = (Some(spec.clone()), None);
        self.tell(function, Event::Defined(spec));
    }

    fn disturb(&mut self) {
        let function: FunctionName = FUNCTIONS[self.rng.usize(..FUNCTIONS.len())].into();
        let is_defined = self.queue(&function).spec.is_some();
        match self.rng.u8(..100) {
            0..2 => self.redefine(&function),
            2 if is_defined => {
                let queue = self.queue(&function);
                (queue.spec, queue.restart_is_owed) = (None, false);
                queue.arrivals.clear();
                self.tell(&function, Event::Removed);
            }
            3 if is_defined => {
                self.queue(&function).restart_is_owed = true;
                self.tell(&function, Event::Restart);
            }
            4..6 => {
                let victim =
                    self.servers.iter().find(|(_, it)| it.function == function && it.is_ready);
                if let Some((&id, _)) = victim {
                    self.tell(&function, Event::Broke(id));
                }
            }
            6..8 => self.queue(&function).arrivals.clear(),
            8..25 if is_defined => {
                let burst = vec![self.now; self.rng.usize(1..5)];
                self.queue(&function).arrivals.extend(burst);
            }
            _ => {}
        }
    }

    fn step(&mut self) {
        self.now = self.now + STEP;
        self.run_workers();
        for _ in 0..self.rng.usize(..=self.reports.len()) {
            let (function, event, loans_seen) = self.reports.pop_front().unwrap();
            if !matches!(event, Event::Demand(_)) || loans_seen == self.queue(&function).loans {
                self.tell(&function, event);
            }
        }
        let now = self.now;
        for (_, function, event) in self.news.extract_if(.., |it| it.0 <= now).collect::<Vec<_>>() {
            match event {
                Event::Ready(id) => {
                    self.servers.get_mut(&id).into_iter().for_each(|it| it.is_ready = true)
                }
                Event::Gone(id) => _ = self.servers.remove(&id),
                _ => {}
            }
            self.tell(&function, event);
        }
        self.poll();
    }

    fn run_workers(&mut self) {
        let now = self.now;
        for (&id, server) in &mut self.servers {
            let queue = self.queues.get_mut(&server.function).unwrap();
            if server.requests_end_at.extract_if(.., |end| *end <= now).count() > 0 {
                server.last_used = now;
            }
            if server.requests_end_at.is_empty() {
                let returned = (server.function.clone(), Event::Returned(id), 0);
                self.reports
                    .extend(vec![returned; std::mem::take(&mut server.held_loans) as usize]);
            }
            let slots = server.spec.concurrency.map_or(usize::MAX, |it| it.get() as usize);
            while server.is_lent
                && server.requests_end_at.len() < slots
                && queue.arrivals.pop_front().is_some()
            {
                server.requests_end_at.push(now + STEP * self.rng.u32(1..8));
                self.served += 1;
            }
        }
        for (function, queue) in &mut self.queues {
            let waiting = queue.arrivals.len();
            let lent = self.servers.values().filter(|it| it.is_lent && it.function == *function);
            let can_grow =
                queue.spec.as_ref().is_some_and(|it| lent.count() < it.process.max as usize);
            let mut report = |event| self.reports.push_back((function.clone(), event, queue.loans));
            if can_grow && queue.reported.replace(waiting) != Some(waiting) {
                report(Event::Demand(waiting as u32));
            }
            let oldest = queue.arrivals.front();
            if queue.backlog_before.take_if(|at| oldest.is_none_or(|it| it > at)).is_some() {
                report(Event::BacklogServed);
            }
        }
    }

    fn tell(&mut self, function: &FunctionName, event: Event) {
        self.scaler.handle(function, event, self.now);
        self.poll();
    }

    fn poll(&mut self) {
        for (function, action) in self.scaler.poll(self.now, &mut self.ids) {
            self.carry_out(function, action);
        }
        assert!(self.scaler.next_deadline().is_none_or(|at| at > self.now), "the shell would spin");
        for (function, queue) in &self.queues {
            let lent = self.servers.values().filter(|it| it.is_lent && it.function == *function);
            assert!(lent.count() <= queue.spec.as_ref().map_or(0, |it| it.process.max as usize));
        }
    }

    fn carry_out(&mut self, function: FunctionName, action: Action) {
        let (now, later) = (self.now, self.now + STEP * self.rng.u32(..10));
        let queue = self.queues.get_mut(&function).unwrap();
        match action {
            Action::Start(id, spec) => {
                assert_eq!(Some(&spec), queue.spec.as_ref());
                for other in self.servers.values() {
                    let group = &spec.process.group;
                    let same_group = group.is_some() && other.spec.process.group == *group;
                    assert!(
                        !same_group || other.function == function,
                        "two members of a group run"
                    );
                    let same_port = spec.process.launch.socket != Transport::FreePort;
                    assert!(!same_port || other.function != function, "two instances on one port");
                }
                let outcome = match self.has_faults && self.rng.u8(..5) == 0 {
                    true => Event::StartFailed(id, Failure::StartFailed),
                    false => Event::Ready(id),
                };
                self.news.push((later, function.clone(), outcome));
                self.servers.insert(id, Server::new(function, spec));
            }
            Action::Lend(id) => {
                let server = self.servers.get_mut(&id).unwrap();
                assert!(server.is_ready && !server.is_stopping && !server.is_lent);
                assert!(
                    server.spec.runs_like(queue.spec.as_ref().unwrap()),
                    "an old release is lent"
                );
                server.is_lent = true;
                (queue.loans, queue.reported) = (queue.loans + 1, None);
            }
            Action::Recall(id, _) => {
                let server = self.servers.get_mut(&id).unwrap();
                assert!(std::mem::take(&mut server.is_lent));
                server.held_loans += 1;
                queue.reported = None;
            }
            Action::Stop(id) => {
                let server = self.servers.get_mut(&id).unwrap();
                assert!(!server.is_lent && server.requests_end_at.is_empty(), "a request is cut");
                assert!(!std::mem::replace(&mut server.is_stopping, true));
                self.news.push((later, function, Event::Gone(id)));
            }
            Action::Survey(instance) => {
                let server = &self.servers[&instance];
                let (last_used, busy) = (server.last_used, !server.requests_end_at.is_empty());
                self.reports.push_back((
                    function,
                    Event::Surveyed { instance, last_used, busy },
                    0,
                ));
            }
            Action::AwaitBacklog => queue.backlog_before = Some(now),
            Action::StartBegan => assert!(!std::mem::replace(&mut queue.start_announced, true)),
            Action::StartEnded => assert!(std::mem::take(&mut queue.start_announced)),
            Action::FailWaiters(_) => {
                let lent = |it: &Server| it.is_lent && it.function == function;
                assert!(!self.servers.values().any(lent), "they could have been served");
                queue.arrivals.clear();
                queue.reported = None;
            }
            Action::Replaced(_) => queue.restart_is_owed = false,
        }
    }

    fn queue(&mut self, function: &FunctionName) -> &mut Queue {
        self.queues.get_mut(function).unwrap()
    }

    /// With no more faults and steady traffic to every function, nobody waits for long.
    fn assert_fairness(&mut self) {
        self.has_faults = false;
        for step in 0..1500 {
            for queue in self.queues.values_mut().filter(|it| it.spec.is_some()) {
                if queue.arrivals.len() < 2 {
                    queue.arrivals.push_back(self.now);
                }
                let waited = self.now.since(queue.arrivals[0]);
                assert!(step < 1000 || waited < STEP * 250, "a request starves");
            }
            self.step();
        }
    }

    fn assert_rest(&mut self) {
        let end = self.now + IDLE * 5;
        while self.now < end {
            self.step();
        }
        assert_eq!(self.scaler.next_deadline(), None);
        for (function, queue) in &self.queues {
            assert!(queue.arrivals.is_empty() && !queue.start_announced && !queue.restart_is_owed);
            let running = self.servers.values().filter(|it| it.function == *function).count();
            let process = queue.spec.as_ref().map(|it| &it.process);
            let min = process.map_or(0, |it| it.min as usize);
            let is_free = process.is_none_or(|it| it.group.is_none());
            assert!(running == min || (running < min && !is_free), "{function} has {running}");
        }
    }
}

impl Server {
    fn new(function: FunctionName, spec: Arc<Spec>) -> Self {
        Self {
            function,
            spec,
            is_ready: false,
            is_stopping: false,
            is_lent: false,
            held_loans: 0,
            requests_end_at: Vec::new(),
            last_used: Tick::ZERO,
        }
    }
}

#[test]
fn no_order_of_events_breaks_a_promise() {
    for seed in 0..150 {
        let outcome = std::panic::catch_unwind(|| {
            let mut world = World::new(seed);
            for _ in 0..800 {
                world.disturb();
                world.step();
            }
            // Traffic can wake a pool that is stuck, so half of the worlds get none.
            if seed % 2 == 0 {
                world.assert_fairness();
            }
            world.has_faults = false;
            world.assert_rest();
            assert!(world.served > 0);
        });
        assert!(outcome.is_ok(), "seed {seed}");
    }
}
