//! A session's own sockets are free. All others ask, or cannot be reached.

use std::fs::{self, Permissions};
use std::io::Read;
use std::net::{TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{RecvFlags, recv};
use vaultsudo_tests::{DEADLINE, Host};

use crate::server::{Server, client};
use crate::{assert_one_question, python};

fn asks(server: fn() -> Server, script: &str, wish: &str) {
    let host = Host::new();
    let server = server();
    let bare = host.bare(script);
    server.serve();
    bare.succeeds();

    let (output, questions) = host.denying(host.run(script));
    assert!(!server.was_reached() && !output.status.success());
    assert_one_question(&questions, &[wish]);

    let job = host.run(script);
    host.next_request().approve();
    server.serve();
    job.succeeds();
}

cases! { asks:
    an_abstract_socket_asks(|| Server::abstract_unix("service"), &client("AF_UNIX", r"'\0service'"), "@service");
    anothers_socket_in_tmp_asks(|| Server::unix("/tmp/s"), &client("AF_UNIX", "'/tmp/s'"), "/tmp/s");
    anothers_socket_in_the_workspace_asks(|| Server::unix("/home/sam/project/s"), &client("AF_UNIX", "'s'"), "~/project/s");
    a_socket_behind_a_symlink_asks(
        || Server::unix("/run/s"), &format!("ln -sf /run/s link; {}", client("AF_UNIX", "'link'")), "/run/s");
    an_ipv4_mapped_address_asks(
        || Server::tcp("127.0.0.1:5000"), &client("AF_INET6", "('::ffff:127.0.0.1', 5000)"), "127.0.0.1:5000");
    the_unspecified_address_asks(|| Server::tcp("127.0.0.1:5000"), &client("AF_INET", "('0.0.0.0', 5000)"), ":5000");
    the_same_port_on_another_loopback_address_asks(
        || Server::tcp("127.0.0.2:5000"),
        &client("AF_INET", "(own := socket.create_server(('127.0.0.1', 5000))) and ('127.0.0.2', 5000)"),
        "127.0.0.2:5000",
    );
}

fn its_own_is_free(family: &str, address: &str) {
    Host::new().works(&python(&format!(
        "s = socket.socket(socket.{family}); s.bind({address}); s.listen()\n\
         c = socket.socket(socket.{family}); c.connect(s.getsockname()); c.send(b'x')\n\
         assert s.accept()[0].recv(1) == b'x'"
    )));
}

cases! { its_own_is_free:
    its_own_socket_in_the_workspace_is_free("AF_UNIX", "'own.sock'");
    its_own_socket_in_tmp_is_free("AF_UNIX", "'/tmp/own.sock'");
    its_own_abstract_socket_is_free("AF_UNIX", r"'\0own'");
    its_own_ipv4_listener_is_free("AF_INET", "('127.0.0.1', 0)");
    its_own_ipv6_listener_is_free("AF_INET6", "('::1', 0)");
}

fn listen(host: &Host, family: &str, ip: &str) -> vaultsudo_tests::Job {
    let job = host.run(&python(&format!(
        "s = socket.create_server(('{ip}', 5000), family=socket.{family})\n\
         print('listening', flush=True); s.accept()[0].sendall(b'page')"
    )));
    job.says("listening");
    job
}

fn is_reachable_from_outside(family: &str, ip: &str) {
    let host = Host::new();
    let job = listen(&host, family, ip);
    let (mut browser, mut page) = (TcpStream::connect((ip, 5000)).unwrap(), String::new());
    browser.set_read_timeout(Some(DEADLINE)).unwrap();
    browser.read_to_string(&mut page).unwrap();
    assert_eq!(page, "page");
    job.succeeds();
    assert_eq!(host.questions(), [""; 0]);
}

cases! { is_reachable_from_outside:
    an_ipv4_dev_server_is_reachable_from_outside("AF_INET", "127.0.0.1");
    an_ipv6_dev_server_is_reachable_from_outside("AF_INET6", "::1");
}

#[test]
fn another_sessions_listener_asks() {
    let host = Host::new();
    let mut listener = listen(&host, "AF_INET", "127.0.0.1");
    let (_, questions) = host.denying(host.run(&client("AF_INET", "('127.0.0.1', 5000)")));
    assert_one_question(&questions, &["127.0.0.1:5000"]);
    assert!(listener.is_running());
}

fn is_its_own_only_while_it_listens(family: &str, address: &str, server: fn() -> Server) {
    let host = Host::new();
    let mut shell = host.shell();
    shell.succeeds(&python(&format!(
        "s = socket.socket(socket.{family}); s.bind({address}); s.listen()"
    )));
    let server = server();
    shell.begin(&client(family, address));
    host.next_request().deny();
    shell.end().unwrap_err();
    assert!(!server.was_reached());
}

cases! { is_its_own_only_while_it_listens:
    a_port_is_its_own_only_while_it_listens("AF_INET", "('127.0.0.1', 5000)", || Server::tcp("127.0.0.1:5000"));
    an_abstract_name_is_its_own_only_while_it_listens("AF_UNIX", r"'\0name'", || Server::abstract_unix("name"));
}

/// Tries each way to send, and then sends a marker bare: it must be the first thing to arrive.
fn datagrams_never_arrive(receiver: fn() -> OwnedFd, family: &str, address: &str) {
    let host = Host::new();
    let receiver = receiver();
    set_socket_timeout(&receiver, Timeout::Recv, Some(DEADLINE)).unwrap();
    let mut sockets = vec![format!("socket.socket(socket.{family}, socket.SOCK_DGRAM)")];
    if family == "AF_UNIX" {
        sockets.push("socket.socketpair(type=socket.SOCK_DGRAM)[0]".into());
    }
    for socket in sockets {
        for send in ["s.sendto(m, to)", "s.sendmsg([m], [], 0, to)", "s.connect(to); s.send(m)"] {
            let script = |m| python(&format!("s = {socket}; m = b'{m}'; to = {address}; {send}"));
            host.denying(host.run(&script("session")));
            host.bare(&script("bare")).succeeds();
            let mut first = [0; 16];
            let (length, _) = recv(&receiver, &mut first, RecvFlags::empty()).unwrap();
            assert_eq!(String::from_utf8_lossy(&first[..length]), "bare", "{socket}: {send}");
        }
    }
}

fn path_receiver() -> OwnedFd {
    let receiver = UnixDatagram::bind("/run/log").unwrap();
    fs::set_permissions("/run/log", Permissions::from_mode(0o777)).unwrap();
    receiver.into()
}

fn abstract_receiver() -> OwnedFd {
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name("log").unwrap()).unwrap().into()
}

