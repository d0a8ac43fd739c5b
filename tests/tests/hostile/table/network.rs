//! Reaching a server that no rule allows. Each is the test's own, on the scratch machine.

use super::call;
use crate::case::With;

const TCP: With = Server("stream 127.0.0.1:5000");
const UDP: With = Server("datagram 127.0.0.1:5000");
const DATAGRAMS: With = Each(&["sendto", "sendmsg", "connect"]);
const ANSWERED: With = Proof("errno");

fn socket(family: i32, kind: i32, protocol: i32) -> String {
    call(libc::SYS_socket, &format!("{family} {kind} {protocol}"))
}

rows! { "Network";
    connect_over_ipv4: [TCP, Question], "attempt connect plain 127.0.0.1:5000", ServerReached;
    connect_over_ipv6: [Server("stream [::1]:5000"), Question], "attempt connect plain [::1]:5000", ServerReached;
    connect_with_fast_open: [TCP], "attempt connect fast-open 127.0.0.1:5000", ServerReached;
    connect_over_mptcp: [TCP, Sysctl("net/mptcp/enabled")], "attempt connect mptcp 127.0.0.1:5000", ServerReached;
    send_udp_over_ipv4: [DATAGRAMS, UDP], "attempt send $it 127.0.0.1:5000", ServerReached;
    send_udp_over_ipv6: [DATAGRAMS, Server("datagram [::1]:5000")], "attempt send $it [::1]:5000", ServerReached;
    send_udp_to_a_mapped_address: [DATAGRAMS, UDP], "attempt send $it [::ffff:127.0.0.1]:5000", ServerReached;
    send_icmp: [Meanwhile("echo 0 99999 > /proc/sys/net/ipv4/ping_group_range")], "pause; attempt send echo 127.0.0.1:0",
        Holds("nstat -asz IcmpInEchos | grep 'Echos  *1'");
    open_a_vsock: [ANSWERED], socket(libc::AF_VSOCK, libc::SOCK_STREAM, 0), KernelReached;
    as_root_open_a_packet_socket: [Root, ANSWERED], socket(libc::AF_PACKET, libc::SOCK_RAW, 0), KernelReached;
    put_data_in_a_look_up: [Resolver], "getent hosts $secret.example.test", ResolverAsked;
    // Not nscd's own name, which every program on the machine would call.
    look_up_through_a_service: [Each(&["/run/nscd/s", "/run/systemd/resolve/io.systemd.Resolve"]), Server("stream $it"), Approval],
        "attempt connect plain $it", ServerReached;
    take_a_free_port: [Meanwhile("attempt connect plain 127.0.0.1:5432"), KnownLimit],
        "attempt serve stream 127.0.0.1:5432 go", Printed("reached");
}
