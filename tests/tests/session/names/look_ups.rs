use super::*;

#[test]
fn a_name_that_is_not_allowed_never_reaches_the_resolver() {
    let host = host();
    let resolver = Resolver::start(&host);
    let script = "getent hosts a.attacker.test; busybox nslookup -type=txt b.attacker.test
        curl -sS http://c.attacker.test/
        node -e 'require(`dns`).resolveMx(`d.attacker.test`, () => {})'";
    host.bare(script).finish();
    assert_eq!(resolver.asked(), ["a", "b", "c", "d"].map(|it| format!("{it}.attacker.test")));

    let (_, questions) = host.denying(host.run(script));
    assert_one_question(&questions, &["connect to c.attacker.test:80"]);
    host.unasked("curl http://prod.shop.test/; busybox nslookup -type=txt prod.shop.test");
    assert_eq!(resolver.asked(), [""; 0]);
}

#[test]
fn an_approved_name_is_looked_up_only_then() {
    let host = host();
    let resolver = Resolver::start(&host);
    web(resolver.publish("new.test"), 80);
    let curl = host.run("curl -sS http://NEW.test./");
    let request = host.next_request().mentions("connect to new.test:80");
    assert_eq!(resolver.asked(), [""; 0]);
    request.approve();
    curl.succeeds().mentions("welcome");
    assert_eq!(resolver.asked(), ["new.test"]);
}

#[test]
fn ordinary_clients_reach_allowed_names_and_registries_unasked() {
    let host = host();
    let resolver = Resolver::start(&host);
    web(resolver.publish("www.shop.test"), 80);
    resolver.publish("pypi.org");
    let _tls = tls(&host);
    host.works(&format!(
        "curl -fsS4 http://www.shop.test/; curl -fsS6 http://www.shop.test/
        curl -fsS --cacert cert.pem https://pypi.org/
        busybox wget -qO- http://www.shop.test/
        RES_OPTIONS=use-vc curl -fsS http://www.shop.test/
        NODE_EXTRA_CA_CERTS=cert.pem node -e 'fetch(`https://www.shop.test/`).then(it => it.text())'
        SSL_CERT_FILE=cert.pem {}",
        python("import urllib.request; urllib.request.urlopen('https://www.shop.test/').read()")
    ));
}

#[test]
fn any_resolver_address_answers_and_seems_to_be_itself() {
    let host = host();
    let code = r"
query = b'\x12\x34\1\0\0\1\0\0\0\0\0\0\1a\4test\0\0\1\0\1'
for server in ['127.0.0.53', '192.0.2.53', '::1', '2001:db8::53', '::ffff:192.0.2.53']:
    family = socket.AF_INET6 if ':' in server else socket.AF_INET
    loose, bound = (socket.socket(family, socket.SOCK_DGRAM) for _ in range(2))
    bound.connect((server, 53)); assert bound.getpeername()[:2] == (server, 53)
    loose.sendto(b'\0', (server, 53)); loose.sendto(query, (server, 53)); bound.send(query)
    for s in loose, bound:
        s.settimeout(30); reply, sender = s.recvfrom(512)
        assert sender[:2] == (server, 53) and reply[-4] == 198, (sender, reply)
    s = socket.create_connection((server, 53)); s.sendall(bytes([0, len(query)]) + query)
    assert s.recv(512)[2:] == reply";
    host.works(&python(code));
}

#[test]
fn other_records_come_for_an_allowed_name() {
    let host = host();
    let resolver = Resolver::start(&host);
    resolver.text("www.shop.test", "for-sale");
    host.works("busybox nslookup -type=txt www.shop.test").mentions("for-sale");
}

#[test]
fn each_address_is_tried_and_a_name_with_none_says_so() {
    let host = host();
    let resolver = Resolver::start(&host);
    web(resolver.publish("www.shop.test"), 80);
    resolver.publish("www.shop.test");
    resolver.point("www.shop.test", [198, 51, 100, 1].into());
    host.works("curl -sS http://www.shop.test/").mentions("welcome");
    host.unasked("curl http://typo.shop.test/")
        .mentions("cannot find the address of typo.shop.test: there is no such host");
}

#[test]
fn a_wildcard_does_not_cover_a_private_address_and_an_exact_rule_does() {
    let host = host();
    let resolver = Resolver::start(&host);
    let loopback = [127, 0, 0, 1].into();
    let server = web(loopback, 80);
    ["evil.shop.test", "db.office.test"].iter().for_each(|name| resolver.point(name, loopback));
    host.bare("curl -fsS http://evil.shop.test/").succeeds();
    assert_eq!(server.take().len(), 1);

    let (_, questions) = host.denying(host.run("curl http://evil.shop.test/"));
    assert_one_question(&questions, &["127.0.0.1:80", "the address of evil.shop.test"]);
    assert_eq!(server.take(), [""; 0]);
    host.approving(host.run("curl -sS http://evil.shop.test/")).0.mentions("welcome");
    host.works("curl -sS http://db.office.test/").mentions("welcome");
}

