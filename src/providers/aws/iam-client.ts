// The parts of the IAM SDK that sdk.ts uses. Only a cluster's removal loads them, and the bundle drops the rest.
export {
  DeleteInstanceProfileCommand,
  GetInstanceProfileCommand,
  IAMClient,
  ListInstanceProfilesCommand,
  RemoveRoleFromInstanceProfileCommand,
} from '@aws-sdk/client-iam';
