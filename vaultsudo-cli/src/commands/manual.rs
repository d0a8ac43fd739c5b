//! `manual`: man pages and completions, made from the command lines themselves.

#[path = "../../../vaultsudo-daemon/src/arguments.rs"]
mod daemon;

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::{Shell, generate};
use clap_mangen::Man;

const SEE_ALSO: &str =
    ".SH SEE ALSO\n\\fBvaultsudo\\fR(1), \\fBvaultsudo\\-run\\fR(1), \\fBvaultsudod\\fR(8)\n";

/// Each program that people type, with its section of the manual.
pub fn command_lines() -> [(Command, u8); 3] {
    [
        (super::Order::command(), 1),
        (crate::run::Options::command(), 1),
        (daemon::Arguments::command(), 8),
    ]
}

pub fn write(share: &Path) -> Result<()> {
    for (command, section) in command_lines() {
        let name = command.get_name().to_owned();
        let mut command = command.disable_help_subcommand(true);
        for (shell, place) in [
            (Shell::Bash, format!("bash-completion/completions/{name}")),
            (Shell::Zsh, format!("zsh/site-functions/_{name}")),
            (Shell::Fish, format!("fish/vendor_completions.d/{name}.fish")),
        ] {
            let mut script = Vec::new();
            generate(shell, &mut command, &name, &mut script);
            save(&share.join(place), &script)?;
        }
        pages(&command, section, &share.join(format!("man/man{section}")))?;
    }
    Ok(())
}

fn pages(command: &Command, section: u8, folder: &Path) -> Result<()> {
    let source = concat!("VaultSudo ", env!("CARGO_PKG_VERSION"));
    // An empty date would be left out, and the fields after it would move up.
    let page = Man::new(command.clone()).section(section.to_string()).date(" ").source(source);
    let mut text = Vec::new();
    page.render(&mut text)?;
    text.write_all(SEE_ALSO.as_bytes())?;
    save(&folder.join(page.get_filename()), &text)?;
    let mut shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    shown.try_for_each(|command| pages(command, section, folder))
}

fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::create_dir_all(path.with_file_name(""))
        .and_then(|()| fs::write(path, bytes))
        .with_context(|| format!("cannot write {}", path.display()))
}
