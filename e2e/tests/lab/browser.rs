//! Headless Chromium, driven by WebDriver.

use crate::harness::*;
use std::{
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

/// A program that is killed, with all that it has started, when this is dropped.
pub struct Running(Child);

impl Running {
    /// Also returns the first line that it prints with this in it.
    pub fn start(command: &mut Command, mark: &str) -> (Self, String) {
        let mut child =
            command.stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let line = lines.find(|line| line.contains(mark)).unwrap();
        (Self(child), line)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process_group(
            rustix::process::Pid::from_child(&self.0),
            rustix::process::Signal::KILL,
        );
        let _ = self.0.wait();
    }
}

/// What keeps Chromium from the network, and lets root run it.
pub fn flags(profile: &Path) -> Vec<String> {
    let quiet = [
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
    ];
    let more = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        .into_iter()
        .chain(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    quiet
        .into_iter()
        .chain(more)
        .map(String::from)
        .chain([format!("--user-data-dir={}", profile.display())])
        .collect()
}

pub struct Browser {
    url: String,
    _driver: Running,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub fn open(address: &str) -> Self {
        let (driver, line) =
            Running::start(Command::new("chromedriver").arg("--port=0"), "successfully on port");
        let (port, profile) =
            (line.trim_end_matches('.').rsplit(' ').next().unwrap(), tempfile::tempdir().unwrap());
        let args = [flags(profile.path()), vec!["--window-size=1280,1130".into()]].concat();
        let mut browser = Self {
            url: format!("http://127.0.0.1:{port}/session"),
            _driver: driver,
            _profile: profile,
        };
        let wishes = json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = browser.call("", Some(json!({"capabilities": {"alwaysMatch": wishes}})));
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.call("/url", Some(json!({"url": address})));
        browser
    }

    pub fn call(&self, path: &str, body: Option<Value>) -> Value {
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--noproxy", "*", &format!("{}{path}", self.url)])
            .args(body.iter().flat_map(|body| ["--json".into(), body.to_string()]));
        let answer =
            serde_json::from_str::<Value>(&output(&mut curl, "").unwrap()).unwrap()["value"].take();
        assert!(answer.get("error").is_none(), "{path}: {answer}");
        answer
    }

    pub fn run(&self, script: &str) -> Value {
        self.call("/execute/sync", Some(json!({"script": script, "args": []})))
    }

    /// Waits until the element with this id shows the words.
    #[track_caller]
    pub fn awaits(&self, id: &str, words: &str) {
        until(words, || {
            self.run(&format!("return document.getElementById('{id}').textContent"))
                .as_str()
                .unwrap()
                .contains(words)
        });
    }
}
