//! A request in short. [`crate::intent`] has it in full.

use vaultsudo_common::Bytes;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::request::{Request, chain};
use vaultsudo_common::text::{command_line, printable};

/// Who wants what, through which processes and under which rule.
pub fn question(request: &Request) -> String {
    let Request { summary, processes, rule, .. } = request;
    format!("{}\n  by    {}\n  rule  {rule}\n", printable(summary), chain(processes))
}

/// The commands that answer it, ready to paste into another terminal.
pub fn how_to_answer(request: &Request) -> String {
    let (id, root) = (printable(&request.id), private_root().unwrap_or_default());
    let seconds = request.expires_in_ms.div_ceil(1000);
    let wider = request.offer.as_deref().map_or(String::new(), |offer| {
        format!("  With --for 5m, --session or --always: {}\n", printable(offer))
    });
    format!(
        "  {root}vaultsudo approve {id}   or   {root}vaultsudo deny {id}          \
         expires in {seconds} s\n{wider}"
    )
}

fn private_root() -> Option<String> {
    let layout = Layout::from_env();
    let root = layout.run().parent().filter(|_| !layout.is_system())?;
    let root = Bytes::from(std::path::absolute(root).ok()?);
    Some(format!("VAULTSUDO_ROOT={} ", command_line(&[root])))
}
