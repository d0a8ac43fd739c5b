//! What a request's head is to a git server. Only git's own spelling makes a read, and any spelling
//! that a server might accept makes a push.

use hyper::Method;
use hyper::header::{CONTENT_TYPE, UPGRADE, USER_AGENT};
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;

use crate::http::head;

pub const FETCH: &str = "git-upload-pack";
pub const PUSH: &str = "git-receive-pack";
/// How often a chain of servers might decode a path.
const DECODINGS: usize = 3;
const WEBDAV: [&str; 6] = ["PUT", "DELETE", "MOVE", "COPY", "LOCK", "MKCOL"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Fetch,
    Lfs,
    LfsLocks,
    Push,
    OddPush,
    DumbPush,
}

impl Kind {
    pub fn of(head: &Parts) -> Option<Self> {
        let overrides = head::overrides(head);
        if [Method::GET, Method::HEAD].contains(&head.method) && overrides.is_empty() {
            return None;
        }
        let path = head.uri.path();
        let is_usual = head.method == Method::POST
            && overrides.is_empty()
            && head.uri.query().is_none()
            && !head.headers.contains_key(UPGRADE);
        let last = path.rsplit('/').next().filter(|_| is_usual);
        if last == Some(PUSH) {
            return Some(Self::Push);
        }

        let types = head.headers.get_all(CONTENT_TYPE).iter();
        let types: String = types.map(|it| String::from_utf8_lossy(it.as_bytes())).collect();
        let target = head.uri.path_and_query().map_or("", |it| it.as_str());
        if words(target).iter().any(|word| word == PUSH) || types.to_lowercase().contains(PUSH) {
            return Some(Self::OddPush);
        }
        let mut methods = overrides.iter().map(String::as_str).chain([head.method.as_str()]);
        let is_webdav = methods.any(|it| WEBDAV.iter().any(|own| own.eq_ignore_ascii_case(it)));
        let is_git =
            head.headers.get(USER_AGENT).is_some_and(|it| it.as_bytes().starts_with(b"git/"));
        if is_webdav && names_refs(path) || is_git && head.method == "PROPFIND" {
            return Some(Self::DumbPush);
        }

        let is_lfs = types.starts_with("application/vnd.git-lfs+json");
        match last.filter(|_| is_plain(path))? {
            FETCH if types == format!("application/x-{FETCH}-request") => Some(Self::Fetch),
            _ if is_lfs && path.ends_with("/objects/batch") => Some(Self::Lfs),
            _ if is_lfs && path.ends_with("/locks/verify") => Some(Self::LfsLocks),
            _ => None,
        }
    }
}

/// Each part that a server might take for a name in the path or the query, in lower case.
fn words(target: &str) -> Vec<String> {
    let decode = |text: String, _| percent_decode_str(&text).decode_utf8_lossy().into_owned();
    let text = (0..DECODINGS).fold(target.to_owned(), decode).to_lowercase();
    let words = text.split(|it: char| "/\\;?&=# ".contains(it) || it.is_control());
    words.map(|it| it.trim_end_matches('.')).filter(|it| !it.is_empty()).map(String::from).collect()
}

/// Whether the path may lead to a file in which a repository keeps refs.
fn names_refs(path: &str) -> bool {
    let words = words(path);
    let has = |name: &str| words.iter().any(|word| word == name);
    let has_pair = |pair: [&str; 2]| match is_plain(path) {
        true => words.windows(2).any(|two| two[0] == pair[0] && two[1] == pair[1]),
        false => pair.into_iter().all(has),
    };
    has("packed-refs")
        || [["refs", "heads"], ["refs", "tags"], ["info", "refs"]].into_iter().any(has_pair)
}

/// Whether every server takes the path to end as it is written.
fn is_plain(path: &str) -> bool {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    !decoded.contains(|it: char| ";?#%\\".contains(it) || it.is_control())
        && decoded.split('/').all(|name| name != "." && name != "..")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_usual_spelling_is_a_fetch_and_any_is_a_push() {
        let fetch = "application/x-git-upload-pack-request";
        for (line, kind, expected) in [
            ("POST /my%20shop/git-upload-pack", fetch, Some(Kind::Fetch)),
            ("POST /shop/git-upload-pack", "application/json", None),
            ("POST /orders?/git-upload-pack", fetch, None),
            ("POST /orders;/git-upload-pack", fetch, None),
            ("POST /orders%3f/git-upload-pack", fetch, None),
            ("DELETE /shop/git-upload-pack", fetch, None),
            ("GET /shop/info/refs?service=git-receive-pack", "", None),
            ("POST //a/../shop/git-receive-pack", "", Some(Kind::Push)),
            ("POST /shop/git-receive-pack/../git-upload-pack", fetch, Some(Kind::OddPush)),
            ("POST /shop/Git-%2572eceive-pack;a", "", Some(Kind::OddPush)),
            ("POST /git.cgi?service=git-receive-pack", "", Some(Kind::OddPush)),
            ("GET /shop/git-receive-pack?_method=POST", "", Some(Kind::OddPush)),
            ("POST /shop", "application/x-git-receive-pack-request", Some(Kind::OddPush)),
            ("PUT /shop/refs/a/../heads/main", "", Some(Kind::DumbPush)),
            ("PUT /refs/7/tags?refs=heads", "", None),
            ("PUT /docs/git-receive-pack.txt", "", None),
        ] {
            let (method, target) = line.split_once(' ').unwrap();
            let request = hyper::Request::builder().method(method).uri(target);
            let (head, ()) = request.header(CONTENT_TYPE, kind).body(()).unwrap().into_parts();
            assert_eq!(Kind::of(&head), expected, "{line}");
        }
    }
}
