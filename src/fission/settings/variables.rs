//! Reads variables in Go's notations. An empty variable counts as unset, as charts render them so.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;

use super::Tenancy;
use crate::fission::objects::ParentRef;
use crate::model::Secret;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingError {
    #[error("{name} is {value:?}, but must be {expected}")]
    Invalid { name: String, value: String, expected: &'static str },
    #[error("{0} is set but blank: give it a value, or unset it to turn signing off")]
    BlankSecret(&'static str),
    #[error(
        "ASYNC_INVOCATION_ENABLED is true, but fngate does not support async invocation: \
         set asyncInvocation.enabled=false in the chart, or keep Fission's own router"
    )]
    Async,
}

/// A kind of value: what it looks like, and how it is read.
pub struct Notation<T>(&'static str, fn(&str) -> Option<T>);

pub const BOOLEAN: Notation<bool> = Notation("true or false", |text| match text {
    "1" | "t" | "T" | "TRUE" | "true" | "True" => Some(true),
    "0" | "f" | "F" | "FALSE" | "false" | "False" => Some(false),
    _ => None,
});

pub const SWITCH: Notation<bool> = Notation("on or off", |text| match text {
    "on" => Some(true),
    "off" => Some(false),
    _ => None,
});

pub const COUNT: Notation<u32> =
    Notation("a whole number above 0", |text| text.parse().ok().filter(|&count| count > 0));

pub const RATE: Notation<u32> = Notation("a number above 0", |text| {
    let rate = text.parse::<f64>().ok().filter(|&rate| rate > 0.0)?;
    Some(rate.ceil() as u32)
});

pub const POSITIVE_TIME: Notation<Duration> =
    Notation("a time above 0, such as 50ms or 1m30s", |text| {
        go_duration(text).filter(|time| !time.is_zero())
    });

/// As in Go's dialer, a negative time means off, and zero means 15 s.
pub const TIME_OR_OFF: Notation<Option<Duration>> =
    Notation("a time such as 30s", |text| match text.strip_prefix('-') {
        Some(size) => go_duration(size).map(|_| None),
        None => match go_duration(text)? {
            Duration::ZERO => Some(Some(Duration::from_secs(15))),
            time => Some(Some(time)),
        },
    });

pub const TENANCY: Notation<Tenancy> =
    Notation("static, dynamic or cluster", |text| match text.to_ascii_lowercase().as_str() {
        "static" => Some(Tenancy::Static),
        "dynamic" => Some(Tenancy::Dynamic),
        "cluster" => Some(Tenancy::Cluster),
        _ => None,
    });

pub const PARENT: Notation<ParentRef> = Notation("`name` or `namespace/name`", |text| {
    let (namespace, name) = match text.split_once('/') {
        Some(("", _)) => return None,
        Some(both) => both,
        None => ("", text),
    };
    (!name.is_empty() && !name.contains('/')).then(|| ParentRef {
        name: name.into(),
        namespace: namespace.into(),
        ..ParentRef::default()
    })
});

pub const NETWORKS: Notation<Vec<IpNet>> =
    Notation("addresses or ranges with commas between them, such as 10.0.0.0/8,::1", |text| {
        let network =
            |item: &str| item.parse().ok().or_else(|| item.parse::<IpAddr>().ok().map(IpNet::from));
        text.split(',').map(str::trim).map(network).collect()
    });

/// `None` unless `text` is a duration in Go's syntax, and not negative.
pub fn go_duration(text: &str) -> Option<Duration> {
    let parsed: kube::core::Duration = text.parse().ok()?;
    let time = Duration::from(parsed);
    let has_number = text.bytes().any(|byte| byte.is_ascii_digit());
    let fits_go = time.as_nanos() <= i64::MAX as u128;
    (has_number && fits_go && (time.is_zero() || !parsed.is_negative())).then_some(time)
}

pub struct Variables<'a> {
    lookup: &'a dyn Fn(&str) -> Option<Vec<u8>>,
    pub warnings: Vec<String>,
}

impl<'a> Variables<'a> {
    pub fn new(lookup: &'a dyn Fn(&str) -> Option<Vec<u8>>) -> Self {
        Self { lookup, warnings: Vec::new() }
    }

    pub fn text(&self, name: &str) -> Option<String> {
        let bytes = (self.lookup)(name).filter(|bytes| !bytes.is_empty())?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// `name` if it is set, else its spelling before Fission 1.4.
    pub fn spelling(&self, name: &str) -> String {
        match self.text(name) {
            Some(_) => name.to_owned(),
            None => name.replacen("ROUTER_", "ROUTER_ROUND_TRIP_", 1),
        }
    }

    pub fn secret(&self, name: &'static str) -> Result<Option<Secret>, SettingError> {
        match (self.lookup)(name) {
            Some(bytes) if bytes.trim_ascii().is_empty() => Err(SettingError::BlankSecret(name)),
            bytes => Ok(bytes.map(Secret::new)),
        }
    }

    /// For variables whose bad value stops the start.
    pub fn strict<T>(&self, name: &str, notation: Notation<T>) -> Result<Option<T>, SettingError> {
        let Notation(expected, parse) = notation;
        let read = |value: String| {
            parse(value.trim()).ok_or_else(|| SettingError::Invalid {
                name: name.to_owned(),
                value,
                expected,
            })
        };
        self.text(name).map(read).transpose()
    }

    /// For variables whose bad value gives the default.
    pub fn lenient<T>(&mut self, name: &str, notation: Notation<T>, default: T) -> T {
        let read = self.strict(name, notation).unwrap_or_else(|error| {
            self.warnings.push(format!("{error}; using the default"));
            None
        });
        read.unwrap_or(default)
    }
}
