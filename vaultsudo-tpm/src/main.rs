//! Carries out one [`Order`] from standard input. [`vaultsudo_base::tpm`] is the other end.

#![forbid(unsafe_code)]

mod chip;
mod counter;
mod quote;
mod seal;

use std::io::stdin;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde_json::{Value, to_value};
use tss_esapi::constants::Tss2ResponseCodeKind as Code;
use vaultsudo_base::tpm::{Order, Tpm};
use vaultsudo_base::{random, secret, wire};

use crate::chip::Chip;

/// With no resource manager, programs that share a TPM compete for its few slots.
const TRIES: u32 = 12;
const PAUSE: Duration = Duration::from_millis(20);

fn main() -> Result<()> {
    // An increment must not come after the next daemon has read the counter.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // Before a secret is read. Orders without one may come from a caller that cannot lock memory.
    let hidden = secret::keep_off_disk();
    let (tpm, order): (Tpm, Order) =
        wire::receive(stdin()).context("only VaultSudo's own programs run this one")?;
    let answer = match (hidden, &order) {
        (Err(error), Order::Seal { .. } | Order::Unseal { .. }) => Err(error.into()),
        _ => persist(&tpm, &order),
    };
    Ok(wire::send(stdin(), &answer.map_err(|error| describe(&error)), &[])?)
}

fn persist(tpm: &Tpm, order: &Order) -> Result<Value> {
    let is_busy = |error: &anyhow::Error| {
        let code = error.downcast_ref().and_then(chip::code);
        matches!(code, Some(Code::ObjectMemory | Code::SessionMemory | Code::NvRate))
    };
    for attempt in 1..TRIES {
        match obey(tpm, order) {
            // Unevenly, so that two that collided do not collide again.
            Err(error) if is_busy(&error) => {
                std::thread::sleep(PAUSE * (attempt + u32::from(random::bytes::<1>()[0] % 8)));
            }
            answer => return answer,
        }
    }
    obey(tpm, order)
}

fn obey(tpm: &Tpm, order: &Order) -> Result<Value> {
    let chip = |identity| Chip::open(&tpm.tcti, identity);
    Ok(match order {
        Order::Identify => to_value(chip(None)?.identity),
        Order::Seal { purpose, pcrs, secret } => {
            to_value(chip(None)?.seal(purpose, pcrs, &secret.0)?)
        }
        Order::Unseal { purpose, sealed } => {
            to_value(chip(Some(sealed.tpm))?.unseal(purpose, sealed)?)
        }
        Order::Read(it) => to_value(chip(Some(it.tpm))?.read(it.index)?),
        Order::Create(it) => to_value(chip(Some(it.tpm))?.create(it.index)?),
        Order::Advance(it, value) => to_value(chip(Some(it.tpm))?.advance(it.index, *value)?),
        Order::Delete(it) => to_value(chip(Some(it.tpm))?.delete(it.index)?),
        Order::QuoteKey(tpm) => to_value(chip(Some(*tpm))?.quote_key()?),
        Order::Quote { tpm, data } => to_value(chip(Some(*tpm))?.quote(data)?),
    }?)
}

/// tss-esapi repeats each error as its own cause.
fn describe(error: &anyhow::Error) -> String {
    error.chain().take(2).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
