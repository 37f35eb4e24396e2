//! The VPC manager's decisions about one Pat: which pods are idle, and when it is deleted.

use std::time::Duration;

use super::{Edit, Pat, Usage};
use crate::model::Tick;
use crate::yuanrong::PatSettings;

const RETRY_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default)]
pub struct Upkeep {
    left_alone_until: Tick,
    empty_since: Option<Tick>,
}

impl Upkeep {
    /// Its pods may have been handed out, to an instance that etcd does not show yet.
    pub fn wanted(&mut self, settings: PatSettings, now: Tick) {
        self.left_alone_until = now + settings.grace;
        self.empty_since = self.empty_since.map(|_| now);
    }

    /// Call it with every version.
    pub fn saw(&mut self, pat: Option<&Pat>, now: Tick) {
        let is_empty = |pat: &Pat| pat.spec.require_count == 0 && pat.status.pat_pods.is_empty();
        self.empty_since = pat.is_some_and(is_empty).then(|| self.empty_since.unwrap_or(now));
    }

    pub fn failed(&mut self, now: Tick) {
        self.left_alone_until = self.left_alone_until.max(now + RETRY_PAUSE);
    }

    pub fn step(&self, pat: &Pat, usage: &Usage, settings: PatSettings, now: Tick) -> Option<Edit> {
        if now < self.left_alone_until || pat.metadata.deletion_timestamp.is_some() {
            return None;
        }
        if let Some(since) = self.empty_since {
            let is_due = now >= since + settings.delete_after;
            return is_due.then(|| Edit::Delete(pat.version().to_owned()));
        }
        let pods = &pat.status.pat_pods;
        if pods.is_empty() || (pat.active_pods().count() as i64) < pat.spec.require_count {
            return None;
        }
        let idle = pods.iter().filter(|pod| !usage.has(pat, pod));
        let mut idle: Vec<_> = idle.map(|pod| pod.pat_pod_name.as_str()).collect();
        idle.sort_unstable();
        let (in_use, idle) = (pods.len() - idle.len(), idle.join(","));
        (idle != pat.idle_pods()).then(|| pat.resize(in_use as i64, &idle))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SETTINGS: PatSettings =
        PatSettings { grace: Duration::from_secs(60), delete_after: Duration::from_secs(600) };

    fn at(seconds: u64) -> Tick {
        Tick::ZERO + Duration::from_secs(seconds)
    }

    fn pat(require_count: i64, statuses: &[&str]) -> Pat {
        let pods = statuses.iter().enumerate();
        let pods = pods.map(|(n, it)| json!({"pat_pod_name": format!("p{n}"), "status": it}));
        let pat = json!({
            "metadata": {"namespace": "n", "resourceVersion": "7"},
            "spec": {"require_count": require_count},
            "status": {"pat_pods": pods.collect::<Vec<_>>()},
        });
        serde_json::from_value(pat).unwrap()
    }

    fn step(upkeep: &Upkeep, pat: &Pat, now: Tick) -> Option<Edit> {
        upkeep.step(pat, &Usage::default(), SETTINGS, now)
    }

    #[test]
    fn pods_are_idle_only_after_the_grace_and_once_enough_are_active() {
        let (mut upkeep, full) = (Upkeep::default(), pat(1, &["Active", "Failed"]));
        upkeep.wanted(SETTINGS, at(0));
        assert_eq!(step(&upkeep, &full, at(59)), None);
        assert_eq!(step(&upkeep, &pat(2, &["Active", "Failed"]), at(60)), None);
        assert_eq!(step(&upkeep, &full, at(60)), Some(full.resize(0, "p0,p1")));
    }

    #[test]
    fn reuse_starts_the_wait_for_deletion_again() {
        let (mut upkeep, empty) = (Upkeep::default(), pat(0, &[]));
        upkeep.saw(Some(&empty), at(0));
        upkeep.saw(Some(&pat(2, &[])), at(100));
        upkeep.saw(Some(&empty), at(200));
        upkeep.saw(Some(&empty), at(300));
        assert_eq!(step(&upkeep, &empty, at(799)), None);
        let deletion = Edit::Delete("7".into());
        assert_eq!(step(&upkeep, &empty, at(800)), Some(deletion));
    }
}
