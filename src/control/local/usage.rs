//! The scaler's questions about how instances are used, put to the workers.

use std::sync::Arc;
use std::time::Duration;

use crate::link::{FunctionStats, Order, Workers};
use crate::model::{FunctionName, InstanceId};
use crate::scaling::Event;

const BACKLOG_CHECK: Duration = Duration::from_millis(5);

pub async fn survey(
    workers: &Workers,
    instances: Vec<(FunctionName, InstanceId)>,
) -> Vec<(FunctionName, Event)> {
    let instances: Arc<[_]> = instances.into();
    let answers = workers.ask(|reply| Order::Survey(instances.clone(), reply)).await;
    let events = instances.iter().enumerate().map(|(index, (function, instance))| {
        let usages = || answers.iter().filter_map(|answer| answer.get(index));
        let event = Event::Surveyed {
            instance: *instance,
            last_used: usages().map(|it| it.last_used).max().unwrap_or_default(),
            busy: usages().any(|it| it.in_flight > 0),
        };
        (function.clone(), event)
    });
    events.collect()
}

/// Returns once as many requests have left the function's queue as are in it now.
pub async fn await_backlog(workers: &Workers, function: &FunctionName) {
    let mut arrived_before = None;
    loop {
        let mut total = FunctionStats::default();
        for worker in workers.ask(Order::Stats).await {
            let stats = worker.functions.iter().filter(|(name, _)| name == function);
            stats.for_each(|(_, stats)| total.merge(stats));
        }
        let arrived = total.in_flight + total.statuses.iter().map(|(_, count)| count).sum::<u64>();
        let left_the_queue = arrived.saturating_sub(total.queued);
        if total.queued == 0 || left_the_queue >= *arrived_before.get_or_insert(arrived) {
            return;
        }
        tokio::time::sleep(BACKLOG_CHECK).await;
    }
}
