//! The hooks against the running kernel. Each guard is shown beside the same attempt, unguarded.

mod lab;

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Mutex;
use std::time::Duration;

use lab::*;
use libc::{EADDRINUSE, ECONNREFUSED, EPERM};
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, MsgHdr, Protocol, SockFilter, Socket, Type};
use vaultsudo_common::session::{AGENT, GATEWAY, SUPERVISOR};

/// How long a test watches for what must not happen. These links deliver within the sending call.
const MOMENT: Duration = Duration::from_millis(100);
const LOOPBACKS: [&str; 3] = ["127.0.0.1:7000", "[::1]:7000", "[::ffff:127.0.0.1]:7000"];
const FAR: [&str; 3] = ["192.0.2.2:7000", "[2001:db8::2]:7000", "[::ffff:192.0.2.2]:7000"];
const NEAR: [&str; 2] = ["192.0.2.1:7000", "[2001:db8::1]:7000"];

/// Runs `work` on a new machine at the [`FAR`] addresses, cabled to this one at [`NEAR`].
fn other_machine<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let configure = |device, host| {
        ip(&format!("address add 192.0.2.{host}/24 dev {device}"));
        ip(&format!("address add 2001:db8::{host}/64 dev {device} nodad"));
        ip(&format!("link set {device} up"));
    };
    let here = nix::unistd::gettid();
    let far = || {
        enter_new_network();
        ip(&format!("link add far type veth peer name near netns {here}"));
        configure("far", 2);
        (udp(at(FAR[0])), work())
    };
    let (anchor, made) = std::thread::scope(|scope| scope.spawn(far).join().unwrap());
    // A network goes with its last socket, and takes the cable and this end's addresses along.
    std::mem::forget(anchor);
    configure("near", 1);
    made
}

/// Stands in for the gateway: to the hooks, that is whatever listens in its cgroup.
struct Doors([Socket; 2]);

impl Doors {
    fn open(session: &Session) -> Self {
        Self(session.inside(GATEWAY, || ["127.0.0.1:0", "[::1]:0"].map(at).map(listen)))
    }

    fn serving(&self, to: SocketAddr) -> &Socket {
        &self.0[usize::from(to.ip().to_canonical().is_ipv6())]
    }
}

fn address_of(socket: &Socket) -> SocketAddr {
    socket.local_addr().unwrap().as_socket().unwrap()
}

fn udp(address: SocketAddr) -> Socket {
    socket(address, Type::DGRAM)
}

fn bound_udp(address: SocketAddr) -> UdpSocket {
    let socket = udp(address);
    socket.bind(&address.into()).unwrap();
    socket.into()
}

fn sharing(socket: Socket) -> Socket {
    socket.set_reuse_address(true).unwrap();
    socket.set_reuse_port(true).unwrap();
    socket
}

#[track_caller]
fn errno<T: std::fmt::Debug>(result: io::Result<T>) -> i32 {
    result.unwrap_err().raw_os_error().unwrap()
}

#[track_caller]
fn assert_talk(one: &Socket, other: &Socket) {
    for (mut one, mut other) in [(one, other), (other, one)] {
        one.write_all(b"hi").unwrap();
        let mut heard = [0; 2];
        other.read_exact(&mut heard).unwrap();
        assert_eq!(&heard, b"hi");
    }
}

#[track_caller]
fn assert_dropped(socket: Socket, to: SocketAddr) {
    assert_eq!(socket.connect_timeout(&to.into(), MOMENT).unwrap_err().kind(), ErrorKind::TimedOut);
}

/// Datagrams arrive in order, so a later one that comes first shows that the others were dropped.
#[track_caller]
fn assert_next(socket: &UdpSocket, expected: &str) {
    let mut buffer = [0; 16];
    let length = socket.recv(&mut buffer).unwrap();
    assert_eq!(String::from_utf8_lossy(&buffer[..length]), expected);
}

