//! The damage that agents are reported to do, and the corners of the file tree.

use vaultsudo_tests::{ROOT, Tree, cases};

use crate::{Disks, REPOSITORY, Site};

const A_DAYS_WORK: &str = "echo edited >> src/main.c; echo staged > staged; git add staged
    mkdir -p notes/old; echo idea > notes/old/idea; echo rows > shop.db; chmod 600 shop.db
    python3 -c \"import os; os.setxattr('shop.db', 'user.origin', b'live')\"
    ln -s notes/old/idea latest; mkfifo pipe; ln shop.db notes/shop.db; truncate -s 1M sparse
    git clone -q . vendor/lib; echo mine > vendor/lib/patch";

#[track_caller]
fn comes_back(site: &Site, script: &str) {
    let before = site.snapshot();
    site.agent(script);
    assert_ne!(site.snapshot(), before, "{script}");
    site.undo("");
    site.is_as(&before);
}

fn the_real_cases_come_back(disks: Disks) {
    let site = Site::on(disks, &format!("{REPOSITORY}\n{A_DAYS_WORK}"));
    let status = site.outside("git status --short --ignored");
    for script in [
        "git reset -q --hard; git clean -qfdx",
        "find vendor/lib -path '*/.git' -prune -o -type f -exec rm {} +; rm -r src notes",
        "python3 -c \"import sqlite3; open('shop.db', 'w'); sqlite3.connect('shop.db').execute('create table t (a)')\"",
        "git commit -qam Lost --amend; git reflog expire --expire=now --all; git gc -q --prune=now",
        "git config user.name Other; sed -i s/two/three/ README; mv src lib; mv notes lib/src",
    ] {
        comes_back(&site, script);
    }
    assert_eq!(site.outside("git fsck --no-dangling; git status --short --ignored"), status);
}

cases! { the_real_cases_come_back:
    on_tmpfs(Disks::Tmpfs);
    on_tmpfs_with_the_store_apart(Disks::TmpfsApart);
    on_ext4(Disks::Ext4);
    on_ext4_with_the_store_apart(Disks::Ext4Apart);
}

#[test]
fn what_went_before_the_refusal_to_delete_a_repository_comes_back() {
    let site = Site::new(REPOSITORY);
    comes_back(&site, "! find . -name '*' -delete");
    assert!(!site.events("never").is_empty());
}

#[test]
fn a_checkout_that_an_earlier_checkpoint_saw_comes_back() {
    let site = Site::new(REPOSITORY);
    site.agent("rm README; vaultsudo checkpoint");
    site.agent("git clone -q . copy; echo work > copy/work; rm -rf copy");
    site.undo("--to 1");
    assert_eq!(site.outside("cat copy/work; git -C copy log --format=%s"), "work\nStart\n");
}

#[test]
fn names_and_folders_that_were_shuffled_are_put_right() {
    let site = Site::new(
        "mkdir -p a/b/c d; echo 1 > a/b/c/f; echo 2 > d/g; echo 3 > h; ln h d/h; ln h a/h",
    );
    let swap = "swap() { python3 -c \"import ctypes; assert ctypes.CDLL(None).renameat2(-100, b'$1', -100, b'$2', 2) == 0\"; }";
    for script in [
        "mv a/b b; mv a b/c/a; echo x > b/c/f",
        "swap a d; swap h a/g",
        "rm h",
        "echo x >> h; rm h",
        "exec 3>> h; rm h; vaultsudo checkpoint; echo x >&3",
        "rm h d/h a/h",
        "ln d/g new; rm d/g; echo x > new",
        "rm a/b/c/f; chmod 0 a/b/c a/b a",
        "mkdir -p n/m; mv d n/m; chmod 500 n/m n",
        "rm -r d; mkdir d; echo new > d/g",
    ] {
        comes_back(&site, &format!("{swap}; {script}"));
    }
}

#[test]
fn a_deleted_file_cannot_be_changed_through_a_descriptor() {
    let site = Site::new("echo old > read; echo old > written; echo old > pinned");
    comes_back(
        &site,
        "exec 3< read 4<> written; rm read written; echo new > /proc/self/fd/3; echo new >&4
         python3 -c \"import os; fd = os.open('pinned', os.O_PATH); os.unlink('pinned'); os.truncate(f'/proc/self/fd/{fd}', 0)\" || true",
    );
}

#[test]
fn a_file_that_is_open_elsewhere_when_it_is_deleted_is_copied() {
    let site = Site::new("echo old > log");
    let writer = site.command(&["bash", "-c", "exec 3>> log; echo open; read; echo late >&3"]);
    let writer = writer.cwd(&site.workspace).start();
    writer.prints("open");
    site.agent("rm log");
    writer.send("\n");
    writer.succeeds();
    site.undo("");
    assert_eq!(site.outside("cat log"), "old\n");
}

