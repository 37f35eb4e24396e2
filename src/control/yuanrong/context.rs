//! What stays the same whoever owns the leases.

use tracing::error;

use super::tallies::Tallies;
use crate::control::caller::Caller;
use crate::control::etcd::Etcd;
use crate::control::{kubernetes, off_thread};
use crate::yuanrong::Settings;

pub struct Context {
    pub settings: Settings,
    pub etcd: Etcd,
    pub frontend: Caller,
    /// One client for watches and one for edits, or why there are none.
    pub cluster: Result<(kube::Client, kube::Client), String>,
    pub tallies: Tallies,
}

impl Context {
    pub async fn new(settings: Settings) -> Self {
        let cluster = match settings.pat {
            None => Err("enableVPCManage is off".to_owned()),
            Some(_) => kubernetes::clients(None).await.map_err(|cause| {
                error!("leases work, but PAT does not; set KUBECONFIG: {cause}");
                format!("no Kubernetes cluster was found: {cause}")
            }),
        };
        Self {
            etcd: Etcd::new(settings.etcd.clone()),
            frontend: off_thread(Caller::with_system_roots).await,
            cluster,
            tallies: Tallies::default(),
            settings,
        }
    }
}
