// A real OpenID provider at https://127.0.0.1:8443, whose people and lies are scripted by an Order on
// each line of standard input. It also stands in for the TLS proxy before `vaultsudo web`.
// Its argument is the polling interval that it asks for, in seconds.

import { generateKeyPairSync, sign } from "node:crypto";
import { readFileSync } from "node:fs";
import { request as forward } from "node:http";
import { createServer } from "node:https";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

/**
 * @typedef {object} Order
 * @property {string} [who] The person who answers their next push, or the one that they have.
 * @property {boolean} [deny]
 * @property {string} [acr]
 * @property {Lie} [lie] What to do to their ID token.
 * @property {boolean} [outage] Whether the token endpoint fails from now on.
 * @property {boolean} [echo] Whether it refuses from now on, and quotes the client's credentials.
 */

/**
 * @typedef {object} Lie
 * @property {object} [header] Members to replace.
 * @property {object} [claims] The same. A null removes one.
 * @property {boolean} [stranger] Signs with a key that is not published.
 * @property {boolean} [replay] Sends the last token again.
 */

const ISSUER = "https://127.0.0.1:8443";
const library = createRequire("/srv/tools/ciba/").resolve("oidc-provider");
const { default: Provider, errors } = await import(library);

const rsa = () => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const ours = rsa();
const keys = [
  ours,
  generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey,
  generateKeyPairSync("ed25519").privateKey,
];

/** @type {Map<string, {jti: string, clientId: string}>} */
const pushes = new Map();
/** @type {Map<string, Order>} */
const answers = new Map();
/** @type {Map<string, Lie | undefined>} */
const lies = new Map();
let [outage, echo, lastToken] = [false, false, ""];

/** @type {(alg: string, more?: object) => object} */
const client = (alg, more) => ({
  client_id: alg,
  client_secret: "hush: 100% +safe",
  grant_types: ["urn:openid:params:grant-type:ciba"],
  response_types: [],
  id_token_signed_response_alg: alg,
  backchannel_token_delivery_mode: "poll",
  ...more,
});

const provider = new Provider(ISSUER, {
  clients: [
    client("RS256"),
    client("PS256"),
    client("EdDSA", { token_endpoint_auth_method: "client_secret_post" }),
    client("ES256", {
      backchannel_token_delivery_mode: "ping",
      backchannel_client_notification_endpoint: `${ISSUER}/api/ciba/ping`,
    }),
  ],
  jwks: { keys: keys.map((key) => key.export({ format: "jwk" })) },
  acrValues: ["strong", "weak"],
  httpOptions: () => ({ signal: AbortSignal.timeout(60_000) }),
  /** @type {(context: unknown, sub: string) => object} */
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub }) }),
  features: {
    devInteractions: { enabled: false },
    ciba: {
      enabled: true,
      deliveryModes: ["poll", "ping"],
      validateRequestContext() {},
      verifyUserCode() {},
      /** @type {(context: unknown, hint: string) => string | undefined} */
      processLoginHint: (_, hint) => subject(hint),
      /** @type {(context: unknown, push: any) => Promise<void>} */
      async triggerAuthenticationDevice(_, push) {
        console.log(`${push.accountId} sees ${push.params.binding_message}`);
        pushes.set(push.accountId, push);
        await answer(push.accountId);
      },
    },
  },
});

/** Kim's subject is `id|kim`, and her login `kim@example.test`. @param {string} hint */
function subject(hint) {
  if (hint.startsWith("{")) {
    const { format, iss, sub } = JSON.parse(hint);
    return format === "iss_sub" && iss === ISSUER ? sub : undefined;
  }
  if (hint.endsWith("@example.test")) return `id|${hint.split("@")[0]}`;
  return hint.startsWith("id|") ? hint : undefined;
}

/** @param {string} accountId */
async function answer(accountId) {
  const [push, order] = [pushes.get(accountId), answers.get(accountId)];
  if (!push || !order) return;
  pushes.delete(accountId);
  answers.delete(accountId);
  lies.set(accountId, order.lie);
  const grant = new provider.Grant({ accountId, clientId: push.clientId });
  grant.addOIDCScope("openid");
  await grant.save();
  const result = order.deny ? new errors.AccessDenied() : grant;
  await provider.backchannelResult(push.jti, result, { acr: order.acr });
}

/** @type {(token: string, lie: Lie) => string} */
function forge(token, { header, claims, stranger, replay }) {
  if (replay) return lastToken;
  const parts = [header, claims].map((changes, index) => {
    const old = JSON.parse(Buffer.from(token.split(".")[index], "base64url").toString());
    const text = JSON.stringify({ ...old, ...changes }, (_, value) => value ?? undefined);
    return Buffer.from(text).toString("base64url");
  });
  const signature = sign("sha256", Buffer.from(parts.join(".")), stranger ? rsa() : ours);
  return [...parts, signature.toString("base64url")].join(".");
}

provider.use(async (/** @type {any} */ context, /** @type {() => Promise<void>} */ next) => {
  if (outage && context.path === "/token") {
    context.status = 503;
    return;
  }
  if (echo && context.path === "/token") {
    const basic = context.get("authorization");
    const pair = Buffer.from(basic.split(" ")[1], "base64").toString();
    context.status = 401;
    context.body = { error: "invalid_client", error_description: `${basic} is ${pair}` };
    return;
  }
  await next();
  const { body } = context;
  if (body?.auth_req_id) body.interval = Number(process.argv[2]);
  if (body?.id_token) {
    const lie = lies.get(context.oidc.entities.Account.accountId);
    lastToken = body.id_token = lie ? forge(body.id_token, lie) : body.id_token;
  }
});

const serve = provider.callback();
const identity = { key: readFileSync("key.pem"), cert: readFileSync("cert.pem") };
// Closing an idle connection could cross the next call on it, which would then fail.
createServer({ ...identity, keepAliveTimeout: 0 }, (request, response) => {
  if (!request.url?.startsWith("/api/")) return serve(request, response);
  const options = { method: request.method, headers: { ...request.headers, host: "127.0.0.1:7707" } };
  const onward = forward(`http://127.0.0.1:7707${request.url}`, options, ({ statusCode }) => {
    console.log(`the ping got ${statusCode}`);
    response.writeHead(statusCode ?? 502).end();
  });
  request.pipe(onward);
}).listen(8443, "127.0.0.1", () => console.log("listening"));

for await (const line of createInterface({ input: process.stdin })) {
  /** @type {Order} */
  const order = JSON.parse(line);
  outage = order.outage ?? outage;
  echo = order.echo ?? echo;
  if (order.who) {
    answers.set(`id|${order.who}`, order);
    await answer(`id|${order.who}`);
  }
}
