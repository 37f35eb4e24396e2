//! The status page, in a real browser.

use super::*;

struct Page {
    browser: Browser,
    tab: Tab,
}

impl Page {
    fn of(gateway: &Gateway) -> Self {
        let mut browser = Browser::start();
        let tab = browser.open(&format!("http://{}/", gateway.admin_address));
        Self { browser, tab }
    }

    #[track_caller]
    fn run(&mut self, script: &str) -> Value {
        let script = format!("{{const $ = (it) => document.querySelector(it); {script}}}");
        self.browser.evaluate(&self.tab, &script)
    }

    #[track_caller]
    fn wait_to_show(&mut self, selector: &str, words: &[&str]) {
        let script = format!("const it = $({selector:?}); it?.checkVisibility() && it.innerText");
        eventually(&format!("{words:?} in {selector}"), || {
            let shown = self.run(&script);
            let has = |word| shown.as_str().is_some_and(|text| text.contains(word));
            words.iter().all(has).then_some(()).ok_or(shown.clone())
        });
    }

    #[track_caller]
    fn fill(&mut self, selector: &str, text: &str) {
        let event = "new Event('input', {bubbles: true})";
        self.run(&format!(
            "$({selector:?}).value = {text:?}; $({selector:?}).dispatchEvent({event})"
        ));
    }

    #[track_caller]
    fn click(&mut self, selector: &str) {
        self.run(&format!("$({selector:?}).click()"));
    }
}

#[test]
fn it_shows_live_figures_and_hostile_text_as_text() {
    const MARKUP: &str = "<marquee/onstart=document.title=1>";
    let config = format!(
        "functions:
  f: {{run: \"echo '{MARKUP}'; exec $FUNCTION\"}}
  own: {{run: \"exec $FUNCTION\", scope: lease}}
routes: {{/f: f, /own: own, '/{MARKUP}': f}}"
    );
    let gateway = Gateway::serve(ANY_DRIVER, &config);
    let mut page = Page::of(&gateway);
    page.wait_to_show("[data-name=f]", &["asleep"]);
    page.wait_to_show("#routes", &[MARKUP]);
    wait_until("a rate, drawn", || {
        gateway.get("/f").ok();
        page.run("$('[data-name=f] svg.rate polyline')?.points.length > 0") == true
    });
    page.wait_to_show("[data-name=f]", &["1 ready", "s / "]);
    gateway.get(&format!("/x{MARKUP}"));
    page.wait_to_show("#failures", &["no route takes", MARKUP]);
    let lease = gateway.send("POST /_fngate/leases HTTP/1.1|Host: a||").reply().json();
    page.wait_to_show("#leases", &[lease["id"].as_str().unwrap()]);
    page.click("[data-name=f] button");
    page.wait_to_show("#detail", &["1 start", MARKUP]);
    gateway.get("/f?print=0").ok();
    page.wait_to_show("#output", &[MARKUP, "a line on standard error"]);

    assert_eq!(page.run("[document.title, $('marquee')]"), json!(["fngate", null]));
    let markup = "try { $('h1').innerHTML = '<b>' } catch (error) { error.name }";
    assert_eq!(page.run(markup), "TypeError");
    let origins =
        "[...new Set(performance.getEntriesByType('resource').map(it => new URL(it.name).host))]";
    assert_eq!(page.run(origins), json!([gateway.admin_address]));
    stop(gateway);
    page.wait_to_show("#notice", &["does not answer"]);
}

#[test]
fn it_asks_for_the_token_and_pages_through_ten_thousand_functions() {
    let server = Server::named("ok");
    let all = |line: &dyn Fn(usize) -> String| (0..10_000).map(line).collect::<String>();
    let functions = all(&|n| format!("  f{n:04}: {{upstream: '{server}'}}\n"));
    let routes = all(&|n| format!("  /r{n:04}: f{n:04}\n"));
    let setup = Setup::new(ANY_DRIVER, &format!("functions:\n{functions}routes:\n{routes}"));
    let gateway = setup.env("FNGATE_ADMIN_TOKEN", "sesame").start();
    gateway.get("/r7777").ok();
    for path in ["/", "/api/status", "/api/logs"] {
        assert_eq!(gateway.admin(path).status(), 401);
    }

    let mut page = Page::of(&gateway);
    for (token, note) in [("wrong", "this tab"), ("sesame", "is wrong")] {
        page.wait_to_show("#login", &[note]);
        page.fill("#token", token);
        page.click("#login button");
    }
    page.wait_to_show("#functions", &["1–25 of 10,000"]);
    page.wait_to_show("#functions tbody tr", &["f7777"]);
    page.click("#functions [aria-label='Next page']");
    page.wait_to_show("#functions", &["26–50 of 10,000", "f0048"]);
    assert!(page.run("document.querySelectorAll('*').length").as_u64() < Some(2000));
    page.fill("#functions input", "F999");
    page.wait_to_show("#functions tbody tr", &["f9990"]);
    page.fill("#routes input", "f1234");
    page.wait_to_show("#routes tbody tr", &["/r1234"]);
    stop(gateway);
}
