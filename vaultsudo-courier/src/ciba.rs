//! The client's side of OpenID CIBA Core 1.0. Each errand is one short exchange, and the daemon
//! keeps all state. It gets typed claims, so root reads none of the provider's bytes.

mod id_token;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use vaultsudo_common::ciba::{
    Answer, Ask, ClientAuth, Errand, Hint, Mode, Provider, Step, Ticket, quote,
};
use vaultsudo_common::courier::Endpoint;
use vaultsudo_courier::http::{Client, Response};

use self::id_token::{Keys, object};

const GRANT: &str = "urn:openid:params:grant-type:ciba";
const JSON: (&str, &str) = ("Accept", "application/json");
/// In seconds, where the provider names none.
const USUAL_INTERVAL: u64 = 5;
/// Keycloak's is an encrypted copy of the whole request.
const AUTH_REQ_ID_BYTES: usize = 8 << 10;

#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    backchannel_authentication_endpoint: Option<String>,
    backchannel_token_delivery_modes_supported: Option<Vec<String>>,
    token_endpoint: String,
    jwks_uri: String,
}

struct Endpoints {
    backchannel: Endpoint,
    token: Endpoint,
    keys: Endpoint,
}

#[derive(Deserialize)]
struct Acknowledgement {
    auth_req_id: String,
    expires_in: u64,
    interval: Option<u64>,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    access_token: String,
}

#[derive(Default, Deserialize)]
struct Objection {
    error: String,
    error_description: Option<String>,
}

struct Exchange<'a> {
    client: &'a Client,
    provider: &'a Provider,
}

pub fn perform(client: &Client, Errand { provider, step }: Errand) -> Result<Answer> {
    let exchange = Exchange { client, provider: &provider };
    match step {
        Step::Probe => exchange.keys(&exchange.discover()?.keys).map(|_| Answer::Ready),
        Step::Start(ask) => Ok(Answer::Started(Box::new(exchange.start(&ask)?))),
        Step::Fetch(ticket) => exchange.fetch(&ticket),
    }
}

