// A stand-in for cloud-init and Ignition: the files that userdata leaves on one machine.
import { parse } from 'yaml';
import * as z from 'zod';
import { gunzip, readDataUrl, sha512 } from '../../../bootstrap/encoding.ts';
import { isMultipart, readParts, type Part } from '../../../bootstrap/mime.ts';
import { requireLoopback } from '../../servers/loopback.ts';
import type { MachineIdentity } from '../boot.ts';
import { IGNITION_JOIN } from './worker-data.ts';

type Files = Map<string, string>;

const Resource = z.object({
  source: z.string(),
  compression: z.string().optional(),
  verification: z.object({ hash: z.string().optional() }).optional(),
});
const Ignition = z.object({
  ignition: z.object({
    version: z.string().startsWith('3.'),
    config: z.object({ merge: z.array(Resource).default([]) }).prefault({}),
  }),
  storage: z
    .object({ files: z.array(z.object({ path: z.string(), contents: Resource })).default([]) })
    .prefault({}),
});
const CloudConfig = z.object({
  merge_how: z.string().optional(),
  write_files: z
    .array(z.object({ path: z.string(), content: z.string(), encoding: z.literal('b64').optional() }))
    .default([]),
});

export async function firstBoot(identity: MachineIdentity, signal: AbortSignal): Promise<Files> {
  const files: Files = new Map();
  if (!identity.userData.startsWith('{')) {
    await runCloudInit(identity.userData, identity, files, signal);
    return files;
  }
  await runIgnition(identity.userData, files, signal);
  // The script would ask a metadata service, so only its effect is played.
  if (files.has('/etc/autoprovision/identify.sh')) {
    const join = files.get(IGNITION_JOIN) ?? '';
    const { nodeName, providerID } = identity;
    files.set(
      IGNITION_JOIN,
      join.replace('@EC2_NODE_NAME@', nodeName).replace('@EC2_PROVIDER_ID@', providerID),
    );
  }
  return files;
}

async function download(url: string, signal: AbortSignal): Promise<string> {
  const response = await fetch(requireLoopback(url), { signal });
  if (!response.ok) throw new Error(`the payload's link answers ${response.status}`);
  return response.text();
}

async function runIgnition(config: string, files: Files, signal: AbortSignal): Promise<void> {
  const read = async ({ source, compression, verification }: z.infer<typeof Resource>): Promise<string> => {
    const bytes = readDataUrl(source) ?? Buffer.from(await download(source, signal));
    const content = (compression ? gunzip(bytes) : bytes).toString();
    if (verification?.hash && verification.hash !== sha512(content)) throw new Error('a hash does not match');
    return content;
  };
  const { ignition, storage } = Ignition.parse(JSON.parse(config));
  for (const { path, contents } of storage.files) files.set(path, await read(contents));
  for (const child of ignition.config.merge) await runIgnition(await read(child), files, signal);
}

async function runCloudInit(
  userData: string,
  identity: MachineIdentity,
  files: Files,
  signal: AbortSignal,
): Promise<void> {
  const parts: Part[] = isMultipart(userData)
    ? readParts(userData)
    : [{ type: 'text/plain', headers: {}, body: userData }];
  for (const { type, headers, body } of parts) {
    if (type === 'text/x-include-once-url') {
      await runCloudInit(await download(body.trim(), signal), identity, files, signal);
      continue;
    }
    const isRendered = type !== 'text/cloud-config' && body.startsWith('## template: jinja');
    const config = CloudConfig.parse(parse(isRendered ? render(body, identity) : body));
    const { write_files: written, merge_how: rule = headers['Merge-Type'] } = config;
    if (written.length > 0 && !rule?.includes('list(append)')) files.clear();
    for (const { path, content, encoding } of written) {
      files.set(path, encoding ? Buffer.from(content, 'base64').toString() : content);
    }
  }
}

function render(template: string, { nodeName, providerID }: MachineIdentity): string {
  const [zone, id] = providerID.split('/').slice(-2);
  const values: Record<string, string | undefined> = {
    'ds.meta_data.local_hostname': nodeName,
    'ds.meta_data.local_hostname.split()[0]': nodeName,
    'v1.availability_zone': zone,
    'v1.instance_id': id,
  };
  return template.replace(
    /\{\{([^{}\n]*)\}\}/g,
    (_, name: string) => values[name.trim()] ?? `CI_MISSING_JINJA_VAR/${name.trim()}`,
  );
}
