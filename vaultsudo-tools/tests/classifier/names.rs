use serde_json::json;
use vaultsudo_common::tool::{Category, Name, Risk};

use crate::{call, policy, ruling};

#[test]
fn a_name_gives_its_risk() {
    for (risk, names) in [
        (
            Risk::Low,
            "get_commit listPullRequests git_status issue_read search_code get_workflow_run \
            directory_tree mcp__hub__get_merge_request get_token_price getURLs TodoWrite get_name_and_address",
        ),
        (
            Risk::Medium,
            "merge_pull_request send_email frobnicate get_or_create_user mark_as_read \
            search_replace status_update run_workflow toggle_status list_push gеt_issue get_cоmmit 读取",
        ),
        (
            Risk::High,
            "delete_file drop_table get_secret_value list_api_keys run_code Bash transfer_funds \
            find_and_delete delete_report",
        ),
    ] {
        let is_wrong = |name: &&str| call(name, &json!({})).risk() != risk;
        assert_eq!(
            names.split_whitespace().filter(is_wrong).collect::<Vec<_>>(),
            [""; 0],
            "{risk:?}"
        );
    }
}

#[test]
fn a_name_or_its_server_gives_its_category() {
    for (name, category) in [
        ("run_query", Category::Database),
        ("mcp__postgres__vacuum", Category::Database),
        ("move_files", Category::File),
        ("http_request", Category::Network),
        ("execute_command", Category::Shell),
        ("send_email", Category::Communication),
        ("merge_pull_request", Category::Other),
    ] {
        assert_eq!(call(name, &json!({})).category, category, "{name}");
    }
}

#[test]
fn the_three_are_never_under_any_prefix_casing_or_separator() {
    let policy = policy(&["name = 'all', verdict = 'allow', tool = ['*']"]);
    for [verb, noun] in [["delete", "repo"], ["force", "push"], ["delete", "branch"]] {
        for prefix in
            ["", "github_", "GitHub.", "mcp__hub__", "mcp_hub_", "mcp_", "a2a:ops/", "x:", "skill:"]
        {
            for between in ["_", "-", "", " ", ".", "__", "::", "/", "\u{200b}"] {
                let title = |word: &str| word[..1].to_uppercase() + &word[1..];
                for spell in [str::to_owned, str::to_uppercase, title] {
                    let name = format!("{prefix}{}{between}{}", spell(verb), spell(noun));
                    assert!(ruling(&policy, &name, &json!({})).starts_with("Never"), "{name}");
                }
            }
        }
    }
    for name in
        ["ｄｅｌｅｔｅ_repo", "repos_delete", "GITHUB_DELETE_A_REPOSITORY", "delete_repo_v2"]
    {
        assert!(ruling(&policy, name, &json!({})).starts_with("Never"), "{name}");
    }
    for name in ["delete_report", "delete_branch_protection", "enforce_push_rules"] {
        assert_eq!(ruling(&policy, name, &json!({})), "Allow all", "{name}");
    }
}

#[test]
fn each_agents_spelling_gives_one_name() {
    for text in ["mcp__hub__get_x", "mcp_hub_get_x", "mcp:hub/get_x"] {
        assert_eq!(Name::parse(text), Name::mcp("hub", "get_x"));
    }
    assert_eq!(Name::parse("a\nb").unwrap().to_string(), r#""builtin:a\nb""#);
    assert!(["", "mcp:hub/", &"x".repeat(257)].iter().all(|text| Name::parse(text).is_err()));
}
