//! What clients saw of one lease, and whether that keeps the promises.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    /// The create, or a renewal.
    Granted,
    /// A delete, whatever came of it.
    AskedToEnd,
    /// 204 to a delete, or `lease_ended`.
    Ended,
    /// A call of `onEnd`.
    Hooked {
        expired: bool,
    },
    Served {
        pid: u64,
    },
    ToldOfLoss,
    /// An invocation that may have been told of a loss.
    Unanswered,
}

/// It happened at some moment between the two.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub seen: Seen,
    pub sent: Instant,
    pub received: Instant,
}

/// The gateway reads its clock once for each batch of requests.
const CLOCK_ALLOWANCE: Duration = Duration::from_millis(100);

/// The history of a lease that is over, with its invocations in order.
pub fn check(events: &[Event], ttl: Duration) -> Result<(), &'static str> {
    let all = |wanted: fn(Seen) -> bool| events.iter().filter(move |it| wanted(it.seen));
    let ends = || all(|it| matches!(it, Seen::Ended | Seen::Hooked { .. }));
    let has = |seen| events.iter().any(|it| it.seen == seen);
    for (end, grant) in
        ends().flat_map(|end| all(|it| it == Seen::Granted).map(move |it| (end, it)))
    {
        let was_asked_for = end.seen != Seen::Hooked { expired: true }
            && all(|it| it == Seen::AskedToEnd).any(|it| it.sent <= end.received);
        if end.received < grant.sent {
            return Err("never lost: an ended lease came back");
        }
        if !was_asked_for && end.received + CLOCK_ALLOWANCE < grant.sent + ttl {
            return Err("never early: it ended before a deadline that it was given");
        }
    }
    match [true, false].map(|expired| has(Seen::Hooked { expired })) {
        [false, false] => return Err("always cleaned: its hook was not called"),
        [true, true] => return Err("one owner: it was both expired and deleted"),
        _ => {}
    }
    // A replica that is cut off still serves an earlier instance.
    let (mut instances, mut may_be_new) = (Vec::new(), true);
    for event in events {
        match event.seen {
            Seen::Served { pid } if instances.contains(&pid) => {}
            Seen::Served { pid } if std::mem::take(&mut may_be_new) => instances.push(pid),
            Seen::Served { .. } => return Err("one owner: it got another instance untold"),
            Seen::ToldOfLoss | Seen::Unanswered => may_be_new = true,
            _ => {}
        }
    }
    Ok(())
}

#[test]
fn each_broken_promise_is_found() {
    use Seen::*;
    let (start, second) = (Instant::now(), Duration::from_secs(1));
    let verdict = |seen: &[Seen]| {
        let event = |(index, seen): (usize, &Seen)| Event {
            seen: *seen,
            sent: start + second * index as u32,
            received: start + second * index as u32,
        };
        let events: Vec<_> = seen.iter().enumerate().map(event).collect();
        check(&events, 2 * second).map_err(|it| it.split_once(':').unwrap().0)
    };
    let [expired, deleted] = [true, false].map(|expired| Hooked { expired });
    let [first, other] = [1, 2].map(|pid| Served { pid });
    assert_eq!(verdict(&[Granted, first, ToldOfLoss, other, expired]), Ok(()));
    assert_eq!(verdict(&[Granted, Ended, expired]), Err("never early"));
    assert_eq!(verdict(&[AskedToEnd, Ended, Granted, deleted]), Err("never lost"));
    assert_eq!(verdict(&[Granted, AskedToEnd, Ended]), Err("always cleaned"));
    assert_eq!(verdict(&[Granted, AskedToEnd, deleted, expired]), Err("one owner"));
    assert_eq!(verdict(&[Granted, first, other, expired]), Err("one owner"));
}
