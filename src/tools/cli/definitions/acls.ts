import { type Command, Option } from 'commander';
import { oneOf, reject, repeated, withConnectFlags } from '../flags.ts';

const NOTES = `
The flags that take a name, a principal, a host or an operation can be repeated. The name * stands for all of its type,
and so does User:*. A denial wins over any ACL that allows. --remove without a principal removes all ACLs of a resource.

Examples:
  klamm acls --add --allow-principal User:shop --producer --consumer --topic orders --group shop
  klamm acls --add --allow-principal User:audit --operation Read --topic eu. --resource-pattern-type prefixed
  klamm acls --list --topic eu.orders --resource-pattern-type match
  klamm acls --remove --allow-principal User:shop --producer --topic orders --force`;

export function defineAcls(program: Command): void {
  const patternType = new Option(
    '--resource-pattern-type <type>',
    'how names are meant; any finds a name of either type, and match all ACLs that apply to it',
  );
  const command = program
    .command('acls')
    .description('list, add and remove ACLs, as kafka-acls does')
    .option('--list', 'list the ACLs of the named resources, or of all')
    .option('--add', 'add ACLs')
    .option('--remove', 'remove ACLs, after asking')
    .option('--topic <name>', 'a topic', repeated)
    .option('--group <id>', 'a group', repeated)
    .option('--cluster', 'the cluster')
    .option('--transactional-id <id>', 'a transactional id', repeated)
    .option('--delegation-token <id>', 'a delegation token, which only Kafka has', repeated)
    .option('--user-principal <principal>', 'a user as the owner of such tokens', repeated)
    .addOption(oneOf(patternType, ['literal', 'prefixed', 'any', 'match']).default('literal'))
    .option('--allow-principal <principal>', 'who is allowed, as in User:alice', repeated)
    .option('--deny-principal <principal>', 'who is denied', repeated)
    .option('--allow-host <address>', 'from where it is allowed (default: *)', repeated)
    .option('--deny-host <address>', 'from where it is denied (default: *)', repeated)
    .option('--operation <name>', 'such as Read, Write, Create, Delete, Alter or Describe (default: All)', repeated)
    .option('--producer', 'Write, Describe and Create on topics, and Write and Describe on transactional ids')
    .option('--consumer', 'Read and Describe on topics, and Read on groups')
    .option('--idempotent', 'with --producer, IdempotentWrite on the cluster too')
    .option('--principal <principal>', 'list only the ACLs of this principal', repeated)
    .option('--force', 'remove without asking')
    .option('--json', 'print JSON');
  reject(withConnectFlags(command), {
    '--bootstrap-controller <address>': 'use --bootstrap-server',
    '--authorizer-properties <properties>': 'use --bootstrap-server',
  })
    .addHelpText('after', NOTES)
    .action(async (flags) => (await import('../admin/acls.ts')).acls(flags));
}
