use super::*;

fn table<'a>(routes: &[&'a str]) -> RouteTable<&'a str> {
    let mut table = RouteTable::default();
    for &route in routes {
        table.insert(route.into(), &parse_native(route).unwrap(), route);
    }
    table
}

#[test]
fn each_route_wins_once_those_more_specific_are_gone() {
    let routes = [
        "shop.example/*",
        "HEAD /a/1",
        "GET /a/1",
        "/a/1",
        "/a/1/*",
        "/a/{id:[0-9]+}",
        "/a/{id}",
        "/a/*",
        "/{x}/1",
        "/*",
    ];
    let mut table = table(&routes);
    for route in routes {
        assert_eq!(ask(&table, "HEAD shop.example/a/1"), route);
        assert_eq!(table.remove(route), Some(route));
    }
    assert_eq!(ask(&table, "HEAD shop.example/a/1"), "404");
    assert!(table.is_empty());
}

#[test]
fn a_subtree_takes_its_root_but_not_a_longer_name() {
    let table = table(&["/api/*", "/one", "/{x}/end"]);
    for path in ["/api", "/api/", "/api/a/b"] {
        assert_eq!(ask(&table, &format!("GET {path}")), "/api/*");
    }
    for path in ["/apix", "/one/", "/", "/ONE"] {
        assert_eq!(ask(&table, &format!("GET {path}")), "404");
    }
    assert_eq!(table.lookup("OPTIONS", "", b"*"), Lookup::NotFound);
    let depth = |route| parse_native(route).unwrap().subtree_depth();
    assert_eq!(["/*", "a/b/{c}/*", "/b"].map(depth), [Some(0), Some(2), None]);
}

#[test]
fn hosts_ignore_case_port_and_final_dot() {
    let table = table(&["Shop.Example./*", "[::1]/*"]);
    for host in ["shop.example", "SHOP.example:8080", "shop.example.:1", "shop.example:"] {
        assert_eq!(ask(&table, &format!("GET {host}/")), "Shop.Example./*");
    }
    assert_eq!(ask(&table, "GET [::1]:80/"), "[::1]/*");
    assert_eq!(ask(&table, "GET [::1]/"), "[::1]/*");
    for host in ["", "shop.example.com", &"a".repeat(9000)] {
        assert_eq!(ask(&table, &format!("GET {host}/")), "404");
    }
}

#[test]
fn a_wrong_method_learns_the_right_ones() {
    let table = table(&["get, post /a", "DELETE /{x}", "PUT /b"]);
    assert_eq!(ask(&table, "PUT /a"), "405");
    assert_eq!(ask(&table, "BREW /a"), "405");
    assert_eq!(table.allowed_methods("", b"/a"), "GET, HEAD, POST, DELETE");
}

#[test]
fn candidates_say_why_they_lost() {
    let table = table(&["/*", "/{x}", "POST /a", "/b"]);
    let candidates = table.candidates("GET", "", b"/a");
    let found: Vec<_> = candidates.iter().map(|c| (*c.value, c.outcome)).collect();
    let expected =
        [("POST /a", Outcome::WrongMethod), ("/{x}", Outcome::Wins), ("/*", Outcome::Outranked)];
    assert_eq!(found, expected);
}

#[test]
fn a_route_is_normalised_like_a_request() {
    assert_eq!(parse_native("//caf%C3%a9/%61%2f"), parse_native("/café/a%2F"));
}

#[test]
fn very_deep_routes_and_paths_are_matched() {
    let deep = "/a".repeat(1000);
    let deeper = format!("{deep}/{{x}}");
    let table = table(&[&deep, &deeper, "/{x}/*"]);
    assert_eq!(ask(&table, &format!("GET {deep}")), deep);
    assert_eq!(ask(&table, &format!("GET {deep}/b")), deeper);
    assert_eq!(ask(&table, &format!("GET {}", "/a".repeat(500_000))), "/{x}/*");
}

#[test]
fn mistakes_come_with_their_fix() {
    for (route, expected) in [
        ("hello", "no path"),
        ("GTE /a", "`GTE` is not an HTTP method"),
        (", /a", "names no method"),
        ("GET/a", "write `GET /a`"),
        ("http://a.example/*", "scheme"),
        ("a.example:8080/*", "every port"),
        ("*.example/*", "name each host"),
        ("bücher.example/*", "xn--"),
        ("/users/:id", "`{id}`"),
        ("/a/*/b", "alone at the end"),
        ("/a*", "alone at the end"),
        ("/a?b=1", "path only"),
        ("/a/../b", "dot segments"),
        ("/100%", "%25"),
        ("/a b", "%20"),
        ("/{a", "never closed"),
        ("/a}", "open the variable"),
        ("/{}", "no valid name"),
        ("/{a:}", "empty expression"),
        ("/{a:(}", "unclosed group"),
        ("/{a:x)(y}", "unopened group"),
        ("/{a:x/y}", "one segment"),
        ("/{a}.json", "shares its segment"),
        (r"/{a:(\pL{500}){500}}", "1 MiB"),
        (&format!("/{{a:{}a{}}}", "(".repeat(999), ")".repeat(999)), "nested"),
        (&"/a".repeat(3000), "4096 bytes"),
    ] {
        let error = parse_native(route).unwrap_err().to_string();
        assert!(error.contains(expected), "{route}: {error}");
    }
}
