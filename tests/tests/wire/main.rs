//! What the gateway judges on the wire, with real clients and servers.

#[macro_use]
extern crate vaultsudo_tests;

mod broker;
mod clients;
mod database;
mod git;
mod http;
mod mysql;
mod postgres;
mod site;
