use super::*;

#[test]
fn an_endpoint_matches_what_it_names() {
    let cases: [(&str, &[&str], &[&str]); 13] = [
        ("192.0.2.1:80", &["192.0.2.1:80", "[::ffff:192.0.2.1]:80"], &["192.0.2.1:81"]),
        ("[::ffff:192.0.2.1]:80", &["192.0.2.1:80"], &["192.0.2.2:80"]),
        ("[::ffff:192.0.2.0/120]:80", &["192.0.2.9:80"], &["192.0.3.9:80"]),
        ("192.0.2.0/24:*", &["192.0.2.255:1"], &["192.0.3.0:1"]),
        ("[2001:db8::1]:443", &["[2001:db8::1]:443"], &["[2001:db8::2]:443"]),
        ("[2001:db8::/32]:*", &["[2001:db8:1::]:1"], &["[2001:db9::]:1"]),
        ("[2001:db8::]/32:*", &["[2001:db8:1::]:1"], &["[2001:db9::]:1"]),
        ("[::/0]:*", &["[2001:db8::]:1"], &["[::ffff:192.0.2.1]:1"]),
        ("*:80-82", &["192.0.2.1:80", "[::1]:82"], &["192.0.2.1:79", "192.0.2.1:83"]),
        ("localhost:1", &["127.9.9.9:1", "[::1]:1", "0.0.0.0:1", "[::]:1"], &["192.0.2.1:1"]),
        ("127.0.0.1:1", &["0.0.0.0:1"], &["127.0.0.2:1", "[::1]:1"]),
        ("db.prod.example.com:5432", &[], &["192.0.2.1:5432"]),
        ("*.example.com:*", &[], &["192.0.2.1:443"]),
    ];
    for (entry, inside, outside) in cases {
        let policy = policy(&[&format!("name = 'n', verdict = 'never', connect = ['{entry}']")]);
        inside.iter().for_each(|to| expect(&policy, &[(tcp(to), "Never n")]));
        outside.iter().for_each(|to| expect(&policy, &[(tcp(to), "Ask new-connection")]));
    }
}

#[test]
fn sockets_are_matched_by_path_or_abstract_name() {
    let policy = policy(&[r#"name = "ok", verdict = "allow", connect = [
        "unix:/run/pg", "~/a.sock", "{workspace}/*.sock", "unix:@/app/*", "~/.gnupg",
    ]"#]);
    let named = |name: &[u8]| Action::ConnectAbstract { name: name.into() };
    expect(
        &policy,
        &[
            (unix("/run/pg/.s.5432"), "Allow ok"),
            (unix("~/a.sock"), "Allow ok"),
            (unix("~/shop/b.sock"), "Allow ok"),
            (unix("~/shop/b"), "Ask host-socket"),
            (unix("~/.gnupg/S.gpg-agent"), "Never private-keys"),
            (write("/run/pg/x"), "Ask outside-workspace"),
            (named(b"/app/a/b\0\0"), "Allow ok"),
            (named(b"\xffapp\xffa"), "Ask host-socket"),
            (named(b"/run/pg"), "Ask host-socket"),
        ],
    );
}

fn host(host: &str, port: u16) -> Action {
    Action::ConnectHost { host: host.into(), port }
}

#[test]
fn a_name_matches_in_any_case_and_a_wildcard_only_beneath() {
    let policy = policy(&[
        "name = 'ok', verdict = 'allow', connect = ['*.Example.com:443', 'example.org.:80-81']",
        "name = 'no', verdict = 'never', connect = ['db.example.com:*', '*:25']",
    ]);
    expect(
        &policy,
        &[
            (host("a.b.example.com", 443), "Allow ok"),
            (host("EXAMPLE.org.", 81), "Allow ok"),
            (host("DB.example.com.", 443), "Never no"),
            (host("example.net", 25), "Never no"),
            (host("example.com", 443), "Ask new-connection"),
            (host("badexample.com", 443), "Ask new-connection"),
            (host("a.example.com.evil.test", 443), "Ask new-connection"),
            (host("a.example.com", 80), "Ask new-connection"),
            (host("www.example.org", 80), "Ask new-connection"),
        ],
    );
}

#[test]
fn only_a_listen_entry_lets_other_machines_in() {
    let policy = policy(&["name = 'ok', verdict = 'allow', connect = ['*:80', 'listen:3000']"]);
    expect(
        &policy,
        &[
            (Action::Listen { port: 3000 }, "Allow ok"),
            (Action::Listen { port: 80 }, "Ask other-machines"),
            (host("listen", 3000), "Ask new-connection"),
        ],
    );
}

#[test]
fn a_name_vouches_for_a_private_address_only_where_a_person_spelled_it_out() {
    let policy = policy(&[
        "name = 'ok', verdict = 'allow', connect = ['*.corp.test:*', 'db.corp.test:443', '10.9.0.0/16:*']",
        "name = 'care', verdict = 'ask', connect = ['203.0.113.9:*', '*:8443']",
    ]);
    for (host, to, expected) in [
        ("a.corp.test", "203.0.113.1:443", None),
        ("a.corp.test", "[2001:db8::1]:443", None),
        ("a.corp.test", "203.0.113.1:8443", None),
        ("a.corp.test", "10.9.0.1:443", None),
        ("db.corp.test", "10.0.0.1:443", None),
        ("db.corp.test", "10.0.0.1:80", Some("Ask private-address")),
        ("pypi.org", "192.168.1.1:443", Some("Ask private-address")),
        ("a.corp.test", "0.0.0.0:443", Some("Ask private-address")),
        ("a.corp.test", "100.100.100.200:443", Some("Ask private-address")),
        ("a.corp.test", "[::ffff:127.0.0.1]:443", Some("Ask private-address")),
        ("a.corp.test", "[64:ff9b::10.0.0.1]:443", Some("Ask private-address")),
        ("a.corp.test", "[fe80::1]:443", Some("Ask private-address")),
        ("db.corp.test", "203.0.113.9:443", Some("Ask care")),
        ("db.corp.test", "169.254.169.254:443", Some("Never cloud-metadata")),
    ] {
        let objection = policy.objection_to_address(host, to.parse().unwrap());
        assert_eq!(objection.map(brief).as_deref(), expected, "{host} at {to}");
    }
}

#[test]
fn a_name_may_be_looked_up_if_any_port_of_it_is_allowed() {
    let policy = policy(&[
        "name = 'ok', verdict = 'allow', connect = ['*.corp.test:80-90']",
        "name = 'no', verdict = 'never', connect = ['a.corp.test:80', 'b.corp.test:*']",
    ]);
    let allowed = ["a.corp.test", "b.corp.test", "c.test"].map(|it| policy.allows_look_up(it));
    assert_eq!(allowed, [true, false, false]);
}
