//! `policy edit`, `replay` and `draft`: three ways to a new text, and one review of it.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};

use anyhow::{Context, Result, bail, ensure};
use rustix::termios::{QueueSelector, tcflush};
use vaultsudo_audit::Record;
use vaultsudo_common::Bytes;
use vaultsudo_common::client::{Command, Search, Searched};
use vaultsudo_common::disk::{Disk, Local};
use vaultsudo_common::saving::Saving;
use vaultsudo_editor::{Daemon, Desk, Document, handover, review, save};
use vaultsudo_policy::MAX_BYTES;
use vaultsudo_policy::shelf::{PROJECT_FILE, is_policy_name};

use super::{Here, report};
use crate::commands::output::{json, print};
use crate::commands::{Format, web};
use crate::daemon::{Call, search};

const TARGET: &str = "user, project or admin, or a file such as user/work.toml";

#[derive(clap::Args)]
pub struct Edit {
    #[arg(help = format!("{TARGET} [default: user, or admin for root]"))]
    target: Option<String>,
    /// Review the change that the web page has handed over under this code
    #[arg(long, value_name = "CODE", conflicts_with = "target")]
    proposed: Option<String>,
    #[command(flatten)]
    here: Here,
}

#[derive(clap::Args)]
pub struct Replay {
    /// The new text
    file: PathBuf,
    #[arg(long = "as", help = format!("What it would replace: {TARGET} [default: your file of its name]"))]
    target: Option<String>,
    #[command(flatten)]
    here: Here,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Draft {
    /// What the rule should do, in plain words
    #[arg(required = true)]
    sentence: Vec<String>,
    #[arg(long = "to", help = format!("Where it would go: {TARGET} [default: as for edit]"))]
    target: Option<String>,
    #[command(flatten)]
    here: Here,
    #[command(flatten)]
    format: Format,
}

pub fn edit(options: &Edit) -> Result<()> {
    if let Some(code) = &options.proposed {
        let desk = desk()?;
        let (document, text) = handover::take(&desk, code)?;
        document.writable()?;
        return decide(&document, text).inspect(|()| handover::clear(&desk));
    }
    let document = open(options.target.as_deref(), &options.here)?;
    document.writable()?;
    let text = revise(&document, document.bytes.as_deref().unwrap_or_default(), None)?;
    decide(&document, text)
}

pub fn replay(options: &Replay) -> Result<()> {
    let Replay { file, target, here, format } = options;
    let text = Local.read(file, MAX_BYTES + 1);
    let text = text.with_context(|| format!("cannot read {}", Bytes::from(file.as_path())))?;
    let name = file.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let by_name = match name {
        PROJECT_FILE => "project".into(),
        _ if is_policy_name(&name.into()) => format!("{}/{name}", own_layer()),
        _ => own_layer().into(),
    };
    show(&open(Some(target.as_ref().unwrap_or(&by_name)), here)?, &text, *format)
}

pub fn draft(options: &Draft) -> Result<()> {
    let document = open(options.target.as_deref(), &options.here)?;
    let rules = ask_model(&options.sentence.join(" "))?;
    let old = document.text();
    let text = document.dress(format!("{}\n\n{rules}", old.trim_end()).trim_start_matches('\n'));
    // Only a person who has the review before them may apply a draft.
    let is_watched = io::stdin().is_terminal() && io::stdout().is_terminal();
    if is_watched && !options.format.json && document.writable().is_ok() {
        return decide(&document, text);
    }
    show(&document, &text, options.format)?;
    Ok(writeln!(io::stderr(), "Nothing was saved. A draft is saved only from a terminal.")?)
}

fn own_layer() -> &'static str {
    if rustix::process::geteuid().is_root() { "admin" } else { "user" }
}

fn desk() -> Result<Desk> {
    // This is for the message and the record. No session can write a policy file in any case.
    Call::new(&Command::SavePolicy(None))?.done()?;
    Desk::here()
}

fn open(target: Option<&str>, here: &Here) -> Result<Document> {
    let desk = desk()?;
    match target.unwrap_or(own_layer()) {
        "project" => {
            let workspace =
                here.folders()?.1.context("run this in a project, or pass --workspace")?;
            desk.open(&format!("project{}", workspace.to_str().context("its path is not UTF-8")?))
        }
        id => desk.open(id),
    }
}

