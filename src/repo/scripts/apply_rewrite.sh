# Moves the clone from $old_commit to $new_commit. Local changes since $old_commit become one commit on top.
save_message=$1 rewrite_message=$2 old_commit=$3 new_commit=$4
shift 4
enter_and_clear_locks
require_commits "$old_commit" "$new_commit"
applied_ref=refs/threadcrew/followed/$old_commit
[ "$(git rev-parse -q --verify "$applied_ref")" != "$new_commit" ] || exit 0
commit_all_changes "$save_message" "$@"
is_ancestor_of_head "$old_commit" || merge_commit -s ours --allow-unrelated-histories "$old_commit"

rewrite_commit=$(git commit-tree -p "$old_commit" -m "$rewrite_message" "$new_commit^{tree}")
merge_commit "$rewrite_commit" || [ -f .git/MERGE_HEAD ]
# A conflict with markers is committed, so validation returns it to the builder. Other conflicts take the user's side.
git -c core.quotePath=false diff --name-only --diff-filter=U | while IFS= read -r path; do
  grep -qs '^<<<<<<< ' "./$path" || git checkout -q "$rewrite_commit" -- "$path" 2>/dev/null || git rm -qf -- "$path"
done
commit_all_changes "$rewrite_message" "$@"

tip=$new_commit
git diff --quiet --no-ext-diff "$new_commit" HEAD -- ||
  tip=$(git commit-tree -p "$new_commit" -m "$rewrite_message" 'HEAD^{tree}')
list_merged_user_commits | sed 's|^|delete refs/threadcrew/theirs/|' | git update-ref --stdin
printf 'update %s %s\n' "refs/heads/$branch" "$tip" "$applied_ref" "$new_commit" \
  "refs/threadcrew/theirs/$new_commit" "$new_commit" | git update-ref --stdin
