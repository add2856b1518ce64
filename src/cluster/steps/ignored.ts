// The condition NothingIgnored.
import { ON_AUTOPROVISIONERS, unknownAnnotation } from '../../api/annotations.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { Inputs } from '../context.ts';
import { ignoredHibernations, ignoredRaises, whyIgnored } from '../decide/ignored.ts';
import type { Reporter } from '../status/report.ts';

/** Looks only at the Autoprovisioner, since one policy may well hold the settings of several platforms. */
export function reportIgnored({ cluster, provisioner, resolution }: Inputs, report: Reporter): void {
  const annotation = unknownAnnotation(provisioner?.metadata.annotations ?? {}, ON_AUTOPROVISIONERS);
  if (annotation) report.fail('NothingIgnored', new ConditionError('UnknownAnnotation', annotation));

  const sentences = Object.entries(resolution.origins).flatMap(([setting, source]) => {
    const reason = source === 'override' && whyIgnored(setting, cluster, resolution.settings);
    return reason ? [`${setting} is ignored: ${reason}`] : [];
  });
  sentences.push(...ignoredRaises(provisioner?.spec.limits, resolution));
  if (sentences.length > 0)
    report.fail('NothingIgnored', new ConditionError('SettingIgnored', sentences.join('; ')));

  const [unordered] = ignoredHibernations(cluster, resolution);
  if (unordered) report.fail('NothingIgnored', new ConditionError('HibernationNotOrdered', unordered));
}