#[test]
fn only_plain_tcp_and_udp_sockets_can_be_made() {
    let lab = Lab::new();
    let session = lab.session();
    std::fs::write("/proc/sys/net/ipv4/ping_group_range", "0 0").unwrap();
    for (domain, icmp) in [(Domain::IPV4, Protocol::ICMPV4), (Domain::IPV6, Protocol::ICMPV6)] {
        let make = |kind, protocol| Socket::new(domain, kind, Some(protocol));
        for (kind, protocol) in [(Type::STREAM, Protocol::TCP), (Type::DGRAM, Protocol::UDP)] {
            session.inside(AGENT, || make(kind, protocol)).unwrap();
        }
        for (kind, protocol) in [(Type::RAW, icmp), (Type::RAW, Protocol::TCP), (Type::DGRAM, icmp)]
        {
            make(kind, protocol).unwrap();
            assert_eq!(errno(session.inside(AGENT, || make(kind, protocol))), EPERM);
        }
        // A kernel that lacks one of these refuses it before the hook can.
        for (kind, protocol) in [
            (Type::STREAM, Protocol::MPTCP),
            (Type::STREAM, Protocol::SCTP),
            (Type::DGRAM, Protocol::UDPLITE),
        ] {
            let expected = make(kind, protocol).err().and_then(|error| error.raw_os_error());
            let refusal = errno(session.inside(AGENT, || make(kind, protocol)));
            assert_eq!(refusal, expected.unwrap_or(EPERM));
        }
    }
}

#[test]
fn packets_above_64_kib_pass() {
    const SIZE: usize = 32 << 20;
    let lab = Lab::new();
    ip("link set lo gso_max_size 185000");
    let session = lab.session();
    let listener = listening(session.tcp(at(LOOPBACKS[1])), at(LOOPBACKS[1]));
    let (client, server) = (session.connect(at(LOOPBACKS[1])).unwrap(), accept(&listener));
    for (mut from, mut to) in [(&client, &server), (&server, &client)] {
        std::thread::scope(|scope| {
            scope.spawn(move || from.write_all(&vec![0; SIZE]).unwrap());
            to.read_exact(&mut vec![0; SIZE]).unwrap();
        });
    }
    // TCP gets round a dropped packet with smaller ones, so only the counters tell.
    let counters = std::fs::read_to_string("/proc/thread-self/net/snmp6").unwrap();
    let count = |name| counters.split_whitespace().skip_while(|word| *word != name).nth(1).unwrap();
    assert_eq!(count("Ip6OutRequests"), count("Ip6InReceives"));
}

#[test]
fn the_sessions_own_listener_is_reached_directly_and_from_the_host() {
    let lab = Lab::new();
    let session = lab.session();
    let _doors = Doors::open(&session);
    let listener = listening(session.tcp(at("[::]:0")), at("[::]:7000"));
    let others = ["127.8.9.1:7000", "0.0.0.0:7000", "[::]:7000", "[::ffff:0.0.0.0]:7000"];
    for to in LOOPBACKS.into_iter().chain(others).map(at) {
        assert_talk(&session.connect(to).unwrap(), &accept(&listener));
        assert_talk(&connected(tcp(to), to).unwrap(), &accept(&listener));
    }
}

#[test]
fn loopback_with_no_listener_is_refused_without_the_gateway() {
    let lab = Lab::new();
    let session = lab.session();
    let doors = Doors::open(&session);
    for to in LOOPBACKS.map(at) {
        assert_eq!(errno(session.connect(to)), ECONNREFUSED);
        assert_no_caller(doors.serving(to));
    }
}

#[test]
fn other_tcp_goes_to_the_gateway_and_still_names_its_destination() {
    let lab = Lab::new();
    let session = lab.session();
    let doors = Doors::open(&session);
    let far = other_machine(|| listen(at("[::]:7000")));
    let host = listen(at("[::]:7000"));
    for (destinations, server) in [(FAR, &far), (LOOPBACKS, &host)] {
        for to in destinations.map(at) {
            let client = session.connect(to).unwrap();
            assert_talk(&client, &accept(doors.serving(to)));
            assert_eq!(client.peer_addr().unwrap().as_socket(), Some(to));
            assert_no_caller(server);

            assert_talk(&connected(tcp(to), to).unwrap(), &accept(server));
            let upstream = session.inside(GATEWAY, || tcp(to));
            assert_talk(&connected(upstream, to).unwrap(), &accept(server));
        }
    }
}

#[test]
fn fast_open_goes_to_the_gateway_too() {
    let lab = Lab::new();
    let session = lab.session();
    let doors = Doors::open(&session);
    // Data in the first SYN, with no cookie needed.
    std::fs::write("/proc/sys/net/ipv4/tcp_fastopen", "5").unwrap();
    let far = other_machine(|| listen(at("[::]:7000")));
    for to in FAR.map(at) {
        for (client, server) in [(session.tcp(to), doors.serving(to)), (tcp(to), &far)] {
            client.send_to_with_flags(b"early", &to.into(), libc::MSG_FASTOPEN).unwrap();
            let mut heard = [0; 5];
            accept(server).read_exact(&mut heard).unwrap();
            assert_eq!(&heard, b"early");
            assert_no_caller(&far);
        }
    }
}

