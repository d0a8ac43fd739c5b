//! Checks that the approvers whom a decision names have signed that request.

use serde::Deserialize;
use vaultsudo_common::Digest;
use vaultsudo_common::approver::{Evidence, Purpose};
use vaultsudo_common::demand::{Endorser, Factor, Signed};

use super::facts::Facts;
use crate::webauthn;

const MALFORMED: &str = "has a malformed endorsement";

/// Of an `endorsed` record whose action has this hash.
pub fn read(facts: &Facts, hash: Digest) -> Result<Signed, &'static str> {
    let signed = Signed::deserialize(&facts.event).map_err(|_| MALFORMED)?;
    let evidence = Evidence::deserialize(&facts.event["evidence"]).map_err(|_| MALFORMED)?;
    let is_as_claimed = match evidence {
        Evidence::Ciba { .. } => signed.by.factor == Factor::Ciba,
        Evidence::Webauthn { assertion, key, origin } => {
            let request = facts.text("/request").into();
            if assertion.terms.purpose != (Purpose::Approve { request, hash, reach: signed.reach })
            {
                return Err("has an assertion that was made for something else");
            }
            let asserted = webauthn::verify(&assertion, &key, &origin)
                .map_err(|_| "has an assertion that does not hold")?;
            signed.by.factor == Factor::Passkey
                || signed.by.factor == Factor::Hardware && asserted.device_bound
        }
    };
    is_as_claimed.then_some(signed).ok_or("claims another factor than its evidence shows")
}

/// Of a `decided` record. One that a grant answered rests on the signatures of the grant's request.
pub fn uphold(signed: &[Signed], facts: &Facts) -> Result<(), &'static str> {
    let named = facts.event.pointer("/decision/by/proof/endorsed");
    let Some(named) = named.filter(|_| facts.text("/grant").is_empty()) else { return Ok(()) };
    let named = Vec::<Endorser>::deserialize(named).map_err(|_| MALFORMED)?;
    let all_signed =
        |reach| named.iter().all(|by| signed.contains(&Signed { by: by.clone(), reach }));
    let holds = !named.is_empty() && signed.iter().any(|it| all_signed(it.reach));
    holds.then_some(()).ok_or("names an approver who has not signed")
}
