//! A session's own sockets are free. All others ask, or cannot be reached.

use std::io::Read;
use std::net::TcpStream;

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
