//! Connecting to an instance, and what follows when that fails. No byte has been sent by then.

use std::io;
use std::time::Duration;

use super::call::Call;
use super::connection::Client;
use super::dial::{dial, is_shortage};
use super::instance::Permit;
use super::wire::Wire;
use crate::link::{ExecutorReport, PeerOrder, Report};
use crate::model::{Failure, Ladder, Provider, Tick, TimeLimit};
use crate::sys::reactor::sleep;

/// With other addresses to try, or replicas to adopt from it, one that does not answer is given up
/// after this long. It covers one lost SYN.
const CONNECT_TIMEOUT_WITH_CHOICE: Duration = Duration::from_millis(1500);
/// A process that refuses has just died. These pauses, about a second in all, outlast the time
/// that control needs to notice.
const PROCESS_LADDER: Ladder = Ladder {
    first_step: Duration::from_millis(2),
    exponent: 2,
    attempts: 10,
    timeouts_per_address: 1,
};
/// A replica that loses power closes no connection.
const REPLICA_KEEPALIVE: Duration = Duration::from_secs(4);
const SHORTAGE_PAUSE: Duration = Duration::from_millis(20);

/// How a function's failed connections are tried again.
enum Policy {
    /// At once, until each of this many addresses has been tried.
    NextAddress(usize),
    /// After control has had time to replace the process.
    AwaitProcess,
    Fission(Ladder),
}

/// Whether the function cannot have seen a request that failed like this.
pub fn was_never_sent(failure: Failure) -> bool {
    use Failure::*;
    matches!(failure, Unreachable | ConnectTimeout | DialFailed | NoAddress)
}

impl Client<'_> {
    pub async fn connect(&mut self, call: &Call, permit: &Permit) -> Result<Box<Wire>, Failure> {
        let (worker, address) = (self.worker, &permit.instance.loan.address);
        let keepalive = match &self.request.router {
            Some(router) => router.live.settings.tcp_keepalive,
            None => call.errand.is_some().then_some(REPLICA_KEEPALIVE),
        };
        let patience = match self.policy(call) {
            _ if call.errand.is_some() => CONNECT_TIMEOUT_WITH_CHOICE,
            Policy::NextAddress(2..) => call.timeout.min(CONNECT_TIMEOUT_WITH_CHOICE),
            Policy::NextAddress(_) | Policy::AwaitProcess => call.timeout,
            Policy::Fission(ladder) => ladder.step(call.failed_attempts),
        };
        let deadline = worker.now() + patience;
        let dial_twice = async {
            match dial(address, keepalive).await {
                Err(error) if is_shortage(&error) => worker.broadcast(|| PeerOrder::Shed),
                dialled => return dialled,
            }
            sleep(SHORTAGE_PAUSE).await;
            dial(address, keepalive).await
        };
        match self.watching(call, || deadline, dial_twice).await?.ok_or(Failure::ConnectTimeout)? {
            Ok(socket) => {
                permit.instance.note_reachable();
                Ok(Box::new(Wire::new(worker, socket)))
            }
            Err(error) if is_shortage(&error) => Err(Failure::Overloaded),
            Err(error) => Err(match error.kind() {
                io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound => Failure::Unreachable,
                _ => Failure::DialFailed,
            }),
        }
    }

    /// Gives `failure` back if there is no point in another attempt. Otherwise waits until there
    /// is, and returns the permit if that attempt is to go to the same instance.
    pub async fn prepare_redial(
        &mut self,
        call: &mut Call,
        permit: Option<Permit>,
        failure: Failure,
        timeouts: &mut u32,
    ) -> Result<Option<Permit>, Failure> {
        let (worker, policy) = (self.worker, self.policy(call));
        let attempt = call.failed_attempts;
        call.failed_attempts += 1;
        let (ladder, kept) = match policy {
            Policy::NextAddress(addresses) => {
                permit.inspect(|permit| self.set_aside(permit));
                return if (attempt as usize + 1) < addresses { Ok(None) } else { Err(failure) };
            }
            Policy::AwaitProcess if failure == Failure::ConnectTimeout => return Err(failure),
            Policy::AwaitProcess => {
                if let Some(permit) = permit {
                    self.set_aside(&permit);
                    let loan = &permit.instance.loan;
                    let function = loan.function.clone();
                    worker.reporter.send(Report::Unreachable { function, instance: loan.instance });
                }
                (PROCESS_LADDER, None)
            }
            Policy::Fission(ladder) => {
                // From the first failure, since a cold start may have taken long. A stream has
                // its own deadline.
                if let Some(TimeLimit::Whole(limit)) = call.time_limit {
                    call.retries_end = call.retries_end.min(worker.now() + limit);
                }
                let is_kept = |it: &Permit| self.report_to_executor(it, failure, ladder, timeouts);
                (ladder, permit.filter(is_kept))
            }
        };
        let jitter = 1.0 + (worker.random() % 200) as f64 / 1000.0;
        let pause = ladder.step(attempt).mul_f64(jitter);
        if call.failed_attempts >= ladder.attempts || worker.now() + pause > call.retries_end {
            return Err(failure);
        }
        call.instance = None;
        // After a lookup that gave no address, a handover may still want the request back.
        self.wire.unconsume(self.request.bytes_taken);
        let paused = self.watching(call, || Tick::NEVER, sleep(pause)).await;
        self.wire.consume(self.request.bytes_taken);
        paused.map(|_| kept)
    }

    fn policy(&self, call: &Call) -> Policy {
        match call.function.definition().provider {
            Provider::Fixed(_) => Policy::NextAddress(call.function.instances.borrow().len()),
            Provider::Process(_) => Policy::AwaitProcess,
            Provider::Executor(_) => Policy::Fission(
                self.request.router.as_ref().map(|it| it.live.settings.ladder).unwrap_or_default(),
            ),
        }
    }

    fn set_aside(&self, permit: &Permit) {
        let (instance, now) = (&permit.instance, self.worker.now());
        if !instance.is_aside(now) {
            instance.set_aside(now);
            let loan = &instance.loan;
            self.worker.broadcast(|| PeerOrder::SetAside(loan.function.clone(), loan.instance));
        }
    }

    /// Returns whether the instance deserves another attempt.
    fn report_to_executor(
        &self,
        permit: &Permit,
        failure: Failure,
        ladder: Ladder,
        timeouts: &mut u32,
    ) -> bool {
        let loan = &permit.instance.loan;
        let report =
            |report| self.worker.reporter.send(Report::Executor(loan.function.clone(), report));
        if failure == Failure::ConnectTimeout {
            *timeouts += 1;
            if *timeouts == 1 {
                report(ExecutorReport::TimedOut(loan.instance));
            }
            if *timeouts < ladder.timeouts_per_address {
                return true;
            }
        }
        *timeouts = 0;
        report(ExecutorReport::Unreachable(loan.instance));
        false
    }
}
