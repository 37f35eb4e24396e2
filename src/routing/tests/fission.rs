use super::*;

fn exact(template: &str) -> Trigger<'_> {
    Trigger {
        host: "",
        methods: Some(&["get"]),
        template,
        anchoring: Anchoring::Exact,
        created: 0,
        namespace: "default",
        name: "t",
    }
}

fn prefix(template: &str) -> Trigger<'_> {
    Trigger { anchoring: Anchoring::Prefix, ..exact(template) }
}

/// Each trigger's key and value are its position.
fn table(triggers: &[Trigger]) -> RouteTable<usize> {
    let mut table = RouteTable::default();
    for (index, trigger) in triggers.iter().enumerate() {
        table.insert(index.to_string().into(), &parse_fission(trigger).unwrap(), index);
    }
    table
}

/// The parameters, or `None` if the trigger does not take the path.
fn take(trigger: Trigger, path: &[u8]) -> Option<String> {
    let table = table(&[trigger]);
    let found = table.lookup("GET", "", path) == Lookup::Found(&0);
    found.then(|| parameters(&table, "0", path).join(" "))
}

#[test]
fn a_repeated_name_has_its_last_value_and_an_expression_may_be_empty() {
    assert_eq!(take(exact("/{a}/{a}-{a}"), b"/1/2-3").unwrap(), "a=3");
    assert_eq!(take(exact("/emp/{x:}"), b"/emp/").unwrap(), "x=");
    assert_eq!(take(exact("/emp/{x:}"), b"/emp/a"), None);
}

#[test]
fn the_first_match_wins_by_class_length_age_namespace_and_name() {
    // Worst first, so that the keys' own order cannot pass the test.
    let triggers = [
        prefix("/"),
        Trigger { created: 9, ..prefix("/u/") },
        Trigger { namespace: "ab", name: "a", ..exact("/u/me") },
        Trigger { namespace: "a", name: "z", ..exact("/u/me") },
        Trigger { namespace: "a", name: "y", ..exact("/u/me") },
        Trigger { created: -1, ..exact("/u/{id}") },
        Trigger { host: "A.example:80", ..prefix("/") },
        Trigger { host: "a.example", created: 9, ..exact("/{all:.*}") },
    ];
    let mut table = table(&triggers);
    for index in (0..triggers.len()).rev() {
        assert_eq!(ask(&table, "GET a.EXAMPLE:8080/u/me"), index.to_string());
        table.remove(&index.to_string());
    }
}

#[test]
fn only_the_listed_methods_are_taken() {
    let with = |methods, template| Trigger { methods, ..exact(template) };
    let table = table(&[exact("/a"), with(Some(&[]), "/b"), with(None, "/c")]);
    let requests = ["GET /a", "HEAD /a", "GET /b", "BREW /c"];
    assert_eq!(requests.map(|r| ask(&table, r)), ["0", "405", "405", "2"]);
}

#[test]
fn templates_yield_their_parameters() {
    for (trigger, path, expected) in [
        (exact("/f/{name}.{ext}"), "/f/a.b.c", Some("name=a.b ext=c")),
        (exact("/v{n}/x"), "/v2/x", Some("n=2")),
        (exact("/v{n}/x"), "/v/x", None),
        (exact("/{id:u-[0-9]{2}x}"), "/u-12x", Some("id=u-12x")),
        (exact("/f/{p:.+}/raw"), "/f/a/raw/b/raw", Some("p=a/raw/b")),
        (exact("/{d:(?P<y>[0-9]+)(-(?P<m>.))?}"), "/20", Some("d=20 y=20 m=")),
        (prefix("/{p:.+}/x"), "/a/x/b/x/c", Some("p=a/x/b")),
        (prefix("/a/"), "/a", None),
        (prefix("/a/"), "/a//../b", Some("")),
        (exact("/a"), "/a/", None),
        (exact("/a//b}"), "/a//b}", Some("")),
    ] {
        assert_eq!(take(trigger, path.as_bytes()).as_deref(), expected, "{trigger:?}");
    }
}

#[test]
fn expressions_mean_what_they_do_in_re2() {
    for (expression, taken, refused) in [
        (r"\d+", "12", "١٢"),
        (r"[\w-]+", "a-1", "é"),
        (r"[\w-.]+", "a-.", ","),
        (r"[^\W]", "a", "é"),
        (r"\Qa.b\E+", "a.bb", "axb"),
        (r"[[a]]", "[]", "a"),
        (r"[]a]", "]", "b"),
        (r"[a&&b]", "&", "c"),
        (r"[+--]", ",", "a"),
        (r"[[:digit:]x]+", "1x", ":"),
        (r"a{,2}", "a{,2}", "aa"),
        (r"\p{Greek}\pL\x{41}", "αéA", "aéA"),
        (r"\<a\>", "<a>", "a"),
        (r"(?i)ab", "AB", "b"),
        (r"x(?:a+)?", "x", "a"),
        (r"..", "éé", "é"),
    ] {
        let template = format!("/{{v:{expression}}}");
        let takes = |text| take(exact(&template), format!("/{text}").as_bytes()).is_some();
        assert!(takes(taken) && !takes(refused), "{expression}");
    }
}

#[test]
fn a_byte_that_is_not_utf8_is_one_character() {
    let found = take(exact("/{a:.}{b}"), b"/\xFF\xC3\xA9");
    assert_eq!(found.as_deref(), Some(r"a=\xff b=\xc3\xa9"));
}

#[test]
fn bad_templates_are_refused() {
    for template in ["", "a", "/{a", "/{}", "/{a-b}", "/{a:[}", "/{a:(?=b)}"] {
        assert!(parse_fission(&exact(template)).is_err(), "{template}");
    }
}
