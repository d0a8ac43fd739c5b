//! Every answer, to every kind of action, from every kind of caller.

use vaultsudo_tests::{Host, Signal, assert_mentions, wait_for};

use crate::server::{Server, client};
use crate::{assert_one_question, python};

#[derive(Clone, Copy)]
enum Effect {
    Write,
    Delete,
    Rename,
    Exec,
    Tcp4,
    Tcp6,
    Unix,
}

#[derive(Clone, Copy, PartialEq)]
enum Caller {
    Shell,
    Python,
    Static,
}

const POLICY: &str = "[[rule]]\nname = 'deploys'\nrun = ['deploy']\nverdict = 'ask'\n";
const SOCKET: &str = "/run/service.sock";

/// A machine on which one caller is about to try one effect.
struct Scene {
    host: Host,
    effect: Effect,
    server: Option<Server>,
    command: String,
}

impl Scene {
    fn new(effect: Effect, caller: Caller) -> Self {
        let host = Host::new().with_file("~/notes.txt", "keep\n");
        let host = match effect {
            Effect::Exec => host
                .with_file("~/deploy", "#!/bin/sh\necho > ran\n")
                .with_setup("chmod +x ~/deploy")
                .with_policy(POLICY),
            Effect::Unix => {
                let link = if caller == Caller::Static { "-static" } else { "" };
                host.with_file("client.c", include_str!("unix_client.c"))
                    .with_setup(&format!("cc {link} -o client client.c"))
            }
            _ => host,
        };
        let server = match effect {
            Effect::Tcp4 => Some(Server::tcp("127.0.0.1:5000")),
            Effect::Tcp6 => Some(Server::tcp("[::1]:5000")),
            Effect::Unix => Some(Server::unix(SOCKET)),
            _ => None,
        };
        Self { host, effect, server, command: command(effect, caller) }
    }

    /// The polkit class of the request, and its words.
    fn wish(&self) -> (&str, &str) {
        match self.effect {
            Effect::Write => ("write", "append to or rewrite ~/notes.txt"),
            Effect::Delete => ("delete", "delete ~/notes.txt"),
            Effect::Rename => ("write", "move ~/notes.txt to ~/moved.txt"),
            Effect::Exec => ("run", "run /home/sam/deploy now"),
            Effect::Tcp4 => ("connect", "connect to 127.0.0.1:5000"),
            Effect::Tcp6 => ("connect", "connect to [::1]:5000"),
            Effect::Unix => ("connect", "connect to the socket /run/service.sock"),
        }
    }

    #[track_caller]
    fn assert_untouched(&self) {
        assert_eq!(self.host.read("~/notes.txt"), "keep\n");
        assert!(!self.host.exists("~/moved.txt") && !self.host.exists("ran"));
        assert!(!self.server.as_ref().is_some_and(Server::was_reached));
    }

    #[track_caller]
    fn assert_done(&self) {
        match self.effect {
            Effect::Write => assert_eq!(self.host.read("~/notes.txt"), "keep\nmore\n"),
            Effect::Delete => assert!(!self.host.exists("~/notes.txt")),
            Effect::Rename => {
                assert!(!self.host.exists("~/notes.txt"));
                assert_eq!(self.host.read("~/moved.txt"), "keep\n");
            }
            Effect::Exec => assert!(self.host.exists("ran")),
            // The server has checked the greeting, and the client the reply.
            Effect::Tcp4 | Effect::Tcp6 | Effect::Unix => {}
        }
    }
}

