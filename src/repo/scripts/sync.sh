# Merges user commits and the latest base branch. Conflict markers stay in the files for the agent to resolve.
message=$1 user_commits=$2 base_commit=$3 base_branch=$4 merge_mode=$5
shift 5
enter_and_clear_locks
require_commits $user_commits "$base_commit"
printf 'update %s %s\n' refs/threadcrew/target "$base_commit" "refs/remotes/origin/$base_branch" "$base_commit" |
  git update-ref --stdin
[ ! -f .git/MERGE_HEAD ] || exit 0
commit_all_changes "$message" "$@"

# Also called at the first merge conflict.
finish_sync() {
  sync_submodules
  exit 0
}
for commit in $(list_merged_user_commits) $user_commits; do
  is_ancestor_of_head "$commit" || merge_commit "$commit" || { [ -f .git/MERGE_HEAD ] && finish_sync; }
done
if [ "$merge_mode" != never ] && ! is_ancestor_of_head "$base_commit"; then
  if ! merge_commit --no-commit --no-ff "$base_commit"; then
    [ -f .git/MERGE_HEAD ]
  elif [ "$merge_mode" = always ]; then
    git commit -q --no-edit >&2
  else
    git merge --abort
  fi
fi
finish_sync
