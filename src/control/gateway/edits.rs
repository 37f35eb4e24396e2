//! Applies what the sources want: to the catalog, to the workers, and to each function's provider.

use tracing::{error, info, warn};

use super::Gateway;
use crate::config::Config;
use crate::control::catalog::Edit;
use crate::control::extension::Notice;
use crate::control::files::Reload;
use crate::link::Change;
use crate::model::{Failure, Function, LeaseSettings, Provider, Readiness};
use crate::scaling::Spec;

impl Gateway {
    pub(super) fn reload(&mut self, reload: Reload) {
        let reload = reload.and_then(|it| self.check_exposure(it));
        let was_stale = std::mem::replace(&mut self.reload_counts.stale, reload.is_err());
        match reload {
            Ok(config) => {
                if config.is_spec_folder && !self.catalog.has_router() {
                    warn!("the folder now has Fission manifests; restart to serve their triggers");
                }
                let changes = self.apply_config(config);
                if changes > 0 || was_stale {
                    self.reload_counts.applied += 1;
                    info!(changes, "config reloaded");
                }
            }
            Err(problem) => {
                self.reload_counts.rejected += 1;
                error!("the config is broken, so the running one stays\n{problem}");
            }
        }
    }

    pub(super) fn check_exposure(&self, config: Config) -> Result<Config, String> {
        let leases = config.settings.leases.as_ref();
        if leases.is_some_and(LeaseSettings::is_only_for_loopback)
            && !self.listen.ip().to_canonical().is_loopback()
        {
            return Err(format!(
                "--listen {} is not on loopback, so anyone could create a lease and start a process; {}",
                self.listen,
                LeaseSettings::HOW_TO_EXPOSE
            ));
        }
        Ok(config)
    }

    /// Returns how many things changed.
    pub(super) fn apply_config(&mut self, config: Config) -> usize {
        if config.yuanrong != self.yuanrong {
            warn!("the `yuanrong` section has changed, which takes a restart");
        }
        let edits = self.from_files.replace(config.functions, config.routes);
        let changes = self.apply([Edit::Settings(config.settings)].into_iter().chain(edits));
        if changes > 0 {
            let unrun = config.unrun.iter().filter(|_| !self.has_executor);
            (config.warnings.iter().chain(unrun)).for_each(|it| warn!("{it}"));
        }
        changes
    }

    pub(super) fn apply(&mut self, edits: impl Iterator<Item = Edit>) -> usize {
        let changes: Vec<_> = edits.filter_map(|edit| self.catalog.apply(edit)).collect();
        let count = changes.len();
        for change in changes {
            match change {
                Change::PutFunction(function) => {
                    self.outbox.push(Change::PutFunction(function.clone()));
                    self.provide(&function);
                    self.notify(Notice::PutFunction(function));
                }
                Change::RemoveFunction(name) => {
                    self.local.remove(&name);
                    self.fixed.remove(&name, &mut self.outbox);
                    self.outbox.push(Change::RemoveFunction(name.clone()));
                    self.notify(Notice::RemoveFunction(name));
                }
                Change::Router(router) => {
                    let readiness = router.as_ref().map(|it| it.readiness).unwrap_or_default();
                    self.is_router_loading.set(readiness != Readiness::Ready);
                    self.outbox.push(Change::Router(router));
                }
                other => self.outbox.push(other),
            }
        }
        count
    }

    fn provide(&mut self, function: &Function) {
        let Function { name, concurrency, .. } = function;
        match &function.provider {
            Provider::Process(_) if function.has_seats() => {
                self.local.remove(name);
                self.fixed.remove(name, &mut self.outbox);
                self.outbox.push(Change::FailWaiters(name.clone(), Failure::FunctionRemoved));
            }
            Provider::Process(process) => {
                self.fixed.remove(name, &mut self.outbox);
                let spec = Spec { process: (**process).clone(), concurrency: *concurrency };
                self.local.define(name, spec);
            }
            Provider::Fixed(upstreams) => {
                self.local.remove(name);
                self.fixed.define(name, upstreams, *concurrency, &mut self.outbox);
            }
            Provider::Executor(_) => {
                self.local.remove(name);
                self.fixed.remove(name, &mut self.outbox);
            }
        }
    }
}