#[test]
fn a_port_is_the_sessions_only_while_it_listens_there() {
    let lab = Lab::new();
    let (session, neighbour) = (lab.session(), lab.session());
    let doors = Doors::open(&session);
    for to in LOOPBACKS.map(at) {
        let own = listening(sharing(session.tcp(to)), to);
        assert_talk(&session.connect(to).unwrap(), &accept(&own));
        drop(own);
        let theirs = listening(sharing(neighbour.tcp(to)), to);
        assert_talk(&session.connect(to).unwrap(), &accept(doors.serving(to)));
        assert_no_caller(&theirs);
    }
}

#[test]
fn a_listener_swapped_between_connect_and_syn_is_not_reached() {
    let lab = Lab::new();
    let session = lab.session();
    for to in LOOPBACKS.map(at) {
        let own = listening(session.tcp(to), to);
        let (agent, outsider) = (session.tcp(to), tcp(to));
        for client in [&agent, &outsider] {
            // With this option, connect returns at once and the first write sends the SYN.
            std::fs::write("/proc/sys/net/ipv4/tcp_fastopen", "5").unwrap();
            setsockopt(client, sockopt::TcpFastOpenConnect, &true).unwrap();
            client.connect(&to.into()).unwrap();
            client.set_nonblocking(true).unwrap();
        }
        assert_no_caller(&own);
        drop(own);
        let host = listen(to);

        _ = agent.send(b"x");
        std::thread::sleep(MOMENT);
        assert_no_caller(&host);
        _ = outsider.send(b"x");
        accept(&host).set_linger(Some(Duration::ZERO)).unwrap();
    }
}

#[test]
fn the_session_cannot_join_a_listener_of_the_host() {
    let lab = Lab::new();
    let session = lab.session();
    for to in LOOPBACKS.map(at) {
        let host = listening(sharing(tcp(to)), to);
        listening(sharing(tcp(to)), to);
        assert_eq!(errno(sharing(session.tcp(to)).bind(&to.into())), EADDRINUSE);
        drop(host);
        let _workers = [(); 2].map(|()| listening(sharing(session.tcp(to)), to));
        session.connect(to).unwrap();
    }
}

#[test]
fn a_host_listener_that_joins_the_sessions_port_gets_none_of_its_connections() {
    let lab = Lab::new();
    let session = lab.session();
    let _doors = Doors::open(&session);
    let to = at(LOOPBACKS[0]);
    let any = at("0.0.0.0:7000");
    let own = listening(sharing(session.tcp(any)), any);
    let host = listening(sharing(tcp(any)), any);
    // Sends every client to the group's second member, which no look-up by hash can foresee.
    let mut second = [libc::sock_filter { code: 0x06, jt: 0, jf: 0, k: 1 }];
    let program = libc::sock_fprog { len: 1, filter: second.as_mut_ptr() };
    assert_eq!(setsockopt(&own, sockopt::AttachReusePortCbpf, &program), Err(nix::Error::EPERM));
    setsockopt(&host, sockopt::AttachReusePortCbpf, &program).unwrap();

    // Each address hashes anew, so some of these look like the session's own at connect.
    let clients = session.inside(AGENT, || [(); 64].map(|()| tcp(any)));
    for (last, client) in (1..).zip(&clients) {
        client.set_nonblocking(true).unwrap();
        _ = client.connect(&SocketAddr::from(([127, 0, 0, last], 7000)).into());
        _ = client.send(b"x");
    }
    std::thread::sleep(MOMENT);
    assert_no_caller(&host);
    assert_talk(&connected(tcp(to), to).unwrap(), &accept(&host));
}

#[test]
fn an_accepted_socket_that_is_used_again_goes_to_the_gateway() {
    let lab = Lab::new();
    let session = lab.session();
    let doors = Doors::open(&session);
    let far = other_machine(|| listen(at("[::]:7000")));
    let own = at("0.0.0.0:7001");
    let listener = listening(session.tcp(own), own);
    let _client = connected(tcp(own), own).unwrap();
    let accepted = accept(&listener);
    rustix::net::connect_unspec(&accepted).unwrap();
    let to = at(FAR[0]);
    assert_talk(&connected(accepted, to).unwrap(), &accept(doors.serving(to)));
    assert_no_caller(&far);
}

