//! The top level of the file.

use std::path::Path;

use ipnet::IpNet;
use schemars::Schema;

use super::Config;
use super::functions::{self, FunctionKeys};
use super::leases::{self, LeaseKeys};
use super::problem::Problems;
use super::routes::{self, RouteValue};
use super::scalars::Time;
use super::section::{Named, Value, section};
use super::sources::{ReadFile, Sources};
use super::tls::{self, IdentityKeys};
use super::yaml::{Entry, Node};
use super::yuanrong::{self, YuanrongKeys};
use crate::model::{Provider, Settings};

section! {
    struct Document {
        /// The functions, by name.
        "functions" => functions: Named<FunctionKeys>,
        /// Where requests go. Each key is `[METHOD[,METHOD] ][HOST]/PATH`; the most specific wins.
        "routes" => routes: Named<RouteValue>,
        /// Turns the lease API on, as a `scope: lease` function does, and sets its limits.
        "leases" => leases: LeaseKeys,
        /// Takes the place of openYuanrong's faas manager. A change needs a restart.
        "yuanrong" => yuanrong: YuanrongKeys,
        /// Addresses or ranges whose forwarding headers and request ids are believed.
        "trustedProxies" => trusted_proxies: Vec<IpNet>,
        /// How long a client's connection is kept between requests. Default: 16m.
        "clientIdle" => client_idle: Time,
        /// How long a request's head may take to arrive. Default: 10s.
        "headTimeout" => head_timeout: Time,
        /// Certificates for the public listener, which then speaks TLS. The first is the default.
        "tls" => tls: Vec<IdentityKeys>,
    }
}

/// The JSON Schema of the file, for editors.
pub fn schema() -> Schema {
    let mut schema = Document::schema();
    schema.insert("$schema".into(), schemars::consts::meta_schemas::DRAFT07.into());
    schema.insert("title".into(), super::FILE_NAME.into());
    schema
}

pub(super) fn lower(root: Node, dir: &Path, read: ReadFile) -> Result<Config, Problems> {
    let mut problems = Problems::default();
    let entry = Entry {
        key: super::FILE_NAME.into(),
        key_span: (root.span.start..root.span.start).into(),
        value: root,
    };
    let document = Document::read(&entry, &mut problems).unwrap_or_default();
    drop(entry);

    let functions = match document.functions.value {
        Some(functions) => functions,
        None if document.functions.span.is_none() => Named::default(),
        // Every route would only add that its function is unknown.
        None => return Err(problems),
    };
    let names = functions.0.iter().map(|(name, ..)| name.clone()).collect();
    let routes = document.routes.value.unwrap_or_default();
    let default = Settings::default();
    let functions = functions::lower(functions, dir, &mut problems);
    let trusted_proxies = document.trusted_proxies.value.unwrap_or_default();
    let proxies = document.trusted_proxies.span.filter(|_| !trusted_proxies.is_empty());
    let mut sources = Sources::new(dir, read);
    let mut config = Config {
        dir: dir.to_owned(),
        settings: Settings {
            tls: tls::lower(document.tls, &mut sources, &mut problems).map(Into::into),
            trusted_proxies,
            leases: leases::lower(
                document.leases,
                &functions,
                proxies,
                &mut sources,
                &mut problems,
            ),
            client_idle: document.client_idle.value.map_or(default.client_idle, |time| time.0),
            head_timeout: document.head_timeout.value.map_or(default.head_timeout, |time| time.0),
        },
        functions,
        routes: routes::lower(routes, &names, &mut sources, &mut problems),
        yuanrong: yuanrong::lower(document.yuanrong, dir, &mut sources, &mut problems),
        ..Config::default()
    };
    let secret_variables;
    (config.files, secret_variables) = sources.into_used();
    for function in &mut config.functions {
        if let Provider::Process(process) = &mut function.provider {
            process.launch.withheld.clone_from(&secret_variables);
        }
    }
    if problems.listed.is_empty() { Ok(config) } else { Err(problems) }
}
