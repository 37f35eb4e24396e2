//! Which records someone asks for, and the page that answers.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::SystemTime;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Summary, Time};

/// A record must meet every condition.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    pub function: Option<String>,
    pub route: Option<String>,
    pub status: Option<Statuses>,
    pub since: Option<Time>,
    pub until: Option<Time>,
}

/// One page of a search, from the newest record back.
#[derive(Clone, Debug, PartialEq)]
pub struct Search {
    pub filter: Filter,
    /// The `next` of the page before.
    pub after: Option<u64>,
    pub limit: usize,
    /// Whole records in place of summaries.
    pub full: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Page<T> {
    pub records: Vec<T>,
    /// What to pass as `after`, if there is more.
    pub next: Option<String>,
    /// Exchanges that should have been recorded since the gateway started, and were not.
    pub dropped: u64,
}

/// Such as `404`, `5xx` or `400-403,429`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statuses(Vec<RangeInclusive<u16>>);

impl FromStr for Statuses {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let status = |text: &str, digit| {
            let status = text.trim().replace(['x', 'X'], digit).parse().ok();
            status.filter(|status| (100..1000).contains(status))
        };
        let range = |text: &str| {
            let (low, high) = text.split_once('-').unwrap_or((text, text));
            Some(status(low, "0")?..=status(high, "9")?).filter(|range| !range.is_empty())
        };
        let ranges = text.split(',').map(range).collect::<Option<_>>();
        ranges.map(Self).ok_or_else(|| "write statuses as `404`, `5xx` or `400-403,429`".into())
    }
}

/// A span before `now`, a date, or a time, which is in UTC unless it has an offset.
pub fn parse_time(text: &str, now: Time) -> Result<Time, String> {
    if let Ok(span) = humantime::parse_duration(text) {
        return Ok(now.before(span));
    }
    let spellings = [text.to_owned(), format!("{text}Z"), format!("{text}T00:00Z")];
    let time = spellings.iter().find_map(|it| it.parse::<Timestamp>().ok());
    time.map(|time| SystemTime::from(time).into())
        .ok_or_else(|| "write a time as `15m` (ago), `2027-01-31` or `2027-01-31T09:30:00Z`".into())
}

impl Filter {
    pub fn admits(&self, record: &Summary) -> bool {
        let has_status =
            |statuses: &Statuses| statuses.0.iter().any(|it| it.contains(&record.status));
        // A prefix trigger has two routes, which both go by its name.
        let trigger = record.route.strip_prefix("trigger:").map(|key| key.trim_end_matches("/*"));
        let has_route = |wanted: &String| {
            *wanted == record.route || trigger.is_some_and(|it| is_named(it, wanted))
        };
        self.function.as_ref().is_none_or(|it| is_named(&record.function, it))
            && self.route.as_ref().is_none_or(has_route)
            && self.status.as_ref().is_none_or(has_status)
            && self.since.is_none_or(|since| record.time >= since)
            && self.until.is_none_or(|until| record.time <= until)
    }
}

/// Of Fission's `namespace/name:version`, the namespace and the version may be left out.
fn is_named(full: &str, wanted: &str) -> bool {
    let short = full.split_once('/').map_or(full, |(_, name)| name);
    [full, short].iter().any(|it| *it == wanted || it.split(':').next() == Some(wanted))
}

impl Search {
    pub const MAX_LIMIT: usize = 1000;

    /// Reads the query of `/api/records`.
    pub fn parse(query: &str, now: Time) -> Result<Self, String> {
        let mut search = Self { filter: Filter::default(), after: None, limit: 100, full: false };
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            search
                .set(&name, &value, now)
                .map_err(|fix| format!("bad parameter {name:?}: {fix}"))?;
        }
        Ok(search)
    }

    fn set(&mut self, name: &str, value: &str, now: Time) -> Result<(), String> {
        match name {
            "function" => self.filter.function = Some(value.into()),
            "route" => self.filter.route = Some(value.into()),
            "status" => self.filter.status = Some(value.parse()?),
            "since" => self.filter.since = Some(parse_time(value, now)?),
            "until" => self.filter.until = Some(parse_time(value, now)?),
            "after" => self.after = Some(value.parse().map_err(|_| "give the last page's `next`")?),
            "full" => self.full = value.parse().map_err(|_| "write true or false")?,
            "limit" => {
                let limit = value.parse().ok().filter(|it| (1..=Self::MAX_LIMIT).contains(it));
                self.limit =
                    limit.ok_or(format!("write a number from 1 to {}", Self::MAX_LIMIT))?;
            }
            _ => Err("there are function, route, status, since, until, limit, after and full")?,
        }
        Ok(())
    }
}
