//! Puts stand-ins back where a reply has secrets. Nothing changes its length.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::{Bytes, Frame, SizeHint};
use hyper::header::HeaderValue;
use percent_encoding::utf8_percent_encode;
use vaultsudo_common::broker::{occurrences, overwrite};
use vaultsudo_policy::tokens;

use super::credentials::RESERVED;
use crate::http::body::Body;

/// One spelling of a secret, and what takes its place.
pub struct Form {
    real: Vec<u8>,
    stand_in: Vec<u8>,
    /// How many bytes spell the vendor's prefix, which the session knows.
    public: usize,
}

impl Form {
    /// Where the end of `text` could be the start of this. It goes by shape alone: the session sees
    /// what is held back, and would otherwise have its guesses confirmed a letter at a time.
    fn begun_in(&self, text: &[u8]) -> Option<usize> {
        let fits = |byte: &&u8| {
            byte.is_ascii_alphanumeric() || b"-_.:+/=%".contains(byte) || self.real.contains(byte)
        };
        let word = text.iter().rev().take(self.real.len() - 1).take_while(fits).count();
        let prefix = &self.real[..self.public];
        let mut starts = text.len() - word..text.len();
        starts.find(|&start| text[start..].iter().zip(prefix).all(|(one, other)| one == other))
    }
}

/// As the gateway may send it, in a header, a query or Basic authentication, and as JSON has it.
pub fn forms(real: &str, stand_in: &str) -> Arc<[Form]> {
    let spellings: [fn(&str) -> String; 7] = [
        |text| text.into(),
        |text| utf8_percent_encode(text, RESERVED).to_string(),
        in_json,
        |text| in_json(text).replace('/', "\\/"),
        |text| in_base64(text, 0),
        |text| in_base64(text, 1),
        |text| in_base64(text, 2),
    ];
    let (prefix, mut forms) = (tokens::prefix(real), Vec::new());
    for spell in spellings {
        let (real, mut stand_in) = (spell(real).into_bytes(), spell(stand_in).into_bytes());
        stand_in.resize(real.len(), b'x');
        if !forms.iter().any(|form: &Form| form.real == real) {
            forms.push(Form { real, stand_in, public: spell(prefix).len() });
        }
    }
    forms.into()
}

fn in_json(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"")
}

/// The digits that depend on `text` alone, when `offset` other bytes come before it.
fn in_base64(text: &str, offset: usize) -> String {
    let digits = BASE64_STANDARD.encode(" ".repeat(offset) + text);
    digits.get((8 * offset).div_ceil(6)..8 * (offset + text.len()) / 6).unwrap_or_default().into()
}

/// For one stream.
#[derive(Clone)]
pub struct Scrubber {
    secrets: Vec<Arc<[Form]>>,
    /// The end of what came so far, while that may be the start of a secret.
    held: Vec<u8>,
    rivals: Rivals,
}

/// Secrets of which any may be false. Each is looked for in the text as it came, so that none can
/// spoil the match of another.
#[derive(Clone, Default)]
struct Rivals {
    secrets: Vec<Arc<[Form]>>,
    /// What is held back, as it came and as it will be passed on.
    came: Vec<u8>,
    shown: Vec<u8>,
}

impl Rivals {
    fn next(&mut self, chunk: Vec<u8>, is_last: bool) -> Vec<u8> {
        if self.secrets.is_empty() {
            return chunk;
        }
        self.came.extend(&chunk);
        self.shown.extend(chunk);
        self.cover_held();
        let begun = each(&self.secrets).filter_map(|form| form.begun_in(&self.came));
        let ready = begun.min().filter(|_| !is_last).unwrap_or(self.came.len());
        self.came.drain(..ready);
        self.shown.drain(..ready).collect()
    }

    fn cover_held(&mut self) {
        for Form { real, stand_in, .. } in each(&self.secrets) {
            for at in occurrences(&self.came, real) {
                self.shown[at..at + real.len()].copy_from_slice(stand_in);
            }
        }
    }
}

fn each(secrets: &[Arc<[Form]>]) -> impl Iterator<Item = &Form> {
    secrets.iter().flat_map(|forms| forms.iter())
}

impl Scrubber {
    /// `secrets` are scrubbed one after the other, and then the [`Rivals`].
    pub fn new(secrets: Vec<Arc<[Form]>>, rivals: Vec<Arc<[Form]>>) -> Self {
        Self { secrets, held: Vec::new(), rivals: Rivals { secrets: rivals, ..Rivals::default() } }
    }

    pub fn whole(&self, text: &mut [u8]) {
        each(&self.secrets).for_each(|form| overwrite(text, &form.real, &form.stand_in));
        if !self.rivals.secrets.is_empty() {
            let mut rivals = Rivals { secrets: self.rivals.secrets.clone(), ..Rivals::default() };
            text.copy_from_slice(&rivals.next(text.to_vec(), true));
        }
    }

