//! What the commands show and refuse, and where checkpoints fall.

use vaultsudo_tests::{ALEX, Shell, assert_mentions};

use crate::{REPOSITORY, Site, session_of};

const FILES: &str = "printf 'one\\ntwo\\n' > edited; echo gone > gone; mkdir d; touch d/kept mode";
const WORK: &str =
    "printf 'one\\nthree\\n' > edited; rm gone; mv d e; chmod 700 mode; echo new > new";

#[test]
fn the_exit_line_and_the_diff_say_what_changed() {
    let site = Site::new(FILES);
    let output = site.agent(WORK).mentions("2 changed, 1 added, 1 moved, 1 deleted");
    assert_eq!(output.text(), output.exit_line);
    let expected = ["moved e", "modified edited", "deleted gone", "attributes mode", "added new"];
    assert_eq!(site.changes(""), expected);
    assert_eq!(site.changes(&format!("{} -- gone", session_of(&output))), ["deleted gone"]);
    let patch = site.vaultsudo("diff --patch").succeeds().mentions("moved       d/ -> e/");
    patch
        .mentions("+++ b/edited\n@@ -1,2 +1,2 @@\n one\n-two\n+three\n")
        .mentions("--- /dev/null\n+++ b/new");
}

#[test]
fn the_objects_of_a_commit_share_a_line() {
    let site = Site::new(REPOSITORY);
    site.agent("echo new > new; git add new; git commit -qm New");
    let listed = site.vaultsudo("diff").succeeds().mentions("added       .git/objects/ (").stdout;
    assert_eq!(listed.matches("added       .git/objects/").count(), 1, "{listed}");
}

#[test]
fn a_session_that_leaves_no_change_says_nothing_and_is_passed_over() {
    let site = Site::new(REPOSITORY);
    site.agent("rm README");
    for script in ["true", "git status >/dev/null; touch a $TMPDIR/b; rm a; exec 3<> src/main.c"] {
        assert_eq!(site.agent(script).exit_line, "");
    }
    assert_eq!(site.changes(""), ["deleted README"]);
}

#[test]
fn names_contents_and_labels_stay_text() {
    let site = Site::new("");
    site.agent(
        "printf '\\e]52;c;x\\a\\t\\n' > $'a\\e[2J\\xff'; vaultsudo checkpoint -m $'\\e[2J\\u202e'",
    );
    for words in ["diff --patch", "diff --patch --json", "checkpoint --list", "undo --yes"] {
        let said = site.vaultsudo(words).succeeds().mentions("[2J").stdout;
        assert!(said.chars().all(|c| matches!(c, ' '..='~' | '\n' | '\t')), "{said:?}");
    }
}

#[test]
fn undo_shows_its_plan_asks_and_is_recorded() {
    let site = Site::new(FILES);
    let id = session_of(&site.agent("rm gone"));
    site.vaultsudo("undo").fails().mentions("restore     gone").mentions("--yes");
    for (answer, is_back) in [("n\n", false), ("y\n", true)] {
        let undo = site.command(&["vaultsudo", "undo"]).cwd(&site.workspace).on_terminal().start();
        undo.prints("Undo 1 change?").send(answer);
        assert_eq!(undo.finish().status.success(), is_back);
        assert_eq!(site.outside("ls").contains("gone"), is_back);
    }
    let recorded = site.events("undo");
    assert_eq!(recorded.len(), 1);
    assert_mentions(&recorded[0].to_string(), &id);
    site.cli(&["audit", "verify"]).succeeds();
}

#[test]
fn some_paths_can_be_undone_and_then_the_rest() {
    let site = Site::new(&format!("{FILES}; mkdir -p deep/er; touch deep/er/a deep/er/b"));
    let before = site.snapshot();
    site.agent(&format!("{WORK}; rm -r deep"));
    site.undo("-- d/../gone deep/er/a");
    assert_eq!(site.outside("cat gone edited new; ls deep/er"), "gone\none\nthree\nnew\na\n");
    site.undo("");
    site.is_as(&before);
}

