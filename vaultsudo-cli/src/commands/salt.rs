//! `salt`: lets root prove to an auditor what a redacted text was.

use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::warden::QUESTION_BYTES;
use vaultsudo_redact::{Key, Redactor};

use super::output::print;

/// The text comes on standard input, since a command line is there for anyone to read.
pub fn run(session: &str) -> Result<()> {
    let layout = Layout::from_env();
    let key = Key::read(&layout).with_context(|| {
        let path = Key::path(&layout);
        format!(
            "cannot read {}. Run this as root, on the machine that made the record",
            path.display()
        )
    })?;
    let mut input = Vec::new();
    io::stdin().take(QUESTION_BYTES as u64 + 1).read_to_end(&mut input)?;
    ensure!(input.len() <= QUESTION_BYTES, "no redacted text is over {QUESTION_BYTES} bytes");
    let text = input.strip_suffix(b"\r\n").or(input.strip_suffix(b"\n")).unwrap_or(&input);
    let redactor = Redactor::new(&key, session);
    let (salt, commitment) = (redactor.salt(text), redactor.commitment(text));
    print(&format!("salt        {salt}\ncommitment  {commitment}\n"))
}
