import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { AUTOPROVISION, Registry } from './registry.ts';

const GATES = `gates:
  - {name: Early, stage: Alpha, default: false, description: a}
  - {name: Held, stage: Alpha, default: false, locked: true, description: b}
  - {name: Later, stage: Beta, default: true, description: c}
  - {name: Done, stage: GA, default: true, locked: true, description: d}
`;
const KNOWN = '; known gates: Early, Held, Later, Done, AllAlpha, AllBeta';

function load(gates, featureSet = 'featureGates:') {
  const folder = mkdtempSync(join(tmpdir(), 'featuregates-'));
  try {
    mkdirSync(join(folder, 'sets'));
    writeFileSync(join(folder, 'gates.yaml'), gates);
    writeFileSync(join(folder, 'sets', 'Default.yaml'), featureSet);
    return Registry.load(folder);
  } finally {
    rmSync(folder, { recursive: true });
  }
}

describe('the shipped registry', () => {
  const registry = Registry.load();

  test('has Autoprovision as an alpha gate that is off', () => {
    expect(registry.gates).toMatchObject([{ name: AUTOPROVISION, stage: 'Alpha', default: false }]);
  });

  test.each([
    ['Default', {}],
    ['', {}],
    ['TechPreviewNoUpgrade', { Autoprovision: true }],
    ['techpreviewnoupgrade', { Autoprovision: true }],
  ])('feature set %j gives %j', (name, values) => {
    expect(registry.featureSet(name)).toEqual(values);
  });

  test('lists the feature sets when asked for another', () => {
    expect(() => registry.featureSet('TechPreview')).toThrow(
      'unknown feature set "TechPreview"; known feature sets: Default, TechPreviewNoUpgrade',
    );
  });
});

describe('expand', () => {
  const registry = load(GATES);

  test.each([
    [{}, {}],
    [{ eARLY: true, Early: true }, { Early: true }],
    [{ allalpha: true }, { Early: true }],
    [{ AllBeta: false }, { Later: false }],
    [{ Early: false, AllAlpha: true }, { Early: false }],
    [{ AllAlpha: true, Early: false }, { Early: false }],
    [{ Done: true }, { Done: true }],
  ])('%j gives %j', (values, expanded) => {
    expect(registry.expand(values)).toEqual(expanded);
  });

  test.each([
    [{ 'New\nline': true }, 'unknown feature gate "New\\nline"'],
    [{ constructor: true }, 'unknown feature gate "constructor"'],
    [{ AllGA: true }, 'unknown feature gate "AllGA"'],
    [{ done: false }, 'feature gate Done is locked to true'],
    [{ Early: true, early: false }, 'feature gate Early is set to both true and false, in two spellings'],
  ])('%j is refused', (values, cause) => {
    expect(() => registry.expand(values)).toThrow(new Error(cause + KNOWN));
  });
});

describe('load', () => {
  test('reads a file that was saved on Windows, with empty documents', () => {
    const text = '\uFEFF---\r\n# none\r\n---\r\nfeatureGates:\r\n  early: true # why\r\n---\r\n';
    expect(load(GATES, text).featureSet('Default')).toEqual({ Early: true });
  });

  test.each([
    ['featureGates: {Erly: true}', /Default\.yaml: unknown feature gate "Erly"/],
    ['featureGates: {Early: yes}', /Default\.yaml: featureGates\.Early: .*expected boolean/],
    ['featureGates: {}\n---\nfeatureGates: {}', /Default\.yaml: expected one YAML document, found 2/],
    ['featureGates:\n\tEarly: true', /Default\.yaml: line 2: /],
  ])('names the file and the fault in %j', (text, message) => {
    expect(() => load(GATES, text)).toThrow(message);
  });

  test('refuses two gates that differ only by case', () => {
    const twin = '  - {name: EARLY, stage: Beta, default: true, description: e}';
    expect(() => load(GATES + twin)).toThrow(/gates\.yaml: gates: names must differ/);
  });
});
