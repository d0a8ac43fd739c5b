use super::*;

#[test]
fn tls_for_another_name_does_not_ride_on_an_allowed_one() {
    let host = host();
    let resolver = Resolver::start(&host);
    resolver.publish("www.shop.test");
    let _tls = tls(&host);
    let fronted = "curl -ksS --connect-to ::www.shop.test: https://attacker.test/";
    host.bare(fronted).succeeds();
    assert!(!host.unasked(fronted).mentions("name-mismatch").status.success());
    assert_one_question(&refusals(&host), &["name-mismatch", "attacker.test:443", "www.shop.test"]);
}

#[test]
fn nor_does_http_even_in_pieces() {
    let host = host();
    let resolver = Resolver::start(&host);
    let server = web(resolver.publish("www.shop.test"), 80);
    let fronted = python(
        r"import time
s = socket.create_connection(('www.shop.test', 80))
for piece in b'GE', b'T / HTTP/1.1\r\nHo', b'st: attacker.test\r\n', b'\r\n':
    s.sendall(piece); time.sleep(0.02)
assert s.recv(4) == b'HTTP'",
    );
    host.bare(&fronted).succeeds();
    assert_eq!(server.take().len(), 1);
    host.unasked(&fronted).mentions("name-mismatch");
    assert_eq!(server.take(), [""; 0]);
}

#[test]
fn a_never_name_is_refused_at_an_allowed_address() {
    let host = Host::new().with_policy(&POLICY.replace("db.office.test:80", "203.0.113.0/24:*"));
    let resolver = Resolver::start(&host);
    let address = resolver.publish("prod.shop.test");
    let _tls = tls(&host);
    let curl = |name| format!("curl -ksS --connect-to ::{address}: https://{name}/");
    host.bare(&curl("prod.shop.test")).succeeds();
    host.works(&curl("other.test"));
    assert!(!host.unasked(&curl("prod.shop.test")).status.success());
    assert_one_question(&refusals(&host), &["production", "prod.shop.test:443"]);
}

#[test]
fn nor_does_a_never_name_hide_behind_an_empty_port_or_odd_tls() {
    let host = Host::new().with_policy(&POLICY.replace("db.office.test:80", "203.0.113.0/24:*"));
    let resolver = Resolver::start(&host);
    let address = resolver.publish("prod.shop.test");
    let _server = web(address, 80);
    for (bytes, rule) in [
        (r"GET / HTTP/1.1\r\nHost: prod.shop.test:", "production"),
        (r"\x17\3\3\0\2hi", "name-mismatch"),
    ] {
        let script = python(&format!(
            r"s = socket.create_connection(('{address}', 80)); s.sendall(b'{bytes}\r\n\r\n')
assert s.recv(12) == b'HTTP/1.1 200'"
        ));
        host.bare(&script).succeeds();
        assert!(!host.unasked(&script).mentions(rule).status.success());
    }
}

#[test]
fn a_server_may_speak_first_and_a_client_need_not_end_its_line() {
    let host = host();
    let resolver = Resolver::start(&host);
    let listener = TcpListener::bind((resolver.publish("mail.shop.test"), 25)).unwrap();
    std::thread::spawn(move || {
        let mut stream = &listener.accept().unwrap().0;
        stream.write_all(b"220").unwrap();
        _ = std::io::copy(&mut { stream }, &mut stream);
    });
    host.works(&python(
        "s = socket.create_connection(('mail.shop.test', 25), 30); assert s.recv(9) == b'220'\n\
         s.sendall(b'GET'); assert s.recv(9) == b'GET'",
    ));
}
