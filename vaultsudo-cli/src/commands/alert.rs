//! `alert`: the receivers in `courier.toml`.

use anyhow::Result;
use clap::Subcommand;
use vaultsudo_common::client::Command;

use super::{Format, doctor};
use crate::daemon::Call;

#[derive(Subcommand)]
pub enum Order {
    /// Send a test to each receiver, or to one, and say how it answered
    Test {
        receiver: Option<String>,
        #[command(flatten)]
        format: Format,
    },
}

pub fn obey(Order::Test { receiver, format }: Order) -> Result<()> {
    doctor::print(&Call::new(&Command::AlertTest { receiver })?.checks()?, format)
}
