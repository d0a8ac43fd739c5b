//! What a `run` action is for, so that an approval can cover the programs that carry it out.

use vaultsudo_common::{Action, Bytes};

use super::reading::{Flag, Reading};
use super::readings;
use super::tools::file_name;

/// Whether `next`, if `approved` starts it, only carries `approved` out: a script's interpreter,
/// the program behind a wrapper, or a helper that the grammar lists.
pub fn carries_out(approved: &Action, next: &Action) -> bool {
    let (
        Action::Run { names: old_names, argv: old_argv, cwd: old_cwd, .. },
        Action::Run { names, argv, cwd, .. },
    ) = (approved, next)
    else {
        return false;
    };
    let (old, new) = (of(approved), of(next));
    if new.is_empty() {
        let known =
            |name: &Bytes| old_names.iter().any(|it| file_name(&it.0) == file_name(&name.0));
        return cwd == old_cwd && argv.get(1..) == old_argv.get(1..) && names.iter().any(known);
    }
    let follows = |old: &Reading, new| (cwd == old_cwd && same(old, new)) || helps(old, new);
    new.iter().any(|new| old.iter().any(|old| follows(old, new)))
}

pub(super) fn of(action: &Action) -> Vec<Reading> {
    match action {
        Action::Run { program, names, argv, .. } => {
            readings(names.iter().chain([&program.path]), argv)
        }
        _ => Vec::new(),
    }
}

fn same(a: &Reading, b: &Reading) -> bool {
    // Git starts an alias's command anew, and hands it `-c` in the environment.
    let settings = a.grammar().alias_flag.as_ref();
    let kept = |flag: &&Flag| Some(&flag.name) != settings || b.flags.contains(flag);
    (a.named.index, &a.verb, &a.operands) == (b.named.index, &b.verb, &b.operands)
        && a.flags.iter().filter(kept).eq(&b.flags)
}

fn helps(command: &Reading, helper: &Reading) -> bool {
    let words = || [helper.named.tool().name].into_iter().chain(helper.verb.iter().map(|it| &**it));
    command.table.is_some_and(|table| table.runs.iter().any(|it| it.split(' ').eq(words())))
}
