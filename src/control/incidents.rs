//! Writes failed requests to the log, at a bounded rate.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
use tracing::{Level, field};

use super::failures::RecentFailures;
use crate::link::Incident;
use crate::model::{Failure, FunctionName};

const WINDOW: Duration = Duration::from_secs(1);
/// Lines in one window for one function and reason, so that a flood hides nothing else.
const LINES_PER_KIND: u32 = 10;
const LINES_IN_ALL: u32 = 100;

#[derive(Default)]
struct Window {
    by_kind: HashMap<(Option<FunctionName>, Failure), u32>,
    written: u32,
    left_out: u64,
}

impl Window {
    fn admits(&mut self, incident: &Incident) -> bool {
        if self.written < LINES_IN_ALL {
            let kind = self.by_kind.entry((incident.function.clone(), incident.failure));
            let written = kind.or_default();
            if *written < LINES_PER_KIND {
                *written += 1;
                self.written += 1;
                return true;
            }
        }
        self.left_out += 1;
        false
    }
}

/// `dropped` counts the incidents for which the channel had no room.
pub async fn log(
    mut incidents: mpsc::Receiver<Incident>,
    dropped: Arc<AtomicU64>,
    recent: Rc<RefCell<RecentFailures>>,
) {
    while let Some(first) = incidents.recv().await {
        let (mut window, end) = (Window::default(), Instant::now() + WINDOW);
        let mut next = Some(first);
        while let Some(incident) = next {
            let shown = !is_routine(incident.failure) || tracing::enabled!(Level::DEBUG);
            if shown && window.admits(&incident) {
                write(&incident);
            }
            recent.borrow_mut().note(incident, SystemTime::now());
            if Instant::now() >= end {
                break;
            }
            next = timeout_at(end, incidents.recv()).await.ok().flatten();
        }
        let count = window.left_out + dropped.swap(0, Ordering::Relaxed);
        if count > 0 {
            tracing::warn!(count, "more requests failed than were logged");
        }
    }
}

/// Any public port gets a stream of these.
fn is_routine(failure: Failure) -> bool {
    matches!(
        failure,
        Failure::NoRoute | Failure::WrongMethod | Failure::LeaseEnded | Failure::NothingToRenew
    )
}

fn write(incident: &Incident) {
    let verdict = incident.verdict();
    macro_rules! line {
        ($level:expr) => {
            tracing::event!(
                $level,
                status = verdict.status.as_u16(),
                component = %verdict.component,
                reason = %verdict.reason,
                function = incident.function.as_deref().map(field::display),
                route = incident.route.as_deref(),
                address = incident.address.as_ref().map(field::display),
                request = incident.request,
                request_id = incident.request_id,
                raise = verdict.limit.map(field::display),
                "request failed"
            )
        };
    }
    if is_routine(incident.failure) {
        line!(Level::DEBUG);
    } else if verdict.component == "client" {
        line!(Level::INFO);
    } else {
        line!(Level::WARN);
    }
}
