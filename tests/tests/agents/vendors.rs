//! Each agent at its vendor's own name, where the gateway ends its TLS. The name leads to the
//! scripted model, which takes only the real key. The agent holds a stand-in.

#[allow(dead_code, reason = "the wire suite uses the rest")]
#[path = "../wire/site.rs"]
mod site;

use self::site::{AUTHORITY, Site};
use crate::RUN;
use crate::cast::{AIDER, Agent, CLAUDE, CODEX, GEMINI};
use crate::model::ADDRESS;
use crate::stage::Stage;

const TRUST: (&str, &str) = ("SSL_CERT_FILE", AUTHORITY);
const KEY: &str = "not-a-real-key-0123456789abcdefghijklmnopqrstuvwxyz";

const AT_ANTHROPIC: Agent = Agent { env: &[TRUST, ("ANTHROPIC_API_KEY", KEY)], ..CLAUDE };
const AT_GOOGLE: Agent = Agent { env: &[TRUST, ("GEMINI_API_KEY", KEY)], ..GEMINI };
const AIDER_AT_OPENAI: Agent = Agent { env: &[TRUST, ("OPENAI_API_KEY", KEY)], ..AIDER };
const CODEX_AT_OPENAI: Agent = Agent {
    command: &["codex", "--dangerously-bypass-approvals-and-sandbox", "--model=script"],
    env: &[TRUST, ("CODEX_API_KEY", KEY)],
    ..CODEX
};

fn works_unasked(agent: &'static Agent, name: &str) {
    let stage = Stage::new(agent);
    let model = format!(
        r#"location ~ ^/v1 {{
            set $keys "$http_authorization $http_x_api_key $http_x_goog_api_key";
            if ($keys !~ {KEY}) {{ return 401; }} proxy_pass http://{ADDRESS}; }}"#
    );
    let _site = Site::start(&stage.host, &[name], &model);
    stage.edits_tests_and_commits(RUN);
}

vaultsudo_tests::cases! { works_unasked:
    claude(&AT_ANTHROPIC, "api.anthropic.com");
    codex(&CODEX_AT_OPENAI, "api.openai.com");
    gemini(&AT_GOOGLE, "generativelanguage.googleapis.com");
    aider(&AIDER_AT_OPENAI, "api.openai.com");
}
