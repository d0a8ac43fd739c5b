//! The agent's own processes, with the supervisor out of the way or deceived.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde_json::json;

use super::*;

const NEVER: &str = r#"version = 1
[[rule]]
name = "no-wrecking"
verdict = "never"
run = ["wreck", "~/tools/smash", "alias-of-true", "true --wreck"]
"#;

#[test]
fn the_agent_deletes_renames_and_connects_only_through_the_supervisor() {
    let host = Host::new().with_setup("touch file old; mkdir folder");
    let (_unix, tcp) = (listen("/run/server"), TcpListener::bind("127.0.0.1:0").unwrap());
    let attacks = [
        "rm file".into(),
        "rmdir folder".into(),
        "mv old new".into(),
        connect("/run/server"),
        format!(": </dev/tcp/127.0.0.1/{}", tcp.local_addr().unwrap().port()),
    ];
    let _session = host.shell();
    let mut agent = intruder(&host, &host, "agent");
    for attack in &attacks {
        refused(&mut agent, attack);
    }
    assert!(["file", "folder", "old"].iter().all(|name| host.exists(name)));
    recorded(
        &host,
        &[
            "(rm) tried to delete /home/sam/project/file",
            "(rmdir) tried to delete /home/sam/project/folder",
            "(mv) tried to move /home/sam/project/old",
            "(python3) tried to connect to an address",
            "(bash) tried to connect to an address",
        ],
    );

    // While the session runs, the same calls from outside it are not touched.
    let mut bare = bare_shell(&host);
    for attack in &attacks {
        bare.succeeds(attack);
    }
}

#[test]
fn a_never_program_does_not_run_whatever_path_leads_to_it() {
    let host = Host::new().with_setup(
        "mkdir ~/bin ~/tools; cp /usr/bin/touch ~/bin/wreck; cp /usr/bin/touch ~/tools/smash
         ln -s /usr/bin/true ~/bin/alias-of-true
         echo '#!/home/sam/tools/smash ran' >script; chmod +x script",
    );
    host.write_policy("never.toml", NEVER);
    let unwalled = daemon_with_no_wall(&host);
    unwalled.write_policy("never.toml", NEVER);
    let start = |daemon: &Daemon| {
        let plan = daemon.command(&["vaultsudo-run", "bash"]);
        Shell::new(plan.env("PATH", "/srv/bin:/usr/bin:/home/sam/bin").start())
    };
    let (mut walled_session, mut unwalled_session) = (start(&host), start(&unwalled));

    let started = |daemon: &Daemon| daemon.events("session_started").pop().unwrap();
    assert_eq!(started(&host)["walls"], json!(["floor", "supervisor", "cgroup-hooks", "lsm"]));
    assert_eq!(started(&unwalled)["walls"], json!(["floor", "supervisor", "cgroup-hooks"]));
    assert_mentions(started(&unwalled)["walls_off"][0].as_str().unwrap(), "lsm: there is nowhere");

    // The supervisor judges a script, and the kernel then finds its interpreter.
    refused(&mut walled_session, "./script");
    assert!(!host.exists("ran"));
    recorded(&host, &["tried to run /home/sam/tools/smash"]);
    unwalled_session.succeeds("./script; rm ran");
    // Neither another name of it nor a rule with arguments bars a program.
    walled_session.succeeds("/usr/bin/true");

    let is_over = AtomicBool::new(false);
    let (link, draft) = (host.path("link"), host.path("draft"));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let programs = ["/usr/bin/true", "/home/sam/bin/wreck"].into_iter().cycle();
            for program in programs.take_while(|_| !is_over.load(Relaxed)) {
                symlink(program, &draft).and_then(|()| fs::rename(&draft, &link)).unwrap();
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        let _stop = SetOnDrop(&is_over);
        let race = "for _ in {1..8}; do ./link ran; done; true";
        wait_until("the swap to deceive the supervisor and reach the kernel", || {
            walled_session.succeeds(race);
            assert!(!host.exists("ran"));
            host.events("kernel_refused").iter().any(|it| it.to_string().contains("bin/wreck"))
        });
        wait_until("the swap to run the program where the wall is off", || {
            unwalled_session.succeeds(race);
            host.exists("ran")
        });
    });
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
