//! The installed service, under real systemd, polkit and D-Bus. Each test boots a container, so
//! each tells a longer story than the other black-box tests do.

mod approvers;
mod bus;
mod container;
mod courier;
mod editor;
mod elevation;
mod image;
mod packages;
mod polkit;
mod recipe;
mod sentinel;
mod terminal;
mod units;
