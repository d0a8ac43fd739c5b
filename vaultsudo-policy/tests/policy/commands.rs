use super::*;

const FREE: &str = "Allow any-program";

#[test]
fn each_word_must_match_some_argument() {
    let policy = policy(&[
        r#"name = "no", verdict = "never", run = ["git push --force*", "tar --file=* tar"]"#,
        r#"name = "ask", verdict = "ask", run = ["git push"]"#,
    ]);
    let git = |line| run("/usr/bin/git", line);
    expect(
        &policy,
        &[
            (git("git push --force"), "Never no"),
            (git("git -C x --force-with-lease=refs/heads/main push"), "Never no"),
            (git("git push"), "Ask ask"),
            (git("git pull --force"), FREE),
            (git("git PUSH"), FREE),
            (run("/bin/tar", "tar --file=/a/b tar"), "Never no"),
            (run("/bin/tar", "tar --file=/a/b"), FREE),
        ],
    );
    assert!(policy.judge(&git("git log")).is_default());
}

#[test]
fn a_program_is_matched_by_any_of_its_names() {
    let policy = policy(&[r#"name = "no", verdict = "never", run = [
        "mkfs.*", "/usr/bin/foo", "~/tools/**", "/opt/*/bar",
    ]"#]);
    expect(
        &policy,
        &[
            (run("/sbin/mke2fs", "mkfs.ext4"), "Never no"),
            (run("/sbin/mke2fs", "/sbin/mkfs.ext4"), "Never no"),
            (run("/sbin/mkfs.xfs", "alias"), "Never no"),
            (run("/mkfs.d/x", "x"), FREE),
            (run("/usr/bin/foo", "x"), "Never no"),
            (run("/usr/lib/real", "/usr/bin/foo"), "Never no"),
            (run("/usr/local/bin/foo", "foo"), FREE),
            (run("~/tools/a/b", "b"), "Never no"),
            (run("/opt/a/bar", "bar"), "Never no"),
        ],
    );
}

#[test]
fn a_programs_folder_is_resolved_and_its_name_is_not() {
    let policy = linked(
        &[r#"name = "no", verdict = "never", run = ["/sbin/reboot"]"#],
        &[("/sbin", "/usr/sbin"), ("/sbin/reboot", "/usr/bin/systemctl")],
    );
    expect(
        &policy,
        &[
            (run("/usr/bin/systemctl", "/usr/sbin/reboot"), "Never no"),
            (run("/usr/bin/systemctl", "systemctl"), FREE),
        ],
    );
}

#[test]
fn only_programs_that_could_be_stopped_are_watched() {
    let policy = policy(&[
        r#"name = "ask", verdict = "ask", run = ["mkfs.*", "/usr/bin/foo x"]"#,
        r#"name = "ok", verdict = "allow", run = ["ls"]"#,
    ]);
    for name in ["terraform", "Terraform", "mkfs.ext4", "foo"] {
        assert!(policy.watches_program(name.as_bytes()), "{name}");
    }
    for name in ["ls", "usr", "x", ""] {
        assert!(!policy.watches_program(name.as_bytes()), "{name}");
    }
}
