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
