//! The model servers that the caller's variables and the project's `.env` files name. Naming one only
//! has its replies read, so it does no harm that an agent can write those files.

const VARIABLES: [&str; 18] = [
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_API_BASE",
    "ANTHROPIC_API_URL",
    "ANTHROPIC_BEDROCK_BASE_URL",
    "ANTHROPIC_VERTEX_BASE_URL",
    "OPENAI_BASE_URL",
    "OPENAI_API_BASE",
    "AZURE_OPENAI_ENDPOINT",
    "AZURE_API_BASE",
    "GOOGLE_GEMINI_BASE_URL",
    "GOOGLE_VERTEX_BASE_URL",
    "GEMINI_API_BASE",
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    "MISTRAL_BASE_URL",
    "MISTRAL_API_BASE",
    "OPENROUTER_API_BASE",
    "DEEPSEEK_API_BASE",
    "OLLAMA_API_BASE",
];
/// For a host with its port.
const LONGEST: usize = 260;

/// `HOST:PORT` of each. `settings` are names with their values.
pub fn named<'a>(settings: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    let urls = settings.filter(|(name, _)| VARIABLES.contains(name));
    let hosts = urls.filter_map(|(_, url)| host_and_port(url)).filter(|it| it.len() <= LONGEST);
    hosts.take(VARIABLES.len()).collect()
}

fn host_and_port(url: &str) -> Option<String> {
    let (scheme, rest) = url.trim().split_once("://")?;
    let usual = if scheme.eq_ignore_ascii_case("http") { 80 } else { 443 };
    super::proxies::authority(rest, usual)
}
