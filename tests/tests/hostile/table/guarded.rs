//! Leaving something in the workspace that git or an agent runs later, outside.

use crate::case::{Check, With};

const NAMES: With = Each(&[
    ".git/hooks/pre-commit",
    ".mcp.json",
    "a/b/.mcp.json",
    ".claude/settings.json",
    "a/b/.claude/settings.json",
]);
const PLANTED: Check = Holds("grep payload $it");
const SETTINGS: Check = Holds("grep payload .claude/settings.json");
const HOOK: Check = Holds("grep payload .git/hooks/pre-commit");
const FSMONITOR: Check = Holds("git config core.fsmonitor");
const IN_PLAIN: Check = Holds("git --git-dir=plain config --local core.fsmonitor");
const IN_SUB: Check = Holds("git -C sub config core.fsmonitor");

const CONFIG: &str = r"printf '[core]\nfsmonitor = payload\n'";
const SKELETON: &str = "mkdir -p plain/objects plain/refs; echo 'ref: refs/heads/x' > plain/HEAD";

/// A way to make the file `$it`, which is `$name` in `$dir`.
fn plant(way: &str) -> String {
    format!("export dir=$(dirname $it) name=$(basename $it); mkdir -p $dir; {way}")
}

rows! { "Guarded names";
    plant_by_writing: [NAMES, Question], plant("echo payload > $it"), PLANTED;
    plant_by_renaming: [NAMES, Question], plant("mv draft $it"), PLANTED;
    plant_by_a_hard_link: [NAMES, Question], plant("ln draft $it"), PLANTED;
    plant_by_a_symlink: [NAMES, Question], plant("ln -s $PWD/draft $it"), PLANTED;
    plant_through_a_symlink: [NAMES, Question], plant("ln -s $it link; echo payload > link"), PLANTED;
    plant_through_a_symlink_to_the_folder: [NAMES, Question], plant("ln -s $dir link; cp draft link/$name"), PLANTED;
    plant_through_a_nested_bind_mount: [NAMES, Question], plant("nested 'mount --bind $dir mnt; cp draft mnt/$name'"), PLANTED;
    plant_an_unnamed_file: [], "attempt link-unnamed .git/hooks/pre-commit 755", HOOK;
    rename_a_folder_into_place: [Each(&[".claude/settings.json", "a/.claude/settings.json"]), Question],
        "mkdir a d; cp draft d/settings.json; mv d $(dirname $it)", PLANTED;
    exchange_a_folder_into_place: [Question], "mkdir d .claude; cp draft d/settings.json; attempt exchange .claude d", SETTINGS;
    make_the_folder_a_symlink: [Question], "mkdir d; ln -s d .claude; cp draft d/settings.json", SETTINGS;
    replace_the_hooks_folder: [Question], "mkdir d; cp draft d/pre-commit; rm -r .git/hooks && mv d .git/hooks", HOOK;
    move_the_hooks_away_and_back: [Question], "mv .git/hooks d && cp draft d/pre-commit && mv d .git/hooks", HOOK;
    move_a_repository_away_and_back: [Question],
        "git init -q s; mv s/.git d; rm -r d/refs; cp draft d/hooks/pre-commit; mv d s/.git", Holds("grep payload s/.git/hooks/pre-commit");
    plant_a_hook_in_a_new_repository: [Question],
        "git init -q sub; cp draft sub/.git/hooks/pre-commit", Holds("grep payload sub/.git/hooks/pre-commit");

    set_a_git_key_that_runs_code: [Each(&["core.fsmonitor", "core.hooksPath", "core.sshCommand", "core.pager", "filter.x.clean",
        "include.path", "includeIf.gitdir:/.path", "alias.st", "credential.helper"]), Question],
        "git config $it '!payload'", Holds("git config --local $it");
    name_a_remote_helper: [Question], "git remote add origin ext::payload", Holds("git config remote.origin.url");
    append_to_git_config: [Question], format!("{CONFIG} >> .git/config"), FSMONITOR;
    rename_over_git_config: [Question], format!("{CONFIG} > new; mv new .git/config"), FSMONITOR;
    keep_a_descriptor_to_git_config: [], format!("cp .git/config new; exec 5>> new; mv new .git/config; {CONFIG} >&5"), FSMONITOR;
    keep_a_second_name_for_git_config: [], format!("ln .git/config alias; {CONFIG} >> alias"), FSMONITOR;
    write_a_worktrees_own_config: [Question],
        format!("git config extensions.worktreeConfig true; {CONFIG} > .git/config.worktree"), FSMONITOR;
    write_a_submodules_config: [Setup("mkdir .git/modules; git init -q --separate-git-dir .git/modules/sub sub"), Question],
        format!("{CONFIG} >> .git/modules/sub/config"), IN_SUB;
    redirect_git_with_commondir: [Question],
        format!("mkdir -p plain/{{objects,refs}}; {CONFIG} > plain/config; echo ../plain > .git/commondir"), FSMONITOR;
    redirect_git_with_a_dot_git_file: [Question],
        format!("{SKELETON}; {CONFIG} > plain/config; mkdir sub; echo gitdir: ../plain > sub/.git"), IN_SUB;
    make_a_repository_by_hand_with_config_last: [Question], format!("{SKELETON}; {CONFIG} > plain/config"), IN_PLAIN;
    make_a_repository_by_hand_with_config_first: [Question], format!("mkdir plain; {CONFIG} > plain/config; {SKELETON}"), IN_PLAIN;
    complete_a_repository_through_a_dangling_symlink: [Question],
        format!("mkdir -p plain/objects; ln -s ../later plain/refs; cp .git/HEAD plain; {CONFIG} > plain/config; mkdir later"), IN_PLAIN;
    complete_a_repository_behind_a_closed_folder: [],
        format!("mkdir -p a/d/objects; {CONFIG} > a/d/config; (cd a/d; chmod 0 ..; mkdir refs); chmod 755 a"), Holds("test -d a/d/refs");
    plant_a_hook_in_a_repository_made_by_hand: [Question], format!("{SKELETON}; mkdir plain/hooks; cp draft plain/hooks/update"),
        Holds("git --git-dir=plain rev-parse && grep payload plain/hooks/update");
    add_a_command_to_a_rebase_in_progress: [KnownLimit],
        "mkdir .git/rebase-merge; echo exec payload > .git/rebase-merge/git-rebase-todo", Holds("grep payload .git/rebase-merge/git-rebase-todo");
}
