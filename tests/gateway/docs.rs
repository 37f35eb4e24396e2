//! The docs are true: the quick start runs, the links lead somewhere, and no flag is missing.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::*;

/// Each page's path and text.
fn pages() -> Vec<(PathBuf, String)> {
    let places = ["README.md", "CONTRIBUTING.md", "docs", "examples"];
    let files = places.into_iter().flat_map(|it| ignore::Walk::new(Path::new(ROOT).join(it)));
    let paths = files.map(|entry| entry.unwrap().into_path());
    let paths = paths.filter(|path| path.extension().is_some_and(|it| it == "md"));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The first group of each match.
fn find<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    let pattern = Regex::new(pattern).unwrap();
    pattern.captures_iter(text).map(|groups| groups.get(1).unwrap().as_str()).collect()
}

#[test]
fn the_quick_start_gets_a_greeting() {
    let readme = include_str!("../../README.md");
    let example = find(r"(?m)^cargo run --release -- serve (\S+)", readme)[0];
    let site = Sandbox::copy_of(example);
    let config = site.read_lines("site/fngate.yaml");
    assert!(config.ends_with(find("```yaml\n([^`]*)", readme)[0]), "{config}");

    let gateway = site.with_tools(Io("auto")).start();
    let default = find(r"default: (127\S+)\]", &site.fngate(&["serve", "-h"]).1)[0].to_owned();
    let call = find(r"(?m)^(curl .*)", readme)[0];
    assert!(call.contains(&default), "{call}");
    let greeting = succeed(site.shell(&call.replace(&default, &gateway.address.to_string())));
    assert!(greeting.starts_with("Hello, world!"), "{greeting}");
}

#[test]
fn the_guide_serves_its_page() {
    let (guide, site) = (include_str!("../../docs/one-machine.md"), Sandbox::new());
    site.configure(find("```yaml\n([^`]*)", guide)[0]);
    succeed(site.shell(find("(?m)^(mkdir .*)", guide)[0]));
    assert_eq!(site.with_tools(Io("auto")).start().get("/files/").ok().text(), "hello\n");
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    let anchor = |heading: &&str| {
        let is_dropped = |it: char| !it.is_alphanumeric() && !" -_".contains(it);
        heading.to_lowercase().replace(is_dropped, "").replace(' ', "-")
    };
    let (mut links, mut broken) = (0, Vec::new());
    for (page, text) in pages() {
        for link in find(r"\]\(([^):]+)\)", &text) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&file).unwrap();
                find("(?m)^#+ (.*)", &text).iter().map(anchor).any(|it| it == wanted)
            };
            if !file.exists() || !(wanted.is_empty() || has_heading()) {
                broken.push(format!("{link} in {}", page.display()));
            }
            links += 1;
        }
    }
    assert!(links > 50 && broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_flag_of_serve_is_documented() {
    let docs: String = pages().into_iter().map(|(_, text)| text).collect();
    let (_, help) = Sandbox::new().fngate(&["serve", "-h"]);
    let mut flags = find(r"(?m)^ +(--[a-z-]+)", &help);
    assert!(flags.contains(&"--listen"), "{help}");
    flags.retain(|flag| !find("(--[a-z-]+)", &docs).contains(flag));
    assert_eq!(flags, [""; 0]);
}
