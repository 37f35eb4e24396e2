//! An exchange as a worker noted it: raw, and with its secrets.

use std::sync::Arc;
use std::time::Duration;

use super::redact::Redactor;
use super::{Contents, Extent, Message, Origin, Record, RecordId, Reply, Summary, Time};
use crate::http1::{FieldSpace, RequestHead};
use crate::model::{Failure, FunctionName, Recording, RouteKey};

/// It has no `Debug`, so that it cannot slip into a log.
pub struct Transcript {
    pub id: RecordId,
    pub time: Time,
    pub request_id: Vec<u8>,
    pub route: RouteKey,
    pub function: FunctionName,
    pub origin: Origin,
    pub replay_of: Option<RecordId>,
    pub recording: Arc<Recording>,
    pub request: Tape,
    pub reply: Tape,
    pub status: u16,
    pub failure: Option<Failure>,
    pub wait: Duration,
    pub total: Duration,
}

/// The first bytes of one direction, with their heads and framing.
#[derive(Default)]
pub struct Tape {
    pub bytes: Vec<u8>,
    /// Nothing is missing. That is known even of a reply whose bytes do not mark its end.
    pub is_complete: bool,
}

impl Tape {
    /// How long a tape may grow, beyond a request's head: the body, and room for a reply's head
    /// and for chunk framing.
    pub fn limit(recording: &Recording) -> usize {
        recording.max_body + recording.max_body / 4 + 64 * 1024
    }
}

impl Transcript {
    /// `None` if the request's head is not on its tape.
    pub fn to_record(&self) -> Option<Record> {
        let (bytes, max_body) = (&self.request.bytes, self.recording.max_body);
        let mut space = FieldSpace::default();
        let head = RequestHead::parse(bytes, usize::MAX, &mut space).ok()??;
        let mut request =
            Message::read((head.fields, head.upgrade), head.framing, &bytes[head.len..], max_body);
        let mut reply = Reply::read(&self.reply, head.method, max_body);

        let mut target = [head.path, head.query].concat();
        let messages = [Some(&mut request), reply.as_mut().map(|it| &mut it.message)];
        Redactor::new(&self.recording)
            .exchange(&mut target, messages.into_iter().flatten().collect());

        let is_whole = |message: &Message| message.extent == Extent::Whole;
        Some(Record {
            summary: Summary {
                id: self.id,
                time: self.time,
                request_id: String::from_utf8_lossy(&self.request_id).into_owned(),
                route: self.route.to_string(),
                function: self.function.to_string(),
                method: head.method.to_owned(),
                target,
                status: self.status,
                failure: self.failure.map(|it| it.verdict().reason.to_owned()),
                wait_micros: self.wait.as_micros() as u64,
                total_micros: self.total.as_micros() as u64,
                whole: is_whole(&request) && reply.as_ref().is_some_and(|it| is_whole(&it.message)),
                replay_of: self.replay_of,
            },
            contents: Contents {
                origin: self.origin,
                host: head.host.to_owned(),
                request,
                reply,
                recording: (*self.recording).clone(),
            },
        })
    }
}
