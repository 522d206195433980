// Command lines that Kafka's tools and Klamm's commands each run in order, on three brokers. A line opens with a mark:
//
//   =  both succeed, and print the same           ~  the same, but for an order that a hash table gives
//   1  both exit with 1, and print the same       !  both exit with 1, and Klamm's one line holds the text after the #
//   ?  as !, but Kafka's tool prints its error and exits with 0
//   -  Klamm runs it, to set something up         *  Klamm runs it until its output matches the pattern after the #
//
// `@` is a name that differs between the two runs, and `$A` and `$B` are the first broker's log directories. A word that
// opens with `{` or `<` stands for a file with that text, without the `<`.

const plan = (...partitions: string[]) => `{"version":1,"partitions":[${partitions.map((each) => `{${each}}`)}]}`;
const at = (topic: string, partition: number, rest = '') => `"topic":"${topic}","partition":${partition}${rest}`;
const on = (topic: string, partition: number, replicas: string, dirs = '') =>
  at(topic, partition, `,"replicas":[${replicas}]${dirs && `,"log_dirs":[${dirs}]`}`);
const file = (...partitions: string[]) => `--reassignment-json-file ${plan(...partitions)}`;

export const OLDER = `
= topics --create --topic old-@ --replica-assignment 2:3,3:2 --config retention.ms=-1
! topics --create --topic old-@ # already exists
! topics --create --topic none --replication-factor 4 # cannot be reached
! topics --alter --topic old-@ --partitions 1 # partition
! topics --describe --topic none # No topic matches
= topics --describe --topic old-@
= topics --list --topic old-@,kept
= configs --alter --topic old-@ --add-config segment.ms=70000
! configs --alter --topic old-@ --add-config segment.ms=soon # segment.ms
? configs --describe --topic none # There is no topic
= configs --describe --topic old-@
= get-offsets --topic kept --time earliest
! get-offsets --topic none # No partition matches
= log-dirs --describe --topic-list none --broker-list 2
! log-dirs --describe --broker-list 7 # no live broker 7
= delete-records --offset-json-file ${plan(at('old-@', 0, ',"offset":-1'))}
? delete-records --offset-json-file ${plan(at('old-@', 0, ',"offset":99'))} # outside the log
~ consumer-groups --reset-offsets --group old-@ --topic kept --to-offset 1 --execute
= consumer-groups --describe --group old-@
? consumer-groups --describe --group none # does not exist
? consumer-groups --delete-offsets --group old-@ --topic kept:1,9 # no such topic or partition
= consumer-groups --delete --group old-@
? consumer-groups --delete --group old-@ # Cannot delete the group`;

export const ACLS = `
= acls --list
= acls --add --allow-principal User:a --operation Read --topic one
~ acls --add --allow-principal User:a --deny-principal User:b --deny-host 10.0.0.1 --operation read --operation DescribeConfigs --topic one
~ acls --add --allow-principal User:c --producer --idempotent --consumer --topic on --group g --transactional-id x --resource-pattern-type PREFIXED
~ acls --add --allow-principal User:* --cluster --delegation-token d --user-principal User:u
~ acls --list
~ acls --list --topic one --resource-pattern-type match --principal User:a --principal User:c --principal User:z
= acls --remove --allow-principal User:a --operation Read --topic one --force
~ acls --list --topic one --cluster
= acls --remove --topic one --group g --transactional-id x --resource-pattern-type match --force
= acls --remove --cluster --delegation-token d --user-principal User:u --force
= acls --list`;

export const FEATURES = `
= features describe
= features describe --node-id 2
= features upgrade --release-version 4.4 --dry-run
= features upgrade --metadata 4.4 --dry-run
1 features upgrade --feature group.version=9 --feature share.version=2
1 features downgrade --release-version 3.9 --unsafe --dry-run
= features disable --feature group.version --dry-run
= features downgrade --feature group.version=0
* features describe # group.version .* FinalizedVersionLevel: 0
= features upgrade --feature group.version=1`;

const SWAP = file(on('led-@', 0, '3,2'), on('led-@', 1, '2,3'));

export const ELECTIONS = `
- topics --create --topic led-@ --replica-assignment 2:3,3:2
= leader-election --election-type preferred --topic led-@ --partition 0
= reassign-partitions --execute ${SWAP}
= leader-election --election-type PREFERRED --path-to-json-file {"partitions":[{${at('led-@', 0)}}]}
= leader-election --election-type preferred --all-topic-partitions
* topics --describe --topic led-@ # Leader: 3[^]*Leader: 2
= leader-election --election-type unclean --topic led-@ --partition 1
1 leader-election --election-type preferred --path-to-json-file {"partitions":[{${at('led-@', 0)}},{${at('led-@', 7)}},{${at('none', 0)}}]}`;

const TOPICS_FILE = '--topics-to-move-json-file {"version":1,"topics":[{"topic":"big-@"}]}';
const [AWAY, IN_A, IN_B] = [on('big-@', 0, '2'), on('big-@', 0, '1', '"$A"'), on('big-@', 0, '1', '"$B"')].map((each) =>
  file(each),
);