#[test]
fn each_destructive_step_has_a_checkpoint_before_it() {
    let site = Site::new(REPOSITORY);
    site.agent(
        "echo 1 > README; git status; git reset -q --hard
         echo 2 > untracked; git clean -qf
         mkdir a; echo 3 > a/f; touch a/g; rm -r a
         mkdir -p b/c; echo 4 > b/c/f; touch b/g; python3 -c \"import shutil; shutil.rmtree('b')\"
         mkdir -p node_modules/x; touch node_modules/x/f; rm -r node_modules/x",
    );
    let listed = site.vaultsudo("checkpoint --list --json").succeeds().list();
    let labels: Vec<_> = listed.iter().map(|it| it["label"].as_str().unwrap()).collect();
    assert_eq!(
        labels[..4],
        ["start", "before git reset -q --hard", "before git clean -qf", "before rm -r a"]
    );
    assert_eq!(labels.len(), 5, "{labels:?}");
    for (number, file) in [(4, "b/c/f"), (3, "a/f"), (2, "untracked"), (1, "README")] {
        site.undo(&format!("--to {number}"));
        assert_eq!(site.outside(&format!("cat {file}")), format!("{number}\n"));
    }
    site.vaultsudo("undo --yes --to 99").fails().mentions("no checkpoint 99");
}

#[test]
fn unpacking_an_archive_takes_a_checkpoint_only_if_it_replaces_files() {
    let site = Site::new(
        "mkdir -p tree/a; cd tree; for n in 1 2 3; do echo $n > a/$n; ln -s ../a/$n a/link-$n; done
         tar -cf ../tree.tar a; cd ..; rm -r tree; mkdir fresh",
    );
    let checkpoints = || site.vaultsudo("checkpoint --list --json").succeeds().list().len();
    site.agent("tar -xf tree.tar -C fresh");
    assert_eq!(checkpoints(), 1);
    site.agent("echo edited > fresh/a/2; tar -xf tree.tar -C fresh");
    assert_eq!(checkpoints(), 2);
    site.undo("--to 1");
    assert_eq!(site.outside("cat fresh/a/2"), "edited\n");
}

#[test]
fn a_checkpoint_copies_what_is_open_or_mapped_for_writing() {
    let site = Site::new("echo old > mapped");
    site.write(
        "~/map.py",
        "import mmap, os\nwith open('mapped', 'r+b') as file: memory = mmap.mmap(file.fileno(), 0)\n\
         memory[:3] = b'mid'; os.system('vaultsudo checkpoint'); memory[:3] = b'new'",
    );
    site.agent("exec 3> log; echo mid >&3; python3 ~/map.py; echo new >&3")
        .mentions("Checkpoint 1");
    site.undo("--to 1");
    assert_eq!(site.outside("cat log mapped"), "mid\nmid\n");
    site.undo("");
    assert_eq!(site.outside("cat *"), "old\n");
}

#[test]
fn a_running_session_can_be_looked_at_and_marked_but_not_undone() {
    let site = Site::new(FILES);
    site.vaultsudo("checkpoint").fails().mentions("no session of yours is running");
    let mut shell = site.own_shell();
    site.vaultsudo("checkpoint").succeeds().mentions("Checkpoint 0");
    shell.succeeds("echo good > edited");
    site.vaultsudo("checkpoint -m good").succeeds().mentions("Checkpoint 1");
    shell.succeeds("rm edited gone");
    assert_eq!(site.changes("--since 1"), ["deleted edited", "deleted gone"]);
    site.vaultsudo("undo --yes").fails().mentions("still running");
    shell.job.succeeds();
    site.undo("--to 1");
    assert_eq!(site.outside("cat edited gone"), "good\ngone\n");
}

#[test]
fn no_session_and_no_other_user_reaches_the_store() {
    let site = Site::new("echo secret > key");
    let id = session_of(&site.agent("rm key"));
    let read = format!("cat {}/*/kept/*", site.store().display());
    assert_eq!(site.outside(&read), "secret\n");
    site.command(&["bash", "-c", &read]).user(ALEX).start().fails();
    site.command(&["vaultsudo", "diff", &id]).user(ALEX).start().fails();

    let store = site.store().display().to_string();
    let settings = format!("echo 'enabled = false' > {}/undo.toml", site.root().display());
    for script in
        [&read, &format!("mv {store} x"), &settings, "vaultsudo diff -p", "vaultsudo undo --yes"]
    {
        assert!(!site.start(script).fails().text().contains("secret\n"));
    }
    site.start("vaultsudo diff").fails().mentions("no session can");
    assert_mentions(&site.events("trespass")[0].to_string(), "undo a session's changes");
    assert_eq!(site.outside("ls -A"), "");
    site.undo("");
}

impl Site {
    pub fn own_shell(&self) -> Shell {
        Shell::new(self.command(&["vaultsudo-run", "bash"]).cwd(&self.workspace).start())
    }
}
