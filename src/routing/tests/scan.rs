//! The table against a linear scan that shares none of its code: each route is one regular
//! expression for the whole path, and the list is sorted by the rules as the docs state them.

use std::collections::BTreeMap;

use fastrand::Rng;
use regex::Regex;

use super::*;
use crate::model::Pattern;

const HOSTS: [&str; 4] = ["", "", "a.example", "b.example"];
const METHODS: [&[&str]; 4] = [&["GET"], &["POST"], &["HEAD"], &["GET", "POST"]];

struct Plain {
    text: String,
    host: &'static str,
    /// `None` takes any.
    methods: Option<Vec<&'static str>>,
    path: Regex,
    order: (Vec<i64>, String),
}

fn pick<T: Copy>(rng: &mut Rng, from: &[T]) -> T {
    from[rng.usize(..from.len())]
}

/// Makes random changes and requests, and expects the same answers from table and scan.
fn compare(generate: fn(&mut Rng) -> (Pattern, Plain), segments: &[&str]) {
    let mut outcomes = BTreeMap::new();
    for seed in 0..25 {
        let rng = &mut Rng::with_seed(seed);
        let mut table = RouteTable::default();
        let mut plain = BTreeMap::new();
        for _ in 0..80 {
            let key = format!("k{}", rng.u64(..=seed * 2));
            if rng.u8(..3) == 0 {
                assert_eq!(table.remove(&key).is_some(), plain.remove(&key).is_some());
            } else {
                let (pattern, route) = generate(rng);
                table.insert(key.as_str().into(), &pattern, key.clone());
                plain.insert(key, route);
            }
            assert_eq!(table.len(), plain.len());
            for _ in 0..20 {
                let path = (0..rng.u8(1..5)).flat_map(|_| ["/", pick(rng, segments)]);
                let path: String = path.collect();
                let method = pick(rng, &["GET", "HEAD", "POST", "BREW"]);
                let answer = check(&table, &plain, (method, pick(rng, &HOSTS), &path), seed);
                *outcomes.entry(answer.parse::<u16>().unwrap_or(200)).or_insert(0) += 1;
            }
        }
    }
    let all_are_common = outcomes.len() == 3 && outcomes.values().all(|&count| count > 1000);
    assert!(all_are_common, "{outcomes:?}");
}

fn check(
    table: &RouteTable<String>,
    plain: &BTreeMap<String, Plain>,
    (method, host, path): (&str, &str, &str),
    seed: u64,
) -> String {
    let takes = |route: &Plain| ["", host].contains(&route.host) && route.path.is_match(path);
    let mut matching: Vec<_> = plain.iter().filter(|(_, route)| takes(route)).collect();
    matching.sort_by_key(|&(key, route)| (&route.order, key));
    let texts: Vec<_> = matching.iter().map(|(_, route)| &route.text).collect();
    let context = format!("seed {seed}: {method} {host}{path} among {texts:?}");
    let path_bytes = path.as_bytes();

    let candidates = table.candidates(method, host, path_bytes);
    let keys = candidates.iter().map(|candidate| candidate.value);
    assert!(keys.eq(matching.iter().map(|&(key, _)| key)), "{context}");
    for (key, route) in &matching {
        let groups = route.path.captures(path).unwrap();
        let names = route.path.capture_names().flatten();
        let value = |name| groups.name(name).map_or("", |group| group.as_str());
        let mut expected: Vec<_> = names.map(|n| format!("{n}={}", value(n))).collect();
        let mut found = parameters(table, key, path_bytes);
        expected.sort();
        found.sort();
        assert_eq!(found, expected, "{context}");
    }

    let allows = |route: &Plain| route.methods.as_ref().is_none_or(|m| m.contains(&method));
    let expected = match matching.iter().find(|(_, route)| allows(route)) {
        Some((key, _)) => key,
        None if matching.is_empty() => "404",
        None => "405",
    };
    assert_eq!(outcome(table.lookup(method, host, path_bytes)), expected, "{context}");
    expected.to_owned()
}

