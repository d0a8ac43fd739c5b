//! The paths, hosts, statements and commands in a call's arguments.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use percent_encoding::percent_decode_str;
use vaultsudo_common::Bytes;
use vaultsudo_common::disk::without_climbs;
use vaultsudo_common::sql::{self, Dialect};
use vaultsudo_common::tool::{Category, Context, Effect, Verb};
use vaultsudo_sql::{Classifier, Reading};

use crate::fields::Leaf;
use crate::naming::Naming;
use crate::shell;
use crate::words::{has, list};

/// How much of them goes to the daemon.
const BYTES: usize = 32 << 10;
const PATH_BYTES: usize = 4096;
/// How Codex's patches begin. Its hook gives one as a `command`.
const PATCH: &str = "*** Begin Patch";

/// Also corrects `naming` by what it finds.
pub fn find(naming: &mut Naming, leaves: &[Leaf], context: &Context) -> Vec<Effect> {
    let texts = || leaves.iter().filter(|leaf| leaf.is_text);
    let mut effects = Vec::from_iter(statements(naming, leaves).map(Effect::Sql));
    let patches: Vec<_> = texts().filter(|leaf| leaf.value.starts_with(PATCH)).collect();
    if patches.is_empty() || naming.verb != Verb::Write {
        effects.extend(commands(naming, leaves, context));
    } else {
        naming.category = Category::File;
        effects.extend(
            patches
                .iter()
                .flat_map(|it| it.value.lines())
                .filter_map(|line| patched(line, context)),
        );
    }

    let hosts: Vec<_> = texts().filter_map(|leaf| connection(&leaf.value, &leaf.key)).collect();
    let has_body = |leaf: &Leaf| has("body-keys", &leaf.argument());
    if !hosts.is_empty() && naming.verb == Verb::Read && leaves.iter().any(has_body) {
        naming.verb = Verb::Write;
    }
    let paths: Vec<_> = texts().filter_map(|leaf| Some((leaf, path_in(leaf)?))).collect();
    if naming.category == Category::Other && !hosts.is_empty() {
        naming.category = Category::Network;
    } else if naming.category == Category::Other && !paths.is_empty() {
        naming.category = Category::File;
    }
    effects.extend(hosts);
    for (leaf, path) in paths {
        let path = absolute(&path, context);
        effects.push(match naming.verb {
            // What a mail attaches is only read, and where a command runs is not changed.
            _ if naming.category != Category::File || has("place-keys", &leaf.key) => {
                Effect::Read(path)
            }
            Verb::Read | Verb::Reveal => Effect::Read(path),
            Verb::Destroy => Effect::Delete(path),
            _ => Effect::Write(path),
        });
    }
    bounded(effects)
}

fn patched(line: &str, context: &Context) -> Option<Effect> {
    let (what, path) = line.trim().strip_prefix("*** ")?.split_once(": ")?;
    let effect = if what == "Delete File" { Effect::Delete } else { Effect::Write };
    Some(effect(absolute(path.trim(), context)))
}

fn bounded(mut effects: Vec<Effect>) -> Vec<Effect> {
    let mut total = 0;
    let overflows = |effect: &Effect| {
        total += serde_json::to_vec(effect).map_or(BYTES, |json| json.len());
        total > BYTES
    };
    if let Some(end) = effects.iter().position(overflows) {
        effects.truncate(end);
        effects.push(Effect::More);
    }
    effects
}

/// The most that any statement in the arguments can do.
fn statements(naming: &mut Naming, leaves: &[Leaf]) -> Option<sql::Effect> {
    // Nothing says which argument such a tool runs, so a harmless one must not vouch for the rest.
    let runs_any = match naming.verb {
        Verb::Execute => naming.category != Category::Shell,
        verb => verb == Verb::Unknown,
    };
    let is_search = naming.mentions("searches");
    let is_statement = |leaf: &&Leaf| {
        let text = leaf.value.trim_start();
        let first = text.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
        let looks_so =
            || has("statements", &first.to_lowercase()) || text.starts_with(['-', '/', '(']);
        leaf.is_text
            && (has("sql-keys", &leaf.key)
                || has("query-keys", &leaf.key) && !is_search && (runs_any || looks_so())
                || runs_any
                    && (text.contains(|c: char| c.is_whitespace() || "(;*".contains(c))
                        || has("command-keys", &leaf.argument()))
                    && !has("aside-keys", &leaf.argument()))
    };
    let found: Vec<_> = leaves.iter().filter(is_statement).collect();
    let is_plain = |leaf: &&Leaf| has("sql-keys", &leaf.key) || has("query-keys", &leaf.key);
    if found.iter().any(is_plain)
        && (naming.verb <= Verb::Reveal || naming.category == Category::Other)
    {
        naming.category = Category::Database;
    }
    let is_named = |list| naming.words.iter().chain(&naming.server).any(|word| has(list, word));
    let dialects = match (is_named("postgres"), is_named("mysql")) {
        (true, false) => &[Dialect::Postgres][..],
        (false, true) => &[Dialect::Mysql],
        _ => &[Dialect::Postgres, Dialect::Mysql],
    };
    let mut classifier = Classifier::default();
    let readings = found.iter().flat_map(|leaf| dialects.iter().map(move |it| (leaf, *it)));
    let effect = |(leaf, dialect): (&&Leaf, Dialect)| {
        let reading = Reading { dialect, odd_backslashes: true, odd_encoding: false, database: "" };
        classifier.classify(leaf.value.as_bytes(), reading).effect
    };
    readings.map(effect).max()
}

