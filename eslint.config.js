import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import regexp from 'eslint-plugin-regexp';
import ts from 'typescript-eslint';

// A folder of src/ may import only from those after it.
const layers = [
  'cli',
  'sandbox',
  'commands',
  'install',
  'fleet',
  'election',
  'cluster',
  'gates',
  'approval',
  'platforms',
  'providers',
  'karpenter',
  'bootstrap',
  'contracts',
  'api',
  'kube',
  'util',
];
const siblings = { platforms: ['hypershift', 'cluster-api'], providers: ['aws', 'azure', 'unbounded'] };

/** For a layer, or for one of the platforms or providers in it, which must not import each other. */
function importRule(layer, folder = '') {
  const forbidden = layers.slice(0, layers.indexOf(layer));
  if (['gates', 'platforms'].includes(layer)) forbidden.push('providers');
  if (folder) forbidden.push(...siblings[layer].filter((other) => other !== folder));
  const patterns = forbidden.map((name) => ({
    regex: `^(\\.\\./)+${name}/`,
    message: `${layer}/ must not import ${name}/: see docs/architecture.md.`,
  }));
  return {
    files: [`src/${layer}/${folder && `${folder}/`}**`],
    rules: { 'no-restricted-imports': ['error', { patterns }] },
  };
}

const USE_CLOCK = 'Take time and timers from an injected Clock.';
const clockRule = {
  files: ['src/**/*.ts'],
  ignores: ['src/sandbox/**', 'src/util/clock.ts', '**/*.test.ts'],
  rules: {
    'no-restricted-globals': [
      'error',
      ...['setTimeout', 'setInterval'].map((name) => ({ name, message: USE_CLOCK })),
    ],
    'no-restricted-properties': [
      'error',
      ...['Date', 'performance'].map((object) => ({ object, property: 'now', message: USE_CLOCK })),
    ],
  },
};

export default defineConfig(
  { ignores: ['dist'] },
  js.configs.recommended,
  {
    // One slow match holds up every cluster, so each expression must take linear time.
    plugins: { regexp },
    rules: {
      'regexp/no-super-linear-backtracking': ['error', { report: 'potential' }],
      'regexp/no-super-linear-move': ['error', { report: 'potential', ignorePartial: false }],
    },
  },
  {
    // The plugin misses these two shapes. They are refused on sight, except in tests, which match their own text.
    ignores: ['**/*.test.ts'],
    rules: {
      'no-restricted-syntax': [
        'error',
        {
          selector: String.raw`Literal[regex.pattern=/(?<!\\)\.[*+][^|]*(?<!\\)\.[*+][^|]*[^|)?]/]`,
          message: 'Two wildcards with more to match after them take quadratic time. Use indexOf or split.',
        },
        {
          selector: String.raw`Literal[regex.pattern=/(?<!\\)\|[^()]*(?<!\\)\)[*+]/]`,
          message: 'Repeated alternatives take exponential time if they overlap. Use a character class.',
        },
      ],
    },
  },
  { files: ['**/*.js'], languageOptions: { globals: { process: 'readonly', console: 'readonly' } } },
  { files: ['**/*.ts'], extends: [ts.configs.strict] },
  {
    files: ['src/**/*.ts', 'hack/**/*.ts', 'test/{support,chaos}/**/*.ts'],
    ignores: ['**/*.test.ts'],
    extends: [ts.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-module-boundary-types': 'error',
      '@typescript-eslint/restrict-template-expressions': [
        'error',
        { allowNumber: true, allowBoolean: true },
      ],
      '@typescript-eslint/no-confusing-void-expression': ['error', { ignoreArrowShorthand: true }],
      '@typescript-eslint/no-unused-vars': ['error', { ignoreRestSiblings: true }],
      complexity: ['error', 25],
      'max-depth': ['error', 4],
      'max-params': ['error', 5],
    },
  },
  clockRule,
  layers.slice(1).map((layer) => importRule(layer)),
  Object.entries(siblings).flatMap(([layer, folders]) => folders.map((folder) => importRule(layer, folder))),
);
