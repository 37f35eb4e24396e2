//! Recording exchanges, and sending them again.

mod capture;
mod replay;
mod store;

use serde_json::Value;

use crate::support::*;

/// For what does not depend on the driver.
const ANY: Io = Io("auto");

impl Gateway {
    /// Runs a command against this gateway.
    fn command(&self, arguments: &[&str]) -> (Option<i32>, String) {
        let admin = self.admin_address.to_string();
        self.sandbox.fngate(&[arguments, &["--admin", &admin]].concat())
    }

    #[track_caller]
    fn output(&self, arguments: &[&str]) -> String {
        let (status, printed) = self.command(arguments);
        assert_eq!(status, Some(0), "{printed}");
        printed
    }

    #[track_caller]
    fn refusal(&self, arguments: &[&str]) -> String {
        let (status, printed) = self.command(arguments);
        assert_eq!(status, Some(1), "{printed}");
        printed
    }

    /// Whole, and the newest first.
    #[track_caller]
    fn records(&self) -> Vec<Value> {
        let page = self.admin("/api/records?full=true&limit=1000").ok().json();
        page["records"].as_array().unwrap().clone()
    }

    #[track_caller]
    fn newest_id(&self) -> String {
        self.records()[0]["id"].as_str().unwrap().to_owned()
    }

    fn store_holds(&self, text: &str) -> bool {
        let file = std::fs::read(self.sandbox.path("state/records.redb")).unwrap();
        memchr::memmem::find(&file, text.as_bytes()).is_some()
    }
}
