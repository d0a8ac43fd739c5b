//! Tells what a tool call can do, from its name and its arguments, with no I/O. Doubt is not a read.
//!
//! [`Json`] reads the arguments and [`fields`] flattens them. [`naming`] goes by the name's words,
//! [`effects`] finds what the arguments name, and [`flags`] what deserves a look.

#![forbid(unsafe_code)]

mod effects;
mod fields;
mod flags;
mod json;
pub mod mcp;
mod naming;
mod shell;
mod words;

use std::fmt;

use vaultsudo_common::Digest;
use vaultsudo_common::text::printable;
use vaultsudo_common::tool::{Call, Context, Definition, Flag, Listing, Name, Report, Via};

pub use self::json::{Json, MAX_BYTES};
use self::naming::Naming;

/// The most that one listing's definitions may take together.
pub const LISTING_BYTES: usize = 448 << 10;

/// Why a call or a listing was refused. Safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

/// `Null` stands for no arguments.
pub fn classify(name: Name, arguments: &Json, via: Via, context: &Context) -> Result<Call, Error> {
    let none = Json::Object(Default::default());
    let arguments = if *arguments == Json::Null { &none } else { arguments };
    let skill = skill(&name, arguments)?;
    let leaves = fields::leaves(arguments)?;
    let mut naming = Naming::of(&name, &leaves);
    let is_walled = is_listed("local", &name) && context.in_session;
    let canonical = arguments.canonical();
    let (mut effects, mut flags) = (Vec::new(), Vec::new());
    // Whoever runs `check` wants the answer now, also where the walls would refuse later.
    if !is_walled || via == Via::Check {
        effects = effects::find(&mut naming, &leaves, context);
    }
    if !is_walled {
        flags = flags::of_call(&leaves, canonical.len());
    }
    let (fields, omitted) = fields::fit(&leaves);
    Ok(Call {
        name: skill.unwrap_or(name),
        via,
        operations: naming.operations,
        category: naming.category,
        verb: naming.verb,
        is_walled,
        effects,
        flags,
        fields,
        omitted,
        content: Digest::of(canonical.as_bytes()),
        setting: Default::default(),
    })
}

/// From the `tools` of an MCP `tools/list` result.
pub fn listing(server: &str, tools: &[Json]) -> Result<Listing, Error> {
    let (mut listing, mut size) = (Listing { tools: Vec::new(), flags: Vec::new() }, 0);
    for tool in tools {
        let leaf = tool.get("name").and_then(Json::text);
        let leaf = leaf.ok_or_else(|| Error::new("the server lists a tool with no name"))?;
        let name = Name::mcp(server, leaf).map_err(Error::new)?;
        let hint = tool.get("annotations").and_then(|it| it.get("readOnlyHint"));
        let text = tool.canonical();
        size += text.len() + name.as_str().len() + 64;
        if size > LISTING_BYTES {
            let kib = LISTING_BYTES >> 10;
            return Err(Error(format!("the server's tool list is over the limit of {kib} KiB")));
        }
        if listing.tools.iter().any(|known| known.name == name) {
            return Err(Error(format!("the server lists {name} twice")));
        }
        listing.flags.extend(flags::of_text(&fields::prose(&fields::leaves(tool)?)));
        listing.tools.push(Definition {
            name,
            is_read_only: hint == Some(&Json::Bool(true)),
            text,
        });
    }
    // Descriptions hold example addresses and keys.
    listing.flags.retain(|flag| matches!(flag, Flag::Injection | Flag::HiddenText));
    listing.flags.sort();
    listing.flags.dedup();
    Ok(listing)
}

/// `result` is text, or JSON that holds it.
pub fn report(name: Name, failed: bool, result: &[u8]) -> Report {
    let json = Json::parse(result).ok();
    let text =
        json.as_ref().and_then(|json| fields::leaves(json).ok()).map(|it| fields::prose(&it));
    let flags = flags::of_text(&text.unwrap_or_else(|| String::from_utf8_lossy(result).into()));
    Report { name, failed, bytes: result.len().try_into().unwrap_or(u32::MAX), flags }
}

/// The names of the agents' own tools, which act on this machine.
pub fn local_tools() -> impl Iterator<Item = &'static str> {
    words::list("local").iter().copied()
}

/// Whether this local tool gives only what is on this machine, such as a file or a build's errors.
pub fn has_local_results(name: &Name) -> bool {
    is_listed("local", name) && !is_listed("web", name)
}

fn is_listed(list: &str, name: &Name) -> bool {
    name.namespace() == "builtin" && words::has(list, name.leaf())
}

/// An agent uses a skill by naming it to one of its tools.
fn skill(name: &Name, arguments: &Json) -> Result<Option<Name>, Error> {
    if !is_listed("skill-tools", name) {
        return Ok(None);
    }
    let mut named = words::list("skill-keys").iter().filter_map(|key| arguments.get(key)?.text());
    match (named.next(), named.next()) {
        (Some(skill), None) => Name::parse(&format!("skill:{}", skill.trim_start_matches('/')))
            .map(Some)
            .map_err(Error),
        (None, _) => Ok(None),
        (Some(_), Some(_)) => Err(Error::new("the call names two skills")),
    }
}

impl Error {
    fn new(cause: impl Into<String>) -> Self {
        Self(cause.into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.0))
    }
}

impl std::error::Error for Error {}
