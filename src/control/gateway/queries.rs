//! The answers to what the admin listener asks.

use super::Gateway;
use crate::control::stage::Stage;
use crate::control::view::{FunctionView, LeaseView, Query, Refusal, Status};
use crate::link::Living;
use crate::model::{Function, Provider};

impl Gateway {
    pub(super) fn answer(&mut self, query: Query) {
        // A failed send means that the client has left.
        match query {
            Query::Status(reply) => {
                let functions = self.catalog.functions().map(|it| self.describe(it)).collect();
                let _ = reply.send(Status {
                    functions,
                    reloads: self.reload_counts,
                    leases: self.leases.counts(),
                });
            }
            Query::Routes(reply) => _ = reply.send(self.catalog.routes().cloned().collect()),
            Query::Describe(leases, reply) => {
                let describe = |lease: Living| {
                    let instances = self.leases.seats.instances_of(lease.id, &self.local);
                    LeaseView::new(lease, instances)
                };
                let _ = reply.send(leases.into_iter().map(describe).collect());
            }
            Query::Restart(name, accepted, outcome) => {
                let has_seats = self.catalog.function(&name).is_some_and(|it| it.has_seats());
                let _ = accepted.send(match self.catalog.function(&name).map(|it| &it.provider) {
                    None => Err(Refusal::UnknownFunction),
                    Some(_) if has_seats => Err(Refusal::Leased),
                    Some(Provider::Fixed(_) | Provider::Executor(_)) => Err(Refusal::NotLocal),
                    Some(Provider::Process(_)) if self.stage.get() != Stage::Serving => {
                        Err(Refusal::Draining)
                    }
                    Some(Provider::Process(_)) => {
                        self.local.restart(&name, outcome);
                        Ok(())
                    }
                });
            }
        }
    }

    fn describe(&self, function: &Function) -> FunctionView {
        let name = &function.name;
        FunctionView {
            name: name.clone(),
            kind: match function.provider {
                Provider::Process(_) => "run",
                Provider::Fixed(_) => "upstream",
                Provider::Executor(_) => "executor",
            },
            instances: self
                .local
                .instances(name)
                .chain(self.fixed.instances(name))
                .chain(self.leases.seats.instances_at(name, &self.local))
                .collect(),
            counts: function
                .has_seats()
                .then(|| self.leases.seats.counts(name))
                .or(self.local.counts(name)),
            trouble: self.local.trouble(name),
        }
    }
}
