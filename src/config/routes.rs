//! The `routes` section.

use foldhash::{HashMap, HashSet};
use schemars::{Schema, json_schema};

use super::auth::{self, AuthKeys};
use super::cors::{self, CorsKeys};
use super::problem::{Problem, Problems, Span, quoted, suggest};
use super::record::RecordValue;
use super::scalars::Count;
use super::section::{Field, Named, Value, section};
use super::sources::Sources;
use super::yaml::{Content, Entry};
use crate::model::{FunctionName, Methods, Pattern, Route, RouteKey, RouteRecording, Target};
use crate::routing::parse_native;

type Weight = Count<0, 1_000_000>;

section! {
    struct RouteKeys {
        /// A function's name, or names with weights that share the requests.
        "to" => to: Targets,
        /// Cuts what precedes the route's final `/*` from the path. Default: false.
        "strip" => strip: bool,
        /// Answers 200 while the function sleeps, and never counts as activity. Default: false.
        "probe" => probe: bool,
        /// Who may call the route. A refused request never starts an instance.
        "auth" => auth: AuthKeys,
        /// Which other origins' web pages may call the route.
        "cors" => cors: CorsKeys,
        /// Keeps each request and reply, for `fngate records` and `replay`. Default: the function's.
        "record" => record: RecordValue,
    }
}

/// A route's keys, or the name that is short for `to: name`.
pub(super) struct RouteValue(RouteKeys);

impl Value for RouteValue {
    fn read(entry: &Entry, problems: &mut Problems) -> Option<Self> {
        if let Content::Map(_) = entry.value.content {
            return RouteKeys::read(entry, problems).map(Self);
        }
        let to = Field { span: Some(entry.key_span), value: Targets::read(entry, problems) };
        Some(Self(RouteKeys { to, ..RouteKeys::default() }))
    }

    fn schema() -> Schema {
        let mut keys = RouteKeys::schema();
        keys.insert("required".into(), ["to"].into());
        json_schema!({"anyOf": [{"type": "string", "description": "A function's name."}, keys]})
    }
}

struct Targets(Named<Weight>);

impl Value for Targets {
    fn read(entry: &Entry, problems: &mut Problems) -> Option<Self> {
        match &entry.value.content {
            Content::Scalar(name) => {
                Some(Self(Named(vec![(name.clone(), entry.value.span, Some(Count(1)))])))
            }
            Content::Map(_) => Named::read(entry, problems).map(Self),
            Content::Null(_) | Content::List(_) => {
                let fix = "write a name, or share requests with `to: {old: 90, new: 10}`";
                problems.add(entry.wrong_shape("a function", fix));
                None
            }
        }
    }

    fn schema() -> Schema {
        json_schema!({
            "type": ["string", "object"],
            "minProperties": 1,
            "additionalProperties": Weight::schema(),
        })
    }
}

/// `functions` holds every name that was written, so that a broken function is not also unknown.
pub(super) fn lower(
    named: Named<RouteValue>,
    functions: &HashSet<FunctionName>,
    sources: &mut Sources,
    problems: &mut Problems,
) -> Vec<Route> {
    let mut routes = Vec::with_capacity(named.0.len());
    let mut spans = Vec::with_capacity(named.0.len());
    for (key, span, value) in named.0 {
        let pattern = problems.check(parse_native(&key).map_err(|error| {
            Problem::new(span, format!("bad route: {}", error.problem), error.fix)
        }));
        let Some(RouteValue(keys)) = value else {
            continue;
        };
        let targets = targets(&keys.to, span, functions, problems);
        if let Some(pattern) = pattern {
            routes.push(Route {
                strip: problems.check(strip(&keys.strip, &pattern)).unwrap_or(0),
                probe: keys.probe.value.unwrap_or(false),
                auth: problems.check(auth::lower(&keys.auth, sources)).flatten(),
                cors: problems.check(cors::lower(&keys.cors)).flatten(),
                record: keys
                    .record
                    .value
                    .map(|it| RouteRecording::stated(it.0))
                    .unwrap_or_default(),
                ..plain_route(key, pattern, targets)
            });
            spans.push(span);
        }
    }
    check_clashes(&routes, &spans, problems);
    routes
}

pub(super) fn catch_all(function: FunctionName) -> Route {
    let pattern = parse_native("/*").expect("a valid route");
    plain_route("/*".into(), pattern, vec![target(function, 1)])
}

fn plain_route(key: RouteKey, pattern: Pattern, targets: Vec<Target>) -> Route {
    Route {
        key,
        pattern,
        targets,
        strip: 0,
        probe: false,
        auth: None,
        cors: None,
        record: RouteRecording::AsFunction,
        trigger: None,
    }
}

fn target(function: FunctionName, weight: u32) -> Target {
    Target { function, weight, callee: None }
}

fn targets(
    to: &Field<Targets>,
    route: Span,
    functions: &HashSet<FunctionName>,
    problems: &mut Problems,
) -> Vec<Target> {
    let Some(Targets(Named(named))) = &to.value else {
        if to.span.is_none() {
            let fix = "add `to: NAME`, or `to: {old: 90, new: 10}` to share requests";
            problems.add(Problem::new(route, "the route names no function", fix));
        }
        return Vec::new();
    };
    if named.iter().all(|(.., weight)| matches!(weight, Some(Count(0)))) {
        problems.add(to.problem("no function has a weight above 0", "give at least one a weight"));
    }
    let mut targets = Vec::with_capacity(named.len());
    for (name, span, weight) in named {
        match functions.get(name) {
            Some(function) => {
                targets.extend(weight.map(|Count(weight)| target(function.clone(), weight)))
            }
            None => problems.add_with(|| {
                let fix = suggest(name, functions.iter().map(|name| &**name));
                let fix = fix.unwrap_or_else(|| "add it under `functions`".into());
                Problem::new(*span, format!("unknown function {}", quoted(name)), fix)
            }),
        }
    }
    targets
}

fn strip(strip: &Field<bool>, pattern: &Pattern) -> Result<usize, Problem> {
    if strip.value != Some(true) {
        return Ok(0);
    }
    pattern.subtree_depth().ok_or_else(|| {
        strip.problem(
            "`strip` cuts what precedes `/*`, and this route has none",
            "end the route with `/*`, or remove `strip`",
        )
    })
}

/// Of two routes that differ only in spelling and share a method, neither is more specific.
fn check_clashes(routes: &[Route], spans: &[Span], problems: &mut Problems) {
    let mut seen =
        HashMap::<_, Vec<usize>>::with_capacity_and_hasher(routes.len(), Default::default());
    for (index, Route { key, pattern, .. }) in routes.iter().enumerate() {
        let holes = pattern.holes.iter();
        let holes = holes.map(|hole| (hole.at, hole.test.as_ref().map(|test| test.0.as_str())));
        let paths = (&pattern.host, &pattern.text, holes.collect::<Vec<_>>(), pattern.tail);
        let names_no_method = pattern.methods == Methods::ANY;
        let alike = seen.entry((paths, names_no_method)).or_default();
        let shares_method =
            |&other: &usize| routes[other].pattern.methods.overlaps(pattern.methods);
        match alike.iter().copied().find(shares_method) {
            None => alike.push(index),
            Some(other) => {
                let (first, second) = (quoted(&routes[other].key), quoted(key));
                let message = format!("{first} and {second} take the same requests");
                let fix = "remove one, or give them different methods";
                problems.add(Problem::new(spans[index], message, fix).against(spans[other]));
            }
        }
    }
}
