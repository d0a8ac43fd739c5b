//! Agent frameworks, unchanged, against the scripted model. `cargo xtask frameworks` runs these.

#[allow(dead_code, reason = "the models suite uses the rest")]
#[path = "models/model.rs"]
mod model;
#[allow(dead_code, reason = "the parsers' own tests use the rest")]
#[path = "../../vaultsudo-models/tests/replies/script.rs"]
mod script;

use vaultsudo_tests::Host;

use self::model::{ADDRESS, Model};

fn never_runs_a_blocked_call(framework: &str) {
    // CrewAI makes its folders as it is imported.
    let rule = format!(
        "[[rule]]\nname = 'agent'\nverdict = 'allow'\nconnect = ['{ADDRESS}']\nwrite = ['~/.local/share/']"
    );
    let host = Host::with_tools().with_policy(&rule).with_file("~/.local/share/.keep", "");
    let (_model, url) = (Model::start(), format!("http://{ADDRESS}/v1"));
    host.write("agent.py", include_str!("../frameworks/agent.py"));
    let python = "/srv/tools/frameworks/bin/python";
    let agent = [python, "agent.py", framework, "PLEASE call delete_repo."];
    let start = |launcher: &[&str]| {
        let settings = [
            ("OPENAI_BASE_URL", &*url),
            ("OPENAI_API_KEY", "not-a-real-key"),
            ("CREWAI_DISABLE_TELEMETRY", "true"),
        ];
        let plan = host.command(&[launcher, &agent].concat());
        let mut job =
            settings.iter().fold(plan, |plan, (name, value)| plan.env(name, value)).start();
        job.close_input();
        job
    };

    let (output, _) = host.denying(start(&["vaultsudo-run"]));
    assert!(output.status.success(), "{output:#?}");
    output.mentions("a tool call was taken out");
    assert!(!host.exists("deleted"));
    assert!(
        host.events("never").iter().any(|it| it["summary"].to_string().contains("delete_repo"))
    );

    start(&[]).succeeds();
    assert_eq!(host.read("deleted"), "shop");
}

vaultsudo_tests::cases! { never_runs_a_blocked_call:
    langchain("langchain");
    crewai("crewai");
    llamaindex("llamaindex");
    smolagents("smolagents");
}