fn native(rng: &mut Rng) -> (Pattern, Plain) {
    let host = pick(rng, &HOSTS);
    let mut methods = (rng.u8(..4) > 0).then(|| pick(rng, &METHODS).to_vec());
    let mut text = format!("{} {host}", methods.clone().unwrap_or_default().join(","));
    let mut path = String::from("^");
    let mut order = vec![i64::from(host.is_empty())];
    let depth = rng.u8(..4);
    for _ in 0..depth {
        let segments = [
            ("a", "a", 0),
            ("b", "b", 0),
            ("a1", "a1", 0),
            ("{x:[0-9]+}", "[0-9]+", 1),
            ("{x:a.*}", "a[^/]*", 1),
            ("{x:.+1}", "[^/]+1", 1),
            ("{x:a|b}", "(a|b)", 1),
            ("{x:b}", "b", 1),
            ("{x}", "[^/]+", 2),
        ];
        let (written, expression, specificity) = pick(rng, &segments);
        text.extend(["/", written]);
        path.extend(["/", expression]);
        order.push(specificity);
    }
    let endings: [(_, _, &[i64]); 3] =
        [("/*", "(/.*)?$", &[4]), ("/", "/$", &[0, 3]), ("", "$", &[3])];
    let (written, expression, specificity) = pick(rng, &endings[..if depth == 0 { 2 } else { 3 }]);
    text.push_str(written);
    order.extend(specificity);
    order.push(match &mut methods {
        Some(methods) if methods.contains(&"GET") => {
            methods.push("HEAD");
            1
        }
        Some(_) => 0,
        None => 2,
    });
    let path = Regex::new(&(path + expression)).unwrap();
    let order = (order, String::new());
    (parse_native(&text).unwrap(), Plain { text, host, methods, path, order })
}

fn fission(rng: &mut Rng) -> (Pattern, Plain) {
    let expressions = [
        "[0-9]+",
        ".*",
        ".+?",
        "a.*",
        ".*/b",
        "a/[ab]+/",
        "a|b/a",
        "[ab]*1",
        "a?",
        "(a|b)+",
        "b",
        "(?P<inner#>a)?[b1]*",
    ];
    let mut template = String::from("/");
    let mut path = String::from("^/");
    for index in 0..rng.u8(..7) {
        match rng.u8(..10) {
            0 | 1 => {
                template += &format!("{{v{index}}}");
                path += &format!("(?P<v{index}>[^/]+)");
            }
            2..=4 => {
                let expression = pick(rng, &expressions).replace('#', &index.to_string());
                template += &format!("{{v{index}:{expression}}}");
                path += &format!("(?P<v{index}>{expression})");
            }
            _ => {
                let literal = pick(rng, &["/", "/", "/a", "a", "b/", "1"]);
                template += literal;
                path += literal;
            }
        }
    }
    let anchoring = pick(rng, &[Anchoring::Exact, Anchoring::Exact, Anchoring::Prefix]);
    let mut prefix_len = 0;
    if anchoring == Anchoring::Exact {
        path.push('$');
    } else {
        template.push('/');
        path.push('/');
        prefix_len = template.len() as i64;
    }
    let (host, methods) = (pick(rng, &HOSTS), pick(rng, &METHODS));
    let (created, namespace, name) =
        (rng.i64(-1..2), pick(rng, &["a", "ab"]), pick(rng, &["b", "z"]));
    let trigger = Trigger {
        host,
        methods: Some(methods),
        template: &template,
        anchoring,
        created,
        namespace,
        name,
    };
    let class = [host.is_empty(), anchoring == Anchoring::Prefix].map(i64::from);
    let plain = Plain {
        text: format!("{trigger:?}"),
        host,
        methods: Some(methods.to_vec()),
        path: Regex::new(&path).unwrap(),
        order: (vec![class[0], class[1], -prefix_len, created], format!("{namespace} {name}")),
    };
    (parse_fission(&trigger).unwrap(), plain)
}

#[test]
fn native_routes_agree_with_a_linear_scan() {
    compare(native, &["a", "b", "a1", "1", "ab", ""]);
}

#[test]
fn fission_routes_agree_with_a_linear_scan() {
    compare(fission, &["a", "b", "a1", "1", "ab", "aa", "ba1", ""]);
}
