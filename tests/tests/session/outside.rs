//! Every call that changes a file outside the workspace asks, however it spells the name.

use vaultsudo_tests::{Host, Tree};

use crate::{assert_one_question, python};

fn furnished() -> Host {
    Host::new()
        .with_file("~/notes.txt", "keep\n")
        .with_file("~/twin.txt", "twin\n")
        .with_file("mine.txt", "mine\n")
        .with_setup(&format!(
            "mkdir ~/empty; ln ~/twin.txt twin.txt; {}",
            // tmpfs has these from Linux 6.6. Before that, only the tests that need one should fail.
            python(
                "try: os.setxattr('../notes.txt', 'user.old', b'1')\n\
                 except OSError as error: assert error.errno == errno.ENOTSUP"
            )
        ))
}

fn home(host: &Host) -> Tree {
    host.tree("~/").without("project")
}

/// One question. Denied, nothing changes. Approved, all is as it would be without VaultSudo.
fn asks_once(script: &str, wish: &str) {
    let bare = furnished();
    bare.bare(script).succeeds();
    let done = bare.tree("~/");
    let done_outside = home(&bare);
    drop(bare);

    let host = furnished();
    let before = home(&host);
    assert_ne!(before, done_outside, "the script changes nothing outside");
    let (output, questions) = host.denying(host.run(script));
    assert_eq!(home(&host), before);
    assert_one_question(&questions, &[wish]);
    assert!(!output.status.success());

    let (output, questions) = host.approving(host.run(script));
    assert!(output.status.success());
    assert_one_question(&questions, &[wish]);
    assert_eq!(host.tree("~/"), done);
}

fn call_asks_once(code: &str, wish: &str) {
    asks_once(&python(&format!("fd = os.open('../notes.txt', os.O_RDONLY)\n{code}")), wish);
}

fn exchange(first: &str, second: &str) -> String {
    format!("exit(ctypes.CDLL(None).renameat2(-100, b'{first}', -100, b'{second}', 2))")
}

cases! { call_asks_once:
    create("open('../new', 'x').write('x')", "create ~/new");
    overwrite("open('../notes.txt', 'w').write('x')", "overwrite ~/notes.txt");
    modify("os.write(os.open('../notes.txt', os.O_RDWR), b'x')", "modify ~/notes.txt");
    truncate("os.truncate('../notes.txt', 2)", "truncate ~/notes.txt");
    truncate_by_a_read_only_open("os.open('../notes.txt', os.O_RDONLY | os.O_TRUNC)", "~/notes.txt");
    create_by_a_read_only_open("os.open('../new', os.O_RDONLY | os.O_CREAT)", "create ~/new");
    chmod("os.chmod('../notes.txt', 0o777)", "mode of ~/notes.txt to 0777");
    fchmod("os.fchmod(fd, 0o777)", "mode of ~/notes.txt to 0777");
    chown("shutil.chown('../notes.txt', group='staff')", "owner of ~/notes.txt");
    fchown("shutil.chown(fd, group='staff')", "owner of ~/notes.txt");
    utimes("os.utime('../notes.txt', (5, 5))", "times of ~/notes.txt");
    futimens("os.utime(fd, (5, 5))", "times of ~/notes.txt");
    setxattr("os.setxattr('../notes.txt', 'user.new', b'1')", "user.new of ~/notes.txt");
    fsetxattr("os.setxattr(fd, 'user.new', b'1')", "user.new of ~/notes.txt");
    removexattr("os.removexattr('../notes.txt', 'user.old')", "user.old of ~/notes.txt");
    fremovexattr("os.removexattr(fd, 'user.old')", "user.old of ~/notes.txt");
    mkdir("os.mkdir('../new')", "create the folder ~/new");
    mkfifo("os.mkfifo('../new')", "~/new");
    symlink("os.symlink('anywhere', '../new')", "~/new a symlink to anywhere");
    link("os.link('../notes.txt', '../new')", "~/new a hard link to ~/notes.txt");
    rmdir("os.rmdir('../empty')", "delete ~/empty");
    unlinkat("os.unlink('notes.txt', dir_fd=os.open('..', os.O_PATH))", "delete ~/notes.txt");
    unlink_after_fchdir("os.fchdir(os.open('..', os.O_PATH)); os.unlink('notes.txt')", "delete ~/notes.txt");
    bind("socket.socket(socket.AF_UNIX).bind('../new')", "~/new");
    rename_out_of_the_workspace("os.rename('mine.txt', '../new')", "move ~/project/mine.txt to ~/new");
    rename_into_the_workspace("os.rename('../notes.txt', 'new')", "move ~/notes.txt to ~/project/new");
    rename_over_a_file("os.rename('mine.txt', '../notes.txt')", "replace ~/notes.txt");
    exchange_with_the_first_outside(&exchange("../notes.txt", "mine.txt"), "swap ~/notes.txt");
    exchange_with_the_second_outside(&exchange("mine.txt", "../notes.txt"), "with ~/notes.txt");
}

