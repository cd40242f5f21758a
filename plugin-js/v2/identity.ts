// Which model a request is really for, and on whose account. v2's request hooks say neither.

import { accountOf } from "../account.ts";
import type { Request } from "../sidecar/wire.ts";
import type { Context } from "./host.ts";

type Identity = Pick<Request, "servedAs" | "account">;

// Listing the models takes milliseconds, which is too long for each request of a burst.
const KEPT_MS = 5000;

export function identities(ctx: Context): (provider: string, model: string) => Promise<Identity> {
  const recent = new Map<string, Promise<Identity>>();
  return (provider, model) => {
    const key = `${provider}/${model}`;
    let identity = recent.get(key);
    if (!identity) {
      // Without an answer, limits are learnt under the model's key and for all accounts together.
      identity = lookUp(ctx, provider, model).catch(() => ({}));
      recent.set(key, identity);
      setTimeout(() => recent.delete(key), KEPT_MS).unref();
    }
    return identity;
  };
}

async function lookUp(ctx: Context, providerID: string, id: string): Promise<Identity> {
  const models = (await ctx.model.list()).data;
  const model = models.find((each) => each.providerID === providerID && each.id === id);
  const provider = (await ctx.provider.get({ providerID })).data;
  const key = model?.settings?.apiKey ?? provider.settings?.apiKey;
  const credential = key ?? (await storedCredential(ctx, provider.integrationID ?? providerID));
  return { servedAs: model?.modelID, account: accountOf(credential) };
}

async function storedCredential(ctx: Context, integration: string): Promise<string | undefined> {
  const connection = await ctx.integration.connection.active(integration);
  const credential = connection && (await ctx.integration.connection.resolve(connection));
  if (credential?.type === "key") return credential.key;
  // A login's tokens change every hour or so, and the id of its connection does not.
  return connection && "id" in connection ? connection.id : undefined;
}
