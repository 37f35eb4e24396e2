//! The `OTEL_*` variables. As OpenTelemetry asks, a bad value gets a warning and its default.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use crate::trace::Sampler;

/// They hold the collector's credentials.
pub const SECRET_VARIABLES: [&str; 2] =
    ["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"];
const GRPC_METHOD: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
const MAX_COUNT: usize = 1_000_000;
const MAX_MILLIS: u64 = 3_600_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Grpc,
    HttpProtobuf,
}

pub struct Settings {
    pub protocol: Protocol,
    /// With the path to post to.
    pub url: Uri,
    pub headers: HeaderMap,
    /// PEM files: whom to trust in place of the system's roots, and who we are.
    pub roots: Option<PathBuf>,
    pub identity: Option<(PathBuf, PathBuf)>,
    pub timeout: Duration,
    pub sampler: Sampler,
    pub resource: BTreeMap<String, String>,
    pub delay: Duration,
    pub queue: usize,
    pub batch: usize,
}

/// What differs between the two programs that this binary can be.
#[derive(Clone, Copy)]
pub struct Defaults {
    service: &'static str,
    protocol: Protocol,
    is_insecure: bool,
}

impl Defaults {
    pub const STANDARD: Self =
        Self { service: "fngate", protocol: Protocol::HttpProtobuf, is_insecure: false };
    pub const FISSION: Self =
        Self { service: "Fission-Router", protocol: Protocol::Grpc, is_insecure: true };
}

struct Variables<'a> {
    lookup: &'a dyn Fn(&str) -> Option<String>,
    warnings: Vec<String>,
}

impl Settings {
    /// `None` if no export is asked for. Also returns warnings, which never show a value.
    pub fn read(
        lookup: &dyn Fn(&str) -> Option<String>,
        defaults: Defaults,
    ) -> (Option<Self>, Vec<String>) {
        let mut variables = Variables { lookup, warnings: Vec::new() };
        (variables.settings(defaults), variables.warnings)
    }
}

