//! Headless Chromium, driven through the DevTools protocol.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Child;

use serde_json::{Value, json};

use super::{PATIENCE, Sandbox, eventually};

/// It resolves no name, so it talks to nothing but the test's own servers.
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --no-proxy-server \
    --disable-background-networking --disable-component-update --disable-sync \
    --disable-dev-shm-usage --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' \
    --user-data-dir=profile --remote-debugging-pipe";

pub struct Browser {
    child: Child,
    pipe: BufReader<UnixStream>,
    calls: u64,
    _home: Sandbox,
}

/// The DevTools session of one page.
pub struct Tab(Value);

impl Browser {
    pub fn start() -> Self {
        let home = Sandbox::new();
        let (ours, theirs) = UnixStream::pair().unwrap();
        // One call may span the start of the browser, of a server and of a kernel.
        ours.set_read_timeout(Some(3 * PATIENCE)).unwrap();
        let as_root = match rustix::process::geteuid().is_root() {
            true => "--no-sandbox",
            false => "",
        };
        let script = format!("exec chromium {FLAGS} {as_root} 3<&0 4>&0 </dev/null >log 2>&1");
        let child = (home.shell(&script))
            .envs(["HOME", "TMPDIR"].map(|name| (name, home.path("site"))))
            .stdin(OwnedFd::from(theirs))
            .spawn();
        Self { child: child.unwrap(), pipe: BufReader::new(ours), calls: 0, _home: home }
    }

    /// Returns once the page has loaded.
    #[track_caller]
    pub fn open(&mut self, url: &str) -> Tab {
        let target = self.call(None, "Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": target.unwrap()["targetId"], "flatten": true});
        let session = self.call(None, "Target.attachToTarget", attach).unwrap();
        let tab = Tab(session["sessionId"].clone());
        let visit = self.call(Some(&tab), "Page.navigate", json!({"url": url}));
        assert_eq!(visit.unwrap().get("errorText"), None);
        eventually("the page loaded", || {
            match self.try_evaluate(&tab, "location.host && document.readyState")? {
                state if state == "complete" => Ok(()),
                state => Err(state),
            }
        });
        tab
    }

    /// The value of a script's last expression, awaited if it is a promise.
    #[track_caller]
    pub fn evaluate(&mut self, tab: &Tab, script: &str) -> Value {
        self.try_evaluate(tab, script).expect("the script to run")
    }

    fn try_evaluate(&mut self, tab: &Tab, script: &str) -> Result<Value, Value> {
        let params = json!({"expression": script, "awaitPromise": true, "returnByValue": true});
        let outcome = self.call(Some(tab), "Runtime.evaluate", params)?;
        match outcome.get("exceptionDetails") {
            Some(exception) => Err(exception.clone()),
            None => Ok(outcome["result"]["value"].clone()),
        }
    }

    fn call(&mut self, tab: Option<&Tab>, method: &str, params: Value) -> Result<Value, Value> {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        if let Some(Tab(session)) = tab {
            call["sessionId"] = session.clone();
        }
        let call = format!("{call}\0");
        self.pipe.get_ref().write_all(call.as_bytes()).unwrap();
        loop {
            let mut text = Vec::new();
            self.pipe.read_until(0, &mut text).expect(method);
            assert_eq!(text.pop(), Some(0), "Chromium has ended");
            let message: Value = serde_json::from_slice(&text).unwrap();
            if message["id"] == self.calls {
                return message.get("result").cloned().ok_or(message);
            }
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
