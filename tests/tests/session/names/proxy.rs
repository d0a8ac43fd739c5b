use std::io::{Read, copy};
use std::net::Shutdown;

use super::*;

const PROXY: &str = "http://sam:hunter2@proxy.office.test:3128";
/// `sam:hunter2`
const PASSWORD: &str = "c2FtOmh1bnRlcjI=";

/// Tunnels to the TLS server, and answers the rest itself. It never closes a connection first.
fn answer(head: &str, client: &mut BufReader<TcpStream>) {
    if !head.contains(PASSWORD) {
        _ = client.get_mut().write_all(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n");
    } else if head.starts_with("CONNECT") {
        let (server, back) = (TcpStream::connect("127.0.0.1:443").unwrap(), client.get_ref());
        let mut back = back.try_clone().unwrap();
        back.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| (copy(&mut &server, &mut &back), back.shutdown(Shutdown::Write)));
            _ = (copy(client, &mut &server), server.shutdown(Shutdown::Write));
        });
    } else {
        if head.contains("chunked") {
            assert_eq!(read_head(client).unwrap(), "4\r\ndata\r\n0\r\n\r\n");
        } else if head.starts_with("POST") {
            client.read_exact(&mut [0; 4]).unwrap();
        }
        welcome(head, client);
    }
}

fn proxied(host: &Host, script: &str) -> Job {
    host.session(&[], script).env("HTTPS_PROXY", PROXY).env("http_proxy", PROXY).start()
}

#[test]
fn the_final_host_is_judged_and_the_password_is_in_no_record() {
    let host = host();
    let resolver = Resolver::start(&host);
    let (proxy, _tls) = (serve(resolver.publish("proxy.office.test"), 3128, answer), tls(&host));
    let allowed = "set -e; curl -fsS --cacert cert.pem https://www.shop.test/
        curl -fsS -d data http://www.shop.test/ http://www.shop.test/again
        curl -fsS -d data -H 'Transfer-Encoding: chunked' http://www.shop.test/";
    let (output, questions) = host.denying(proxied(&host, allowed));
    assert!(output.status.success() && questions.is_empty(), "{output:?} {questions:?}");
    assert_eq!(proxy.take().len(), 4);

    let refused = "curl -s http://prod.shop.test/; curl -sS https://new.test/";
    let (output, questions) = host.denying(proxied(&host, refused));
    assert_one_question(&questions, &["connect to new.test:443", "proxy.office.test:3128"]);
    assert_mentions(&output.text(), "vaultsudo: never allowed: connect to prod.shop.test:80");
    output.mentions("403");
    assert_eq!(proxy.take(), [""; 0]);
    assert_eq!(resolver.asked(), ["proxy.office.test"]);

    let log = host.cli(&["audit", "log", "--json"]).succeeds().mentions("new.test").text();
    assert!(!log.contains("hunter2") && !log.contains(PASSWORD));
}

#[test]
fn no_second_request_or_other_name_slips_through() {
    let host = host();
    let resolver = Resolver::start(&host);
    let (proxy, _tls) = (serve(resolver.publish("proxy.office.test"), 3128, answer), tls(&host));
    let pipelined = python(
        r"for first in b'GET http://www.shop.test/', b'CONNECT www.shop.test:443':
    s = socket.create_connection(('proxy.office.test', 3128))
    s.sendall(first + b' HTTP/1.1\r\n\r\nGET http://attacker.test/ HTTP/1.1\r\n\r\n')
    s.shutdown(socket.SHUT_WR); s.makefile().read()",
    );
    let smuggled = || proxy.take().iter().filter(|head| head.contains("attacker")).count();
    host.bare(&pipelined).succeeds();
    assert_eq!(smuggled(), 2);
    assert_one_question(&host.denying(proxied(&host, &pipelined)).1, &["attacker.test:80"]);
    assert_eq!(smuggled(), 0);

    let fronted =
        format!("curl -ksS -x {PROXY} --connect-to ::www.shop.test: https://attacker.test/");
    host.bare(&fronted).succeeds();
    proxied(&host, &fronted).fails().mentions("name-mismatch");
}

#[test]
fn a_proxy_that_the_agent_names_is_a_host_like_any_other() {
    let host = host();
    let _resolver = Resolver::start(&host);
    let script = format!("http_proxy={PROXY} curl http://www.shop.test/");
    assert_one_question(&host.denying(host.run(&script)).1, &["connect to proxy.office.test:3128"]);
}
