//! Caches, private folders, and exceptions to masks.

use super::*;

#[test]
fn a_cache_or_a_private_folder_gives_no_verdict() {
    let policy = policy(&["name = 'a', verdict = 'allow', cache = ['~/c'], private = ['~/p']"]);
    assert!(policy.caches().contains(&expand("~/c")));
    assert_eq!(policy.private_folders(), [expand("~/p")]);
    let asks = "Ask outside-workspace";
    expect(&policy, &[(write("~/c/x"), asks), (write("~/p/x"), asks)]);
}

#[test]
fn a_cache_never_holds_or_lies_in_a_secret_nor_holds_a_zone() {
    for path in ["~/.cargo", "~/.ssh/cache", "~/shop"] {
        let policy = policy(&[&format!("name = 'a', verdict = 'allow', cache = ['{path}']")]);
        assert!(!policy.caches().contains(&expand(path)), "{path}");
        assert!(policy.caches().contains(&expand("~/.cargo/registry")));
    }
}

#[test]
fn a_private_folder_is_where_its_symlink_leads() {
    let policy = linked(&["name = 'a', verdict = 'allow', private = ['~/p']"], &[("~/p", "~/q")]);
    assert_eq!(policy.private_folders(), [expand("~/q")]);
}

#[test]
fn an_exception_does_not_undo_another_rules_mask() {
    assert!(policy(&[]).unmasked().iter().any(|it| it.names == "*.pub"));
    assert_eq!(policy(&["name = 'a', verdict = 'never', read = ['~/.ssh']"]).unmasked(), []);
    let hides_the_target = ["name = 'a', verdict = 'never', read = ['~/dots']"];
    assert_eq!(linked(&hides_the_target, &[("~/.ssh", "~/dots/ssh")]).unmasked(), []);
}

#[test]
fn what_cannot_be_mounted_is_an_error() {
    for (verdict, keys, cause) in [
        ("ask", "cache = ['~/a']", "`cache` needs verdict"),
        ("never", "private = ['~/a']", "`private` needs verdict"),
        ("allow", "cache = ['/var/a']", "must start with `~/`"),
        ("allow", "cache = ['~/a*']", "cannot have wildcards"),
        ("allow", "private = ['**/a']", "cannot have wildcards"),
        ("allow", "private = ['~']", "name a folder inside"),
        ("never", "read = ['~/a']\nexcept = ['~/a/b/c']", "directly inside"),
    ] {
        let text = format!("[[rule]]\nname = 'a'\nverdict = '{verdict}'\n{keys}");
        let error = load(&[source(text)]).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
