//! `http` entries, and the ruling on a request.

use std::cell::OnceCell;

use percent_encoding::percent_decode_str;
use vaultsudo_common::Verdict;
use vaultsudo_common::glob::Glob;
use vaultsudo_common::http::{CONNECT, Request, Transport, UNREADABLE, UPLOAD_BYTES};

use crate::endpoint::{Endpoint, Endpoints};
use crate::pattern::Part;
use crate::ruling::Rank;
use crate::{ModelApi, Policy, Ruling};

/// `METHODS [http://]HOST[:PORT][/PATH] [OPERATION]`.
pub(crate) struct Entry {
    endpoint: Endpoint,
    matcher: Matcher,
}

struct Matcher {
    /// Empty for any.
    methods: Vec<String>,
    /// Written with `http://`, so that it says nothing of TLS.
    is_plain: bool,
    /// An `allow` for every host is no reason to read them all.
    is_for_any_host: bool,
    path: Vec<Part>,
    operation: Option<Glob>,
}

#[derive(Default)]
pub(crate) struct Entries {
    /// In order of rank.
    all: Vec<(Rank, Verdict, Matcher)>,
    /// Gives indices into `all`.
    by_host: Endpoints,
}

/// Where a secret may go. Its entries match as those of an `allow` do, and only over TLS.
pub struct Bound(Entries);

impl Bound {
    const MAX_ENTRIES: usize = 16;
    const ENTRY_BYTES: usize = 512;

    pub fn parse(texts: &[String]) -> Result<Self, String> {
        let (most, bytes) = (Self::MAX_ENTRIES, Self::ENTRY_BYTES);
        if !(1..=most).contains(&texts.len()) || texts.iter().any(|text| text.len() > bytes) {
            return Err(format!("a secret is bound by 1 to {most} entries of up to {bytes} bytes"));
        }
        let mut entries = Entries::default();
        for text in texts {
            let entry = Entry::parse(text, Verdict::Allow).and_then(|entry| match entry.matcher {
                Matcher { is_plain: true, .. } => Err("plain HTTP never carries a secret".into()),
                Matcher { is_for_any_host: true, .. } => {
                    Err("name the host that may get it".into())
                }
                Matcher { operation: Some(_), .. } => Err("end the entry at its path".into()),
                _ => Ok(entry),
            });
            let entry = entry.map_err(|cause| format!("cannot bind a secret to `{text}`: {cause}"));
            entries.add(0, Verdict::Allow, entry?);
        }
        Ok(Self(entries))
    }

    pub fn names(&self, host: &str, port: u16) -> bool {
        self.0.of(host, port).next().is_some()
    }

    pub fn covers(&self, request: &Request) -> bool {
        let path = Path::of(request.path());
        let is_covered = |method| {
            let mut entries = self.0.of(&request.host, request.port);
            entries.any(|it| it.2.matches(Verdict::Allow, method, Transport::Tls, &path))
        };
        request.transport == Transport::Tls && request.methods().all(is_covered)
    }
}

impl Entry {
    /// An entry that restricts matches its path in any case.
    pub fn parse(text: &str, verdict: Verdict) -> Result<Self, String> {
        const FORM: &str = "write the methods and the URL, as in `POST,PUT api.example.com/v1/**`";
        let (methods, url, operation) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [methods, url] => (methods, url, None),
            [methods, url, operation] => {
                (methods, url, Some(Glob::parse(operation)?.to_lowercase()))
            }
            _ => return Err(FORM.into()),
        };
        let is_method =
            |it: &str| !it.is_empty() && it.bytes().all(|c| c.is_ascii_alphabetic() || c == b'-');
        let methods = match methods {
            "*" => Vec::new(),
            _ if methods.split(',').all(is_method) => {
                methods.split(',').map(str::to_ascii_uppercase).collect()
            }
            _ => return Err(FORM.into()),
        };
        let (is_plain, url) = match url.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (true, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (false, rest),
            Some(_) => return Err("the scheme must be http:// or https://, or left out".into()),
            None => (false, url),
        };
        if url.contains(['?', '#']) {
            return Err("a rule cannot match the query; end it at the path".into());
        }
        let (authority, path) = url.split_once('/').unwrap_or((url, "**"));
        let path = path.split('/').filter(|part| !part.is_empty()).map(|part| {
            let part = percent_decode_str(part).decode_utf8_lossy();
            Part::parse(&if verdict == Verdict::Allow {
                part.into()
            } else {
                part.to_ascii_lowercase()
            })
        });
        let is_for_any_host = authority.split(':').next() == Some("*");
        Ok(Self {
            endpoint: Endpoint::parse_with_any_port(authority)?,
            matcher: Matcher {
                methods,
                is_plain,
                is_for_any_host,
                path: path.collect::<Result<_, _>>()?,
                operation,
            },
        })
    }
}

