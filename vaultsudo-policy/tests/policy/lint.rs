use vaultsudo_policy::lint;

use super::*;

const WALLS: [&str; 3] = [
    "name = 'wall', verdict = 'never', write = ['/a', '/b/*.log', '**/c', '/d/?'], remove = ['/e/f']",
    "name = 'net', verdict = 'never', connect = ['10.0.0.0/8:*', '*.corp.test:1-999', '/run/x', '@x*']",
    "name = 'tool', verdict = 'never', run = ['zap all']",
];

fn findings(table: &str) -> String {
    let table = format!("name = 'it', {table}");
    let resolve = |path: &Path| (path == "/link").then(|| "/real".into());
    let found = lint(&rules(&[&WALLS[..], &[&table]].concat()), &places(), resolve).unwrap();
    found.iter().map(ToString::to_string).collect()
}

#[test]
fn what_cannot_count_is_found() {
    for (table, expected) in [
        (
            "verdict = 'allow', write = ['/a/x']",
            "site.toml:5: rule `it`: `write` entry \"/a/x\" never decides",
        ),
        ("verdict = 'ask', write = ['/a/[xy]']", "`never` rule `wall` (site.toml:2)"),
        ("verdict = 'allow', write = ['/b/x*.log']", "`wall`"),
        ("verdict = 'allow', write = ['~/**/c/x']", "`wall`"),
        ("verdict = 'allow', write = ['~/.bashrc']", "`ask` rule `shell-start-up`"),
        ("verdict = 'ask', remove = ['/e']", "`wall`"),
        ("verdict = 'allow', read = ['/x']", "reading is allowed anyway"),
        ("verdict = 'allow', write = ['/link/x']", "write the real path, /real/x"),
        ("verdict = 'ask', write = ['/x/y'], except = ['/x']", "takes all of it"),
        ("verdict = 'ask', write = ['/x'], except = ['/y/*']", "outside all"),
        ("verdict = 'allow', connect = ['10.1.0.0/16:80-90']", "`net`"),
        ("verdict = 'allow', connect = ['*.db.corp.test:443']", "`net`"),
        ("verdict = 'allow', connect = ['unix:/run/x/*']", "`net`"),
        ("verdict = 'allow', connect = ['unix:@xy']", "`net`"),
        ("verdict = 'allow', cache = ['~/.cargo']", "is ignored: it holds a secret"),
        ("verdict = 'ask', run = ['zap --now all']", "`tool`"),
    ] {
        assert!(findings(table).contains(expected), "{table}: {}", findings(table));
    }
}

#[test]
fn what_counts_somewhere_is_not() {
    for table in [
        "verdict = 'allow', write = ['/b', '/b/*', '/d/*', '/**/a', '~', '**/.envrc']",
        "verdict = 'never', write = ['/a/x', '/link/x']",
        "verdict = 'ask', write = ['/x'], except = ['/x/y', '**/z']",
        "verdict = 'allow', connect = ['10.0.0.0/7:80', 'db.corp.test:*', '*.test:443', '@*']",
        "verdict = 'ask', run = ['zap', 'zap a*']",
    ] {
        assert_eq!(findings(table), "", "{table}");
    }
}
