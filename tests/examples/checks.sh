# shellcheck shell=bash
# What the scripts of this folder share. They take a program first, and run in a scratch folder.

program=$(realpath "$1")
# shellcheck disable=SC2034 # for the scripts that source this one
ranks=$(realpath "$(dirname "$0")/../distributed/ranks")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder" || exit

fail() {
  echo "failed: $*" >&2
  exit 1
}

# same WHAT ACTUAL EXPECTED
same() { [[ -n $2 && $2 == "$3" ]] || fail "$1: got \"$2\", but expected \"$3\""; }

# refused WORDS ARGUMENT...
refused() {
  local status=0 message
  message=$("$program" "${@:2}" 2>&1) || status=$?
  [[ $status == 1 && $message == *"$1"* ]] || fail "${*:2}: status $status, and: $message"
  [[ $message != *epoch\ 1* && $message != *training:* ]] || fail "${*:2}: refused only after training"
}
