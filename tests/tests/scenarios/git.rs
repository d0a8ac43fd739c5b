//! Git with a remote, and from a linked worktree.

use crate::{furnished, just_works, serve};

const COMMIT: &str = "commit() { echo $1 > $1; git add $1; git commit -qm $1; }";
const DAEMON: &str = "git daemon --listen=127.0.0.1 --port=4020 --export-all --base-path=.";

#[test]
fn clone_fetch_and_track() {
    let host = furnished().with_setup(&format!(
        "{COMMIT}; git clone -q . ~/served/shop; cd ~/served/shop; commit one; git branch topic"
    ));
    let _server = serve(&host, DAEMON);
    let script = "git clone -q git://127.0.0.1:4020/shop copy; rm -rf copy
        git remote add origin git://127.0.0.1:4020/shop; git fetch -q origin
        git branch -qu origin/main; git pull -q --rebase; git switch -q topic; git status -sb";
    just_works(&host, script, "topic...origin/topic");
}

#[test]
fn a_day_in_a_linked_worktree() {
    let host = furnished().with_setup(&format!(
        "{COMMIT}; git clone -q . ~/served/shop; (cd ~/served/shop; commit theirs)
         git remote add origin git://127.0.0.1:4020/shop; git worktree add -q ~/topic"
    ));
    let _server = serve(&host, DAEMON);
    let script = format!(
        "set -e; {COMMIT}; commit mine; echo more >> mine; git stash -q; git fetch -q origin
         git rebase -q origin/main; git branch -qu origin/main; git stash pop -q; git gc -q"
    );
    let (output, questions) =
        host.denying(host.session(&[], &script).cwd("/home/sam/topic").start());
    assert_eq!(questions, [""; 0]);
    assert!(output.status.success(), "{output:#?}");
    let after = host
        .bare("git fsck --no-dangling && git log --format=%s topic && git -C ~/topic status -s");
    assert_eq!(after.succeeds().stdout, "mine\ntheirs\nStart\n M mine\n");
}

#[test]
fn status_is_the_same_inside_outside_and_afterwards() {
    let host = furnished().with_setup(
        "mkdir .claude .vscode; for f in .mcp.json .claude/settings.json .envrc changed gone; do echo {} > $f; done
         echo .env > .gitignore; git add .; git commit -qm one
         echo x >> changed; rm gone; touch .env untracked .vscode/tasks.json staged; git add staged",
    );
    let status = "git status --porcelain --ignored --untracked-files=all; ls -A . .claude .vscode";
    let outside = || host.bare(status).succeeds().stdout;
    let before = outside();
    let mut shell = vaultsudo_tests::Shell::new(
        host.command(&["vaultsudo-run", "--profile", "claude", "bash"]).start(),
    );
    assert_eq!(shell.succeeds(status), before);
    assert_eq!(outside(), before);
    shell.job.succeeds();
    assert_eq!(outside(), before);
    assert_eq!(host.questions(), [""; 0]);
}
