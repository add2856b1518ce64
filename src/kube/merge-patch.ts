import jsonMergePatch from 'json-merge-patch';

/** The JSON merge patch that turns one value into the other. Undefined fields count as absent. */
export function mergePatch(from: object, to: object): object {
  return jsonMergePatch.generate(asJson(from), asJson(to)) ?? {};
}

function asJson(value: object): object {
  return JSON.parse(JSON.stringify(value)) as object;
}