impl Exchange<'_> {
    fn discover(&self) -> Result<Endpoints> {
        let Provider { issuer, mode, .. } = self.provider;
        let place = issuer.url().trim_end_matches('/');
        let place = secure(format!("{place}/.well-known/openid-configuration"))?;
        let found: Metadata = self.read("its metadata", &self.client.get(&place, &[JSON])?)?;
        ensure!(
            found.issuer == issuer.url(),
            "the provider calls itself {}, which is not exactly the issuer in courier.toml",
            quote(&found.issuer)
        );
        let backchannel = found.backchannel_authentication_endpoint;
        let backchannel = backchannel.context("the provider does not offer CIBA")?;
        let modes = found.backchannel_token_delivery_modes_supported;
        ensure!(
            modes.is_none_or(|modes| modes.contains(&mode.to_string())),
            "the provider does not offer {mode} mode"
        );
        Ok(Endpoints {
            backchannel: secure(backchannel)?,
            token: secure(found.token_endpoint)?,
            keys: secure(found.jwks_uri)?,
        })
    }

    /// Fetched for each token, so a key that is withdrawn stops counting at once.
    fn keys(&self, place: &Endpoint) -> Result<Keys> {
        let keys: Keys = self.read("its keys", &self.client.get(place, &[JSON])?)?;
        ensure!(keys.has_one_to_use(), "the provider has no key for {}", id_token::ALGORITHMS);
        Ok(keys)
    }

    fn start(&self, ask: &Ask) -> Result<Ticket> {
        let (provider, endpoints) = (self.provider, self.discover()?);
        let hint = match provider.login_hint {
            Hint::Plain => ask.login.as_ref().unwrap_or(&ask.subject).clone(),
            Hint::IssSub => {
                json!({"format": "iss_sub", "iss": provider.issuer.url(), "sub": ask.subject})
                    .to_string()
            }
        };
        let (expiry, acr) = (provider.expiry_seconds.to_string(), provider.acr.join(" "));
        let mut form = vec![
            ("scope", "openid"),
            ("login_hint", hint.as_str()),
            ("binding_message", ask.binding.as_str()),
            ("requested_expiry", expiry.as_str()),
            // CIBA has no nonce, and a provider must ignore what it does not know. Some sign it.
            ("nonce", ask.nonce.as_str()),
        ];
        form.extend((!acr.is_empty()).then_some(("acr_values", acr.as_str())));
        if provider.mode == Mode::Ping {
            form.push(("client_notification_token", ask.bell.as_str()));
        }
        let Acknowledgement { auth_req_id, expires_in, interval } =
            self.read("a push", &self.post(&endpoints.backchannel, &form)?)?;
        ensure!(
            (1..=AUTH_REQ_ID_BYTES).contains(&auth_req_id.len()),
            "the provider's auth_req_id is not of 1 to {AUTH_REQ_ID_BYTES} bytes"
        );
        let interval = interval.unwrap_or(USUAL_INTERVAL);
        let Endpoints { token: token_endpoint, keys: jwks_uri, .. } = endpoints;
        Ok(Ticket { auth_req_id, expires_in, interval, token_endpoint, jwks_uri })
    }

    fn fetch(&self, ticket: &Ticket) -> Result<Answer> {
        let form = [("grant_type", GRANT), ("auth_req_id", ticket.auth_req_id.as_str())];
        let response = match self.post(&ticket.token_endpoint, &form) {
            Ok(response) => response,
            Err(error) => return Ok(Answer::Unreachable(format!("{error:#}"))),
        };
        match (response.status, objection(&response).error.as_str()) {
            (429, _) | (400..500, "slow_down") => Ok(Answer::SlowDown),
            (400..500, "authorization_pending") => Ok(Answer::Pending),
            (400..500, "expired_token") => Ok(Answer::Expired),
            (400..500, "access_denied") => Ok(Answer::Refused),
            (500.., _) => Ok(Answer::Unreachable(self.failure("the token", &response))),
            _ => {
                let Tokens { id_token, access_token } = self.read("the token", &response)?;
                let claims =
                    id_token::open(&id_token, &access_token, &self.keys(&ticket.jwks_uri)?);
                let claims = claims.map_err(|cause| anyhow!("the ID token {cause}"))?;
                Ok(Answer::Signed(Box::new(claims)))
            }
        }
    }

    fn post(&self, place: &Endpoint, fields: &[(&str, &str)]) -> Result<Response> {
        let (id, secret) = (self.provider.client_id.as_str(), self.provider.client_secret.expose());
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs(fields);
        let mut headers = vec![JSON, ("Content-Type", "application/x-www-form-urlencoded")];
        let basic = format!("Basic {}", self.basic());
        match self.provider.client_auth {
            ClientAuth::Basic => headers.push(("Authorization", basic.as_str())),
            ClientAuth::Post => {
                form.extend_pairs([("client_id", id), ("client_secret", secret)]);
            }
        }
        self.client.post(place, &headers, form.finish().as_bytes())
    }

    /// OAuth encodes each half before it joins them.
    fn basic(&self) -> String {
        let Provider { client_id, client_secret, .. } = self.provider;
        STANDARD.encode([client_id.as_str(), client_secret.expose()].map(in_form).join(":"))
    }

    /// A body may hold tokens, so neither it nor the parser's remarks on it are quoted.
    fn read<T: DeserializeOwned>(&self, what: &str, response: &Response) -> Result<T> {
        if !response.is_success() {
            bail!(self.failure(what, response));
        }
        object(&response.body)
            .with_context(|| format!("the provider's answer to the call for {what} is malformed"))
    }

    fn failure(&self, what: &str, response: &Response) -> String {
        let Objection { error, error_description } = objection(response);
        let said = format!("{} {error} {}", response.status, error_description.unwrap_or_default());
        // This reaches the session and the chain, and a server may quote what it was sent.
        let secret = self.provider.client_secret.expose();
        let spellings = [self.basic(), in_form(secret), secret.into()];
        let said = spellings.iter().fold(said, |said, it| said.replace(it, "[the secret]"));
        format!("the provider answered the call for {what} with {}", quote(said.trim_end()))
    }
}

fn in_form(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

fn objection(response: &Response) -> Objection {
    object(&response.body).unwrap_or_default()
}

fn secure(url: String) -> Result<Endpoint> {
    let endpoint = Endpoint::try_from(url).ok().filter(|it| it.url().starts_with("https://"));
    endpoint.context("the provider names an endpoint that is not an https:// address")
}
