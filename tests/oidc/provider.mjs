// npm's oidc-provider on loopback, with a login page that takes any account of the file. Usage: provider.mjs FILE
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";

const read = () => JSON.parse(readFileSync(process.argv[2]));
const { library, issuer, port, keys, clients } = read();
const { default: Provider } = await import(createRequire(`${library}/`).resolve("oidc-provider"));
const claimsOf = (sub) => ({ sub, ...read().accounts[sub] });
const scope = "openid profile email";

const provider = new Provider(issuer, {
  clients,
  jwks: { keys },
  cookies: { keys: ["only for tests"] },
  claims: { profile: ["name", "groups"], email: ["email", "email_verified"] },
  conformIdTokenClaims: false,
  pkce: { required: () => true },
  ttl: { IdToken: () => read().seconds },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => claimsOf(sub) }),
  extraTokenClaims: (_, token) => claimsOf(token.accountId),
  renderError: (context, error) => { context.body = error; },
  features: {
    devInteractions: { enabled: false },
    registration: { enabled: true },
    resourceIndicators: {
      useGrantedResource: () => true,
      getResourceServerInfo: (_, audience) => ({ scope, audience, accessTokenFormat: "jwt" }),
    },
  },
});

async function logIn(request, response) {
  const accountId = new URL(request.url, issuer).searchParams.get("account");
  if (!accountId) {
    response.setHeader("content-type", "text/html");
    return response.end('<link rel="icon" href="data:,"><form><label>Account <input name="account"></label></form>');
  }
  if (!read().accounts[accountId]) return provider.interactionFinished(request, response, { error: "access_denied" });
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  if (params.resource) grant.addResourceScope(params.resource, scope);
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

const answer = provider.callback();
createServer((request, response) => (request.url.startsWith("/interaction/") ? logIn : answer)(request, response))
  .listen(port, "127.0.0.1");
