//! Each contender's configuration. All route one path prefix to the function, keep connections
//! alive without limit, write no access log, and add the same five headers.

use std::{net::SocketAddr, path::Path};

use crate::net::{Address, BACKLOG};

/// The most clients that a peer is set up for.
pub const MAX_CLIENTS: usize = 9_200;

/// Where one started contender lives.
pub struct Site<'a> {
    pub listen: SocketAddr,
    pub function: &'a Address,
    /// Its own empty folder, for any further files that the config names.
    pub folder: &'a Path,
    /// Whether the peers should be tuned for large bodies.
    pub large_bodies: bool,
}

/// Writes the text of each config file. A row replaces those that it needs to.
#[derive(Clone, Copy)]
pub struct Configs {
    pub fngate: fn(&Site) -> String,
    pub nginx: fn(&Site) -> String,
    pub haproxy: fn(&Site) -> String,
    /// More of fngate's environment.
    pub variables: fn() -> Variables,
}

pub type Variables = Vec<(&'static str, String)>;

impl Default for Configs {
    fn default() -> Self {
        Self { fngate, nginx, haproxy, variables: Vec::new }
    }
}

pub fn fngate(site: &Site) -> String {
    let function = site.function;
    format!("functions:\n  thumbnail:\n    upstream: \"{function}\"\nroutes:\n  /fn/*: thumbnail\n")
}

/// Functions `fN` on the paths `/fN`, each with `keys(N)`.
pub fn numbered(count: usize, keys: impl Fn(usize) -> String) -> String {
    let functions: String = (0..count).map(|n| format!("  f{n}: {{{}}}\n", keys(n))).collect();
    let routes: String = (0..count).map(|n| format!("  /f{n}: f{n}\n")).collect();
    format!("functions:\n{functions}routes:\n{routes}")
}

pub fn nginx(site: &Site) -> String {
    let Site { listen, function, .. } = site;
    // Some builds default to a group that does not exist, and look it up when run as root.
    let user = if rustix::process::geteuid().is_root() { "user root;" } else { "" };
    let buffers = if site.large_bodies {
        "proxy_buffering off; proxy_buffer_size 256k; proxy_buffers 4 256k;
  proxy_request_buffering off; client_body_buffer_size 1m; client_max_body_size 0;"
    } else {
        ""
    };
    format!(
        "{user}
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{ worker_connections {connections}; }}
http {{
  access_log off;
  client_body_temp_path body;
  proxy_temp_path proxy;
  fastcgi_temp_path fastcgi;
  scgi_temp_path scgi;
  uwsgi_temp_path uwsgi;
  keepalive_requests 1000000000;
  keepalive_timeout 1h;
  {buffers}
  upstream thumbnail {{
    server {function};
    keepalive 2048;
    keepalive_requests 1000000000;
  }}
  server {{
    listen {listen} backlog={BACKLOG};
    proxy_http_version 1.1;
    proxy_set_header Connection \"\";
    proxy_set_header Host $http_host;
    proxy_set_header X-Forwarded-For $remote_addr;
    proxy_set_header X-Forwarded-Proto $scheme;
    proxy_set_header X-Forwarded-Host $http_host;
    proxy_set_header X-Request-Id $request_id;
    add_header X-Request-Id $request_id;
    location /fn/ {{ proxy_pass http://thumbnail; }}
  }}
}}
",
        // nginx starts closing idle clients when a sixteenth of its connections are left.
        connections = MAX_CLIENTS * 2,
    )
}

pub fn haproxy(site: &Site) -> String {
    let Site { listen, function, .. } = site;
    let splice =
        if site.large_bodies { "option splice-request\n  option splice-response" } else { "" };
    format!(
        "global
  nbthread 1
  maxconn {MAX_CLIENTS}
  maxpipes 128
  tune.pipesize 1048576
defaults
  mode http
  timeout connect 10s
  timeout client 1h
  timeout server 60s
  {splice}
frontend public
  bind {listen} backlog {BACKLOG}
  option forwardfor
  unique-id-format %[uuid]
  unique-id-header X-Request-Id
  http-request set-header X-Forwarded-Proto http
  http-request set-header X-Forwarded-Host %[req.hdr(host)]
  http-response set-header X-Request-Id %[unique-id]
  use_backend thumbnail if {{ path_beg /fn/ }}
backend thumbnail
  http-reuse always
  server only {function}
"
    )
}