/** `big-@` has one replica, on the first broker, and too many records to pass a throttle. */
export const REASSIGNMENTS = `
- reassign-partitions --execute ${IN_A}
* reassign-partitions --verify ${IN_A} # completed successfully
= reassign-partitions --list
= reassign-partitions --generate ${TOPICS_FILE} --broker-list 3,7
! reassign-partitions --execute ${file(on('big-@', 0, '7'))} # no live broker 7
! reassign-partitions --execute ${file(on('big-@', 4, '1'))} # no such topic or partition
! reassign-partitions --execute ${file(on('big-@', 0, '1', '"/none"'))} # no such log directory
1 reassign-partitions --execute ${file(on('big-@', 0, '1,2'))} --disallow-replication-factor-change
= reassign-partitions --execute ${AWAY} --throttle 1
= configs --describe --topic big-@
~ configs --describe --broker 2
= reassign-partitions --list
= reassign-partitions --verify ${AWAY}
! reassign-partitions --execute ${AWAY} # --additional
= reassign-partitions --execute ${AWAY} --throttle 2 --additional
= reassign-partitions --cancel ${AWAY}
= configs --describe --topic big-@
= reassign-partitions --verify ${AWAY} --preserve-throttles
= reassign-partitions --execute ${IN_B} --replica-alter-log-dirs-throttle 1
= reassign-partitions --verify ${IN_B}
= reassign-partitions --cancel ${IN_B}
* reassign-partitions --verify ${IN_B} --preserve-throttles # is not being moved
= reassign-partitions --verify ${IN_B}
= reassign-partitions --execute ${AWAY}
* reassign-partitions --verify ${AWAY} --preserve-throttles # is completed
= reassign-partitions --verify ${AWAY}`;

/** `open` has written to both partitions of `kept`, and `idle` nothing. */
export const TRANSACTIONS = `
~ transactions list
= transactions list --duration-filter 0 --transactional-id-pattern op.*
! transactions list --transactional-id-pattern ( # list transactions
~ transactions describe --transactional-id open
= transactions describe --transactional-id idle
! transactions describe --transactional-id none # no such transactional id
~ transactions describe-producers --topic kept --partition 0
= transactions describe-producers --topic kept --partition 1 --broker-id 3
= transactions find-hanging --topic kept --max-transaction-timeout 0
! transactions abort --topic kept --partition 0 --start-offset 77 # No open transaction`;

/** `end-@` has written to partition 0 of `end-@`. In partition 1 a transaction hangs, where the broker lets one. */
export const ENDINGS = `
= transactions find-hanging --broker-id 2
= transactions abort --topic end-@ --partition 1 --start-offset 0
* transactions describe-producers --topic end-@ --partition 1 # None
= transactions forceTerminateTransaction --transactionalId end-@
* transactions describe-producers --topic end-@ --partition 0 # None`;

/** `busy` has a member, which reads `kept`. */
export const SHARE_GROUPS = `
~ share-groups --reset-offsets --group s-@ --topic kept --to-earliest --execute
= share-groups --describe --group s-@ --group busy --verbose
= share-groups --describe --group busy --members
= share-groups --describe --group busy --members --verbose
= share-groups --describe --group busy --state --verbose
= share-groups --describe --group s-@ --members
~ share-groups --list
= share-groups --list --state stable
~ share-groups --reset-offsets --group s-@ --all-topics --to-latest --dry-run --export
= share-groups --reset-offsets --group s-@ --topic kept:1 --to-offset 99 --execute
= share-groups --reset-offsets --group s-@ --topic kept:0 --to-datetime 2100-01-01T00:00:00.000 --dry-run
= share-groups --reset-offsets --group s-@ --from-file <kept,0,1 --execute
~ share-groups --reset-offsets --group s-@ --all-topics --to-current --dry-run
= share-groups --describe --group s-@
! share-groups --reset-offsets --group busy --all-topics --to-latest --execute # Stop its members
? share-groups --describe --group none # not found
? share-groups --delete --group busy # members
? share-groups --delete --group none # no share group none
? share-groups --delete-offsets --group s-@ --topic kept --topic none # in none
= share-groups --describe --group s-@
= share-groups --delete --group s-@`;

/** These come out the same whatever the brokers are. */
export const WITHOUT_BROKER = `
! delete-records --offset-json-file {"partitions":[{"topic":"old-@"}]} # needs a topic and a partition
! acls --add --topic one # --allow-principal
! acls --add --allow-principal a --topic one # no principal
! acls --add --allow-principal User:a # Name a resource
! acls --add --allow-principal User:a --operation Write --group g # no operation "Write"
! acls --add --allow-principal User:a --topic one --resource-pattern-type any # literal or prefixed
! acls --add --allow-principal User:a --consumer --topic one # --group
= features version-mapping
${['3.3', '3.9-IV0', '4.0-IV1', '4.0.2', '4.1', '4.2-IV0', '4.3'].map((each) => `= features version-mapping --release-version ${each}`).join('\n')}
! features version-mapping --release-version 4.5 # is no release
= features feature-dependencies --feature metadata.version=17 --feature eligible.leader.replicas.version=1 --feature share.version=2
! features feature-dependencies --feature share.version=3 # no level 3
! features upgrade # --feature
! features upgrade --release-version 4.4 --feature share.version=1 # cannot be used with
! leader-election --election-type preferred --path-to-json-file {"partitions":[{${at('led-@', 0)}},{${at('led-@', 0)}}]} # twice
! leader-election --election-type preferred --topic led-@ # --partition
! leader-election --all-topic-partitions # --election-type
! reassign-partitions --generate ${TOPICS_FILE} --broker-list 1,1 # each id once
! reassign-partitions --execute ${file(on('big-@', 0, '1,1'))} # each broker only once
! transactions find-hanging # --topic or --broker-id
! transactions abort --topic kept --partition 0 --producer-id 1 # --producer-epoch
! share-groups --reset-offsets --group s-@ --all-topics --to-latest # --dry-run, --execute
! share-groups --list --state assigning # is none of`;
