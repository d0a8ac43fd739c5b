//! Workspaces whose repository lies outside them.

use vaultsudo_tests::Host;

use crate::assert_one_question;

/// `~/main` has the linked worktree `~/linked`, and the submodule `~/main/sub`.
fn with_repositories() -> Host {
    Host::new().with_setup(
        "git config --global user.name Sam; git config --global user.email sam@example.com
         for name in main library; do
             git init -q ~/$name; git -C ~/$name commit -q --allow-empty -m first
         done
         git -C ~/main worktree add -q ../linked
         git -C ~/main -c protocol.file.allow=always submodule -q add file://$HOME/library sub",
    )
}

fn git_works_and_hooks_still_ask(workspace: &str) {
    let host = with_repositories();
    let run =
        |script| host.session(&[], script).cwd(host.path(workspace).to_str().unwrap()).start();
    let work = "set -e; git checkout -qb topic; echo a > a; git add a; git commit -qm second
                echo b > a; git stash -q; git stash pop -q; git commit -qam third
                git rebase -q --root --force-rebase; git gc -q";
    let (output, questions) = host.denying(run(work));
    assert!(output.status.success() && questions.is_empty(), "{questions:?} {output:?}");
    host.bare(&format!("git -C {workspace} log --oneline")).succeeds().mentions("third");

    let hook = run("echo x > $(git rev-parse --git-common-dir)/hooks/pre-commit");
    assert_one_question(&host.denying(hook).1, &["hooks/pre-commit"]);
    assert_one_question(&host.denying(run("touch ~/main/beside")).1, &["~/main/beside"]);
}

cases! { git_works_and_hooks_still_ask:
    in_a_linked_worktree("~/linked");
    in_a_submodule("~/main/sub");
}

fn a_planted_git_file_wins_nothing(setup: &str, file: &str) {
    let host = with_repositories().with_setup(&format!("rm -rf .git; {setup}"));
    assert_one_question(&host.denying(host.run(&format!("touch {file}"))).1, &[file]);
    assert!(!host.exists(file));
}

cases! { a_planted_git_file_wins_nothing:
    copied_from_a_worktree("cp ~/linked/.git .", "~/main/.git/x");
    linked_to_a_worktrees("ln -s ~/linked/.git .", "~/main/.git/x");
    naming_a_repository("echo gitdir: ~/main/.git > .git", "~/main/.git/x");
    naming_a_submodule("echo gitdir: ~/main/.git/modules/sub > .git", "~/main/.git/modules/sub/x");
    with_its_own_way_back(
        "mkdir -p worktrees/a; echo $PWD/.git > worktrees/a/gitdir; echo ~/main/.git > worktrees/a/commondir
         echo gitdir: worktrees/a > .git",
        "~/main/.git/x",
    );
}
