//! The quota, the age limit, and damage.

use std::fs;

use vaultsudo_tests::assert_mentions;

use crate::{Disks, Site, session_of};

const QUOTA: &str = "quota = '1 MB'";
const FILL: &str = "fill() { mkdir -p $(dirname $1); head -c $2 /dev/urandom > $1; }";

#[test]
fn what_cannot_be_kept_asks_and_says_so() {
    let site = Site::new(&format!("{FILL}; fill big 2M; fill ~/big 2M; echo old > small"))
        .with_settings(QUOTA);
    for script in ["rm big", ": > big", "truncate -s 0 big", "mv small big", "rm ~/big"] {
        let job = site.start(script);
        let request = site.next_request();
        assert_mentions(&request.json.to_string(), "cannot be undone: the store's quota");
        request.deny();
        job.fails();
    }
    assert_eq!(site.outside("cat small; stat -c %s big ~/big"), "old\n2097152\n2097152\n");

    let (output, questions) = site.approving(site.start("rm big small ~/big"));
    assert!(output.status.success() && questions.len() == 2, "{output:?} {questions:?}");
    site.vaultsudo("undo --yes").fails().mentions("big  [its old version was not kept]");
    assert_eq!(site.outside("cat *"), "old\n");
}

#[test]
fn a_tree_that_cannot_be_kept_is_one_question() {
    let site = Site::new(&format!("{FILL}; for n in 1 2 3 4 5; do fill data/$n 600K; done"))
        .with_settings(QUOTA);
    let (output, questions) = site.approving(site.start("rm -r data"));
    assert!(output.status.success() && questions.len() == 1, "{output:?} {questions:?}");
}

#[test]
fn a_full_disk_asks_too() {
    let site = Site::on(Disks::TmpfsApart, &format!("{FILL}; fill big 40M"));
    let job = site.start("rm big");
    assert_mentions(&site.next_request().deny().json.to_string(), "disk is full");
    job.fails();

    // A new file destroys nothing, even if there is no room to note it.
    let mut shell = site.own_shell();
    fs::write(site.root().join("filler"), vec![0; 40 << 20]).unwrap_err();
    shell.succeeds("mkdir new; echo new > new/file");
}

#[test]
fn no_session_pushes_out_what_matters() {
    let site =
        Site::new(&format!("{FILL}; fill first 300K; fill second 300K")).with_settings(QUOTA);
    let start = site.snapshot();
    let earlier = session_of(&site.agent("rm first"));
    let flood = "rm second; for n in $(seq 20); do head -c 100K /dev/zero > junk || exit 0; vaultsudo checkpoint; done; false";
    site.agent(flood).mentions("Operation not permitted");
    site.undo("");
    site.undo(&earlier);
    site.is_as(&start);
}

#[test]
fn rebuildable_folders_go_first_and_ask_nothing() {
    let setup = "fill node_modules/a/big 2M; fill node_modules/a/lib 400K; fill target/out 400K; fill data 700K
        echo 'Signature: 8a477f597d28d172789f06886806bc55' > target/CACHEDIR.TAG";
    let site = Site::new(&format!("{FILL}; {setup}")).with_settings(QUOTA);
    let earlier = session_of(&site.agent("rm -r node_modules"));
    assert!(site.changes("").contains(&"deleted node_modules/a/lib".into()));
    site.agent("rm -r target data");
    assert!(site.changes(&earlier).contains(&"deleted node_modules/a/lib rebuildable".into()));
    site.vaultsudo("undo --yes").succeeds().mentions("target/out  [it can be rebuilt");
    site.outside("test -s data");
}

#[test]
fn the_agent_cannot_mark_old_files_as_rebuildable() {
    let site = Site::new(&format!("{FILL}; fill a/big 2M; fill b/big 2M")).with_settings(QUOTA);
    let tag = "echo 'Signature: 8a477f597d28d172789f06886806bc55' > a/CACHEDIR.TAG; rm a/big";
    for script in [tag, "mv b node_modules; rm node_modules/big"] {
        assert_eq!(site.denying(site.start(script)).1.len(), 1, "{script}");
    }
}

