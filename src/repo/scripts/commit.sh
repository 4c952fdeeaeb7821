# Commits the remaining changes and merges user commits. Prints the branch tip, then `~ID` for each blob of at least
# $min_blob_bytes that the tip has and $saved_commits lack.
message=$1 protected_commit=$2 user_commits=$3 saved_commits=$4 min_blob_bytes=$5
shift 5
enter_and_clear_locks
require_commits $protected_commit $user_commits
# The caller measures every new file again.
rm -f $OVERSIZED_PATHS_FILE
# The caller has recorded the rewrites that `apply_rewrite.sh` applied, so a user may repeat one.
git for-each-ref --format='delete %(refname)' refs/threadcrew/followed | git update-ref --stdin
commit_all_changes "$message" "$@"

merge_user_commit() {
  merge_commit "$1" || { git merge --abort && fail UserCommitConflict; }
}
# The agent may have reset the branch to before a user commit.
for commit in $(list_merged_user_commits); do merge_user_commit "$commit"; done
if [ $# -gt 0 ] &&
  [ -n "$(git rev-list --full-history HEAD --not refs/threadcrew/target $protected_commit $user_commits -- "$@")" ]; then
  # The agent committed a `copy` file, so its commits are squashed into one without that file.
  attach_head "$(git commit-tree -p "$protected_commit" -p "$(get_merge_base)" -m "$message" 'HEAD^{tree}')"
fi
for commit in $user_commits; do
  merge_user_commit "$commit"
  git update-ref "refs/threadcrew/theirs/$commit" "$commit"
done
# The agent may rewrite its own commits, but $protected_commit must remain an ancestor.
is_ancestor_of_head "$protected_commit" || merge_commit -s ours --allow-unrelated-histories "$protected_commit"
sync_submodules
git rev-parse HEAD
git rev-list --quiet --objects --filter="blob:limit=$min_blob_bytes" --filter-print-omitted --ignore-missing \
  HEAD --not $saved_commits --
