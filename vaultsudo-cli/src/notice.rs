//! A request in short. [`crate::intent`] has it in full.

use std::env;

use vaultsudo_common::Bytes;
use vaultsudo_common::ciba::Stage;
use vaultsudo_common::demand::listed;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::request::{Request, chain};
use vaultsudo_common::sentinel::Restraint;
use vaultsudo_common::text::{command_line, printable};

/// Who wants what, through which processes and under which rule.
pub fn question(request: &Request) -> String {
    let Request { summary, processes, rule, .. } = request;
    format!("{}\n  by    {}\n  rule  {rule}\n", printable(summary), chain(processes))
}

/// The commands that answer it, ready to paste into another terminal.
pub fn how_to_answer(request: &Request) -> String {
    let (id, vaultsudo) = (printable(&request.id), elsewhere());
    let seconds = request.expires_in_ms.div_ceil(1000);
    if !request.demands.is_empty() {
        let signed =
            if request.signed.is_empty() { "nobody".into() } else { listed(&request.signed) };
        return format!(
            "  needs {}\n  They sign on the page of `vaultsudo web`. So far: {signed}.\n  \
             {vaultsudo} deny {id}          expires in {seconds} s\n",
            listed(&request.demands)
        );
    }
    let wider = request.offer.as_deref().map_or(String::new(), |offer| {
        format!("  With --for 5m, --session or --always: {}\n", printable(offer))
    });
    format!(
        "  {vaultsudo} approve {id}   or   {vaultsudo} deny {id}          \
         expires in {seconds} s\n{wider}"
    )
}

/// A line for each approver whose device has been asked.
pub fn pushes(request: &Request) -> impl Iterator<Item = String> {
    let sent = request.pushes.iter().filter(|it| !matches!(it.stage, Stage::Waiting { .. }));
    sent.map(|push| format!("vaultsudo: request {}: {push}\n", printable(&request.id)))
}

/// What the sentinel has done to a session, and what to type. It gives no score, since the agent may
/// come to read it.
pub fn restrained(session: &str, old: Restraint, new: Restraint) -> String {
    let (id, vaultsudo) = (printable(session), elsewhere());
    let see = format!("  {vaultsudo} trajectory {id}   says why\n");
    match new {
        Restraint { frozen: true, .. } => format!(
            "vaultsudo: session {id} is frozen, and its grants are revoked: it kept trying what is \
             never allowed.\n{see}  {vaultsudo} resume {id}   or   {vaultsudo} kill {id}\n  \
             Here, Ctrl-C ends it and Ctrl-Z gives you your shell.\n"
        ),
        Restraint { restricted: true, .. } => {
            format!("vaultsudo: session {id} may only read and talk for now.\n{see}")
        }
        Restraint { suspended: true, .. } => {
            format!("vaultsudo: the grants of session {id} are suspended for now.\n{see}")
        }
        _ if old.frozen => format!("vaultsudo: session {id} was resumed.\n"),
        _ => format!("vaultsudo: session {id} has its rights back.\n"),
    }
}

/// What to type for `vaultsudo` in another terminal.
fn elsewhere() -> String {
    let program = off_path().unwrap_or("vaultsudo".into());
    private_root().unwrap_or_default() + &program
}

/// The same in this terminal. What started us by our path may have chosen the daemon too.
pub fn here() -> String {
    if off_path().is_some() { elsewhere() } else { "vaultsudo".into() }
}

/// The `vaultsudo` beside this program, if `PATH` leads to another or to none.
fn off_path() -> Option<String> {
    let ours = env::current_exe().ok()?.with_file_name("vaultsudo").canonicalize().ok()?;
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).find_map(|it| it.join("vaultsudo").canonicalize().ok());
    (found.as_ref() != Some(&ours)).then(|| command_line(&[Bytes::from(ours)]))
}

fn private_root() -> Option<String> {
    let layout = Layout::from_env();
    let root = layout.run().parent().filter(|_| !layout.is_system())?;
    let root = Bytes::from(std::path::absolute(root).ok()?);
    Some(format!("VAULTSUDO_ROOT={} ", command_line(&[root])))
}
