# Squashes the commits from the first that contains any of the blobs $2 into one without them, and prints the branch tip.
# The paths of those blobs in HEAD are on stdin, NUL-terminated. The commits $3 and the working tree are unchanged.
message=$1 blobs=$2 kept_commits=$3
enter_and_clear_locks
cat >$OVERSIZED_PATHS_FILE
for commit in $(git rev-list --first-parent HEAD --not $kept_commits --); do
  if ! git rev-list --objects --no-object-names "$commit" --not $kept_commits -- | grep -qxF "$blobs"; then
    kept_commits="$kept_commits $commit"
    break
  fi
done
boundary_commits=$(git rev-list --boundary HEAD --not $kept_commits -- | sed -n 's/^-//p')
parents=$(git merge-base --independent $boundary_commits)
set -- $parents
unstage_oversized_files "$1"
tip=$1 tree=$(git write-tree)
if [ $# -gt 1 ] || [ "$tree" != "$(git rev-parse "$1^{tree}")" ]; then
  set --
  for parent in $parents; do set -- "$@" -p "$parent"; done
  tip=$(git commit-tree "$@" -m "$message" "$tree")
fi
attach_head "$tip"
echo "$tip"
