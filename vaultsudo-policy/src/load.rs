//! Policy files to rules. The tables are walked by hand, so that every error has its line.

use foldhash::HashMap;
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use vaultsudo_common::Verdict;
use vaultsudo_common::rule::{Guard, Layer, Origin, Rule};

use crate::shelf::LOWER_BYTES;
use crate::targets::Targets;
use crate::{Error, demands, fixed};

/// The most text that the sources may hold, alone or together.
pub const MAX_BYTES: usize = 4 << 20;
/// The most rules that the sources may hold together.
pub const MAX_RULES: usize = 20_000;

/// How many characters of a line an error repeats.
const QUOTED: usize = 60;

const BUILT_IN: [(&str, &str); 10] = [
    ("policy/files.toml", include_str!("../../policy/files.toml")),
    ("policy/secrets.toml", include_str!("../../policy/secrets.toml")),
    ("policy/caches.toml", include_str!("../../policy/caches.toml")),
    ("policy/guarded.toml", include_str!("../../policy/guarded.toml")),
    ("policy/connections.toml", include_str!("../../policy/connections.toml")),
    ("policy/http.toml", include_str!("../../policy/http.toml")),
    ("policy/models.toml", include_str!("../../policy/models.toml")),
    ("policy/sql.toml", include_str!("../../policy/sql.toml")),
    ("policy/tools.toml", include_str!("../../policy/tools.toml")),
    ("policy/commands.toml", include_str!("../../policy/commands.toml")),
];

const KEYS: [&str; 25] = [
    "name",
    "verdict",
    "reason",
    "read",
    "write",
    "remove",
    "run",
    "connect",
    "http",
    "sql",
    "cache",
    "private",
    "except",
    "guard",
    "keys",
    "quiet",
    "tool",
    "arguments",
    "category",
    "ask_from",
    "model",
    "mcp",
    "approvers",
    "quorum",
    "hardware",
];
const VERDICTS: [(&str, Verdict); 3] =
    [("allow", Verdict::Allow), ("ask", Verdict::Ask), ("never", Verdict::Never)];
const GUARDS: [(&str, Guard); 3] =
    [("name", Guard::Name), ("git-config", Guard::GitConfig), ("keys", Guard::Keys)];

/// One policy file. `name` is what its errors call it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub name: String,
    pub bytes: Vec<u8>,
}

/// The built-in rules, then those of `sources`. One with a built-in rule's name replaces it.
pub fn load(sources: &[Source]) -> Result<Vec<Rule>, Error> {
    let built_in = BUILT_IN.map(|(name, text)| File { name, bytes: text.as_bytes() });
    let mut rules = read_all(Layer::BuiltIn, built_in)?;
    let given = read_layer(Layer::Admin, sources)?;
    rules.retain(|built_in| given.iter().all(|rule| rule.name != built_in.name));
    rules.extend(given);
    Ok(rules)
}

pub(crate) fn read_layer(layer: Layer, sources: &[Source]) -> Result<Vec<Rule>, Error> {
    read_all(layer, sources.iter().map(|it| File { name: &it.name, bytes: &it.bytes }))
}

fn read_all<'a>(
    layer: Layer,
    files: impl IntoIterator<Item = File<'a>>,
) -> Result<Vec<Rule>, Error> {
    let mut rules = Vec::new();
    let limit = if layer < Layer::User { MAX_BYTES } else { LOWER_BYTES };
    let mut room = limit;
    for file in files {
        room = room.checked_sub(file.bytes.len()).ok_or_else(|| {
            let mib = limit >> 20;
            file.error(room, format!("the policy files pass their limit of {mib} MiB here"))
        })?;
        rules.extend(file.rules(file.document()?, layer)?);
        if let Some(rule) = rules.get(MAX_RULES) {
            let cause = format!("the policy passes its limit of {MAX_RULES} rules here");
            return Err(Error::new(place(rule), cause + "; one rule can list many targets"));
        }
    }
    if let Some(rule) = rules.iter().filter(|rule| rule.demand.is_some()).nth(demands::MOST_RULES) {
        let cause =
            format!("over {} rules make a demand; one can list many targets", demands::MOST_RULES);
        return Err(Error::new(place(rule), cause));
    }
    let mut seen = HashMap::default();
    for rule in &rules {
        if let Some(first) = seen.insert(&rule.name, rule) {
            let (name, first) = (&rule.name, place(first));
            let cause = format!("the name `{name}` is already used at {first}; rename one");
            return Err(Error::new(place(rule), cause));
        }
    }
    Ok(rules)
}

