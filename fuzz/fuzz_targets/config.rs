//! The input is read as `fngate.yaml`, or as Fission's manifests if it looks like them.

#![no_main]

use std::path::Path;

use fngate::config::{self, Config};
use fngate::fission::specs;
use fngate::model::{Function, Provider, Route};

fn load(bytes: &[u8]) -> Result<Config, String> {
    let any_file = |_: &Path| Ok(vec![b'k'; 32]);
    let loaded = config::parse(bytes, Path::new("fngate.yaml"), Path::new("/"), &any_file);
    loaded.map_err(|error| error.to_string())
}

fn assert_each_leads_somewhere(routes: &[Route], functions: &[Function]) {
    for route in routes {
        assert!(route.targets.iter().any(|target| target.weight > 0));
        for target in &route.targets {
            assert!(functions.iter().any(|function| function.name == target.function));
        }
    }
}

/// What is accepted can be served, however it was saved. What is refused has a place and a fix.
fn check_config(bytes: &[u8]) {
    let config = match load(bytes) {
        Ok(config) => config,
        Err(report) => {
            assert!(report.contains("fngate.yaml:") && report.contains("help: "), "{report}");
            return assert!(!report.contains('\x1b'), "{report:?}");
        }
    };
    assert_each_leads_somewhere(&config.routes, &config.functions);
    for function in &config.functions {
        if let Provider::Process(process) = &function.provider {
            assert!(process.min <= process.max && !process.launch.command.is_empty());
        }
    }
    if let Some(text) = str::from_utf8(bytes).ok().filter(|it| !it.contains(['\r', '\u{feff}'])) {
        let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(load(from_windows.as_bytes()), Ok(config));
    }
}

/// Each remark points into the file, and without an error every route can be served.
fn check_manifests(text: String) {
    let local = Config::for_command(vec!["true".into()], "/".into()).functions;
    let lines = 1..=text.lines().count() + 1;
    let lowered = specs::lower(&[text], &local);
    for remark in lowered.errors.iter().chain(&lowered.warnings).chain(&lowered.unrun) {
        assert!(lines.contains(&remark.line), "{remark:?}");
    }
    if lowered.errors.is_empty() {
        assert_each_leads_somewhere(&lowered.routes, &[local, lowered.functions].concat());
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input).replace('\r', "\n");
    match specs::mentions_fission(&text) {
        true => check_manifests(text),
        false => check_config(input),
    }
});
