//! A test's temporary folder, and every process that works in it.
//!
//! The config is in `site/`, so that logs, state and gates do not look like edits to it.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock};

use tempfile::TempDir;

use super::{Process, Signal, eventually};

pub const BINARY: &str = env!("CARGO_BIN_EXE_fngate");
pub const SUPPORT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gateway/support");

/// The interpreter itself: the `python3` on PATH may be a slow wrapper.
pub static PYTHON: LazyLock<String> = LazyLock::new(|| {
    let found = Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).output();
    String::from_utf8(found.expect("python3 on PATH").stdout).unwrap().trim().to_owned()
});

/// When the last clone is dropped, the folder is deleted and its processes are killed.
#[derive(Clone)]
pub struct Sandbox(Arc<Folder>);

struct Folder(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        let folder = TempDir::with_prefix("fngate-").unwrap();
        fs::create_dir(folder.path().join("site")).unwrap();
        Self(Arc::new(Folder(folder)))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.0.path().join(name)
    }

    /// Replaces a file in one step, as editors do.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path("draft"), contents).unwrap();
        fs::rename(self.path("draft"), self.path(name)).unwrap();
    }

    /// Empty if the file is missing. A last line that is still being written is left out.
    pub fn read_lines(&self, name: &str) -> String {
        let bytes = fs::read(self.path(name)).unwrap_or_default();
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        String::from_utf8_lossy(&bytes[..whole]).into_owned()
    }

    /// The program and arguments that run `function.py`.
    pub fn function_command(&self) -> [String; 4] {
        let home = self.0.0.path().display().to_string();
        [PYTHON.clone(), "-IS".into(), format!("{SUPPORT}/function.py"), home]
    }

    /// Saves the config, with `$FUNCTION` standing for [`Self::function_command`].
    pub fn configure(&self, yaml: &str) {
        let command = self.function_command().map(|word| format!("'{word}'")).join(" ");
        self.write("site/fngate.yaml", yaml.replace("$FUNCTION", &command));
    }

    /// Lets go on whatever waits for this gate in `function.py`.
    pub fn open_gate(&self, gate: &str) {
        fs::write(self.path(&format!("{gate}.gate")), "").unwrap();
    }

    /// The events of `function.py` that begin with `prefix`, in order, each with its process.
    pub fn events(&self, prefix: &str) -> Vec<(Process, String)> {
        let journal = self.read_lines("journal");
        let events = journal.lines().map(|line| line.split_once(' ').unwrap());
        events
            .filter(|(_, event)| event.starts_with(prefix))
            .map(|(pid, event)| (Process(pid.parse().unwrap()), event.to_owned()))
            .collect()
    }

    /// The processes of the first `count` such events.
    #[track_caller]
    pub fn wait_for_events(&self, prefix: &str, count: usize) -> Vec<Process> {
        eventually(&format!("{count} of {prefix:?} in the journal"), || {
            let events = self.events(prefix);
            match events.get(..count) {
                Some(first) => Ok(first.iter().map(|(process, _)| *process).collect()),
                None => Err(events.len()),
            }
        })
    }

    pub fn processes(&self) -> Vec<Process> {
        Process::working_in(self.0.0.path())
    }

    /// A command that works in `site/`, free of the developer's own `FNGATE_…` settings.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("site")).stdin(Stdio::null());
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().starts_with("FNGATE_") || name == "RUST_LOG" {
                command.env_remove(name);
            }
        }
        command
    }

    /// Runs a short command of the binary. Gives its exit status and all that it printed.
    pub fn fngate(&self, arguments: &[&str]) -> (Option<i32>, String) {
        let output = self.command(BINARY).args(arguments).output().unwrap();
        let printed = [output.stdout, output.stderr].concat();
        (output.status.code(), String::from_utf8(printed).unwrap())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // One may fork while it is being killed, so look again.
        while let left @ [_, ..] = &Process::working_in(self.0.path())[..] {
            left.iter().for_each(|process| process.signal(Signal::KILL));
        }
    }
}