/// `FILE:LINE`
pub(crate) fn place(rule: &Rule) -> String {
    rule.origin.as_ref().map_or("built-in".into(), |at| format!("{}:{}", at.file, at.line))
}

pub(crate) type Value<'a> = Spanned<DeValue<'a>>;

#[derive(Clone, Copy)]
pub(crate) struct File<'a> {
    pub name: &'a str,
    pub bytes: &'a [u8],
}

impl<'a> File<'a> {
    pub fn document(self) -> Result<DeTable<'a>, Error> {
        let text = str::from_utf8(self.bytes).map_err(|error| {
            self.error(error.valid_up_to(), "this is not UTF-8 text; save the file as UTF-8")
        })?;
        DeTable::parse(text).map(Spanned::into_inner).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            // The culprit is often a character that an editor does not show.
            let line = text.get(..at).and_then(|before| before.rsplit('\n').next()).unwrap_or("");
            let line = text.get(at - line.len()..).and_then(|rest| rest.lines().next());
            let line: String = line.unwrap_or("").chars().take(QUOTED).collect();
            self.error(at, format!("not valid TOML: {}, in `{line}`", error.message()))
        })
    }

    pub fn rules(self, mut document: DeTable<'a>, layer: Layer) -> Result<Vec<Rule>, Error> {
        let tuning = document.remove("sentinel").map(|table| self.tuning(&table, layer));
        let (mut counted, mut line) = (0, 1);
        let rule = |(table, is_scope): &(Value, bool)| {
            let start = table.span().start.max(counted);
            line += self.bytes[counted..start].iter().filter(|&&byte| byte == b'\n').count();
            counted = start;
            let origin = Some(Origin { layer, file: self.name.into(), line });
            Ok(Rule { origin, ..if *is_scope { self.scope(table) } else { self.rule(table) }? })
        };
        self.tables(document)?.iter().map(rule).chain(tuning).collect()
    }

    /// The file's tables in order, each with whether it is a `[[scope]]` and no `[[rule]]`.
    fn tables(self, document: DeTable<'a>) -> Result<Vec<(Value<'a>, bool)>, Error> {
        let mut tables = Vec::new();
        for (key, value) in document {
            let cause = match (key.get_ref().as_ref(), value.into_inner()) {
                (kind @ ("rule" | "scope"), DeValue::Array(array)) => {
                    tables.extend(array.into_iter().map(|table| (table, kind == "scope")));
                    continue;
                }
                ("version", DeValue::Integer(version)) if version.as_str() == "1" => continue,
                ("version", _) => "this release reads only `version = 1`".into(),
                ("scope", _) => NOT_A_TABLE.replace("rule", "scope"),
                ("rule", _) => NOT_A_TABLE.into(),
                (key, _) if KEYS.contains(&key) => format!("`{key}` needs a `[[rule]]` line above"),
                (key, _) => unknown("key", key, &["rule", "scope", "sentinel", "version"]),
            };
            return Err(self.error(key.span().start, cause));
        }
        tables.sort_by_key(|(table, _)| table.span().start);
        Ok(tables)
    }

    fn rule(self, header: &Value) -> Result<Rule, Error> {
        let table = header.get_ref().as_table().ok_or_else(|| self.at(header, NOT_A_TABLE))?;
        let mut rule = fixed::rule("", Verdict::Never, "");
        for (key, value) in table {
            match key.get_ref().as_ref() {
                "name" => rule.name = self.string("name", value)?.into(),
                "reason" => rule.reason = self.string("reason", value)?.into(),
                "verdict" => rule.verdict = self.choice("verdict", value, VERDICTS)?,
                "guard" => rule.guard = Some(self.choice("guard", value, GUARDS)?),
                "read" => rule.read = self.list("read", value)?,
                "write" => rule.write = self.list("write", value)?,
                "remove" => rule.remove = self.list("remove", value)?,
                "run" => rule.run = self.list("run", value)?,
                "http" => rule.http = self.list("http", value)?,
                "sql" => rule.sql = self.list("sql", value)?,
                "model" => rule.model = self.list("model", value)?,
                "mcp" => rule.mcp = self.list("mcp", value)?,
                "connect" => rule.connect = self.list("connect", value)?,
                "keys" => rule.keys = self.list("keys", value)?,
                "cache" => rule.cache = self.list("cache", value)?,
                "private" => rule.private = self.list("private", value)?,
                "except" => rule.except = self.list("except", value)?,
                key @ ("approvers" | "quorum" | "hardware") => {
                    self.demand_key(key, value, &mut rule)?;
                }
                "quiet" => {
                    let wrong = || self.at(value, "`quiet` must be true or false, with no quotes");
                    rule.quiet = value.get_ref().as_bool().ok_or_else(wrong)?;
                }
                key @ ("tool" | "arguments" | "category" | "ask_from") => {
                    self.tool_key(key, value, &mut rule.tools)?;
                }
                other => return Err(self.at(key, unknown("key", other, &KEYS))),
            }
        }
        let last = if self.tunes_tools(table, &mut rule)? { "tool" } else { "verdict" };
        if let Some(key) = ["name", last].into_iter().find(|&key| !table.contains_key(key)) {
            return Err(self.at(header, format!("this rule has no `{key}`; add one")));
        }
        Targets::of(&rule).map_err(|fault| {
            let value = table.get(fault.key).unwrap_or(header);
            let entry = fault.entry.and_then(|index| value.get_ref().get(index));
            self.at(entry.unwrap_or(value), fault.cause)
        })?;
        Ok(rule)
    }

    pub fn string<'v>(self, key: &str, value: &'v Value) -> Result<&'v str, Error> {
        let wrong = || self.at(value, format!("`{key}` takes text in quotes"));
        value.get_ref().as_str().ok_or_else(wrong)
    }

    pub fn list(self, key: &str, value: &Value) -> Result<Vec<String>, Error> {
        let wrong = || self.at(value, format!("`{key}` must be a list: {key} = [\"...\"]"));
        let entries = value.get_ref().as_array().ok_or_else(wrong)?;
        entries.iter().map(|entry| self.string(key, entry).map(String::from)).collect()
    }

    pub fn choice<T: Copy, const N: usize>(
        self,
        key: &str,
        value: &Value,
        choices: [(&str, T); N],
    ) -> Result<T, Error> {
        let text = self.string(key, value)?;
        match choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim())) {
            Some(&(_, choice)) => Ok(choice),
            None => Err(self.at(value, unknown(key, text, &choices.map(|(word, _)| word)))),
        }
    }

    pub fn at<T>(self, item: &Spanned<T>, cause: impl Into<String>) -> Error {
        self.error(item.span().start, cause)
    }

    fn error(self, offset: usize, cause: impl Into<String>) -> Error {
        Error::new(self.place(offset), cause.into())
    }

    fn place(self, offset: usize) -> String {
        format!("{}:{}", self.name, self.line(offset))
    }

    pub fn line(self, offset: usize) -> usize {
        1 + self.bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count()
    }
}

const NOT_A_TABLE: &str = "start each rule with `[[rule]]`, in double brackets";

/// Words that other tools use for ours, and that no spelling distance would find.
const SYNONYMS: [(&str, &str); 8] = [
    ("deny", "never"),
    ("block", "never"),
    ("forbid", "never"),
    ("prompt", "ask"),
    ("permit", "allow"),
    ("exec", "run"),
    ("delete", "remove"),
    ("description", "reason"),
];

pub(crate) fn unknown(what: &str, word: &str, known: &[&str]) -> String {
    let lower = word.to_ascii_lowercase();
    let meant = SYNONYMS.iter().find(|(theirs, _)| *theirs == lower).map_or(&*lower, |pair| pair.1);
    let nearest = known.iter().map(|known| (strsim::osa_distance(meant, known), known)).min();
    match nearest {
        Some((..=2, nearest)) => format!("unknown {what} `{word}`; did you mean `{nearest}`?"),
        _ => format!("unknown {what} `{word}`; use one of `{}`", known.join("`, `")),
    }
}