fn commands(naming: &mut Naming, leaves: &[Leaf], context: &Context) -> Vec<Effect> {
    let (given, others): (Vec<_>, Vec<_>) =
        leaves.iter().partition(|leaf| leaf.is_text && has("command-keys", &leaf.argument()));
    let takes_one = naming.category == Category::Shell || naming.category == Category::Other;
    if given.is_empty() || !takes_one || naming.verb == Verb::Read && !naming.mentions("shell") {
        return Vec::new();
    }
    naming.category = Category::Shell;
    // A list holds the words of a command, which may begin in another argument.
    let (scripts, words): (Vec<&Leaf>, Vec<_>) = given.into_iter().partition(|it| it.is_top());
    let words: Vec<_> = words.iter().map(|leaf| leaf.value.to_string()).collect();
    // Some tools join the words, and give them to a shell.
    let has_syntax = words.iter().any(|word| word.contains(|c| ";&|<>()`$\n'\"\\{".contains(c)));
    let mut script = shell::Script::default();
    scripts.iter().for_each(|leaf| script.read(&leaf.value, &words, 0));
    if scripts.is_empty() {
        script.add(words, 0);
    }
    let is_plain =
        !script.is_odd && !has_syntax && others.iter().all(|it| has("aside-keys", &it.argument()));
    let is_cut = script.is_cut();
    let mut effects = Vec::new();
    for argv in script.commands {
        let program = argv[0].rsplit('/').next().unwrap_or_default();
        for word in &argv[1..] {
            effects.extend(connection(word, ""));
            // As in `--file=PATH`.
            let value = word.split_once('=').filter(|_| word.starts_with('-'));
            let word = value.map_or(word.as_str(), |(_, value)| value);
            let is_far = word.starts_with(['/', '~', '.', '$']) || word.contains("/.");
            if is_far && word.len() < PATH_BYTES {
                let effect =
                    if has("deleting-programs", program) { Effect::Delete } else { Effect::Read };
                effects.push(effect(absolute(word, context)));
            }
        }
        let only_reads = is_plain && shell::only_reads(&argv);
        effects.push(Effect::Run {
            argv: argv.iter().map(|it| it.as_str().into()).collect(),
            only_reads,
        });
    }
    effects.extend(is_cut.then_some(Effect::More));
    effects
}

/// The path that a value is, if its key or its start says that it is one.
pub fn path_in(leaf: &Leaf) -> Option<String> {
    let text = leaf.value.trim();
    if text.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("file:")) {
        let rest = &text[5..];
        let path = rest.strip_prefix("//").map_or(rest, |it| &it[it.find('/').unwrap_or(0)..]);
        return Some(percent_decode_str(path).decode_utf8_lossy().into());
    }
    let is_named = list("path-keys").iter().any(|end| leaf.key.ends_with(end));
    let looks_so = ["/", "~/", "../", "..\\"].iter().any(|start| text.starts_with(start))
        && !text.contains(char::is_whitespace)
        && !has("prose-keys", &leaf.key);
    // A server that resolves `..` by the text alone never looks at the name before it.
    let climbs = text.split('/').any(|name| name == "..");
    let is_one_line = !text.contains('\n') || climbs && leaf.key.contains("path");
    let is_url = text.contains("://") && !climbs;
    (!text.is_empty() && !is_url && (is_named && is_one_line || looks_so)).then(|| text.into())
}

fn absolute(text: &str, context: &Context) -> Bytes {
    let by_name = format!("~{}", context.home.as_path().file_name().unwrap_or_default().display());
    let homes = ["~", &by_name, "$HOME", "${HOME}"];
    let in_home = homes.iter().find_map(|it| Path::new(text).strip_prefix(it).ok());
    let whole = match in_home {
        Some(rest) => context.home.as_path().join(rest),
        None => context.folder.as_path().join(text),
    };
    without_climbs(&Path::new("/").join(whole)).into()
}

/// Reads a URL as leniently as the clients that will fetch it.
fn connection(text: &str, key: &str) -> Option<Effect> {
    let text = text.trim();
    let (scheme, rest) = match text.split_once(':') {
        Some((scheme, rest)) if has("schemes", &scheme.to_ascii_lowercase()) => (scheme, rest),
        _ if has("host-keys", key) && !text.starts_with('/') => ("https", text),
        _ => return None,
    };
    let rest = rest.replace(['\t', '\r', '\n'], "");
    let authority =
        rest.trim_start_matches(['/', '\\']).split(['/', '\\', '?', '#', ' ']).next()?;
    let place = authority.rsplit('@').next()?;
    let usual = if ["http", "ws"].contains(&&*scheme.to_ascii_lowercase()) { 80 } else { 443 };
    let (host, port) = match place.rsplit_once(':').filter(|_| !place.ends_with(']')) {
        Some((host, port)) => (host, port.parse().unwrap_or(usual)),
        None => (place, usual),
    };
    let host = percent_decode_str(host).decode_utf8_lossy().to_lowercase();
    let host = host.trim_matches(['[', ']']).trim_end_matches('.');
    let address = host.parse::<IpAddr>().ok().or_else(|| old_address(host).map(Into::into));
    let host = address.map_or(host.into(), |address| address.to_canonical().to_string());
    (1..256).contains(&host.len()).then_some(Effect::Connect { host, port })
}

/// As `inet_aton` reads `0x7f.1` and `2130706433`.
fn old_address(host: &str) -> Option<Ipv4Addr> {
    let number = |part: &str| match part.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None => u32::from_str_radix(part, if part.starts_with('0') { 8 } else { 10 }).ok(),
    };
    let parts: Vec<_> = host.split('.').map(number).collect::<Option<_>>()?;
    let (last, first) = parts.split_last().filter(|_| parts.len() <= 4)?;
    let bits =
        first.iter().zip([24, 16, 8]).fold(*last, |bits, (part, shift)| bits | part << shift);
    Some(bits.into())
}
