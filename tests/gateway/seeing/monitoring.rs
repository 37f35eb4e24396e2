//! The Grafana dashboard and the alert rules.

use regex::Regex;

use super::*;

const ALERTS: &str = "deploy/monitoring/alerts.yaml";
const DASHBOARD: &str = "deploy/monitoring/dashboard.json";

fn read(path: &str) -> String {
    std::fs::read_to_string(in_project(path)).unwrap()
}

#[test]
fn every_metric_and_label_that_they_name_is_served() {
    let gateway = Gateway::with_process(ANY_DRIVER, "", "");
    gateway.get("/").ok();
    gateway.get("/?exit=1");
    gateway.wait_for_failure("closed_before_reply");
    let page = gateway.admin("/metrics").text();
    let selector = Regex::new(r"(fngate_\w+)(\{[^}]*\})?").unwrap();
    let label = Regex::new(r"(\w+)=").unwrap();
    for text in [ALERTS, DASHBOARD].map(read) {
        assert!(selector.find_iter(&text).count() >= 10);
        for found in selector.captures_iter(&text) {
            let is_it = |line: &&str| line.split(['{', ' ']).next() == Some(&found[1]);
            let series = page.lines().find(is_it).expect(&found[1]);
            let labels = label.captures_iter(found.get(2).map_or("", |it| it.as_str()));
            // Prometheus adds `job`.
            for label in labels.filter(|it| &it[1] != "job") {
                assert_has(series, &[&label[0]]);
            }
        }
    }
}

#[test]
fn prometheus_takes_every_query_and_raises_each_alert() {
    let sandbox = Sandbox::new();
    let dashboard = read(DASHBOARD).replace("$__rate_interval", "1m");
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.filter_map(|it| it["targets"].as_array()).flatten();
    let rules: Value = (targets.enumerate())
        .map(|(number, it)| json!({"record": format!("query{number}"), "expr": it["expr"]}))
        .collect();
    assert!(rules[10].is_object());
    let file = json!({"groups": [{"name": "dashboard", "rules": rules}]});
    sandbox.write("site/queries.json", file.to_string());
    succeed(sandbox.command("promtool").args(["check", "rules", "queries.json"]));
    let cases = in_project("tests/gateway/seeing/alerts_test.yaml");
    succeed(sandbox.command("promtool").args(["test", "rules"]).arg(cases));
}
