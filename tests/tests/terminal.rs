//! `vaultsudo-run` as a stand-in for its command: streams, signals, exit status and the terminal.

use std::os::unix::process::ExitStatusExt;

use rustix::termios::{LocalModes, tcgetattr};
use vaultsudo_tests::{Host, Job, Signal, wait_until};

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const CTRL_Z: &str = "\x1a";
/// Says that it runs, in words that the echo of its own text does not hold, and then idles.
const IDLE: &str = "echo up-$((1+1)); while :; do sleep 0.05; done";

fn on_terminal(host: &Host, script: &str) -> Job {
    host.session(&[], script).on_terminal().start()
}

/// A script outside any session, with job control as at a prompt.
fn shell(host: &Host, script: &str) -> Job {
    host.command(&["bash", "-mc", script]).env("IDLE", IDLE).on_terminal().start()
}

fn is_cooked(job: &Job) -> bool {
    tcgetattr(job.terminal()).unwrap().local_modes.contains(LocalModes::ICANON | LocalModes::ECHO)
}

#[test]
fn the_status_is_the_commands() {
    let host = Host::new().with_file("data", "");
    host.run("exit 7").exits(7);
    host.command(&["vaultsudo-run", "no-such-program"]).start().exits(127);
    host.command(&["vaultsudo-run", "./data"]).start().exits(126);
}

#[test]
fn a_fatal_signal_is_repeated_without_a_core_dump() {
    let host = Host::new();
    let script = "ulimit -c hard; exec vaultsudo-run sh -c 'ulimit -c 0; kill -SEGV $$'";
    let status = host.bare(script).finish().status;
    assert_eq!((status.signal(), status.core_dumped()), (Some(libc::SIGSEGV), false));
}

#[test]
fn a_session_that_cannot_start_gives_125_and_the_remedy() {
    let host = Host::new();
    host.bare("vaultsudo-run").exits(125).mentions("Usage");
    host.bare("vaultsudo-run --timeout soon true").exits(125).mentions("--timeout");
    host.bare("vaultsudo-run --workspace ~ true").exits(125).mentions("too wide");
    host.bare("env -u HOME vaultsudo-run true").exits(125).mentions("HOME");
    host.stop_daemon(Signal::TERM);
    host.run("touch ran").exits(125).mentions("vaultsudod --root");
    assert!(!host.exists("ran"));
}

#[test]
fn in_the_home_folder_there_is_no_workspace() {
    let host = Host::new();
    let touch = host.session(&[], "touch project/new").cwd("/home/sam").start();
    host.next_request().mentions("project/new").deny();
    touch.fails().mentions("every change will ask");
}

#[test]
fn a_killed_session_says_so_and_restores_the_terminal() {
    let host = Host::new();
    let mut job = on_terminal(&host, IDLE);
    job.prints("up-2");
    assert!(!is_cooked(&job));
    host.cli(&["kill", host.sessions()[0]["id"].as_str().unwrap()]).succeeds();
    assert_eq!(job.status().code(), Some(137));
    assert!(is_cooked(job.prints("the session was ended")));
}

#[test]
fn a_command_line_larger_than_a_socket_buffer_arrives_whole() {
    let host = Host::new();
    let output = host.bare("vaultsudo-run sh -c 'echo $#' sh $(seq 100000)").succeeds();
    assert_eq!(output.stdout, "100000\n");
}

#[test]
fn signals_reach_the_command() {
    let host = Host::new();
    let traps = "for s in HUP INT QUIT USR1 USR2; do trap \"echo got $s\" $s; done";
    let job = host.run(&format!("ulimit -c 0; {traps}; {IDLE}"));
    job.prints("up-2");
    let signals = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::USR1, Signal::USR2];
    for (signal, name) in signals.into_iter().zip(["HUP", "INT", "QUIT", "USR1", "USR2"]) {
        job.signal(signal);
        job.prints(&format!("got {name}"));
    }
    job.signal(Signal::TERM);
    assert_eq!(job.finish().status.signal(), Some(libc::SIGTERM));
}

#[test]
fn under_nohup_a_hang_up_is_not_passed_on() {
    let host = Host::new();
    let job = host.command(&["nohup", "vaultsudo-run", "bash", "-c", IDLE]).start();
    job.prints("up-2").signal(Signal::HUP);
    job.signal(Signal::TERM);
    assert_eq!(job.finish().status.signal(), Some(libc::SIGTERM));
}

#[test]
fn pipes_carry_any_bytes_and_bring_no_terminal() {
    let host = Host::new();
    let job = host.run("cat; echo errors >&2; ! (: </dev/tty) 2>/dev/null");
    job.send("\x1b]52;c;?\x07\0\r\n");
    let output = job.succeeds();
    assert_eq!((&*output.stdout, &*output.stderr), ("\x1b]52;c;?\x07\0\r\n", "errors\n"));
}

