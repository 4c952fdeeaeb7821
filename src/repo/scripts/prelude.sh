# Prepended to every script. $1 is the directory to operate on, and $2 is the task branch.
# `script_runner.rs` sets MAX_COMMITTED_FILE_BYTES.
set -eu
directory=$1 branch=$2
shift 2

# The agent can write to .git, so its configuration must not be able to run a program or prompt for input.
export GIT_CEILING_DIRECTORIES="${directory%/*}" GIT_TERMINAL_PROMPT=0 GIT_EDITOR=true GIT_LITERAL_PATHSPECS=1 LC_ALL=C
export SSH_ASKPASS=false SSH_ASKPASS_REQUIRE=force
git() {
  command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c commit.gpgSign=false -c gc.auto=0 \
    -c maintenance.auto=false -c submodule.recurse=false "$@"
}

# Exit codes that `script_runner.rs` maps to `ScriptError` variants.
EXIT_MISSING_PATH=90 EXIT_MISSING_COMMITS=91 EXIT_FAILED=92

# Reports a `ScriptFailure`.
fail() { # variant name, then its fields
  echo "$*" >&2
  exit $EXIT_FAILED
}

enter_directory() {
  [ -d "$directory" ] || exit $EXIT_MISSING_PATH
  cd "$directory"
}

# Call only from a thread's single running job. No other git process runs then, so every lock file is stale.
enter_and_clear_locks() {
  enter_directory
  [ -e .git ] || fail MissingGitDirectory
  find .git -name objects -prune -o -name '*.lock' -type f -exec rm -f {} +
  mkdir -p .git/threadcrew
}

