# Makes $pushed_commit an ancestor of HEAD without its changes. $base_commit is its newest commit from the base branch.
message=$1 pushed_commit=$2 base_commit=$3
shift 3
enter_and_clear_locks
require_commits "$pushed_commit"
is_ancestor_of_head "$pushed_commit" && exit 0
# The base's changes are really merged, or the branch would revert them. Validation returns conflicts to the builder.
merge_commit "$base_commit" || { [ -f .git/MERGE_HEAD ] && commit_all_changes "$message" "$@"; }
merge_commit -s ours --no-ff --allow-unrelated-histories "$pushed_commit"
