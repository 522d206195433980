# kcat, which wraps librdkafka. programs.ts describes the command line. kcat has no `copy`.
set -eu
action=$1 address=$2 topic=$3
shift 3
case $action in
  produce) for value; do echo "$value:$value"; done | kcat -b "$address" -P -K : -t "$topic" ;;
  consume) exec kcat -b "$address" -X auto.offset.reset=earliest -c "$2" -G "$1" "$topic" ;;
  *) echo "kcat cannot $action" >&2 && exit 2 ;;
esac
