//! What a client of the daemon can cost others, or learn from it.

use std::fs;

use vaultsudo_tests::{ALEX, Host, ROOT, SAM, Signal, assert_mentions, wait_until};

use crate::python;

const PUBLIC: &str = "/srv/vaultsudo/run/daemon.sock";
const WARDENS: &str = "/srv/vaultsudo/run/wardens/daemon.sock";

/// `lingering()` gives a TCP socket whose last close takes an hour, and `give` passes one on. The
/// daemon is stopped meanwhile, so that its close is the last.
const LINGER: &str = "import array, struct
server = socket.create_server(('127.0.0.1', 0))
def lingering():
 tcp = socket.create_connection(server.getsockname()); tcp.setblocking(False)
 tcp.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 3600))
 try:
  while True: tcp.send(bytes(1 << 16))
 except BlockingIOError: return tcp
def give(data, spares=0, flags=0):
 with lingering() as tcp:
  fds = array.array('i', [0] * spares + [tcp.fileno()])
  s.sendmsg([data], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, fds)], flags)
def framed(text): return struct.pack('>I', len(text)) + text
s = socket.socket(socket.AF_UNIX)
";

fn outlasts_a_lingering_socket(socket: &str, sends: &str) {
    let host = Host::new();
    let daemon = host.processes().into_iter().find(|it| it.program == "vaultsudod").unwrap();
    let signal = |signal| {
        rustix::process::kill_process(rustix::process::Pid::from_raw(daemon.pid).unwrap(), signal)
    };
    signal(Signal::STOP).unwrap();
    let script = python(&format!(
        "{LINGER}s.connect('{socket}'); {sends}; print('sent', flush=True)\n\
         try:\n while s.recv(999): pass\n\
         except ConnectionResetError: pass\n\
         print('closed', flush=True); input()"
    ));
    let peer = host.command(&["bash", "-c", &script]).user(ALEX).start();
    peer.says("sent");
    signal(Signal::CONT).unwrap();
    peer.says("closed");
    host.works("true");
    host.stop_daemon(Signal::TERM);
}

