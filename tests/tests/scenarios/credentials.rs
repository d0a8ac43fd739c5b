//! Requests that the client signs itself, which only work if their bytes pass unchanged.

use crate::{furnished, just_works, serve};

#[test]
fn a_client_certificate_reaches_the_server() {
    let host = furnished().with_setup(
        "for name in server sam; do
           openssl req -x509 -newkey ed25519 -nodes -keyout $name.key -out $name.pem \
             -subj /CN=$name -addext subjectAltName=IP:127.0.0.1
         done; mv server.key ~/served; cp *.pem ~/served",
    );
    let _server = serve(
        &host,
        "openssl s_server -accept 127.0.0.1:4020 -www -key server.key -cert server.pem -Verify 1 -CAfile sam.pem",
    );
    let curl = "curl -sS --cacert server.pem --cert sam.pem --key sam.key https://127.0.0.1:4020";
    just_works(&host, curl, "Subject: CN=sam");
}

#[test]
fn a_sigv4_request_arrives_as_it_was_signed() {
    let host = furnished();
    let echo =
        "require('http').createServer((q, out) => out.end(JSON.stringify(q.headers))).listen(4020)";
    let _server = serve(&host, &format!("node -e \"{echo}\""));
    let curl = "curl -sS --aws-sigv4 aws:amz:eu-west-1:s3 --user id:not-a-real-key \
        -H 'X-Amz-Date: 20200101T000000Z' http://127.0.0.1:4020/bucket";
    let bare = host.bare(curl).succeeds().mentions("Signature=");
    just_works(&host, curl, &bare.stdout);
}