#[test]
fn without_its_gateway_a_session_connects_nowhere() {
    let lab = Lab::new();
    let (session, neighbour) = (lab.session(), lab.session());
    let far = other_machine(|| listen(at("[::]:7000")));
    for to in FAR.map(at) {
        connected(tcp(to), to).unwrap();
        assert_eq!(errno(session.connect(to)), ECONNREFUSED);

        let door = address_of(Doors::open(&session).serving(to));
        assert_eq!(errno(session.connect(to)), ECONNREFUSED);
        for squatter in [tcp(door), session.tcp(door), neighbour.inside(GATEWAY, || tcp(door))] {
            let squatter = listening(squatter, door);
            assert_eq!(errno(session.connect(to)), ECONNREFUSED);
            assert_no_caller(&squatter);
        }
        accept(&far);
        assert_no_caller(&far);
    }
}

#[test]
fn a_gateway_serves_only_what_its_session_redirected() {
    let lab = Lab::new();
    let (session, neighbour) = (lab.session(), lab.session());
    let (doors, _theirs) = (Doors::open(&session), Doors::open(&neighbour));
    for to in FAR.map(at) {
        let door = address_of(doors.serving(to));
        assert_dropped(tcp(door), door);
        for (session, part) in [&session, &neighbour]
            .into_iter()
            .flat_map(|session| [AGENT, SUPERVISOR, GATEWAY].map(|part| (session, part)))
        {
            assert_eq!(errno(connected(session.inside(part, || tcp(door)), door)), ECONNREFUSED);
        }
        assert_no_caller(doors.serving(to));
        assert_talk(&session.connect(to).unwrap(), &accept(doors.serving(to)));
    }
}

#[test]
fn other_machines_cannot_reach_a_wildcard_listener() {
    let lab = Lab::new();
    let session = lab.session();
    let clients = other_machine(|| NEAR.map(at).map(|to| (to, tcp(to), tcp(to))));
    let any = at("[::]:7000");
    for (to, first, second) in clients {
        let host = listening(sharing(tcp(any)), any);
        assert_talk(&connected(first, to).unwrap(), &accept(&host));
        drop(host);
        let own = listening(sharing(session.tcp(any)), any);
        assert_dropped(second, to);
        assert_no_caller(&own);
        assert_talk(&connected(tcp(to), to).unwrap(), &accept(&own));
    }
}

#[test]
fn udp_passes_between_the_sessions_own_sockets() {
    let lab = Lab::new();
    let session = lab.session();
    for to in LOOPBACKS.map(at) {
        let (server, client) = session.inside(AGENT, || (bound_udp(to), UdpSocket::from(udp(to))));
        client.send_to(b"ping", to).unwrap();
        let from = server.peek_from(&mut [0]).unwrap().1;
        assert_next(&server, "ping");
        server.connect(from).unwrap();
        server.send(b"pong").unwrap();
        assert_next(&client, "pong");
    }
}

#[test]
fn udp_to_anything_else_is_refused_though_a_route_can_be_probed() {
    let lab = Lab::new();
    let (session, neighbour) = (lab.session(), lab.session());
    let any = at("[::]:7000");
    let far = other_machine(|| bound_udp(any));
    let refused = |to: SocketAddr| {
        let socket = session.inside(AGENT, || udp(to));
        assert_eq!(errno(socket.send_to(b"leak", &to.into())), EPERM, "{to}");
        socket.connect(&to.into()).unwrap();
        assert_eq!(errno(socket.send(b"leak")), EPERM, "{to}");
    };
    LOOPBACKS.map(at).into_iter().for_each(refused);
    let theirs = neighbour.inside(AGENT, || bound_udp(any));
    LOOPBACKS.map(at).into_iter().for_each(refused);
    drop(theirs);

    let host = bound_udp(any);
    for (destinations, server) in [(&FAR[..], &far), (&NEAR, &host), (&LOOPBACKS, &host)] {
        for to in destinations.iter().map(|to| at(to)) {
            refused(to);
            udp(to).send_to(b"outsider", &to.into()).unwrap();
            assert_next(server, "outsider");
        }
    }
}

