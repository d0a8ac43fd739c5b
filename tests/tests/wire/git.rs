//! A fetch is a read, a push asks, and a push that loses commits is never allowed.

mod forge;

use vaultsudo_tests::{assert_mentions, wait_until};

use self::forge::{Forge, KEY, LOCKED, STALLED, UNANSWERED, URL, host};
use crate::site::listen;

/// `send OLD NEW REF URL [CURL'S OPTIONS]` pushes with no git command that a rule could match.
const SEND: &str = r#"send() {
    line="$(git rev-parse $1) $(git rev-parse $2) $3"
    { printf '%04x%s\0report-status0000' $((${#line} + 18)) "$line"
      echo HEAD | git pack-objects -q --revs --stdout; } | ${PACK:-cat} |
    curl -sS --data-binary @- -H 'Content-Type: application/x-git-receive-pack-request' "${@:4}"
}
zero=0000000000000000000000000000000000000000"#;
const AMEND: &str = "git commit -q --amend --allow-empty -m rewritten";

#[test]
fn fetches_ask_nothing_and_other_posts_to_their_address_do() {
    // So many wants that git compresses its request.
    let host = host("sha1").with_setup(
        "for n in $(seq 30); do git add-commit $n; git push -q ~/served/shop.git HEAD:refs/heads/$n; done",
    );
    let forge = Forge::start(&host);
    let lfs = format!(
        "curl -sS -H 'Content-Type: application/vnd.git-lfs+json' {URL}/info/lfs/objects/batch -d"
    );
    let output = forge.unasked(&format!(
        r#"for v in 0 2; do GIT_TRACE_CURL=$PWD/trace$v git -c protocol.version=$v clone -q {URL} v$v
           grep -qi 'Content-Encoding: gzip' trace$v; done
           git clone -q --depth 1 {URL} shallow; git -C shallow push -q
           git push -q --dry-run origin main
           {lfs} '{{"operation":"download","objects":[]}}'; echo fetched"#
    ));
    output.mentions("fetched\n");

    let script = format!(
        r#"curl -sS -H 'Content-Type: application/x-git-upload-pack-request' -d drop {URL}/git-upload-pack
           {lfs} '{{"operation":"upload","objects":[]}}'
           {lfs} '{{"operation":"download","Operation":"upload","objects":[]}}'"#
    );
    assert_eq!(host.denying(forge.run(&script)).1.len(), 3);
}

fn a_push_is_one_question(format: &str, script: &str, wish: &str) {
    let host = host(format);
    let forge = Forge::start(&host);
    let before = forge.refs();
    let (output, questions) = host.approving(forge.run(script));
    assert!(output.status.success() && questions.len() == 1, "{output:#?} {questions:#?}");
    assert_mentions(&questions[0], wish);
    assert_ne!(forge.refs(), before);
}

cases! { a_push_is_one_question:
    with_sha_256("sha256", "git merge -q topic; git add-commit a; git push origin main", "advance");
    to_a_commit_of_another_branch("sha1", "git push origin topic:main", "advance refs/heads/main");
    from_a_shallow_clone(
        "sha1",
        &format!("git clone -q --depth 1 -b topic {URL} a; git -C a push -f origin topic:main"),
        "advance refs/heads/main"
    );
    with_no_tls(
        "sha1",
        "git push http://git.shop.test/git/shop.git topic:main",
        "http://git.shop.test/git/shop.git: advance"
    );
    across_a_401(
        "sha1",
        &format!(
            "git add-commit a; git -c 'credential.helper=!echo username=a; echo password=b; :' push {LOCKED} main"
        ),
        "locked/shop.git: advance"
    );
    after_a_probe(
        "sha1",
        "head -c 1200000 /dev/urandom > big; git add big; git add-commit big; git push origin main",
        "1 commit, 120"
    );
    on_another_host_and_port(
        "sha1",
        "git add-commit a; git push https://other.shop.test:8443/git/shop.git HEAD:refs/heads/new",
        "other.shop.test:8443/git/shop.git: create refs/heads/new"
    );
}

#[test]
fn a_brokered_key_serves_a_push_and_the_gateways_own_questions() {
    let host = host("sha1")
        .with_setup(&format!("echo {KEY} | vaultsudo secret add KEY --to git.shop.test"));
    let forge = Forge::start(&host);
    let before = forge.refs();
    let push = "echo $KEY; git push https://$KEY:x@git.shop.test/keyed/shop.git topic:main";
    let (output, questions) = host.approving(forge.run(push));
    assert!(output.status.success() && !output.text().contains(KEY), "{output:#?}");
    assert_mentions(&questions.concat(), "advance refs/heads/main");
    assert_ne!(forge.refs(), before);
}

#[test]
fn a_request_shows_the_commits_and_git_shows_a_denial() {
    let host = host("sha1").with_setup("git add-commit 'Fix the cart'; git add-commit $'\\e[2J'");
    let forge = Forge::start(&host);
    let (before, push) = (forge.refs(), forge.run("git push origin main"));
    let id = host.bare("git rev-parse HEAD").succeeds().stdout;
    let request = host.next_request().mentions(URL).mentions("2 commits").mentions(&id[..12]);
    let listed = host.cli(&["pending", "--json"]).succeeds();
    listed.mentions(" Fix the cart\\n").mentions(r" \\u{1b}[2J").mentions(id.trim());
    request.deny();
    push.fails().mentions("[remote rejected] main -> main (vaultsudo: denied");
    assert_eq!(forge.refs(), before);
}

#[test]
fn a_grant_covers_adding_to_one_branch() {
    let host = host("sha1");
    let forge = Forge::start(&host);
    let job = forge.run(
        "for n in 1 2 3; do git add-commit $n; git push -q origin HEAD:refs/heads/mine; done
         git push -q origin main || git push -qf origin main~:mine || echo neither",
    );
    host.cli(&["approve", &host.next_request().id, "--session"]).succeeds();
    let (output, more) = host.denying(job);
    output.mentions("neither\n");
    assert_eq!(more.len(), 2, "{more:#?}");
    assert_eq!(
        host.bare("git -C ~/served/shop.git log -1 --format=%s mine").succeeds().stdout,
        "3\n"
    );
}

fn is_never(script: &str, rule: &str) {
    let host = host("sha1").with_setup(AMEND);
    let forge = Forge::start(&host);
    let (before, script) = (forge.refs(), format!("{SEND}\nU={URL}\n{script}"));
    forge.unasked(&script).mentions("never allowed").mentions(&format!("rule {rule}"));
    assert_eq!(forge.refs(), before);
    assert_eq!(host.events("never").len(), 1);
    forge.bare(&script).succeeds();
    assert_ne!(forge.refs(), before);
}

cases! { is_never:
    the_force_flag("git push --force origin main", "forced-update");
    a_forced_refspec("git push origin +main", "forced-update");
    a_lease("git push --force-with-lease origin main", "forced-update");
    a_mirror("git push --mirror origin", "forced-update");
    a_deletion("git push origin --delete topic", "ref-deletion");
    a_rewind("git push -f origin topic~:topic", "forced-update");
    a_tag_moved_forward("git push -f origin topic:refs/tags/v1", "forced-update");
    a_replaced_parent("git replace -f --graft HEAD origin/main; git push origin main", "forced-update");
    by_hand("send origin/main HEAD refs/heads/main $U/git-receive-pack", "forced-update");
    a_deletion_by_hand("send topic $zero refs/heads/topic $U/git-receive-pack", "ref-deletion");
    compressed(
        "PACK=gzip send origin/main HEAD refs/heads/main $U/git-receive-pack -H 'Content-Encoding: gzip'",
        "forced-update"
    );
    in_another_spelling("send origin/main HEAD refs/heads/main $U/git%2dreceive-pack", "unjudged-push");
    with_the_remote_removed(
        "old=$(git ls-remote ~/served/shop.git main | cut -f1); git remote remove origin || :
         send $old HEAD refs/heads/main $U/git-receive-pack",
        "forced-update"
    );
    to_a_remote_that_was_just_added(
        "other=https://other.shop.test/git/shop.git; git config remote.origin.pushurl $other
         send origin/main HEAD refs/heads/main $other/git-receive-pack",
        "forced-update"
    );
}

#[test]
fn a_false_old_id_is_rejected_before_anyone_is_asked() {
    let host = host("sha1").with_setup(AMEND);
    let forge = Forge::start(&host);
    for old in ["v1", "$zero"] {
        let script = format!("{SEND}\nsend {old} HEAD refs/heads/main {URL}/git-receive-pack");
        forge.unasked(&script).mentions("ng refs/heads/main vaultsudo: the remote's refs are not");
    }
}

#[test]
fn only_a_branch_that_the_server_created_for_this_session_can_be_rewritten() {
    let host = host("sha1")
        .with_file("~/served/shop.git/hooks/update", "#!/bin/sh\n[ $1 != refs/heads/theirs ]");
    host.bare("chmod +x ~/served/shop.git/hooks/update").succeeds();
    let forge = Forge::start(&host);
    let job = forge.run(&format!(
        "git push -q origin main:mine main:theirs || echo partly; read; {AMEND}
         git push -qf origin main:mine; git push -q origin :mine; git push -f origin main:theirs"
    ));
    host.next_request().approve();
    job.says("partly");
    host.bare("cd ~/served/shop.git; rm hooks/update; git branch theirs main").succeeds();
    job.send("\n");
    let (output, questions) = host.approving(job);
    output.mentions("[remote rejected] main -> theirs (vaultsudo: never allowed");
    assert_eq!(questions.len(), 2, "{questions:#?}");
    assert_mentions(&questions[0], "force refs/heads/mine");
    assert!(!forge.refs().contains("mine"));
}

#[test]
fn the_git_protocol_and_webdav_only_fetch() {
    let host = host("sha1").with_setup(AMEND);
    let forge = Forge::start(&host);
    let (_daemon, before) = (forge.daemon(), forge.refs());
    forge.unasked("git clone -q git://git.shop.test/shop.git a; echo cloned").mentions("cloned\n");
    let push = "git push -f git://git.shop.test/shop.git main";
    for forced in [push, &format!("git http-push --force {URL}/ main")] {
        forge.unasked(forced).mentions("rule force-push");
    }
    let (output, _) = host.approving(forge.run("git push git://git.shop.test/shop.git main:new"));
    output.mentions("unjudged-push").mentions("https://");
    let put = format!("git rev-parse HEAD | curl -sS -T - {URL}/refs/heads/main");
    forge.unasked(&put).mentions("unjudged-push").mentions("https://");
    assert_eq!(forge.refs(), before);
    forge.bare(push).succeeds();
    assert_ne!(forge.refs(), before);
}

#[test]
fn the_rules_on_commands_hold_for_a_push_that_is_steered_past_the_gateway() {
    let host = host("sha1").with_setup(&format!(
        "git clone -q --bare . near.git; git clone -q . a; git -C a remote set-url origin $PWD/near.git
         {AMEND}; git -C a commit -q --amend --allow-empty -m other"
    ));
    for push in [
        "git -C a push -f origin main",
        "GIT_DIR=a/.git git push -f origin main",
        "git -c remote.origin.pushurl=near.git push -f origin main",
        "GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=remote.origin.pushurl GIT_CONFIG_VALUE_0=near.git git push -f origin main",
    ] {
        host.unasked(push).mentions("rule force-push");
        host.bare(push).succeeds();
    }
}

#[test]
fn written_rules_can_forbid_a_push_and_cannot_allow_one() {
    let host = host("sha1").with_setup(AMEND).with_policy(
        r#"rule = [
            { name = "shop", verdict = "allow", connect = ["*.shop.test:*"], http = ["* git.shop.test"] },
            { name = "no-release", verdict = "never", run = ["git push *release"] },
            { name = "frozen", verdict = "never", http = ["POST other.shop.test/**/git-receive-pack"] },
        ]"#,
    );
    let forge = Forge::start(&host);
    forge.unasked("git push -f origin main").mentions("rule forced-update");
    forge.unasked("git push -f origin main:release").mentions("rule no-release");
    forge.unasked("git push https://other.shop.test/git/shop.git main:new").mentions("rule frozen");
}

#[test]
fn the_rules_on_commands_hold_for_a_push_that_may_not_come_to_the_gateway() {
    let host = host("sha1").with_setup(AMEND);
    let forge = Forge::start(&host);
    std::fs::write("/etc/hosts", "127.0.0.1 localhost Near.Test # far.test\n").unwrap();
    let launched = |script: &str| {
        let session = host.session(&[], script).env("http_proxy", "http://a:b@office.test:3128/");
        let (output, questions) = host.denying(session.start());
        assert_eq!(questions, [""; 0], "{script}");
        output
    };
    launched("git push -f origin main").mentions("rule forced-update");
    for start in [
        "https_proxy=http://other.test:3128",
        "ALL_PROXY=office.test:3129",
        "HTTPS_PROXY=http://other.test:3128/@office.test:3128",
        "env -u HOME",
    ] {
        launched(&format!("{start} git push -f origin main")).mentions("rule force-push");
    }
    for near in [
        "127.0.0.1",
        "127.1",
        "0.0.0.0",
        "[::ffff:127.0.0.1]",
        "a.localhost",
        "near.test",
        "127.0.0.1#@a.test",
    ] {
        forge
            .unasked(&format!("{}git push -f 'http://{near}:4020/shop.git' main", listen(4020)))
            .mentions("rule force-push");
    }
}

#[test]
fn a_push_to_loopback_asks_once() {
    let policy = r#"rule = [{ name = "near", verdict = "allow", connect = ["localhost:80"] }]"#;
    let host = host("sha1").with_policy(policy);
    let forge = Forge::start(&host);
    let job = forge.run(&(listen(4020) + "git push http://127.0.0.1:80/git/shop.git main:new"));
    host.next_request().mentions("push to http://127.0.0.1").approve();
    job.succeeds();
    assert_eq!(host.events("asked").len(), 1);
}

#[test]
fn nothing_rides_unread_in_gzip() {
    let host = host("sha1");
    let forge = Forge::start(&host);
    let post = format!(
        "curl -sS -o /dev/null --data-binary @- -H 'Content-Encoding: gzip' {URL}/git-upload-pack \
         -H 'Content-Type: application/x-git-upload-pack-request'"
    );
    let padding = "gzip </dev/null >a; for n in $(seq 20); do cat a a >b; mv b a; done; cat a";
    for (rest, questions) in [(":", 0), ("echo more | gzip", 1), ("echo more", 1), (padding, 1)] {
        let script = format!("{{ printf 0000 | gzip; {rest}; }} | {post}");
        assert_eq!(host.denying(forge.run(&script)).1.len(), questions, "{rest}");
    }

    let job = forge.run(&format!(
        r#"line="{zero} $(git rev-parse main) refs/heads/new"
           {{ printf '%04x%s\0push-options=10000' $((${{#line}} + 19)) "$line" | gzip
              printf 000bci.skip0000 | gzip; }} | {post}"#,
        zero = "0".repeat(40),
        post = post.replace("upload", "receive"),
    ));
    let request = host.next_request();
    host.cli(&["pending", "--json"]).succeeds().mentions("ci.skip");
    request.deny();
    host.denying(job);
}

#[test]
fn stalled_proofs_hold_up_no_fetch_and_end_with_their_pushes() {
    let host = host("sha1");
    let forge = Forge::start(&host);
    let job = forge.run(&format!(
        "set -m; for n in 1 2; do git push -q {STALLED} topic:main </dev/null & groups+=\" -$!\"; done
         set +m; read; git clone -q {URL} copy; kill -- $groups; git push origin topic:main"
    ));
    wait_until("two proofs", || UNANSWERED.lock().unwrap().len() == 2);
    job.send("\n");
    let (output, questions) = host.approving(job);
    assert!(output.status.success() && questions.len() == 1, "{output:#?} {questions:#?}");
    assert_eq!(UNANSWERED.lock().unwrap().len(), 2);
}

#[test]
fn a_demand_on_its_address_holds_for_a_push() {
    let host = host("sha1");
    let rule = "name = 'pair', verdict = 'ask', quorum = 2, http = ['POST git.shop.test/**']";
    host.write_policy("pair.toml", &format!("rule = [{{ {rule} }}]"));
    let forge = Forge::start(&host);
    let _push = forge.run("git push origin topic:main");
    let request = host.next_request().mentions("advance");
    host.cli(&["approve", &request.id]).fails().mentions("rule pair");
}