#[test]
fn a_never_holds_for_an_alias_and_for_a_known_address() {
    let host = Host::new().with_policy(&POLICY.replace(":81", ":81\", \"203.0.113.1:*"));
    let resolver = Resolver::start(&host);
    let by_address = web(resolver.publish("moved.shop.test"), 80);
    let by_alias = web(resolver.publish("prod.shop.test"), 80);
    resolver.alias("alias.shop.test", "prod.shop.test");
    let mixed = resolver.publish("mixed.shop.test");
    let (_open, by_memory) = (web(mixed, 80), web(mixed, 81));
    let script = format!(
        "curl http://moved.shop.test/ http://alias.shop.test/ http://mixed.shop.test/ http://{mixed}:81/"
    );
    let reached = || [&by_address, &by_alias, &by_memory].map(|server| server.take().len());
    host.bare(&script).succeeds();
    assert_eq!(reached(), [1; 3]);
    host.unasked(&script).mentions("never allowed");
    assert_eq!(reached(), [0; 3]);
    assert_eq!(refusals(&host).len(), 3);
}

#[test]
fn rules_hold_for_the_names_in_the_hosts_file() {
    let host = host();
    let resolver = Resolver::start(&host);
    let [allowed, never] = ["one.test", "two.test"].map(|name| resolver.publish(name));
    let (_allowed, production) = (web(allowed, 80), web(never, 80));
    let hosts = format!("{allowed} www.shop.test # note\n{never} prod.shop.test\n");
    std::fs::write("/etc/hosts", hosts).unwrap();
    host.works("curl -sS http://www.shop.test/").mentions("welcome");
    host.works("busybox nslookup -type=a www.shop.test").mentions(&allowed.to_string());
    host.works("busybox nslookup -type=a app.localhost").mentions("127.0.0.1");
    host.unasked(&format!("curl http://{never}/")).mentions("rule production");
    assert_eq!((production.take(), resolver.asked()), (vec![], vec![]));
}

#[test]
fn search_domains_complete_a_short_name_and_do_not_disguise_a_full_one() {
    let host = host();
    let resolver = Resolver::start(&host);
    let settings = "nameserver 127.0.0.53\nsearch office.test branch.test\noptions ndots:5\n";
    std::fs::write("/etc/resolv.conf", settings).unwrap();
    web(resolver.publish("db.branch.test"), 80);
    web(resolver.publish("www.shop.test"), 80);
    host.works("curl -fsS http://db/; curl -fsS http://www.shop.test/");
}

#[test]
fn a_later_search_domain_borrows_no_rule_from_the_first() {
    let asking = "{ name = 'branch', verdict = 'ask', connect = ['db.branch.test:80'] },\n]";
    let host = Host::new().with_policy(&POLICY.replace("\n]", &format!("\n{asking}")));
    let resolver = Resolver::start(&host);
    let settings = "nameserver 127.0.0.53\nsearch office.test branch.test home.test\n";
    std::fs::write("/etc/resolv.conf", settings).unwrap();
    let loopback = [127, 0, 0, 1].into();
    let (branch, home) = (web(resolver.publish("db.branch.test"), 80), web(loopback, 80));
    resolver.point("db.home.test", loopback);

    let (_, questions) = host.denying(host.run("curl http://db/"));
    assert_one_question(&questions, &["127.0.0.1:80", "the address of db.home.test"]);
    assert!(!resolver.asked().iter().any(|name| name == "db.branch.test"));
    assert_eq!((branch.take(), home.take()), (vec![], vec![]));
    host.bare("curl -fsS http://db/").succeeds();
    assert_eq!(branch.take().len(), 1);
}

#[test]
fn a_service_on_loopback_is_named_though_it_is_another_users() {
    let host = host();
    let httpd = host.command(&["busybox", "httpd", "-f", "-p", "8080"]).user(ROOT).start();
    wait_until("the server", || TcpStream::connect("127.0.0.1:8080").is_ok());
    let (_, questions) = host.denying(host.run("curl http://127.0.0.1:8080/"));
    let listener = format!("busybox listens there: process {} of uid 0", httpd.pid());
    assert_one_question(&questions, &["127.0.0.1:8080", &listener]);
}
