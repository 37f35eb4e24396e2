//! The first line is a request path, and each further line a route of both dialects.

#![no_main]

use fngate::routing::{
    Anchoring, Lookup, Outcome, RouteTable, Trigger, normalize, parse_fission, parse_native,
    strip_segments,
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut lines = input.split(|&byte| byte == b'\n');
    let path = lines.next().unwrap_or_default();
    if let Ok(normal) = normalize(path, &mut Vec::new()) {
        assert_eq!(normalize(normal, &mut Vec::new()), Ok(normal));
    }
    assert!(matches!(strip_segments(path, 2), [] | [b'/', ..]));

    let mut table = RouteTable::default();
    let mut keys = Vec::new();
    for line in lines.take(8).filter_map(|line| str::from_utf8(line).ok()) {
        let trigger = |anchoring| Trigger {
            host: "",
            methods: Some(&["GET"]),
            template: line,
            anchoring,
            created: 0,
            namespace: "default",
            name: "fuzz",
        };
        let exact = parse_fission(&trigger(Anchoring::Exact));
        let prefix = parse_fission(&trigger(Anchoring::Prefix));
        for pattern in [parse_native(line), exact, prefix].iter().flatten() {
            let key = keys.len().to_string();
            table.insert(key.as_str().into(), pattern, key.clone());
            keys.push(key);
        }
    }

    for key in keys {
        let candidates = table.candidates("GET", "a", path);
        let winner = candidates.iter().find(|each| each.outcome == Outcome::Wins);
        let expected = match winner {
            Some(winner) => Lookup::Found(winner.value),
            None if candidates.is_empty() => Lookup::NotFound,
            None => Lookup::WrongMethod,
        };
        assert_eq!(table.lookup("GET", "a", path), expected);
        for candidate in candidates {
            table.parameters(candidate.key, path, |name, _| assert!(!name.is_empty()));
        }
        assert_eq!(table.remove(&key), Some(key));
    }
    assert_eq!(table.lookup("GET", "a", path), Lookup::NotFound);
});
