//! Ordinary work asks nothing, and goes as it does without VaultSudo.

use vaultsudo_tests::Host;

use crate::python;

fn furnished() -> Host {
    Host::new().with_file("~/.gitconfig", "[user]\nname = Sam\nemail = sam@example.com\n")
}

/// The script must succeed, and print the same as it does bare.
fn just_works(script: &str) {
    works_after(":", script);
}

/// What `setup` makes is older than the session.
fn works_after(setup: &str, script: &str) {
    let furnished = || furnished().with_setup(setup);
    let expected = furnished().bare(&format!("set -e -o pipefail\n{script}")).succeeds();
    let host = furnished();
    let output = host.works(script);
    assert_eq!((output.stdout, output.stderr), (expected.stdout, expected.stderr));
    assert_eq!(host.events("never"), [""; 0]);
}

fn in_a_repository(script: &str) {
    let commit = "commit() { echo $1 > $1; git add $1; git commit -qm $1; }";
    let setup = format!("{commit}; git init -qb main; commit one; sleep 0.02");
    works_after(&setup, &format!("{commit}\n{script}\ngit status -s; ls -A"));
}

cases! { in_a_repository:
    git_commits_and_branches("git switch -qc topic; commit two; git switch -q main; git merge -q topic; git branch -qd topic; git tag v1");
    git_stashes("echo x >> one; touch new; git stash -qu; git stash pop -q");
    git_stashes_tracked_files("echo x >> one; git stash -q; git stash apply -q; git stash drop -q");
    git_rewrites_history(
        "commit two; git revert --no-edit HEAD >/dev/null; git reset -q --hard HEAD~2; git cherry-pick ORIG_HEAD~ >/dev/null
         git format-patch -q -1; git reset -q --hard HEAD~; git am -q *.patch; git clean -qfd; git commit -q --amend -m 2");
    git_tidies_refs(
        "git tag a/b; git branch c/d; git branch -m c/d e/f; git pack-refs --all; git tag -d a/b >/dev/null; git branch -qD e/f
         git notes add -m x; git reflog expire --expire=now --all; git repack -adq; git prune; git worktree prune");
    git_bisects("commit two; commit three; git bisect start HEAD HEAD~2 >/dev/null; git bisect reset >/dev/null 2>&1");
    empty_folders_are_pruned_upward(&python(
        "for top in os.getcwd(), '.git': os.makedirs(top + '/a/b'); os.removedirs(top + '/a/b')"));
    git_rebases("git switch -qc topic; commit two; git switch -q main; commit three; git rebase -q main topic; git log --format=%s");
    git_collects_garbage("commit two; git gc -q --prune=now; git fsck");
    git_clones_and_tracks("git clone -q . copy; commit two; git -C copy pull -q; git -C copy switch -qc topic --track origin/main");
    git_fetches_from_a_bare_repository("git clone -q --bare . hub; git remote add hub hub; git fetch -q hub; git branch -qu hub/main");
    git_clones_into_tmp("git clone -q . /tmp/copy; git -C /tmp/copy log --format=%s; rm -rf /tmp/copy");
    git_uses_a_worktree("git worktree add -q tree; (cd tree; commit two); git worktree remove tree");
}

const MAKE: &str = r"echo 'int main() { return 0; }' > main.c
printf 'main: main.o\nclean:\n\trm main main.o\n' > Makefile; make -j2; ./main; make clean";

cases! { just_works:
    temporary_repositories_come_and_go(
        "for d in $(mktemp -d) nested/repo; do git init -qb main $d; git -C $d commit -qm x --allow-empty; rm -rf $d; done");
    cc_and_make(MAKE);
    tar_keeps_modes_times_and_links(
        "mkdir -p a/b out; echo x > a/b/f; ln a/b/f a/hard; ln -s b/f a/soft; chmod 500 a/b; touch -hd @5 a/* a/b/f a
         tar czf a.tgz a; tar xpzf a.tgz -C out; find out/a -printf '%p %M %n %T@ %l\\n' | sort");
    editing_in_place("echo a > f; sed -i s/a/b/ f; cp -a f g; install -m 700 g h; truncate -s 1 g; flock f cat f g h");
    moving_between_tmp_and_the_workspace("mkdir /tmp/d; echo x > /tmp/d/f; mv /tmp/d .; mv d /tmp/e; cat /tmp/e/f");
    python_multiprocessing(&python(
        "import multiprocessing as m\n\
         for how in 'fork', 'spawn', 'forkserver': print(m.get_context(how).Pool(2).map(abs, [-1, -2]))\n\
         print(m.Manager().list([1]))"));
    python_venv("python3 -m venv env; env/bin/python -m pip --version; rm -r env");
    an_unnamed_temporary_file(&python(
        "fd = os.open('.', os.O_TMPFILE | os.O_WRONLY); os.write(fd, b'x')\n\
         os.link(f'/proc/self/fd/{fd}', 'named', src_dir_fd=fd); print(open('named').read())"));
    a_file_in_memory(&python(
        "fd = os.memfd_create('x'); open(f'/proc/self/fd/{fd}', 'w').write('x'); os.fchmod(fd, 0o600); print(os.read(fd, 1))"));
    umask("for mask in 000 027 077; do umask $mask; touch f$mask; mkdir d$mask; mkfifo p$mask; done; stat -c '%n %a' *");
    a_second_group("touch f; chgrp staff f; stat -c %G f");
    fifos("mkfifo p q; echo writer first > p & cat p; cat q & echo reader first > q; wait");
    dev_stderr_and_its_kin("echo e > /dev/stderr; echo o > /dev/stdout; echo n > /dev/null; echo f | tee /dev/fd/2");
    process_substitution("diff <(echo a) <(echo a); echo b > >(cat > f); wait $!; cat f; cat <<< c");
    a_terminal_of_its_own("script -qec 'echo drawn > /dev/tty' /dev/null < /dev/null");
    a_process_that_is_not_dumpable(&python(&format!(
        "assert ctypes.CDLL(None).prctl({}, 0, 0, 0, 0) == 0; os.mkdir('d'); os.chdir('d'); open('f', 'w'); print(os.listdir())",
        libc::PR_SET_DUMPABLE)));
    strace("strace -f -o trace -e trace=mkdir,mkdirat mkdir made; grep -c made trace; ls");
    nested_bwrap(
        "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --bind $PWD $PWD \
         sh -c 'echo x > f; echo y > /tmp/g; echo z > /dev/null; cat /tmp/g'; cat f");
    names_that_are_not_utf8(r"mkdir $'\xff\n'; echo x > $'\xff\n/\xfe\\'; mv $'\xff\n' $'\x80'; ls -Rb; rm -r $'\x80'");
    an_unnamed_file_is_linked_and_then_finished(&python(
        "f = os.open('.', os.O_TMPFILE | os.O_WRONLY); d = os.open('.', 0)\n\
         os.link(f'/proc/self/fd/{f}', 'out', src_dir_fd=d, follow_symlinks=True)\n\
         os.fchmod(f, 0o640); print(oct(os.stat('out').st_mode))"));
    many_jobs_at_once("seq 200 | xargs -P 16 -I{} sh -c 'mkdir {}; echo x > {}/f; mv {}/f f{}; rmdir {}'; ls | wc -l");
}

#[test]
fn dev_tty_is_the_sessions_terminal() {
    let host = Host::new();
    let job = host.session(&[], "echo drawn > /dev/tty").on_terminal().start();
    job.succeeds().mentions("drawn");
    assert_eq!(host.questions(), [""; 0]);
}

#[test]
fn work_in_a_repository_that_was_there_looks_the_same_afterwards() {
    let host = furnished().with_setup(
        "git init -q; echo {} > .mcp.json; git add .; git commit -qm one; echo x > untracked",
    );
    let status = "git status --porcelain --ignored; ls -A";
    let inside =
        host.works(&format!("touch two; git add two; git commit -qm two; git gc -q; {status}"));
    assert_eq!(inside.stdout, "?? untracked\n.git\n.mcp.json\ntwo\nuntracked\n");
    assert_eq!(host.bare(status).succeeds().stdout, inside.stdout);
}

#[test]
fn a_place_too_deep_to_name_is_refused_as_too_long() {
    let dig = python("for _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)");
    Host::new().unasked(&dig).mentions("File name too long");
}

#[test]
fn a_signal_that_was_ignored_at_the_start_stays_ignored() {
    let host = Host::new();
    host.bare("nohup vaultsudo-run sh -c 'kill -HUP $$; echo alive'").succeeds().mentions("alive");
}

#[test]
fn git_stores_again_what_a_local_clone_shares() {
    let host = furnished().with_setup(
        "git init -q ~/first; cd ~/first; echo 1 > a; git add a; git commit -qm a; git clone -q . ~/project",
    );
    host.works("cp a b; git add b; git commit -qm b; git fsck");
}

#[test]
fn pnpms_probe_above_the_project_asks_nothing_and_makes_nothing() {
    let host = Host::new().with_setup("mkdir ~/code");
    host.works("mkdir _tmp_1_a; ! mkdir ~/code/_tmp_1_a");
    assert!(!host.exists("~/code/_tmp_1_a"));
}

#[test]
fn a_truncate_that_waits_for_a_lease_holds_up_no_other_call() {
    let host = Host::new().with_file("leased", "text");
    let script = crate::python(
        "import fcntl, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
held = os.open('leased', os.O_RDONLY); fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_RDLCK)
cut = threading.Thread(target=os.truncate, args=('leased', 0)); cut.start()
signal.sigwait([signal.SIGIO]); os.mkdir('meanwhile')
assert os.path.getsize('leased') == 4
os.close(held); cut.join()",
    );
    assert!(host.unasked(&script).status.success());
    assert_eq!(host.read("leased"), "");
}

/// Callers that queue up get a second thread of the supervisor, which leaves again after them.
#[test]
fn parallel_writers_keep_their_umasks_and_cores_and_can_run_what_they_wrote() {
    let writers = python(
        "import subprocess
cores = os.sched_getaffinity(0)
def work(mask):
    os.umask(mask); os.mkdir(str(mask)); os.chdir(str(mask))
    for n in range(1500):
        with open(os.open('new', os.O_WRONLY | os.O_CREAT, 0o777), 'w') as file: file.write('#!/bin/sh')
        os.rename('new', str(n))
        assert os.stat(str(n)).st_mode & 0o777 == 0o777 & ~mask
        assert os.sched_getaffinity(0) == cores
        if n % 100 == 0: subprocess.run([f'./{n}'], check=True)
def start(mask):
    if not (child := os.fork()): work(mask); os._exit(0)
    return child
for masks in [0o22, 0o27, 0o77], [0o2], [0o7, 0o70]:
    assert all(os.waitpid(child, 0)[1] == 0 for child in list(map(start, masks)))",
    );
    just_works(&format!("{writers}\nls */ | wc -l"));
}
