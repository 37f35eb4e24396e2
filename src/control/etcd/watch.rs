//! Follows the keys under a prefix: a list in pages, then a watch, for ever.
//!
//! A quiet watch is asked for its progress, so a silent member is left within
//! `QUIET_LIMIT` + [`CALL_LIMIT`]. If history is missing, the keys are listed again.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use etcd_client::{Client, EventType, WatchOptions, WatchResponse, WatchStream};
use futures_util::stream::{self, LocalBoxStream, StreamExt};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use tokio::time::{sleep, timeout};

use super::{CALL_LIMIT, Etcd, EtcdError, KeyValue, MAX_ANSWER_BYTES, Member, Pages, RETRY_PAUSE};
use crate::link;
use crate::model::Tick;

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

pub(super) struct Freshness {
    prefix: String,
    confirmed_at: Cell<Tick>,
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
        let freshness =
            Rc::new(Freshness { prefix: prefix.to_owned(), confirmed_at: Cell::new(link::now()) });
        let mut watches = self.0.watches.borrow_mut();
        watches.retain(|watch| watch.strong_count() > 0);
        watches.push(Rc::downgrade(&freshness));
        let follower =
            Follower { etcd: self.clone(), freshness, state: State::Unlisted, revision: 0 };
        stream::unfold(follower, async |mut it| Some((it.next().await, it))).boxed_local()
    }

    /// The metric `fngate_etcd_watch_staleness_seconds`, as of now.
    pub fn staleness(&self) -> Box<dyn Collector> {
        let (watches, now) = (self.0.watches.borrow(), link::now());
        let watches = watches.iter().filter_map(|watch| watch.upgrade());
        let ages = watches.map(|it| (it.prefix.clone(), now.since(it.confirmed_at.get())));
        Box::new(Staleness(ages.collect()))
    }
}

impl Follower {
    async fn next(&mut self) -> Seen {
        loop {
            match self.step().await {
                Ok(Some(seen)) => return seen,
                Ok(None) => {}
                Err(EtcdError::Compacted) => self.state = State::Unlisted,
                Err(_) => {
                    if let State::Watching(..) = self.state {
                        self.state = State::Unwatched;
                    }
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    async fn step(&mut self) -> Result<Option<Seen>, EtcdError> {
        let prefix = self.freshness.prefix.as_str();
        match &mut self.state {
            State::Unlisted => {
                self.state = State::Listing(self.etcd.list(prefix));
                Ok(Some(Seen::Listing))
            }
            State::Listing(pages) => {
                if let Some(page) = pages.next().await? {
                    return Ok(Some(Seen::Page(page)));
                }
                (self.revision, self.state) = (pages.revision(), State::Unwatched);
                self.freshness.confirmed_at.set(link::now());
                Ok(Some(Seen::Listed))
            }
            State::Unwatched => {
                let options = WatchOptions::new().with_prefix();
                let options = options.with_start_revision(self.revision + 1);
                let watch = async |etcd: &mut Client| {
                    let watches = etcd.watch_client();
                    let mut watches = watches.max_decoding_message_size(MAX_ANSWER_BYTES);
                    watches.watch(prefix, Some(options)).await
                };
                let member = self.etcd.member();
                let stream = self.etcd.call_member(&member, CALL_LIMIT, watch).await?;
                self.state = State::Watching(member, Box::new(stream));
                Ok(None)
            }
            State::Watching(member, stream) => {
                let response = hear(&self.etcd, member, stream).await?;
                self.take(&response)
            }
        }
    }

    fn take(&mut self, response: &WatchResponse) -> Result<Option<Seen>, EtcdError> {
        // The store has gone back in time, as when it is restored from a backup.
        if (response.header()).is_some_and(|header| header.revision() < self.revision) {
            return Err(EtcdError::Compacted);
        }
        self.freshness.confirmed_at.set(link::now());
        // Only events move the revision: older etcds report progress ahead of unsent events.
        let changes = response.events().iter().filter_map(|event| {
            let entry = event.kv()?.clone();
            self.revision = entry.mod_revision();
            Some(match event.event_type() {
                EventType::Put => Change::Put(entry),
                EventType::Delete => Change::Removed(entry),
            })
        });
        let changes: Vec<_> = changes.collect();
        Ok((!changes.is_empty()).then_some(Seen::Changes(changes)))
    }
}

async fn hear(
    etcd: &Etcd,
    member: &Member,
    stream: &mut WatchStream,
) -> Result<WatchResponse, EtcdError> {
    let heard = match timeout(QUIET_LIMIT, stream.message()).await {
        Ok(heard) => heard.map_err(|error| etcd.explain(member, &error))?,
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
        Some(response) if response.canceled() => Err(etcd.leave(member, response.cancel_reason())),
        Some(response) => Ok(response),
        None => Err(etcd.leave(member, "the watch was closed")),
    }
}

#[derive(Debug)]
struct Staleness(Vec<(String, Duration)>);

impl Collector for Staleness {
    fn encode(&self, mut page: DescriptorEncoder) -> std::fmt::Result {
        let name = "fngate_etcd_watch_staleness_seconds";
        let help = "Time since etcd last confirmed our view of the keys under a prefix.";
        let mut family = page.encode_descriptor(name, help, None, MetricType::Gauge)?;
        self.0.iter().try_for_each(|(prefix, age)| {
            let labels = [("prefix", prefix.as_str())];
            let mut series = family.encode_family(&labels)?;
            series.encode_gauge(&age.as_secs_f64())
        })
    }
}
