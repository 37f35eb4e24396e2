//! What the router thinks of a trigger, and how that is written into the trigger's status.

use std::sync::Arc;

use serde_json::{Value, json};

use super::objects::{Flaw, Key, TriggerStatus};

/// These two are written together, and say the same.
const ADMISSION_TYPES: [&str; 2] = ["RouteAdmitted", "Ready"];
/// Present only while the trigger's Ingress or HTTPRoute cannot be made.
const EXPOSURE_TYPE: &str = "RouteExposed";
/// The CRD takes 32 KiB.
const MAX_MESSAGE_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Admitted,
    /// This older trigger takes some or all of its requests.
    Shadowed(Key),
    /// It has no route.
    Refused(Reason, Arc<Flaw>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    RouteAdmitted,
    RouteConflict,
    FunctionNotFound,
    InvalidCorsConfig,
    InvalidIngressConfig,
    InvalidRouteTemplate,
    /// A field has the wrong type, which only a lax CRD lets through.
    InvalidSpec,
}

impl Reason {
    const ALL: [Self; 7] = [
        Self::RouteAdmitted,
        Self::RouteConflict,
        Self::FunctionNotFound,
        Self::InvalidCorsConfig,
        Self::InvalidIngressConfig,
        Self::InvalidRouteTemplate,
        Self::InvalidSpec,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::RouteAdmitted => "RouteAdmitted",
            Self::RouteConflict => "RouteConflict",
            Self::FunctionNotFound => "FunctionNotFound",
            Self::InvalidCorsConfig => "InvalidCorsConfig",
            Self::InvalidIngressConfig => "InvalidIngressConfig",
            Self::InvalidRouteTemplate => "InvalidRouteTemplate",
            Self::InvalidSpec => "InvalidSpec",
        }
    }

    fn status(self) -> &'static str {
        match self {
            Self::RouteAdmitted => "True",
            _ => "False",
        }
    }
}

impl Verdict {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Admitted => Reason::RouteAdmitted,
            Self::Shadowed(_) => Reason::RouteConflict,
            Self::Refused(reason, _) => *reason,
        }
    }

    pub fn message(&self) -> String {
        match self {
            Self::Admitted => "the route is serving".into(),
            Self::Shadowed(winner) => {
                format!("the trigger {winner} has the same route and comes first")
            }
            Self::Refused(_, flaw) => flaw.to_string(),
        }
    }
}

/// What a trigger's status says about its current generation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reported {
    reason: Option<Reason>,
    pub has_exposure_failure: bool,
}

impl Reported {
    pub fn read(status: &TriggerStatus, generation: i64) -> Self {
        let find = |name| status.conditions.iter().find(|it| it.r#type == name);
        let says = |reason: &Reason| {
            ADMISSION_TYPES.map(find).iter().all(|found| {
                found.is_some_and(|it| {
                    (&*it.reason, &*it.status) == (reason.name(), reason.status())
                        && it.observed_generation == generation
                })
            })
        };
        Self {
            reason: Reason::ALL.into_iter().find(says),
            has_exposure_failure: find(EXPOSURE_TYPE).is_some(),
        }
    }
}

/// A verdict on one generation of one trigger.
#[derive(Clone, Copy)]
pub struct Standing<'a> {
    pub uid: &'a str,
    pub generation: i64,
    pub verdict: &'a Verdict,
    pub reported: Reported,
}

impl Standing<'_> {
    pub fn is_reported(&self) -> bool {
        self.reported.reason == Some(self.verdict.reason())
    }

    /// Brings the conditions in `trigger` up to date, and tells whether it needs writing. It leaves
    /// other conditions alone, and so a trigger that has changed since the verdict.
    pub fn write(&self, trigger: &mut Value, exposure_failure: Option<&str>, now: &str) -> bool {
        let metadata = &trigger["metadata"];
        let generation = metadata["generation"].as_i64().unwrap_or(0);
        if metadata["uid"] != self.uid || generation != self.generation {
            return false;
        }
        let before = trigger["status"]["conditions"].as_array().cloned();
        let before = before.unwrap_or_default();
        let mut conditions = before.clone();
        let mut set = |kind: &str, status: &str, reason: &str, message: &str| {
            let condition = json!({
                "type": kind,
                "status": status,
                "reason": reason,
                "message": message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)],
                "observedGeneration": generation,
                "lastTransitionTime": now,
            });
            merge(&mut conditions, condition);
        };
        let (reason, message) = (self.verdict.reason(), self.verdict.message());
        for kind in ADMISSION_TYPES {
            set(kind, reason.status(), reason.name(), &message);
        }
        match exposure_failure {
            Some(message) => set(EXPOSURE_TYPE, "False", "ExposureFailed", message),
            None => conditions.retain(|it| it["type"] != EXPOSURE_TYPE),
        }
        let is_changed = conditions != before;
        if !trigger["status"].is_object() {
            trigger["status"] = json!({});
        }
        trigger["status"]["conditions"] = conditions.into();
        is_changed
    }
}

/// A message alone is no change, so that replicas which word it differently do not fight.
fn merge(conditions: &mut Vec<Value>, mut condition: Value) {
    let Some(known) = conditions.iter_mut().find(|it| it["type"] == condition["type"]) else {
        return conditions.push(condition);
    };
    if known["status"] == condition["status"] && known["lastTransitionTime"].is_string() {
        condition["lastTransitionTime"] = known["lastTransitionTime"].clone();
    }
    let fields = ["status", "reason", "observedGeneration"];
    if fields.iter().any(|field| known[field] != condition[field]) {
        *known = condition;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn standing(verdict: &Verdict, generation: i64) -> Standing<'_> {
        Standing { uid: "u", generation, verdict, reported: Reported::default() }
    }

    #[test]
    fn a_status_is_written_once_and_keeps_what_others_wrote() {
        let foreign = json!({"type": "Audited", "status": "True"});
        let mut trigger = json!({
            "metadata": {"uid": "u", "generation": 1},
            "status": {"conditions": [foreign]},
        });
        assert!(!standing(&Verdict::Admitted, 2).write(&mut trigger, None, "t0"));
        assert!(standing(&Verdict::Admitted, 1).write(&mut trigger, None, "t1"));
        assert!(!standing(&Verdict::Admitted, 1).write(&mut trigger, None, "t2"));
        assert_eq!(trigger["status"]["conditions"][0], foreign);

        trigger["metadata"]["generation"] = 2.into();
        assert!(standing(&Verdict::Admitted, 2).write(&mut trigger, Some("taken"), "t3"));
        let conditions = &trigger["status"]["conditions"];
        assert_eq!(conditions[1]["lastTransitionTime"], "t1");
        assert_eq!(conditions[3]["message"], "taken");

        assert!(standing(&Verdict::Admitted, 2).write(&mut trigger, None, "t4"));
        let status = serde_json::from_value(trigger["status"].clone()).unwrap();
        let expected =
            Reported { reason: Some(Reason::RouteAdmitted), has_exposure_failure: false };
        assert_eq!(Reported::read(&status, 2), expected);
        assert_eq!(Reported::read(&status, 3).reason, None);
    }
}