impl Entries {
    /// Call in order of rank.
    pub fn add(&mut self, rank: Rank, verdict: Verdict, Entry { endpoint, matcher }: Entry) {
        self.by_host.add(self.all.len(), endpoint);
        self.all.push((rank, verdict, matcher));
    }

    /// The rank of the first entry that matches its method and path.
    pub fn first(&self, request: &Request) -> Option<Rank> {
        let fits = |(_, verdict, entry): &&(Rank, Verdict, Matcher)| {
            entry.matches(*verdict, &request.method, request.transport, &Path::of(request.path()))
        };
        self.of(&request.host, request.port).filter(fits).map(|it| it.0).min()
    }

    fn of(&self, host: &str, port: u16) -> impl Iterator<Item = &(Rank, Verdict, Matcher)> {
        self.by_host.all(host, port).into_iter().map(|index| &self.all[index])
    }
}

impl Policy {
    /// Whether an `http` entry speaks of this host, so that its requests are to be judged.
    pub fn inspects(&self, host: &str, port: u16, transport: Transport) -> bool {
        self.http.of(host, port).any(|(_, verdict, entry)| {
            !(entry.is_plain && transport == Transport::Tls
                || entry.is_for_any_host && *verdict == Verdict::Allow)
        })
    }

    /// Whether the ruling depends on [`Request::operations`], so that the body must be read first.
    pub fn reads_body(&self, request: &Request) -> bool {
        let entries = self.http.of(&request.host, request.port);
        entries.filter(|it| it.2.operation.is_some()).any(|(_, verdict, entry)| {
            let path = Path::of(request.path());
            request
                .methods()
                .any(|method| entry.matches(*verdict, method, request.transport, &path))
        })
    }

    pub fn judge_http(&self, request: &Request) -> Ruling<'_> {
        let (fixed, path) = (&self.fixed, Path::of(request.path()));
        let default = match request.transport {
            _ if !request.is_read() => &fixed.http_write,
            Transport::Plain => &fixed.plain_http,
            Transport::Tls | Transport::Loopback => &fixed.http_read,
        };
        let by_method = request.methods().map(|method| {
            let fits = |(_, verdict, entry): &&(Rank, Verdict, Matcher)| {
                entry.matches(*verdict, method, request.transport, &path)
                    && entry.covers(*verdict, &request.operations)
            };
            let rank = self.http.of(&request.host, request.port).filter(fits).map(|it| it.0).min();
            Ruling::of(rank.map_or(default, |rank| &self.rules[rank]))
        });
        let ruling = by_method.reduce(Ruling::or_stricter).expect("a request has a method");
        let is_open = ruling.verdict == Verdict::Allow || ruling.is_default();
        match ruling.verdict {
            _ if is_open && self.model_api(request) == ModelApi::Unread => {
                Ruling::of(&fixed.unread)
            }
            Verdict::Allow if request.size.0 > UPLOAD_BYTES => Ruling::of(&fixed.upload),
            _ => ruling,
        }
    }
}

impl Matcher {
    fn covers(&self, verdict: Verdict, operations: &[String]) -> bool {
        let Some(own) = &self.operation else { return true };
        let fits = |name: &String| own.matches_text(name.to_lowercase().as_bytes());
        match verdict {
            Verdict::Allow => {
                !operations.is_empty()
                    && operations.iter().all(|name| name != UNREADABLE && fits(name))
            }
            _ => operations.iter().any(|name| name == UNREADABLE || fits(name)),
        }
    }