cases! { outlasts_a_lingering_socket:
    a_lingering_socket_with_a_command(PUBLIC, r#"give(framed(b'"sessions"'))"#);
    a_lingering_socket_with_junk(PUBLIC, "give(framed(b'junk'))");
    a_lingering_socket_in_mid_message(PUBLIC, r#"m = framed(b'"sessions"'); give(m[:6]); give(m[6:])"#);
    a_lingering_socket_behind_many_others(PUBLIC, r#"give(framed(b'"sessions"'), 200)"#);
    a_lingering_socket_left_unread(PUBLIC, r#"s.send(framed(b'"sessions"')); give(b'x')"#);
    a_lingering_socket_during_a_watch(PUBLIC, r#"s.send(framed(b'{"watch":{}}')); give(b'x')"#);
    a_lingering_socket_out_of_band(PUBLIC, r#"give(b'x', 0, socket.MSG_OOB); s.send(framed(b'"sessions"'))"#);
    a_lingering_socket_as_a_control_channel(PUBLIC, r#"give(framed(b'{"launch":{"command":["x"],"home":"/","timeout_ms":1,"drill":false}}'))"#);
    a_lingering_socket_for_the_wardens(WARDENS, "give(framed(b'junk'))");
}

/// Runs one process of Sam's in each of those cgroups, with 64 watches each, and keeps them all.
/// Returns how many the daemon serves, having checked that Sam can still reach it from outside.
fn served(host: &Host, cgroups: &[String]) -> usize {
    let script = python(&format!(
        "import json, signal\n\
         def fill(cgroup):\n \
           os.makedirs(cgroup, exist_ok=True); open(cgroup + '/cgroup.procs', 'w').write('0'); os.setuid({uid})\n \
           held = [socket.socket(socket.AF_UNIX) for _ in range(65)]\n \
           for s in held[:64]:\n  \
             s.connect('{PUBLIC}')\n  \
             try: s.send(b'\\0\\0\\0\\x0c{{\"watch\":{{}}}}')\n  \
             except OSError: pass\n \
           held[64].connect('{PUBLIC}'); held.pop().recv(1)\n \
           import select; os.write(w, bytes([64 - len(select.select(held, [], [], 0)[0])])); signal.pause()\n\
         r, w = os.pipe(); total = 0\n\
         for cgroup in {cgroups:?}:\n \
           if not os.fork(): fill(cgroup)\n \
           total += os.read(r, 1)[0]\n\
         print(total, 'served', flush=True); input()",
        uid = SAM.uid
    ));
    let flood = host.command(&["bash", "-c", &script]).user(ROOT).start();
    let total = flood.says("served").printed().split(' ').next().unwrap().parse().unwrap();
    host.bare("vaultsudo pending").succeeds();
    total
}

fn agent_cgroups(host: &Host) -> Vec<String> {
    let agents = host.cgroups().into_iter().filter(|cgroup| cgroup.ends_with("agent"));
    agents.map(|cgroup| cgroup.to_str().unwrap().into()).collect()
}

#[test]
fn invented_sessions_share_one_allowance_of_connections() {
    let host = Host::new();
    let _shell = host.shell();
    let real = &agent_cgroups(&host)[0];
    let daemons = real.rsplitn(3, '/').last().unwrap();
    let invented: Vec<_> = (0..10).map(|n| format!("{daemons}/invented{n}")).collect();
    assert_eq!(served(&host, &invented), 512);
}

#[test]
fn a_users_sessions_share_a_cap_that_leaves_the_user_a_way_in() {
    let host = Host::new();
    let _shells = [(); 5].map(|()| host.shell());
    assert_eq!(served(&host, &[&agent_cgroups(&host)[..]; 8].concat()), 2048);
}

#[test]
fn a_launch_tells_nothing_of_a_private_folder() {
    let host = Host::new();
    let setup = "mkdir -m 700 /srv/private; mkdir /srv/private/{there,secret}; ln -s secret /srv/private/link";
    host.command(&["bash", "-c", setup]).user(ROOT).start().succeeds();
    for name in ["there", "absent", "link"] {
        // `vaultsudo-run` would refuse by itself.
        let launch = python(&format!(
            "import json\n\
             order = dict(command=['x'], home='/srv/private/{name}', timeout_ms=1, drill=False)\n\
             m = json.dumps(dict(launch=order)).encode(); control = socket.socketpair()\n\
             s = socket.socket(socket.AF_UNIX); s.connect('{PUBLIC}')\n\
             socket.send_fds(s, [len(m).to_bytes(4, 'big') + m], [control[0].fileno()])\n\
             print(s.recv(999))"
        ));
        host.bare(&launch).succeeds().mentions("as the home folder: Permission denied");
    }
    assert!(host.events("session_started").is_empty());
}

/// An empty FUSE folder that, as usual, lets in only its owner.
const FUSE: &str = "import struct
os.mkdir('/srv/fuse'); fd = os.open('/dev/fuse', os.O_RDWR)
options = f'fd={fd},rootmode=40000,user_id={uid},group_id={uid}'.encode()
assert ctypes.CDLL(None).mount(b'home', b'/srv/fuse', b'fuse', 0, options) == 0
print('mounted', flush=True)
replies = {
 3: struct.pack('16xQ52xIIII12x', 1, 0o40700, 2, uid, uid),
 26: struct.pack('II56x', 7, 31),
}
while True:
 code, unique = struct.unpack_from('4xIQ', os.read(fd, 1 << 20))
 error, body = {1: errno.ENOENT}.get(code, 0 if code in replies else errno.ENOSYS), replies.get(code, b'')
 os.write(fd, struct.pack('IiQ', 16 + len(body), -error, unique) + body)
";

#[test]
fn a_home_folder_on_fuse_is_resolved() {
    let host = Host::new().with_setup("ln -s /srv/fuse ~/remote");
    let server = python(&format!("uid = {}\n{FUSE}", SAM.uid));
    let server = host.command(&["bash", "-c", &server]).user(ROOT).start();
    server.says("mounted");
    host.session(&[], "true").env("HOME", "/home/sam/remote").start().succeeds();
    assert_eq!(host.events("session_started")[0]["session"]["home"], "/srv/fuse");
}

#[test]
fn a_drill_is_recorded_as_one_and_leaves_no_ledger() {
    let host = Host::new();
    host.works("true");
    host.bare("vaultsudo doctor").succeeds();
    let drills: Vec<_> =
        host.events("session_started").iter().map(|it| it["drill"] == true).collect();
    assert_eq!(drills, [false, true, true, true]);
    let ledgers = || fs::read_dir(host.root().join("run/private/ledgers")).unwrap().count();
    wait_until("only the project's ledger to be left", || ledgers() == 1);
}

fn records_a_huge_command(verdict: &str, event: &str, told: &str) {
    let rule = format!("[[rule]]\nname = 'big'\nrun = ['touch']\nverdict = '{verdict}'");
    let host = Host::new().with_policy(&rule);
    let script =
        "a=$(printf %0100000d 0); for last in 1 2; do touch ran $a{,,,,,,,,,,,} $last; done 2>said";
    host.run(script).fails();
    assert_mentions(&host.read("said"), told);
    assert!(!host.exists("ran"));
    let [first, second] = host.events(event).try_into().unwrap();
    assert_mentions(first["summary"].as_str().unwrap(), "abridged");
    assert!(first.to_string().len() < 100_000);
    assert_ne!(first["hash"], second["hash"]);
}

cases! { records_a_huge_command:
    a_huge_never_is_recorded("never", "never", "never allowed");
    a_huge_ask_is_refused_with_its_cause("ask", "asked", "too large to show");
}

#[test]
fn a_policy_file_counts_only_once_it_is_closed() {
    let rule = "[[rule]]\nname = 'keep'\nwrite = ['~/project/kept']\nverdict = 'never'";
    let host = Host::new().with_policy(rule);
    let save = "exec > /srv/vaultsudo/policy.d/test.toml; echo emptied >&2; read; true";
    let editor = host.command(&["bash", "-c", save]).user(ROOT).start();
    editor.prints("emptied");
    host.unasked("touch kept").mentions("never allowed");
    host.cli(&["doctor"]).fails().mentions("test.toml: still open for writing");
    host.stop_daemon(Signal::KILL);
    host.start_daemon();
    host.unasked("touch kept").mentions("never allowed");
    editor.succeeds();
    host.works("touch kept");
}

#[test]
fn what_the_hooks_refuse_reaches_the_log() {
    let host = Host::new();
    host.stop_daemon(Signal::TERM);
    let daemon = host.command(&["vaultsudod", "--root", "/srv/vaultsudo"]).user(ROOT).start();
    daemon.prints("listening");
    host.unasked("echo > /dev/udp/127.0.0.1/5353");
    daemon.prints("refused a session's UDP to 127.0.0.1:5353");
}
