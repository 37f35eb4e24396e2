use super::*;

fn normal(raw: &str) -> Result<String, BadPath> {
    let path = normalize(raw.as_bytes(), &mut Vec::new())?.to_vec();
    Ok(String::from_utf8(path).unwrap())
}

#[test]
fn spellings_of_one_path_become_one() {
    for (raw, expected) in [
        ("/%61dmin", "/admin"),
        ("//a///b//", "/a/b/"),
        ("/caf%c3%A9", "/café"),
        ("/a%2fb%20c", "/a%2Fb%20c"),
        ("/%252e%252e", "/%252e%252e"),
        ("/.well-known/.../a..b/..c", "/.well-known/.../a..b/..c"),
    ] {
        assert_eq!(normal(raw).as_deref(), Ok(expected), "{raw}");
    }
}

#[test]
fn a_plain_path_is_not_copied() {
    let mut scratch = Vec::new();
    assert_eq!(normalize(b"/a/b.c/", &mut scratch), Ok(&b"/a/b.c/"[..]));
    assert_eq!(scratch.capacity(), 0);
}

#[test]
fn a_dot_segment_is_refused_however_it_is_spelled() {
    for before in ["/", "/a/", "//", "/a%2f", "/a%5c", "/a\\"] {
        for dots in [".", "..", "%2e", "%2E.", ".%2e", "%2e%2E"] {
            for after in ["", "/b", "%2Fb", "%5cb", "\\b", ";x/b"] {
                let raw = format!("{before}{dots}{after}");
                assert_eq!(normal(&raw), Err(BadPath::DotSegment), "{raw}");
            }
        }
    }
}

#[test]
fn a_broken_escape_is_refused() {
    for raw in ["/%", "/a%2", "/%zz", "/%%32e", "/%+1"] {
        assert_eq!(normal(raw), Err(BadPath::BadEscape), "{raw}");
    }
}

#[test]
fn stripping_leaves_the_rest_as_it_was_sent() {
    for (raw, count, expected) in [
        ("/api/a%2Fb//c", 1, "/a%2Fb//c"),
        ("//%61pi//v1/x", 2, "/x"),
        ("/api/", 1, "/"),
        ("/api", 1, ""),
        ("/api", 3, ""),
        ("//api", 0, "//api"),
    ] {
        assert_eq!(strip_segments(raw.as_bytes(), count), expected.as_bytes(), "{raw}");
    }
}
