# Checks out commit $3 in the shared read-only tree. The git directory is a sibling, so the tree has only tracked files.
project_git_directory=$1 shallow_commits=$2 commit=$3 idle_days=$4

# Deletes session working directories that are idle. They contain only attachments and are recreated on demand.
find "${directory%/*}"/desks* -mindepth 1 -maxdepth 1 -mtime +$((idle_days - 1)) -exec rm -rf {} + || true

[ "$(cat "$directory.ready" 2>/dev/null)" != "$commit" ] || exit 0
mkdir -p "$directory"
export GIT_DIR="$directory.git" GIT_WORK_TREE="$directory"
cd "$directory"
rm -f "$GIT_DIR"/*.lock
case ${#commit} in 64) object_format=sha256 ;; *) object_format=sha1 ;; esac
git init -q --template= --object-format=$object_format
configure_alternates "$GIT_DIR" "$project_git_directory" "$shallow_commits"
require_commits "$commit"
git read-tree -u --reset "$commit"
git clean -ffdxq
echo "$commit" >"$directory.ready"