    fn matches(&self, verdict: Verdict, method: &str, transport: Transport, path: &Path) -> bool {
        let allows = verdict == Verdict::Allow;
        let over = match transport {
            Transport::Tls => !self.is_plain,
            Transport::Loopback => true,
            Transport::Plain => self.is_plain || !allows,
        };
        let is_named = |own: &String| own == method || !allows && own.eq_ignore_ascii_case(method);
        // Nothing in a tunnel is judged, so only an entry that names it allows one.
        over && (self.methods.is_empty() && !(allows && method == CONNECT)
            || self.methods.iter().any(is_named))
            && match allows {
                // Whatever the server makes of a path, `**` has it.
                _ if self.path == [Part::AnyDepth] => true,
                true => path.plain().is_some_and(|names| follows(&self.path, names)),
                false => path.readings().iter().any(|names| follows(&self.path, names)),
            }
    }
}

type Names = Vec<Vec<u8>>;

/// Servers differ in how they read a path. Doubt goes to the stricter verdict.
///
/// Most requests meet no entry that looks at the path, so it is taken apart on first use.
struct Path<'a> {
    text: &'a str,
    plain: OnceCell<Option<Names>>,
    readings: OnceCell<[Names; 3]>,
}

impl<'a> Path<'a> {
    fn of(text: &'a str) -> Self {
        Self { text, plain: OnceCell::new(), readings: OnceCell::new() }
    }

    /// Its names, if every server would agree on them.
    fn plain(&self) -> Option<&Names> {
        let is_plain = |name: &Vec<u8>| {
            let mut parts = name.split(is_slash);
            !name.iter().any(|byte| b";%".contains(byte) || byte.is_ascii_control())
                && parts.all(|part| part != b"." && part != b"..")
        };
        let read =
            || Some(self.written().collect::<Names>()).filter(|all| all.iter().all(is_plain));
        self.plain.get_or_init(read).as_ref()
    }

    /// What a server might take it for, in lower case: as written, and decoded before or after it
    /// is split.
    fn readings(&self) -> &[Names; 3] {
        self.readings.get_or_init(|| {
            [
                self.written().map(|name| name.to_ascii_lowercase()).collect(),
                settle(self.written()),
                settle(decode(self.text).split(is_slash).map(Vec::from)),
            ]
        })
    }

    fn written(&self) -> impl Iterator<Item = Vec<u8>> {
        self.text.split('/').filter(|name| !name.is_empty()).map(decode)
    }
}

fn decode(text: &str) -> Vec<u8> {
    percent_decode_str(text).collect()
}

fn is_slash(byte: &u8) -> bool {
    b"/\\".contains(byte)
}

/// Without dot segments and `;` parameters.
fn settle(names: impl Iterator<Item = Vec<u8>>) -> Names {
    let mut settled = Names::new();
    for name in names {
        match name.split(|&byte| byte == b';').next().unwrap_or_default() {
            b"" | b"." => {}
            b".." => drop(settled.pop()),
            name => settled.push(name.to_ascii_lowercase()),
        }
    }
    settled
}

/// Goes back only to the latest `**`, so the cost is at most the product of the two lengths.
fn follows(pattern: &[Part], names: &[Vec<u8>]) -> bool {
    let (mut part, mut name, mut retry) = (0, 0, None);
    while name < names.len() {
        let fits = match pattern.get(part) {
            Some(Part::AnyDepth) => {
                part += 1;
                retry = Some((part, name));
                continue;
            }
            Some(Part::Name(own)) => own[..] == names[name][..],
            Some(Part::Glob(glob)) => glob.matches_text(&names[name]),
            None => false,
        };
        (part, name) = match &mut retry {
            _ if fits => (part + 1, name + 1),
            Some((after, taken)) => {
                *taken += 1;
                (*after, *taken)
            }
            None => return false,
        };
    }
    pattern[part..].iter().all(|rest| *rest == Part::AnyDepth)
}