require_commits() {
  [ $# -eq 0 ] || git rev-list --no-walk --quiet "$@" -- 2>/dev/null || exit $EXIT_MISSING_COMMITS
}

# Shares the project's objects through git alternates if they are accessible. Otherwise the caller sends a pack.
configure_alternates() { # git directory, project git directory, shallow commits
  [ ! -d "$2/objects" ] || echo "$2/objects" >"$1/objects/info/alternates"
  [ -z "$3" ] || printf %s "$3" >"$1/shallow"
}

# Has the hashes of the files that `setup` created and .git/info/exclude names.
SETUP_INDEX_FILE=.git/threadcrew/setup-index

# Prints the first new or changed file that is larger than both $1 KiB and $2 bytes.
find_large_change() {
  # Each path gets the prefix `./`, because `find` would parse a leading `-` as an option.
  git ls-files -zmo --exclude-standard | xargs -0 printf './%s\0' |
    xargs -0 sh -c 'bytes=$1; shift; find "$@" -prune -type f -size "+$0k" -size "+${bytes}c"' "$1" "$2" 2>/dev/null |
    sed -n '1s|^\./||p'
}

# Fails if a new or changed file is larger than the free disk space, because `git add` stores a copy of it.
# Only a file over the commit limit is named for deletion, because any other may be the agent's work.
require_space_for_changes() {
  free_kib=$(df -Pk . 2>/dev/null | sed -n 's/.* \([0-9][0-9]*\)  *[0-9]*% .*/\1/p')
  [ -n "$(find_large_change "$free_kib" 0)" ] || return 0
  oversized_file=$(find_large_change "$free_kib" "$MAX_COMMITTED_FILE_BYTES")
  [ -z "$oversized_file" ] || fail FileExceedsFreeSpace "$oversized_file"
  fail InsufficientDiskSpace
}

# Stages the working tree, including the files from `setup` that an agent has changed.
stage_all_changes() {
  require_space_for_changes
  git add -A || return
  [ ! -f $SETUP_INDEX_FILE ] ||
    (export GIT_INDEX_FILE=$SETUP_INDEX_FILE && git ls-files -z --modified) | git update-index --add --remove -z --stdin
}

# Runs git with a temporary index of the working tree. The real index is unchanged, so an agent may run concurrently.
run_git_on_working_tree() (
  export GIT_INDEX_FILE="$directory/.git/index.$$"
  trap 'rm -f "$GIT_INDEX_FILE"' EXIT
  [ ! -f .git/index ] || cp -p .git/index "$GIT_INDEX_FILE"
  stage_all_changes && git "$@"
)

get_merge_base() {
  git merge-base HEAD refs/threadcrew/target
}

# Sets the task branch to commit $1 and points HEAD at it, without changing the working tree.
attach_head() {
  git update-ref "refs/heads/$branch" "$1"
  git symbolic-ref HEAD "refs/heads/$branch"
}

# Deletes untracked files. Some tools create read-only directories.
clean_working_tree() { # options for `git clean`
  git clean -ffdq "$@" 2>/dev/null || { find . -type d ! -perm -700 -exec chmod u+rwx {} \; && git clean -ffdq "$@"; }
}

is_ancestor_of_head() {
  git merge-base --is-ancestor "$1" HEAD
}

merge_commit() {
  git merge -q --ff --no-edit --no-verify-signatures "$@" >&2
}

# Prints the user commits that were previously merged into this clone.
list_merged_user_commits() {
  git for-each-ref --format='%(objectname)' refs/threadcrew/theirs
}

# The project's local submodule repositories need no network or credentials, but may lack a commit.
# On failure, retries with the URLs in .gitmodules.
update_submodules() { # path, then options
  path=$1
  shift
  set -- -c protocol.file.allow=always submodule -q update --init --recursive "$@" -- "$path"
  git "$@" 2>/dev/null || { git submodule -q sync --recursive -- "$path" && git "$@"; }
}

list_changed_submodules() {
  [ -f .gitmodules ] || return 0
  git submodule -q foreach --recursive 'git -c core.fsmonitor=false diff --quiet --no-ext-diff HEAD || echo "$displaypath"'
}

# A merge updates a submodule's gitlink but not its working tree, and `git add -A` would revert the gitlink.
# Checks out the gitlink commit, unless the agent moved the submodule since the last sync (refs/threadcrew/agreed).
sync_submodules() {
  [ -f .git/threadcrew/submodules ] || return 0
  git -c core.quotePath=false ls-files -s | grep '^160000 [0-9a-f]* 0' | while read -r _ gitlink _ path; do
    [ -e "$path/.git" ] || continue
    submodule_head=$(git -C "$path" rev-parse HEAD)
    if [ "$submodule_head" != "$gitlink" ]; then
      [ "$submodule_head" = "$(git -C "$path" rev-parse -q --verify refs/threadcrew/agreed)" ] || continue
      update_submodules "$path" --checkout </dev/null >&2 || fail SubmoduleUpdate "$gitlink" "$path"
    fi
    git -C "$path" update-ref refs/threadcrew/agreed HEAD
  done
}

# Lists the paths that the last commit left out for their size, NUL-terminated.
OVERSIZED_PATHS_FILE=.git/threadcrew/oversized

# Resets the index entries of the paths in OVERSIZED_PATHS_FILE to commit $1.
unstage_oversized_files() {
  [ ! -s $OVERSIZED_PATHS_FILE ] || git reset -q --pathspec-from-file=$OVERSIZED_PATHS_FILE --pathspec-file-nul "$1" --
}

# Commits the working tree, completing any merge or rebase in progress, and leaves HEAD on the task branch.
commit_all_changes() { # message, then the paths from `copy`
  message=$1
  shift
  sync_submodules
  attempt_count=0
  while [ -d .git/rebase-merge ] || [ -d .git/rebase-apply ]; do
    [ $((attempt_count += 1)) -le 100 ] || fail UnfinishedRebase
    git add -A
    git rebase --continue >&2 || true
  done
  stage_all_changes
  unstage_oversized_files HEAD
  [ $# -eq 0 ] || git rm -rqf --cached --ignore-unmatch -- "$@"
  if [ -f .git/MERGE_HEAD ] || ! git diff --cached --quiet --no-ext-diff; then
    git commit -q --allow-empty-message -m "$message" >&2
  fi
  if [ "$(git symbolic-ref -q HEAD)" != "refs/heads/$branch" ]; then
    # The agent switched away from the task branch, which may have commits that HEAD lacks.
    if branch_tip=$(git rev-parse -q --verify "refs/heads/$branch"); then
      merge_commit -X ours "$branch_tip" || { git merge --abort && merge_commit -s ours "$branch_tip"; }
    fi
    attach_head HEAD
  fi
  sync_submodules
}
