//! `explain`: what a config would do with a request. A worker's own code decides, with no gateway.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use http::Uri;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Serialize;

use super::terminal::{print, printable, table};
use super::{Error, fission};
use crate::config::{self, Config};
use crate::link::Change;
use crate::model::{Listener, Route};
use crate::routing::{self, Outcome};
use crate::worker::{Fate, Rehearsal};

/// How many routes of other hosts are listed.
const MAX_OTHER_HOSTS: usize = 20;
/// What a browser escapes in a path and in a query alike.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>');

#[derive(Args)]
pub struct ExplainArgs {
    /// Such as GET
    method: String,
    /// Such as /hello?x=1, or http://shop.example.com/cart
    url: String,
    /// A config file, or a folder that holds fngate.yaml, Fission manifests or both
    #[arg(default_value = ".")]
    path: PathBuf,
    /// A header to send, as `Name: value`
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    headers: Vec<String>,
    /// As if sent to Fission's internal listener
    #[arg(long)]
    internal: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Explanation {
    /// The route that wins.
    route: Option<String>,
    to: Vec<Share>,
    lost: Vec<Loser>,
    /// One of these two is set, unless the request is for an API of the gateway's own.
    forwarded: Option<Forwarded>,
    answer: Option<Answered>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'static str>,
}

#[derive(Serialize)]
struct Share {
    function: String,
    percent: f64,
}

#[derive(Serialize)]
struct Loser {
    route: String,
    why: String,
}

#[derive(Serialize)]
struct Forwarded {
    function: String,
    line: String,
    headers: Vec<(String, String)>,
}

#[derive(Serialize)]
struct Answered {
    status: u16,
    headers: Vec<(String, String)>,
    body: String,
}

struct Request {
    method: String,
    host: String,
    path: String,
    head: String,
    listener: Listener,
}

pub fn run(args: &ExplainArgs) -> Result<(), Error> {
    let request = Request::new(args)?;
    let explanation = explain(&request, config::load(&args.path)?)?;
    print(|out| {
        Ok(match args.json {
            true => writeln!(out, "{}", serde_json::json!(explanation)),
            false => explanation.write(out),
        }?)
    })
}

impl Request {
    fn new(args: &ExplainArgs) -> Result<Self, Error> {
        let refusal = |why: &str| Error::BadRequest(printable(why));
        // As a browser sends it.
        let url = args.url.trim().split('#').next().unwrap_or_default();
        let url = match utf8_percent_encode(url, ESCAPED).to_string() {
            url if url.starts_with('/') => format!("http://localhost{url}"),
            url if url.split('?').next().is_some_and(|it| it.contains("://")) => url,
            url => format!("http://{url}"),
        };
        let url: Uri =
            (url.parse()).map_err(|why| refusal(&format!("{url:?} is no URL: {why}")))?;
        let authority = url.authority().map_or("", |it| it.as_str());
        let mut host = authority.rsplit('@').next().unwrap_or_default();
        let mut fields = String::new();
        for header in &args.headers {
            match header.split_once(':').filter(|_| !header.contains(['\r', '\n'])) {
                Some((name, value)) if name.eq_ignore_ascii_case("host") => host = value.trim(),
                Some(_) => fields.extend([header, "\r\n"]),
                None => return Err(refusal("write a header as `Name: value`, on one line")),
            }
        }
        let method = args.method.trim().to_uppercase();
        let (path, query) = (url.path(), url.query().map(|it| format!("?{it}")));
        let target = [path, query.as_deref().unwrap_or_default()].concat();
        Ok(Self {
            head: format!("{method} {target} HTTP/1.1\r\nHost: {host}\r\n{fields}\r\n"),
            method,
            host: host.to_owned(),
            path: path.to_owned(),
            listener: if args.internal { Listener::Internal } else { Listener::Public },
        })
    }
}

fn explain(request: &Request, config: Config) -> Result<Explanation, Error> {
    let hosts = config.routes.iter().map(|it| String::from_utf8_lossy(&it.pattern.host));
    let hosts: BTreeSet<String> = hosts.filter(|it| !it.is_empty()).map(String::from).collect();
    let router = (config.is_spec_folder).then(|| fission::settings(None)).transpose()?;
    let changes = [
        Change::Settings(config.settings.into()),
        Change::Router(router.map(|it| it.router.into())),
    ];
    let functions = config.functions.into_iter().map(|it| Change::PutFunction(it.into()));
    let routes = config.routes.into_iter().map(|it| Change::PutRoute(it.into()));
    let rehearsal = Rehearsal::new(changes.into_iter().chain(functions).chain(routes))?;
    let fate = rehearsal.plan(request.head.as_bytes(), request.listener);
    let fate = fate.map_err(|it| Error::BadRequest(it.verdict().reason.replace('_', " ")))?;

    let on = |host| match fate {
        // No route is asked, whatever it would take.
        Fate::OwnApi => Vec::new(),
        _ => rehearsal.candidates(request.listener, (&request.method, host, &request.path)),
    };
    let candidates = on(&request.host);
    let winner = match &fate {
        Fate::Call { route, .. } => Some(route),
        _ => (candidates.iter()).find_map(|(route, it)| (*it == Outcome::Wins).then_some(route)),
    };
    let loser = |route: &Route, why| Loser { route: route.key.to_string(), why };
    let lost = candidates.iter().filter(|(route, _)| Some(route) != winner);
    let mut lost: Vec<_> =
        lost.map(|(route, outcome)| loser(route, why_lost(route, *outcome, winner))).collect();
    let elsewhere = hosts.iter().flat_map(|host| {
        let is_new = |route: &Arc<Route>| candidates.iter().all(|known| known.0.key != route.key);
        let routes = on(host).into_iter().filter(move |(route, _)| is_new(route));
        routes.map(move |(route, _)| loser(&route, format!("it is for the host {host}")))
    });
    lost.extend(elsewhere.take(MAX_OTHER_HOSTS));

    let targets = winner.map_or(&[][..], |route| &route.targets);
    let total: f64 = targets.iter().map(|it| f64::from(it.weight)).sum();
    let mut explanation = Explanation {
        route: winner.map(|route| route.key.to_string()),
        to: (targets.iter())
            .map(|it| Share {
                function: it.function.to_string(),
                percent: f64::from(it.weight) * 100.0 / total,
            })
            .collect(),
        lost,
        forwarded: None,
        answer: None,
        note: None,
    };
    explanation.add(fate);
    Ok(explanation)
}

fn why_lost(route: &Route, outcome: Outcome, winner: Option<&Arc<Route>>) -> String {
    match winner.filter(|it| it.trigger.is_some() == route.trigger.is_some()) {
        _ if outcome == Outcome::WrongMethod => format!("it takes only {}", route.pattern.methods),
        None => "a route of fngate.yaml has this path, and comes before any trigger".to_owned(),
        Some(winner) if route.trigger.is_some() => {
            routing::why_fission_outranks(&winner.pattern, &route.pattern).to_owned()
        }
        Some(winner) => routing::why_native_outranks(&winner.pattern, &route.pattern),
    }
}

impl Explanation {
    fn add(&mut self, fate: Fate) {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        match fate {
            Fate::Call { route, target, head } => {
                let head = text(&head);
                let mut lines = head.lines();
                self.forwarded = Some(Forwarded {
                    function: route.targets[target].function.to_string(),
                    line: lines.next().unwrap_or_default().to_owned(),
                    headers: (lines.filter_map(|line| line.split_once(": ")))
                        .map(|(name, value)| (name.to_owned(), value.to_owned()))
                        .collect(),
                });
                self.note = (route.probe).then_some(
                    "this route is a probe: while the function sleeps, the gateway answers 200",
                );
            }
            Fate::Answer(answer) => {
                self.answer = Some(Answered {
                    status: answer.status.as_u16(),
                    headers: (answer.fields.iter())
                        .map(|(name, value)| (name.to_string(), text(value)))
                        .collect(),
                    body: text(&answer.body),
                })
            }
            Fate::NeedsBody => self.note = Some("what happens depends on the request's body"),
            Fate::OwnApi => self.note = Some("the gateway's own API takes this request"),
        }
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let shares = self.to.iter().map(|it| match self.to.len() {
            1 => it.function.clone(),
            _ => format!("{} ({}%)", it.function, (it.percent * 1e4).round() / 1e4),
        });
        let to = format!("to {}", shares.collect::<Vec<_>>().join(", "));
        let winner = self.route.iter().map(|route| ["wins".into(), route.clone(), to.clone()]);
        let lost = self.lost.iter().map(|it| ["loses".into(), it.route.clone(), it.why.clone()]);
        match self.route.is_some() || !self.lost.is_empty() {
            true => table(out, ["", "ROUTE", ""], 0..0, winner.chain(lost))?,
            false => writeln!(out, "No route takes this request.")?,
        }
        let mut message = |title: String, line: &str, headers: &[(String, String)], body: &str| {
            writeln!(out, "\n{}\n  {}", printable(&title), printable(line))?;
            let headers = headers.iter().map(|(name, value)| format!("{name}: {value}"));
            let gap = (!body.is_empty()).then(String::new);
            let mut lines = headers.chain(gap).chain(body.lines().map(String::from));
            lines
                .try_for_each(|line| writeln!(out, "{}", printable(format!("  {line}").trim_end())))
        };
        if let Some(it) = &self.forwarded {
            message(format!("{} receives:", it.function), &it.line, &it.headers, "")?;
        }
        if let Some(it) = &self.answer {
            let line = format!("HTTP/1.1 {}", it.status);
            message("The gateway answers:".into(), &line, &it.headers, &it.body)?;
        }
        self.note.map_or(Ok(()), |note| writeln!(out, "\nnote: {note}"))
    }
}