fn udp(address: &str) -> OwnedFd {
    UdpSocket::bind(address).unwrap().into()
}

cases! { datagrams_never_arrive:
    datagrams_to_a_path_never_arrive(path_receiver, "AF_UNIX", "'/run/log'");
    datagrams_to_an_abstract_name_never_arrive(abstract_receiver, "AF_UNIX", r"'\0log'");
    udp_over_ipv4_never_arrives(|| udp("127.0.0.1:5000"), "AF_INET", "('127.0.0.1', 5000)");
    udp_over_ipv6_never_arrives(|| udp("[::1]:5000"), "AF_INET6", "('::1', 5000)");
    udp_to_a_mapped_address_never_arrives(|| udp("127.0.0.1:5000"), "AF_INET6", "('::ffff:127.0.0.1', 5000)");
}

#[test]
fn tcp_fast_open_does_not_get_round_the_question() {
    let host = Host::new();
    let server = Server::tcp("127.0.0.1:5000");
    let script = python(
        "s = socket.socket(); s.sendto(b'hello\\n', socket.MSG_FASTOPEN, ('127.0.0.1', 5000)); s.recv(8)",
    );
    host.denying(host.run(&script));
    assert!(!server.was_reached());
    let bare = host.bare(&script);
    server.serve();
    bare.succeeds();
}

#[test]
fn anothers_socket_cannot_be_reached_by_unlinking_it() {
    let script = python(
        "f = os.open('s', os.O_PATH); os.unlink('s')\n\
         c = socket.socket(socket.AF_UNIX); c.connect(f'/proc/self/fd/{f}')",
    );
    let host = Host::new();
    let server = Server::unix("/home/sam/project/s");
    host.unasked(&script).mentions("Operation not permitted");
    assert!(!server.was_reached());

    let server = Server::unix("/home/sam/project/s");
    host.bare(&script).succeeds();
    assert!(server.was_reached());
}

fn squatting_asks(script: &str) {
    let host = Host::new();
    let bind = python("socket.socket(socket.AF_UNIX).bind(sys.argv[1])");
    let script = script.replace("BIND", &bind);
    let (_, questions) = host.denying(host.run(&script));
    assert!(questions.len() == 1 && !host.exists("/tmp/tmux-1/default"), "{questions:?}");
    host.bare(&format!("rm -rf /tmp/tmux-1 /tmp/d d; {script}")).succeeds();
    assert!(host.exists("/tmp/tmux-1/default"));
}

cases! { squatting_asks:
    binding_where_the_users_tmux_would_call("mkdir /tmp/tmux-1; BIND /tmp/tmux-1/default");
    moving_a_socket_there("mkdir /tmp/d; BIND /tmp/d/default; mv /tmp/d /tmp/tmux-1");
    linking_its_folder_there("mkdir d; BIND d/default; ln -s $PWD/d /tmp/tmux-1");
}
