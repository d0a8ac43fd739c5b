//! Whether a publisher or a code host's tool plainly sends its requests to an inspected host.

use std::sync::LazyLock;

use serde::Deserialize;
use vaultsudo_common::disk::Disk;
use vaultsudo_common::http::Transport;

use super::Situation;

static BOOK: LazyLock<Book> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../policy/senders.toml")).expect("a test reads it")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Book {
    sender: Vec<Sender>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Sender {
    tools: Vec<String>,
    verbs: Vec<String>,
    hosts: Vec<String>,
    tokens: Vec<String>,
    files: Vec<String>,
    steering: Vec<String>,
    prefixes: Vec<String>,
    packages: Vec<String>,
}

pub(super) fn is_judged(it: &Situation<impl Disk>) -> bool {
    let (tool, reading) = (it.reading.tool(), it.reading);
    let sender = BOOK.sender.iter().find(|sender| sender.tools.iter().any(|own| own == tool));
    let (Some(sender), Some(verb)) = (sender, reading.verb.first().or(reading.operands.first()))
    else {
        return false;
    };
    let names_package =
        !sender.packages.is_empty() && verb == "publish" && !reading.operands.is_empty()
            || reading.flags.iter().any(|flag| sender.packages.contains(&flag.name));
    let flag_steers = reading.flags.iter().any(|flag| {
        let value = flag.value.as_deref().unwrap_or_default();
        sender.mentions(&flag.name.to_lowercase()) && !sender.is_own_url(value)
    });
    let is_foreign = |operand: &String| operand.contains("://") && !sender.is_own_url(operand);
    let variable_steers = it.env.iter().any(|variable| {
        let variable = String::from_utf8_lossy(&variable.0).to_lowercase();
        let (name, value) = variable.split_once('=').unwrap_or_default();
        sender.prefixes.iter().any(|prefix| name.starts_with(prefix))
            && sender.mentions(name)
            && !name.ends_with("_token")
            && !sender.is_own_url(value)
    });
    let folders = it.cwd.ancestors().chain([it.home]);
    let mut files =
        folders.flat_map(|folder| sender.files.iter().map(move |name| folder.join(name)));
    sender.verbs.contains(verb)
        && sender.tokens.iter().any(|name| it.variable(name).is_some())
        && sender.hosts.iter().all(|host| it.policy.inspects(host, 443, Transport::Tls))
        && !(names_package || flag_steers || variable_steers)
        && !reading.operands.iter().any(is_foreign)
        && !files.any(|file| {
            it.has_line(&file, |line| sender.mentions(line) && !sender.is_own_url(line))
        })
}

impl Sender {
    fn mentions(&self, text: &str) -> bool {
        self.steering.iter().any(|word| text.contains(word))
    }

    /// Whether the text has a URL, and none but of these hosts.
    fn is_own_url(&self, text: &str) -> bool {
        let is_own = |rest: &str| {
            let host = rest.split(['/', '"', '\'', ' ']).next().unwrap_or_default();
            self.hosts.iter().any(|own| own == host)
        };
        text.contains("//") && !text.contains("http:") && text.split("//").skip(1).all(is_own)
    }
}
