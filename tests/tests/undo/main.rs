//! `vaultsudo diff`, `undo` and `checkpoint`, on real sessions.

#[path = "../faithful/calls.rs"]
mod calls;
mod cases;
mod commands;
mod others;
mod random;
mod store;

use std::ops::Deref;
use std::path::{Path, PathBuf};

use vaultsudo_tests::{Host, Job, Output, ROOT, SAM, Signal, Tree};

/// The workspace's file system, and whether the store is on it too.
#[derive(Clone, Copy)]
enum Disks {
    Tmpfs,
    TmpfsApart,
    Ext4,
    Ext4Apart,
}

/// A host with a workspace of its own.
struct Site {
    host: Host,
    workspace: String,
}

impl Site {
    fn on(disks: Disks, setup: &str) -> Self {
        let host = Host::new();
        let top = match disks {
            Disks::Tmpfs | Disks::Ext4 => host.root().display().to_string(),
            Disks::TmpfsApart | Disks::Ext4Apart => "/srv/disk".into(),
        };
        let mount = match disks {
            Disks::Tmpfs | Disks::TmpfsApart => "mount -t tmpfs -o mode=755 disk",
            Disks::Ext4 | Disks::Ext4Apart => {
                "truncate -s 128M /srv/image; mkfs.ext4 -q -b 4096 -i 4096 /srv/image; mount -o loop /srv/image"
            }
        };
        let workspace = format!("{top}/project");
        host.stop_daemon(Signal::TERM);
        let script = format!(
            "PATH=$PATH:/usr/sbin; mkdir -p {top}; {mount} {top}; install -d -o sam -g sam {workspace}"
        );
        host.command(&["bash", "-ec", &script]).user(ROOT).start().succeeds();
        host.start_daemon();
        let site = Self { host, workspace };
        site.outside(setup);
        site
    }

    fn new(setup: &str) -> Self {
        Self::on(Disks::Tmpfs, setup)
    }

    /// /tmp and the workspace are then on one mount, so that `mv` renames and `ln` links.
    fn in_tmp(self) -> Self {
        self.bare(&format!("cp -a {} /tmp", self.workspace)).succeeds();
        Self { workspace: "/tmp/project".into(), ..self }
    }

    fn with_settings(self, text: &str) -> Self {
        std::fs::write(self.root().join("undo.toml"), text).unwrap();
        self
    }

    #[track_caller]
    fn outside(&self, script: &str) -> String {
        self.command(&["bash", "-ec", script]).cwd(&self.workspace).start().succeeds().stdout
    }

    fn start(&self, script: &str) -> Job {
        self.session(&[], &format!("set -e; {script}")).cwd(&self.workspace).start()
    }

    /// The script must succeed, and ask nothing.
    #[track_caller]
    fn agent(&self, script: &str) -> Output {
        let session = self.session(&["--timeout", "1ms"], &format!("set -e; {script}"));
        session.cwd(&self.workspace).start().succeeds()
    }

    /// Starts `vaultsudo` as Sam in the workspace.
    fn vaultsudo(&self, words: &str) -> Job {
        let argv: Vec<_> = ["vaultsudo"].into_iter().chain(words.split(' ')).collect();
        self.command(&argv).cwd(&self.workspace).start()
    }

    /// Returns the checkpoint that takes this undo back.
    #[track_caller]
    fn undo(&self, options: &str) -> String {
        let said = self.vaultsudo(format!("undo --yes {options}").trim()).succeeds().stdout;
        let number = said.rsplit("--to ").next().and_then(|rest| rest.split('`').next());
        number.unwrap().into()
    }

    /// Each as `CHANGE PATH`, with any obstacle after it.
    #[track_caller]
    fn changes(&self, options: &str) -> Vec<String> {
        let changes = self.vaultsudo(format!("diff --json {options}").trim()).succeeds().list();
        let line = |it: &serde_json::Value| {
            let words = ["change", "path", "obstacle"].map(|key| it[key].as_str());
            let line = words.into_iter().flatten().collect::<Vec<_>>().join(" ");
            line.replace(&format!("{}/", self.workspace), "")
        };
        changes.iter().map(line).collect()
    }

    fn snapshot(&self) -> Tree {
        Tree::exact(Path::new(&self.workspace))
    }

    #[track_caller]
    fn is_as(&self, tree: &Tree) {
        let differences = self.snapshot().differences(tree);
        assert!(differences.is_empty(), "{}", differences.join("\n"));
    }

    fn store(&self) -> PathBuf {
        self.root().join("undo").join(SAM.uid.to_string())
    }

    fn kill_supervisor(&self) {
        let is_it = |it: &vaultsudo_tests::Process| it.program == "vaultsudo-supervisor";
        self.processes().into_iter().filter(is_it).for_each(|it| it.signal(Signal::KILL));
    }
}

impl Deref for Site {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

/// As the line at a session's exit names it.
#[track_caller]
fn session_of(output: &Output) -> String {
    let (_, rest) = output.exit_line.split_once("`vaultsudo undo ").expect("there is an exit line");
    rest.split('`').next().unwrap().into()
}

const REPOSITORY: &str =
    "git init -q -b main; git config user.name Sam; git config user.email sam@shop.test
    mkdir src; echo one > src/main.c; echo two > README; echo '*.db' > .gitignore
    git add .; git commit -qm Start";