#[test]
fn a_reader_that_leaves_ends_the_command() {
    let host = Host::new().with_setup("mkfifo ~/fifo");
    let piped = host.bare("vaultsudo-run yes | head -1; echo ${PIPESTATUS[0]}").succeeds();
    let relayed = host.bare("head -1 ~/fifo & vaultsudo-run yes >~/fifo; echo $?").succeeds();
    for output in [piped, relayed] {
        assert!(output.stderr.is_empty() && output.stdout.contains("141\n"), "{output:?}");
    }
}

#[test]
fn only_pipes_and_null_enter_the_session() {
    let host = Host::new().with_file("~/in", "");
    let list = "readlink /proc/self/fd/{0,1,2,5} | cut -d: -f1";
    host.bare(&format!("vaultsudo-run bash -c '{list}' <~/in >~/out 2>&- 5<~")).succeeds();
    assert_eq!(host.read("~/out"), "pipe\npipe\n/dev/null\n");
}

#[test]
fn output_and_errors_reach_one_file_whole_and_in_order() {
    let host = Host::new();
    let script = "for i in $(seq 1 2 40000); do echo $i; echo $((i+1)) >&2; done";
    host.bare(&format!("vaultsudo-run bash -c '{script}' >~/log 2>&1 && seq 40000 | cmp - ~/log"))
        .succeeds();
}

#[test]
fn what_the_command_leaves_of_a_file_stays_for_the_next_reader() {
    let host = Host::new().with_setup("seq 100000 >~/in");
    let script = "{ read; vaultsudo-run bash -c 'read n; echo $n'; head -1; } <~/in";
    assert_eq!(host.bare(script).succeeds().stdout, "2\n3\n");
    host.bare("{ vaultsudo-run cat; cat; } <~/in | cmp - ~/in").succeeds();
}

#[test]
fn a_socket_serves_as_input_and_output() {
    let host = Host::new();
    let python = "import socket, subprocess
near, far = socket.socketpair()
near.sendall(b'hello'); near.shutdown(socket.SHUT_WR)
subprocess.run(['vaultsudo-run', 'tr', 'a-z', 'A-Z'], stdin=far, stdout=far, check=True)
print(near.recv(99))";
    host.command(&["python3", "-c", python]).start().succeeds().mentions("HELLO");
}

#[test]
fn output_that_cannot_be_written_is_a_failure() {
    let host = Host::new();
    host.bare("vaultsudo-run echo lost >/dev/full").exits(125).mentions("No space left");
}

#[test]
fn the_terminal_has_the_same_modes_inside_and_afterwards() {
    let host = Host::new();
    let script = "stty erase ^H -ixon; stty -g; vaultsudo-run sh -c 'stty -g; stty raw'; stty -g";
    let output = shell(&host, script).succeeds();
    let modes: Vec<_> = output.stdout.split_whitespace().collect();
    assert_eq!(modes, [modes[0]; 3]);
}

#[test]
fn the_size_follows_the_window() {
    let host = Host::new();
    let job = on_terminal(&host, &format!("trap 'stty size' WINCH; stty size; {IDLE}"));
    job.prints("24 80").prints("up-2").resize(132, 50);
    job.prints("50 132");
}

#[test]
fn all_output_is_shown_before_the_exit() {
    let host = Host::new();
    let expected: String = (1..=100_000).map(|n| format!("{n}\r\n")).collect();
    assert!(on_terminal(&host, "seq 100000").succeeds().stdout == expected);
}

#[test]
fn the_terminal_gets_titles_and_text_but_no_clipboard_read() {
    let host = Host::new();
    let job = on_terminal(&host, r"printf '\e]0;title\a\e]52;c;?\a\e[21t\e[1m日本'");
    assert_eq!(job.succeeds().stdout, "\x1b]0;title\x07\x1b[1m日本");
}

#[test]
fn input_typed_ahead_arrives_with_its_end() {
    let host = Host::new();
    let job = shell(&host, "read; vaultsudo-run tr a-z A-Z");
    job.send(&format!("go\nearly\n{CTRL_D}"));
    job.succeeds().mentions("EARLY");
}

#[test]
fn ctrl_c_interrupts_the_command() {
    let host = Host::new();
    let mut job = on_terminal(&host, "echo up; exec sleep 600");
    job.prints("up").send(CTRL_C);
    assert_eq!(job.status().signal(), Some(libc::SIGINT));
    assert!(is_cooked(&job));
}

