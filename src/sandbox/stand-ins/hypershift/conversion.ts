import type { IncomingMessage } from 'node:http';
import { createServer, type Server } from 'node:https';
import { json } from 'node:stream/consumers';
import * as z from 'zod';
import type { Manifest } from '../../../kube/objects/resources.ts';
import { isRecord } from '../../../util/json.ts';
import { base64 } from '../../../util/schemas.ts';
import { closeServer, listenOnLoopback } from '../../servers/loopback.ts';
import { Authority } from '../../servers/pki.ts';
import { AwsMachineTemplates, MachineDeployments } from './api.ts';

const MachineDeployment = z.looseObject({
  spec: z.looseObject({
    template: z.looseObject({
      spec: z.looseObject({ infrastructureRef: z.looseObject({ kind: z.string(), name: z.string() }) }),
    }),
  }),
});
const Review = z.object({
  apiVersion: z.string(),
  kind: z.string(),
  request: z.object({ uid: z.string(), desiredAPIVersion: z.string(), objects: z.array(z.looseObject({})) }),
});

/** A stand-in for the webhook in HyperShift's operator that serves MachineDeployments as v1beta1. */
export class ConversionWebhook {
  /** While this is set, MachineDeployments can be read only as v1beta2, the version in which they are stored. */
  isDown = false;
  readonly #server: Server;
  readonly #ca: string;
  #endpoint = '';

  private constructor(server: Server, ca: string) {
    this.#ca = ca;
    this.#server = server.on('request', (request, response) => {
      this.#answer(request).then(
        (body) => response.writeHead(200, { 'content-type': 'application/json' }).end(body),
        () => response.writeHead(503).end(),
      );
    });
  }

  static async start(): Promise<ConversionWebhook> {
    const authority = await Authority.create('conversion-ca');
    const server = createServer(await authority.issueServer([]));
    const webhook = new ConversionWebhook(server, authority.cert);
    webhook.#endpoint = await listenOnLoopback(server);
    return webhook;
  }

  /** Points the CRD of MachineDeployments at this webhook. Other CRDs are returned as they are. */
  plugInto(crd: Manifest): Manifest {
    if (!crd.metadata.name.startsWith(`${MachineDeployments.plural}.`) || !isRecord(crd.spec)) return crd;
    const clientConfig = { url: `https://${this.#endpoint}/convert`, caBundle: base64(this.#ca) };
    const conversion = { strategy: 'Webhook', webhook: { clientConfig, conversionReviewVersions: ['v1'] } };
    return { ...crd, spec: { ...crd.spec, conversion } };
  }

  close(): void {
    closeServer(this.#server);
  }

  async #answer(message: IncomingMessage): Promise<string> {
    if (this.isDown) throw new Error('the webhook is down');
    const { request, ...type } = Review.parse(await json(message));
    const convertedObjects = request.objects.map((object) => convert(object, request.desiredAPIVersion));
    const response = { uid: request.uid, result: { status: 'Success' }, convertedObjects };
    return JSON.stringify({ ...type, response });
  }
}

/** Of the fields that the stand-in writes, the two versions differ only in how they refer to the template. */
function convert(object: object, apiVersion: string): object {
  const converted = MachineDeployment.safeParse(object).data;
  if (!converted) return { ...object, apiVersion };
  const machine = converted.spec.template.spec;
  const { kind, name } = machine.infrastructureRef;
  machine.infrastructureRef =
    apiVersion === MachineDeployments.apiVersion
      ? { kind, name, apiGroup: AwsMachineTemplates.apiVersion.split('/')[0] }
      : { kind, name, apiVersion: AwsMachineTemplates.apiVersion };
  return { ...converted, apiVersion };
}
