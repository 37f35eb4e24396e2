//! The recent failures, for the status page. Those of one kind share an entry, so that a flood
//! pushes nothing else out.

use std::collections::VecDeque;
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::link::Incident;
use crate::model::{Failure, Seat};

const MAX_KINDS: usize = 50;

/// The newest is in front.
#[derive(Default)]
pub struct RecentFailures(VecDeque<Kind>);

struct Kind {
    last: Incident,
    at: SystemTime,
    count: u64,
}

impl RecentFailures {
    pub fn note(&mut self, mut incident: Incident, at: SystemTime) {
        incident.function = incident.function.map(|it| Seat::function_of(&it).into());
        let known = self.0.iter().position(|Kind { last, .. }| {
            last.failure == incident.failure
                && last.is_fission == incident.is_fission
                && last.function == incident.function
        });
        let earlier = known.and_then(|index| self.0.remove(index));
        self.0.push_front(Kind {
            last: incident,
            at,
            count: earlier.map_or(1, |kind| kind.count + 1),
        });
        self.0.truncate(MAX_KINDS);
    }

    pub fn newest_first(&self) -> Vec<Value> {
        let describe = |Kind { last, at, count }: &Kind| {
            let verdict = last.verdict();
            json!({
                "at": humantime::format_rfc3339_millis(*at).to_string(),
                "count": count,
                "status": verdict.status.as_u16(),
                "component": verdict.component,
                "reason": verdict.reason,
                "cause": cause(last.failure),
                "raise": verdict.limit,
                "function": last.function,
                "route": last.route,
                "address": last.address.as_ref().map(ToString::to_string),
                "request": last.request,
                "requestId": last.request_id,
            })
        };
        self.0.iter().map(describe).collect()
    }
}

fn cause(failure: Failure) -> String {
    let words = match failure {
        Failure::NoRoute => "no route takes this host and path",
        Failure::WrongMethod => "a route takes this path, but not this method",
        Failure::ClientLeft => "the client left before the reply had ended",
        Failure::ClientStalled => "the client stopped sending or reading",
        Failure::QueueFull => "every instance was busy, and the queue was full",
        Failure::QueueTimeout => "no instance came free in time",
        Failure::StartFailed => "the instance failed before it was ready",
        Failure::StartTimeout => "the instance was not ready in time",
        Failure::Unreachable => "the instance refused the connection",
        Failure::ConnectTimeout => "the instance did not take the connection in time",
        Failure::ClosedBeforeReply => "the instance closed the connection without a reply",
        Failure::BadReply => "the instance's reply was not valid HTTP",
        Failure::ReplyTimeout => "the instance did not reply in time",
        Failure::ReplyCut => "the instance broke off its reply",
        Failure::ReplyStalled => "the instance fell silent in the middle of its reply",
        // These say it themselves.
        other => return other.verdict().reason.replace('_', " "),
    };
    words.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_one_kind_hides_no_other_and_the_kinds_are_bounded() {
        let note = |recent: &mut RecentFailures, function: String| {
            let incident = Incident {
                failure: Failure::StartFailed,
                is_fission: false,
                request_id: String::new(),
                request: String::new(),
                route: None,
                function: Some(function.into()),
                address: None,
            };
            recent.note(incident, SystemTime::UNIX_EPOCH);
        };
        let mut recent = RecentFailures::default();
        note(&mut recent, "rare".into());
        (0..100).for_each(|lease| note(&mut recent, format!("own@{lease:016x}#1")));
        let kinds = recent.newest_first().into_iter();
        let kinds: Value = kinds.map(|it| json!([it["function"], it["count"]])).collect();
        assert_eq!(kinds, json!([["own", 100], ["rare", 1]]));
        (0..100).for_each(|number| note(&mut recent, format!("f{number}")));
        assert_eq!(recent.newest_first().len(), MAX_KINDS);
    }
}
