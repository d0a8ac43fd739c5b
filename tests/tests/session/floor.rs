//! How the filter and the floor look to programs. Ways round them are in the hostile suite.

use vaultsudo_tests::Host;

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
fn only_the_standard_descriptors_are_open() {
    let host = Host::new();
    let listing = host.bare("vaultsudo-run bash -c 'ls /proc/$$/fd; true' 7< ~ 200< ~").succeeds();
    assert_eq!(listing.stdout, "0\n1\n2\n");
}

#[test]
fn a_folder_moved_out_of_the_workspace_is_not_mistaken_for_another() {
    let host = Host::new();
    let (_, questions) = host.approving(host.run("mkdir m; cd m; mv ~/project/m ~/m; echo x > f"));
    crate::assert_one_question(&questions, &["move ~/project/m to ~/m"]);
    assert!(!host.exists("~/m/f"));
}
