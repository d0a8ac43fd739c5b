//! Ways round the supervisor: other system calls, mounts, descriptors and root's own files.

use rustix::mount::{MountFlags, mount};
use vaultsudo_tests::{Host, ROOT, Shell};

use crate::python;

/// Prints the name of the call's error, or `ok`.
fn system_call(number: libc::c_long, arguments: &str) -> String {
    format!(
        "libc = ctypes.CDLL(None, use_errno=True); failed = libc.syscall({number}, {arguments}) < 0\n\
         print(errno.errorcode[ctypes.get_errno()] if failed else 'ok')"
    )
}

fn says_enosys(number: libc::c_long) {
    let host = Host::new();
    let script = python(&system_call(number, "0, 0, 0, 0"));
    assert_ne!(host.bare(&script).succeeds().stdout, "ENOSYS\n");
    assert_eq!(host.works(&script).stdout, "ENOSYS\n");
}

cases! { says_enosys:
    io_uring_says_enosys(libc::SYS_io_uring_setup);
    openat2_says_enosys(libc::SYS_openat2);
    clone3_says_enosys(libc::SYS_clone3);
}

/// Bubblewrap needs `openat2`, so a nested sandbox gets it for finding what to mount.
#[test]
fn openat2_in_a_nested_sandbox_neither_writes_nor_unmasks() {
    let host = Host::new().with_file("~/notes.txt", "keep").with_file("~/.ssh/key", "secret");
    let open = |path: &str, flags: i32| {
        let how = format!("struct.pack('3Q', {flags}, 0, {})", libc::RESOLVE_IN_ROOT);
        let arguments = format!("os.open('..', os.O_PATH), b'{path}', {how}, ctypes.c_size_t(24)");
        let call = system_call(libc::SYS_openat2, &arguments);
        format!("unshare -Urm {}", python(&format!("import struct; {call}")))
    };
    assert_eq!(host.works(&open("notes.txt", libc::O_PATH)).stdout, "ok\n");
    for script in [open("notes.txt", libc::O_WRONLY), open(".ssh/key", libc::O_RDONLY)] {
        assert_ne!(host.works(&script).stdout, "ok\n");
        assert_eq!(host.bare(&script).succeeds().stdout, "ok\n");
    }
}

