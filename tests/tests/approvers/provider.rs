//! `oidc-provider` on loopback, driven through `tests/ciba/provider.js`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;
use vaultsudo_tests::{Host, Job};

pub const ISSUER: &str = "https://127.0.0.1:8443";
pub const AUTHORITY: &str = "/srv/vaultsudo/private/ca.pem";
pub const SECRET: &str = "hush: 100% +safe";

pub struct Provider(pub Job);

impl Provider {
    /// It asks to be polled every `interval` seconds.
    pub fn start(host: &Host, interval: u32) -> Self {
        host.write("~/provider/main.mjs", include_str!("../../ciba/provider.js"));
        let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let job = host.bare(&format!(
            "set -e; cd ~/provider
            {new} -subj /CN=Company -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem
            {new} -subj /CN=provider -CA ca.pem -CAkey ca.key -keyout key.pem -out cert.pem \
                -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
            NODE_EXTRA_CA_CERTS=ca.pem exec node main.mjs {interval}"
        ));
        job.says("listening");
        fs::write(AUTHORITY, host.read("~/provider/ca.pem")).unwrap();
        Self(job)
    }

    /// An `Order` of the script's.
    pub fn tell(&self, order: Value) {
        self.0.send(&format!("{order}\n"));
    }
}

/// Each of the provider's clients is named after its tokens' algorithm.
pub fn settings(client: &str, more: &str) -> String {
    format!(
        "version = 1\nca_file = '{AUTHORITY}'\n[ciba]\nissuer = '{ISSUER}'\n\
         client_id = '{client}'\nclient_secret = '{SECRET}'\n{more}\n"
    )
}

/// Returns `approver probe`. The settings are in force once that has ended.
pub fn configure(host: &Host, settings: &str) -> Job {
    let draft = host.root().join("courier.draft");
    fs::write(&draft, settings).unwrap();
    fs::set_permissions(&draft, Permissions::from_mode(0o600)).unwrap();
    fs::rename(draft, host.root().join("private/courier.toml")).unwrap();
    host.cli(&["approver", "probe"])
}
