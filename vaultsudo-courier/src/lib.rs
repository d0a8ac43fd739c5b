//! The HTTP client that VaultSudo's unprivileged programs share.

pub mod http;