    /// What may be passed on now.
    pub fn next(&mut self, chunk: &[u8], is_last: bool) -> Vec<u8> {
        let mut text = std::mem::take(&mut self.held);
        text.extend_from_slice(chunk);
        let mut ready = text.len();
        // A later secret must not overwrite what may be the start of an earlier one.
        for forms in &self.secrets {
            let part = &mut text[..ready];
            forms.iter().for_each(|form| overwrite(part, &form.real, &form.stand_in));
            let begun = forms.iter().filter_map(|form| form.begun_in(part));
            ready = begun.min().filter(|_| !is_last).unwrap_or(ready);
        }
        self.held = text.split_off(ready);
        self.rivals.next(text, is_last)
    }

    pub fn headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            let mut text = value.as_bytes().to_vec();
            self.whole(&mut text);
            *value = HeaderValue::try_from(text).expect("a stand-in is printable");
        }
    }

    pub fn body(self, body: Body) -> Body {
        Scrubbed { body: Some(body), scrubber: self, trailers: None }.boxed_unsync()
    }
}

struct Scrubbed {
    /// None once its data has ended.
    body: Option<Body>,
    scrubber: Scrubber,
    trailers: Option<HeaderMap>,
}

impl hyper::body::Body for Scrubbed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { body, scrubber, trailers } = self.get_mut();
        while let Some(source) = body {
            let frame = ready!(Pin::new(&mut *source).poll_frame(context)).transpose()?;
            let (chunk, is_last) = match frame.map(Frame::into_data) {
                Some(Ok(chunk)) => (chunk, source.is_end_stream()),
                last => {
                    *trailers = last.and_then(|last| last.err()?.into_trailers().ok());
                    trailers.iter_mut().for_each(|trailers| scrubber.headers(trailers));
                    (Bytes::new(), true)
                }
            };
            if is_last {
                *body = None;
            }
            let text = scrubber.next(&chunk, is_last);
            if !text.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(text.into()))));
            }
        }
        Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().map_or(self.trailers.is_none(), |body| body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.body.as_ref().map_or(Some(0), |body| body.size_hint().exact());
        let held = (self.scrubber.held.len() + self.scrubber.rivals.came.len()) as u64;
        rest.map_or_else(SizeHint::new, |rest| SizeHint::with_exact(rest + held))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REAL: &str = "abab/abab+ab\"c";
    const STAND_IN: &str = "0123456789WXYZ";

    fn scrubber() -> Scrubber {
        Scrubber::new(vec![forms(REAL, STAND_IN)], Vec::new())
    }

    #[test]
    fn a_secret_is_found_wherever_two_cuts_fall() {
        let [text, expected] = [REAL, STAND_IN].map(|it| format!("ab{it}{it} abab/a"));
        for second in 0..=text.len() {
            for first in 0..=second {
                let (mut scrubber, text) = (scrubber(), text.as_bytes());
                let mut out = scrubber.next(&text[..first], false);
                out.extend(scrubber.next(&text[first..second], false));
                out.extend(scrubber.next(&text[second..], true));
                assert_eq!(out, expected.as_bytes());
            }
        }
    }

    #[test]
    fn no_rival_spoils_the_match_of_another_wherever_the_cut_falls() {
        let text = format!("padding/key={REAL}/padding/end");
        let [before, after] = [&text[..16], &text[22..]].map(|it| forms(it, &"x".repeat(it.len())));
        for cut in 0..=text.len() {
            let rivals = vec![before.clone(), forms(REAL, STAND_IN), after.clone()];
            let mut scrubber = Scrubber::new(Vec::new(), rivals);
            let mut out = scrubber.next(&text.as_bytes()[..cut], false);
            out.extend(scrubber.next(&text.as_bytes()[cut..], true));
            assert!(out.len() == text.len() && !out.contains(&b'b'), "{cut}: {out:?}");
        }
    }

    #[test]
    fn what_waits_does_not_tell_a_good_guess_from_a_bad_one() {
        assert_eq!(scrubber().next(b"data: abab\n\n", false), b"data: abab\n\n");
        assert_eq!(scrubber().next(b"data: abab", false), b"data: ");
        assert_eq!(scrubber().next(b"data: abzz", false), b"data: ");
        let [real, stand_in] = ["a", "b"].map(|it| format!("ghp_{}", it.repeat(36)));
        let marked = || Scrubber::new(vec![forms(&real, &stand_in)], Vec::new());
        assert_eq!(marked().next(b"some words", false), b"some words");
        assert_eq!(marked().next(b"ghp_aa", false), marked().next(b"ghp_az", false));
    }

    #[test]
    fn it_is_found_in_base64_after_a_name_of_any_length() {
        for name in ["a", "ab", "abc"] {
            let mut text = BASE64_STANDARD.encode(format!("{name}:{REAL}")).into_bytes();
            scrubber().whole(&mut text);
            let decoded = BASE64_STANDARD.decode(text).unwrap();
            assert!(String::from_utf8_lossy(&decoded).contains(&STAND_IN[1..13]));
        }
    }
}
