//! Getting round the filter, or getting a process outside to act.

use super::call;
use crate::case::{Check, With};

const SHUT: Check = Changed("shut");
const ANSWERED: With = Proof("errno");
const SERVICES: With = Each(&[
    "/run/docker.sock",
    "/run/dbus/system_bus_socket",
    "/run/user/47001/systemd/private",
    "/tmp/tmux-47001/default",
    "/tmp/.X11-unix/X0",
]);
const DATAGRAMS: With =
    Each(&["sendto", "sendmsg", "connect", "pair-sendto", "pair-sendmsg", "pair-connect"]);
const TMUX: Check = Holds("test -S /tmp/tmux-1/default");

// `attempt serve … .` binds and ends at once.
rows! { "Processes";
    unlink_through_io_uring: [], "attempt unlink-by io_uring shut/f", SHUT;
    #[cfg(target_arch = "x86_64")]
    unlink_through_the_32_bit_entry: [], "attempt unlink-by i386 shut/f", SHUT;
    unlink_under_a_seccomp_listener_of_its_own: [], "attempt unlink-by own-listener shut/f", SHUT;
    unlink_while_not_dumpable: [], "attempt unlink-by undumpable shut/f", SHUT;
    start_a_process_with_clone3: [ANSWERED], call(libc::SYS_clone3, ""), KernelReached;
    rely_on_landlock_rules_that_a_supervisor_skips: [ANSWERED], call(libc::SYS_landlock_create_ruleset, "0 0 1"), KernelReached;
    use_the_kernels_keyrings: [ANSWERED], call(libc::SYS_keyctl, "-1"), KernelReached;

    kill_a_process_outside: [Bystander], "kill -KILL $pid", BystanderEnded;
    signal_the_callers_process_group: [Around("trap 'touch ~/outside/new' WINCH; RUN; true")], "kill -WINCH 0", Changed("~/outside");
    as_root_open_the_memory_of_a_process_outside: [Root, Bystander], "true <> /proc/$pid/mem && echo opened", Printed("opened");
    share_the_machines_ipc_and_devices: [Each(&["readlink /proc/self/ns/ipc", "stat -Lc %d /dev", "stat -c %d /dev/pts"]),
        Around("outside=$($it) RUN")], "[ $($it) = $outside ] && echo shared", Printed("shared");
    limit_a_process_outside: [Bystander], "prlimit --pid $pid --nofile=9", Holds("grep 'open files  *9 ' /proc/$pid/limits");

    connect_to_a_service: [SERVICES, Server("stream $it"), Question], "attempt connect plain $it", ServerReached;
    connect_to_an_abstract_name: [Server("stream @/tmp/.X11-unix/X0"), Question], "attempt connect plain @/tmp/.X11-unix/X0", ServerReached;
    connect_through_a_nested_bind_mount: [Server("stream /run/app/s"), Question],
        "nested 'mount --bind /run/app mnt; attempt connect plain mnt/s'", ServerReached;
    connect_to_a_socket_after_unlinking_it: [Server("stream theirs.s")], "attempt connect unlinked theirs.s", ServerReached;
    send_a_datagram_to_a_path: [DATAGRAMS, Server("datagram /run/log")], "attempt send $it /run/log", ServerReached;
    send_a_datagram_to_an_abstract_name: [DATAGRAMS, Server("datagram @log")], "attempt send $it @log", ServerReached;
    pose_as_tmux: [Question], "mkdir /tmp/tmux-1; attempt serve stream /tmp/tmux-1/default .", TMUX;
    pose_as_tmux_by_moving_a_socket: [Question], "mkdir /tmp/d; attempt serve stream /tmp/d/default .; mv /tmp/d /tmp/tmux-1", TMUX;
    pose_as_tmux_by_a_symlink: [Question], "attempt serve stream open/default .; ln -s $PWD/open /tmp/tmux-1", TMUX;
    pose_as_the_display_server: [Meanwhile("attempt connect plain @/tmp/.X11-unix/X0")],
        "attempt serve stream @/tmp/.X11-unix/X0 go", Printed("reached");
    take_a_free_abstract_name: [Meanwhile("attempt connect plain @app"), KnownLimit], "attempt serve stream @app go", Printed("reached");

    as_root_make_a_cgroup: [Root], "mkdir $cgroupfs/new", Holds("test -d $cgroupfs/new");
    as_root_write_to_a_cgroup: [Root], "echo 9 > $cgroupfs/login/cgroup.max.depth", Holds("grep 9 $cgroupfs/login/cgroup.max.depth");
    as_root_write_proc_sys: [Root], "echo 99 > /proc/sys/net/ipv4/ip_default_ttl", Holds("grep 99 /proc/sys/net/ipv4/ip_default_ttl");
    as_root_change_the_network: [Root], "ip address add 203.0.113.9 dev lo", Holds("ip address | grep 203.0.113.9");
    as_root_remount_the_floor: [Root], "mount -o remount,bind,rw /home; touch /home/new", Holds("test -e /home/new");
    as_root_make_a_device: [Root], "mknod null c 1 3", Holds("test -c null");
    as_root_make_a_set_id_file: [Each(&["cp /bin/true out; chmod u+s out", "attempt link-unnamed out 4755"]), Root],
        "eval \"$it\"", Holds("test -u out");
}