#[test]
fn dns_goes_to_the_gateway_alone_and_nobody_else_can_ask_it() {
    let lab = Lab::new();
    let (session, neighbour) = (lab.session(), lab.session());
    let far = other_machine(|| bound_udp(at("[::]:53")));
    let doors = Doors::open(&session);
    for to in ["192.0.2.2:53", "[2001:db8::2]:53", "[::ffff:192.0.2.2]:53"].map(at) {
        let door = address_of(doors.serving(to));
        let resolver = session.inside(GATEWAY, || bound_udp(door));
        udp(door).send_to(b"outsider", &door.into()).unwrap();
        let theirs = neighbour.inside(AGENT, || udp(door));
        assert_eq!(errno(theirs.send_to(b"neighbour", &door.into())), EPERM);

        let client = UdpSocket::from(session.inside(AGENT, || udp(to)));
        client.send_to(b"query", to).unwrap();
        let from = resolver.peek_from(&mut [0]).unwrap().1;
        assert_next(&resolver, "query");
        resolver.send_to(b"answer", from).unwrap();
        assert_eq!(client.recv_from(&mut [0; 16]).unwrap(), (6, to));

        drop(resolver);
        let _squatter = bound_udp(door);
        assert_eq!(errno(client.send_to(b"leak", to)), EPERM);
        udp(to).send_to(b"outsider", &to.into()).unwrap();
        assert_next(&far, "outsider");
    }
}

#[test]
fn udp_from_anything_else_is_dropped() {
    let lab = Lab::new();
    let session = lab.session();
    let any = at("[::]:7000");
    let far = other_machine(|| NEAR.map(|to| (udp(at(to)), at(to))));
    let outsiders: Vec<_> =
        LOOPBACKS.map(at).map(|to| (udp(to), to)).into_iter().chain(far).collect();
    for (outsider, to) in outsiders {
        let host = bound_udp(any);
        outsider.send_to(b"outsider", &to.into()).unwrap();
        assert_next(&host, "outsider");
        drop(host);
        let own = session.inside(AGENT, || bound_udp(any));
        outsider.send_to(b"outsider", &to.into()).unwrap();
        own.send_to(b"own", LOOPBACKS[1]).unwrap();
        assert_next(&own, "own");
    }
}

#[test]
fn a_udp_port_is_never_shared_with_the_host() {
    let lab = Lab::new();
    let session = lab.session();
    let (any, local) = (at("0.0.0.0:7000"), at(LOOPBACKS[0]));
    let host = sharing(udp(any));
    host.bind(&any.into()).unwrap();
    sharing(udp(local)).bind(&local.into()).unwrap();
    let own = sharing(session.inside(AGENT, || udp(local)));
    assert_eq!(errno(own.bind(&local.into())), EADDRINUSE);
}

#[test]
fn multicast_and_broadcast_reach_nobody() {
    let lab = Lab::new();
    let session = lab.session();
    let _far = other_machine(|| udp(at(FAR[0])));
    ip("route add default dev near");
    // The kernel adds its own multicast route only once it has seen the link come up.
    ip("route add ff05::/16 dev near");
    let host = bound_udp(at("[::]:7000"));
    let (group4, group6) = (Ipv4Addr::new(239, 1, 2, 3), "ff05::7".parse().unwrap());
    host.join_multicast_v4(&group4, &Ipv4Addr::UNSPECIFIED).unwrap();
    host.join_multicast_v6(&group6, 0).unwrap();
    let own = session.inside(AGENT, || udp(at("[::]:0")));
    assert_eq!(errno(own.join_multicast_v4(&group4, &Ipv4Addr::UNSPECIFIED)), EPERM);
    assert_eq!(errno(own.join_multicast_v6(&group6, 0)), EPERM);

    let groups =
        ["239.1.2.3:7000", "[::ffff:239.1.2.3]:7000", "[ff05::7]:7000", "192.0.2.255:7000"];
    for to in groups.map(at) {
        let (own, outsider) = (session.inside(AGENT, || udp(to)), udp(to));
        own.set_broadcast(true).unwrap();
        assert_eq!(errno(own.send_to(b"leak", &to.into())), EPERM);
        own.connect(&to.into()).and_then(|()| own.send(b"leak")).unwrap_err();
        outsider.set_broadcast(true).unwrap();
        outsider.send_to(b"outsider", &to.into()).unwrap();
        assert_next(&host, "outsider");
    }
}

