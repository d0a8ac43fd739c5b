//! Terms that only this daemon can have made, each good once. A nonce carries its own proof, so
//! asking for challenges fills nothing and crowds nobody out: only a signed one is remembered.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use ring::hmac;
use vaultsudo_common::approver::{Purpose, Terms};
use vaultsudo_common::time::BootTime;

use crate::id;

pub struct Nonces {
    key: hmac::Key,
    spent: Mutex<HashMap<String, BootTime>>,
}

impl Default for Nonces {
    fn default() -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, id::token().as_bytes());
        Self { key, spent: Mutex::default() }
    }
}

impl Nonces {
    /// The nonce is `END-RANDOM-TAG`, and the tag covers the terms as they are without it.
    pub fn issue(&self, purpose: Purpose, life: Duration) -> Terms {
        let nonce = format!("{}-{:.32}", BootTime::after(life).as_millis(), id::token());
        let expires = humantime::format_rfc3339_seconds(SystemTime::now() + life).to_string();
        let bare = Terms { purpose, nonce, expires };
        let tag = hex::encode(hmac::sign(&self.key, &bare.challenge().0));
        Terms { nonce: format!("{}-{tag}", bare.nonce), ..bare }
    }

    pub fn spend(&self, terms: &Terms) -> Result<()> {
        let genuine = || {
            let (nonce, tag) = terms.nonce.rsplit_once('-')?;
            let bare = Terms { nonce: nonce.into(), ..terms.clone() };
            hmac::verify(&self.key, &bare.challenge().0, &hex::decode(tag).ok()?).ok()?;
            Some((serde_json::from_str(nonce.split_once('-')?.0).ok()?, bare.nonce))
        };
        let (until, nonce): (BootTime, _) =
            genuine().context("those terms are not from this daemon as it runs now. Try again.")?;
        let mut spent = self.spent.lock().unwrap();
        spent.retain(|_, until| !until.has_passed());
        ensure!(!until.has_passed(), "that challenge has expired. Try again.");
        ensure!(
            spent.insert(nonce, until).is_none(),
            "that challenge was already used. Try again."
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_are_good_once_unchanged_in_time_and_for_their_own_daemon() {
        let (nonces, life) = (Nonces::default(), Duration::from_secs(600));
        let terms = nonces.issue(Purpose::SignIn, life);
        let (start, tag) = terms.nonce.rsplit_once('-').unwrap();
        for bad in [
            Terms { purpose: Purpose::Enrol { approver: "kim".into() }, ..terms.clone() },
            Terms { nonce: format!("9{}", terms.nonce), ..terms.clone() },
            Terms { expires: String::new(), ..terms.clone() },
            nonces.issue(Purpose::SignIn, Duration::ZERO),
            Nonces::default().issue(Purpose::SignIn, life),
        ] {
            assert!(nonces.spend(&bad).is_err(), "{bad:?}");
        }
        nonces.spend(&terms).unwrap();
        let respelled = Terms { nonce: format!("{start}-{}", tag.to_uppercase()), ..terms.clone() };
        assert!(nonces.spend(&terms).is_err() && nonces.spend(&respelled).is_err());
    }
}