#[test]
fn nor_can_it_mark_them_for_the_next_session() {
    let tag = "echo 'Signature: 8a477f597d28d172789f06886806bc55' > a/CACHEDIR.TAG";
    for (mark, destroy) in [(tag, "rm a/data"), ("mv a node_modules", "rm node_modules/data")] {
        let site =
            Site::new(&format!("{FILL}; fill a/data 400K; cp a/data ~/data")).with_settings(QUOTA);
        let first = session_of(&site.agent(mark));
        let flood = "for n in $(seq 20); do head -c 100K /dev/zero > junk || exit 0; vaultsudo checkpoint; done; false";
        site.agent(&format!("{destroy}; {flood}"));
        site.undo(&format!("{first} --force"));
        site.outside("cmp a/data ~/data");
    }
}

#[test]
fn records_expire_and_can_be_forgotten() {
    let site = Site::new("touch a b c");
    let [first, second] = ["rm a", "rm b"].map(|script| session_of(&site.agent(script)));
    site.undo(&format!("{second} --forget"));
    assert_eq!(site.only_session(), first);
    let site = site.with_settings("keep = '1ms'");
    let mut shell = site.own_shell();
    shell.succeeds("rm c");
    vaultsudo_tests::wait_until("the record to expire", || !site.store().join(&first).exists());
    assert_eq!(site.changes(""), ["deleted c"]);
    site.vaultsudo(&format!("diff {first}")).fails().mentions("expired");
}

#[test]
fn undo_can_be_turned_off_and_bad_settings_start_nothing() {
    let site = Site::new("touch a").with_settings("enabled = false");
    assert_eq!(site.agent("rm a").exit_line, "");
    site.start("vaultsudo checkpoint").fails().mentions("turned off");
    site.with_settings("quota = 'much'").start("true").exits(125).mentions("undo.toml");
}

#[test]
fn files_that_the_session_made_are_not_kept() {
    let site = Site::new("");
    site.agent("for n in 1 2 3; do echo $n > a; echo $n > b; mv b c; done; rm a");
    site.agent("mkdir job; tar -c -C /usr/include/linux netfilter | tar -x -C job; rm -r job");
    assert_eq!(site.outside(&format!("find {} -path '*/kept/*'", site.store().display())), "");
}

#[test]
fn an_unpacked_file_is_kept_once_it_is_edited_or_a_checkpoint_was_asked_for() {
    let site = Site::new("mkdir old; touch -d 2020-01-01 old/a old/b");
    site.agent("cp -a old one; echo work > one/a; rm -r one; cp -a old two; vaultsudo checkpoint; touch c; rm -r two");
    assert_eq!(
        site.changes("--since 1 -- one"),
        ["deleted one", "deleted one/a", "deleted one/b rebuildable"]
    );
    assert_eq!(site.changes("--since 2 -- two"), ["deleted two", "deleted two/a", "deleted two/b"]);
}

#[test]
fn damaged_contents_are_listed_and_the_rest_comes_back() {
    let site = Site::new("for f in cut lost sound; do echo $f > $f; done");
    site.agent("echo bot > cut; rm lost sound");
    let kept = format!("{}/*/kept/*", site.store().display());
    site.outside(&format!("rm $(grep -l lost {kept}); truncate -s 1 $(grep -l cut {kept})"));
    let said = site.vaultsudo("undo --yes").fails();
    said.mentions("cut  [its old version is damaged").mentions("lost  [its old version is damaged");
    assert_eq!(site.outside("cat *"), "bot\nsound\n");
}

#[test]
fn a_damaged_journal_restores_what_it_can_and_says_so() {
    let site = Site::new("for n in $(seq 40); do echo $n > $n; done");
    let id = session_of(&site.agent("rm *"));
    let path = site.store().join(&id).join("journal");
    let mut journal = fs::read(&path).unwrap();
    let middle = journal.len() / 2;
    journal[middle..middle + 200].fill(0xf5);
    journal[..8].fill(0);
    journal.truncate(journal.len() - 3000);
    fs::write(&path, journal).unwrap();
    fs::write(path.with_file_name("about.json"), "{").unwrap();
    site.vaultsudo(&format!("undo {id} --yes")).fails().mentions("journal is damaged");
    let back = site.outside("for f in *; do test $(cat $f) = $f; echo $f; done").lines().count();
    assert!((15..40).contains(&back), "{back}");
}
