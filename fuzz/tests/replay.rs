//! Runs each target on the inputs that are kept for it.

use std::fs;
use std::path::Path;
use std::process::Command;

#[test]
fn every_kept_input_passes_its_target() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let programs = Path::new(env!("CARGO_BIN_EXE_request")).parent().unwrap();
    for source in fs::read_dir(root.join("fuzz_targets")).unwrap() {
        let source = source.unwrap().path();
        let target = source.file_stem().unwrap();
        let inputs = fs::read_dir(root.join("kept").join(target)).unwrap();
        let inputs: Vec<_> = inputs.map(|input| input.unwrap().path()).collect();
        assert!(!inputs.is_empty(), "{target:?} has no input");
        let run = Command::new(programs.join(target)).args(inputs).output().unwrap();
        assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    }
}
