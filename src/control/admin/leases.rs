//! `/api/leases`: a page of the living leases, and the end of one.

use http::StatusCode;
use serde_json::json;
use tokio::sync::oneshot;

use super::{Admin, Problem, Reply, reply};
use crate::control::gateway::Stage;
use crate::control::leases::LeasePage;
use crate::control::off_thread;
use crate::control::view::Query;
use crate::link::{LeaseOrder, Order};
use crate::model::{Failure, LeaseId};

const DEFAULT_PAGE: usize = 100;
pub const MAX_PAGE: usize = 10_000;

impl Admin {
    pub(super) async fn leases(&self, query: &str) -> Result<Reply, Problem> {
        let (after, limit) = parse_query(query).ok_or_else(|| {
            let usage =
                format!("the query may hold `limit` (1 to {MAX_PAGE}) and `after` (a lease's id)");
            Problem::new(StatusCode::BAD_REQUEST, usage)
        })?;
        self.check_restored()?;
        // One more than is shown tells whether there is another page.
        let list = |reply| Order::Lease(LeaseOrder::List { after, limit: limit + 1, reply });
        let mut living: Vec<_> = self.workers.ask(list).await.into_iter().flatten().collect();
        living.sort_by_key(|lease| lease.id);
        let next = (living.len() > limit).then(|| living[limit - 1].id.to_string());
        living.truncate(limit);
        let leases = self.ask(|reply| Query::Describe(living, reply)).await?;
        let page = off_thread(|| serde_json::to_string(&LeasePage { leases, next })).await;
        Ok(reply("application/json", page.map_err(Problem::internal)? + "\n"))
    }

    pub(super) async fn end_lease(&self, id: LeaseId) -> Result<Reply, Problem> {
        self.check_restored()?;
        let (sender, outcome) = oneshot::channel();
        let owner = self.workers.owner_of(id);
        owner.send(Order::Lease(LeaseOrder::Delete(id, sender)));
        match outcome.await.map_err(|_| Problem::not_serving())? {
            Ok(_) => Ok(reply("application/json", json!({"ended": id.to_string()}).to_string())),
            Err(Failure::LeaseEnded) => {
                Err(Problem::new(StatusCode::NOT_FOUND, format!("there is no lease {id}")))
            }
            Err(Failure::OwnerUnavailable) => Err(Problem::new(
                StatusCode::NOT_FOUND,
                format!("lease {id} would be another replica's; ask the one that lists it"),
            )),
            Err(Failure::StoreDown) => Err(Problem::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "the lease store is failing, and the lease may still live; try again once it works",
            )),
            Err(_) => Err(Problem::not_serving()),
        }
    }

    fn check_restored(&self) -> Result<(), Problem> {
        match self.stage.get() {
            Stage::Loading | Stage::Left => Err(Problem::not_serving()),
            _ => Ok(()),
        }
    }
}

fn parse_query(query: &str) -> Option<(Option<LeaseId>, usize)> {
    let (mut after, mut limit) = (None, DEFAULT_PAGE);
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=')? {
            ("after", id) => after = Some(LeaseId::parse(id.as_bytes())?),
            ("limit", count) => {
                limit = count.parse().ok().filter(|it| (1..=MAX_PAGE).contains(it))?
            }
            _ => return None,
        }
    }
    Some((after, limit))
}
