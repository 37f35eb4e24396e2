//! `/api/leases`: a page of the living leases, and the end of one.

use http::StatusCode;
use serde_json::json;
use tokio::sync::oneshot;

use super::Admin;
use super::reply::{Problem, Reply, json_reply};
use super::window::Parameters;
use crate::control::stage::Stage;
use crate::control::view::{LeasePage, Query};
use crate::link::{LeaseOrder, Order};
use crate::model::{Failure, LeaseId};

const DEFAULT_PAGE: usize = 100;
pub const MAX_PAGE: usize = 10_000;

impl Admin {
    pub(super) async fn leases(&self, query: Parameters<'_>) -> Result<Reply, Problem> {
        let (after, limit) = read_query(query)?;
        self.check_restored()?;
        // One more than is shown tells whether there is another page.
        let list = |reply| Order::Lease(LeaseOrder::List { after, limit: limit + 1, reply });
        let mut living: Vec<_> = self.workers.ask(list).await.into_iter().flatten().collect();
        living.sort_by_key(|lease| lease.id);
        let next = (living.len() > limit).then(|| living[limit - 1].id.to_string());
        living.truncate(limit);
        let leases = self.ask(|reply| Query::Describe(living, reply)).await?;
        json_reply(LeasePage { leases, next }).await
    }

    pub(super) async fn end_lease(&self, id: LeaseId) -> Result<Reply, Problem> {
        self.check_restored()?;
        let (sender, outcome) = oneshot::channel();
        let owner = self.workers.owner_of(id);
        owner.send(Order::Lease(LeaseOrder::Delete(id, sender)));
        match outcome.await.map_err(|_| Problem::not_serving())? {
            Ok(_) => json_reply(json!({"ended": id.to_string()})).await,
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

fn read_query(query: Parameters) -> Result<(Option<LeaseId>, usize), Problem> {
    let after = query.read("after", "a lease's id", |id| LeaseId::parse(id.as_bytes()))?;
    let limit = query.read("limit", &format!("from 1 to {MAX_PAGE}"), |count| {
        count.parse().ok().filter(|it| (1..=MAX_PAGE).contains(it))
    })?;
    Ok((after, limit.unwrap_or(DEFAULT_PAGE)))
}
