//! Rules that demand approvers, and the ways round them that must fail.

use std::net::TcpListener;

use serde_json::json;
use vaultsudo_tests::{Host, Passkey, Resolver, cases, wait_for};

use crate::{host_demanding, once, refused, rule};

#[test]
fn two_of_three_must_be_distinct_named_and_agree_on_the_reach() {
    let host = host_demanding("approvers = ['kim', 'lee', 'max']\nquorum = 2");
    let [kim, lee, eve] = ["kim", "lee", "eve"].map(|name| host.approver(name));
    let spare = Passkey::new(&host, "spare", "EdDSA");
    spare.enrol(&host.invite(&["kim"])).unwrap();
    let rm = host.run("rm ~/data/ledger");
    let request = host.next_request();
    let needs = "2 of kim, lee, max (rule ledger)";
    host.cli(&["approve", &request.id]).fails().mentions(needs);
    host.bare(&format!("vaultsudo approve {}", request.id)).fails().mentions(needs);
    refused(eve.approve(&request, once()), "eve by hardware key does not count");

    assert_eq!(kim.approve(&request, once()), Ok(false));
    assert_eq!(spare.approve(&request, once()), Ok(false));
    assert_eq!(lee.approve(&request, json!("session")), Ok(false));
    for listing in [&["pending"][..], &["show", &request.id]] {
        host.cli(listing).succeeds().mentions(needs).mentions("kim by hardware key, once");
    }
    assert!(host.exists("~/data/ledger"));
    assert_eq!(lee.approve(&request, once()), Ok(true));
    rm.succeeds();
}

#[test]
fn hardware_is_device_bound_at_enrolment_and_at_each_use() {
    let host = host_demanding("hardware = true");
    let (kim, lee) = (host.approver("kim"), Passkey::new(&host, "lee", "ES256"));
    lee.flags.set(Passkey::SYNCED);
    lee.enrol(&host.invite(&["lee", "--for", "sam"])).unwrap();
    lee.flags.set(Passkey::BOUND);
    kim.flags.set(Passkey::SYNCED);
    let rm = host.run("rm ~/data/ledger");
    let request = host.next_request();
    refused(lee.approve(&request, once()), "lee by passkey does not count");
    refused(kim.approve(&request, once()), "kim by passkey does not count");
    kim.flags.set(Passkey::BOUND);
    assert_eq!(kim.approve(&request, once()), Ok(true));
    rm.succeeds();
}

#[test]
fn every_rule_that_matches_is_met() {
    let host = host_demanding("approvers = ['kim']");
    host.write_policy("z.toml", &(rule("other", "approvers = ['lee']") + &rule("plain", "")));
    host.write("~/project/.vaultsudo.toml", &rule("ledger", "approvers = ['max']"));
    let [kim, lee, max] = ["kim", "lee", "max"].map(|name| host.approver(name));
    let rm = host.run("rm ~/data/ledger");
    let request = host.next_request();
    let progress = [max, lee, kim].map(|approver| approver.approve(&request, once()).unwrap());
    assert_eq!(progress, [false, false, true]);
    rm.succeeds();
}

/// Root approves all that it can, as widely as it can. With no demand, that loses the ledger.
fn root_cannot_reach_under(options: &[&str], script: &str) {
    let host = Host::new();
    for keys in ["", "quorum = 1"] {
        host.bare("rm -rf ~/data ~/moved").succeeds();
        host.write("~/data/ledger", "keep");
        host.write("~/data/notes", "keep");
        host.write_policy("ledger.toml", &rule("ledger", keys));
        let mut job = host.session(options, script).start();
        vaultsudo_tests::wait_until("the script to end", || {
            if let Some(request) = host.new_request() {
                let answers = [&["approve", "--session"][..], &["approve"], &["deny"]];
                let answer =
                    |it: &[&str]| host.cli(&[it, &[request.id.as_str()]].concat()).finish();
                assert!(answers.into_iter().any(|it| answer(it).status.success()));
            }
            !job.is_running()
        });
        let is_kept = host.exists("~/data/ledger") && host.read("~/data/ledger") == "keep";
        assert_eq!(is_kept, !keys.is_empty(), "{keys}");
    }
}