#[test]
fn ctrl_z_returns_to_the_shell_and_fg_resumes() {
    let host = Host::new();
    // The second form has a script around `vaultsudo-run`, which must stop with it.
    for start in ["vaultsudo-run sed s/^/got-/", "sh -c 'vaultsudo-run sed s/^/got-/; true'"] {
        let job = shell(&host, &format!("{start}; echo stopped-$?; read; fg"));
        job.send("one\n");
        job.prints("got-one").send(CTRL_Z);
        assert!(is_cooked(job.prints("stopped-148")));
        job.send("\n");
        wait_until("raw mode", || !is_cooked(&job));
        job.send(&format!("two\n{CTRL_D}"));
        job.succeeds().mentions("got-two");
    }
}

#[test]
fn in_the_background_the_keyboard_is_the_shells_until_fg() {
    let host = Host::new();
    let script = "vaultsudo-run sh -c 'echo up; sed s/^/job-/' & read x; echo shell-$x; fg";
    let job = shell(&host, script);
    assert!(is_cooked(job.prints("up")));
    job.send("one\n");
    job.prints("shell-one").send(&format!("two\n{CTRL_D}"));
    job.succeeds().mentions("job-two");
}

#[test]
fn a_pager_keeps_the_keyboard_and_ctrl_c_still_reaches_the_command() {
    let host = Host::new();
    let pager = "trap '' INT; read; read -rsn5 -p pager: keys </dev/tty; echo got-$keys; cat";
    let command = r#"vaultsudo-run bash -c "trap 'echo interrupted; exit' INT; $IDLE""#;
    let job = shell(&host, &format!("{command} | ({pager})"));
    job.prints("pager:");
    wait_until("the pager's modes", || !is_cooked(&job));
    job.send("a b c");
    job.prints("got-a b c").send(CTRL_C);
    job.succeeds().mentions("interrupted");
}

#[test]
fn in_a_pipeline_typed_lines_arrive_and_are_echoed_once() {
    let host = Host::new();
    let job = shell(&host, "vaultsudo-run sh -c 'echo up; cat' | stdbuf -oL tr a-z A-Z");
    assert!(is_cooked(job.prints("UP")));
    job.send("line\n");
    job.prints("LINE").send(CTRL_D);
    assert_eq!(job.succeeds().stdout, "UP\r\nline\r\nLINE\r\n");
}

#[test]
fn with_piped_input_a_password_prompt_gets_the_keyboard() {
    let host = Host::new();
    let script = "read -sp password: word </dev/tty; echo $(cat)-${#word}";
    let job = shell(&host, &format!("echo piped | vaultsudo-run bash -c '{script}'"));
    job.prints("password:");
    wait_until("echo to be off", || !is_cooked(&job));
    job.send("secret\r");
    assert!(!job.succeeds().mentions("piped-6").stdout.contains("secret"));
}

#[test]
fn with_piped_input_typed_lines_are_for_the_program_before() {
    let host = Host::new();
    let job = shell(&host, "head -1 | vaultsudo-run sh -c 'echo up; tr a-z A-Z'");
    job.prints("up").send("line\n");
    job.succeeds().mentions("LINE");
}

#[test]
fn a_hang_up_reaches_the_command() {
    let host = Host::new();
    let python = "import os, pty, sys
pid, master = pty.fork()
if pid == 0:
    os.execvp('vaultsudo-run', ['vaultsudo-run', 'bash', '-c', sys.argv[1]])
os.read(master, 1)
os.close(master)
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))";
    let script = format!("trap 'exit 9' HUP; {IDLE}");
    assert_eq!(host.command(&["python3", "-c", python, &script]).start().succeeds().stdout, "9\n");
}

#[test]
fn a_request_is_shown_on_lines_of_its_own_outside_the_agents_sequence() {
    let host = Host::new().with_file("~/notes.txt", "keep");
    let job = on_terminal(&host, r"printf 'text\e]0;half'; read; rm ~/notes.txt; printf ' done\a'");
    job.prints("text").send(CTRL_D);
    let request = host.next_request();
    let id = &request.id;
    job.prints(&format!("text\r\nvaultsudo: {}\r\n  by    rm ", request.summary));
    job.prints(&format!("\r\n  VAULTSUDO_ROOT=/srv/vaultsudo vaultsudo approve {id}   or"));
    request.approve();
    job.succeeds().mentions(" here\r\n\x07\x1b]0;half done\x07");
}

#[test]
fn requests_are_shown_again_after_the_daemon_restarts() {
    let host = Host::new().with_file("~/notes.txt", "keep");
    let job = host.run("echo up; read; rm ~/notes.txt");
    job.prints("up");
    host.stop_daemon(Signal::KILL);
    host.start_daemon();
    job.send("\n");
    let request = host.next_request();
    job.prints(&format!("vaultsudo approve {}", request.id));
}