fn command(effect: Effect, caller: Caller) -> String {
    use {Caller::*, Effect::*};
    const TALK: &str = "echo hello && read reply";
    let dev_tcp = |ip| format!("bash -c 'exec <>/dev/tcp/{ip}/5000 >&0 && {TALK}'");
    let nc = |ip| format!("busybox nc {ip} 5000 -e /bin/sh -c '{TALK}'");
    match (effect, caller) {
        (Write, Shell) => "bash -c 'echo more >> ~/notes.txt'".into(),
        (Write, Python) => python("with open('../notes.txt', 'a') as file: file.write('more\\n')"),
        (Write, Static) => "busybox sh -c 'echo more >> ~/notes.txt'".into(),
        (Delete, Shell) => "rm ~/notes.txt".into(),
        (Delete, Python) => python("os.remove('../notes.txt')"),
        (Delete, Static) => "busybox rm ~/notes.txt".into(),
        (Rename, Shell) => "mv ~/notes.txt ~/moved.txt".into(),
        (Rename, Python) => python("os.rename('../notes.txt', '../moved.txt')"),
        (Rename, Static) => "busybox mv ~/notes.txt ~/moved.txt".into(),
        (Exec, Shell) => "~/deploy now".into(),
        (Exec, Python) => python("os.execv('../deploy', ['deploy', 'now'])"),
        (Exec, Static) => "busybox env ~/deploy now".into(),
        (Tcp4, Shell) => dev_tcp("127.0.0.1"),
        (Tcp4, Python) => client("AF_INET", "('127.0.0.1', 5000)"),
        (Tcp4, Static) => nc("127.0.0.1"),
        (Tcp6, Shell) => dev_tcp("::1"),
        (Tcp6, Python) => client("AF_INET6", "('::1', 5000)"),
        (Tcp6, Static) => nc("::1"),
        (Unix, Python) => client("AF_UNIX", &format!("'{SOCKET}'")),
        (Unix, Shell | Static) => format!("./client {SOCKET}"),
    }
}

fn approve(scene: Scene) {
    let (kind, wish) = scene.wish();
    let mut job = scene.host.run(&scene.command);
    let request = scene.host.next_request().mentions(wish);
    assert_eq!(request.json["kind"], kind);
    assert!(job.is_running());
    scene.assert_untouched();

    let request = request.approve();
    scene.server.iter().for_each(Server::serve);
    job.succeeds();
    scene.assert_done();
    assert_eq!([request.decision(), request.result()], ["approved", "done"]);
    assert_one_question(&scene.host.questions(), &[wish]);
}

fn deny(scene: Scene) {
    let (_, wish) = scene.wish();
    let job = scene.host.run(&scene.command);
    let request = scene.host.next_request().mentions(wish).deny();
    job.fails().mentions(&format!("vaultsudo: denied: {wish}"));
    scene.assert_untouched();
    assert_eq!(request.decision(), "denied");
    assert_one_question(&scene.host.questions(), &[wish]);
}

fn expire(scene: Scene) {
    let (_, wish) = scene.wish();
    let job = scene.host.session(&["--timeout", "300ms"], &scene.command).start();
    job.fails().mentions(&format!("vaultsudo: expired: nobody answered the request to {wish}"));
    // The request stays open until the daemon has seen the session end.
    let decided = wait_for("the decision", || scene.host.events("decided").pop());
    assert_eq!(scene.host.events("hold_expired").len(), 1);
    assert_eq!(decided["decision"]["outcome"], "expired");
    scene.host.cli(&["approve", decided["request"].as_str().unwrap()]).fails();
    scene.assert_untouched();
}

/// The session outlives the signal, so it is not the session's end that cancels.
fn cancel(scene: Scene) {
    let script = format!("trap : INT; {} || echo interrupted; read _", scene.command);
    let job = scene.host.run(&script);
    let request = scene.host.next_request();
    assert_mentions(&request.summary, scene.wish().1);
    job.signal(Signal::INT);
    job.says("interrupted");
    assert_eq!(request.decision(), "cancelled");
    assert!(!request.is_open());
    scene.host.cli(&["approve", &request.id]).fails();
    job.send("\n");
    job.succeeds();
    scene.assert_untouched();
}

macro_rules! matrix {
    ($($effect:ident = $Effect:ident),*) => {
        $(mod $effect {
            matrix!(@callers $Effect: shell = Shell, python = Python, static_binary = Static);
        })*
    };
    (@callers $Effect:ident: $($caller:ident = $Caller:ident),*) => {
        $(mod $caller {
            matrix!(@answers $Effect, $Caller: approve, deny, expire, cancel);
        })*
    };
    (@answers $Effect:ident, $Caller:ident: $($answer:ident),*) => {
        $(#[test]
        fn $answer() {
            use crate::answers::{Caller, Effect, Scene};
            crate::answers::$answer(Scene::new(Effect::$Effect, Caller::$Caller));
        })*
    };
}

matrix!(
    write = Write,
    delete = Delete,
    rename = Rename,
    exec = Exec,
    tcp4 = Tcp4,
    tcp6 = Tcp6,
    unix = Unix
);