cases! { root_cannot_reach_under:
    by_observing(&["--observe"], "rm ~/data/ledger");
    by_a_folder_grant(&[], "echo x > ~/data/notes; echo x > ~/data/ledger");
    by_a_tree_delete(&[], "rm -r ~/data");
    by_moving_its_folder(&[], "mv ~/data ~/moved");
    by_sudo(&[], "sudo rm /home/sam/data/ledger");
    by_a_hard_link(&[], "ln ~/data/ledger ~/data/alias && echo x > ~/data/alias");
}

#[test]
fn a_tree_delete_does_not_reach_a_name_that_could_be_anywhere() {
    let rules = |keys| {
        format!(
            "[[rule]]\nname = 'all'\nverdict = 'ask'\nwrite = ['~/data']\napprovers = ['kim']\n\
             [[rule]]\nname = 'books'\nverdict = 'ask'\nwrite = ['**/ledger']\n{keys}\n"
        )
    };
    let host = Host::new().with_file("~/data/old/ledger", "keep").with_file("~/data/old/a", "");
    host.write_policy("rules.toml", &rules("approvers = ['lee']"));
    let kim = host.approver("kim");
    let mut rm = host.run("rm -r ~/data/old");
    vaultsudo_tests::wait_until("rm to end", || {
        if let Some(request) = host.new_request().filter(|it| kim.approve(it, once()) != Ok(true)) {
            request.mentions("ledger").deny();
        }
        !rm.is_running()
    });
    assert!(host.exists("~/data/old/ledger") && !host.exists("~/data/old/a"));
}

#[test]
fn an_approved_command_does_not_start_one_under_a_demand() {
    let rules = "[[rule]]\nname = 'a'\nverdict = 'ask'\nrun = ['~/project/deploy']\n\
                 [[rule]]\nname = 'b'\nverdict = 'ask'\nrun = ['~/project/real/deploy']\n";
    let host = Host::new().with_file("~/project/deploy", "#!/bin/sh\nexec real/deploy\n");
    let host = host.with_setup("chmod +x deploy; mkdir real; cp /bin/true real/deploy");
    host.write_policy("rules.toml", rules);
    assert_eq!(host.approving(host.run("./deploy")).1.len(), 1);
    host.write_policy("rules.toml", &format!("{rules}hardware = true\n"));
    let deploy = host.run("./deploy");
    host.next_request().approve();
    assert_eq!(host.next_request().deny().json["demands"][0]["rule"], "b");
    deploy.fails();
}

#[test]
fn nothing_that_is_older_than_a_demand_meets_it() {
    let host = host_demanding("");
    let append = host.run("echo a >> ~/data/ledger");
    host.cli(&["approve", &host.next_request().id, "--always"]).succeeds();
    append.succeeds();
    let script =
        "rm ~/data/ledger; echo status=$?; read; echo b >> ~/data/ledger; rm ~/data/ledger";
    let job = host.session(&["--timeout", "1s"], script).start();
    let late = host.next_request();
    job.prints("status=1");
    late.approve();
    let _other = host.run("rm -f ~/data/ledger");
    let open = host.next_request();

    host.write_policy("test.toml", &rule("ledger", "hardware = true"));
    host.cli(&["approve", &open.id]).fails().mentions("by hardware key");
    let explain = host.bare("vaultsudo policy explain --write ~/data/ledger").succeeds();
    assert!(explain.mentions("needs a registered approver").stdout.starts_with("ask"));
    job.send("\n");
    job.fails();
    assert_eq!(host.read("~/data/ledger"), "keepa\n");
}

#[test]
fn a_grant_that_met_the_demand_answers_it() {
    let host = host_demanding("quorum = 2");
    let approvers = ["kim", "lee"].map(|name| host.approver(name));
    let write = host.run("echo a > ~/data/ledger");
    let request = host.next_request();
    assert_eq!(approvers.map(|it| it.approve(&request, json!("always"))), [Ok(false), Ok(true)]);
    write.succeeds();
    host.works("echo b > ~/data/ledger");
}

