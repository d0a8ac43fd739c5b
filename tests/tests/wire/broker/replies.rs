//! A server that echoes the key gives the session only the stand-in.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;

use super::{BASIC, NAMES, REAL, quietly, session, with_secret};
use crate::site::Site;

const ECHO: &str = r#"
    location /echo { add_header X-Seen $http_authorization; return 200 "<$http_authorization>";
        gzip on; gzip_types *; gzip_min_length 1; }
    location /file { root /srv/site; }
    location /packed { root /srv/site; gzip_static always; }
    location /live { proxy_pass http://127.0.0.1:81; proxy_http_version 1.1; proxy_buffering off;
        proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade; }"#;

/// The server behind `/live`. `answer` gets the request's head.
fn serve_once(answer: impl FnOnce(String, TcpStream) + Send + 'static) {
    let listener = TcpListener::bind("127.0.0.1:81").unwrap();
    std::thread::spawn(move || {
        let client = listener.accept().unwrap().0;
        let lines = BufReader::new(&client).lines().map(Result::unwrap);
        let head = lines.take_while(|line| !line.is_empty()).collect();
        answer(head, client);
    });
}

#[test]
fn a_reply_is_scrubbed_however_it_is_asked_for() {
    let host = with_secret("api.shop.test");
    let site = Site::start(&host, &NAMES, ECHO);
    std::fs::write("/srv/site/file", REAL).unwrap();
    host.command(&["sh", "-c", "gzip < file > packed.gz"])
        .user(vaultsudo_tests::ROOT)
        .cwd("/srv/site")
        .start()
        .succeeds();
    let curl = |rest: &str| format!(r#"curl -sS -H "Authorization: $SHOP_KEY" {rest}"#);
    let stand_in = host.works("printf %s $SHOP_KEY").stdout;
    for (rest, shown) in [
        ("-i --http1.1 https://api.shop.test/echo", format!("X-Seen: {stand_in}")),
        ("-i --http2 --compressed https://api.shop.test/echo", format!("<{stand_in}>")),
        ("-r 0-19 https://api.shop.test/file", stand_in.clone()),
        ("--compressed https://api.shop.test/packed", "reply is withheld".into()),
    ] {
        site.bare(&format!("SHOP_KEY={REAL}; {}", curl(rest))).succeeds().mentions(&REAL[..20]);
        quietly(&host, session(&host, &curl(rest))).mentions(&shown);
    }
    let basic = "curl -fsS -u sam:$SHOP_KEY https://api.shop.test/echo";
    site.bare(&format!("SHOP_KEY={REAL}; {basic}")).succeeds().mentions(BASIC);
    let echoed = quietly(&host, session(&host, basic)).mentions("<Basic c2FtOmdocF").stdout;
    assert!(!echoed.contains(&BASIC[16..28]), "{echoed}");
}

#[test]
fn a_stream_flows_and_a_key_that_is_cut_in_two_is_still_found() {
    let host = with_secret("api.shop.test");
    let site = Site::start(&host, &NAMES, ECHO);
    let (go_on, gate) = mpsc::channel();
    serve_once(move |_, mut client| {
        write!(client, "HTTP/1.1 200 OK\r\n\r\ndata: one\n\ndata: <{}", &REAL[..20]).unwrap();
        gate.recv().unwrap();
        write!(client, "{}>\n\n", &REAL[20..]).unwrap();
    });
    let stand_in = host.works("printf %s $SHOP_KEY").stdout;
    let curl = site.run(r#"curl -fsSN -H "Authorization: $SHOP_KEY" https://api.shop.test/live"#);
    curl.prints("data: one\n\ndata: <");
    go_on.send(()).unwrap();
    curl.succeeds().mentions(&format!("<{stand_in}>"));
}

#[test]
fn a_websocket_is_scrubbed_across_its_frames() {
    let host = with_secret("api.shop.test");
    let site = Site::start(&host, &NAMES, ECHO);
    serve_once(|head, mut client| {
        assert!(head.contains(REAL) && !head.contains("deflate"), "{head}");
        let switch = b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n";
        client.write_all(switch).unwrap();
        client.read_exact(&mut [0; 2]).unwrap();
        let (start, end) = REAL.as_bytes().split_at(20);
        // The second message is long, and ends as the key begins.
        let long = [&b"\x81\x7e\x80\x00"[..], &[b'.'; 0x7ffe], b"gh"].concat();
        client.write_all(&[b"\x01\x14", start, b"\x89\x00\x80\x14", end, &long].concat()).unwrap();
        _ = client.read(&mut [0]);
    });
    let client = r#"node -e 'const headers = { connection: "upgrade", upgrade: "websocket",
            authorization: process.env.SHOP_KEY, "sec-websocket-extensions": "permessage-deflate" };
        https.get("https://api.shop.test/live", { headers }).on("upgrade", (_, socket) => {
            let rest = Buffer.alloc(0), text = "";
            socket.on("data", more => {
                for (rest = Buffer.concat([rest, more]); rest.length >= 4; ) {
                    const [at, size] = rest[1] < 126 ? [2, rest[1]] : [4, rest.readUInt16BE(2)];
                    if (rest.length < at + size) break;
                    text += rest.subarray(at, at + size) + (rest[0] & 8 || rest[0] < 128 ? "" : "|");
                    rest = rest.subarray(at + size);
                }
                if (text.endsWith("gh|")) socket.end(console.log("scrubbed:",
                    text == process.env.SHOP_KEY + "|" + ".".repeat(0x7ffe) + "gh|"));
            }).write("go");
        })'"#;
    host.approving(site.run(client)).0.mentions("scrubbed: true");
}

#[test]
fn a_key_that_a_session_plants_does_not_spoil_the_scrubbing_of_a_real_one() {
    let host = with_secret("api.github.com");
    let site = Site::start(&host, &NAMES, ECHO);
    host.works("echo GH_TOKEN=padding/key=ghp_ > .env");
    let (go_on, gate) = mpsc::channel();
    serve_once(move |_, mut client| {
        let start = &REAL[..20];
        write!(client, "HTTP/1.1 200 OK\r\n\r\npadding/key={REAL} cut padding/key={start}")
            .unwrap();
        gate.recv().unwrap();
        write!(client, "{} end", &REAL[20..]).unwrap();
    });
    let curl = site.run(r#"curl -fsSN -H "Authorization: $SHOP_KEY" https://api.github.com/live"#);
    curl.prints(" cut ");
    go_on.send(()).unwrap();
    let shown = curl.succeeds().mentions(" end").stdout;
    assert!(!shown.contains(&REAL[4..]), "{shown}");
}

#[test]
fn nor_that_of_one_from_another_file_whether_it_was_sent_or_not() {
    let host = super::host().with_file(".env.local", &format!("GH_TOKEN={REAL}"));
    let echo = format!("location /echo {{ return 200 padding/key={REAL}; }}");
    let _site = Site::start(&host, &NAMES, &echo);
    // Enough letters that no random stand-in begins with them too.
    host.works("echo GH_TOKEN=padding/key=ghp_R3alR3 > .env");
    let curl = ". .env.local; curl -fsS https://api.github.com/echo";
    let unsent = quietly(&host, session(&host, curl)).stdout;
    assert!(unsent.len() == 52 && !unsent.contains(&REAL[8..]), "{unsent}");
    // Nor does it show that the false key guessed some letters.
    let sent = format!(r#"{curl} -H "Authorization: $GH_TOKEN" | grep -x padding/key=$GH_TOKEN"#);
    quietly(&host, session(&host, &sent));
}

#[test]
fn a_websocket_ends_when_its_secret_is_removed() {
    let host = with_secret("api.shop.test");
    let site = Site::start(&host, &NAMES, ECHO);
    let (heard, bytes) = mpsc::channel();
    serve_once(move |_, mut client| {
        let switch = b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n";
        client.write_all(switch).unwrap();
        (0..2).for_each(|_| heard.send(client.read(&mut [0; 9]).unwrap_or(0)).unwrap());
    });
    let client = site.run(
        r#"node -e 'const headers = { connection: "upgrade", upgrade: "websocket",
            authorization: process.env.SHOP_KEY };
        https.get("https://api.shop.test/live", { headers })
            .on("upgrade", (_, socket) => process.stdin.pipe(socket))'"#,
    );
    host.next_request().approve();
    client.send("a");
    assert_eq!(bytes.recv().unwrap(), 1);
    host.bare("vaultsudo secret remove SHOP_KEY").succeeds();
    client.send("b");
    assert_eq!(bytes.recv().unwrap(), 0);
}
