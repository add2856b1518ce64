// The Helm chart: the installation, built with markers where values go, and the markers turned into template actions.
import * as z from 'zod';
import pkg from '../package.json' with { type: 'json' };
import { OPERATOR } from '../src/api/names.ts';
import { Deployments, Namespaces, type Manifest } from '../src/kube/objects/resources.ts';
import { DEFAULT_PORT, OPERATOR_RESOURCES, operatorDeployment, REPLICAS } from '../src/install/deployment.ts';
import { installation, type InstallationOptions } from '../src/install/installation.ts';
import { monitoring } from '../src/install/monitoring.ts';
import { yamlStream } from '../src/install/yaml.ts';

const Fields = z.record(z.string(), z.unknown());

export const ChartValues = z.strictObject({
  image: z.string().regex(/^\S+$/).default(`${OPERATOR}:${pkg.version}`).describe("The operator's image."),
  args: z
    .array(
      z
        .string()
        .regex(/^--[a-z-]+=/)
        .meta({ not: { pattern: '^--(namespace|listen|leader-elect)=' } }),
    )
    .default([])
    .describe('Flags of `run`, each as --name=value, except --namespace, --listen and --leader-elect.'),
  monitoring: z.boolean().default(false).describe('Adds PodMonitors and alert rules.'),
  replicas: z.int().min(0).max(256).default(REPLICAS).describe('Of the operator.'),
  resources: Fields.default(OPERATOR_RESOURCES).describe("Of the operator's container."),
  env: z.array(Fields).default([]).describe('Extra environment, such as HTTPS_PROXY.'),
  imagePullSecrets: z.array(Fields).default([]).describe("Of the operator's pods."),
  nodeSelector: Fields.default({}).describe("Of the operator's pods."),
  tolerations: z.array(Fields).default([]).describe("Of the operator's pods."),
  global: Fields.optional().describe('Unused. Helm sets it in a subchart.'),
});

const NAMESPACE = '<namespace>';
const OPTIONS: InstallationOptions = {
  namespace: NAMESPACE,
  image: '<value:image>',
  args: ['<args>'],
  port: DEFAULT_PORT,
  leaderElect: true,
  monitoring: false,
};

const ACTIONS: [marker: RegExp, action: string][] = [
  // First, so that the alerts' own templates pass through Helm as text.
  [/\{\{/g, '{{ "{{" }}'],
  [new RegExp(NAMESPACE, 'g'), '{{ .Release.Namespace }}'],
  [/"<value:(\w+)>"/g, '{{ toJson .Values.$1 }}'],
  [/^( *)(\w+): "<optional>"$/gm, '$1{{- with .Values.$2 }}\n$1$2: {{ toJson . }}\n$1{{- end }}'],
  [/^( *)- "<each:(\w+)>"$/gm, '$1{{- range .Values.$2 }}\n$1- {{ toJson . }}\n$1{{- end }}'],
  // As in `manifests`, each $ is doubled for Kubernetes.
  [
    /^( *)- "<args>"$/gm,
    '$1{{- range .Values.args }}\n$1- {{ replace "$$" "$$$$" . | toJson }}\n$1{{- end }}',
  ],
];

/** File contents, by path within the chart. */
export function chartFiles(): Record<string, string> {
  const { version, description } = pkg;
  const chart = { apiVersion: 'v2', name: OPERATOR, description, version, appVersion: version };
  // Helm keeps its release in the namespace, so the chart cannot create it.
  const objects = installation(OPTIONS).filter(({ kind }) => kind !== Namespaces.kind);
  const schema = z.toJSONSchema(ChartValues, { io: 'input', target: 'draft-7' });
  return {
    // Admission policies are served from 1.30 on.
    'Chart.yaml': yamlStream([{ ...chart, kubeVersion: '>=1.30.0-0' }]),
    'values.yaml': yamlStream([ChartValues.parse({})]),
    'values.schema.json': `${JSON.stringify(schema, null, 2)}\n`,
    'templates/operator.yaml': template(objects.map(withMarkers)),
    'templates/monitoring.yaml': `{{- if .Values.monitoring }}\n${template(monitoring(NAMESPACE))}{{- end }}\n`,
  };
}

function withMarkers(object: Manifest): Manifest {
  if (object.kind !== Deployments.kind) return object;
  return operatorDeployment(OPTIONS, {
    replicas: '<value:replicas>',
    resources: '<value:resources>',
    env: ['<each:env>'],
    pod: { imagePullSecrets: '<optional>', nodeSelector: '<optional>', tolerations: '<optional>' },
  });
}

function template(objects: Manifest[]): string {
  // Quoted and on one line, a string stays a string whatever the namespace is called.
  const text = yamlStream(objects, {
    defaultStringType: 'QUOTE_DOUBLE',
    defaultKeyType: 'PLAIN',
    doubleQuotedAsJSON: true,
    lineWidth: 0,
  });
  return ACTIONS.reduce((result, [marker, action]) => result.replace(marker, action), text);
}
