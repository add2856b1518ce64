import { mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { scratchFolder } from './processes.ts';
import { ensureTools, installOnce } from './tools.ts';

beforeEach(() => {
  vi.stubEnv('XDG_CACHE_HOME', scratchFolder('cache'));
  vi.stubEnv('PATH', scratchFolder('path'));
  vi.stubEnv('KUBEBUILDER_ASSETS', '');
});
afterEach(() => vi.unstubAllEnvs());

test('takes the tools from KUBEBUILDER_ASSETS before PATH', async () => {
  const assets = scratchFolder('assets');
  vi.stubEnv('KUBEBUILDER_ASSETS', assets);
  const add = (folder, names) =>
    names.forEach((name) => writeFileSync(join(folder, name), '', { mode: 0o755 }));
  add(assets, ['etcd', 'kube-apiserver', 'kubectl']);
  add(process.env.PATH, ['kubectl', 'kube-controller-manager']);
  expect(await ensureTools()).toMatchObject({
    kubectl: join(assets, 'kubectl'),
    'kube-controller-manager': join(process.env.PATH, 'kube-controller-manager'),
  });
});

test('says what to install when there are no tools and no installer', async () => {
  await expect(ensureTools()).rejects.toThrow(
    /needs etcd, kube-apiserver.*install micromamba, mamba or conda/,
  );
});

test('callers at once install once, after removing what a failed install left', async () => {
  const folder = join(scratchFolder('install'), 'tool');
  const create = (file) => {
    mkdirSync(folder);
    writeFileSync(join(folder, file), '');
  };
  const failing = async () => {
    create('half');
    throw new Error('cut short');
  };
  await expect(installOnce(folder, failing)).rejects.toThrow('cut short');

  const install = vi.fn(async () => create('whole'));
  await Promise.all([installOnce(folder, install), installOnce(folder, install)]);
  expect(install).toHaveBeenCalledOnce();
  expect(readdirSync(folder).filter((file) => !file.startsWith('.'))).toEqual(['whole']);
});
