//! What the frontend writes to etcd when it has no manager to call.

use std::time::Duration;

use serde::Deserialize;

use super::{Call, ClientId, MAX_ID_BYTES, Origin, Verb};
use crate::model::Tick;

/// The frontend never puts `azPrefix` before it.
pub const PREFIX: &str = "/sn/lease/";

#[derive(Debug, thiserror::Error)]
pub enum BadEvent {
    /// serde's own message would quote the value, however long.
    #[error("it is no lease event in JSON (line {}, column {})", .0.line(), .0.column())]
    Json(#[from] serde_json::Error),
    #[error("its id is empty, or longer than {MAX_ID_BYTES} bytes")]
    Id,
    #[error("it is a KeepAlive without a timestamp")]
    Undated,
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
pub struct Event {
    #[serde(rename = "type")]
    verb: Verb,
    #[serde(rename = "remoteClientId")]
    id: ClientId,
    /// Unix seconds, by the frontend's clock.
    timestamp: Option<i64>,
}

impl Event {
    pub fn read(value: &[u8]) -> Result<Self, BadEvent> {
        // Through a map, because serde would also fill a struct from an array.
        let fields: serde_json::Map<_, _> = serde_json::from_slice(value)?;
        let event = Self::deserialize(fields)?;
        if !(1..=MAX_ID_BYTES).contains(&event.id.len()) {
            return Err(BadEvent::Id);
        }
        if event.verb == Verb::KeepAlive && event.timestamp.is_none_or(|it| it <= 0) {
            return Err(BadEvent::Undated);
        }
        Ok(event)
    }

    /// `now` and `unix_now` are one moment. A timestamp in the future counts as that moment.
    pub fn into_call(self, revision: i64, ttl: Duration, now: Tick, unix_now: u64) -> Call {
        let sent = self.timestamp.filter(|_| self.verb == Verb::KeepAlive);
        let age = sent.map_or(0, |sent| unix_now.saturating_sub(sent.unsigned_abs()));
        let deadline = now + ttl.saturating_sub(Duration::from_secs(age));
        Call { verb: self.verb, id: self.id, origin: Origin::Event { revision, deadline } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keep_alive_is_worth_what_is_left_of_one_ttl() {
        for (timestamp, left) in [(1000, 300), (900, 200), (700, 0), (1, 0), (i64::MAX, 300)] {
            let value =
                format!(r#"{{"type":"KeepAlive","remoteClientId":"a","timestamp":{timestamp}}}"#);
            let event = Event::read(value.as_bytes()).unwrap();
            let call = event.into_call(7, Duration::from_secs(300), Tick::ZERO, 1000);
            let (revision, deadline) = (7, Tick::ZERO + Duration::from_secs(left));
            assert_eq!(call.origin, Origin::Event { revision, deadline });
        }
    }
}