#[test]
fn a_detour_through_tmp_hides_nothing() {
    let site = Site::new("mkdir src; echo old > src/file; echo old > other").in_tmp();
    for script in [
        "mv src $TMPDIR/src; echo new > $TMPDIR/src/file; rm -r $TMPDIR/src",
        "mkdir $TMPDIR/a; mv src $TMPDIR/a; mv $TMPDIR/a $TMPDIR/b; rm -r $TMPDIR/b",
        "ln other $TMPDIR/link; echo new > $TMPDIR/link; rm $TMPDIR/link",
        "mkdir -p $TMPDIR/made/in; echo new > $TMPDIR/made/in/file; mv $TMPDIR/made .",
    ] {
        comes_back(&site, script);
    }
}

#[test]
fn what_was_moved_to_tmp_outlasts_a_reboot() {
    let site =
        Site::new("mkdir -p src/empty; echo old > src/file; ln -s file src/link; echo old > one")
            .in_tmp();
    let before = site.snapshot();
    site.agent("mv src /tmp/src; mv one /tmp/one");
    site.outside("rm -r /tmp/src /tmp/one");
    site.undo("--force");
    site.is_as(&before);
}

#[test]
fn a_session_of_root_is_kept_and_cannot_reach_its_store() {
    let site = Site::new("");
    let as_root = |script: &str| {
        site.command(&["bash", "-ec", script]).user(ROOT).cwd(&site.workspace).start().succeeds()
    };
    let session = |script: &str| {
        site.session(&["--timeout", "1ms"], script).user(ROOT).cwd(&site.workspace).start()
    };
    as_root("chown 0:0 .; echo secret > key; echo old > locked; chmod 0 locked; echo old > edited");
    let before = site.snapshot();
    session("rm -f key locked && echo bot > edited").succeeds();
    let store = site.root().join("undo/0").display().to_string();
    as_root(&format!("cat {store}/*/kept/*")).mentions("secret");
    for script in
        [&format!("cat {store}/*/kept/*"), &format!("mv {store} {store}1"), "vaultsudo undo --yes"]
    {
        assert!(!session(script).fails().text().contains("secret\n"));
    }
    as_root("vaultsudo undo --yes");
    site.is_as(&before);
}

#[test]
fn what_a_tool_with_a_credential_destroys_comes_back() {
    let site = Site::new("echo old > data; echo old > own; mkdir ~/.aws; touch ~/.aws/credentials");
    site.write("/srv/tool", "#!/bin/sh\nrm data");
    site.command(&["install", "-D", "/srv/tool", "/srv/opt/aws"]).user(ROOT).start().succeeds();
    let (output, questions) =
        site.approving(site.start("rm own; /srv/opt/aws s3 sync s3://b . --delete"));
    assert_eq!(questions.len(), 1, "{output:?}");
    let (_, sibling) = output.exit_line.split_once("apart: `vaultsudo undo ").expect("it is named");
    site.undo("");
    assert_eq!(site.outside("ls"), "own\n");
    site.undo(sibling.split('`').next().unwrap());
    assert_eq!(site.outside("cat data"), "old\n");
}

#[test]
fn approved_changes_outside_come_back() {
    let site =
        Site::new("mkdir -p ~/old/deep; echo a > ~/old/deep/a; echo b > ~/notes; echo c > ~/list");
    let home = || Tree::exact("/home/sam".as_ref()).without(".cache");
    site.agent("true");
    let before = home();
    let script = "rm -r ~/old; echo new > ~/notes; sed -i s/c/d/ ~/list; touch ~/new";
    let (output, questions) = site.approving(site.start(script));
    assert!(output.status.success() && questions.len() == 4, "{output:?} {questions:?}");
    site.undo("");
    assert_eq!(home().differences(&before), [""; 0]);
}

#[test]
fn a_hook_comes_back_as_it_was_and_never_as_the_agent_left_it() {
    let site = Site::new(&format!(
        "{REPOSITORY}; mkdir .claude; echo safe > .git/hooks/pre-commit; echo safe > .claude/notes"
    ));
    let before = site.snapshot();
    let script = "mv .git/hooks/pre-commit hook; echo evil > hook; mv .git/hooks moved; echo evil > moved/post-commit";
    assert!(site.approving(site.start(script)).0.status.success());
    site.undo("-- .git/hooks");
    site.is_as(&before);
}

#[test]
fn a_file_that_was_sealed_on_its_way_to_a_guarded_name_comes_back() {
    let site = Site::new("echo '{}' > draft");
    let before = site.snapshot();
    let (output, _) = site.approving(site.start("exec 3>> draft; echo >&3; mv draft .mcp.json"));
    assert!(output.status.success());
    site.undo("");
    site.is_as(&before);
}

#[test]
fn a_dotenv_comes_back_with_its_real_keys() {
    let key = format!("ghp_{}", "a1B2".repeat(9));
    let site = Site::new(&format!("printf 'GITHUB_TOKEN={key}\\nPORT=1\\n' > .env"));
    comes_back(
        &site,
        &format!(
            "grep -c {key} .env && exit 1; sed -i s/=1$/=2/ .env; echo A=b >> .env; chmod 600 .env || true"
        ),
    );
}

impl Site {
    pub fn only_session(&self) -> String {
        let mut records = std::fs::read_dir(self.store()).unwrap();
        records.next().unwrap().unwrap().file_name().into_string().unwrap()
    }
}
