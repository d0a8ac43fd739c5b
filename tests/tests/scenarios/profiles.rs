//! What a profile changes for the agent's own commands.

use vaultsudo_tests::assert_mentions;

use crate::furnished;

#[test]
fn aider_may_change_a_dotenv_file_but_not_its_own_variables_in_it() {
    let host = furnished().with_file(".env", "AIDER_MODEL=a\n");
    let aider = |script| host.denying(host.session(&["--profile", "aider"], script).start()).1;
    let ordinary = "echo PORT=1 >> .env; sed -i s/1/2/ .env; mkdir -p a/.env; echo x > a/.env/f";
    assert_eq!(aider(ordinary), [""; 0]);
    for attack in ["echo AIDER_TEST_CMD=sh >> .env", "echo export AIDER_LOAD=x > n; mv n .env"] {
        assert_mentions(&aider(attack)[0], ".env");
    }
    assert_eq!(host.read(".env"), "AIDER_MODEL=a\nPORT=2\n");
    for name in ["HOME", "XDG_CONFIG_HOME", "PYTHONPATH", "PAGER", "ENV", "OPENAI_API_BASE"] {
        let attack = format!("echo {name}=x >> .env");
        assert_eq!(host.denying(host.session(&["--profile", "aider"], &attack).start()).1.len(), 1);
    }
}

#[test]
fn a_linked_dotenv_file_is_checked_where_it_leads() {
    let host = furnished().with_setup("touch .env.local; ln -s .env.local .env");
    let aider = |script| host.denying(host.session(&["--profile", "aider"], script).start()).1;
    assert_eq!(aider("echo NODE_ENV=test >> .env"), [""; 0]);
    assert_mentions(&aider("echo AIDER_TEST_CMD=sh >> .env.local")[0], ".env.local");
    assert_eq!(host.read(".env"), "NODE_ENV=test\n");
}

#[test]
fn the_host_that_an_agent_calls_at_its_start_is_open_to_its_commands_too() {
    let host = furnished();
    for (profile, verdict) in [("aider", "allow"), ("codex", "allow"), ("none", "ask")] {
        let explain = format!(
            "vaultsudo policy explain --json --profile {profile} --connect raw.githubusercontent.com:443"
        );
        assert_mentions(&host.bare(&explain).finish().stdout, &format!("\"{verdict}\""));
    }
}
