//! Names, resolved by the system on blocking threads. Callers share each look-up, and nobody waits
//! for a name whose last answer works.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;

/// The system resolver tells no TTL. An older answer is still used, while it is looked up again.
const FRESH_FOR: Duration = Duration::from_secs(30);
/// An answer this old is forgotten.
const KEPT_FOR: Duration = Duration::from_secs(600);
/// Each holds a thread. Further look-ups wait their turn.
const MAX_LOOKUPS: usize = 16;

/// Never empty if it is `Ok`.
type Answer = Result<Arc<[IpAddr]>, String>;

#[derive(Clone)]
pub struct Resolver(mpsc::UnboundedSender<Request>);

enum Request {
    Resolve(String, oneshot::Sender<Answer>),
    Doubt(String, Option<IpAddr>),
}

#[derive(Default)]
struct Record {
    known: Option<(Arc<[IpAddr]>, Instant)>,
    is_doubted: bool,
    /// `Some` during a look-up.
    waiting: Option<Vec<oneshot::Sender<Answer>>>,
}

impl Resolver {
    pub fn system() -> Self {
        Self::start(|host| Ok((host, 0).to_socket_addrs()?.map(|it| it.ip()).collect()))
    }

    fn start(look_up: impl Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync + 'static) -> Self {
        let (sender, requests) = mpsc::unbounded_channel();
        tokio::spawn(serve(requests, Arc::new(look_up)));
        Self(sender)
    }

    pub async fn resolve(&self, host: &str) -> Answer {
        let (reply, answer) = oneshot::channel();
        _ = self.0.send(Request::Resolve(host.to_owned(), reply));
        answer.await.unwrap_or_else(|_| Err("the resolver has stopped".into()))
    }

    /// Connecting has failed, to this address if it is known. The name's other addresses now come
    /// first, and its next use waits for a new look-up.
    pub fn doubt(&self, host: &str, address: Option<IpAddr>) {
        _ = self.0.send(Request::Doubt(host.to_owned(), address));
    }
}

type LookUp = dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync;

async fn serve(mut requests: mpsc::UnboundedReceiver<Request>, look_up: Arc<LookUp>) {
    let mut records = HashMap::<String, Record>::new();
    let mut lookups = JoinSet::new();
    let threads = Arc::new(Semaphore::new(MAX_LOOKUPS));
    let mut sweep = tokio::time::interval(FRESH_FOR);
    loop {
        tokio::select! {
            request = requests.recv() => match request {
                Some(Request::Resolve(host, reply)) => {
                    if records.entry(host.clone()).or_default().answer_or_begin(reply) {
                        lookups.spawn(look_up_off_thread(host, look_up.clone(), threads.clone()));
                    }
                }
                Some(Request::Doubt(host, address)) => {
                    records.entry(host).and_modify(|record| record.doubt(address));
                }
                None => return,
            },
            Some(Ok((host, answer))) = lookups.join_next() => {
                records.entry(host).and_modify(|record| record.learn(answer));
            }
            _ = sweep.tick() => records.retain(|_, record| record.is_worth_keeping()),
        }
    }
}

async fn look_up_off_thread(
    host: String,
    look_up: Arc<LookUp>,
    threads: Arc<Semaphore>,
) -> (String, Answer) {
    let _thread = threads.acquire().await;
    // Not one of Tokio's blocking threads, which the process would wait for when it exits.
    let (reply, found) = oneshot::channel();
    let name = host.clone();
    let thread = std::thread::Builder::new().name("dns".into());
    let found = match thread.spawn(move || reply.send(look_up(&name))) {
        Ok(_) => found.await.unwrap_or_else(|it| Err(io::Error::other(it))),
        Err(error) => Err(error),
    };
    let answer = match found {
        Ok(addresses) if !addresses.is_empty() => Ok(addresses.into()),
        Ok(_) => Err(format!("{host} has no address")),
        Err(error) => Err(format!("cannot resolve {host}: {error}")),
    };
    (host, answer)
}

impl Record {
    /// Returns whether a look-up must begin.
    fn answer_or_begin(&mut self, reply: oneshot::Sender<Answer>) -> bool {
        let was_idle = self.waiting.is_none();
        match &self.known {
            Some((addresses, found)) if !self.is_doubted => {
                _ = reply.send(Ok(addresses.clone()));
                if found.elapsed() < FRESH_FOR {
                    return false;
                }
                self.waiting.get_or_insert_default();
            }
            _ => self.waiting.get_or_insert_default().push(reply),
        }
        was_idle
    }

    fn learn(&mut self, answer: Answer) {
        if let Ok(mut addresses) = answer.clone() {
            // The same addresses keep the order that failures have given them.
            if let Some((old, _)) = self.known.take()
                && old.len() == addresses.len()
                && old.iter().all(|it| addresses.contains(it))
            {
                addresses = old;
            }
            self.known = Some((addresses, Instant::now()));
        }
        self.is_doubted = false;
        let answer = self.known.as_ref().map_or(answer, |(addresses, _)| Ok(addresses.clone()));
        for reply in self.waiting.take().into_iter().flatten() {
            _ = reply.send(answer.clone());
        }
    }

    fn doubt(&mut self, failed: Option<IpAddr>) {
        self.is_doubted = true;
        if let Some((addresses, _)) = &mut self.known {
            Arc::make_mut(addresses).sort_by_key(|address| Some(*address) == failed);
        }
    }

    fn is_worth_keeping(&self) -> bool {
        let is_recent = |(_, found): &(_, Instant)| found.elapsed() < KEPT_FOR;
        self.waiting.is_some() || self.known.as_ref().is_some_and(is_recent)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU8, Ordering};

    use futures_util::future::join_all;

    use super::*;

    fn ip(last: u8) -> IpAddr {
        [127, 0, 0, last].into()
    }

    #[tokio::test]
    async fn many_callers_share_one_look_up() {
        let count = AtomicU8::new(1);
        let resolver = Resolver::start(move |_| Ok(vec![ip(count.fetch_add(1, Ordering::SeqCst))]));
        let mut answers = join_all((0..100).map(|_| resolver.resolve("service"))).await;
        answers.push(resolver.resolve("service").await);
        answers.dedup();
        assert_eq!(answers, [Ok([ip(1)].into())]);
    }

    #[tokio::test]
    async fn a_failure_is_not_remembered_and_does_not_replace_an_answer() {
        let count = AtomicU8::new(0);
        let resolver = Resolver::start(move |_| match count.fetch_add(1, Ordering::SeqCst) {
            1 => Ok(vec![ip(1), ip(2)]),
            3 => Ok(vec![ip(3)]),
            _ => Err(io::Error::other("no server")),
        });
        let failure = resolver.resolve("service").await.unwrap_err();
        assert_eq!(failure, "cannot resolve service: no server");
        for last in [1, 2, 3] {
            assert_eq!(resolver.resolve("service").await.unwrap()[0], ip(last));
            resolver.doubt("service", Some(ip(last)));
        }
    }
}