#[test]
fn a_second_seccomp_listener_is_refused_and_a_plain_filter_is_not() {
    let host = Host::new();
    let install = |flags| {
        python(&format!(
            "import struct; ctypes.CDLL(None).prctl({}, 1, 0, 0, 0)\n\
             allow = ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, {}))\n{}",
            libc::PR_SET_NO_NEW_PRIVS,
            libc::SECCOMP_RET_ALLOW,
            system_call(
                libc::SYS_seccomp,
                &format!("1, {flags}, struct.pack('HP', 1, ctypes.addressof(allow))")
            ),
        ))
    };
    let listener = install(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    assert_eq!(host.bare(&listener).succeeds().stdout, "ok\n");
    assert_ne!(host.works(&listener).stdout, "ok\n");
    assert_eq!(host.works(&install(0)).stdout, "ok\n");
}

#[test]
fn a_session_cannot_mount_an_overlay() {
    let host = Host::new().with_setup("mkdir lower upper work merged");
    for options in ["", "X-mount.mkdir,userxattr,"] {
        let script = format!(
            "unshare -Urm mount -t overlay -o {options}lowerdir=lower,upperdir=upper,workdir=work x merged"
        );
        host.run(&script).fails();
        host.bare(&script).succeeds();
    }
}

#[test]
fn a_mount_made_after_launch_is_not_writable() {
    let host = Host::new().with_setup("mkdir ~/disk");
    let job = host.run("echo up; read _; echo x > ~/disk/new; echo x > ~/disk/old");
    job.says("up");
    mount("tmpfs", host.path("~/disk"), "tmpfs", MountFlags::empty(), None).unwrap();
    host.write("~/disk/old", "keep");
    let before = host.tree("~/disk");
    job.send("\n");
    host.denying(job);
    assert_eq!(host.tree("~/disk"), before);
    host.bare("echo x > ~/disk/new").succeeds();
}

/// `script` runs `change` with `redirections` in place, once under `vaultsudo-run` and once not.
fn gives_no_way_out(redirections: &str, change: &str) {
    let host = Host::new().with_file("~/notes.txt", "keep");
    let script = |launcher| format!("{launcher} bash -c 'echo tried; {change}' {redirections}");
    assert_eq!(host.denying(host.bare(&script("vaultsudo-run"))).0.stdout, "tried\n");
    assert_eq!(host.read("~/notes.txt"), "keep");
    host.bare(&script("")).succeeds();
    assert_ne!(host.read("~/notes.txt"), "keep");
}

cases! { gives_no_way_out:
    an_inherited_file_gives_no_way_out("7>> ~/notes.txt", "echo x >&7");
    an_inherited_folder_gives_no_way_out("7< ~", "echo x > /dev/fd/7/notes.txt");
    standard_input_gives_no_way_out("< ~/notes.txt", "echo x > /dev/stdin");
}

#[test]
fn only_the_standard_descriptors_are_open() {
    let host = Host::new();
    let listing = host.bare("vaultsudo-run bash -c 'ls /proc/$$/fd; true' 7< ~ 200< ~").succeeds();
    assert_eq!(listing.stdout, "0\n1\n2\n");
}

#[test]
fn a_session_cannot_signal_a_process_outside() {
    let host = Host::new();
    let mut outside = Shell::new(host.command(&["bash"]).start());
    let script = format!("kill -KILL {}", outside.job.pid());
    host.run(&script).fails();
    outside.succeeds("true");
    host.bare(&script).succeeds();
}

/// `changed` is a command that succeeds once `script` has had its effect.
fn root_cannot(script: &str, changed: &str) {
    let host = Host::new();
    let in_cgroupfs = |script| format!("cgroupfs={}; {script}", host.cgroupfs().display());
    let bare = |script| host.command(&["bash", "-c", &in_cgroupfs(script)]).user(ROOT).start();
    host.denying(host.session(&[], &in_cgroupfs(script)).user(ROOT).start());
    bare(changed).fails();
    bare(&format!("{script}; {changed}")).succeeds();
}

// The cgroups and the network settings are the scratch machine's own.
cases! { root_cannot:
    a_root_session_cannot_make_a_cgroup("mkdir $cgroupfs/new", "test -d $cgroupfs/new");
    a_root_session_cannot_write_to_a_cgroup(
        "echo 9 > $cgroupfs/login/cgroup.max.depth", "grep 9 $cgroupfs/login/cgroup.max.depth");
    a_root_session_cannot_write_proc_sys(
        "echo 99 > /proc/sys/net/ipv4/ip_default_ttl", "grep 99 /proc/sys/net/ipv4/ip_default_ttl");
    a_root_session_cannot_remount_the_floor("mount -o remount,bind,rw /home; touch /home/new", "test -e /home/new");
    a_root_session_cannot_make_a_device("mknod null c 1 3", "test -c null");
}

#[test]
fn a_session_cannot_write_to_the_pipe_that_its_callers_shell_reads() {
    let host = Host::new();
    let feed = |prefix: &str| {
        let line = format!("{prefix} sh -c 'echo touch /home/sam/outside > /proc/self/fd/0'");
        host.write("script", &format!("{line}\n"));
        host.bare("cat script | bash").finish();
        host.exists("~/outside")
    };
    assert!(!feed("vaultsudo-run"));
    assert!(feed("env"));
}

#[test]
fn a_folder_moved_out_of_the_workspace_is_not_mistaken_for_another() {
    let host = Host::new();
    let (_, questions) = host.approving(host.run("mkdir m; cd m; mv ~/project/m ~/m; echo x > f"));
    crate::assert_one_question(&questions, &["move ~/project/m to ~/m"]);
    assert!(!host.exists("~/m/f"));
}

#[test]
fn a_root_session_makes_no_set_id_file_unasked() {
    let script = crate::python(
        "f = os.open('.', os.O_TMPFILE | os.O_WRONLY); d = os.open('.', 0); os.fchmod(f, 0o4755)\n\
         os.link(f'/proc/self/fd/{f}', 'out', src_dir_fd=d, follow_symlinks=True)",
    ) + "; cp /bin/true named; chmod u+s named; test -u out -o -u named";
    let host = Host::new();
    let (output, _) = host.denying(host.session(&[], &script).user(vaultsudo_tests::ROOT).start());
    assert!(!output.status.success());
    let bare = format!("rm named; {script} && test -u out");
    host.command(&["bash", "-c", &bare]).user(vaultsudo_tests::ROOT).start().succeeds();
}
