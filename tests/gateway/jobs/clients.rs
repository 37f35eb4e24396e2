//! Every common client against every common server. `clients/` has both.
//!
//! Each server has an endless `/stream`, which no buffering proxy could deliver, and an `/echo`
//! for uploads. Those that can also echo on the WebSocket `/socket`.

use std::fs;

use super::*;

const SERVERS: [(&str, bool); 3] = [("uvicorn", true), ("gunicorn", false), ("node", true)];

/// Debian's Node finds its `ws` there unasked, and other builds do not.
const NODE_PATH: &str = "/usr/share/nodejs";

/// The first upload asks for `100 Continue`, and the second is chunked too.
const CURL: &str = r#"
    curl -sN "$0/stream" | head -n 3 | tr '\n' ' '
    seq 400000 >upload
    curl -fsS --data-binary @upload "$0/echo" | cmp - upload &&
        curl -fsS -X POST -T - "$0/echo" <upload | cmp - upload && printf uploaded"#;

#[test]
fn curl_python_node_and_chromium_work_with_uvicorn_gunicorn_and_node() {
    let site = Sandbox::copy_of("tests/gateway/jobs/clients");
    let gateway = site.with_tools(EPOLL).env("NODE_PATH", NODE_PATH).start();
    let mut browser = Browser::start();
    let page = browser.open(&format!("http://{}/node/", gateway.address));
    let client = fs::read_to_string(site.path("site/client.js")).unwrap();
    browser.evaluate(&page, &client);

    for (server, has_socket) in SERVERS {
        let url = format!("http://{}/{server}", gateway.address);
        let run = |script: &str| {
            let mut command = site.shell(script);
            command.arg(&url).env("NODE_PATH", NODE_PATH);
            succeed(command).trim_end().to_owned()
        };
        let without_socket = "0 1 2 uploaded";
        let (socket, all) = match has_socket {
            true => ("socket", format!("{without_socket} echoed")),
            false => ("", without_socket.to_owned()),
        };
        assert_eq!(run(CURL), without_socket, "curl, {server}");
        let python = run(&format!("python3 client.py \"$0\" {socket}"));
        assert_eq!(python, all, "Python, {server}");
        let node = run(&format!("node client.js \"$0\" {socket}"));
        assert_eq!(node, all, "Node, {server}");
        let chromium = browser.evaluate(&page, &format!("exercise('{url}', {has_socket})"));
        assert_eq!(chromium, all, "Chromium, {server}");
    }
}