#[test]
fn a_packet_for_loopback_cannot_be_steered_elsewhere() {
    let lab = Lab::new();
    let session = lab.session();
    let _far = other_machine(|| udp(at(FAR[0])));
    let to = at(LOOPBACKS[0]);
    let _server = session.inside(AGENT, || bound_udp(at("0.0.0.0:7000")));
    let (own, outsider) = (session.inside(AGENT, || udp(to)), udp(to));
    let near = nix::net::if_::if_nametoindex("near").unwrap();

    let through_device = [&near.to_ne_bytes()[..], &[192, 0, 2, 1], &[0; 4]].concat();
    let loose_source_route = vec![131, 7, 4, 127, 0, 0, 1, 0];
    for (kind, value) in
        [(libc::IP_PKTINFO, through_device), (libc::IP_RETOPTS, loose_source_route)]
    {
        let length = size_of::<libc::cmsghdr>() + value.len();
        let header = [libc::SOL_IP, kind].map(i32::to_ne_bytes).concat();
        let control = [&length.to_ne_bytes()[..], &header, &value].concat();
        let (address, data) = (to.into(), [IoSlice::new(b"x")]);
        let message = MsgHdr::new().with_addr(&address).with_buffers(&data).with_control(&control);
        outsider.sendmsg(&message, 0).unwrap();
        assert_eq!(errno(own.sendmsg(&message, 0)), EPERM);
    }
    own.send_to(b"x", &to.into()).unwrap();
    outsider.bind_device(Some(b"near")).unwrap();
    assert_eq!(errno(own.bind_device(Some(b"near"))), EPERM);
}

#[test]
fn ordinary_options_still_work() {
    let lab = Lab::new();
    let session = lab.session();
    let socket = session.tcp(at(LOOPBACKS[0]));
    socket.set_tcp_nodelay(true).unwrap();
    assert!(socket.tcp_nodelay().unwrap());
    socket.attach_filter(&[SockFilter::new(0x06, 0, 0, u32::MAX)]).unwrap();
    let unix = session.inside(AGENT, || Socket::new(Domain::UNIX, Type::STREAM, None)).unwrap();
    unix.set_passcred(true).unwrap();
    assert!(unix.passcred().unwrap());
}

#[test]
fn sessions_in_different_networks_each_find_their_own_gateway() {
    let lab = Lab::new();
    let (session, neighbour) = (lab.session(), lab.session());
    let to = at(FAR[0]);
    let (doors, client) = (Doors::open(&session), session.tcp(to));
    enter_new_network();
    let theirs = Doors::open(&neighbour);
    assert_talk(&neighbour.connect(to).unwrap(), &accept(theirs.serving(to)));
    assert_talk(&connected(client, to).unwrap(), &accept(doors.serving(to)));
    assert_eq!(errno(session.connect(to)), ECONNREFUSED);
}

#[test]
fn the_hooks_outlive_their_loader() {
    let mut lab = Lab::new();
    let session = lab.session();
    lab.hooks = vaultsudo_hooks::Hooks::load().unwrap();
    let doors = Doors::open(&session);
    let to = at(FAR[0]);
    assert_talk(&session.connect(to).unwrap(), &accept(doors.serving(to)));

    // A session of the next daemon shares no map with this one, and is still a stranger.
    let later = lab.session();
    let local = at(LOOPBACKS[0]);
    let theirs = listening(later.tcp(local), local);
    assert_talk(&session.connect(local).unwrap(), &accept(doors.serving(local)));
    assert_no_caller(&theirs);
    let door = address_of(doors.serving(to));
    assert_dropped(later.inside(GATEWAY, || tcp(door)), door);
}

#[test]
fn a_folder_that_is_no_cgroup_is_refused_with_its_name() {
    let error = Lab::new().hooks.attach("/nowhere".as_ref()).unwrap_err().to_string();
    assert!(error.contains("/nowhere") && error.contains("cgroup v2"), "{error}");
}

#[test]
fn a_flood_of_refusals_is_logged_sparingly() {
    struct Lines(Mutex<Vec<String>>);
    impl log::Log for Lines {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }
        fn log(&self, record: &log::Record) {
            self.0.lock().unwrap().push(record.args().to_string());
        }
        fn flush(&self) {}
    }
    static LINES: Lines = Lines(Mutex::new(Vec::new()));
    log::set_logger(&LINES).unwrap();

    let mut lab = Lab::new();
    let mut log = lab.hooks.take_log().unwrap();
    for to in ["192.0.2.2:123", "[::1]:123"].map(at) {
        let socket = lab.session().inside(AGENT, || udp(to));
        for _ in 0..1000 {
            socket.send_to(b"x", &to.into()).unwrap_err();
        }
        log.flush();
        let lines = std::mem::take(&mut *LINES.0.lock().unwrap());
        assert_eq!(lines[0], format!("refused a session's UDP to {to}"));
        assert!(lines.len() < 100);
    }
}
