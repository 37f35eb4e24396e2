//! A request that is bound for a function: where it goes, how long it may take, how it has fared.

use std::cell::RefMut;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::function::LiveFunction;
use super::instance::Instance;
use super::leases::{Errand, LeaseUse};
use super::series::SharedSeries;
use super::tables::LiveRoute;
use crate::fission::sticky::StickyKey;
use crate::link::FunctionStats;
use crate::model::{Cause, Failure, Tick, TimeLimit};

pub struct Call {
    pub route: Rc<LiveRoute>,
    /// Which of the route's targets was chosen.
    pub target: usize,
    /// The target's, or the seat of `lease` at it.
    pub function: Rc<LiveFunction>,
    pub lease: Option<LeaseUse>,
    /// Set if the function is another replica.
    pub errand: Option<Errand>,
    /// The longest wait for anything to move.
    pub timeout: Duration,
    /// Fission's limit, which takes the place of `timeout` once there is an instance.
    pub time_limit: Option<TimeLimit>,
    pub sticky_key: Option<StickyKey>,
    /// Where `Host` stands in the request, if it is to name whichever instance is chosen.
    pub instance_host: Option<Range<usize>>,
    /// Fission's metrics for this route and function.
    pub series: Option<SharedSeries>,
    /// That of the present attempt, or of the last.
    pub instance: Option<Rc<Instance>>,
    pub failed_attempts: u32,
    /// Once an attempt has failed: when the last may begin.
    pub retries_end: Tick,
    /// What the executor said when it refused.
    pub cause: Option<Arc<Cause>>,
    /// When the reply's head came.
    pub replied: Option<Tick>,
}

impl Call {
    #[inline]
    pub fn new(route: Rc<LiveRoute>, target: usize) -> Self {
        let function = route.targets[target].function.clone();
        function.stats().in_flight += 1;
        let timeout = function.definition().timeout;
        Self {
            route,
            target,
            function,
            lease: None,
            errand: None,
            timeout,
            time_limit: None,
            sticky_key: None,
            instance_host: None,
            series: None,
            instance: None,
            failed_attempts: 0,
            retries_end: Tick::NEVER,
            cause: None,
            replied: None,
        }
    }

    #[inline]
    pub fn stats(&self) -> RefMut<'_, FunctionStats> {
        self.route.targets[self.target].function.stats()
    }

    /// When a stream is over, and why, if nothing comes from the function after `heard`.
    #[inline]
    pub fn stream_deadline(&self, arrived: Tick, heard: Tick) -> Option<(Tick, Failure)> {
        let Some(TimeLimit::Stream { idle, max }) = self.time_limit else {
            return None;
        };
        let end = max.map_or(Tick::NEVER, |max| arrived + max);
        Some((heard + idle, Failure::StreamIdle).min((end, Failure::StreamTooLong)))
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        self.stats().in_flight -= 1;
    }
}
