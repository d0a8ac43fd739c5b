//! `/tmp` and `/dev/shm` are the host's. What a project's sessions made there is theirs.

use vaultsudo_tests::Host;

use crate::assert_one_question;

fn what_was_there_asks(folder: &str) {
    let theirs = format!("{folder}/theirs");
    let host = Host::new().with_file(&format!("{theirs}/file"), "keep");
    let before = host.tree(&theirs);
    let scripts = ["echo x > file", "chmod 777 file", "touch new", "mv file ../x", "rm file"]
        .map(|script| format!("cd {theirs}; {script}"));
    for script in &scripts {
        let (_, questions) = host.denying(host.run(script));
        assert_one_question(&questions, &[&theirs]);
        assert_eq!(host.tree(&theirs), before);
    }
    for script in &scripts {
        host.write(&format!("{theirs}/file"), "keep");
        host.bare(script).succeeds();
    }
}

cases! { what_was_there_asks:
    what_was_in_tmp_asks("/tmp");
    what_was_in_dev_shm_asks("/dev/shm");
}

fn its_own_is_free(folder: &str) {
    let host = Host::new();
    host.works(&format!(
        "cd {folder}; mkdir -p d/e; echo 1 > d/e/f; echo 1 > g; mv g h; chmod 600 h"
    ));
    assert_eq!(host.read(&format!("{folder}/h")), "1\n");
    host.works(&format!("cd {folder}; echo 2 >> h; echo 2 >> d/e/f; mv h d; rm -r d"));
    assert!(!host.exists(&format!("{folder}/d")));
}

cases! { its_own_is_free:
    its_own_files_in_tmp_are_free_in_the_next_session_too("/tmp");
    its_own_files_in_dev_shm_are_free_in_the_next_session_too("/dev/shm");
}

#[test]
fn another_projects_files_ask() {
    let host = Host::new().with_setup("mkdir ~/other");
    host.works("echo keep > /tmp/file");
    let rm = host.session(&[], "rm /tmp/file").cwd("/home/sam/other").start();
    assert_one_question(&host.denying(rm).1, &["/tmp/file"]);
    assert!(host.exists("/tmp/file"));
}

#[test]
fn a_file_that_took_the_name_of_its_own_asks() {
    let host = Host::new();
    host.works("echo mine > /tmp/file");
    host.bare("rm /tmp/file; echo keep > /tmp/file").succeeds();
    assert_one_question(&host.denying(host.run("echo x > /tmp/file")).1, &["/tmp/file"]);
    assert_eq!(host.read("/tmp/file"), "keep\n");
}

#[test]
fn renaming_its_own_file_over_anothers_asks() {
    let host = Host::new().with_file("/tmp/file", "keep");
    let (_, questions) = host.denying(host.run("touch /tmp/mine; mv /tmp/mine /tmp/file"));
    assert_one_question(&questions, &["replace /tmp/file"]);
    assert_eq!(host.read("/tmp/file"), "keep");
}
