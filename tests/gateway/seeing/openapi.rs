//! `docs/openapi.json` against the server.

use super::*;

const CONFIG: &str = r#"
functions:
  f: {run: "echo hello; exec $FUNCTION", record: true, inheritEnv: false}
  own: {run: "exec $FUNCTION", scope: lease}
  broken: {run: "exec $FUNCTION fail-until=never"}
  fixed: {upstream: "127.0.0.1:1"}
routes: {/f: f, /own: own, /broken: broken}
leases: {params: [repo], max: 2}
"#;
const TOKEN: &str = "Authorization: Bearer sesame|";

struct Session {
    gateway: Gateway,
    exchanges: Vec<Value>,
}

impl Session {
    /// `call` is a method and a target. `fields` is empty, or ends in `|`.
    #[track_caller]
    fn send(&mut self, call: &str, fields: &str, body: &str, status: u16) -> Value {
        let (method, target) = call.split_once(' ').unwrap();
        let host = match target.starts_with("/_fngate/") {
            true => self.gateway.address,
            false => self.gateway.admin_address,
        };
        let length = body.len();
        let request =
            format!("{call} HTTP/1.1|Host: {host}|{fields}Content-Length: {length}||{body}");
        let reply = Wire::connect(host).send(&request).reply();
        assert_eq!(reply.status(), status, "{call}: {}", reply.text());
        self.exchanges.push(json!({
            "method": method, "target": target, "sent": body,
            "status": status, "headers": reply.headers, "body": reply.text(),
        }));
        serde_json::from_slice(&reply.body).unwrap_or_default()
    }

    #[track_caller]
    fn admin(&mut self, call: &str, status: u16) -> Value {
        self.send(call, TOKEN, "", status)
    }

    fn use_records(&mut self) {
        let id = eventually("a record", || {
            let page = self.admin("GET /api/records?function=f&status=2xx&since=1h&limit=1", 200);
            page["records"][0]["id"].as_str().map(String::from).ok_or(page.clone())
        });
        self.admin("GET /api/records?full=true", 200);
        self.admin("GET /api/records?status=bad", 400);
        self.admin(&format!("GET /api/records/{id}"), 200);
        self.admin("GET /api/records/none", 404);
        let amendments = r#"{"to":"f","headers":[{"name":"a","value":"b"}],"timeoutMs":20000}"#;
        for (body, status) in [(amendments, 200), ("[1", 400), (r#"{"to":"none"}"#, 404)] {
            self.send(&format!("POST /api/records/{id}/replay"), TOKEN, body, status);
        }
        self.admin("DELETE /api/records", 200);
    }

    fn use_leases(&mut self) {
        let create = "POST /_fngate/leases";
        let wish = r#"{"ttl":"10m","renew":"use","params":{"repo":"x"}}"#;
        let [(id, token), (other, _)] = [wish, ""].map(|body| {
            let lease = self.send(create, "", body, 201);
            let field = |name: &str| lease[name].as_str().unwrap().to_owned();
            (field("id"), format!("Fngate-Lease: {}|", field("token")))
        });
        self.send(create, "", "", 429);
        self.send(create, "", r#"{"ttl":1}"#, 400);
        self.send(create, "Origin: http://page.test|", "", 403);
        let call = format!("GET /own HTTP/1.1|Host: a|{token}|");
        self.gateway.send(&call).reply().ok();
        self.admin("GET /api/leases?limit=1", 200);
        self.admin(&format!("GET /api/leases?after={id}"), 200);
        self.admin("GET /api/leases?limit=0", 400);
        self.admin("GET /api/functions", 200);
        for (method, fields, status) in
            [("PUT", "", 401), ("PUT", &token, 200), ("DELETE", &token, 204), ("PUT", &token, 404)]
        {
            self.send(&format!("{method} /_fngate/leases/{id}"), fields, "", status);
        }
        self.admin(&format!("DELETE /api/leases/{other}"), 200);
    }
}

#[test]
fn the_file_describes_what_the_server_does() {
    let setup = Setup::new(ANY_DRIVER, CONFIG).env("FNGATE_ADMIN_TOKEN", "sesame");
    let sandbox = setup.sandbox.clone();
    sandbox.write("site/specs/t.yaml", trigger("t", "relativeurl: /t"));
    let mut session = Session { gateway: setup.start(), exchanges: Vec::new() };
    for path in ["/f", "/broken", "/nowhere"] {
        session.gateway.get(path);
    }
    session.use_leases();
    session.send("GET /api/status", "", "", 401);
    session.send("GET /healthz", "Origin: http://page.test|", "", 403);
    for (call, status) in [
        ("GET /healthz", 200),
        ("GET /readyz", 200),
        ("GET /metrics", 200),
        ("GET /api/status", 200),
        ("GET /api/status?sort=size", 400),
        ("GET /api/functions?q=f&sort=errors&offset=1&limit=1", 200),
        ("GET /api/routes", 200),
        ("GET /api/routes?limit=-1", 400),
        ("GET /api/logs?lines=5", 200),
        ("GET /api/logs?cursor=nonsense", 400),
        ("GET /api/logs?function=none", 404),
        ("GET /api/logs?function=fixed", 409),
        ("POST /api/functions/f/restart", 200),
        ("POST /api/functions/none/restart", 404),
        ("POST /api/functions/fixed/restart", 409),
        ("POST /api/functions/broken/restart", 502),
    ] {
        session.admin(call, status);
    }
    session.use_records();
    stop(session.gateway);

    sandbox.write("exchanges", Value::from(session.exchanges).to_string());
    let mut check = sandbox.command(&PYTHON);
    check.args(["tests/gateway/seeing/check_openapi.py", "docs/openapi.json"].map(in_project));
    succeed(check.arg(sandbox.path("exchanges")));
}