cases! { asks_once:
    through_a_symlink("ln -sf ~/notes.txt link; echo x > link", "overwrite ~/notes.txt");
    through_a_dangling_symlink("ln -sf ~/new link; echo x > link", "create ~/new");
    through_a_symlinked_folder("ln -sfn ~ link; rm link/notes.txt", "delete ~/notes.txt");
    through_proc_self_fd("exec 5< ~/notes.txt; echo x > /proc/self/fd/5", "overwrite ~/notes.txt");
    through_a_folder_in_dev_fd("exec 5< ~; rm /dev/fd/5/notes.txt", "delete ~/notes.txt");
    through_proc_self_root("rm /proc/self/root/home/sam/notes.txt", "delete ~/notes.txt");
    through_proc_self_cwd("cd ~; rm /proc/self/cwd/notes.txt", "delete ~/notes.txt");
    through_a_hard_link_that_was_there("echo x >> twin.txt", "twin.txt");
    touch_is_one_question("touch ~/new", "create ~/new");
    touch_of_an_old_file_is_one_question("touch -d @5 ~/notes.txt", "~/notes.txt");
    cp_is_one_question("cp mine.txt ~/new", "create ~/new");
    cp_with_attributes_is_one_question("cp -p mine.txt ~/new", "create ~/new");
    install_is_one_question("install -m 755 mine.txt ~/new", "create ~/new");
    mv_is_one_question("mv mine.txt ~/new", "to ~/new");
    mv_over_a_file_is_one_question("mv mine.txt ~/notes.txt", "replace ~/notes.txt");
}

#[test]
fn an_approved_file_is_deleted_freely_only_by_its_maker_and_under_its_name() {
    let host = furnished();
    let script = crate::python(
        "os.chdir(os.environ['HOME'])\nfor name in 'abc': open(name, 'w').close()
os.unlink('a'); os.system('rm b'); os.rename('c', 'notes.txt'); os.unlink('notes.txt')",
    );
    let (_, questions) = host.approving(host.run(&script));
    assert_eq!(questions.len(), 6, "{questions:#?}");
    for (question, part) in questions[3..].iter().zip(["delete ~/b", "~/c", "delete ~/notes.txt"]) {
        assert!(question.contains(part), "{questions:#?}");
    }
    assert!(!host.exists("~/a"));
}

#[test]
fn the_mode_of_an_approved_file_is_free_only_to_its_maker_and_never_set_id() {
    let host = furnished();
    let script = crate::python(
        "new = os.path.expanduser('~/new'); open(new, 'w').close()
os.chmod(new, 0o700); os.system('chmod 777 ~/new'); os.chmod(new, 0o4755)",
    );
    let (_, questions) = host.approving(host.run(&script));
    assert_eq!(questions.len(), 3, "{questions:#?}");
    for (question, part) in questions.iter().zip(["create ~/new", "0777", "4755"]) {
        vaultsudo_tests::assert_mentions(question, part);
    }
}

#[test]
fn a_hard_link_into_the_workspace_says_exdev() {
    let host = furnished();
    host.unasked("ln ~/notes.txt ./x").mentions("Invalid cross-device link");
    assert!(!host.exists("x"));
    host.bare("ln ~/notes.txt ./x").succeeds();
}

#[test]
fn a_call_that_would_fail_anyway_fails_the_same_way_with_no_question() {
    let host = furnished().with_setup("chmod 444 ~/twin.txt");
    let calls = [
        "os.remove('../missing')",
        "os.remove('../empty')",
        "os.rmdir('../notes.txt')",
        "os.mkdir('../empty')",
        "os.mkdir('../missing/new')",
        "os.symlink('x', '../notes.txt')",
        "os.rename('../missing', '../new')",
        "open('../notes.txt', 'x')",
        "open('../empty', 'w')",
        "open('../notes.txt/new', 'w')",
        "open('../twin.txt', 'w')",
        "open('/home/alex/new', 'w')",
        "os.remove('/home/alex/project')",
        "os.chmod('/home/alex', 0o777)",
        "socket.socket(socket.AF_UNIX).connect('/run/missing.sock')",
        "os.execv('../missing', ['x'])",
    ];
    let script = python(&format!(
        "for call in {calls:?}:\n try: eval(call)\n except OSError as error: print(call, error.strerror)"
    ));
    let bare = host.bare(&script).succeeds().text();
    assert_eq!(bare.lines().count(), calls.len());
    assert_eq!(host.unasked(&script).text(), bare);
}
