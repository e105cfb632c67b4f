//! Fetching models, from servers on loopback.

mod addresses;
mod hub;
mod server;

use crate::project::{Project, Run};
use ring::digest::{Algorithm, digest};
use server::Server;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

fn hexadecimal(kind: &'static Algorithm, bytes: &[u8]) -> String {
    digest(kind, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A project that is also the user's home, with a hub of its own. What is meant for any other host
/// ends at `proxy`.
struct User {
    project: Project,
    hub: Server,
    proxy: Server,
    variables: Vec<(&'static str, String)>,
}

impl User {
    fn new(project: Project) -> Self {
        Self { project, hub: Server::start(), proxy: Server::start(), variables: Vec::new() }
    }

    fn set(&mut self, name: &'static str, value: &str) {
        self.variables.push((name, value.to_owned()));
    }

    fn command(&self, words: &str) -> Command {
        let mut command = self.project.command(words);
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            if upper.starts_with("HF_") || upper.starts_with("XDG_") || upper.ends_with("_PROXY") {
                command.env_remove(name);
            }
        }
        command.env("HOME", self.project.path("home")).env("HF_ENDPOINT", &self.hub.origin);
        command.env("HTTPS_PROXY", &self.proxy.origin).env("NO_PROXY", "127.0.0.1");
        command.envs(self.variables.iter().cloned());
        command
    }

    fn succeed(&self, words: &str) -> Run {
        let run = Run::of(&mut self.command(words));
        assert!(run.success, "darknet {words} failed:\n{}", run.stderr);
        run
    }

    /// The command must fail, and say each of `parts`.
    fn refuse(&self, words: &str, parts: &[&str]) -> String {
        let run = Run::of(&mut self.command(words));
        assert!(!run.success, "darknet {words} succeeded");
        assert!(parts.iter().all(|part| run.stderr.contains(part)), "{parts:?}: {}", run.stderr);
        run.stderr
    }

    /// Every file and link in the home folder, hidden ones too.
    fn cached(&self) -> Vec<PathBuf> {
        fn walk(folder: &Path) -> Vec<PathBuf> {
            let paths = fs::read_dir(folder).into_iter().flatten().map(|e| e.unwrap().path());
            paths.flat_map(|path| if path.is_dir() { walk(&path) } else { vec![path] }).collect()
        }
        walk(&self.project.path("home"))
    }
}
