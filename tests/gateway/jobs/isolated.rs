//! `examples/isolated`, with the real bubblewrap.

use super::*;

#[test]
fn instances_on_tcp_reach_each_other_and_sealed_ones_reach_nobody() {
    let gateway = Sandbox::copy_of("examples/isolated").with_tools(URING).start();
    let reaches = |from: &str, to: &str| {
        let place = gateway.get(&format!("/{to}")).ok().json()["at"].clone();
        let target = format!("/{from}?to={}", place.as_str().unwrap());
        gateway.get(&target).ok().json()["reaches"] == true
    };
    assert!(reaches("open-1", "open-2"));
    assert!(reaches("open-1", "sealed-2"));
    assert!(reaches("sealed-1", "sealed-1"));
    assert!(!reaches("sealed-1", "open-2"));
    assert!(!reaches("sealed-1", "sealed-2"));
}
