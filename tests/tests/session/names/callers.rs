use super::*;

/// Cables another machine, 192.0.2.2, to this one, and starts a dev server on ports 8000 and 8001.
pub fn dev_server(host: &Host) -> Job {
    let cable = "set -e; ip netns add far; ip link add near type veth peer name far netns far
        ip address add 192.0.2.1/24 dev near; ip link set near up
        ip -n far address add 192.0.2.2/24 dev far; ip -n far link set far up";
    host.command(&["sh", "-c", cable]).user(ROOT).start().succeeds();
    host.write("index.html", "welcome");
    serve_pages(host)
}

pub fn serve_pages(host: &Host) -> Job {
    let server = host.run("busybox httpd -p 8001; busybox httpd -f -p 8000");
    wait_until("the dev server", || TcpStream::connect("127.0.0.1:8000").is_ok());
    server
}

pub fn call(host: &Host, port: u16, seconds: u32) -> Job {
    let curl = format!("ip netns exec far curl -fsS -m {seconds} http://192.0.2.1:{port}/");
    host.command(&["sh", "-c", &curl]).user(ROOT).start()
}

#[test]
fn another_machine_reaches_a_port_only_once_approved_and_asks_once() {
    let host = host();
    let _server = dev_server(&host);
    host.bare("curl -fsS http://192.0.2.1:8000/").succeeds();
    assert_eq!(host.questions(), [""; 0]);

    let mut first = call(&host, 8000, 50);
    let request = host.next_request().mentions("port 8000").mentions("192.0.2.2");
    assert!(first.is_running());
    request.approve();
    first.succeeds().mentions("welcome");
    call(&host, 8000, 50).succeeds();

    let other = call(&host, 8001, 4);
    host.next_request().mentions("port 8001").deny();
    other.fails();
    assert_eq!(host.questions().len(), 2);
}

#[test]
fn a_rule_opens_a_port_and_a_later_never_closes_it() {
    let rule =
        |verdict| format!("[[rule]]\nname='demo'\nverdict='{verdict}'\nconnect=['listen:8000']");
    let host = Host::new().with_policy(&rule("allow"));
    let _server = dev_server(&host);
    call(&host, 8000, 50).succeeds();
    host.write_policy("test.toml", &rule("never"));
    // A call that is slow, or cut off after its SYN, fails too, and leaves no record.
    wait_until("the port to close, and the record", || {
        !call(&host, 8000, 1).finish().status.success() && !refusals(&host).is_empty()
    });
    assert_eq!(host.questions(), [""; 0]);
}

#[test]
fn the_agent_cannot_open_a_port_as_the_gateway_does() {
    let open = "socket.socket().setsockopt(0x7653, 3, (8000).to_bytes(2, sys.byteorder) * 16)";
    host().unasked(&python(open)).mentions("Protocol not available");
}
