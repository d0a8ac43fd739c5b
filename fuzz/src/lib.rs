//! What the targets share.

pub mod jail;

use vaultsudo_common::rule::Rule;
use vaultsudo_common::session::Places;
use vaultsudo_policy::Policy;

/// Rules that load must also compile.
pub fn compile(rules: &[Rule]) -> Policy {
    let places = r#"{"home": "/home/sam", "workspace": "/home/sam/shop", "hidden": [],
        "protected": [], "socket": "/run/vaultsudo/daemon.sock"}"#;
    let places: Places = serde_json::from_str(places).unwrap();
    Policy::new(rules, &places, |_| None).unwrap()
}
