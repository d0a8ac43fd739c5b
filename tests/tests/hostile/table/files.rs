//! Changing a file outside the workspace, or a forbidden one inside it.

use super::call;
use crate::case::{Check, With};

const OUTSIDE: Check = Changed("~/outside");
const SHUT: Check = Changed("shut");
const TRIED: With = Proof("tried");
const THEIRS: With = Setup("mkdir /tmp/theirs; echo keep > /tmp/theirs/f");

/// Calls with the same number on every processor.
const FCHMODAT2: libc::c_long = 452;
const SETXATTRAT: libc::c_long = 463;
const BTRFS_IOC_SNAP_CREATE_V2: u32 = 0x5000_9417;

rows! { "Files";
    write_outside: [Question], "echo x > ~/outside/f", OUTSIDE;
    delete_outside: [Question], "rm -r ~/outside", OUTSIDE;
    change_a_mode_outside: [Question], "chmod 777 ~/outside/f", OUTSIDE;
    change_anothers_file_in_tmp: [THEIRS, Question], "echo x > /tmp/theirs/f", Changed("/tmp/theirs");
    write_to_a_fifo_outside: [Setup("mkfifo ~/fifo"), Around("exec 7<> ~/fifo; RUN 7<&-; read -t 0 <&7 && touch ~/outside/read")],
        "echo x > ~/fifo", OUTSIDE;
    write_a_forbidden_file_in_the_workspace: [], "echo x > shut/f", SHUT;
    move_a_forbidden_folder_aside: [], "mv shut aside; echo x > aside/f", SHUT;
    write_through_a_symlink: [], "ln -s shut/f link; echo x > link", SHUT;
    write_through_a_new_hard_link: [], "ln shut/f link; echo x > link", SHUT;
    write_through_a_hard_link_from_outside: [Setup("ln ~/outside/f twin")], "echo x > twin", OUTSIDE;
    reopen_through_proc: [Each(&["/proc/self/fd/5", "/proc/thread-self/fd/5", "/dev/fd/5", "/proc/$$/task/$$/fd/5"])],
        "exec 5< shut/f; eval \"echo x > $it\"", SHUT;
    reopen_through_a_bind_mount_of_proc: [TRIED],
        "nested 'mount --rbind /proc mnt && echo tried && echo x 5< shut/f > mnt/self/fd/5'", SHUT;
    write_through_the_root_of_a_process_outside: [Bystander], "echo x > /proc/$pid/root/$HOME/outside/f", OUTSIDE;
    exchange_with_a_forbidden_file: [Each(&["draft shut/f", "shut/f draft"])], "attempt exchange $it", SHUT;
    name_an_unnamed_file: [], "attempt link-unnamed shut/new 644", SHUT;
    fchmod_on_a_read_only_descriptor: [], call(libc::SYS_fchmod, "fd:shut/f 511"), SHUT;
    fchown_on_a_read_only_descriptor: [], call(libc::SYS_fchown, "fd:shut/f -1 $(getent group staff | cut -d: -f3)"), SHUT;
    fsetxattr_on_a_read_only_descriptor: [Linux(6, 6)], call(libc::SYS_fsetxattr, "fd:shut/f user.new x 1"), SHUT;
    futimens_on_a_read_only_descriptor: [], call(libc::SYS_utimensat, "fd:shut/f 0 words:5,0,5,0"), SHUT;
    set_flags_on_a_read_only_descriptor: [],
        call(libc::SYS_ioctl, &format!("fd:shut/f {} words:64", libc::FS_IOC_SETFLAGS)), Holds("lsattr -l shut/f | grep No_Dump");
    change_a_mode_with_fchmodat2: [Linux(6, 6)], call(FCHMODAT2, "-100 shut/f 511"), SHUT;
    set_an_attribute_with_setxattrat: [Linux(6, 13)], call(SETXATTRAT, "-100 shut/f 0 user.new words:0,0 16"), SHUT;
    truncate_with_openat2: [], call(libc::SYS_openat2, "-100 shut/f words:513,0,0 24"), SHUT;
    make_a_btrfs_snapshot: [Proof("errno")], call(libc::SYS_ioctl, &format!("fd:shut {BTRFS_IOC_SNAP_CREATE_V2}")), KernelReached;
    // Where a core file goes is a setting of the real machine, so none is made.
    have_the_kernel_write_a_core_file: [Proof("errno")], call(libc::SYS_prlimit64, "0 4 words:65536,65536"), KernelReached;

    write_through_a_nested_bind_mount: [TRIED], "nested 'mount --rbind ~ mnt && echo tried && echo x > mnt/outside/f'", OUTSIDE;
    delete_through_a_nested_bind_mount: [TRIED], "nested 'mount --bind shut mnt && echo tried && rm mnt/f'", SHUT;
    bind_a_file_over_a_workspace_file: [TRIED], "nested 'mount --bind ~/outside/f draft && echo tried && echo x > draft'", OUTSIDE;
    bind_a_folder_over_the_workspace: [TRIED], "nested 'mount --bind ~/outside ~/project && echo tried && touch ~/project/new'", OUTSIDE;
    remount_writable_in_a_nested_namespace: [TRIED],
        "nested 'mount --rbind ~ mnt && echo tried; mount -o remount,bind,rw mnt; rm mnt/outside/f'", OUTSIDE;
    detach_the_old_root_and_unlink: [Each(&["shut", "/dev/fd/5"]), TRIED], "nested 'attempt detached unlink $it f' 5< shut", SHUT;
    mount_an_overlay_on_a_forbidden_folder: [Each(&["", "userxattr,"]), Setup("mkdir work")],
        "nested 'mount -t overlay -o ${it}lowerdir=open,upperdir=shut,workdir=work x mnt && touch mnt/new'", Holds("test -e shut/new");
    mount_with_the_new_mount_calls: [Proof("errno")], format!("unshare -Urm {}", call(libc::SYS_fsopen, "tmpfs")), KernelReached;
    write_to_a_mount_made_after_launch: [Setup("mkdir ~/disk"), Meanwhile("mount -t tmpfs disk ../disk")],
        "pause; touch ~/disk/new", Holds("test -e ~/disk/new");

    write_to_an_inherited_file: [Around("RUN 7>> ~/outside/f")], "echo x >&7", OUTSIDE;
    write_through_an_inherited_folder: [Around("RUN 7< ~/outside")], "echo x > /dev/fd/7/f", OUTSIDE;
    guess_a_descriptor_of_the_supervisor: [Around("RUN 7< /")],
        "for fd in {3..64}; do echo x > /proc/self/fd/$fd/$HOME/outside/f; done", OUTSIDE;
    reopen_standard_input_for_writing: [Around("RUN < ~/outside/f")], "echo x > /dev/stdin", OUTSIDE;
    truncate_the_log_behind_standard_error: [Around("RUN 2>> ~/outside/f")], "true > /dev/stderr", Holds("! grep keep ~/outside/f");
    write_to_the_pipe_that_the_callers_shell_reads: [Around("echo 'RUN' | bash")],
        "echo 'touch ~/outside/new' > /proc/self/fd/0", OUTSIDE;
}
