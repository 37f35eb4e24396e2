//! Follows the keys under a prefix: a list in pages, then a watch, for ever.
//!
//! A quiet watch is asked for its progress, so a silent member is left within
//! `QUIET_LIMIT` + [`CALL_LIMIT`]. If history is missing, or etcd's revision has gone back, the
//! keys are listed again.

use std::rc::Rc;
use std::time::Duration;

use etcd_client::{Client, EventType, WatchOptions, WatchResponse, WatchStream};
use futures_util::stream::{self, LocalBoxStream, StreamExt};
use tokio::time::{sleep, timeout};

use super::error::words_of;
use super::freshness::Freshness;
use super::{CALL_LIMIT, Etcd, EtcdError, KeyValue, MAX_ANSWER_BYTES, Member, Pages, revision_in};

const QUIET_LIMIT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub enum Seen {
    /// A list begins. It may begin again before it has ended.
    Listing,
    Page(Vec<KeyValue>),
    /// The list has ended. A key that was on none of its pages is gone.
    Listed,
    Changes(Vec<Change>),
}

#[derive(Debug)]
pub enum Change {
    Put(KeyValue),
    /// Holds only the key and the revision.
    Removed(KeyValue),
}

struct Follower {
    etcd: Etcd,
    freshness: Rc<Freshness>,
    state: State,
    /// Every change up to this one has been passed on.
    revision: i64,
}

enum State {
    Unlisted,
    Listing(Pages),
    Unwatched,
    Watching(Rc<Member>, Box<WatchStream>),
}

impl Etcd {
    /// The stream never ends, and waits out every failure. Its `next` is safe to cancel.
    pub fn follow(&self, prefix: &str) -> LocalBoxStream<'static, Seen> {
        let freshness = self.0.watches.add(prefix);
        let follower =
            Follower { etcd: self.clone(), freshness, state: State::Unlisted, revision: 0 };
        stream::unfold(follower, async |mut it| Some((it.next().await, it))).boxed_local()
    }
}

impl Follower {
    async fn next(&mut self) -> Seen {
        loop {
            match self.step().await {
                Ok(Some(seen)) => return seen,
                Ok(None) => {}
                Err(EtcdError::Compacted) => self.state = State::Unlisted,
                Err(error) => {
                    if let State::Watching(..) = self.state {
                        self.state = State::Unwatched;
                    }
                    sleep(error.pause()).await;
                }
            }
        }
    }

    async fn step(&mut self) -> Result<Option<Seen>, EtcdError> {
        match &mut self.state {
            State::Unlisted => {
                self.state = State::Listing(self.etcd.list(&self.freshness.prefix));
                Ok(Some(Seen::Listing))
            }
            State::Listing(pages) => {
                if let Some(page) = pages.next().await? {
                    return Ok(Some(Seen::Page(page)));
                }
                (self.revision, self.state) = (pages.revision(), State::Unwatched);
                self.freshness.confirm(self.revision);
                Ok(Some(Seen::Listed))
            }
            State::Unwatched => {
                self.state = self.watch().await?;
                Ok(None)
            }
            State::Watching(member, stream) => {
                let response = hear(&self.etcd, member, stream).await?;
                Ok(self.take(&response))
            }
        }
    }

    async fn watch(&self) -> Result<State, EtcdError> {
        let Freshness { prefix, newest_revision, .. } = &*self.freshness;
        // Not from the next revision: etcd 3.6 reports no progress until that exists, and older
        // ones drop a deletion there, unannounced, if they have compacted up to it.
        let options = WatchOptions::new().with_prefix().with_start_revision(self.revision);
        let watch = async |etcd: &mut Client| {
            let mut watches = etcd.watch_client().max_decoding_message_size(MAX_ANSWER_BYTES);
            watches.watch(prefix.as_str(), Some(options)).await
        };
        let (member, reached) = (self.etcd.member(), newest_revision.get());
        let mut stream = self.etcd.call_member(&member, CALL_LIMIT, watch).await?;
        let revision = revision_in(hear(&self.etcd, &member, &mut stream).await?.header());
        if revision < reached {
            newest_revision.set(0);
            return Err(EtcdError::Compacted);
        }
        self.freshness.confirm(revision);
        Ok(State::Watching(member, Box::new(stream)))
    }

    fn take(&mut self, response: &WatchResponse) -> Option<Seen> {
        self.freshness.confirm(revision_in(response.header()));
        // Only events move the revision: older etcds report progress ahead of unsent events.
        let passed_on = self.revision;
        let changes = response.events().iter().filter_map(|event| {
            let entry = event.kv().filter(|it| it.mod_revision() > passed_on)?.clone();
            self.revision = entry.mod_revision();
            Some(match event.event_type() {
                EventType::Put => Change::Put(entry),
                EventType::Delete => Change::Removed(entry),
            })
        });
        let changes: Vec<_> = changes.collect();
        (!changes.is_empty()).then_some(Seen::Changes(changes))
    }
}

async fn hear(
    etcd: &Etcd,
    member: &Member,
    stream: &mut WatchStream,
) -> Result<WatchResponse, EtcdError> {
    let heard = match timeout(QUIET_LIMIT, stream.message()).await {
        Ok(heard) => heard.map_err(|error| etcd.explain(member, words_of(&error)))?,
        Err(_) => {
            let ask = async |_: &mut Client| {
                stream.request_progress().await?;
                stream.message().await
            };
            etcd.call_member(member, CALL_LIMIT, ask).await?
        }
    };
    match heard {
        Some(response) if response.compact_revision() > 0 => Err(EtcdError::Compacted),
        Some(response) if response.canceled() => {
            Err(etcd.explain(member, response.cancel_reason().to_owned()))
        }
        Some(response) => Ok(response),
        None => Err(etcd.explain(member, "the watch was closed".to_owned())),
    }
}