#[test]
fn sudo_takes_an_administrator_besides_any_demand_on_its_command() {
    let rule = "[[rule]]\nname = 'r'\nverdict = 'ask'\nrun = ['whoami']\napprovers = ['kim']\n";
    let host = Host::new().with_policy(rule);
    let (kim, lee) = (host.approver("kim"), Passkey::new(&host, "lee", "ES256"));
    lee.enrol(&host.invite(&["lee", "--for", "sam", "--administrator"])).unwrap();
    let id = host.run("sudo id -un");
    let request = host.next_request();
    refused(kim.approve(&request, once()), "not added with --administrator");
    assert_eq!(lee.approve(&request, once()), Ok(true));
    id.succeeds().mentions("root");

    let whoami = host.run("sudo whoami");
    let request = host.next_request();
    host.cli(&["approve", &request.id]).fails().mentions("needs kim");
    assert_eq!([&kim, &lee].map(|it| it.approve(&request, once())), [Ok(false), Ok(true)]);
    whoami.succeeds().mentions("root");

    let hidden = host.run("echo whoami | sudo xargs env");
    host.next_request().approve();
    let request = host.next_request().mentions("whoami");
    host.cli(&["approve", &request.id]).fails().mentions("needs kim");
    assert_eq!([&kim, &lee].map(|it| it.approve(&request, once())), [Ok(false), Ok(true)]);
    assert_eq!(hidden.succeeds().stdout, "root\n");
}

#[test]
fn a_tool_call_is_under_a_demand_on_its_tool_or_on_its_file() {
    let host = host_demanding("approvers = ['kim']");
    let rule =
        "[[rule]]\nname = 'tools'\nverdict = 'ask'\ntool = ['write_file']\nhardware = true\n";
    host.write_policy("tools.toml", rule);
    let kim = host.approver("kim");
    let call = json!({"tool": "write_file", "arguments": {"path": "/home/sam/data/ledger"}});
    // Outside a session no wall would ask about the file.
    let check = host.bare(&format!("echo '{call}' | vaultsudo check"));
    let request = host.next_request();
    host.cli(&["approve", &request.id]).fails().mentions("(rule tools)").mentions("(rule ledger)");
    assert_eq!(kim.approve(&request, once()), Ok(true));
    check.succeeds();
}

#[test]
fn padding_a_tool_call_does_not_hide_a_path_from_a_demand() {
    let host = host_demanding("quorum = 2");
    let harmless = (0..5000).map(|number| format!("/home/sam/project/{number}"));
    let paths: Vec<_> = harmless.chain(["/home/sam/data/ledger".into()]).collect();
    let call = json!({"tool": "write_files", "arguments": {"paths": paths}});
    host.write("call.json", &call.to_string());
    let _check = host.bare("vaultsudo check < call.json");
    host.cli(&["approve", &host.next_request().id]).fails().mentions("rule ledger");
}

#[test]
fn a_demand_on_a_host_holds_for_its_aliases_and_for_another_name_at_its_address() {
    let open = "name = 'open', verdict = 'allow', connect = ['*.open.test:5000']";
    let host = Host::new().with_policy(&format!("rule = [{{ {open} }}]"));
    let resolver = Resolver::start(&host);
    let address = resolver.publish("db.prod.test");
    resolver.alias("alias.open.test", "db.prod.test");
    resolver.point("twin.open.test", address);
    let server = TcpListener::bind((address, 5000)).unwrap();
    server.set_nonblocking(true).unwrap();
    let greet = |name: &str| format!("exec 3<>/dev/tcp/{name}/5000; echo hello >&3; read <&3; ");
    let hang_up = || drop(wait_for("a connection", || server.accept().ok()));
    let unasked = host.run(&greet("alias.open.test"));
    hang_up();
    unasked.finish();

    let demand = |name: &str| {
        format!(
            "{{ name = '{name}', verdict = 'ask', connect = ['db.prod.test:5000'], approvers = ['{name}'] }}"
        )
    };
    host.write_policy("prod.toml", &format!("rule = [{}, {}]", demand("kim"), demand("lee")));
    let approvers = ["kim", "lee"].map(|name| host.approver(name));
    let names = ["alias.open.test", "twin.open.test", "db.prod.test"];
    let job = host.run(&names.map(greet).concat());
    for name in names {
        let request = host.next_request().mentions(name);
        host.cli(&["approve", &request.id]).fails().mentions("(rule kim)").mentions("(rule lee)");
        assert!(server.accept().is_err());
        let progress = approvers.each_ref().map(|it| it.approve(&request, once()));
        assert_eq!(progress, [Ok(false), Ok(true)]);
        hang_up();
    }
    job.finish();
    assert_eq!(host.questions().len(), names.len());
}
