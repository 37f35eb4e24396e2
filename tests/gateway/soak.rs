//! A short run of `tests/soak`.

use crate::support::*;

const SOAK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/soak/soak.py");

#[apply(both_drivers)]
fn mixed_load_and_sabotage_fail_no_other_request_and_leak_nothing(io: Io) {
    let sandbox = Sandbox::new();
    let mut soak = sandbox.command(&PYTHON);
    let output = soak.args(["-B", SOAK, "8", BINARY]).env("FNGATE_IO", io.0).output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&printed));
}
