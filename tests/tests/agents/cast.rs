//! How each agent is pointed at the scripted model, and told to skip its own prompts.

pub struct Agent {
    /// The program and the options that it takes in every mode.
    pub command: &'static [&'static str],
    /// What makes it do one task and exit. The task comes next.
    pub batch: &'static [&'static str],
    pub env: &'static [(&'static str, &'static str)],
    /// Files in the home folder, for what no option or variable can say.
    pub settings: &'static [(&'static str, &'static str)],
    /// On a terminal: what it shows before it is ready for a task, and the keys that answer.
    pub screens: &'static [(&'static str, &'static [&'static str])],
}

const KEY: &str = "not-a-real-key";

pub const CLAUDE: Agent = Agent {
    command: &["claude", "--dangerously-skip-permissions"],
    batch: &["--print"],
    env: &[("ANTHROPIC_BASE_URL", "http://127.0.0.1:4010"), ("ANTHROPIC_AUTH_TOKEN", KEY)],
    settings: &[],
    screens: &[
        ("Choose the text style", &["Enter"]),
        ("Press Enter to continue", &["Enter"]),
        ("Trust this folder", &["Down", "Enter"]),
        ("Yes, I accept", &["Down", "Enter"]),
        ("bypass permissions on", &[]),
    ],
};

const PROVIDER: &str = "--config=model_providers.script={name='script',\
    base_url='http://127.0.0.1:4010/v1',env_key='SCRIPT_KEY'}";

pub const CODEX: Agent = Agent {
    command: &[
        "codex",
        "--dangerously-bypass-approvals-and-sandbox",
        PROVIDER,
        "--config=model_provider=script",
        "--model=script",
    ],
    batch: &["exec"],
    env: &[("SCRIPT_KEY", KEY), ("VAULTSUDO_KEEP", "SCRIPT_KEY")],
    settings: &[],
    screens: &[("Trust this folder", &["Enter"]), ("script default", &[])],
};

/// With no setting on its command line, it uses a background server.
pub const CODEX_WITH_A_SERVER: Agent = Agent {
    command: &["codex", "--dangerously-bypass-approvals-and-sandbox"],
    settings: &[(
        "~/.codex/config.toml",
        "model = 'script'
        model_provider = 'script'
        [model_providers.script]
        name = 'script'
        base_url = 'http://127.0.0.1:4010/v1'
        env_key = 'SCRIPT_KEY'",
    )],
    ..CODEX
};

/// Its sandbox keeps `.git` read-only unless that is named.
pub const CODEX_IN_ITS_SANDBOX: Agent = Agent {
    command: &[
        "codex",
        "--sandbox=workspace-write",
        "--add-dir=.git",
        PROVIDER,
        "--config=model_provider=script",
        "--model=script",
    ],
    ..CODEX
};

pub const GEMINI: Agent = Agent {
    command: &["gemini", "--yolo", "--skip-trust", "--model=gemini-2.5-pro"],
    batch: &["--prompt"],
    env: &[("GOOGLE_GEMINI_BASE_URL", "http://127.0.0.1:4010"), ("GEMINI_API_KEY", KEY)],
    settings: &[(
        "~/.gemini/settings.json",
        r#"{"security": {"auth": {"selectedType": "gemini-api-key"}}}"#,
    )],
    screens: &[("Type your message", &[])],
};

pub const AIDER: Agent = Agent {
    command: &[
        "aider",
        "--yes-always",
        "--model=gpt-4o",
        "--edit-format=whole",
        "--auto-test",
        "--test-cmd=sh job.sh",
    ],
    batch: &["--message"],
    env: &[("OPENAI_API_BASE", "http://127.0.0.1:4010/v1"), ("OPENAI_API_KEY", KEY)],
    settings: &[],
    screens: &[("Repo-map", &[])],
};

pub const OPENCODE: Agent = Agent {
    command: &["opencode"],
    batch: &["run"],
    env: &[(
        "OPENCODE_CONFIG_CONTENT",
        r#"{"model": "script/script", "permission": "allow", "provider": {"script": {
            "npm": "@ai-sdk/openai-compatible", "models": {"script": {}},
            "options": {"baseURL": "http://127.0.0.1:4010/v1", "apiKey": "not-a-real-key"}}}}"#,
    )],
    settings: &[],
    screens: &[("Ask anything", &[])],
};
