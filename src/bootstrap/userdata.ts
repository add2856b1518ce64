import * as z from 'zod';
import type { UserData } from '../contracts/userdata.ts';
import { jsonText } from '../util/schemas.ts';
import { CloudInit } from './cloud-init.ts';
import { checked, UserDataError } from './errors.ts';
import { Config, Ignition } from './ignition-config.ts';
import { translate } from './ignition-translate.ts';
import { DETECTED, isMultipart, readParts } from './mime.ts';

const Versioned = jsonText(z.looseObject({ ignition: z.looseObject({ version: z.string() }) }));
const CLOUD_INIT = /^\s*(#cloud-config|## template: jinja|#!|#cloud-boothook|#include)/i;

/** Tells the format from the text. Ignition 2.x becomes 3.x. Throws UserDataError. */
export function readUserData(text: string): UserData {
  if (/^\s*\{/.test(text)) {
    const config = checked('Ignition', Versioned, text);
    const isOld = config.ignition.version.startsWith('2.');
    return new Ignition(isOld ? translate(config) : checked('Ignition', Config, config));
  }
  if (isMultipart(text)) return new CloudInit(readParts(text));
  if (CLOUD_INIT.test(text)) return new CloudInit([{ type: DETECTED, headers: {}, body: text }]);
  throw new UserDataError('the userdata is neither Ignition nor cloud-init');
}