impl Variables<'_> {
    fn settings(&mut self, defaults: Defaults) -> Option<Settings> {
        if self.flag("OTEL_SDK_DISABLED") == Some(true) {
            return None;
        }
        self.warn_of_other_signals();
        let is_asked = self.parse("OTEL_TRACES_EXPORTER", "otlp or none", |it| {
            let has = |name| it.split(',').any(|it| it.trim() == name);
            (has("otlp") || has("none")).then(|| has("otlp"))
        });
        if !is_asked.unwrap_or(self.get(&self.name("ENDPOINT")).is_some()) {
            return None;
        }
        let protocol = self.parse(&self.name("PROTOCOL"), "grpc or http/protobuf", |it| {
            let known = [("grpc", Protocol::Grpc), ("http/protobuf", Protocol::HttpProtobuf)];
            known.into_iter().find(|known| known.0 == it)
        });
        let protocol = protocol.map_or(defaults.protocol, |it| it.1);
        self.parse(&self.name("COMPRESSION"), "none", |it| (it == "none").then_some(()));
        let path = |suffix| self.get(&self.name(suffix)).map(PathBuf::from);
        let roots = path("CERTIFICATE");
        let identity = path("CLIENT_CERTIFICATE").zip(path("CLIENT_KEY"));
        let queue = self.count("OTEL_BSP_MAX_QUEUE_SIZE").unwrap_or(16_384);
        let batch = self.count("OTEL_BSP_MAX_EXPORT_BATCH_SIZE").unwrap_or(512);
        Some(Settings {
            protocol,
            url: self.url(protocol, defaults)?,
            headers: self.headers(),
            roots,
            identity,
            timeout: self.millis(&self.name("TIMEOUT"), 10_000),
            sampler: self.sampler(),
            resource: self.resource(defaults.service),
            delay: self.millis("OTEL_BSP_SCHEDULE_DELAY", 5000),
            queue,
            batch: batch.min(queue),
        })
    }

    fn warn_of_other_signals(&mut self) {
        let has = |name, word| (self.get(name)).is_some_and(|it| it.to_lowercase().contains(word));
        if has("OTEL_METRICS_EXPORTER", "otlp") || has("OTEL_LOGS_ENABLED", "true") {
            let warning =
                "only traces are exported by OTLP; scrape /metrics, and collect standard error";
            self.warnings.push(warning.into());
        }
    }

    fn url(&mut self, protocol: Protocol, defaults: Defaults) -> Option<Uri> {
        let name = self.name("ENDPOINT");
        let mut url = self.get(&name).unwrap_or_else(|| match protocol {
            Protocol::Grpc => "http://localhost:4317".into(),
            Protocol::HttpProtobuf => "http://localhost:4318/".into(),
        });
        if !url.contains("://") {
            let is_insecure = self.flag(&self.name("INSECURE"));
            let is_insecure = is_insecure.unwrap_or(defaults.is_insecure);
            url.insert_str(0, if is_insecure { "http://" } else { "https://" });
        }
        let url = url.parse().ok().and_then(|url: Uri| {
            let path = match protocol {
                Protocol::Grpc => GRPC_METHOD.to_owned(),
                Protocol::HttpProtobuf if name.contains("TRACES") => {
                    url.path_and_query()?.to_string()
                }
                Protocol::HttpProtobuf => format!("{}/v1/traces", url.path().trim_end_matches('/')),
            };
            let scheme = url.scheme_str().filter(|it| ["http", "https"].contains(it))?;
            format!("{scheme}://{}{path}", url.authority()?).parse().ok()
        });
        if url.is_none() {
            let warning = format!("{name} is no http or https URL, so no spans are exported");
            self.warnings.push(warning);
        }
        url
    }

    fn headers(&mut self) -> HeaderMap {
        let name = self.name("HEADERS");
        let pairs = self.pairs(&name).into_iter().map(|(name, value)| {
            let mut value = HeaderValue::try_from(value).ok()?;
            value.set_sensitive(true);
            Some((HeaderName::try_from(name).ok()?, value))
        });
        pairs.collect::<Option<_>>().unwrap_or_else(|| {
            self.ignore(&name, "names and values that are fit for a header");
            HeaderMap::new()
        })
    }

    fn sampler(&mut self) -> Sampler {
        let expected = "always_on, always_off or traceidratio, with or without parentbased_";
        let named = self.parse("OTEL_TRACES_SAMPLER", expected, |name| {
            let root = name.strip_prefix("parentbased_");
            let ratio = match root.unwrap_or(name) {
                "always_on" => Some(1.0),
                "always_off" => Some(0.0),
                "traceidratio" => None,
                _ => return None,
            };
            Some((root.is_some(), ratio))
        });
        let (follows_parent, ratio) = named.unwrap_or((true, Some(1.0)));
        let ratio = ratio.or_else(|| {
            self.parse("OTEL_TRACES_SAMPLER_ARG", "a number from 0 to 1", |it| {
                it.parse().ok().filter(|it| (0.0..=1.0).contains(it))
            })
        });
        Sampler::new(ratio.unwrap_or(1.0), follows_parent)
    }

    fn resource(&mut self, service: &str) -> BTreeMap<String, String> {
        let own = [("service.name", service), ("service.version", env!("CARGO_PKG_VERSION"))];
        let mut resource = BTreeMap::from(own.map(|(key, it)| (key.to_owned(), it.to_owned())));
        resource.extend(self.pairs("OTEL_RESOURCE_ATTRIBUTES"));
        let named = self.get("OTEL_SERVICE_NAME");
        resource.extend(named.map(|name| ("service.name".to_owned(), name)));
        resource
    }

    /// The exporter's variable for traces if that is set, or else the one for all signals.
    fn name(&self, suffix: &str) -> String {
        Some(format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}"))
            .filter(|name| self.get(name).is_some())
            .unwrap_or_else(|| format!("OTEL_EXPORTER_OTLP_{suffix}"))
    }

    /// An empty variable counts as unset.
    fn get(&self, name: &str) -> Option<String> {
        let value = (self.lookup)(name)?;
        Some(value.trim().to_owned()).filter(|it| !it.is_empty())
    }

    /// `read` gets the value in lower case.
    fn parse<T>(&mut self, name: &str, expected: &str, read: fn(&str) -> Option<T>) -> Option<T> {
        let value = read(&self.get(name)?.to_lowercase());
        if value.is_none() {
            self.ignore(name, expected);
        }
        value
    }

    fn ignore(&mut self, name: &str, expected: &str) {
        let warning = format!("{name} is ignored; expected {expected}");
        self.warnings.push(warning);
    }

    fn flag(&mut self, name: &str) -> Option<bool> {
        self.parse(name, "true or false", |it| match it {
            "true" | "t" | "1" => Some(true),
            "false" | "f" | "0" => Some(false),
            _ => None,
        })
    }

    fn count(&mut self, name: &str) -> Option<usize> {
        self.parse(name, &format!("a number from 1 to {MAX_COUNT}"), |it| {
            it.parse().ok().filter(|it| (1..=MAX_COUNT).contains(it))
        })
    }

    fn millis(&mut self, name: &str, default: u64) -> Duration {
        let millis = self.parse(name, &format!("1 to {MAX_MILLIS} milliseconds"), |it| {
            it.parse().ok().filter(|it| (1..=MAX_MILLIS).contains(it))
        });
        Duration::from_millis(millis.unwrap_or(default))
    }

    fn pairs(&mut self, name: &str) -> Vec<(String, String)> {
        let text = self.get(name).unwrap_or_default();
        let pairs = text.split(',').filter(|pair| !pair.trim().is_empty());
        let pairs = pairs.map(|pair| {
            let (key, value) = pair.split_once('=')?;
            let value = percent_decode_str(value.trim()).decode_utf8().ok()?;
            Some((key.trim().to_owned(), value.into_owned())).filter(|it| !it.0.is_empty())
        });
        pairs.collect::<Option<_>>().unwrap_or_else(|| {
            self.ignore(name, "key=value,key=value");
            Vec::new()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `variables` is `NAME=value;…`, with `OTEL_` left out and `~` for `EXPORTER_OTLP_`.
    fn read(variables: &str, defaults: Defaults) -> (Option<Settings>, Vec<String>) {
        let variables = variables.replace('~', "EXPORTER_OTLP_");
        let lookup = |name: &str| {
            let mut pairs = variables.split(';').filter_map(|it| it.split_once('='));
            let pair = pairs.find(|pair| name.strip_prefix("OTEL_") == Some(pair.0));
            pair.map(|pair| pair.1.to_owned())
        };
        Settings::read(&lookup, defaults)
    }

    #[test]
    fn the_variables_choose_the_url() {
        let grpc = |base| Some(format!("{base}{GRPC_METHOD}"));
        let (standard, fission) = (Defaults::STANDARD, Defaults::FISSION);
        let http = |url: &str| Some(url.to_owned());
        for (variables, defaults, expected) in [
            ("", standard, None),
            ("~ENDPOINT= ;~INSECURE=true", fission, None),
            ("~ENDPOINT=http://c;SDK_DISABLED=TRUE", standard, None),
            ("~ENDPOINT=http://c;TRACES_EXPORTER=none", standard, None),
            ("TRACES_EXPORTER=otlp", standard, http("http://localhost:4318/v1/traces")),
            ("~ENDPOINT=http://c/base/", standard, http("http://c/base/v1/traces")),
            ("~ENDPOINT=http://c;~TRACES_ENDPOINT=https://t", standard, http("https://t/")),
            ("~ENDPOINT=c:4317;~PROTOCOL=GRPC", standard, grpc("https://c:4317")),
            ("~ENDPOINT=c:4317", fission, grpc("http://c:4317")),
            ("~ENDPOINT=c:4317;~INSECURE=false", fission, grpc("https://c:4317")),
        ] {
            let (settings, warnings) = read(variables, defaults);
            assert_eq!(settings.map(|it| it.url.to_string()), expected, "{variables}");
            assert_eq!(warnings, [""; 0], "{variables}");
        }
    }

    #[test]
    fn a_bad_value_is_named_but_not_shown() {
        for (bad, is_on) in [
            ("~TRACES_ENDPOINT=ftp://secret", false),
            ("~HEADERS=secret", true),
            ("~HEADERS=key=secret%0A", true),
            ("~PROTOCOL=secret", true),
            ("BSP_MAX_QUEUE_SIZE=0", true),
            ("TRACES_SAMPLER_ARG=NaN;TRACES_SAMPLER=traceidratio", true),
        ] {
            let (settings, warnings) =
                read(&format!("~ENDPOINT=http://c;{bad}"), Defaults::STANDARD);
            let name = bad.split('=').next().unwrap().trim_start_matches('~');
            assert_eq!((settings.is_some(), warnings.len()), (is_on, 1), "{bad}");
            assert!(warnings[0].contains(name) && !warnings[0].contains("secret"));
        }
    }
}
