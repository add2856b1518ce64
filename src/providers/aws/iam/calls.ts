// The operator's calls to IAM. Only the removal of a cluster loads this file, and with it IAM's SDK.
import {
  DeleteInstanceProfileCommand,
  GetInstanceProfileCommand,
  IAMClient,
  paginateListInstanceProfiles,
  RemoveRoleFromInstanceProfileCommand,
  type IAMClientConfig,
} from '@aws-sdk/client-iam';

export class IamCalls {
  readonly #client: IAMClient;
  readonly #options: { abortSignal: AbortSignal };

  /** From the region in `config`, the SDK finds the one endpoint that IAM has in that partition. */
  constructor(config: IAMClientConfig, abortSignal: AbortSignal) {
    this.#client = new IAMClient(config);
    this.#options = { abortSignal };
  }

  async listProfiles(PathPrefix: string): Promise<unknown[]> {
    const pages = paginateListInstanceProfiles({ client: this.#client }, { PathPrefix }, this.#options);
    const profiles: unknown[] = [];
    for await (const page of pages) {
      profiles.push(...(page.InstanceProfiles ?? []));
      if (!page.IsTruncated) break;
    }
    return profiles;
  }

  async getProfile(InstanceProfileName: string): Promise<unknown> {
    const command = new GetInstanceProfileCommand({ InstanceProfileName });
    return (await this.#client.send(command, this.#options)).InstanceProfile;
  }

  async removeRole(InstanceProfileName: string, RoleName: string): Promise<void> {
    const command = new RemoveRoleFromInstanceProfileCommand({ InstanceProfileName, RoleName });
    await this.#client.send(command, this.#options);
  }

  async deleteProfile(InstanceProfileName: string): Promise<void> {
    await this.#client.send(new DeleteInstanceProfileCommand({ InstanceProfileName }), this.#options);
  }
}
