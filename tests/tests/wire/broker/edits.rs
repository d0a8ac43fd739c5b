//! A session edits a `.env` that shows stand-ins.

use vaultsudo_tests::{Host, assert_mentions};

use super::dotenv::saved;
use super::{REAL, quietly};

fn host() -> Host {
    Host::new().with_file(".env", &saved(REAL))
}

#[test]
fn each_way_of_saving_keeps_the_real_keys_and_shows_none() {
    let host = host();
    host.bare("chmod 600 .env").succeeds();
    let edits = r#"set -e; test -w .env
        printf '\nA=1\n' >> .env
        sed -i s/PORT=80/PORT=3000/ .env
        cat .env > copy; echo B=2 >> copy; cat copy > .env
        echo C=3 >> copy; mv copy .env
        node -e 'fs.writeFileSync(".env.tmp.1.2", "D=4\n" + fs.readFileSync(".env"));
            fs.renameSync(".env.tmp.1.2", ".env")'
        sed -i /^B=/d .env; cat .env"#;
    quietly(&host, host.session(&[], edits)).mentions("PORT=3000\nA=1\nC=3\n");
    let expected = format!("D=4\n{}\nA=1\nC=3\n", saved(REAL).replace("=80", "=3000"));
    assert_eq!(host.read(".env"), expected);
    assert_eq!(
        host.bare("stat -c %a .env; ls -d .env* sed* copy || :").succeeds().stdout,
        "600\n.env\n"
    );
    // The byte order mark is on the second line now.
    quietly(&host, host.session(&[], "cat .env")).mentions("D=4");
}

#[test]
fn no_change_from_inside_loses_the_real_key() {
    let host = host();
    let mut shell = host.shell();
    for (change, cause) in [
        ("echo A=1 > .env; test -w .env", "must stay"),
        ("sed -i s/GH_TOKEN/PLAIN/ .env", "must stay"),
        ("sed -i s/GH_TOKEN/NPM_TOKEN/ .env", "must stay"),
        ("sed -i /GH_TOKEN/d .env", "must stay"),
        ("sed -i s/@y/@agent.test/ .env", "must stay"),
        ("sed -i '/URL/{p;s/URL/COPY/}' .env", "must stay"),
        ("cp .env big; seq 9000 >> big; mv big .env", "too large"),
        ("ln -s big link; mv link .env", "mv: "),
        ("rm .env", "outside the session"),
        ("mv .env moved", "outside the session"),
        ("ln .env linked", "ln: "),
        ("unshare -Urm sh -c 'umount .env'", "umount"),
    ] {
        let said = shell.run(change).unwrap_or_else(|said| said);
        assert_mentions(&said, cause);
        assert_eq!(host.read(".env"), saved(REAL), "{change}");
    }
    host.session(&["--keep", "GH_TOKEN"], "sed -i /GH_TOKEN/d .env").start().succeeds();
    assert!(!host.read(".env").contains("GH_TOKEN"));
}

#[test]
fn a_change_from_outside_is_not_overwritten() {
    let host = host();
    let mut shell = host.shell();
    let changed = saved(REAL).replace("=80", "=90");
    host.bare(r#"text=$(sed s/=80/=90/ .env); printf %s "$text" > .env"#).succeeds();
    assert_mentions(&shell.fails("sed -i s/=80/=81/ .env"), "start a new session");
    assert_eq!(host.read(".env"), changed);
}

#[test]
fn a_rule_on_the_file_still_asks_and_the_request_has_no_key() {
    let host = host().with_policy(
        r#"rule = [{ name = "settings", verdict = "ask", write = ["{workspace}/.env"] }]"#,
    );
    let edit = "sed -i s/=80/=81/ .env";
    assert_eq!(host.denying(host.run(edit)).1.len(), 1);
    assert_eq!(host.read(".env"), saved(REAL));
    let (output, questions) = host.approving(host.run(edit));
    assert!(output.status.success() && !questions.concat().contains(REAL), "{output:?}");
    assert_eq!(host.read(".env"), saved(REAL).replace("=80", "=81"));
}

#[test]
fn a_copy_that_would_fail_outside_is_refused_with_the_remedy() {
    let host = host().with_file(".env.test", "A=1");
    let mut shell = host.shell();
    for copy in ["cp .env .env.local", "cp .env .env.test", "cp .env t; mv t .env.production"] {
        assert_mentions(&shell.fails(copy), "ln -s");
    }
    assert!(!host.exists(".env.local") && !host.exists(".env.production"));
    assert_eq!(host.read(".env.test"), "A=1");
    shell.succeeds("ln -s .env .env.local; echo PORT=1 > .env.test; cp .env.test .env.dev");
    assert_eq!(host.read(".env.local"), saved(REAL));
    shell.succeeds("mkdir build; cp .env build; cmp .env build/.env");
    assert!(!host.read("build/.env").contains(REAL));

    // A shell opens the new file before anything reads the old.
    let unseen = quietly(&host, host.session(&[], "rm .env.local; cat .env > .env.local"));
    unseen.mentions(".env.local has a stand-in");
    quietly(&host, host.session(&[], "cmp .env .env.local && rm .env.local"));
}
