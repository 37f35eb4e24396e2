mod accepted;
mod refused;

use super::*;

fn from_bytes(bytes: &[u8]) -> Result<Config, Error> {
    parse(bytes, Path::new(FILE_NAME), Path::new("/"), &read_file)
}

#[track_caller]
fn accepted(text: &str) -> Config {
    from_bytes(text.as_bytes()).unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
fn refused(text: &str) -> String {
    from_bytes(text.as_bytes()).expect_err(text).to_string()
}

const REFERENCE: &str = include_str!("../../../docs/config.md");

#[test]
fn the_published_schema_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/fngate.schema.json");
    let current = serde_json::to_string_pretty(&schema()).unwrap() + "\n";
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(path, &current).unwrap();
    }
    let published = std::fs::read_to_string(path).unwrap();
    assert!(published == current, "run `UPDATE_SCHEMA=1 cargo test --lib schema`");
}

#[test]
fn the_reference_lists_every_key() {
    let mut pending = vec![schema().to_value()];
    let mut keys = Vec::new();
    while let Some(value) = pending.pop() {
        let properties = value.get("properties").and_then(|map| map.as_object());
        keys.extend(properties.into_iter().flat_map(|map| map.keys().cloned()));
        pending.extend(value.as_object().into_iter().flat_map(|map| map.values().cloned()));
        pending.extend(value.as_array().into_iter().flatten().cloned());
    }
    assert!(keys.iter().any(|key| key == "strip"));
    let pages = [REFERENCE, include_str!("../../../docs/yuanrong.md")].concat();
    keys.retain(|key| !pages.contains(&format!("\n| `{key}` |")));
    assert_eq!(keys, [""; 0]);
}

#[test]
fn the_references_examples_load() {
    let blocks: Vec<_> = REFERENCE.split("```yaml\n").skip(1).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        accepted(block.split_once("```").unwrap().0);
    }
}