fn show(document: &Document, text: &[u8], format: Format) -> Result<()> {
    let review = review(document, text, &Socket);
    print(&if format.json { json(&review)? + "\n" } else { report::text(document, &review) })?;
    ensure!(review.error.is_none(), "the policy has an error");
    ensure!(review.unreplayed.is_none(), "nothing was replayed");
    Ok(())
}

/// Shows the review, and goes round until the text is saved or given up.
fn decide(document: &Document, mut text: Vec<u8>) -> Result<()> {
    loop {
        let review = review(document, &text, &Socket);
        print(&report::text(document, &review))?;
        let question = match (&review.error, review.seal) {
            (None, None) => return Ok(()),
            (Some(_), _) => "[e]dit again, or [q]uit and lose the change?",
            (None, Some(_)) => "[s]ave, [e]dit, or [q]uit and lose the change?",
        };
        // A key that was pressed before the review was there is no answer to it.
        let _ = tcflush(io::stdin(), QueueSelector::IFlush);
        text = loop {
            write!(io::stderr(), "\n{question} ")?;
            let mut answer = String::new();
            let has_ended = io::stdin().read_line(&mut answer)? == 0;
            match (answer.trim().to_lowercase().as_str(), review.seal) {
                _ if has_ended => return Err(keep(document, &text, "the input ended".into())),
                ("q" | "quit", _) => bail!("nothing was saved"),
                ("e" | "edit", _) => {
                    break revise(document, &text, review.error.and_then(|it| it.line))?;
                }
                ("s" | "save", Some(seal)) => {
                    let saved = save(document, &text, seal, false, &Socket);
                    saved.map_err(|error| keep(document, &text, format!("{error:#}")))?;
                    return print(&format!("Saved {}.\n", document.shown()));
                }
                _ => {}
            }
        };
    }
}

/// A copy that no session can change, and that is not read as policy since its name has a dot first.
fn copy(document: &Document, text: &[u8]) -> Result<tempfile::TempPath> {
    let folder = document.make_folder().context("cannot make the policy's folder")?;
    let file = tempfile::Builder::new().prefix(".edit-").suffix(".toml").tempfile_in(folder);
    let mut file = file.context("cannot make a copy to edit")?;
    file.write_all(text)?;
    Ok(file.into_temp_path())
}

/// The error of a save that failed, which must not cost the person their work.
fn keep(document: &Document, text: &[u8], cause: String) -> anyhow::Error {
    let kept = copy(document, text).ok().and_then(|path| path.keep().ok());
    let kept = kept.map(|path| format!("\nYour text is in {}.", Bytes::from(path)));
    anyhow::Error::msg(cause + &kept.unwrap_or_default())
}

fn revise(document: &Document, text: &[u8], line: Option<usize>) -> Result<Vec<u8>> {
    let named = ["VISUAL", "EDITOR"].into_iter().filter_map(|name| env::var(name).ok());
    let editor = named.into_iter().find(|it| !it.trim().is_empty()).unwrap_or("vi".into());
    let program = Path::new(editor.split_whitespace().next().unwrap_or_default()).file_name();
    let takes_line =
        ["vi", "vim", "nvim", "nano", "emacs"].iter().any(|it| program == Some(it.as_ref()));
    let path = copy(document, text)?;
    // Not in the workspace, where an editor may find settings that the agent wrote.
    let status = process::Command::new("/bin/sh")
        .args(["-c", &format!("{editor} \"$@\""), "sh"])
        .args(line.filter(|_| takes_line).map(|line| format!("+{line}")))
        .arg(&path)
        .current_dir("/")
        .status()
        .context("cannot start the editor")?;
    ensure!(status.success(), "nothing was saved: the editor `{editor}` ended with {status}");
    Local.read(&path, MAX_BYTES + 1).context("cannot read what the editor wrote")
}

fn ask_model(sentence: &str) -> Result<String> {
    let mut command = web::program()?;
    command.arg("draft").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().context("cannot start vaultsudo-web, which asks the model")?;
    // Not as an argument, which other users can read. If it has gone, it has said why.
    let _ = child.stdin.take().expect("it is piped").write_all(sentence.as_bytes());
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "nothing was drafted");
    Ok(String::from_utf8(output.stdout)?)
}

struct Socket;

impl Daemon for Socket {
    fn search(&self, query: Search) -> Result<(Vec<Record>, Searched)> {
        search(query)
    }

    fn admit(&self, saving: Saving) -> Result<()> {
        Call::new(&Command::SavePolicy(Some(saving))).context("nothing was saved")?.done()
    }
}
